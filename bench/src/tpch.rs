//! Reports on TPC-H with `lineitem` and `orders` cached, against no cache and against DuckDB.

use std::fmt::Display;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use brisk_cluster::{run, variable};
use postgres::SimpleQueryMessage;
use tpchgen::generators::{
    CustomerGenerator, LineItemGenerator, NationGenerator, OrderGenerator, PartGenerator,
    PartSuppGenerator, RegionGenerator, SupplierGenerator,
};

use crate::figure::Figure;
use crate::report::{Report, Target};
use crate::server::Server;

const SCHEMA: &str = include_str!("../tpch.sql");
const KEYS: &str = "
    ALTER TABLE region ADD PRIMARY KEY (r_regionkey); ALTER TABLE nation ADD PRIMARY KEY (n_nationkey);
    ALTER TABLE part ADD PRIMARY KEY (p_partkey); ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey);
    ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey); ALTER TABLE customer ADD PRIMARY KEY (c_custkey);
    ALTER TABLE orders ADD PRIMARY KEY (o_orderkey); ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
    CREATE INDEX ON nation (n_regionkey); CREATE INDEX ON supplier (s_nationkey); CREATE INDEX ON partsupp (ps_suppkey);
    CREATE INDEX ON customer (c_nationkey); CREATE INDEX ON orders (o_custkey);
    CREATE INDEX ON lineitem (l_partkey, l_suppkey); CREATE INDEX ON lineitem (l_suppkey)";
const CACHE: &str = "
    SELECT brisk.cache(attrelid, array_agg(attname::text)) FROM pg_attribute
    WHERE attrelid IN ('lineitem'::regclass, 'orders'::regclass) AND attnum > 0 AND attname <> 'l_comment' GROUP BY attrelid";
/// Both cores, and otherwise the defaults.
const SETTINGS: &str = "SET search_path = tpch; SET max_parallel_workers_per_gather = 1";

/// Those that the benchmark's specification validates each query with.
const PARAMETERS: [&str; 22] = [
    "90",
    "15,BRASS,EUROPE",
    "BUILDING,1995-03-15",
    "1993-07-01",
    "ASIA,1994-01-01",
    "1994-01-01,0.06,24",
    "FRANCE,GERMANY",
    "BRAZIL,AMERICA,ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY,0.0001",
    "MAIL,SHIP,1994-01-01",
    "special,requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45,MEDIUM POLISHED,49,14,23,45,19,3,36,9",
    "Brand#23,MED BOX",
    "300",
    "Brand#12,Brand#23,Brand#34,1,10,20",
    "forest,1994-01-01,CANADA",
    "SAUDI ARABIA",
    "13,31,23,29,30,18,17",
];

const BY_TEXT: (&str, &str) =
    ("count by text", "SELECT l_shipmode, count(*) FROM lineitem GROUP BY 1");
const REPORTS: [(&str, &str); 4] = [
    ("sum(numeric)", "SELECT sum(l_extendedprice) FROM lineitem"),
    BY_TEXT,
    (
        "sum by month",
        "SELECT date_trunc('month', l_shipdate), sum(l_extendedprice) FROM lineitem GROUP BY 1",
    ),
    (
        "an IN list",
        "SELECT count(*), sum(l_quantity) FROM lineitem WHERE l_shipmode IN ('MAIL', 'SHIP')",
    ),
];
/// An index serves these well.
const NARROW: [(&str, &str); 3] = [
    ("one supplier's sum", "SELECT sum(l_quantity) FROM lineitem WHERE l_suppkey = 5"),
    (
        "six suppliers' sum",
        "SELECT sum(l_quantity) FROM lineitem WHERE l_suppkey IN (1, 2, 3, 4, 5, 6)",
    ),
    (
        "the richest suppliers' sum",
        "SELECT sum(l_quantity) FROM supplier JOIN lineitem ON l_suppkey = s_suppkey WHERE s_acctbal > 9970",
    ),
];

