//! Searches beside writers, mergers and VACUUM, on a standby, and after a crash.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use postgres::error::SqlState;

use super::{BITMAP, Server, Session, check, indexed, insert, listed};

fn search_until(session: &mut Session, is_done: &AtomicBool) {
    loop {
        session.run("BEGIN ISOLATION LEVEL REPEATABLE READ");
        for condition in ["@> '{0, 3}'", "&& '{5, 777}'", "<@ '{0, 1, 2, 3, 4, 5, 6, 7}'"] {
            session
                .agrees(&format!("SELECT count(*), sum(id) FROM t WHERE a {condition}"), &BITMAP);
        }
        session.run("SELECT brisk.verify('ix'); COMMIT");
        if is_done.load(Relaxed) {
            return;
        }
    }
}

#[test]
fn searches_stay_right_while_everything_else_goes_on() {
    let settings = ["wal_consistency_checking = gin", "max_standby_streaming_delay = -1"];
    let mut server = indexed(&settings, "WITH (gin_pending_list_limit = 64)");
    let mut standby = Server::on(server.cluster.standby(&[]).unwrap());
    let (mut reader, is_done) = (server.connect(), AtomicBool::new(false));
    thread::scope(|scope| {
        scope.spawn(|| search_until(&mut reader, &is_done));
        scope.spawn(|| search_until(&mut standby, &is_done));
        let writers = [0, 1].map(|writer| {
            let mut session = server.connect();
            scope.spawn(move || {
                session.run("LOAD 'pg_brisk'");
                for first in (0..5).map(|round| (2 * round + writer) * 2000) {
                    session.run(&listed(&insert(first, first + 1099)));
                    session.run(&insert(first + 1100, first + 1999));
                    session.run(&format!(
                        "DELETE FROM t WHERE id BETWEEN {first} AND {first} + 1999 AND id % 3 = 0"
                    ));
                    session.run("VACUUM (TRUNCATE off) t");
                }
                assert_eq!(session.counter("gin_batches_merged"), 5);
                session.counter("gin_workers_started")
            })
        });
        let results = writers.map(|writer| writer.join());
        is_done.store(true, Relaxed);
        assert!(results.into_iter().map(Result::unwrap).sum::<u64>() > 0);
    });

    server.run(&listed(&insert(1, 300)));
    let end = server.value("pg_current_wal_flush_lsn()");
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    check(&mut standby);
    let refusal = standby.fails("SELECT brisk.flush('ix')", SqlState::READ_ONLY_SQL_TRANSACTION);
    assert!(refusal.hint().is_some());
    drop(standby);

    let rows = server.number("SELECT count(*) FROM t");
    server.crash(|_| {});
    assert_eq!(server.number("SELECT count(*) FROM t"), rows);
    check(&mut server);
}

#[test]
fn a_built_index_survives_a_crash_at_every_wal_level() {
    for settings in
        [&[][..], &["wal_level = minimal", "max_wal_senders = 0", "wal_skip_threshold = 0"]]
    {
        let mut server = Server::with(settings);
        server.run(&format!(
            "CREATE TABLE t (id int, a int[]); {}; CREATE INDEX ix ON t USING brisk_gin (a); {}",
            insert(1, 20_000),
            listed(&insert(1, 500))
        ));
        server.crash(|_| {});
        assert!(server.inspect("ix", "pending_pages") > 0.0);
        check(&mut server);
    }
}

#[test]
fn vacuum_may_delete_the_pages_of_a_posting_tree() {
    let mut server = indexed(&[], "");
    server.run(&insert(1, 60_000));
    let pages = server.inspect("ix", "posting_pages");
    server.run("DELETE FROM t WHERE id BETWEEN 5000 AND 55000");
    server.run("VACUUM t");
    assert!(server.inspect("ix", "posting_pages") < pages);
    check(&mut server);
    server.run(&insert(1, 30_000));
    check(&mut server);
}

#[test]
fn serializable_finds_the_conflicts_that_it_finds_on_stock() {
    let mut server = Server::with(&["enable_seqscan = off"]);
    server.run("CREATE TABLE u (x int)");
    // The reader searches for a frequent key, a rare one, an absent one, or all.
    let searches = ["@> '{0}'", "@> '{777}'", "@> '{-5}'", "@> '{}'"];
    let writes = [
        "INSERT INTO t VALUES (1, '{0, 777, -5}')",
        "INSERT INTO t SELECT i, '{0, 777, -5}' FROM generate_series(1, 20000) i",
    ];
    for (method, fastupdate) in
        [("gin", "on"), ("gin", "off"), ("brisk_gin", "on"), ("brisk_gin", "off")]
    {
        for (search, write) in
            searches.iter().flat_map(|search| writes.map(|write| (search, write)))
        {
            server.run(&format!(
                "DROP TABLE IF EXISTS t; CREATE TABLE t (id int, a int[]); {};
                 CREATE INDEX ON t USING {method} (a) WITH (fastupdate = {fastupdate})",
                insert(1, 3000)
            ));
            let (mut reader, mut writer) = (server.connect(), server.connect());
            writer.run("LOAD 'pg_brisk'; SET brisk.eager = on; SET max_parallel_workers = 0");
            writer.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE u");
            // With no row fetched, the only predicate locks are those on the index.
            reader.run(&format!(
                "BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT id FROM t WHERE a {search} LIMIT 1; INSERT INTO u VALUES (1); COMMIT"
            ));
            writer.fails(&format!("{write}; COMMIT"), SqlState::T_R_SERIALIZATION_FAILURE);
        }
    }
}

#[test]
fn a_batch_conflicts_with_every_search_as_an_append_to_the_list_does() {
    let mut server =
        Server::with(&["enable_seqscan = off", "session_preload_libraries = pg_brisk"]);
    for method in ["gin", "brisk_gin"] {
        server.run(&format!(
            "DROP TABLE IF EXISTS t, u; CREATE TABLE u (x int); CREATE TABLE t (id int, a int[]); {};
             CREATE INDEX ON t USING {method} (a)",
            insert(1, 20_000)
        ));
        let (mut reader, mut writer) = (server.connect(), server.connect());
        // A statement's first rows would go to the list.
        writer.run("SET brisk.eager = on");
        writer.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE u");
        // The two keys lie on different leaves of the tree.
        reader.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT FROM t WHERE a @> '{-5}'; INSERT INTO u VALUES (1); COMMIT");
        writer.fails(
            "INSERT INTO t SELECT i, '{99999}' FROM generate_series(1, 90000) i; COMMIT",
            SqlState::T_R_SERIALIZATION_FAILURE,
        );
        writer.run("ROLLBACK");
        assert!(writer.counter("rows_batched") > 80_000);
    }
}
