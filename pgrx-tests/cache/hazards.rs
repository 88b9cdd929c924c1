//! What would fill the cache wrongly, and statements that a sequential scan completes.

use postgres::error::SqlState;

use super::{EAGER, FILLS, TOTAL, cached};
use crate::server_tests::harness::Server;

#[test]
fn a_query_in_the_middle_of_a_rewrite_fills_nothing() {
    for (first, new_type) in [(0, "bigint"), (2_000_000_000, "text")] {
        let mut server = Server::with(&["shared_preload_libraries = pg_brisk", EAGER]);
        server.run(&format!(
            "CREATE TABLE t (id int, amount int, other int); INSERT INTO t SELECT {first} + g, 1, 7 FROM generate_series(1, 100000) g;
             SELECT brisk.cache('t', '{{amount}}');
             CREATE FUNCTION f() RETURNS event_trigger LANGUAGE plpgsql AS
             $$BEGIN IF (SELECT count(*) FROM t) > 1000 THEN RAISE 'too large'; END IF; END$$;
             CREATE EVENT TRIGGER g ON table_rewrite EXECUTE FUNCTION f()"
        ));
        server.run("VACUUM ANALYZE t");
        server.fails(&format!("ALTER TABLE t ALTER id TYPE {new_type}"), SqlState::RAISE_EXCEPTION);
        assert_eq!(server.counter("cache_blocks_filled"), 0);
        assert_eq!(server.matches_heap("SELECT sum(amount) FROM t"), ["100000"]);
    }
}

#[test]
fn an_old_snapshot_on_a_standby_neither_fills_nor_reads_newer_rows() {
    let mut primary = cached(&[], 20_000);
    let mut standby = Server::on(
        primary.cluster.standby(&[EAGER, FILLS, "max_standby_streaming_delay = -1"]).unwrap(),
    );
    let (mut exporter, mut importer) = (standby.connect(), standby.connect());
    let count = "SELECT count(*) FROM t";
    exporter.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
    let snapshot = exporter.value("pg_export_snapshot()");
    primary.run(&format!("INSERT INTO t {}", super::rows(20_001, 20_010)));
    primary.run("VACUUM t");
    let end = primary.value("pg_current_wal_insert_lsn()");
    primary.run("SELECT pg_switch_wal()");
    // Replay waits for the snapshots that there were when it met the conflict.
    standby.wait_until(
        "EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'RecoveryConflictSnapshot')",
    );
    importer.run(&format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ; SET TRANSACTION SNAPSHOT '{snapshot}'"
    ));
    exporter.run("COMMIT");
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    for _ in 0..2 {
        assert_eq!(importer.matches_heap(count), ["20000"]);
        assert_eq!(standby.matches_heap(count), ["20010"]);
    }
    assert_eq!(standby.blocks(count)[1], 0);
}

fn partitioned(settings: &[&str], partitions: usize) -> Server {
    let mut server = Server::with(
        &[&["shared_preload_libraries = pg_brisk", "max_locks_per_transaction = 256"], settings]
            .concat(),
    );
    server.run(&format!(
        "CREATE TABLE t (p int, a int) PARTITION BY LIST (p);
         DO $$BEGIN FOR p IN 1..{partitions} LOOP
             EXECUTE format('CREATE TABLE t%s PARTITION OF t FOR VALUES IN (%1$s)', p); END LOOP; END$$;
         INSERT INTO t SELECT p, a FROM generate_series(1, {partitions}) p, generate_series(1, 1000) a"
    ));
    server.run("VACUUM ANALYZE");
    server.run("SELECT brisk.cache('t', '{p, a}')");
    server
}

#[test]
fn a_scan_that_has_ended_keeps_no_buffer() {
    let mut server = partitioned(&["shared_buffers = 1MB"], 150);
    server.run("INSERT INTO t SELECT generate_series(1, 150), 1");
    for query in ["SELECT sum(a) FROM t", "SELECT a % 2, count(*) FROM t GROUP BY 1 ORDER BY 1"] {
        server.matches_heap(query);
    }
    server.run("BEGIN; DECLARE c CURSOR FOR SELECT sum(a) FROM t1; FETCH c");
    let mut other = server.connect();
    other.run("SET statement_timeout = '10s'");
    other.run("VACUUM FREEZE t1");
}

#[test]
fn a_limit_starts_only_the_scans_that_it_reads() {
    let mut server = partitioned(&[], 20);
    assert!(!server.explain("", "SELECT a FROM t LIMIT 1").to_string().contains("BriskCacheScan"));
    let query = "SELECT a FROM t WHERE a = 7 LIMIT 6";
    assert_eq!(server.matches_heap(query), ["7"; 6]);
    assert_eq!(server.counts("cache_scans", query), 6);
}

