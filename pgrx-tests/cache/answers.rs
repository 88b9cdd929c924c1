//! Every kind of value, condition and aggregate against the heap, in cached and in changed blocks.

use super::Server;
use crate::server_tests::harness::seed;

/// A type, a random value, and its edges.
const TYPES: &[(&str, &str, &str)] = &[
    ("bool", "random() < 0.5", "true"),
    ("int2", "r(200)", "-32768, 32767"),
    ("int4", "r(1e5)", "-2147483648, 2147483647, 0"),
    ("int8", "r(1e12)", "-9223372036854775808, 9223372036854775807"),
    ("positive", "abs(r(300)) + 1", "1"),
    ("oid", "abs(r(4e9))", "0, 4294967295"),
    ("money", "r(1e6)", "0"),
    ("float4", "r(1000) / 7.0", "'-0', 0, 1e-40"),
    ("float8", "r(1e6) / 7.0", "'-0', 0, 0.1"),
    ("float4", "r(9)", "'NaN', 'inf', '-inf'"),
    ("float8", "r(9)", "-'NaN'::float8, 'NaN', 'inf', '-inf'"),
    ("numeric", "round(r(1e4) / 7.0, abs(r(4))::int)", "'NaN', 'inf', 1e100"),
    ("date", "date '2000-01-01' + r(900)::int", "'infinity', '-infinity'"),
    ("time", "time '00:00' + r(1e5) * interval '1 s'", "'24:00'"),
    ("timetz", "timetz '00:00+02' + r(1e5) * interval '1 s'", "'24:00-03'"),
    ("timestamp", "to_timestamp(r(1e9))", "'infinity'"),
    ("timestamptz", "to_timestamp(r(1e9))", "'-infinity'"),
    ("interval", "r(90) * interval '1 day'", "'1 month', '720 hours'"),
    ("uuid", "md5(r(500)::text)", "md5('')"),
    ("macaddr", "left(md5(r(500)::text), 12)", "'000000000000'"),
    ("name", "'n' || r(20)", "''"),
    ("\"char\"", "chr(70 + r(5)::int)", "''"),
    ("mood", "(enum_range(NULL::mood))[2 + r(1)]", "'a'"),
    (
        "text",
        "repeat('é', abs(r(5))::int) || r(9)",
        "'', repeat('x', 126), repeat('x', 127), repeat('long', 9000), (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 300) i)",
    ),
    ("text COLLATE folding", "translate(r(99)::text, '1234', 'aAbB')", "''"),
    ("varchar(9)", "r(30)", "''"),
    ("bpchar", "r(5) || repeat(' ', abs(r(2))::int)", "''"),
];

fn server() -> Server {
    let mut server = Server::with(&["brisk.eager = on", "brisk.enable_cache_worker = off"]);
    server.run(
        "CREATE FUNCTION r(n numeric) RETURNS int8 VOLATILE RETURN round((2 * random()::numeric - 1) * n);
         CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE TYPE mood AS ENUM ('a', 'b', 'c')",
    );
    server.define_collations();
    server
}

/// Makes `t(id, v)`: a chunk of plain values, one with NULLs, one of only NULLs, and one with the edges.
/// Some blocks have changed since they were cached.
fn load(server: &mut Server, column: &str, value: &str, edges: &str) {
    let name = column.split(" COLLATE").next().unwrap();
    server.run(&format!(
        "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, v {column}) WITH (fillfactor = 10);
         INSERT INTO t SELECT i, CASE WHEN i < 800 OR i % 5 > 0 AND i NOT BETWEEN 1300 AND 2900 THEN ({value})::{name} END
         FROM generate_series(1, 3300) i;
         INSERT INTO t SELECT 4000, unnest(ARRAY[{edges}]::{name}[]);
         INSERT INTO t SELECT * FROM t LIMIT 100"
    ));
    server.run("VACUUM ANALYZE t");
    server.run("SELECT brisk.cache('t', '{v, id}'); UPDATE t SET id = -id WHERE id % 311 = 0");
    let [cache, heap, _] = server.blocks("TABLE t");
    assert!(cache > 100 && (10..30).contains(&heap), "{column}");
}

