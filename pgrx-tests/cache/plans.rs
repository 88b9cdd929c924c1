//! Where the planner picks the cache, and how the scan serves the plans around it.

use postgres::error::SqlState;

use super::{FILTER, Server, TOTAL, cached, rows};

fn uses_cache(server: &mut Server, query: &str) -> bool {
    server.explain("", query).to_string().contains("BriskCache")
}

#[test]
fn the_planner_picks_it_by_cost_and_only_where_it_can_serve() {
    let mut server = cached(&[], 100_000);
    server.run("CREATE INDEX ON t (id); CREATE TABLE tiny AS SELECT 1 AS x; SELECT brisk.cache('tiny', '{x}')");
    server.run("VACUUM ANALYZE");
    let cases = [
        (TOTAL, true),
        (FILTER, true),
        ("SELECT count(*) FROM t", true),
        ("INSERT INTO tiny SELECT amount FROM t", true),
        ("SELECT amount FROM t WHERE id = 5", false),
        ("SELECT max(id) FROM t", false),
        ("TABLE tiny", false),
        ("SELECT note FROM t", false),
        ("SELECT amount FROM t WHERE note > ''", false),
        ("SELECT ctid, amount FROM t", false),
        ("SELECT t FROM t", false),
        ("SELECT amount FROM t FOR SHARE", false),
        ("SELECT amount FROM t TABLESAMPLE SYSTEM (50)", false),
        ("DELETE FROM t WHERE amount = 5", false),
        ("UPDATE tiny SET x = amount FROM t", false),
    ];
    for (query, is_cached) in cases {
        assert_eq!(uses_cache(&mut server, query), is_cached, "{query}");
    }
}

#[test]
fn an_index_keeps_the_plans_that_it_serves_sooner() {
    let mut server = cached(&[], 200_000);
    // A sample of the rows would now and then overrate a value.
    server.run("SET default_statistics_target = 1000");
    server.run("CREATE INDEX ON t (amount); CREATE TABLE few AS SELECT generate_series(1, 3) AS amount; ANALYZE");
    let (wide, narrow) =
        ("SELECT sum(id) FROM t WHERE amount < 30", "SELECT sum(id) FROM t WHERE amount = 2");
    for cost in [4.0, 1.1] {
        server.run(&format!("SET random_page_cost = {cost}"));
        assert!(uses_cache(&mut server, wide));
        for query in [narrow, "SELECT sum(id) FROM few JOIN t USING (amount) WHERE few.amount = 2"]
        {
            assert!(!uses_cache(&mut server, query), "{query} at {cost}");
        }
    }
    // The statistics know nothing of this.
    server.run("UPDATE t SET category = 1 WHERE id % 30 = 0");
    assert!(!uses_cache(&mut server, "SELECT sum(id) FROM t WHERE amount < 8"));
    server.run(super::CACHE);
    assert!(uses_cache(&mut server, TOTAL));
}

#[test]
fn the_heap_keeps_a_narrow_table_whose_rows_each_need_the_executor() {
    let mut server = cached(&[], 1000);
    server.run(
        "CREATE TABLE n AS SELECT md5(i::text) AS word, (i % 90)::text AS kind, i * 1e20 / 7 AS long, (i / 4.0)::numeric(9, 2) AS short,
                                  timestamp '2030-01-01' + i * interval '1 minute' AS at FROM generate_series(1, 60000) i",
    );
    server.run("VACUUM ANALYZE n");
    server.run("SELECT brisk.cache('n', '{word, kind, long, short, at}')");
    for (query, is_cached) in [
        ("SELECT count(*) FROM n WHERE hashtext({}) <> 0 AND ascii({}) <> 0", ["kind", "word"]),
        ("SELECT sum({} * {}) FROM n WHERE {} > 1", ["short", "long"]),
    ]
    .into_iter()
    .flat_map(|(query, [cheap, dear])| {
        [(query.replace("{}", cheap), true), (query.replace("{}", dear), false)]
    }) {
        assert_eq!(uses_cache(&mut server, &query), is_cached, "{query}");
    }
    assert!(uses_cache(
        &mut server,
        "SELECT count(*) FROM n WHERE extract(dow FROM at) = 1 AND extract(hour FROM at) = 2"
    ));
}

