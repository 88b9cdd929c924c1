//! What the library costs statements that it cannot help, in instructions. Time would not show a percent.

use std::fs::{self, File};

use anyhow::{Context, Result};
use brisk_cluster::run;

use crate::report::{Report, Target};
use crate::server::Server;

const TRANSACTIONS: usize = 500;

/// Makes the commands of one transaction, from a number.
type Script = fn(usize) -> String;

const SCRIPTS: [(&str, Script); 3] = [
    ("pgbench's own script", |number| {
        let (account, teller) = (1 + number * 7919 % 100_000, 1 + number % 10);
        format!(
            "BEGIN
             UPDATE pgbench_accounts SET abalance = abalance + 7 WHERE aid = {account}
             SELECT abalance FROM pgbench_accounts WHERE aid = {account}
             UPDATE pgbench_tellers SET tbalance = tbalance + 7 WHERE tid = {teller}
             UPDATE pgbench_branches SET bbalance = bbalance + 7 WHERE bid = 1
             INSERT INTO pgbench_history (tid, bid, aid, delta, mtime) VALUES ({teller}, 1, {account}, 7, CURRENT_TIMESTAMP)
             END\n"
        )
    }),
    ("a table with no index, one row a statement", |number| {
        format!("INSERT INTO pgbench_history (aid) VALUES ({number})\n")
    }),
    ("a table with no index, 100 rows a statement", |number| {
        format!(
            "INSERT INTO pgbench_history (aid) SELECT generate_series({number}, {number} + 99)\n"
        )
    }),
];

/// Those of one transaction, in a server for a single user under callgrind. The first transactions do not count.
fn instructions(server: &Server, database: &str, library: &str, script: Script) -> Result<f64> {
    let transactions = |first| String::from_iter((first..first + TRANSACTIONS).map(script));
    let (mark, home) = ("SELECT pg_sleep(0)\n", server.cluster.home());
    fs::write(
        home.join("script"),
        [&transactions(0), mark, &transactions(TRANSACTIONS), mark].concat(),
    )?;
    let mut command = server.cluster.command("valgrind");
    command.args(["--tool=callgrind", "--callgrind-out-file=counts", "--dump-before=pg_sleep"]);
    command.arg(server.cluster.programs.join("postgres"));
    command.args([
        "--single",
        "-cfsync=off",
        "-cexit_on_error=on",
        "-cbrisk.enable_btree_insert=on",
    ]);
    command.args([
        "-cbrisk.enable_fkey_probe=on",
        "-cbrisk.enable_stock_gin=on",
        "-cbrisk.enable_stock_gist=on",
    ]);
    command.args([&format!("-csession_preload_libraries={library}"), database]);
    run(command.stdin(File::open(home.join("script"))?))?;
    let counts = fs::read_to_string(home.join("counts.2"))?;
    let total = counts.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.context("callgrind wrote no total")?.parse::<f64>()? / TRANSACTIONS as f64)
}

pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let sides = [("without", ""), ("with_library", "pg_brisk")];
    for (database, _) in sides {
        server.run(&format!("CREATE DATABASE {database}"))?;
        run(server.cluster.program("pgbench").args(["--initialize", database]))?;
    }
    server.cluster.stop()?;
    for (name, script) in SCRIPTS {
        let [stock, ours] =
            sides.map(|(database, library)| instructions(server, database, library, script));
        report.add(name, "instructions", ours?, ("not loaded", stock?), Target::AtMost(1.02));
    }
    server.cluster.start()?;
    server.client = server.cluster.connect("postgres")?;
    sides.iter().try_for_each(|(database, _)| server.run(&format!("DROP DATABASE {database}")))
}
