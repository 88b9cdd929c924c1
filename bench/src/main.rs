//! `make bench`, `make demo` and `make psql`. `docs/benchmarks.md` gives the method.

mod application;
mod btree_build;
mod btree_insert;
mod btree_keys;
mod build;
mod cache;
mod chart;
mod cliffs;
mod figure;
mod gin;
mod in_place;
mod insert;
mod loads;
mod manual;
mod overhead;
mod pgbench;
mod probe;
mod report;
mod restore;
mod searches;
mod server;
mod sides;
mod tpch;
mod workload;

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use brisk_cluster::{number, option};

use crate::report::Report;
use crate::server::Server;

type Part = fn(&mut Server, &mut Report) -> Result<()>;

const PARTS: &[(&str, Part)] = &[
    ("app-build", application::builds),
    ("app-reindex", application::reindex),
    ("app-restore", restore::compare),
    ("app-load", loads::cached),
    ("app-load-cold", loads::cold),
    ("app-search", searches::compare),
    ("overhead", overhead::compare),
    ("build", |server, report| build::compare(server, report, &workload::ALL)),
    ("probe", |server, report| probe::compare(server, report, &workload::ALL)),
    ("spill", build::spill),
    ("pgbench", pgbench::compare),
    ("exclude", |server, report| insert::exclude(server, report, 0)),
    ("exclude-large", |server, report| insert::exclude(server, report, server.rows)),
    ("filled", insert::filled),
    ("btree-build", btree_build::compare),
    ("btree-keys", btree_keys::compare),
    ("btree-integers", btree_keys::integers),
    ("btree-spill", btree_build::spill),
    ("btree-cold", btree_insert::cold),
    ("btree-cached", btree_insert::cached),
    ("btree-grid", btree_insert::grid),
    ("btree-small", overhead::small_inserts),
    ("btree-pgbench", pgbench::writes),
    ("gin-build", gin::builds),
    ("gin-insert", gin::inserts),
    ("gin-small", gin::small),
    ("stock-gin", in_place::gin),
    ("stock-gist", in_place::gist),
    ("stock-shapes", in_place::shapes),
    ("cache-scan", cache::scans),
    ("cache-write", overhead::cached_writes),
    ("cache-tpch", tpch::compare),
    ("cliffs", cliffs::compare_all),
];

const DEMO: &[(&str, Part)] = &[
    ("an unchanged application: its restore", restore::demo),
    ("its loads", loads::demo),
    ("its searches", searches::compare),
    ("with new DDL: brisk_gist", |server, report| {
        build::compare(server, report, &[workload::TOKENS])
    }),
    ("brisk_gin", gin::demo),
    ("the column cache", cache::demo),
];

const USUAL_ROWS: usize = 2_000_000;
const USUAL_ROUNDS: usize = 3;

fn run(parts: &[(&str, Part)], server: &mut Server, mut report: Report) -> Result<Report> {
    let start = Instant::now();
    report.run = server.describe()?;
    for (number, (name, part)) in parts.iter().enumerate() {
        let seconds = start.elapsed().as_secs();
        eprintln!("==> {name} ({} of {}, at {seconds} s)", number + 1, parts.len());
        report.part = name.to_string();
        let has_passed = report.attempt(name, |report| part(server, report));
        report.record(has_passed && option("CASE").is_none())?;
    }
    Ok(report)
}

fn bench() -> Result<()> {
    let (parts, records) = (chosen_parts()?, option("RECORD").is_some());
    let (rows, rounds) = (count("ROWS", USUAL_ROWS)?, count("ROUNDS", USUAL_ROUNDS)?);
    let is_usual = rows == USUAL_ROWS && rounds >= USUAL_ROUNDS;
    ensure!(
        is_usual || !records,
        "RECORD=1 takes the default ROWS, and at least {USUAL_ROUNDS} rounds"
    );
    let (mut server, mut report) = (Server::start(rows, rounds)?, Report::default());
    if records {
        let major = server.major;
        report.recorder =
            Some(Box::new(move |lines, is_whole| manual::record(major, lines, is_whole)));
    }
    let report = run(&parts, &mut server, report)?;
    report.print();
    if let Some(file) = option("CHART") {
        let bars = Vec::from_iter(report.against_stock().map(|line| (&*line.measure, line)));
        std::fs::write(file, chart::draw("Times better than stock", &bars))?;
    }
    report.into_result()
}

fn count(name: &str, default: usize) -> Result<usize> {
    let count = number(name, default)?;
    ensure!(count > 0, "{name} must be at least 1");
    Ok(count)
}

fn chosen_parts() -> Result<Vec<(&'static str, Part)>> {
    let Some(names) = option("PART") else { return Ok(PARTS.into()) };
    let known = PARTS.iter().map(|part| part.0).collect::<Vec<_>>().join(", ");
    let find = |name| {
        let part = PARTS.iter().copied().find(|part| part.0 == name);
        part.with_context(|| format!("no part is called {name}; the parts are {known}"))
    };
    names.split([',', ' ']).filter(|name| !name.is_empty()).map(find).collect()
}

fn main() -> Result<()> {
    match env::args().nth(1).as_deref() {
        Some("bench") => bench()?,
        Some("demo") => {
            let mut server = Server::start(count("ROWS", 500_000)?, count("ROUNDS", 1)?)?;
            let mut report = Report::default();
            report.ignores_targets = true;
            let report = run(DEMO, &mut server, report)?;
            report.print_against_stock();
            report.into_result()?;
        }
        Some("psql") => {
            let server = Server::start(0, 0)?;
            // Ctrl-C is for psql.
            ctrlc::set_handler(|| {})?;
            ensure!(server.cluster.program("psql").status()?.success(), "psql failed");
        }
        _ => bail!("usage: brisk-bench bench|demo|psql"),
    }
    Ok(())
}
