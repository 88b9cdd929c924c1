//! Whole transactions, and what the extension costs queries that do not use it.

use anyhow::{Context, Result};
use brisk_cluster::run;

use crate::report::{Report, Target};
use crate::server::Server;

pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let databases = [
        ("plain", ""),
        ("installed", "CREATE EXTENSION pg_brisk"),
        (
            "brisk",
            "CREATE EXTENSION pg_brisk;
             ALTER TABLE pgbench_accounts DROP CONSTRAINT pgbench_accounts_pkey;
             CREATE INDEX ON pgbench_accounts USING brisk_gist (aid)",
        ),
    ];
    let scale = server.rows.div_ceil(100_000).to_string();
    for (database, setup) in databases {
        server.run(&format!("CREATE DATABASE {database}"))?;
        run(server.cluster.program("pgbench").args(["--initialize", "--scale", &scale, database]))?;
        let mut client = server.cluster.connect(database)?;
        client.batch_execute(setup)?;
        client.batch_execute("CREATE EXTENSION pg_prewarm")?;
        let own = "SELECT pg_prewarm(oid) FROM pg_class WHERE relname LIKE 'pgbench_accounts%'";
        client.batch_execute(own)?;
    }
    server.run("CHECKPOINT")?;

    let rounds = 2 * server.rounds + 1;
    let [key, brisk] = server.interleave(rounds, ["plain", "brisk"], |server, database| {
        throughput(server, database, &["--select-only", "--protocol=prepared", "--time=3"])
    })?;
    report.add("pgbench -S -M prepared", "tps", brisk, ("primary key", key), Target::AtLeast(0.9));
    let [plain, installed] =
        server.interleave(rounds, ["plain", "installed"], |server, database| {
            throughput(server, database, &["--select-only", "--time=3"])
        })?;
    report.add(
        "pgbench -S on the primary key",
        "tps",
        installed,
        ("no extension", plain),
        Target::None,
    );

    databases.iter().try_for_each(|(database, _)| server.run(&format!("DROP DATABASE {database}")))
}

/// The usual transaction, with the library loaded and without. Its commits do not wait for the
/// disk, which would hide a cost. Throughput dips every few seconds, so the turns are short: long ones
/// can fall in step with that, and give all the dips to one side. The part `overhead` has the target.
pub fn writes(server: &mut Server, report: &mut Report) -> Result<()> {
    let scale = server.rows.div_ceil(100_000).to_string();
    server.run("CREATE DATABASE plain")?;
    run(server.cluster.program("pgbench").args(["--initialize", "--scale", &scale, "plain"]))?;
    let [without, with] = server.interleave(12 * server.rounds + 3, ["", "pg_brisk"], |server, library| {
        let target = format!("dbname=plain options='-c synchronous_commit=off -c brisk.enable_btree_insert=on -c brisk.enable_fkey_probe=on -c session_preload_libraries={library}'");
        throughput(server, &target, &["--protocol=prepared", "--time=1"])
    })?;
    report.add("pgbench -M prepared", "tps", with, ("not loaded", without), Target::None);
    server.run("DROP DATABASE plain")
}

fn throughput(server: &Server, database: &str, options: &[&str]) -> Result<f64> {
    let usual = ["--no-vacuum", "--client=4", "--jobs=2"];
    let output = run(server.cluster.program("pgbench").args(usual).args(options).arg(database))?;
    let figure = output.split_once("tps = ").and_then(|(_, rest)| rest.split(' ').next());
    Ok(figure.context("pgbench printed no throughput")?.parse()?)
}
