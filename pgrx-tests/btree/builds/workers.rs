//! Every process packs, and the index is still the one that core would have built.

use postgres::error::SqlState;

use super::{builder, builds_like_core, entries};
use crate::server_tests::btree::{amcheck, rows};
use crate::server_tests::harness::Server;

#[test]
fn workers_and_spills_change_no_entry() {
    let mut server =
        builder(&["max_parallel_maintenance_workers = 7", "max_worker_processes = 12"]);
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 100_000)));
    for definition in
        ["INDEX ix ON t (k)", "UNIQUE INDEX ix ON t (t, id)", "INDEX ix ON t ((k / 2000))"]
    {
        let create = format!("CREATE {definition}");
        server.run("SET maintenance_work_mem = '1MB'; ALTER TABLE t SET (parallel_workers = 0)");
        let spills = server.counter("build_runs_spilled");
        assert!(builds_like_core(&mut server, &create));
        assert!(server.counter("build_runs_spilled") > spills);
        let (expected, size) = (entries(&mut server), server.number("pg_relation_size('ix')"));
        for (memory, workers) in [("1MB", 2), ("64MB", 1), ("8MB", 7)] {
            server.run(&format!(
                "DROP INDEX ix; SET maintenance_work_mem = '{memory}'; ALTER TABLE t SET (parallel_workers = {workers})"
            ));
            let before = server.counter("build_workers");
            let slices = server.counts("btree_slices", &create);
            assert_eq!(server.counter("build_workers") - before, workers);
            assert!(slices >= 2);
            assert_eq!(entries(&mut server), expected, "{create}");
            // Each slice may leave a leaf part empty, and the levels above may then need one more.
            assert!(server.number("pg_relation_size('ix')") <= size + 8192.0 * (1 + slices) as f64);
        }
    }
}

#[test]
fn slices_of_every_small_size() {
    let mut server = builder(&["brisk.eager = on"]);
    server.run("CREATE TABLE t (i int, v text) WITH (parallel_workers = 2, fillfactor = 10)");
    for count in [0, 1, 2, 3, 20, 100, 200, 400, 3000] {
        server.run(&format!(
            "TRUNCATE t; INSERT INTO t SELECT i, repeat(md5(i::text), 12) FROM generate_series(1, {count}) i"
        ));
        let [stock, ours] = ["off", "on"].map(|switch| {
            server
                .run(&format!("DROP INDEX IF EXISTS ix; SET brisk.enable_btree_build = {switch}"));
            server.run("CREATE UNIQUE INDEX ix ON t (v)");
            entries(&mut server)
        });
        assert_eq!(ours, stock, "{count} rows");
    }
    assert!(server.counter("btree_slices") > 12);
}

#[test]
fn a_duplicate_is_found_across_slices_of_dead_rows() {
    let mut server = builder(&["brisk.eager = on"]);
    server.run("CREATE TABLE t (k int) WITH (parallel_workers = 2); INSERT INTO t VALUES (1), (5)");
    server.run("INSERT INTO t SELECT 5 FROM generate_series(1, 30000); INSERT INTO t VALUES (9)");
    let mut old = server.connect();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
    server.run("DELETE FROM t WHERE k = 5 AND ctid > '(0,2)'");
    assert!(server.counts("btree_slices", "CREATE UNIQUE INDEX ix ON t (k)") > 5);
    amcheck(&mut server);
    server.run("DROP INDEX ix; INSERT INTO t VALUES (5)");
    let error = server.fails("CREATE UNIQUE INDEX ON t (k)", SqlState::UNIQUE_VIOLATION);
    assert_eq!(error.detail(), Some("Key (k)=(5) is duplicated."));
    assert_eq!(server.number("SELECT count(*) FROM pg_ls_tmpdir()"), 0.0);
}

#[test]
fn a_rewrite_does_not_check_uniqueness_in_any_process() {
    let mut server = builder(&["brisk.eager = on"]);
    server.run(
        "CREATE TABLE t WITH (parallel_workers = 2) AS SELECT i / 2 AS k FROM generate_series(1, 30000) i;
         CREATE INDEX ix ON t (k); UPDATE pg_index SET indisunique = true WHERE indexrelid = 'ix'::regclass",
    );
    assert!(server.counts("btree_slices", "VACUUM FULL t") > 5);
    server.fails("REINDEX TABLE t", SqlState::UNIQUE_VIOLATION);
}

#[test]
fn pages_that_workers_wrote_survive_a_crash() {
    for wal_level in ["replica", "minimal"] {
        let level = format!("wal_level = {wal_level}");
        let mut server: Server =
            builder(&[&level, "max_wal_senders = 0", "wal_skip_threshold = 0"]);
        server.run(&format!("CREATE TABLE t WITH (parallel_workers = 2) AS {}", rows(1, 60_000)));
        server.run("VACUUM t");
        server.run("CHECKPOINT");
        let start = server.value("pg_current_wal_insert_lsn()");
        assert!(server.counts("btree_slices", "CREATE INDEX ix ON t (t)") > 1);
        let logged = server
            .number(&format!("(pg_current_wal_insert_lsn() - '{start}') / pg_relation_size('ix')"));
        assert_eq!(logged > 0.8, wal_level == "replica", "{logged}");
        let (file, expected) = (server.value("pg_relation_filepath('ix')"), entries(&mut server));
        server.crash(|cluster| {
            if wal_level == "replica" {
                std::fs::write(cluster.data().join(&file), "").unwrap();
            }
        });
        assert_eq!(entries(&mut server), expected);
    }
}

/// A process of ours needs no more temporary space than one of core's.
#[test]
fn what_core_builds_within_a_limit_of_temporary_space_we_build_too() {
    let mut server = builder(&["log_temp_files = 0", "maintenance_work_mem = 4MB"]);
    let keys = [
        (200_000, "md5(i::text) || md5(i::text)"),
        (300_000, "hashint4(i)"),
        (20_000, "repeat(md5(i::text), 15)"),
        // Core just holds this in memory.
        (7000, "repeat(md5(i::text), 15)"),
    ];
    for (count, key) in keys {
        server.run(&format!(
            "RESET temp_file_limit; DROP TABLE IF EXISTS t; SET work_mem = '64MB';
             CREATE TABLE t AS SELECT {key} AS k FROM generate_series(1, {count}) i"
        ));
        let logged = server.cluster.log().len();
        server.run("SET brisk.enable_btree_build = off; CREATE INDEX ON t (k); RESET brisk.enable_btree_build");
        let log = server.cluster.log();
        let sizes = log[logged..]
            .lines()
            .filter_map(|line| line.rsplit_once(", size ")?.1.parse::<u64>().ok());
        server.run(&format!("SET temp_file_limit = {}", sizes.sum::<u64>() * 102 / 100 / 1024));
        assert_eq!(server.counts("btree_builds", "CREATE INDEX ON t (k)"), 1);
    }
}