#[test]
fn the_cache_corrects_the_estimate_of_groups() {
    let mut server = cached(&[], 1000);
    server.run(
        "CREATE TABLE p (few int, stale int, turns int, word text, x float8, at timestamptz, far timestamp) PARTITION BY RANGE (few);
         CREATE TABLE n PARTITION OF p DEFAULT;
         INSERT INTO n SELECT i % 10 * 999, i % 10, i % 7000, 'a', i, now() + i * interval '5 minutes', now() + i * interval '2 days'
         FROM generate_series(1, 100000) i; ANALYZE n;
         UPDATE n SET stale = hashfloat8(x), word = md5(x::text)",
    );
    server.run("VACUUM FULL n");
    server.run("VACUUM n");
    server.run("SELECT brisk.cache('p', '{few, stale, turns, word, x, at, far}')");
    for (table, key, is_ours) in [
        ("n", "few", true),
        ("n", "turns", true),
        ("n", "stale", false),
        ("n", "stale % 10", true),
        ("n", "few, word", false),
        ("n", "at::date", true),
        ("n", "few, date_trunc('month', at)::date", true),
        ("n", "date_trunc('minute', at)", false),
        ("n", "far::date", false),
        ("n", "at", false),
        ("p", "at::date", true),
        ("p", "few", true),
        ("p", "stale", false),
        ("p", "stale % 10", true),
    ] {
        let plan =
            server.explain("", &format!("SELECT sum(x) FROM {table} GROUP BY {key}")).to_string();
        assert!(plan.contains("BriskCacheScan"), "{plan}");
        assert_eq!(plan.contains("BriskCacheAggregate"), is_ours, "{table}, {key}");
    }

    // An empty stretch of the table proves nothing.
    server.run("DELETE FROM n WHERE x BETWEEN 40000 AND 60000");
    server.run("VACUUM n");
    server.run("SELECT brisk.cache('p', '{stale, x}')");
    let plan = server.explain("", "SELECT sum(x) FROM n GROUP BY stale").to_string();
    assert!(plan.contains("BriskCacheScan") && !plan.contains("BriskCacheAggregate"), "{plan}");
}

#[test]
fn chunks_are_skipped_by_their_bounds() {
    let mut server = cached(&[], 50_000);
    let all = server.table_blocks("t");
    let query = "SELECT id FROM t WHERE id BETWEEN 100 AND 200";
    assert_eq!(server.blocks(query), [32, 0, all - 32]);
    assert_eq!(server.blocks("SELECT FROM t WHERE id IS NULL"), [0, 0, all]);
    assert_eq!(server.explain("", query)["Vector Filter"], "((id >= 100) AND (id <= 200))");
    server.run("UPDATE t SET id = 150 WHERE id = 40000");
    assert_eq!(server.matches_heap(query).len(), 102);
}

