//! The work of a search grows with its answer, and not with its operands or the pending list.

use std::time::{Duration, Instant};

use postgres::error::SqlState;

use super::{BITMAP, Server, indexed, insert, kilobytes, listed, merge_partly};

/// `counted(v)` returns its argument, and advances a sequence.
const COUNTED: &str = "
    CREATE SEQUENCE calls; SELECT nextval('calls');
    CREATE FUNCTION counted(v tsvector) RETURNS tsvector IMMUTABLE LANGUAGE plpgsql
        AS $$ BEGIN PERFORM nextval('public.calls'); RETURN v; END $$";

/// How many rows a search of an index on `counted(v)` rechecks.
fn rechecks(server: &mut Server, query: &str) -> f64 {
    let query = format!("SELECT id FROM t WHERE counted(v) @@ '{query}'");
    server.prefer(BITMAP[0]);
    let before = server.number("currval('calls')");
    server.run(&query);
    let calls = server.number("currval('calls')") - before;
    server.agrees(&query, &BITMAP);
    calls
}

#[test]
fn pending_rows_cost_no_rechecks_even_during_a_merge() {
    let mut server = Server::with(&["gin_pending_list_limit = 100MB"]);
    server.run(&format!(
        "{COUNTED}; CREATE TABLE t (id int, v tsvector) WITH (fillfactor = 80);
         INSERT INTO t SELECT i, format('all a%s', i % 3)::tsvector FROM generate_series(1, 4000) i;
         CREATE INDEX ix ON t USING brisk_gin (counted(v))"
    ));
    server.run(&listed("UPDATE t SET v = format('all m%s z', id)::tsvector WHERE id % 8 = 0"));
    for round in 0..2 {
        for query in ["all", "all & !z", "a1 | z", "all & a2", "m1:* & z", "!a0"] {
            assert_eq!(rechecks(&mut server, query), 0.0, "{query}");
        }
        if round == 0 {
            merge_partly(&mut server, 505);
        }
    }
}

#[test]
fn equal_keys_are_looked_up_once() {
    let mut server = indexed(&["gin_pending_list_limit = 100MB"], "");
    server.run(&format!("{}; {}", insert(1, 20_000), listed(&insert(1, 20_000))));
    let mut reader = server.connect();
    reader.prefer(BITMAP[0]);
    let query = |keys, operator| {
        format!("SELECT count(*) FROM t WHERE a {operator} array_fill(0, ARRAY[{keys}])")
    };
    reader.run("SET brisk.eager = on");
    let (buffers, memory) = (reader.buffers(&query(1, "&&")), kilobytes(&mut reader, "VmPeak"));
    for operator in ["&&", "@>"] {
        assert!(reader.buffers(&query(500, operator)) <= buffers);
        assert_eq!(reader.run(&query(500, operator)), ["40000"]);
    }
    assert!(kilobytes(&mut reader, "VmPeak") - memory < 4096);
}

#[test]
fn a_long_list_of_keys_takes_few_verdicts() {
    let mut server = Server::new();
    server.run(
        "CREATE EXTENSION hstore; CREATE SCHEMA ints; CREATE EXTENSION intarray SCHEMA ints; SELECT brisk.mirror();
         CREATE TABLE t AS SELECT i AS id, ARRAY[i, 0] AS a, ARRAY[i] AS b, ('all w' || i)::tsvector AS v,
                                  jsonb_build_object(i::text, 1) AS j, hstore(i::text, 'x') AS h
                           FROM generate_series(1, 2000) i;
         CREATE INDEX ix ON t USING brisk_gin (a, b ints.gin__int_ops, v, j, h)",
    );
    server.run(&listed("INSERT INTO t SELECT * FROM t WHERE id % 5 = 0"));
    let numbers = Vec::from_iter((1..=400).map(|it| (3 * it).to_string()));
    let (list, words) = (numbers.join(","), numbers.join(" | w"));
    for condition in [
        format!("a && '{{{list},NULL}}'"),
        format!("a <@ '{{0,{list}}}'"),
        format!("b OPERATOR(ints.&&) '{{{list}}}'::int[]"),
        format!("v @@ 'w{words} | w199:*'"),
        format!("j ?| '{{{list}}}'"),
        format!("h ?| '{{{list}}}'"),
    ] {
        for other in ["", "AND a @> '{0}'"] {
            let query = format!("SELECT id FROM t WHERE {condition} {other}");
            assert!(server.agrees(&query, &BITMAP).len() >= 480);
            server.prefer(BITMAP[0]);
            assert!(server.counts("gin_verdicts", &query) < 10, "{condition:.20}");
        }
    }
}

