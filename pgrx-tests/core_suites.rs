//! PostgreSQL's own tests, from the source tree that `make test-core` has fetched and built.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use brisk_cluster::{Cluster, run, variable};
use once_cell::sync::Lazy;
use regex::Regex;

use super::harness::{INSTALLED, Server};

fn source(folder: &str) -> PathBuf {
    PathBuf::from(variable("BRISK_SERVER_SOURCE").unwrap()).join(folder)
}

/// The library is preloaded, and no database has the extension.
fn preloaded() -> Cluster {
    Lazy::force(&INSTALLED);
    Cluster::new(&[
        "shared_preload_libraries = pg_brisk",
        "brisk.eager = on",
        "brisk.log_counters = on",
        "max_prepared_transactions = 10",
        "fsync = off",
    ])
    .unwrap()
}

/// Runs a driver, and shows what differed if it fails.
fn drive(cluster: &Cluster, folder: &str, driver: &str, tests: impl FnOnce(&mut Command)) {
    let mut command = cluster.command(source(folder).join(driver));
    command.arg("--bindir").arg(&cluster.programs).arg("--host").arg(cluster.home());
    command.arg("--inputdir").arg(source(folder)).arg("--dlpath").arg(source(folder));
    tests(command.arg("--user=postgres").arg("--outputdir").arg(cluster.home()));
    let outcome = run(&mut command);
    cluster.stop().unwrap();
    match outcome {
        Ok(output) => eprintln!(
            "{}",
            output.trim_end().lines().rfind(|line| line.contains("passed")).unwrap()
        ),
        Err(error) => {
            let differences = fs::read_to_string(cluster.home().join("regression.diffs"));
            panic!("{error}\n{}", differences.unwrap_or_default())
        }
    }
}

fn assert_counted(cluster: &Cluster, names: &[&str]) {
    let (log, mut totals) = (cluster.log(), BTreeMap::<_, u64>::new());
    let lists = log.lines().filter_map(|line| Some(line.split_once("pg_brisk counters: ")?.1));
    for (name, value) in
        lists.flat_map(str::split_whitespace).filter_map(|pair| pair.split_once('='))
    {
        *totals.entry(name).or_default() += value.parse::<u64>().unwrap();
    }
    assert!(names.iter().all(|name| totals.contains_key(name)), "{totals:?}");
    assert!(!log.contains("TRAP:") && !log.contains("terminated by signal"));
}

#[test]
fn regression() {
    let (cluster, folder) = (preloaded(), "src/test/regress");
    drive(&cluster, folder, "pg_regress", |command| {
        command.arg("--schedule").arg(source(folder).join("parallel_schedule"));
    });
    assert_counted(&cluster, &["btree_builds", "rows_batched", "leaves_prefetched"]);
    assert_counted(
        &cluster,
        &["btree_inserts", "btree_prechecks", "foreign_keys_probed", "foreign_keys_remembered"],
    );
    assert_counted(&cluster, &["gin_builds", "gin_scans", "gin_batches_merged"]);
    assert_counted(&cluster, &["gist_builds", "gist_scans", "gist_inserts"]);
}

#[test]
fn isolation() {
    let (cluster, folder) = (preloaded(), "src/test/isolation");
    drive(&cluster, folder, "pg_isolation_regress", |command| {
        command.arg("--schedule").arg(source(folder).join("isolation_schedule"));
    });
    assert_counted(
        &cluster,
        &["btree_builds", "rows_batched", "btree_inserts", "foreign_keys_probed"],
    );
}

#[test]
fn contrib_regression() {
    for (module, counters) in [
        ("btree_gist", &["gist_builds", "gist_scans"][..]),
        ("btree_gin", &["gin_builds", "gin_scans"]),
        ("pg_trgm", &["gin_builds", "gin_scans"]),
        ("intarray", &["gin_builds", "gin_scans"]),
        ("hstore", &["gin_builds", "gin_scans"]),
    ] {
        let (cluster, folder) = (preloaded(), format!("contrib/{module}"));
        let makefile = fs::read_to_string(source(&folder).join("Makefile")).unwrap();
        let makefile = makefile.replace("\\\n", " ");
        let tests = makefile.lines().find_map(|line| line.strip_prefix("REGRESS =")).unwrap();
        drive(&cluster, &folder, "../../src/test/regress/pg_regress", |command| {
            // The scripts read their data from the current folder.
            command.current_dir(source(&folder)).args(tests.split_whitespace());
        });
        assert_counted(&cluster, counters);
    }
}

