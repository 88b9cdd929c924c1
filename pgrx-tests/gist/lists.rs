//! Searches with long lists and long operands.

use std::time::{Duration, Instant};

use postgres::error::SqlState;

use super::{Plan, Server, Session};
use crate::server_tests::oracle::growth;

const BOXES: &str = "
    CREATE TABLE t AS SELECT i % 100 AS a, point(i % 200, i / 200) AS p, circle(point(i % 200, i / 200), 0.5) AS c
    FROM generate_series(1, 20000) i;
    CREATE TABLE o AS SELECT box(point(37 * i % 200, 37 * i / 200), point(37 * i % 200 + 3, 37 * i / 200 + 1)) AS v
    FROM generate_series(1, 400) i";

#[track_caller]
fn is_cancelled_promptly(session: &mut Session, query: &str) {
    session.run("SET statement_timeout = 300");
    let start = Instant::now();
    session.fails(query, SqlState::QUERY_CANCELED);
    assert!(start.elapsed() < Duration::from_millis(1500), "{:?} for {query}", start.elapsed());
    session.run("RESET statement_timeout");
}

/// Compares the memory of a query with and without the index.
fn assert_index_adds_less(server: &Server, query: &str, megabytes: f64) {
    let [index, table] = ["", "SET enable_seqscan = on; SET enable_indexscan = off"]
        .map(|setup| growth(server, setup, query));
    assert!(
        cfg!(feature = "sanitized") || index < table + megabytes,
        "{index}MB, and {table}MB without the index"
    );
}

#[test]
fn every_range_operator_takes_a_long_list() {
    let mut server = Server::new();
    server.run(
        "CREATE FUNCTION one(at int) RETURNS int4range VOLATILE RETURN int4range(at, at + (random() ^ 4 * 40)::int);
         CREATE FUNCTION many(at int) RETURNS int4multirange VOLATILE
             RETURN int4multirange(one(at), one(at + (random() * 9)::int), one(at + (random() * 30)::int));
         CREATE TABLE t AS SELECT one(at) AS r, many(at) AS m FROM generate_series(1, 3000) at;
         CREATE TABLE o AS SELECT * FROM (
             SELECT one(at) AS r, many(at) AS m FROM generate_series(500, 2500, 9) at
             UNION ALL SELECT * FROM t WHERE random() < 0.03) s WHERE NOT isempty(r) AND NOT isempty(m) ORDER BY random();
         CREATE INDEX ON t USING brisk_gist (r); CREATE INDEX ON t USING brisk_gist (m)",
    );
    server.run("VACUUM t");
    for operator in ["@>", "<@", "&&", "-|-", "<<", ">>", "&<", "&>", "=", "<>", "<", ">="] {
        let is_mixed = !["=", "<>", "<", ">="].contains(&operator);
        for (key, operand) in [("r", "r"), ("m", "m"), ("r", "m"), ("m", "r")] {
            if key == operand || is_mixed {
                let list = format!("ARRAY(SELECT {operand} FROM o)");
                let query = format!("SELECT {key} FROM t WHERE {key} {operator} ANY ({list})");
                assert!(!server.agrees(&query, &Plan::ALL).is_empty(), "{query}");
            }
        }
    }
}