#[test]
fn a_rare_key_bounds_the_work_for_whatever_is_beside_it() {
    let mut server = Server::new();
    server.run(
        "CREATE EXTENSION btree_gin; SELECT brisk.mirror();
         CREATE TABLE t AS SELECT i AS id, format('name%s c%s cat', i % 10000, md5(i::text))::tsvector AS v,
                                  ARRAY[i] AS a
                           FROM generate_series(1, 40000) i;
         CREATE INDEX ix ON t USING brisk_gin (v, id, a)",
    );
    server.run(&listed("INSERT INTO t VALUES (0, 'name7777 b', '{}'), (0, 'name7777 cz', NULL)"));
    for condition in [
        "v @@ 'name7777 & c:*'",
        "v @@ 'name7777 & !c:*'",
        "v @@ 'name7777:* & c:*'",
        "v @@ '(name7777 | name5) & (c:* | b)'",
        "v @@ 'name7777' AND v @@ 'c:*'",
        "v @@ 'name7777' AND id > 100",
        "v @@ 'name7777' AND a @> '{}'",
        "v @@ 'name7777 & cat'",
    ] {
        let query = format!("SELECT id FROM t WHERE {condition}");
        assert!(!server.agrees(&query, &BITMAP).is_empty());
        server.prefer(BITMAP[0]);
        let buffers = server.buffers(&query);
        assert!(buffers < 50, "{condition} reads {buffers} buffers");
    }
    let skipped = |server: &mut Server, query| {
        server.counts("gin_terms_skipped", &format!("SELECT count(*) FROM t WHERE v @@ '{query}'"))
    };
    assert_eq!(["name7777 & c:*", "cat & c1:*"].map(|it| skipped(&mut server, it)), [1, 0]);
}

#[test]
fn cursors_share_work_mem() {
    let mut server = Server::with(&["work_mem = 64kB"]);
    server.run(
        "CREATE TABLE t AS
         SELECT i AS id, array_to_tsvector(ARRAY(SELECT 'w' || k FROM generate_series(1, 60) k WHERE hashint4(i * k) % (1 + k / 4) = 0)) AS v
         FROM generate_series(1, 12000) i;
         CREATE INDEX ix ON t USING brisk_gin (v)",
    );
    let absent = Vec::from_iter((0..150).map(|it| format!("x{it}"))).join(" | ");
    for query in ["w1 & !w5", "w60 & w9 & !w50", "(w40 | w59) & w4 & w2"] {
        let query = format!("SELECT id FROM t WHERE v @@ '{query} & !({absent})'");
        assert!(!server.agrees(&query, &BITMAP).is_empty());
    }
}

#[test]
fn searches_pay_for_the_summary_bit_by_bit() {
    let mut server = indexed(&["enable_seqscan = off"], "");
    server.run(&listed("INSERT INTO t SELECT i, ARRAY[0, 1 + i % 7, 10 * i + 7, -i] FROM generate_series(1, 20000) i"));
    let (pages, query) =
        (server.inspect("ix", "pending_pages") as u64, "SELECT id FROM t WHERE a @> '{777}'");
    let expected = server.agrees(query, &BITMAP);
    let mut reader = server.connect();
    for round in 0..20 {
        assert_eq!(reader.answer(BITMAP[0], query), expected);
        assert!(reader.counter("gin_pages_summarized") <= round * pages / 3);
    }
    assert!(reader.counter("gin_pages_summarized") == pages && reader.buffers(query) < 20);
}

#[test]
fn a_summary_serves_prefixes_and_keys_that_differ_in_bytes() {
    let mut server = Server::new();
    server.run("CREATE TABLE t (id int, v tsvector, n numeric[]); CREATE INDEX ix ON t USING brisk_gin (v, n)");
    let query = "SELECT id FROM t WHERE v @@ 'a12:* | b7' AND n && '{1, 2.00, 3.0, 4}'";
    for round in 0..3 {
        server.run(&listed(&format!(
            "INSERT INTO t SELECT i, format('a%s b%s c%s', i, i % 50, -i)::tsvector, ARRAY[round(i % 9, i % 4), i + 0.5]
             FROM generate_series({round} * 1000, {round} * 1000 + 999) i"
        )));
        let expected = server.agrees(query, &BITMAP);
        for (eager, searches) in [("off", 40), ("on", 2)] {
            server.run(&format!("SET brisk.eager = {eager}"));
            (0..searches).for_each(|_| assert_eq!(server.answer(BITMAP[0], query), expected));
        }
        assert!(server.buffers(&format!("{query} AND n @> '{{-1}}'")) < 12);
    }
}

#[test]
fn a_search_of_the_list_holds_no_lock_while_the_opclass_runs() {
    let mut server = Server::with(&["enable_seqscan = off"]);
    server.run(&format!("{}; {}", super::SLOW_INDEX, listed(&insert(1, 3000))));
    server.run("SET brisk.eager = on; SELECT FROM t WHERE a @> '{-1}'; RESET brisk.eager");
    let mut reader = server.connect();
    reader.run("SET test.delay = 0.05; SET statement_timeout = '200ms'");
    let start = Instant::now();
    reader.fails("SELECT FROM t WHERE a && '{5000}'", SqlState::QUERY_CANCELED);
    assert!(start.elapsed() < Duration::from_secs(5));
}

#[test]
fn a_search_misses_nothing_when_the_list_is_merged_under_it() {
    let mut server = Server::with(&["enable_seqscan = off", "gin_pending_list_limit = 100MB"]);
    server.run(super::SLOW_INDEX);
    let query = "SELECT count(*) FROM t WHERE a @> '{0, 3}'";
    // The whole list goes, and then its blocks come back with other rows, or not.
    for refill in [0, 3000] {
        server.run(&listed(&format!("TRUNCATE t; {}", insert(1, 2000))));
        let (expected, mut reader) = (server.agrees(query, &BITMAP), server.connect());
        server.run("SELECT pg_advisory_lock(1)");
        reader.run("SET test.gate = 1");
        let reader = reader.block_on(query, &mut server);
        server.run(&format!("SELECT brisk.flush('ix'); {}", listed(&insert(1, refill))));
        server.run("SELECT pg_advisory_unlock(1)");
        assert_eq!(reader.finish().0.unwrap(), expected);
    }
}