#[test]
fn the_plans_around_it() {
    let mut server = cached(&["brisk.eager = on"], 8000);
    server.run("UPDATE t SET amount = 5 WHERE id % 900 = 0");
    let on_vectors = [
        "SELECT count(*) + 1, avg(amount), sum(id) / count(status), min(id) FROM t WHERE id % 3 = 0 AND status > 'o'",
        "SELECT sum(amount), avg(id) FROM t HAVING count(*) > 5 AND min(id) < 100",
        "SELECT sum(amount) FROM t HAVING count(*) < 5",
        "SELECT sum(amount), rank() OVER (), generate_series(1, 2) FROM t ORDER BY 3",
        "SELECT (SELECT avg(amount) FROM t WHERE category = c AND id % 5 <> c) FROM generate_series(1, 9) c",
        "SELECT * FROM generate_series(1, 3) c, LATERAL (SELECT max(amount), c FROM t WHERE category > c) s",
        "SELECT count(*) FROM t WHERE amount > (SELECT avg(amount)::int FROM t)",
        "SELECT count(*) FILTER (WHERE id > 9), sum(id + amount), bool_or(id = 77) FROM t",
        "SELECT upper(status), (category / 30) * 2, avg(amount) FROM t GROUP BY status, category / 30
         HAVING sum(amount) > 9 AND category / 30 <> count(*) ORDER BY 1, 2",
        "SELECT status, grouping(status) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT category, count(*) FROM t WHERE category = 7 GROUP BY 1",
        "SELECT category, count(*) FROM t WHERE category = 7 AND amount + 0 < -1 GROUP BY 1",
        "SELECT count(DISTINCT status), sum(DISTINCT category % 9) FROM t",
        "SELECT status, count(DISTINCT category) FILTER (WHERE amount > 990) FROM t GROUP BY 1 ORDER BY 1",
        "SELECT (SELECT count(*) FROM (SELECT sum(amount + c) FROM t GROUP BY category % c) s) FROM generate_series(1, 4) c",
    ];
    let by_rows = [
        "SELECT count(*) FILTER (WHERE id > 9), count(DISTINCT status), sum(id + amount) FROM t",
        "SELECT status, count(*) FROM t GROUP BY ROLLUP (1) ORDER BY 1, 2",
        "SELECT count(*) FROM t WHERE now() > '2000-01-01'",
        "SELECT upper(status), id FROM t WHERE category IN (1, 2) OR amount = id LIMIT 40",
        "SELECT (SELECT count(*) FROM t WHERE id NOT IN (SELECT generate_series(1, c))) FROM generate_series(1, 3) c",
        "SELECT sum(current_setting('my.id')::int) FROM t WHERE (SELECT set_config('my.id', id::text, true)) <> ''",
        "SELECT status FROM t WHERE status = 'new' AND 1 / (id - 7001) < 5 GROUP BY 1 LIMIT 1",
        "SELECT 1 FROM t WHERE random() < 2",
        "SELECT sum(id * (random() * 0)::int) FROM t",
        "SELECT id FROM t WHERE id * 2000000000000000 > 0 LIMIT 10",
        "SELECT id FROM t WHERE id < 20 OR id = (SELECT generate_series(1, 2)) LIMIT 10",
        "SELECT a.id, b.one FROM t a LEFT JOIN (SELECT id, coalesce(amount, 1) AS one FROM t WHERE category = 3) b
         ON b.id = a.amount ORDER BY 1",
        "SELECT (SELECT status FROM t WHERE id > c * 999 LIMIT 1) FROM generate_series(1, 9) c",
        "SELECT id FROM t WHERE amount < 9 UNION ALL SELECT category FROM t WHERE id < 9",
        "SELECT id FROM t WHERE 1 / (id - 5000) = 0 LIMIT 10",
    ];
    for query in on_vectors.into_iter().chain(by_rows) {
        let before = server.counter("cache_aggregates");
        server.matches_heap(query);
        assert_eq!(
            server.counter("cache_aggregates") > before,
            on_vectors.contains(&query),
            "{query}"
        );
        server.run(&format!("EXPLAIN (ANALYZE, VERBOSE) {query}"));
    }
}