#[test]
fn every_type() {
    let mut server = server();
    for (column, value, edges) in TYPES {
        load(&mut server, column, value, edges);
        server.matches_heap("TABLE t");
        let operands = "(SELECT v FROM t WHERE id IN (1, 2, 1000, 1001, 4000) OFFSET 0) o(x)";
        for operator in ["<", "<=", "=", "<>", ">=", ">"] {
            server.matches_heap(&format!(
                "SELECT (SELECT ARRAY[count(*), count(v), sum(id)] FROM t WHERE v {operator} x),
                        (SELECT md5(string_agg(t.id || v::text, ',') COLLATE \"C\") FROM t WHERE x {operator} v) FROM {operands}"
            ));
        }
        for condition in ["v IS NULL", "v IS NOT NULL AND id % 2 = 0", "id > 3000", "id < -9999"] {
            server.matches_heap(&format!("SELECT v FROM t WHERE {condition}"));
            for name in ["count", "sum", "avg", "min", "max"] {
                let query =
                    format!("SELECT {name}(v), pg_typeof({name}(v)) FROM t WHERE {condition}");
                if server.attempt(&format!("EXPLAIN {query}")).is_ok() {
                    let [heap, ours] = server.both_ways(&query);
                    assert_eq!(ours, heap, "{query} for {column}");
                }
            }
        }
    }
}

/// Where a value lies in a row depends on all before it, and older rows lack the later columns.
#[test]
fn columns_behind_any_others() {
    let (mut server, mut rng) = (server(), fastrand::Rng::with_seed(seed()));
    for _ in 0..6 {
        server.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id int)");
        let (mut names, mut values) = (vec!["id".to_owned()], vec!["i".to_owned()]);
        for number in 0..20 {
            let (column, value, edges) = TYPES[rng.usize(..TYPES.len())];
            let name = column.split(" COLLATE").next().unwrap();
            let edges = format!("ARRAY[{edges}]::{name}[]");
            let default = if rng.bool() && !edges.contains("SELECT") {
                format!("({edges})[1]")
            } else {
                "NULL".into()
            };
            server.run(&format!("ALTER TABLE t ADD c{number} {column} DEFAULT {default}"));
            names.push(format!("c{number}"));
            values.push(format!(
                "CASE WHEN i % 2 = 0 OR random() < 0.7 THEN coalesce(({edges})[i % 9], ({value})::{name}) END"
            ));
            server.run(&format!(
                "INSERT INTO t SELECT {} FROM generate_series(1, 40) i",
                values.join(", ")
            ));
            if rng.usize(..5) == 0 {
                let at = rng.usize(1..names.len());
                server.run(&format!("ALTER TABLE t DROP {}", names.remove(at)));
                values.remove(at);
            }
        }
        rng.shuffle(&mut names);
        let chosen = names[..names.len() / 2].join(", ");
        server.run("VACUUM ANALYZE t");
        server.run(&format!("SELECT brisk.cache('t', '{{{chosen}}}')"));
        let query = format!("SELECT {chosen} FROM t");
        assert!(server.blocks(&query)[0] > 0);
        assert_eq!(server.matches_heap(&query).len(), 800);
        server.run("DELETE FROM t WHERE id % 10 = 0");
        assert!(server.blocks(&query)[1] > 0);
        assert_eq!(server.matches_heap(&query).len(), 720);
    }
}

#[test]
fn operands_of_other_types() {
    let mut server = server();
    let cases: [(_, _, &[&str]); 6] = [
        (
            "int4",
            "hashint4(r(9)::int)",
            &["hashint4(1)", "hashint4(2)", "hashint4(3)", "4294967295::oid::int4"],
        ),
        ("int2", "r(200)", &["7", "40000", "-1e10::int8", "7.5"]),
        ("int8", "r(200)", &["7::int2", "-7", "(SELECT NULL::int)"]),
        (
            "float4",
            "r(20) / 10.0",
            &["0.1", "0.1::float4", "1e300::float8", "'-0'::float8", "'NaN'::float8"],
        ),
        ("float8", "r(20) / 10.0", &["0.1::float4", "0.5::float4", "1"]),
        ("date", "current_date + r(9)::int", &["now()", "localtimestamp", "current_date - 1"]),
    ];
    for (column, value, operands) in cases {
        load(&mut server, column, value, "NULL");
        for (operand, operator) in
            operands.iter().flat_map(|it| ["<", "=", "<>", ">="].map(|op| (it, op)))
        {
            server.matches_heap(&format!(
                "SELECT count(*), sum(id) FROM t WHERE v {operator} {operand}"
            ));
        }
    }
}

#[test]
fn aggregates_overflow_as_they_do_on_the_heap() {
    let mut server = server();
    let cases = [
        ("int8", "9223372036854775807", "sum(v), avg(v)", true),
        ("int4", "2147483647", "sum(v), avg(v)", true),
        ("money", "4e16", "sum(v)", false),
        ("float4", "1e36", "sum(v)", false),
        ("float4", "1e36", "avg(v)", true),
        ("float8", "1e306", "sum(v)", false),
        ("float8", "r(9) * 1e200::float8", "sum(v)", true),
        ("float8", "r(9) * 1e200::float8", "avg(v)", false),
        ("float8", "'-0'", "sum(v), avg(v), min(v)", true),
        ("float8", "0::float8 * r(9)", "min(v), max(v)", true),
    ];
    for (column, value, list, succeeds) in cases {
        load(&mut server, column, value, "NULL");
        let before = server.counter("cache_aggregates");
        let [heap, ours] = server.both_ways(&format!("SELECT {list} FROM t"));
        assert_eq!((&ours, ours.is_ok()), (&heap, succeeds), "{list} of {column}");
        assert_eq!(server.counter("cache_aggregates"), before + 1);
    }
}
