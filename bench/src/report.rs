//! The results, as a Markdown table and as a chart.

use std::fmt::Write;

use crate::server::Server;

#[derive(Clone, Copy)]
pub enum Target {
    None,
    /// The baseline's figure over ours.
    Faster(f64),
    /// Ours over the baseline's.
    AtMost(f64),
    AtLeast(f64),
}

struct Line {
    measure: String,
    unit: &'static str,
    ours: f64,
    baseline: (&'static str, f64),
    target: Target,
}

#[derive(Default)]
pub struct Report {
    lines: Vec<Line>,
    tables: Vec<String>,
}

/// Three significant digits.
pub fn round(figure: f64) -> String {
    let decimals = (2.0 - figure.log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{figure:.decimals$}")
}

impl Line {
    fn show(&self, figure: f64) -> String {
        format!("{} {}", round(figure), self.unit).trim_end().into()
    }

    fn ratio(&self) -> String {
        match self.target {
            Target::Faster(_) => format!("{}x faster", round(self.baseline.1 / self.ours)),
            _ => format!("{:.2}x", self.ours / self.baseline.1),
        }
    }

    fn verdict(&self) -> String {
        let ratio = self.ours / self.baseline.1;
        let (target, is_met) = match self.target {
            Target::None => return String::new(),
            Target::Faster(times) if times < 1.0 => {
                (format!("≤ {:.1}x the time", 1.0 / times), ratio * times <= 1.0)
            }
            Target::Faster(times) => (format!("{times}x faster"), ratio * times <= 1.0),
            Target::AtMost(times) => (format!("≤ {times}x"), ratio <= times),
            Target::AtLeast(times) => (format!("≥ {times}x"), ratio >= times),
        };
        if is_met { target } else { target + ", **missed**" }
    }
}

/// The first row is the head.
fn markdown<const N: usize>(rows: &[[String; N]]) -> String {
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells: Vec<_> =
            row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        format!("| {} |\n", cells.join(" | "))
    };
    let mut lines: Vec<_> = rows.iter().map(line).collect();
    lines.insert(1, format!("|{}|\n", widths.map(|width| "-".repeat(width + 2)).join("|")));
    lines.concat()
}

fn print_table<const N: usize>(
    server: &Server,
    head: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) {
    let rows: Vec<_> = [head.map(String::from)].into_iter().chain(rows).collect();
    println!("\nPostgreSQL {}, {} rows\n\n{}", server.version, server.rows, markdown(&rows));
}

impl Report {
    pub fn add(
        &mut self,
        measure: &str,
        unit: &'static str,
        ours: f64,
        baseline: (&'static str, f64),
        target: Target,
    ) {
        let line = Line { measure: measure.into(), unit, ours, baseline, target };
        eprintln!("    {measure}: {}, against {}", line.ratio(), baseline.0);
        self.lines.push(line);
    }

    /// Adds figures that have no target, under a head of their own.
    pub fn add_table<const N: usize>(&mut self, rows: &[[String; N]]) {
        self.tables.push(markdown(rows));
    }

    pub fn print(&self, server: &Server) {
        let row = |line: &Line| {
            let baseline = format!("{}: {}", line.baseline.0, line.show(line.baseline.1));
            [line.measure.clone(), line.show(line.ours), baseline, line.ratio(), line.verdict()]
        };
        print_table(
            server,
            ["measure", "pg_brisk", "against", "ratio", "target"],
            self.lines.iter().map(row),
        );
        self.tables.iter().for_each(|table| println!("{table}"));
    }

    fn against_stock(&self) -> impl Iterator<Item = &Line> {
        self.lines
            .iter()
            .filter(|line| ["stock", "gist", "gin", "off", "heap"].contains(&line.baseline.0))
    }

    pub fn print_against_stock(&self, server: &Server) {
        let row = |line: &Line| {
            [line.measure.clone(), line.show(line.baseline.1), line.show(line.ours), line.ratio()]
        };
        print_table(
            server,
            ["measure", "stock", "pg_brisk", "ratio"],
            self.against_stock().map(row),
        );
        self.tables.iter().for_each(|table| println!("{table}"));
    }

    /// An SVG with one bar for each time, as a share of stock's.
    pub fn chart(&self, server: &Server) -> String {
        const LEFT: f64 = 340.0;
        const FULL: f64 = 300.0;
        let lines: Vec<_> = self
            .against_stock()
            .filter(|line| matches!(line.target, Target::Faster(1.0..)))
            .collect();
        let mut body = String::new();
        for (number, line) in lines.iter().enumerate() {
            let (top, width) = (44 + 24 * number, FULL * line.ours / line.baseline.1);
            let _ = writeln!(
                body,
                r##"<text x="{}" y="{}" text-anchor="end">{}</text><rect x="{LEFT}" y="{top}" width="{FULL}" height="16" fill="#ddd"/><rect x="{LEFT}" y="{top}" width="{width:.0}" height="16" fill="#1f6feb"/><text x="{}" y="{1}">{}</text>"##,
                LEFT - 8.0,
                top + 13,
                line.measure,
                LEFT + FULL + 8.0,
                line.ratio(),
            );
        }
        format!(
            r##"<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{}" font-family="sans-serif" font-size="13">
<rect width="100%" height="100%" fill="#fff"/>
<text x="370" y="24" text-anchor="middle" font-weight="bold">Time with pg_brisk (blue) as a share of stock's (grey), PostgreSQL {}</text>
{body}</svg>
"##,
            52 + 24 * lines.len(),
            server.version,
        )
    }
}