#[test]
fn a_cursor_moves_backwards_and_serves_current_of() {
    let mut server = cached(&[], 20_000);
    server.run("CREATE VIEW guarded WITH (security_barrier) AS SELECT id, category FROM t WHERE category < 50");
    for (setting, query, target) in [
        ("", "SELECT id FROM t WHERE category = 7 LIMIT 5000", "t"),
        ("", "SELECT id FROM guarded WHERE id::text <> ''", "t"),
        ("SET LOCAL cursor_tuple_fraction = 1", "SELECT id FROM t WHERE category = 7", "t"),
    ] {
        server.run(&format!("BEGIN; {setting}; DECLARE c CURSOR FOR {query}; MOVE 3 IN c"));
        let id = server.run("FETCH BACKWARD FROM c");
        assert_eq!(
            server.run(&format!("DELETE FROM {target} WHERE CURRENT OF c RETURNING id")),
            id
        );
        server.run("ROLLBACK");
    }
    // The planner is not told that this will be a cursor.
    let mut client = server.cluster.connect("postgres").unwrap();
    let mut transaction = client.transaction().unwrap();
    let portal =
        transaction.bind("SELECT id FROM t WHERE category = 7 AND amount > 900", &[]).unwrap();
    let name: String =
        transaction.query_one("SELECT max(name) FROM pg_cursors", &[]).unwrap().get(0);
    for _ in 0..10 {
        let id: i64 = transaction.query_portal(&portal, 1).unwrap()[0].get(0);
        let delete = format!("DELETE FROM t WHERE CURRENT OF {name} RETURNING id");
        assert_eq!(transaction.query_one(&delete, &[]).unwrap().get::<_, i64>(0), id);
    }
    let scans = "SELECT value FROM brisk.stats WHERE name = 'cache_scans'";
    assert_eq!(transaction.query_one(scans, &[]).unwrap().get::<_, i64>(0), 1);
}

#[test]
fn an_operand_is_computed_only_if_a_row_gets_that_far() {
    let mut server = cached(&[], 20_000);
    // The cache still has this row, in a block that is no longer valid.
    server.run("DELETE FROM t WHERE id = 5000");
    let fails = "amount = (SELECT generate_series(1, 2))";
    for (earlier, is_reached) in [
        ("category = -1", false),
        ("id = 5000", false),
        ("status IS NULL AND status IS NOT DISTINCT FROM 'x'", false),
        ("id = 5001", true),
    ] {
        for output in ["id", "count(*)"] {
            let [heap, ours] =
                server.both_ways(&format!("SELECT {output} FROM t WHERE {earlier} AND {fails}"));
            assert_eq!((&ours, heap.is_err()), (&heap, is_reached), "{earlier}");
        }
    }
    server.matches_heap(&format!("{TOTAL} AND amount > (SELECT 500)"));
}

#[test]
fn a_computed_operand_neither_fails_early_nor_takes_the_rights_of_a_later_user() {
    let mut server = cached(&["brisk.eager = on"], 2000);
    server.run(
        "CREATE DOMAIN positive AS int CHECK (VALUE > 0); CREATE ROLE other;
         CREATE FUNCTION secret() RETURNS int STABLE LANGUAGE plpgsql AS 'BEGIN RETURN 7; END';
         REVOKE EXECUTE ON FUNCTION secret FROM PUBLIC",
    );
    server
        .matches_heap("SELECT count(*) FROM t WHERE category + 0 = -1 AND amount = (-1)::positive");
    server.run("BEGIN; DECLARE c CURSOR FOR SELECT count(*) > 0 FROM t WHERE category = secret()");
    let before = server.counter("cache_scans");
    assert_eq!(server.run("SET ROLE other; FETCH c"), ["t"]);
    assert_eq!(server.counter("cache_scans"), before + 1);
}

#[test]
fn a_scan_that_keeps_stopping_early_starts_in_the_heap() {
    let mut server = cached(&["brisk.eager = on"], 5000);
    let query = |last: usize| {
        format!(
            "SELECT (SELECT id FROM t WHERE id >= i * i AND id % 2 = 0 LIMIT 1) FROM generate_series(1, {last}) i"
        )
    };
    server.matches_heap(&query(75));
    assert_eq!(server.blocks(&query(5))[1], 4);
    // No row is lost or repeated where the parts of the first block meet.
    server.matches_heap("SELECT (SELECT sum(id) FROM (SELECT id FROM t WHERE id >= i % 2 LIMIT i) few) FROM generate_series(1, 300) i");
}
