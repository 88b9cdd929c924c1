//! The worker that fills the cache for queries.

use super::{CACHE, FILLS, Server, Session, TOTAL, cached};

const IS_AT_WORK: &str =
    "EXISTS (SELECT FROM pg_stat_activity WHERE backend_type = 'pg_brisk cache filler')";

/// Each query asks for the worker, which may be resting.
fn query_until_cached(session: &mut Session) {
    session.wait_until(&format!("(SELECT count(*) FROM ({TOTAL}) s WHERE sum > 0) > 0 AND (SELECT valid_share = 1 FROM brisk.caches)"));
    assert_eq!(session.blocks(TOTAL)[1], 0);
    session.matches_heap(TOTAL);
}

#[test]
fn a_query_fills_nothing_and_the_worker_does_after_a_restart_and_after_writes() {
    let mut server = cached(&[FILLS], 50_000);
    let all = server.table_blocks("t");
    server.crash(|_| {});
    server.run("SET brisk.enable_cache_worker = off");
    assert_eq!(server.blocks(TOTAL), [0, all, 0]);
    assert_eq!(server.counter("cache_workers_started"), 0);
    server.run("RESET brisk.enable_cache_worker");
    query_until_cached(&mut server);

    server.run("UPDATE t SET amount = 1 WHERE id % 25 = 0");
    let misses = server.number("SELECT misses FROM brisk.caches");
    server.run(TOTAL);
    assert!(server.number("SELECT misses FROM brisk.caches") - misses > 0.0);
    query_until_cached(&mut server);
    assert!(
        server.counter("cache_workers_started") >= 2 && server.counter("cache_blocks_filled") == 0
    );
    server.wait_until(&format!("NOT {IS_AT_WORK}"));
}

#[test]
fn blocks_without_an_lsn_ask_for_no_worker() {
    let mut server = cached(
        &[
            FILLS,
            "wal_level = minimal",
            "max_wal_senders = 0",
            "wal_skip_threshold = 0",
            "wal_log_hints = off",
        ],
        10,
    );
    server.run(&format!("TRUNCATE t; INSERT INTO t {}", super::rows(1, 30_000)));
    server.run(CACHE);
    server.matches_heap(TOTAL);
    assert_eq!(server.counter("cache_workers_started"), 0);
}

#[test]
fn a_standby_has_a_worker_too() {
    let server = cached(&[FILLS], 20_000);
    let mut standby = Server::on(server.cluster.standby(&[]).unwrap());
    query_until_cached(&mut standby);
    assert_eq!(standby.counter("cache_blocks_filled"), 0);
}

#[test]
fn without_a_worker_slot_queries_read_the_heap() {
    let mut server = cached(&[FILLS, "max_worker_processes = 0"], 20_000);
    server.crash(|_| {});
    server.matches_heap(TOTAL);
    assert_eq!(server.blocks(TOTAL)[0], 0);
    server.run(CACHE);
    assert_eq!(server.blocks(TOTAL)[1], 0);
}

#[test]
fn the_worker_does_not_wait_for_the_definitions() {
    let mut server = cached(&[FILLS], 20_000);
    let mut other = server.connect();
    server.run(&format!("{TOTAL}; DELETE FROM t WHERE id = 1"));
    other.run("BEGIN; LOCK brisk.cached_columns");
    assert_eq!(server.counts("cache_workers_started", TOTAL), 1);
    let log = server.cluster.home().join("server.log");
    server.wait_until(&format!(
        "pg_read_file('{}') LIKE '%due to lock' || ' timeout%'",
        log.display()
    ));
    other.run("ALTER TABLE t ADD extra int; COMMIT");
}

#[test]
fn the_worker_keeps_no_command_waiting() {
    let mut server = cached(&[FILLS], 200_000);
    for command in ["ALTER TABLE t ADD extra int", "TRUNCATE t"] {
        server.crash(|_| {});
        assert_eq!(server.counts("cache_workers_started", &format!("EXPLAIN {TOTAL}")), 1);
        server.run(&format!("SET lock_timeout = '20s'; {command}"));
        server.wait_until(&format!("NOT {IS_AT_WORK}"));
    }
}
