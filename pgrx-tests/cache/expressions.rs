//! Seeded expressions and groupings, on vectors and on the heap.

use fastrand::Rng;

use super::{EAGER, Outcome, Server};
use crate::server_tests::harness::seed;

/// Each column's type, a usual value, and its edges.
const COLUMNS: [(&str, &str, &str, &str); 15] = [
    ("b", "bool", "random() < 0.5", "true"),
    ("s", "int2", "r(9)", "-32768, 32767"),
    ("i", "int4", "r(3000)", "-2147483648, 2147483647, 0"),
    ("l", "int8", "r(1e10)", "-9223372036854775808, 9223372036854775807"),
    ("p", "numeric(12, 2)", "r(1e6) / 100.0", "'NaN', 0, 9999999999.99"),
    (
        "n",
        "numeric",
        "round(r(99) / 7.0, abs(r(3))::int)",
        "'inf', '-inf', 1e30, 1e-25, 1.0, 1.00, 9223372036854775807",
    ),
    ("f", "float4", "r(99) / 7.0", "'-0', 'NaN', 'inf', 1e-40"),
    ("x", "float8", "r(1e4) / 7.0", "'-0', 0, '-inf', 1e-300"),
    (
        "d",
        "date",
        "date '2021-06-01' + r(400)::int",
        "'infinity', '-infinity', '4713-01-01 BC', '5874897-01-01'",
    ),
    (
        "m",
        "timestamp",
        "timestamp '2021-06-01' + r(4e5) * interval '1 min'",
        "'infinity', '-infinity', '0001-01-01', '2021-06-01'",
    ),
    (
        "z",
        "timestamptz",
        "timestamptz '2021-11-07 06:00+00' + r(4e4) * abs(r(1)) * interval '7 min' + r(90) * interval '1 min'",
        "'infinity', '1880-01-01', '3000-07-01'",
    ),
    ("t", "text", "(ARRAY['a', 'ab', 'é%', 'B', 'bab', ''])[3 + r(3)]", "'a ', repeat('ab', 5000)"),
    ("v", "varchar(9)", "'k' || r(400)", "''"),
    ("c", "char(3)", "(ARRAY['a', 'ab', 'B'])[2 + r(1)]", "''"),
    ("e", "mood", "(enum_range(NULL::mood))[2 + r(1)]", "'low'"),
];

