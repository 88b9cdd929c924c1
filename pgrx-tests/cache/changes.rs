//! A scan gives its snapshot's rows, whatever has happened to the table since it was cached.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use postgres::error::SqlState;

use super::{CACHE, EAGER, FILLS, FILTER, Server, Session, TOTAL, cached, rows};
use crate::server_tests::harness::seed;

/// One statement, and so one snapshot. The `ctid` keeps the second scan on the heap.
const DIFFERS: &str = "
    (SELECT (count(*), sum(amount), sum(id)) FROM t WHERE category < 50)
        IS DISTINCT FROM (SELECT (count(ctid), sum(amount), sum(id)) FROM t WHERE category < 50)
    OR (SELECT sum(hashtext(concat(id, amount, status))) FROM t WHERE status <> 'new')
        IS DISTINCT FROM (SELECT sum(hashtext(concat(id, amount, status))) FROM t WHERE status <> 'new' AND ctid IS NOT NULL)";

fn change(rng: &mut fastrand::Rng) -> String {
    let some = format!("id BETWEEN {0} AND {0} + {1}", rng.usize(..10_000), rng.usize(..200));
    let insert =
        |count| format!("INSERT INTO t (id, note, category, amount, status) {}", rows(1, count));
    match rng.usize(..40) {
        0..10 => format!("UPDATE t SET amount = amount + 1, status = 's' || id % 9 WHERE {some}"),
        10..14 => format!("DELETE FROM t WHERE {some}"),
        14..18 => insert(rng.usize(..300)),
        18 => format!("DO $$ BEGIN DELETE FROM t WHERE {some}; ROLLBACK; END $$"),
        19 => format!("SELECT FROM t WHERE {some} FOR UPDATE"),
        20 => "DELETE FROM t WHERE ctid > '(120,0)'".into(),
        21 => format!("TRUNCATE t; {}", insert(10_000)),
        22 => format!(
            "ALTER TABLE t ALTER amount TYPE int{} USING amount + 1",
            [4, 8][rng.usize(..2)]
        ),
        23 => "ALTER TABLE t DROP IF EXISTS extra, ADD extra int DEFAULT 1".into(),
        24 => CACHE.into(),
        25 => "VACUUM (FREEZE) t".into(),
        _ => "VACUUM (INDEX_CLEANUP on) t".into(),
    }
}

/// Returns how many comparisons differed, and how many blocks the cache served.
fn compare_until(mut session: Session, isolation: &str, is_done: &AtomicBool) -> (usize, u64) {
    let mut differences = 0;
    while !is_done.load(Relaxed) {
        session.run(&format!("BEGIN ISOLATION LEVEL {isolation}"));
        differences += (0..2).filter(|_| session.holds(DIFFERS)).count();
        session.run("COMMIT; SELECT pg_sleep(0.01)");
    }
    (differences, session.counter("cache_blocks_served"))
}

fn differences_under_churn(settings: &[&str]) -> usize {
    let mut server =
        cached(&[&[EAGER, FILLS, "deadlock_timeout = 20ms"], settings].concat(), 10_000);
    let is_done = &AtomicBool::new(false);
    let differences = thread::scope(|scope| {
        let readers = ["READ COMMITTED", "REPEATABLE READ"].map(|isolation| {
            let session = server.connect();
            scope.spawn(move || compare_until(session, isolation, is_done))
        });
        let writers = [0, 1].map(|writer| {
            let (mut session, mut rng) =
                (server.connect(), fastrand::Rng::with_seed(2 * seed() + writer));
            scope.spawn(move || {
                for _ in 0..150 {
                    if let Err(error) = session.attempt(&change(&mut rng)) {
                        assert_eq!(*error.code(), SqlState::T_R_DEADLOCK_DETECTED, "{error}");
                    }
                    session.run("SELECT pg_sleep(0.01)");
                }
            })
        });
        let results = writers.map(|writer| writer.join());
        is_done.store(true, Relaxed);
        results.into_iter().for_each(Result::unwrap);
        let results = readers.map(|reader| reader.join().unwrap());
        assert!(results.iter().all(|&(_, served)| served > 1000), "{results:?}");
        results[0].0 + results[1].0
    });
    // Once more with nobody in the way, so that the outcome does not rest on timing.
    for sql in
        ["VACUUM t", CACHE, "UPDATE t SET amount = amount + 1 WHERE id % 500 = 0", "VACUUM t"]
    {
        server.run(sql);
    }
    differences + usize::from(server.holds(DIFFERS))
}