#[test]
fn cursors_and_prepared_statements() {
    let mut server = cached(&["plan_cache_mode = force_generic_plan"], 20_000);
    let expected = server.matches_heap(FILTER);
    server.run(&format!("BEGIN; DECLARE c SCROLL CURSOR WITH HOLD FOR {FILTER}"));
    assert_eq!(
        server.run("FETCH 3 c; FETCH BACKWARD 1 c"),
        [&expected[..3], &expected[1..2]].concat()
    );
    server.run("COMMIT");
    assert_eq!(server.run("FETCH ALL c"), expected[2..]);

    server
        .run("PREPARE p(int, text) AS SELECT count(*) FROM t WHERE category = $1 AND status = $2");
    let changes = [
        ("SELECT", 1),
        ("DELETE FROM t WHERE id % 7 = 0", 1),
        ("SELECT brisk.uncache('t')", 0),
        (super::CACHE, 1),
        ("ALTER TABLE t SET UNLOGGED", 0),
    ];
    for (change, scans) in changes {
        server.run(change);
        server.run("VACUUM ANALYZE t");
        for (category, status) in [("7", "'new'"), ("8", "'paid'"), ("8", "NULL")] {
            let before = server.counter("cache_scans");
            let found = server.run(&format!("EXECUTE p({category}, {status})"));
            assert_eq!(server.counter("cache_scans") - before, scans, "{change}");
            let heap = format!(
                "SELECT count(ctid) FROM t WHERE category = {category} AND status = {status}"
            );
            assert_eq!(found, server.run(&heap));
        }
    }
}

#[test]
fn serializable_reads_the_heap_even_with_an_earlier_plan() {
    let mut server = cached(&[], 20_000);
    let mut other = server.connect();
    for session in [&mut *server, &mut other] {
        session.run(&format!("PREPARE p AS {TOTAL}; EXECUTE p"));
        session.run("BEGIN ISOLATION LEVEL SERIALIZABLE");
        assert_eq!(session.blocks("EXECUTE p"), [0, session.table_blocks("t"), 0]);
    }
    assert!(!uses_cache(&mut server, TOTAL));
    other.run("INSERT INTO t (id, category) VALUES (1, 1); COMMIT");
    server.fails(
        "INSERT INTO t (id, category) VALUES (2, 1); COMMIT",
        SqlState::T_R_SERIALIZATION_FAILURE,
    );
}

