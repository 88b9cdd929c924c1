//! Commands that rebuild a table read it once for several B-trees.

use postgres::error::SqlState;

use super::{builder, entries_of, pages_of};
use crate::server_tests::btree::{amcheck, rows};
use crate::server_tests::harness::{Server, Session};

const INDEXES: [&str; 5] = ["t_pkey", "by_k", "by_text", "partial", "computed"];

fn table(settings: &[&str]) -> Server {
    let mut server = builder(settings);
    server.define_collations();
    server.run(&format!(
        "CREATE TABLE t WITH (parallel_workers = 0, fillfactor = 80) AS SELECT *, repeat('x', 60) AS pad FROM ({}) _;
         ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX by_k ON t (k DESC);
         CREATE UNIQUE INDEX by_text ON t (t COLLATE libc_english); CREATE INDEX partial ON t (id) WHERE k < 100;
         CREATE INDEX computed ON t ((k % 7), left(t, 3)); ANALYZE t",
        rows(1, 20_000)
    ));
    server
}

#[test]
fn each_index_is_what_its_own_scan_would_give() {
    let mut server = table(&["brisk.eager = on"]);
    let mut old = server.connect();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    server.run("UPDATE t SET pad = 'y' WHERE id % 9 = 0; UPDATE t SET k = k + 1 WHERE id % 11 = 0");
    let all = |session: &mut Session, read: fn(&mut Session, &str) -> Vec<String>| {
        INDEXES.map(|index| read(session, index))
    };
    for command in
        ["REINDEX TABLE t", "VACUUM FULL t", "CLUSTER t USING t_pkey", "REINDEX SCHEMA public"]
    {
        server.run("ALTER TABLE t SET (parallel_workers = 0)");
        assert_eq!(server.counts("btree_scans_spared", command), 4, "{command}");
        // A rewrite gives even a unique index posting lists.
        let read = if command.starts_with("REINDEX") { pages_of } else { entries_of };
        let ours = all(&mut server, read);
        server.run(
            "SET brisk.enable_btree_build = off; REINDEX TABLE t; RESET brisk.enable_btree_build",
        );
        assert!(ours == all(&mut server, read), "{command}");
    }
    let expected = all(&mut server, entries_of);
    server.run("ALTER TABLE t SET (parallel_workers = 2)");
    let slices = server.counter("btree_slices");
    assert_eq!(server.counts("btree_scans_spared", "REINDEX TABLE t"), 4);
    assert!(server.counter("btree_slices") > slices + 20);
    assert_eq!(all(&mut server, entries_of), expected);
}

#[test]
fn the_table_is_read_once() {
    let mut server = table(&[]);
    let mut scans = |settings: &str, command: &str| {
        server.run("SELECT pg_stat_force_next_flush()");
        server.run(&format!("BEGIN; {settings}; {command}"));
        let count = server.number("pg_stat_get_xact_numscans('t'::regclass)");
        server.run("ROLLBACK");
        count
    };
    assert_eq!(scans("", "REINDEX TABLE t"), 1.0);
    assert_eq!(
        scans("", "REINDEX INDEX t_pkey; DELETE FROM t WHERE id = 7919; REINDEX INDEX by_k"),
        2.0
    );
    assert_eq!(scans("SET brisk.enable_shared_scan = off", "REINDEX TABLE t"), 5.0);
    assert!((2.0..5.0).contains(&scans("SET maintenance_work_mem = '3MB'", "REINDEX TABLE t")));
    // An index of another kind ends the line, since its build will want all the memory.
    let more =
        "CREATE INDEX ON t USING hash (k); CREATE INDEX ON t (pad); CREATE INDEX ON t (k, id)";
    assert_eq!(scans(more, "REINDEX TABLE t"), 3.0 + 3.0);
}

#[test]
fn riders_that_outgrow_their_memory_scan_for_themselves() {
    let mut server = table(&["maintenance_work_mem = 12MB", "brisk.eager = on"]);
    // The statistics do not tell how long this is.
    server.run("CREATE INDEX ON t (repeat(t, 14))");
    for workers in [0, 2] {
        server.run(&format!("ALTER TABLE t SET (parallel_workers = {workers})"));
        let builds = server.counter("btree_builds");
        assert_eq!(server.counts("btree_scans_spared", "REINDEX TABLE t"), 0);
        assert_eq!(server.counter("btree_builds"), builds + 6);
        amcheck(&mut server);
    }
}

#[test]
fn nothing_outlives_a_failed_command() {
    let mut server = table(&[]);
    let set_ready = |is_ready| {
        format!(
            "UPDATE pg_index SET indisready = {is_ready} WHERE indexrelid = 'by_text'::regclass"
        )
    };
    server.run(&set_ready(false));
    server.run("INSERT INTO t SELECT -1, k, t FROM t WHERE id = 7919");
    server.run(&format!("{}; BEGIN; SAVEPOINT s", set_ready(true)));
    let error = server.fails("REINDEX TABLE t", SqlState::UNIQUE_VIOLATION);
    assert_eq!(error.constraint(), Some("by_text"));
    server.run("ROLLBACK TO s; DELETE FROM t WHERE id = -1; INSERT INTO t VALUES (-2, 0, 'new')");
    assert_eq!(server.counts("btree_scans_spared", "REINDEX INDEX partial"), 0);
    server.run("COMMIT");
    amcheck(&mut server);
}

#[test]
fn a_rider_is_not_waited_for() {
    let mut server = table(&[]);
    let mut other = server.connect();
    other.run("BEGIN; REINDEX INDEX partial");
    let reindex = server.connect().block_on("REINDEX TABLE t", &mut server);
    assert!(server.holds("SELECT mode = 'AccessExclusiveLock' FROM pg_locks WHERE NOT granted"));
    other.run("COMMIT");
    let (result, mut session) = reindex.finish();
    assert!(result.is_ok());
    assert_eq!(session.counter("btree_scans_spared"), 3);
    amcheck(&mut server);
}
