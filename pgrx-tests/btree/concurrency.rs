//! Batches beside other writers, and across a crash.

use std::thread;

use postgres::error::SqlState;

use super::{amcheck, rows, server};
use crate::server_tests::harness::Server;

#[test]
fn writers_vacuum_and_a_crash_lose_no_entry() {
    let mut server =
        server(&["shared_buffers = 4MB", "wal_consistency_checking = btree", "brisk.eager = on"]);
    server.run("CREATE TABLE t (id int PRIMARY KEY, k int, t text); CREATE INDEX ON t ((k % 7)); CREATE INDEX ON t (t)");
    let mut standby = Server::on(server.cluster.standby(&[]).unwrap());
    thread::scope(|scope| {
        for writer in 0..3 {
            let mut session = server.connect();
            scope.spawn(move || {
                for round in 0..6 {
                    let first = (round * 3 + writer) * 1000;
                    let insert = format!("INSERT INTO t {}", rows(first, first + 999));
                    assert!(session.counts("rows_batched", &insert) >= 999);
                    let own = format!("id IN (SELECT id FROM ({}) r)", rows(first, first + 499));
                    session.run(&format!("UPDATE t SET k = k + 1 WHERE {own} AND id % 2 = 0"));
                    // Later rows reuse this space, and so land inside posting lists.
                    session.run(&format!("DELETE FROM t WHERE {own} AND id % 2 = 1"));
                    session.run("VACUUM (INDEX_CLEANUP on) t");
                }
            });
        }
    });
    amcheck(&mut server);

    let summary =
        "SELECT count(*), sum(id) FROM t WHERE k % 7 >= 0; SELECT count(*) FROM t WHERE t >= ''";
    let (expected, end) = (server.run(summary), server.value("pg_current_wal_flush_lsn()"));
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    assert_eq!(standby.run(summary), expected);
    drop(standby);

    let mut unfinished = server.connect();
    unfinished.run(&format!("BEGIN; INSERT INTO t {}", rows(100_000, 102_000)));
    server.crash(|_| {});
    assert_eq!(server.run(summary), expected);
    amcheck(&mut server);
}

#[test]
fn of_two_inserts_of_one_key_the_second_waits_and_fails() {
    let mut server = server(&["brisk.eager = on"]);
    server.run("CREATE TABLE t (id int PRIMARY KEY, k int, t text)");
    for (end, survives) in [("ROLLBACK", true), ("COMMIT", false)] {
        let mut first = server.connect();
        first.run("TRUNCATE t");
        first.run(&format!("BEGIN; INSERT INTO t {}", rows(1, 300)));
        let second = server
            .connect()
            .block_on(&format!("INSERT INTO t {} ORDER BY i DESC", rows(300, 600)), &mut server);
        first.run(end);
        let (result, mut second) = second.finish();
        assert_eq!(
            result.err().map(|error| error.code().clone()),
            (!survives).then_some(SqlState::UNIQUE_VIOLATION)
        );
        assert!(second.counter("rows_batched") >= 299);
        amcheck(&mut server);
    }
}

#[test]
fn serializable_sees_a_search_that_came_while_the_entries_waited() {
    let mut server = server(&["enable_bitmapscan = off", "brisk.eager = on"]);
    server.run(&format!(
        "CREATE TABLE t AS {}; CREATE INDEX ON t (k); CREATE TABLE u (x int)",
        rows(1, 5000)
    ));
    let (mut writer, mut reader) = (server.connect(), server.connect());
    let mut holder = server.connect();
    holder.run("CREATE TABLE source AS SELECT generate_series(1, 200) AS i");
    holder.run("BEGIN; SELECT FROM source WHERE i = 200 FOR UPDATE");
    writer.run("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE u");
    let writer = writer.block_on(
        "INSERT INTO t SELECT i, CASE i WHEN 100 THEN 5000 ELSE 0 END FROM source FOR SHARE",
        &mut server,
    );
    reader.run("BEGIN ISOLATION LEVEL SERIALIZABLE; SELECT * FROM t WHERE k = 5000; INSERT INTO u VALUES (1); COMMIT");
    holder.run("ROLLBACK");
    let (result, mut writer) = writer.finish();
    let error = result.and_then(|_| writer.attempt("COMMIT")).unwrap_err();
    assert_eq!(*error.code(), SqlState::T_R_SERIALIZATION_FAILURE);
    writer.run("ROLLBACK");
    assert!(writer.counter("rows_batched") >= 199);
    amcheck(&mut server);
}

#[test]
fn indexes_built_and_dropped_concurrently_take_in_the_batches() {
    let mut server = server(&["shared_buffers = 16MB"]);
    server.run("CREATE TABLE t (id int, k int, t text); CREATE INDEX old ON t (k)");
    let mut session = server.connect();
    thread::scope(|scope| {
        scope.spawn(|| {
            for first in (0..60_000).step_by(1000) {
                session.run(&format!("INSERT INTO t {}", rows(first, first + 999)));
            }
        });
        for ddl in [
            "CREATE INDEX CONCURRENTLY new ON t (t)",
            "REINDEX TABLE CONCURRENTLY t",
            "DROP INDEX CONCURRENTLY old",
        ] {
            server.run(ddl);
        }
    });
    assert!(session.counter("rows_batched") > 30_000);
    amcheck(&mut server);
}