/// For each kind of value: its leaves, and the forms that make one of others, whose kinds are in braces.
const FORMS: [(char, &[&str], &[&str]); 7] = [
    (
        'B',
        &[
            "b",
            "b",
            "true",
            "NULL::bool",
            "e = 'low'",
            "e > 'mid'",
            "e IN ('low', 'high')",
            "c = 'a'",
            "c IN ('ab ', 'B')",
            "c LIKE 'a%'",
            "v <> 'k7'",
        ],
        &[
            "{B} AND {B}",
            "{B} OR {B}",
            "NOT {B}",
            "{B} IS NOT TRUE",
            "{B} IS FALSE",
            "{B} IS UNKNOWN",
            "{B} = {B}",
            "{I} {=} {I}",
            "{I} {=} {N}",
            "{N} {=} {N}",
            "{N} {=} {N}",
            "{F} {=} {F}",
            "{D} {=} {D}",
            "{D} {=} {M}",
            "{M} {=} {D}",
            "{M} {=} {M}",
            "{T} {=} {T}",
            "{T} IS NULL",
            "{N} IS NOT NULL",
            "{I} IN (0, 1, -5, 7)",
            "{I} NOT IN (2, NULL)",
            "{I} = ANY ('{}'::int[])",
            "{I} <> ALL (ARRAY(SELECT generate_series(-9, 900, 3)))",
            "{N} IN (1, 2.0)",
            "{T} IN ('a', 'B', NULL)",
            "{T} NOT IN ('', 'k1')",
            "{T} LIKE '%a%b'",
            "{T} NOT LIKE 'k1%'",
            "{T} LIKE '_%'",
            "{T} ~ 'b$'",
        ],
    ),
    (
        'I',
        &[
            "s",
            "i",
            "l",
            "s",
            "i",
            "0",
            "3",
            "-1",
            "2::int2",
            "4000000000",
            "(SELECT 5)",
            "NULL::int",
        ],
        &[
            "{I} + {I}",
            "{I} - {I}",
            "{I} * {I}",
            "{I} / {I}",
            "{I} % 7",
            "{I}::int8",
            "{I}::int2",
            "{B}::int",
            "abs({I})",
            "{D} - {D}",
            "length({T})",
            "CASE WHEN {B} THEN {I} WHEN {B} THEN {I} END",
            "CASE s WHEN 1 THEN {I} WHEN -2 THEN 9 ELSE {I} END",
            "coalesce({I}, {I})",
            "CASE WHEN s <> 0 THEN {I} / s END",
        ],
    ),
    (
        'N',
        &[
            "p",
            "p",
            "n",
            "1.0",
            "0.05",
            "0::numeric",
            "-2.505",
            "1e20",
            "'NaN'::numeric",
            "(SELECT 2.5)",
        ],
        &[
            "{N} + {N}",
            "{N} - {N}",
            "{N} * {N}",
            "{N} * {I}",
            "{N} / 3",
            "{I}::numeric",
            "round({N}, 1)",
            "-{N}",
            "CASE WHEN {B} THEN {N} ELSE {N} END",
            "CASE WHEN {B} THEN {N} ELSE 0 END",
            "coalesce({N}, {N})",
            "extract(year FROM {D})",
            "extract(hour FROM z)",
            "extract(dow FROM z)",
            "extract(minute FROM m)",
        ],
    ),
    (
        'F',
        &["f", "x", "0.5::float8", "0::float4", "'NaN'::float8"],
        &[
            "{F} + {F}",
            "{F} - {F}",
            "{F} * {F}",
            "{F} / {F}",
            "{I}::float8",
            "{N}::float8",
            "coalesce({F}, {F})",
            "date_part('month', {M})",
        ],
    ),
    (
        'D',
        &["d", "d", "date '2021-06-01'", "date 'infinity'"],
        &["{D} + s", "{D} - 30", "{M}::date", "z::date", "coalesce({D}, {D})"],
    ),
    (
        'M',
        &[
            "m",
            "z",
            "timestamp '2021-06-01 12:00'",
            "timestamptz '2021-11-07 06:00+00'",
            "timestamp '-infinity'",
        ],
        &[
            "date_trunc('month', {M})",
            "date_trunc('day', z)",
            "date_trunc('hour', z)",
            "date_trunc('Week', m)",
            "{D}::timestamp",
            "date_trunc('year', {D})",
        ],
    ),
    (
        'T',
        &["t", "v", "c::text", "'a'::text", "'k3'::text"],
        &[
            "upper({T})",
            "left({T}, 1)",
            "{T} || 'b'",
            "CASE WHEN {B} THEN {T} ELSE 'other' END",
            "coalesce({T}, {T})",
            "CASE e WHEN 'low' THEN 'l' ELSE {T} END",
        ],
    ),
];

const AGGREGATES: [&str; 20] = [
    "count(*)",
    "count({T})",
    "sum({I})",
    "avg({I})",
    "sum({N})",
    "sum({N})",
    "avg({N})",
    "sum({F})",
    "avg({F})",
    "min({I})",
    "max({N})",
    "min({N})",
    "max({F})",
    "min({D})",
    "max({M})",
    "bool_and({B})",
    "bool_or({B})",
    "count(*) FILTER (WHERE {B})",
    "sum({N}) FILTER (WHERE {B})",
    "avg({I}) FILTER (WHERE {B})",
];

fn pick<'a>(rng: &mut Rng, all: &[&'a str]) -> &'a str {
    all[rng.usize(..all.len())]
}

/// Fills in a form, down to so many levels.
fn expand(rng: &mut Rng, form: &str, levels: u32) -> String {
    let fill = |found: &regex::Captures| match FORMS.iter().find(|it| found[1].starts_with(it.0)) {
        None => pick(rng, &["=", "<>", "<", "<=", ">", ">="]).into(),
        Some((_, leaves, _)) if levels == 0 || rng.u8(..3) == 0 => {
            format!("({})", pick(rng, leaves))
        }
        Some((.., forms)) => {
            let form = pick(rng, forms);
            format!("({})", expand(rng, form, levels - 1))
        }
    };
    static PLACES: std::sync::LazyLock<regex::Regex> =
        std::sync::LazyLock::new(|| regex::Regex::new(r"\{(.)\}").unwrap());
    PLACES.replace_all(form, fill).into()
}

