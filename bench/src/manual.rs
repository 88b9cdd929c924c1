//! Writes results into `docs`: a data file for each version of the server, and from those the tables and the chart.

use std::path::{Path, PathBuf};
use std::{fs, ptr};

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::chart;
use crate::report::{Line, markdown, round};

/// The version whose figures the manual gives, and that whose ratios stand beside them.
const VERSIONS: [i32; 2] = [18, 15];

/// `tables.toml` describes these.
#[derive(Deserialize)]
struct Tables {
    chart: Vec<String>,
    table: Vec<Table>,
}

#[derive(Deserialize)]
struct Table {
    name: String,
    rows: Vec<[String; 3]>,
}

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs").join(name)
}

fn data_file(major: i32) -> PathBuf {
    file(&format!("benchmarks-{major}.csv"))
}

fn read(major: i32) -> Result<Vec<Line>> {
    if !data_file(major).exists() {
        return Ok(Vec::new());
    }
    Ok(csv::Reader::from_path(data_file(major))?.deserialize().collect::<Result<_, _>>()?)
}

pub fn record(major: i32, new: &[Line], is_part_whole: bool) -> Result<()> {
    let replaces = |new: &Line, old: &Line| {
        new.part == old.part
            && (is_part_whole || (&new.measure, &new.against) == (&old.measure, &old.against))
    };
    let mut lines = read(major)?;
    lines.retain(|old| !new.iter().any(|new| replaces(new, old)));
    lines.extend_from_slice(new);
    lines.sort_by_key(|line| crate::PARTS.iter().position(|part| part.0 == line.part));
    let mut writer = csv::Writer::from_path(data_file(major))?;
    lines.iter().try_for_each(|line| writer.serialize(line))?;
    writer.flush()?;
    write_pages()
}

/// A measure with several baselines gives its first.
fn find<'a>(lines: &'a [Line], [_, part, measure]: &[String; 3]) -> Option<&'a Line> {
    lines.iter().find(|line| (&line.part, &line.measure) == (part, measure))
}

fn figures(table: &Table, [new, old]: &[Vec<Line>; 2]) -> String {
    let has_old = table.rows.iter().any(|row| find(old, row).is_some());
    let head =
        [&table.name, "theirs", "ours", "times better", "target", &format!("on {}", VERSIONS[1])];
    let mut rows = vec![head.map(String::from).to_vec()];
    for row in &table.rows {
        let Some(line) = find(new, row) else { continue };
        let (theirs, ours) = (line.show(line.theirs), line.show(line.ours));
        let other = find(old, row).map(|it| round(it.times) + it.mark()).unwrap_or_default();
        rows.push(vec![
            row[0].clone(),
            theirs,
            ours,
            line.ratio(),
            line.shown_target() + line.mark(),
            other,
        ]);
    }
    rows.iter_mut().for_each(|row| row.truncate(5 + usize::from(has_old)));
    markdown(&rows)
}

/// Every missed target that no other table shows.
fn misses(tables: &[Table], lines: &[Vec<Line>; 2]) -> String {
    let mut rows = vec![["version", "part", "measure", "times better", "target"].map(String::from)];
    for (major, lines) in VERSIONS.iter().zip(lines) {
        let shown = Vec::from_iter(
            tables.iter().flat_map(|it| &it.rows).filter_map(|row| find(lines, row)),
        );
        for line in
            lines.iter().filter(|&line| line.missed && !shown.iter().any(|&it| ptr::eq(it, line)))
        {
            let (part, measure) = (format!("`{}`", line.part), line.measure.clone());
            rows.push([major.to_string(), part, measure, line.ratio(), line.shown_target()]);
        }
    }
    markdown(&rows)
}

fn runs(lines: &[Vec<Line>; 2]) -> String {
    let (mut rows, mut runs) =
        (vec![["run", "parts", "targets met"].map(String::from)], Vec::new());
    for line in lines.iter().flatten() {
        if !runs.contains(&&line.run) {
            runs.push(&line.run);
        }
    }
    for run in runs {
        let own = || lines.iter().flatten().filter(|line| line.run == *run);
        let mut parts = Vec::from_iter(own().map(|line| format!("`{}`", line.part)));
        parts.dedup();
        let targets = own().filter(|line| line.target.is_some()).count();
        let met = targets - own().filter(|line| line.missed).count();
        rows.push([run.clone(), parts.join(", "), format!("{met} of {targets}")]);
    }
    markdown(&rows)
}

/// Each table goes between a comment with its name and the next empty line.
fn write_pages() -> Result<()> {
    let Tables { chart, table } =
        toml::from_str(&fs::read_to_string(file("../bench/tables.toml"))?)?;
    let lines = [read(VERSIONS[0])?, read(VERSIONS[1])?];
    let mut page = fs::read_to_string(file("benchmarks.md"))?;
    let tables = table.iter().map(|table| (&*table.name, figures(table, &lines)));
    for (name, text) in tables.chain([("misses", misses(&table, &lines)), ("runs", runs(&lines))]) {
        let mark = format!("<!-- make bench: {name} -->\n");
        let start =
            page.find(&mark).with_context(|| format!("the page lacks {mark}"))? + mark.len();
        let end = page[start - 1..].find("\n\n").map_or(page.len(), |length| start + length);
        page.replace_range(start..end, &text);
    }
    fs::write(file("benchmarks.md"), page)?;

    let rows = table.iter().filter(|it| chart.contains(&it.name)).flat_map(|it| &it.rows);
    let bars = Vec::from_iter(rows.filter_map(|row| Some((&*row[0], find(&lines[0], row)?))));
    let title = format!(
        "Times as fast with pg_brisk loaded and no change to SQL, PostgreSQL {}",
        VERSIONS[0]
    );
    Ok(fs::write(file("benchmarks.svg"), chart::draw(&title, &bars))?)
}
