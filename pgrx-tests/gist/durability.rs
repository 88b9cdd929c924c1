//! Crashes and standbys.

use super::{Plan, Server, check, generate, load};

const CREATE: &str = "CREATE INDEX ix ON t USING brisk_gist (id, span)";

fn churn(server: &mut Server) {
    server.run(&format!(
        "INSERT INTO t {}; DELETE FROM t WHERE id BETWEEN 1000 AND 1500",
        generate(1, 10_000)
    ));
    server.run("VACUUM t");
    server.run(&format!("INSERT INTO t {}", generate(20_000, 25_000)));
}

#[test]
fn the_log_alone_restores_an_index() {
    let mut server = Server::with(&["wal_consistency_checking = gist"]);
    load(&mut server, 50_000);
    server.run("CHECKPOINT");
    server.run(CREATE);
    let (file, built) =
        (server.value("pg_relation_filepath('ix')"), server.value("brisk.inspect('ix')"));
    // As if none of its writes had reached the disk.
    server.crash(|cluster| std::fs::write(cluster.data().join(&file), "").unwrap());
    assert_eq!(server.value("brisk.inspect('ix')"), built);
    check(&mut server);

    churn(&mut server);
    server.crash(|_| {});
    check(&mut server);
}

#[test]
fn an_index_survives_with_minimal_logging() {
    let mut server = Server::with(&["wal_level = minimal", "max_wal_senders = 0"]);
    // The server logs the smaller at commit, and syncs the larger.
    for rows in [2000, 100_000] {
        load(&mut server, rows);
        server.run(&format!("BEGIN; {CREATE}; INSERT INTO t {}; COMMIT", generate(1, 3000)));
        server.crash(|_| {});
        check(&mut server);
        server.run("DROP TABLE t");
    }
}

#[test]
fn an_unlogged_index_is_empty_after_a_crash() {
    let mut server = Server::new();
    server.run(&format!("CREATE UNLOGGED TABLE t AS {}; {CREATE}", generate(1, 20_000)));
    churn(&mut server);
    check(&mut server);
    server.crash(|_| {});
    assert_eq!(server.inspect("ix", "entries"), 0.0);
    churn(&mut server);
    check(&mut server);
}

#[test]
fn a_standby_reads_the_same() {
    let mut primary = Server::with(&["wal_consistency_checking = gist"]);
    let mut standby = Server::on(primary.cluster.standby(&[]).unwrap());
    let mut compare = |primary: &mut Server| {
        let position = primary.value("pg_current_wal_flush_lsn()");
        standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
        assert_eq!(standby.value("brisk.inspect('ix')"), primary.value("brisk.inspect('ix')"));
        let query = "SELECT * FROM t WHERE id % 7 = 0 AND id > 900";
        let expected = primary.answer(Plan::Sequential, query);
        standby.with_both_scans(|session| session.gives(query, &Plan::ALL, &expected));
        check(&mut standby);
    };
    load(&mut primary, 50_000);
    primary.run(CREATE);
    compare(&mut primary);
    churn(&mut primary);
    compare(&mut primary);
}

#[test]
fn a_standby_ignores_the_primarys_dead_hints() {
    let mut primary = Server::with(&["max_standby_streaming_delay = -1"]);
    load(&mut primary, 100);
    primary.run(CREATE);
    let mut standby = Server::on(primary.cluster.standby(&[]).unwrap());
    standby.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");

    primary.run("DELETE FROM t");
    primary.prefer(Plan::Plain);
    assert_eq!(primary.counts("gist_entries_killed", "SELECT * FROM t WHERE id >= 0"), 100);
    // The first change after a checkpoint ships the whole page, hints and all.
    primary.run("CHECKPOINT");
    primary.run("INSERT INTO t VALUES (1, 'empty')");
    let position = primary.value("pg_current_wal_flush_lsn()");
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
    assert_eq!(standby.agrees("SELECT * FROM t WHERE id >= 0", &Plan::ALL).len(), 100);
}