#[test]
fn a_list_of_ranges_takes_few_comparisons() {
    let mut server = Server::new();
    server.run(
        "CREATE SEQUENCE calls CACHE 1000;
         CREATE FUNCTION counted(a int, b int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS $$BEGIN RETURN btint4cmp(a, b) + 0 * nextval('public.calls'); END$$;
         CREATE OPERATOR CLASS counted_ops FOR TYPE int USING btree AS
             OPERATOR 1 <, OPERATOR 2 <=, OPERATOR 3 =, OPERATOR 4 >=, OPERATOR 5 >, FUNCTION 1 counted(int, int);
         CREATE TYPE span AS RANGE (subtype = int, subtype_opclass = counted_ops);
         CREATE TABLE t AS SELECT span(10 * i, 10 * i + 5) AS r FROM generate_series(1, 1000) i;
         CREATE TABLE o AS SELECT span(10 * i + i % 3 * 2 - 2, 10 * i + 5 * (1 + i / 3 % 2)) FROM generate_series(1, 1000) i;
         CREATE INDEX ON t USING brisk_gist (r)",
    );
    server.prefer(Plan::Plain);
    let calls = "nextval('calls')";
    for operator in ["@>", "<@", "=", "-|-", "<<", "&>", "<"] {
        let before = server.number(calls);
        server.run(&format!("SELECT count(*) FROM t WHERE r {operator} ANY (ARRAY(TABLE o))"));
        let comparisons = server.number(calls) - before;
        assert!((1000.0..100_000.0).contains(&comparisons), "{comparisons} for {operator}");
    }
}

#[test]
fn a_search_reads_no_page_between_its_matches() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t AS SELECT int4range(greatest(i, 50000), i + 50001) AS r, int4range(i, i + 1) AS s
         FROM generate_series(1, 100000) i;
         CREATE INDEX ON t USING brisk_gist (r); CREATE INDEX ON t USING brisk_gist (s)",
    );
    for condition in [
        "r << '[50000,)'::int4range",
        "s <@ '{[1,9),[99990,)}'::int4multirange",
        "s -|- '[5,99995)'::int4range",
    ] {
        let query = format!("SELECT * FROM t WHERE {condition}");
        server.agrees(&query, &Plan::WITH_HEAP);
        server.prefer(Plan::Plain);
        assert!(server.buffers(&query) < 15, "{condition}");
    }
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn lists_of_networks_and_numbers_take_little_memory() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t AS SELECT set_masklen(CASE WHEN i % 9 = 0 THEN inet '10.0.0.0' ELSE '2001:db8::' END + 997 * i,
                                              CASE WHEN i % 9 = 0 THEN 18 ELSE 114 END + i % 15) AS net, i / 4.0 AS n
         FROM generate_series(1, 3000) i;
         CREATE TABLE o AS SELECT set_masklen(net + 3, least(masklen(net) + i % 3 - 1, 128 - 96 * (family(net) = 4)::int)) AS v
         FROM (SELECT net, (4 * n)::int AS i FROM t) s WHERE i % 7 = 0;
         CREATE INDEX ON t USING brisk_gist (net); CREATE INDEX ON t USING brisk_gist (n)",
    );
    for operator in [">>", ">>=", "&&", "<<", "<<="] {
        let query = format!("SELECT net FROM t WHERE net {operator} ANY (ARRAY(TABLE o))");
        assert!(server.agrees(&query, &Plan::ALL).len() > 50, "{operator}");
    }
    for (condition, element) in [("net >>=", "inet '2001:db8::' + 4099 * i"), ("n =", "i * 1.25")] {
        let list = format!("ARRAY(SELECT {element} FROM generate_series(1, 50000) i)");
        let query = format!("SELECT count(*) FROM t WHERE {condition} ANY ({list})");
        let megabytes = growth(&server, "", &query);
        assert!(megabytes < 25.0, "{megabytes}MB for {condition}");
    }
}

#[test]
fn lists_beside_other_opclasses_are_one_search() {
    let mut server = Server::new();
    server.run(&format!("{BOXES}; CREATE INDEX ix ON t USING brisk_gist (p, a, c)"));
    let lists = "p <@ ANY (ARRAY(TABLE o)) AND a = ANY (ARRAY(SELECT generate_series(1, 99, 2)))";
    let pages = server.inspect("ix", "pages") as u64;
    for switch in ["on", "off"] {
        server.run(&format!("SET brisk.enable_gist_scan = {switch}"));
        let query = format!("SELECT ctid FROM t WHERE {lists} AND c && circle '<(90,40),50>'");
        assert!(server.agrees(&query, &Plan::WITH_HEAP).len() > 300);
        server.prefer(Plan::Bitmap);
        assert_eq!(server.counts("gist_core_scans", &query), 1);
        assert!(server.buffers(&query) < 2 * pages);

        // A circle's distance in the index is only a lower bound.
        for distance in
            ["p <-> point '(50,50)'", "c <-> point '(7,9)'", "p <-> (SELECT NULL::point)"]
        {
            let query = format!("SELECT {distance} FROM t WHERE {lists} ORDER BY 1 LIMIT 500");
            assert_eq!(server.agrees(&query, &[Plan::Plain]).len(), 500);
        }
        let far = "SELECT p <-> point '(0,0)' FROM t
                   WHERE p <@ ANY (ARRAY[box '(190,90),(191,91)', '(10,95),(11,96)']) ORDER BY 1";
        assert_eq!(server.agrees(far, &[Plan::Plain]).len(), 8);
        server.prefer(Plan::Plain);
        assert!(server.buffers(far) < 40);

        // Each search of a join has a list of its own.
        let join = "SELECT (SELECT count(*) FROM t WHERE p <@ ANY (list)) FROM (
                        SELECT array_agg(v) AS list FROM o GROUP BY (v[0])[0]::int % 5 UNION ALL VALUES (NULL::box[]), ('{}')) s";
        server.agrees(join, &Plan::WITH_HEAP);
    }
}