fn query(number: usize) -> Result<(String, String)> {
    let text = tpchgen::q_and_a::queries::query(number as i32).context("there are 22")?;
    let values = Vec::from_iter(PARAMETERS[number - 1].split(',').zip(1..));
    let text =
        text.replace("day (3)", "day").replace(":s", "").replace("create view", "create temp view");
    let fill = |text: String, (value, at): &(&str, u8)| text.replace(&format!(":{at}"), value);
    Ok((format!("Q{number}"), values.iter().rev().fold(text, fill)))
}

fn write(file: &Path, rows: impl Iterator<Item = impl Display>) -> Result<()> {
    let mut out = BufWriter::new(File::create(file)?);
    for row in rows {
        writeln!(out, "{}", row.to_string().trim_end_matches('|'))?;
    }
    Ok(out.flush()?)
}

fn duckdb(server: &Server, commands: &[&str]) -> Result<String> {
    let mut program = Command::new(variable("BRISK_DUCKDB")?);
    program.arg(server.cluster.home().join("tpch.duckdb"));
    run(program.args(commands.iter().flat_map(|command| ["-c", command])))
}

/// The default number of rows gives scale 1.
fn load(server: &mut Server) -> Result<()> {
    let (scale, home) = (server.rows as f64 / 2e6, server.cluster.home().to_owned());
    eprintln!("    loading TPC-H at scale {scale}");
    server.run(&format!("CREATE SCHEMA tpch; {SETTINGS}; {SCHEMA}"))?;
    duckdb(server, &[&format!(" {SCHEMA}")])?;
    macro_rules! load {
        ($($table:ident $generator:ident),+) => {$({
            let file = home.join(stringify!($table));
            write(&file, $generator::new(scale, 1, 1).iter())?;
            let copy = format!("COPY {} FROM '{}' (FORMAT csv, DELIMITER '|')", stringify!($table), file.display());
            server.run(&copy)?;
            duckdb(server, &[&copy.replace("(FORMAT csv,", "(FORMAT csv, HEADER false,")])?;
            std::fs::remove_file(file)?;
        })+};
    }
    load!(
        region RegionGenerator, nation NationGenerator, part PartGenerator, supplier SupplierGenerator,
        partsupp PartSuppGenerator, customer CustomerGenerator, orders OrderGenerator, lineitem LineItemGenerator
    );
    server.run(&format!("SET LOCAL brisk.enable_btree_build = on; {KEYS}"))?;
    server.run("VACUUM (FREEZE, ANALYZE)")?;
    server.run("CHECKPOINT")
}

/// Its milliseconds, and its rows in order.
fn ask(server: &mut Server, sql: &str, is_cached: bool) -> Result<(f64, Vec<String>)> {
    server.run(&format!("SET brisk.enable_cache_scan = {is_cached}"))?;
    let start = Instant::now();
    let messages = server.client.simple_query(sql).with_context(|| sql.to_owned())?;
    let milliseconds = 1e3 * start.elapsed().as_secs_f64();
    let mut rows = Vec::from_iter(messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            Some(format!("{:?}", Vec::from_iter((0..row.len()).map(|at| row.get(at)))))
        }
        _ => None,
    }));
    rows.sort();
    Ok((milliseconds, rows))
}

/// Milliseconds without the cache and with it. Both must give the same rows. A short query is run more often.
fn time(server: &mut Server, sql: &str) -> Result<[Figure; 2]> {
    let (first, expected) = ask(server, sql, true)?;
    let rounds = server.rounds * if first < 15.0 { 3 } else { 1 };
    server.interleave(rounds, [false, true], |server, is_cached| {
        let (milliseconds, rows) = ask(server, sql, is_cached)?;
        ensure!(rows == expected, "the cache gives other rows for {sql}");
        Ok(milliseconds)
    })
}