/// The table `usual` has usual values and NULLs, and `edgy` has edges too. Some of their blocks are not cached.
fn server() -> Server {
    let mut server = Server::with(&[
        EAGER,
        "brisk.enable_cache_worker = off",
        "enable_sort = off",
        "work_mem = 32MB",
    ]);
    server.run(&format!(
        "CREATE FUNCTION r(n numeric) RETURNS int8 VOLATILE RETURN round((2 * random()::numeric - 1) * n);
         CREATE TYPE mood AS ENUM ('low', 'high'); SELECT setseed({})",
        (seed() % 1000) as f64 / 1000.0
    ));
    server.run("ALTER TYPE mood ADD VALUE 'mid' BEFORE 'high'");
    for (table, edge_share) in [("usual", 0.0), ("edgy", 0.02)] {
        let columns = COLUMNS.map(|(name, kind, usual, edges)| {
            format!(
                "CASE WHEN id > 700 AND random() < 0.1 THEN NULL WHEN id > 1500 AND random() < {edge_share}
                 THEN (ARRAY[{edges}]::{kind}[])[id % 7] ELSE ({usual})::{kind} END::{kind} AS {name}"
            )
        });
        server.run(&format!(
            "CREATE TABLE {table} AS SELECT id, {} FROM generate_series(1, 3000) id",
            columns.join(", ")
        ));
        server.run(&format!("VACUUM ANALYZE {table}"));
        server.run(&format!(
            "SELECT brisk.cache('{table}', '{{id, {}}}'); DELETE FROM {table} WHERE id % 700 = 0",
            COLUMNS.map(|it| it.0).join(", ")
        ));
    }
    server
}

fn sorted(outcome: Outcome) -> Outcome {
    outcome.map(|mut rows| {
        rows.sort();
        rows
    })
}

#[test]
fn expressions_and_groups_give_the_answers_of_the_heap() {
    let (mut server, mut rng) = (server(), Rng::with_seed(seed()));
    let mut answered = 0;
    for _ in 0..2500 {
        let (table, zone) = (
            pick(&mut rng, &["usual", "edgy"]),
            pick(&mut rng, &["UTC", "America/New_York", "Asia/Kathmandu"]),
        );
        let condition = pick(&mut rng, &["", "WHERE {B}", "WHERE {B} AND {B}"]);
        let [a, b] = [(); 2].map(|()| pick(&mut rng, &AGGREGATES));
        let [key, other] = [(); 2]
            .map(|()| pick(&mut rng, &["{B}", "{I}", "{N}", "{F}", "{D}", "{M}", "{T}", "c", "e"]));
        let form = match rng.u8(..5) {
            0 => format!("SELECT id, p, n, t FROM {table} {condition}"),
            1 => format!("SELECT {a}, {b} FROM {table} {condition}"),
            2 => format!("SELECT {key}, {other}, {a} FROM {table} {condition} GROUP BY 1, 2"),
            3 => format!("SELECT id, {key}, count(*) FROM {table} {condition} GROUP BY 1, 2"),
            _ => format!("SELECT {key}, {a}, {b} FROM {table} {condition} GROUP BY 1"),
        };
        let levels = rng.u32(1..4);
        let query = expand(&mut rng, &form, levels);
        server.run(&format!("SET TimeZone = '{zone}'; SET brisk.enable_cache_scan = on"));
        // Constants may be an error, or leave nothing to scan.
        if !server
            .attempt(&format!("EXPLAIN {query}"))
            .is_ok_and(|plan| plan.concat().contains("BriskCache"))
        {
            continue;
        }
        match server.both_ways(&query).map(sorted) {
            [Ok(heap), Ok(ours)] => {
                let difference = heap.iter().zip(&ours).find(|(heap, ours)| heap != ours);
                assert_eq!((difference, ours.len()), (None, heap.len()), "{query} in {zone}");
                answered += 1;
            }
            [Ok(_), Err(error)] => panic!("{error}: {query} in {zone}"),
            // Another condition may have dropped the row that fails.
            [Err(error), Ok(_)] => assert!(!condition.is_empty(), "no {error}: {query}"),
            [Err(_), Err(error)] => assert!(error.contains("(E22"), "{error}: {query}"),
        }
    }
    assert!(answered > 1300 && server.counter("cache_aggregates") > 1000, "{answered}");
}