#[test]
fn a_cancel_is_honoured_within_a_page() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t AS SELECT int4multirange(int4range(0, 2), int4range(5000000 + i, 5000001 + i)) AS m, point(i, i) AS p
         FROM generate_series(1, 20000) i;
         CREATE TABLE o AS SELECT ARRAY(SELECT int4multirange(int4range(0, 1), int4range(2 + i, 3 + i))
                                        FROM generate_series(1, 200000) i) AS parts,
                                  ARRAY(SELECT circle(point(i, 0), i / 2) FROM generate_series(1, 200000) i) AS circles;
         CREATE INDEX ON t USING brisk_gist (m); CREATE INDEX ON t USING brisk_gist (p)",
    );
    server.prefer(Plan::Plain);
    is_cancelled_promptly(
        &mut server,
        "SELECT * FROM t WHERE m @> ANY ((SELECT parts FROM o)::int4multirange[])",
    );
    is_cancelled_promptly(
        &mut server,
        "SELECT * FROM t WHERE p <@ ANY ((SELECT circles FROM o)::circle[]) AND p[0] < 0",
    );
}

#[test]
fn long_operands() {
    let mut server = Server::new();
    server.define_collations();
    server.run(
        r#"CREATE TABLE t AS SELECT md5(i::text) COLLATE "C" AS k, md5(i::text) COLLATE english AS e,
               int4range(9 * i, 9 * i + 3) AS r, int4multirange(int4range(9 * i, 9 * i + 2), int4range(9 * i + 4, 9 * i + 5)) AS m
           FROM generate_series(1, 2000) i;
           CREATE TABLE o AS SELECT range_agg(int4range(7 * i, 7 * i + 6)) AS v FROM generate_series(1, 50000) i;
           CREATE INDEX ON t USING brisk_gist (k); CREATE INDEX ON t USING brisk_gist (e);
           CREATE INDEX ON t USING brisk_gist (r); CREATE INDEX ON t USING brisk_gist (m)"#,
    );
    server.run("VACUUM t");
    server.run("DELETE FROM t WHERE lower(r) % 50 = 0");
    for (column, condition) in [
        ("k", "< (SELECT repeat('8', 1000000))"),
        ("e", "< (SELECT repeat('8', 5000))"),
        ("r", "<@ (SELECT v + '{}' FROM o)"),
        ("m", "<@ (SELECT v + '{}' FROM o)"),
        ("m", "&< (SELECT v + '{}' FROM o)"),
    ] {
        let query = format!("SELECT {column} FROM t WHERE {column} {condition}");
        assert!(server.agrees(&query, &Plan::ALL).len() > 100, "{query}");
    }
    // Core's scan has one operand after another at the same address.
    server.with_both_scans(|session| {
        let join = "SELECT (SELECT count(*) FROM t WHERE k < repeat(i::text, 200000)) FROM generate_series(1, 9) i";
        session.agrees(join, &[Plan::Plain]);
    });
    let query = "SELECT count(*) FROM t WHERE k <> (SELECT repeat('8', 30000000))";
    assert_index_adds_less(&server, query, 40.0);
}