/// Its later runs in one process.
fn time_duckdb(server: &Server, sql: &str) -> Result<Figure> {
    let output = duckdb(
        server,
        &[&["SET threads = 2", sql, ".timer on"], &vec![sql; 2 * server.rounds + 1][..]].concat(),
    )?;
    let seconds = |line: &str| line.split_once("real ")?.1.split(' ').next()?.parse::<f64>().ok();
    let times = Vec::from_iter(output.lines().filter_map(seconds));
    ensure!(!times.is_empty(), "DuckDB gave no time");
    Ok(1e3 * Figure::of(times))
}

pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    load(server)?;
    let owned = |(name, sql): (&str, &str)| (name.to_owned(), sql.to_owned());
    let (queries, narrow) = ((1..=22).map(query).collect::<Result<Vec<_>>>()?, NARROW.map(owned));
    let warm = |server: &mut Server| {
        let prewarm =
            "SELECT public.pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'tpch'::regnamespace";
        server.run(&format!("{SETTINGS}; {prewarm}; {CACHE}"))
    };
    warm(server)?;
    let bytes =
        server.number("SELECT bytes FROM brisk.caches WHERE relation = 'lineitem'::regclass")?;
    let heap = server.number("pg_relation_size('lineitem')")?;
    report.add(
        "memory for lineitem",
        "MB",
        bytes / 1e6,
        ("its heap", heap / 1e6),
        Target::AtMost(0.25),
    );

    for (name, sql) in
        [queries[0].clone(), queries[5].clone()].into_iter().chain(REPORTS.map(owned))
    {
        let ([heap, ours], duckdb) = (time(server, &sql)?, time_duckdb(server, &sql)?);
        report.add(
            &format!("{name}, beside DuckDB"),
            "ms",
            ours,
            ("DuckDB", duckdb),
            Target::AtMost(1.5),
        );
        report.add(&name, "ms", ours, ("no cache", heap), Target::Faster(1.0));
    }
    for cost in [4.0, 1.1] {
        server.run(&format!("SET random_page_cost = {cost}"))?;
        let mut logarithms = [Figure::default(); 2];
        for (at, (name, sql)) in queries.iter().chain(&narrow).enumerate() {
            let times @ [heap, ours] = time(server, sql)?;
            report.add(
                &format!("{name}, at {cost}"),
                "ms",
                ours,
                ("no cache", heap),
                Target::AtMost(1.1),
            );
            if at < queries.len() {
                logarithms = [0, 1].map(|side| logarithms[side] + times[side].map(f64::ln));
            }
        }
        let [heap, ours] = logarithms.map(|sum| sum.map(|it| (it / queries.len() as f64).exp()));
        report.add(
            &format!("geometric mean of the 22, at {cost}"),
            "ms",
            ours,
            ("no cache", heap),
            Target::Faster(2.0),
        );
    }

    for (name, sql) in [&queries[5], &narrow[0]] {
        let [heap, ours] =
            server.interleave(server.rounds, [false, true], |server, is_cached| {
                server.restart()?;
                server.run(SETTINGS)?;
                Ok(ask(server, sql, is_cached)?.0)
            })?;
        report.add(
            &format!("{name}, after a restart"),
            "ms",
            ours,
            ("no cache", heap),
            Target::AtMost(1.2),
        );
    }

    warm(server)?;
    server.run("UPDATE lineitem SET l_tax = l_tax WHERE (hashint8(l_orderkey * 8::int8 + l_linenumber) & 1023) < 41")?;
    let start = Instant::now();
    while server
        .number("SELECT valid_share FROM brisk.caches WHERE relation = 'lineitem'::regclass")?
        < 0.99
    {
        ensure!(start.elapsed().as_secs() < 300, "the worker has not refreshed the cache");
        ask(server, BY_TEXT.1, true)?;
        server.run("SELECT pg_sleep(2)")?;
    }
    for (name, sql) in [queries[5].clone(), owned(BY_TEXT)] {
        let [heap, ours] = time(server, &sql)?;
        report.add(
            &format!("{name}, 4% updated"),
            "ms",
            ours,
            ("no cache", heap),
            Target::Faster(5.0),
        );
    }
    server.run("DROP SCHEMA tpch CASCADE; RESET ALL")
}
