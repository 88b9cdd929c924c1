//! The results. Every ratio says how many times better ours is, so above one is a gain.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::figure::Figure;

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// The baseline's figure over ours.
    Faster(f64),
    /// Ours over the baseline's.
    AtMost(f64),
    AtLeast(f64),
}

/// One measure against one baseline, as the data file has it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Line {
    pub part: String,
    pub measure: String,
    pub against: String,
    pub unit: String,
    pub theirs: f64,
    pub ours: f64,
    pub times: f64,
    pub low: f64,
    pub high: f64,
    /// The least that `times` should be.
    pub target: Option<f64>,
    pub missed: bool,
    pub run: String,
}

/// Keeps the lines of one part, and is told whether they are all of it.
pub type Recorder = Box<dyn Fn(&[Line], bool) -> Result<()>>;

#[derive(Default)]
pub struct Report {
    /// The part that is running, and the description of the whole run.
    pub part: String,
    pub run: String,
    pub recorder: Option<Recorder>,
    /// Targets are for the benchmark's sizes and rounds, and say nothing of the demo's.
    pub ignores_targets: bool,
    pub lines: Vec<Line>,
    tables: Vec<String>,
    /// The parts and cases that have ended in an error.
    failures: Vec<String>,
}

/// Three significant digits.
pub fn round(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{figure:.decimals$}")
}

impl Line {
    pub fn show(&self, figure: f64) -> String {
        format!("{} {}", round(figure), self.unit).trim_end().into()
    }

    /// With its spread, if it has one.
    pub fn ratio(&self) -> String {
        let [times, low, high] = [self.times, self.low, self.high].map(round);
        if low == high { times } else { format!("{times} ({low}–{high})") }
    }

    pub fn mark(&self) -> &'static str {
        if self.missed { " **missed**" } else { "" }
    }

    pub fn shown_target(&self) -> String {
        self.target.map(|least| ((100.0 * least).round() / 100.0).to_string()).unwrap_or_default()
    }
}

/// The first row is the head.
pub fn markdown(rows: &[impl AsRef<[String]>]) -> String {
    let width = |at: usize| rows.iter().map(|row| row.as_ref()[at].chars().count()).max();
    let widths = Vec::from_iter((0..rows[0].as_ref().len()).filter_map(width));
    let line = |cells: &[String]| {
        let cells = cells.iter().zip(&widths).map(|(cell, &width)| format!("{cell:width$}"));
        format!("| {} |\n", Vec::from_iter(cells).join(" | "))
    };
    let mut lines = Vec::from_iter(rows.iter().map(|row| line(row.as_ref())));
    lines.insert(1, line(&Vec::from_iter(widths.iter().map(|&width| "-".repeat(width)))));
    lines.concat()
}

impl Report {
    pub fn add(
        &mut self,
        measure: &str,
        unit: &str,
        ours: impl Into<Figure>,
        (against, theirs): (&str, impl Into<Figure>),
        target: Target,
    ) {
        let (ours, theirs) = (ours.into(), theirs.into());
        let times = if unit == "tps" { ours.over(theirs) } else { theirs.over(ours) };
        let target = match target {
            _ if self.ignores_targets => None,
            Target::None => None,
            Target::Faster(least) | Target::AtLeast(least) => Some(least),
            Target::AtMost(most) => Some(1.0 / most),
        };
        let brief = |figure: f64| format!("{figure:.3e}").parse().expect("a number");
        let line = Line {
            part: self.part.clone(),
            measure: measure.into(),
            against: against.into(),
            unit: unit.into(),
            theirs: brief(theirs.median),
            ours: brief(ours.median),
            times: brief(times.median),
            low: brief(times.low),
            high: brief(times.high),
            target: target.map(brief),
            missed: target.is_some_and(|least| times.median < least),
            run: self.run.clone(),
        };
        eprintln!("    {measure}: {}{}, against {against}", line.ratio(), line.mark());
        self.lines.push(line);
    }

    /// A whole run takes hours, so it goes on after an error. Returns whether there was none.
    pub fn attempt(&mut self, name: &str, measure: impl FnOnce(&mut Self) -> Result<()>) -> bool {
        let earlier = self.failures.len();
        if let Err(error) = measure(self) {
            eprintln!("error in {name}: {error:#}");
            self.failures.push(name.into());
        }
        self.failures.len() == earlier
    }

    /// Records the running part's lines. If it is whole they replace all its old ones, and otherwise their namesakes.
    pub fn record(&self, is_whole: bool) -> Result<()> {
        let own = &self.lines[self.lines.iter().take_while(|it| it.part != self.part).count()..];
        self.recorder.as_ref().map_or(Ok(()), |record| record(own, is_whole))
    }

    pub fn into_result(self) -> Result<()> {
        ensure!(self.failures.is_empty(), "these failed: {}", self.failures.join("; "));
        Ok(())
    }

    /// Adds figures that have no target, under a head of their own.
    pub fn add_table<const N: usize>(&mut self, rows: &[[String; N]]) {
        self.tables.push(markdown(rows));
    }

    pub fn print(&self) {
        let head = ["measure", "against", "theirs", "pg_brisk", "times better", "target"];
        let row = |line: &Line| {
            let (theirs, ours) = (line.show(line.theirs), line.show(line.ours));
            let target = line.shown_target() + line.mark();
            [line.measure.clone(), line.against.clone(), theirs, ours, line.ratio(), target]
        };
        let rows = [head.map(String::from)].into_iter().chain(self.lines.iter().map(row));
        println!("\n{}\n\n{}", self.run, markdown(&Vec::from_iter(rows)));
        self.tables.iter().for_each(|table| println!("{table}"));
    }

    pub fn against_stock(&self) -> impl Iterator<Item = &Line> {
        self.lines
            .iter()
            .filter(|it| ["stock", "gist", "gin", "off", "heap"].contains(&&*it.against))
    }

    /// A table for each part, with no targets.
    pub fn print_against_stock(&self) {
        println!("\n{}\n", self.run);
        for lines in Vec::from_iter(self.against_stock()).chunk_by(|a, b| a.part == b.part) {
            let head = [&lines[0].part, "stock", "pg_brisk", "times better"].map(String::from);
            let row = |line: &&Line| {
                [line.measure.clone(), line.show(line.theirs), line.show(line.ours), line.ratio()]
            };
            println!(
                "{}",
                markdown(&Vec::from_iter([head].into_iter().chain(lines.iter().map(row))))
            );
        }
    }
}