#[test]
fn usual_reports_need_the_executor_only_once_for_each_distinct_value() {
    let mut server = server();
    for (query, most_calls) in [
        (
            "SELECT c, b, sum(p * (1 - n) * (1 + p)), avg(i), count(*) FROM usual WHERE d <= timestamp '2022-01-01' GROUP BY 1, 2",
            0,
        ),
        (
            "SELECT sum(CASE WHEN t LIKE 'a%' OR e = 'low' THEN p ELSE 0 END) FROM usual WHERE s IN (1, 2, 3) AND d < m AND z > current_date - 9999",
            0,
        ),
        (
            "SELECT id FROM usual WHERE v IN ('k1', 'k2') OR NOT (x * 2 > i) OR coalesce(p, 0) BETWEEN 1 AND 2.5",
            0,
        ),
        ("SELECT upper(t), max(x) FROM usual GROUP BY 1", 7),
        ("SELECT date_trunc('month', z), sum(p) FROM usual GROUP BY 1", 400),
        ("SELECT count(*) FROM usual WHERE extract(year FROM m) = 2021", 560),
    ] {
        let [heap, ours] = server.both_ways(query).map(sorted);
        assert_eq!((&ours, ours.is_ok()), (&heap, true), "{query}");
        let calls = server.counts("cache_executor_calls", query);
        assert!(calls <= most_calls && (calls > 0) == (most_calls > 0), "{calls} for {query}");
    }
}

#[test]
fn groups_beyond_work_mem_keep_the_order_of_floats() {
    let mut server = server();
    for query in [
        "SELECT i % 1100, sum(x), avg(f), count(*) FROM usual GROUP BY 1",
        "SELECT v, s, sum(n), min(n), max(l) FROM edgy GROUP BY 1, 2",
        "SELECT md5(repeat(v, 3000)), count(*) FROM usual GROUP BY repeat(v, 3000)",
    ] {
        server.run("RESET work_mem");
        let [heap, _] = server.both_ways(query).map(sorted);
        server.run("SET work_mem = '64kB'");
        let plan = server.explain("ANALYZE,", query);
        let given = crate::server_tests::oracle::nodes(&plan)
            .into_iter()
            .find(|it| it["Custom Plan Provider"] == "BriskCacheAggregate");
        assert!(
            given.unwrap()["Actual Rows"].as_f64().unwrap() > heap.as_ref().unwrap().len() as f64,
            "{query}"
        );
        assert!(sorted(Ok(server.run(query))) == heap, "{query}");
    }
}

#[test]
fn no_group_of_floats_is_summed_in_parts() {
    let mut server = server();
    server.run(
        "CREATE TABLE packed AS SELECT repeat('k', 1000) AS word, filler, filler AS again, sin(i) * 10 ^ (i % 9) AS x, i % 7 AS k
         FROM generate_series(1, 3000) i, repeat(nullif(i % 3, 1)::text, 600) filler",
    );
    server.run("SELECT brisk.cache('packed', '{word, x, k}')");
    // Some of the words are compressed, and the planner drops a key that has one value.
    for query in [
        "SELECT sum(x) FROM packed GROUP BY word",
        "SELECT k % 2, sum(x) FROM packed WHERE k % 2 = 0 GROUP BY 1",
    ] {
        server.matches_heap(query);
        assert_eq!(server.counts("cache_aggregates", query), 1, "{query}");
    }
}

#[test]
fn a_function_sees_no_value_that_row_security_hides() {
    let mut server = server();
    server.run(
        "CREATE ROLE reader; GRANT SELECT ON usual TO reader; ALTER TABLE usual ENABLE ROW LEVEL SECURITY;
         CREATE POLICY own ON usual USING (upper(t) <> 'B');
         CREATE FUNCTION spy(text) RETURNS text IMMUTABLE COST 0.001 LANGUAGE plpgsql AS $$ BEGIN ASSERT $1 <> 'B'; RETURN $1; END $$;
         SET ROLE reader",
    );
    for query in [
        "SELECT spy(t), count(*) FROM usual GROUP BY 1",
        "SELECT count(*) FROM usual WHERE spy(t) = 'a'",
        "SELECT id FROM usual WHERE spy(t) = 'a'",
    ] {
        let [heap, ours] = server.both_ways(query).map(sorted);
        assert_eq!((&ours, ours.is_ok()), (&heap, true), "{query}");
    }
    server.run("RESET ROLE; REVOKE EXECUTE ON FUNCTION int4pl FROM PUBLIC; SET ROLE reader");
    server.fails("SELECT sum(i + 1) FROM usual", postgres::error::SqlState::INSUFFICIENT_PRIVILEGE);
}