#[test]
fn scans_agree_with_the_heap_while_others_change_the_table() {
    assert_eq!(differences_under_churn(&[]), 0);
}

#[test]
fn that_test_fails_without_validation() {
    assert!(differences_under_churn(&["brisk.skip_validation = on"]) > 0);
}

#[test]
fn only_changed_blocks_are_read_and_they_come_back_without_a_vacuum() {
    let mut server = cached(&[], 20_000);
    let all = server.table_blocks("t");
    assert_eq!(server.blocks(TOTAL), [all, 0, 0]);
    assert!(server.buffers(TOTAL) <= 2);
    server.run("DELETE FROM t WHERE id IN (1, 5000, 5001)");
    assert_eq!(server.blocks(TOTAL), [all - 2, 2, 0]);
    assert!(server.buffers(TOTAL) <= 4);
    server.matches_heap(TOTAL);

    assert!((2..=64).contains(&server.counts("cache_blocks_filled", CACHE)));
    assert_eq!(
        (server.blocks(TOTAL), server.counts("cache_blocks_rechecked", TOTAL)),
        ([all, 0, 0], 2)
    );
    server.matches_heap(TOTAL);

    // The map then vouches for them again.
    server.run("VACUUM (INDEX_CLEANUP on) t");
    server.run(CACHE);
    assert_eq!(
        (server.blocks(TOTAL), server.counts("cache_blocks_rechecked", TOTAL)),
        ([all, 0, 0], 0)
    );
    server.matches_heap(TOTAL);
}

#[test]
fn a_block_is_cached_once_its_writers_have_ended_and_serves_only_snapshots_that_know_that() {
    let mut server = cached(&[], 1000);
    let (mut writer, mut old, all) = (server.connect(), server.connect(), server.table_blocks("t"));
    for (change, ending) in [
        ("DELETE FROM t WHERE id = 1", "COMMIT"),
        ("DELETE FROM t WHERE id = 2", "ROLLBACK"),
        (
            "SELECT FROM t WHERE id = 3 FOR KEY SHARE; SAVEPOINT s; DELETE FROM t WHERE id = 3",
            "COMMIT",
        ),
    ] {
        let query = "SELECT count(*), sum(id) FROM t";
        writer.run(&format!("BEGIN; {change}"));
        let before = old.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {query}"));
        assert_eq!(server.number(CACHE) as u64, all - 1, "{change}");
        writer.matches_heap(query);
        writer.run(ending);
        assert_eq!(server.matches_heap(query) == before, ending == "ROLLBACK");
        assert_eq!((server.number(CACHE) as u64, server.blocks(query)), (all, [all, 0, 0]));
        assert_eq!(server.matches_heap(query) == before, ending == "ROLLBACK");
        assert_eq!(old.matches_heap(query), before);
        old.run("COMMIT");
    }
}

#[test]
fn old_snapshots_own_changes_and_open_cursors() {
    let mut server = cached(&[], 20_000);
    let (mut old, before) = (server.connect(), server.run(FILTER));
    old.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; DECLARE c CURSOR FOR {FILTER}"));
    let mut fetched = old.run("FETCH 5 c");
    server.run("UPDATE t SET amount = 999 WHERE id BETWEEN 9000 AND 12000");
    server.run("VACUUM t");
    assert_ne!(server.matches_heap(FILTER), before);
    assert_eq!(old.matches_heap(FILTER), before);

    old.run("SAVEPOINT s; DELETE FROM t WHERE id > 15000");
    assert_ne!(old.matches_heap(FILTER), before);
    fetched.extend(old.run("FETCH ALL c"));
    assert_eq!(fetched, before);
    old.run("ROLLBACK TO s");
    assert_eq!(old.matches_heap(FILTER), before);
}

#[test]
fn a_file_or_a_default_that_was_rolled_back_leaves_no_trace() {
    let mut server = cached(&[EAGER, FILLS], 5000);
    let file = server.cluster.data().join("rows");
    server.run(&format!("COPY ({}) TO '{}'", rows(7000, 9000), file.display()));
    server.run(&format!("BEGIN; TRUNCATE t; COPY t FROM '{}' (FREEZE)", file.display()));
    assert_eq!(server.counts("cache_blocks_filled", &format!("{TOTAL}; {}", super::CACHE)), 0);
    server.run("ROLLBACK");
    server.matches_heap(TOTAL);
    for (column, default) in
        [("int", "1"), ("int", "2"), ("text", "'a'"), ("text", "'b'"), ("text", "NULL")]
    {
        server.run(&format!("BEGIN; ALTER TABLE t ADD x {column} DEFAULT {default}; SELECT brisk.cache('t', '{{x}}')"));
        assert_eq!(server.blocks("SELECT x FROM t")[1], 0);
        server.matches_heap("SELECT x FROM t");
        server.run("ROLLBACK");
    }
}

