//! What the library costs statements that it cannot help, in instructions. Time would not show a percent.

use std::fs::{self, File};

use anyhow::{Context, Result};
use brisk_cluster::run;

use crate::cache::CACHE;
use crate::report::{Report, Target};
use crate::server::Server;

const TRANSACTIONS: usize = 500;
const ROWS: usize = 10_000;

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

/// A database, and the library that its backend loads.
type Subject = (&'static str, &'static str);

const WITHOUT_AND_WITH: [Subject; 2] = [("without", ""), ("with_library", "pg_brisk")];
const SWITCHES: [&str; 4] = ["btree_insert", "fkey_probe", "stock_gin", "stock_gist"];

/// Those of the second script, in a server for a single user under callgrind. Each line is a command.
fn instructions(
    server: &Server,
    (database, library): Subject,
    [first, second]: &[String; 2],
) -> Result<f64> {
    let (mark, home) = ("\nSELECT pg_sleep(0)\n", server.cluster.home());
    fs::write(home.join("script"), [first, mark, second, mark].concat())?;
    let mut command = server.cluster.command("valgrind");
    command.args(["--tool=callgrind", "--callgrind-out-file=counts", "--dump-before=pg_sleep"]);
    command.arg(server.cluster.programs.join("postgres"));
    command.args(["--single", "-cfsync=off", "-cexit_on_error=on", "-cshared_buffers=128MB"]);
    command.args(SWITCHES.map(|name| format!("-cbrisk.enable_{name}=on")));
    command.args([&format!("-csession_preload_libraries={library}"), database]);
    run(command.stdin(File::open(home.join("script"))?))?;
    let counts = fs::read_to_string(home.join("counts.2"))?;
    let total = counts.lines().find_map(|line| line.strip_prefix("totals: "));
    Ok(total.context("callgrind wrote no total")?.parse()?)
}

/// Makes and prepares the subjects' databases, and stops the server for `work`.
fn alone(
    server: &mut Server,
    subjects: [Subject; 2],
    prepare: impl Fn(&Server, &str) -> Result<()>,
    work: impl FnOnce(&Server) -> Result<()>,
) -> Result<()> {
    for (database, _) in subjects {
        server.run(&format!("CREATE DATABASE {database}"))?;
        prepare(server, database)?;
    }
    server.restart_around(work)?;
    subjects.iter().try_for_each(|(database, _)| server.run(&format!("DROP DATABASE {database}")))
}

/// For each transaction.
pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let prepare = |server: &Server, database: &str| {
        run(server.cluster.program("pgbench").args(["--initialize", database])).map(drop)
    };
    alone(server, WITHOUT_AND_WITH, prepare, |server| {
        for (name, script) in SCRIPTS {
            let scripts =
                [0, TRANSACTIONS].map(|first| (first..first + TRANSACTIONS).map(script).collect());
            let [stock, ours] = WITHOUT_AND_WITH.map(|it| instructions(server, it, &scripts));
            let [stock, ours] = [stock?, ours?].map(|all| all / TRANSACTIONS as f64);
            report.add(name, "instructions", ours, ("not loaded", stock), Target::AtMost(1.02));
        }
        Ok(())
    })
}

/// For each row. The loops run in the server, so no parser hides a cost.
pub fn small_inserts(server: &mut Server, report: &mut Report) -> Result<()> {
    let repeat = |rows: usize, insert: &str| {
        format!(
            "DO $$ BEGIN FOR i IN 1..{ROWS} BY {rows} LOOP INSERT INTO small {insert}; END LOOP; END $$"
        )
    };
    let some = |rows: usize| {
        repeat(rows, &format!("SELECT j, hashint4(j) FROM generate_series(i, i + {rows} - 1) j"))
    };
    let both = "(id int PRIMARY KEY, k int); CREATE INDEX ON small (k)";
    let cases = [
        ("single rows", both, repeat(1, "VALUES (i, hashint4(i))")),
        ("10 rows", both, some(10)),
        ("40 rows, tiny table", both, some(40)),
        ("ascending keys, primary key", "(id int PRIMARY KEY, k int)", some(ROWS)),
        ("ascending keys, non-unique", "(id int, k int); CREATE INDEX ON small (id)", some(ROWS)),
        ("no index", "(id int, k int)", some(ROWS)),
    ];
    alone(
        server,
        WITHOUT_AND_WITH,
        |_, _| Ok(()),
        |server| {
            for (name, definition, sql) in cases {
                let first = format!(
                    "DROP TABLE IF EXISTS small; CREATE TABLE small {definition}\n{sql}\nTRUNCATE small"
                );
                let scripts = [first, sql];
                let [stock, ours] = WITHOUT_AND_WITH.map(|it| instructions(server, it, &scripts));
                let [stock, ours] = [stock?, ours?].map(|all| all / ROWS as f64);
                report.add(
                    &format!("inserts, {name}"),
                    "instructions",
                    ours,
                    ("not loaded", stock),
                    Target::AtMost(1.03),
                );
            }
            Ok(())
        },
    )
}

/// For each row of the table.
pub fn cached_writes(server: &mut Server, report: &mut Report) -> Result<()> {
    let subjects = [("uncached", "pg_brisk"), ("cached", "pg_brisk")];
    let prepare = |server: &Server, database: &str| {
        let mut client = server.cluster.connect(database)?;
        client.batch_execute(include_str!("../workloads.sql"))?;
        Ok(client.batch_execute(&format!(
            "CREATE EXTENSION pg_brisk; CREATE TABLE staged AS SELECT * FROM workload.wide(1, {ROWS})"
        ))?)
    };
    alone(server, subjects, prepare, |server| {
        for (name, sql) in [
            ("INSERT", "INSERT INTO wide TABLE staged"),
            ("UPDATE", "UPDATE wide SET amount = amount + 1 WHERE id % 2 = 0"),
            ("DELETE", "DELETE FROM wide WHERE id % 2 = 0"),
        ] {
            let first = format!(
                "DROP TABLE IF EXISTS wide; CREATE TABLE wide AS TABLE staged\nVACUUM (FREEZE, ANALYZE) wide
                 {CACHE}; SELECT brisk.uncache('wide') WHERE current_database() = 'uncached'"
            );
            let scripts = [first, sql.into()];
            let [plain, cached] = subjects.map(|it| instructions(server, it, &scripts));
            let [plain, cached] = [plain?, cached?].map(|all| all / ROWS as f64);
            report.add(
                &format!("{name} on a cached table"),
                "instructions",
                cached,
                ("uncached", plain),
                Target::AtMost(1.03),
            );
        }
        Ok(())
    })
}
