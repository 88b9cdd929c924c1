//! `make bench`, `make demo` and `make psql`. `docs/benchmarks.md` gives the method.

mod application;
mod btree_build;
mod btree_insert;
mod btree_keys;
mod build;
mod cache;
mod cliffs;
mod gin;
mod in_place;
mod insert;
mod loads;
mod overhead;
mod pgbench;
mod probe;
mod report;
mod restore;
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
    ("btree-small", btree_insert::small),
    ("btree-pgbench", pgbench::writes),
    ("gin-build", gin::builds),
    ("gin-insert", gin::inserts),
    ("gin-small", gin::small),
    ("stock-gin", in_place::gin),
    ("stock-gist", in_place::gist),
    ("stock-shapes", in_place::shapes),
    ("cache-scan", cache::scans),
    ("cache-write", cache::writes),
    ("cache-tpch", tpch::compare),
    ("cliffs", cliffs::compare_all),
];

const DEMO: &[(&str, Part)] = &[
    ("an application's indexes, in en_US.UTF-8", application::demo),
    ("brisk_gist", |server, report| {
        build::compare(server, report, &[workload::TOKENS])?;
        probe::compare(server, report, &[workload::TOKENS])
    }),
    ("inserts into B-trees", btree_insert::demo),
    ("brisk_gin", gin::demo),
    ("the column cache", cache::demo),
];

fn run(parts: &[(&str, Part)], server: &mut Server, report: &mut Report) -> Result<()> {
    let start = Instant::now();
    for (number, (name, part)) in parts.iter().enumerate() {
        eprintln!(
            "==> {name} ({} of {}, at {} s)",
            number + 1,
            parts.len(),
            start.elapsed().as_secs()
        );
        part(server, report)?;
    }
    Ok(())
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
    let mut report = Report::default();
    match env::args().nth(1).as_deref() {
        Some("bench") => {
            let parts = chosen_parts()?;
            let mut server = Server::start(count("ROWS", 2_000_000)?, count("ROUNDS", 3)?)?;
            run(&parts, &mut server, &mut report)?;
            report.print(&server);
            if let Some(file) = option("CHART") {
                std::fs::write(file, report.chart(&server))?;
            }
        }
        Some("demo") => {
            let mut server = Server::start(count("ROWS", 500_000)?, count("ROUNDS", 1)?)?;
            run(DEMO, &mut server, &mut report)?;
            report.print_against_stock(&server);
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