#[test]
fn the_empty_blocks_that_a_bulk_load_leaves_are_valid_until_they_get_a_row() {
    let mut server = cached(&[], 10);
    server.run(&format!("DROP TABLE t; CREATE TABLE t AS {}", rows(1, 50_000)));
    server.run(CACHE);
    assert_eq!(server.blocks(TOTAL)[1], 0);
    server.run(&format!("INSERT INTO t {}", rows(1, 3000)));
    server.matches_heap(TOTAL);
}

#[test]
fn a_table_loaded_without_wal() {
    let mut server =
        cached(&["wal_level = minimal", "max_wal_senders = 0", "wal_skip_threshold = 0"], 20_000);
    for round in 0..3 {
        assert!(server.blocks(TOTAL)[0] > 250);
        server.matches_heap(TOTAL);
        server.run(&format!("UPDATE t SET amount = 0 WHERE id % 5000 = {round}"));
        server.run("VACUUM (INDEX_CLEANUP on) t");
        server.matches_heap(TOTAL);
        server.run(CACHE);
    }
}

#[test]
fn a_standby_fills_a_cache_of_its_own() {
    let mut server = cached(&[EAGER, FILLS, "max_standby_streaming_delay = -1"], 10_000);
    let (mut standby, mut rng) =
        (Server::on(server.cluster.standby(&[]).unwrap()), fastrand::Rng::with_seed(seed()));
    for _ in 0..60 {
        server.run(&change(&mut rng));
        assert!(!standby.holds(DIFFERS));
    }
    server.run("VACUUM t");
    server.run("CREATE TABLE last ()");
    let end = server.value("pg_current_wal_flush_lsn()");
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    assert_eq!(standby.matches_heap(TOTAL), server.run(TOTAL));
    assert!(standby.blocks(TOTAL)[0] > 50);
    standby.fails(CACHE, SqlState::READ_ONLY_SQL_TRANSACTION);
}

/// Such a COPY adds to an all-visible block, and the map does not change.
#[test]
fn workers_cache_nothing_between_two_frozen_loads() {
    let parallel = [
        "parallel_setup_cost = 0",
        "min_parallel_table_scan_size = 0",
        "parallel_leader_participation = off",
    ];
    let mut server = cached(
        &[&parallel[..], &[EAGER, FILLS, "max_parallel_workers_per_gather = 1"]].concat(),
        10,
    );
    let file = server.cluster.data().join("rows");
    let copy = format!("COPY t FROM '{}' FREEZE", file.display());
    server.run(&format!("COPY t TO '{}'", file.display()));
    server.run(&format!("BEGIN; TRUNCATE t; {copy}; SET LOCAL parallel_tuple_cost = 0; SELECT sum(id + 1) FROM t; {copy}; COMMIT"));
    assert_eq!(server.matches_heap("SELECT count(*) FROM t"), ["20"]);
}

/// A page of the visibility map has the bits of 32,672 blocks.
#[test]
fn changes_are_seen_on_both_sides_of_the_end_of_a_page_of_the_map() {
    let mut server = cached(&[], 1);
    server.run(
        "CREATE TABLE sparse (block int, amount int, filler char(500)) WITH (fillfactor = 10);
         INSERT INTO sparse SELECT i, 0, '' FROM generate_series(0, 32767) i",
    );
    server.run("VACUUM ANALYZE sparse");
    server.run("SELECT brisk.cache('sparse', '{block, amount}')");
    let changed = "SELECT block FROM sparse WHERE amount > 0";
    assert_eq!(server.blocks(changed)[1], 0);
    let blocks = ["31", "32640", "32671", "32672", "32689", "32704"];
    server.run(&format!("UPDATE sparse SET amount = 1 WHERE block IN ({})", blocks.join(", ")));
    assert_eq!(server.matches_heap(changed), blocks);
    assert_eq!(server.blocks(changed)[1], blocks.len() as u64);
}