#[test]
fn workers_share_a_scan() {
    let settings = [
        "max_parallel_workers_per_gather = 2",
        "parallel_setup_cost = 0",
        "parallel_tuple_cost = 0",
    ];
    let mut server =
        cached(&[&settings[..], &["min_parallel_table_scan_size = 0"]].concat(), 60_000);
    let query = "SELECT status, count(*), sum(id + amount) FROM t WHERE category < 50 GROUP BY 1 ORDER BY 1";
    server.run("DELETE FROM t WHERE id = 1");
    for leader in ["off", "on"] {
        server.run(&format!("SET parallel_leader_participation = {leader}"));
        assert!(server.explain("ANALYZE,", query).to_string().contains(r#""Workers Launched":2"#));
        assert_eq!(server.blocks(query), [server.table_blocks("t") - 1, 1, 0]);
        server.matches_heap(query);
    }
    server.run("SET enable_material = off");
    let again = format!("SELECT * FROM generate_series(1, 3) LEFT JOIN ({query}) s ON true");
    assert_eq!(server.matches_heap(&again).len(), 12);
}

#[test]
fn row_security_and_column_privileges() {
    let mut server = cached(&[], 20_000);
    server.run(
        "CREATE ROLE reader; GRANT SELECT (id, category, status) ON t TO reader;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id % 2 = 0 AND category < 50);
         CREATE FUNCTION spy(int8, int8) RETURNS bool STRICT STABLE COST 0.001 LANGUAGE plpgsql
             AS 'BEGIN ASSERT $1 % 2 = 0; RETURN true; END';
         CREATE OPERATOR === (FUNCTION = spy, LEFTARG = int8, RIGHTARG = int8); SET ROLE reader",
    );
    for list in ["count(*), max(category)", "id"] {
        assert!(
            !server
                .matches_heap(&format!("SELECT {list} FROM t WHERE id === 1 AND status = 'paid'"))
                .is_empty()
        );
    }
    server.fails(TOTAL, SqlState::INSUFFICIENT_PRIVILEGE);
}

#[test]
fn each_partition_is_cached() {
    let mut server = Server::with(&["brisk.eager = on"]);
    server.run(&format!(
        "CREATE TABLE t (id int8, note text, category int, amount int, status text) PARTITION BY RANGE (id);
         CREATE TABLE a (gone int, status text, amount int, category int, note text, id int8); ALTER TABLE a DROP gone;
         ALTER TABLE t ATTACH PARTITION a FOR VALUES FROM (0) TO (4000);
         CREATE TABLE b PARTITION OF t FOR VALUES FROM (4000) TO (9000) PARTITION BY HASH (category);
         CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE b1 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 1); INSERT INTO t {}",
        rows(1, 8999)
    ));
    server.run("VACUUM ANALYZE t");
    assert!(server.number(super::CACHE) > 100.0);
    server.run(&format!(
        "CREATE TABLE later PARTITION OF t DEFAULT; INSERT INTO t {}",
        rows(9000, 12_000)
    ));
    server.run("VACUUM ANALYZE t");
    for switch in ["off", "on"] {
        server.run(&format!("SET enable_partitionwise_aggregate = {switch}"));
        let groups = "SELECT status, sum(amount * id) FROM t GROUP BY 1 ORDER BY 1";
        for query in
            [TOTAL, FILTER, groups, "SELECT min(amount), sum(category) FROM t WHERE id > 5000"]
        {
            server.matches_heap(query);
            assert_eq!(server.blocks(query)[1], 0);
        }
    }
    assert!(server.counter("cache_aggregates") > 0);
    let listed = "SELECT relation, valid_share FROM brisk.caches ORDER BY relation::text";
    assert_eq!(server.run(listed), ["a|1", "b0|1", "b1|1", "later|1"]);

    server.run("ALTER TABLE b1 SET UNLOGGED; ALTER TABLE t DETACH PARTITION a");
    assert_eq!(server.run(listed), ["b0|1", "later|1"]);
    server.matches_heap(TOTAL);
}

#[test]
fn a_cursor_stays_updatable() {
    let mut server = cached(&["brisk.eager = on"], 1000);
    server.run(&format!("BEGIN; DECLARE c CURSOR FOR {FILTER}; FETCH c"));
    assert_eq!(server.run("UPDATE t SET amount = 0 WHERE CURRENT OF c RETURNING category"), ["7"]);
    assert_eq!(server.counter("cache_scans"), 0);
    assert_eq!(server.counts("cache_scans", &format!("DECLARE d CURSOR FOR {TOTAL}; FETCH d")), 1);
    server.fails("UPDATE t SET amount = 0 WHERE CURRENT OF d", SqlState::INVALID_CURSOR_STATE);
}

#[test]
fn an_aggregate_needs_its_right() {
    let mut server = cached(&["brisk.eager = on"], 1000);
    server.run(
        "REVOKE EXECUTE ON FUNCTION sum(int4) FROM PUBLIC; CREATE ROLE r; GRANT SELECT ON t TO r",
    );
    assert_eq!(server.counts("cache_aggregates", TOTAL), 1);
    server.run("SET ROLE r");
    server.fails(TOTAL, SqlState::INSUFFICIENT_PRIVILEGE);
}

#[test]
fn partitions_are_still_pruned_and_probed() {
    let mut server = cached(&[], 5);
    server.run(
        "CREATE TABLE p (id int, x int) PARTITION BY RANGE (id); CREATE TABLE big PARTITION OF p DEFAULT;
         CREATE TABLE small PARTITION OF p FOR VALUES FROM (0) TO (3000); CREATE INDEX ON big (id);
         INSERT INTO p SELECT i, i FROM generate_series(1, 200000) i",
    );
    server.run("VACUUM ANALYZE p");
    server.run("SELECT brisk.cache('p', '{id, x}')");
    let pruned = "SELECT sum(x) FROM p WHERE id < (SELECT 100) AND id >= (SELECT 0)";
    assert!(server.blocks(pruned).iter().sum::<u64>() <= server.table_blocks("small"));
    let plan = server.explain("", "SELECT p.x FROM t JOIN p ON p.id = t.amount");
    assert!(plan.to_string().contains("big_id_idx"), "{plan}");
}