/// Runs these scripts as they are, and then with our methods' names in place of the stock ones.
/// Plans may differ, so they are left out; each script forces its index scans.
fn same_answers(folder: &str, scripts: &[&str]) {
    let edit = |text: &str, pattern: &str, new: &str| {
        Regex::new(pattern).unwrap().replace_all(text, new).into_owned()
    };
    let [stock, ours] = ["", "brisk_"].map(|prefix| {
        let server = Server::with(&["brisk.eager = on", "brisk.enable_stock_gin = off", "brisk.enable_stock_gist = off",
            "client_min_messages = error", "log_min_messages = fatal"]);
        let read = |name| fs::read_to_string(source(folder).join(format!("sql/{name}.sql"))).unwrap();
        let mut script = String::from_iter(scripts.iter().map(|name| read(name) + "\\connect\n"));
        script = edit(&script, r"(?im)^explain\b[^;]*;", "");
        // Stock's index-only plan for this one fails, and we have no such plan.
        script = script.replace("select p from gist_tbl order by circle(p,1) <-> point(0,0) limit 1;", "");
        // This figure is from a plan too. Where any key matches, we count a row once for each of its keys.
        script = script.replace("js->0->'Plan'->'Plans'->0->'Actual Rows'", "NULL");
        // This script counts pending pages, which a statement's own batch would bypass.
        script = script.replace("create table gin_test_tbl(", "SET brisk.enable_batching = off; create table gin_test_tbl(");
        script = script.replace(">10 as many;", ">10 as many; RESET brisk.enable_batching;");
        script = edit(&script, r"(?i)using +(gist|gin)\b", &format!("USING {prefix}$1"));
        script = edit(&script, r"(?im)^create extension .*;", "$0 SELECT FROM brisk.mirror() LIMIT 1;");
        if !prefix.is_empty() {
            script = script.replace("gin_clean_pending_list", "brisk.flush");
        }
        // The scripts find their data through these.
        let (from, to) = (source(folder), server.cluster.home());
        let start = format!(
            "\\cd {0}\n\\setenv PG_ABS_SRCDIR {0}\n\\setenv PG_LIBDIR {0}\n\\setenv PG_DLSUFFIX .so\n\
             \\setenv PG_ABS_BUILDDIR {1}\n",
            from.display(),
            to.display()
        );
        let output = server.psql(&["-qAt"], &(start + &script));
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        let indexes = server.connect().number(&format!(
            "SELECT count(*) FROM pg_class c JOIN pg_am a ON a.oid = relam WHERE amname ~ '^{prefix}gi'"
        ));
        (edit(&text, "(?i)brisk_(gi)", "$1"), indexes)
    });
    assert_eq!(ours.1, stock.1, "indexes left");
    let files = [("stock", &stock.0), ("ours", &ours.0)].map(|(side, output)| {
        let file = PathBuf::from(variable("BRISK_SCRATCH").unwrap())
            .join(format!("{}.{side}", scripts[0]));
        fs::write(&file, output).map(|()| file).unwrap()
    });
    run(Command::new("diff").arg("-u").args(files)).unwrap();
    assert!(ours.0.lines().count() > 20);
}

#[test]
fn gist_and_gin_under_our_names() {
    for scripts in [
        &["gist", "index_including_gist"][..],
        &["gin"],
        &["test_setup", "tsearch", "jsonb", "rangetypes", "multirangetypes", "inet"],
    ] {
        same_answers("src/test/regress", scripts);
    }
}

#[test]
fn contrib_classes_under_our_names() {
    for (module, script) in
        [("pg_trgm", "pg_trgm"), ("intarray", "_int"), ("hstore", "hstore"), ("ltree", "ltree")]
    {
        same_answers(&format!("contrib/{module}"), &[script]);
    }
}