#[test]
fn a_multirange_of_many_parts_is_searched_where_it_is() {
    let mut server = Server::new();
    for (range, many, cast) in
        [("int4range", "int4multirange", ""), ("numrange", "nummultirange", " / 4.0")]
    {
        server.run(&format!(
            "CREATE FUNCTION span(a int, b int) RETURNS {range} RETURN {range}(a{cast}, b{cast}, (ARRAY['[]', '()', '[)', '(]'])[1 + (random() * 3)::int]);
             CREATE TABLE t AS SELECT span(nullif(a, 60), a + b) AS r, {many}(span(a, a + b), span(a + 40, a + 40 + b)) AS m
             FROM (SELECT (random() * 3000)::int * 30, (random() ^ 4 * 40)::int FROM generate_series(1, 5000)) s(a, b);
             INSERT INTO t VALUES (NULL, NULL), ('(,)', '{{(,)}}'), ('empty', '{{}}');
             CREATE INDEX ON t USING brisk_gist (r); CREATE INDEX ON t USING brisk_gist (m);
             INSERT INTO t SELECT * FROM t ORDER BY random() LIMIT 2000;
             CREATE TABLE o AS SELECT step, range_agg(span(first + step * i, first + step * i + (random() * (step - 2))::int)) AS v
             FROM (VALUES (20000, 12, 5000), (-200000, 70, 60000), (0, 3000, 60000)) s(first, step, parts), generate_series(1, parts) i GROUP BY 1"
        ));
        server.run("VACUUM t");
        // The first operand is converted whole amid the search.
        for condition in ["r &&", "r <@", "m &&", "m <@", "r @>"] {
            for step in [12, 70, 3000] {
                let operand = format!("(SELECT v + '{{}}' FROM o WHERE step = {step})");
                let query =
                    format!("SELECT {} FROM t WHERE {condition} {operand}", &condition[..1]);
                assert_ne!(server.agrees(&query, &Plan::WITH_HEAP).len(), 0, "{query}");
            }
        }
        server.run("DROP TABLE t, o; DROP FUNCTION span");
    }

    // Converted whole, its parts would take over 20MB.
    server.run(
        "CREATE TABLE t AS SELECT int4range(i, i + 1) AS r FROM generate_series(1, 100) i;
         CREATE INDEX ON t USING brisk_gist (r); CREATE TABLE o (v int4multirange); ALTER TABLE o ALTER v SET STORAGE EXTERNAL;
         INSERT INTO o SELECT range_agg(int4range(7 * i, 7 * i + 6)) FROM generate_series(1, 800000) i",
    );
    let query = "SELECT count(*) FROM t WHERE r && (TABLE o)";
    assert_index_adds_less(&server, query, 8.0);
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn a_nearest_first_scan_keeps_to_work_mem() {
    let mut server = Server::new();
    server.run(
        "SET search_path = public, brisk;
         CREATE TABLE t AS SELECT i AS a, nullif(hashint4(i) % 5000, 7) AS b FROM generate_series(1, 400000) i;
         CREATE INDEX ON t USING brisk_gist (a, b)",
    );
    let settings = "SET search_path = public, brisk; SET work_mem = '64kB'";
    let megabytes = growth(&server, settings, "SELECT a FROM t ORDER BY b <-> 0 LIMIT 5");
    assert!(megabytes < 10.0, "{megabytes}MB");

    // The leaves split between their first reading and the next.
    server.run("VACUUM t");
    for (plan, first) in [(Plan::Plain, 1), (Plan::IndexOnly, 100_001)] {
        let rows = format!("FROM t WHERE a BETWEEN {first} AND {first} + 20000");
        let mut expected = server.answer(Plan::Sequential, &format!("SELECT b <-> 0, a {rows}"));
        server.prefer(plan);
        server.run(&format!(
            "BEGIN; SET LOCAL work_mem = '64kB'; DECLARE c CURSOR FOR SELECT b <-> 0, a {rows} ORDER BY 1"
        ));
        let mut found = server.run("FETCH 3000 c");
        server.connect().run(&format!("INSERT INTO t SELECT a, b + 1 {rows}"));
        found.extend(server.run("FETCH ALL c; COMMIT"));
        let distance = |row: &String| row.split('|').next().unwrap().parse().unwrap_or(u32::MAX);
        assert!(found.is_sorted_by_key(distance));
        found.sort();
        expected.sort();
        assert!(found == expected, "{plan:?}");
    }
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn what_a_class_makes_of_each_operand_does_not_add_up() {
    let mut server = Server::new();
    server.run(
        "CREATE EXTENSION pg_trgm; SELECT brisk.mirror();
         CREATE TABLE t AS SELECT md5(i::text) AS k FROM generate_series(1, 2500) i;
         CREATE INDEX ON t USING brisk_gist (k gist_trgm_ops)",
    );
    let patterns = "ARRAY(SELECT left(md5(i::text), 8) FROM generate_series(1, 2000) i)";
    let megabytes =
        growth(&server, "", &format!("SELECT count(*) FROM t WHERE k ~ ANY ({patterns})"));
    assert!(megabytes < 20.0, "{megabytes} MB");
}
