//! Scans, inserts and VACUUM at the same time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use super::{Plan, Server, check, generate, load};

const CREATE: &str = "CREATE INDEX ix ON t USING brisk_gist (id, span)";

#[test]
fn a_paused_scan_survives_splits_and_page_reuse() {
    let mut server = Server::new();
    let mut writer = server.connect();
    server.run("SET search_path = public, brisk");
    server.with_both_scans(|session| {
        for (plan, order) in
            [(Plan::Plain, ""), (Plan::IndexOnly, ""), (Plan::IndexOnly, "ORDER BY id <-> 900")]
        {
            load(&mut writer, 60_000);
            writer.run(&format!(
                "{CREATE} WITH (fillfactor = 100); DELETE FROM t WHERE id BETWEEN 1200 AND 1700"
            ));
            let query = format!("SELECT id, span FROM t WHERE id >= 0 {order}");
            let mut expected = session.answer(Plan::Sequential, &query);
            session.prefer(plan);
            session.run(&format!("BEGIN; DECLARE c CURSOR FOR {query}"));
            let mut found = Vec::new();
            for round in 0..4 {
                found.extend(session.run("FETCH 3000 FROM c"));
                writer.run("VACUUM t");
                writer
                    .run(&format!("INSERT INTO t {}", generate(round * 9000, round * 9000 + 9000)));
            }
            found.extend(session.run("FETCH ALL FROM c; COMMIT"));
            found.sort();
            expected.sort();
            assert!(
                found == expected,
                "{plan:?} {order}: {} rows for {}",
                found.len(),
                expected.len()
            );
            writer.run("SELECT brisk.verify('ix'); DROP TABLE t");
        }
    });
}

#[test]
fn scans_miss_and_repeat_nothing_during_splits_and_vacuum() {
    let mut server = Server::new();
    // Long keys make for a deep tree, with frequent splits on every level.
    server.run(
        "CREATE TABLE t (word text, n int, stays bool);
         INSERT INTO t SELECT repeat('w', 300) || md5(i::text), i, true FROM generate_series(1, 1000) i;
         CREATE INDEX ix ON t USING brisk_gist (word, n) INCLUDE (stays)",
    );
    let done = AtomicBool::new(false);
    let (writers, mut cleaner) =
        (["on", "on", "off"].map(|switch| (switch, server.connect())), server.connect());
    let readers = Plan::ALL.map(|plan| (plan, server.connect()));
    thread::scope(|scope| {
        let done = &done;
        for (plan, mut reader) in readers {
            scope.spawn(move || {
                reader.prefer(plan);
                while !done.load(Relaxed) {
                    let found =
                        reader.run("SELECT count(*), sum(n) FROM t WHERE word > 'w' AND stays");
                    assert_eq!(found, ["1000|500500"], "{plan:?}");
                }
                assert!(reader.counter("gist_scans") > 0);
            });
        }
        scope.spawn(move || {
            while !done.load(Relaxed) {
                cleaner.run("VACUUM t");
                cleaner.run("SELECT brisk.verify('ix')");
            }
        });
        let mut number = 0;
        let writers = writers.map(|(switch, mut writer)| {
            number -= 1;
            scope.spawn(move || {
                writer.run(&format!("SET brisk.enable_gist_insert = {switch}"));
                writer.prefer(Plan::Plain);
                for round in 0..25 {
                    writer.run(&format!(
                        "INSERT INTO t SELECT repeat('w', 300) || '{:x}' || md5(random()::text || {number}), {number}, false
                         FROM generate_series(1, 300)",
                        round % 16
                    ));
                    if round % 5 == 3 {
                        let removed = writer.run(&format!("DELETE FROM t WHERE n = {number} RETURNING 1"));
                        assert_eq!(removed.len(), if round == 3 { 1200 } else { 1500 });
                    }
                }
            })
        });
        let results = writers.map(|writer| writer.join());
        done.store(true, Relaxed);
        assert!(results.iter().all(Result::is_ok));
    });
    server.run("SELECT brisk.verify('ix')");
    assert!(server.inspect("ix", "depth") >= 3.0);
}

#[test]
fn an_index_only_cursor_returns_no_vacuumed_row() {
    let mut server = Server::new();
    let mut other = server.connect();
    server.run("SET search_path = public, brisk");
    server.with_both_scans(|session| {
        for clause in ["WHERE id > 0", "ORDER BY id <-> 0"] {
            other.run(
                "CREATE TABLE t (id int, filler char(900)) WITH (fillfactor = 10);
                 INSERT INTO t SELECT i, '' FROM generate_series(1, 100) i;
                 CREATE INDEX ix ON t USING brisk_gist (id)",
            );
            other.run("DELETE FROM t WHERE id NOT IN (1, 100)");
            session.prefer(Plan::IndexOnly);
            let query = format!("SELECT id FROM t {clause}");
            assert_eq!(session.explain("", &query)["Node Type"], "Index Only Scan");
            let mut found =
                session.run(&format!("BEGIN; DECLARE c CURSOR FOR {query}; FETCH 1 FROM c"));
            other.run("VACUUM (TRUNCATE off) t");
            assert!(other.holds("SELECT relallvisible > 90 FROM pg_class WHERE relname = 't'"));
            found.extend(session.run("FETCH ALL FROM c; COMMIT"));
            found.sort();
            assert_eq!(found, ["1", "100"], "{clause}");
            other.run("DROP TABLE t");
        }
    });
}

#[test]
fn scans_kill_dead_entries() {
    let mut server = Server::new();
    for plan in [Plan::Plain, Plan::IndexOnly] {
        load(&mut server, 20_000);
        server.run(CREATE);
        server.prefer(Plan::Sequential);
        let dead = server.run("DELETE FROM t WHERE id < 100 RETURNING 1").len() as u64;
        server.prefer(plan);
        let query = "SELECT id FROM t WHERE id < 100";
        assert_eq!(server.counts("gist_entries_killed", query), dead);
        assert!(server.buffers(query) < 12, "the heap is still read");

        // Inserts reuse the space of killed entries, where they would otherwise split.
        let pages = server.inspect("ix", "pages");
        server
            .run(&format!("INSERT INTO t SELECT * FROM ({}) s WHERE id < 90", generate(1, 20_000)));
        assert_eq!(server.inspect("ix", "pages"), pages);
        check(&mut server);
        server.run("DROP TABLE t");
    }
}

#[test]
fn a_scan_kills_nothing_on_a_page_that_has_changed() {
    let mut server = Server::new();
    let mut other = server.connect();
    server.run("CREATE TABLE t AS SELECT i AS id, int4range(i, i + 1) AS span FROM generate_series(1, 100) i");
    server.run(&format!("{CREATE}; DELETE FROM t WHERE id <= 50"));
    server.prefer(Plan::Plain);
    server.run("BEGIN; DECLARE c CURSOR FOR SELECT id FROM t WHERE id > 0; FETCH 1 FROM c");
    other.run("INSERT INTO t VALUES (77, 'empty')");
    assert_eq!(server.counts("gist_entries_killed", "FETCH ALL FROM c; COMMIT"), 0);
    check(&mut server);
}
