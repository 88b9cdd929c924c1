//! `brisk.stat_indexes`.

use std::thread;

use postgres::error::SqlState;

use super::{PRELOAD, Server, Session, left};

const SHOP: &str = "
    CREATE TABLE shops (id int PRIMARY KEY); INSERT INTO shops SELECT generate_series(1, 50);
    CREATE TABLE sales (shop int REFERENCES shops, cents int, tags int[], during int4range);
    INSERT INTO sales SELECT 1, i, ARRAY[i % 9], int4range(i, i + 1) FROM generate_series(1, 1000) i;
    CREATE INDEX cents ON sales (cents); CREATE INDEX tags ON sales USING gin (tags);
    CREATE INDEX during ON sales USING gist (during)";

fn sales(rows: u32) -> String {
    format!(
        "INSERT INTO sales SELECT 1 + i % 50, i * 7919 % 100003, ARRAY[i % 9], int4range(i, i + 1)
         FROM generate_series(1, {rows}) i"
    )
}

fn figure(session: &mut Session, column: &str, index: &str) -> u64 {
    let sum = format!("SELECT coalesce(sum({column}), 0) FROM brisk.stat_indexes");
    session.number(&format!("{sum} WHERE indexrelname = '{index}'")) as u64
}

#[test]
fn other_connections_see_what_each_index_has_gained() {
    let mut server = Server::with(&[PRELOAD]);
    server.run(SHOP);
    let mut watcher = server.connect();
    for index in ["cents", "tags", "during"] {
        assert_eq!(figure(&mut watcher, "builds", index), 1, "{index}");
    }

    server.run("SELECT brisk.stat_reset()");
    assert!(watcher.run("TABLE brisk.stat_indexes").is_empty());
    let mut loader = server.connect();
    loader.run(&format!("SET brisk.eager = on; BEGIN; {}", sales(5000)));
    assert!(watcher.run("TABLE brisk.stat_indexes").is_empty());
    loader.run("COMMIT");
    assert_eq!(figure(&mut watcher, "foreign_key_checks", "shops_pkey"), 5000);
    assert_eq!(figure(&mut watcher, "inserts", "cents"), loader.counter("btree_inserts"));
    assert_eq!(figure(&mut watcher, "inserts + stepped_aside", "cents"), 5000);
    assert!(left(&mut watcher, "cents")[0].starts_with("insert|page split|"));
    assert_eq!(figure(&mut watcher, "inserts", "during"), 5000);
    for index in ["cents", "tags"] {
        assert!(figure(&mut watcher, "batched_rows", index) >= 4999, "{index}");
    }

    loader.run("SET enable_seqscan = off");
    for (index, condition) in [("tags", "tags @> '{3}'"), ("during", "during @> 7")] {
        loader.run(&format!("SELECT count(*) FROM sales WHERE {condition}"));
        assert_eq!(figure(&mut watcher, "searches", index), 1, "{index}");
    }

    server.run("CHECKPOINT");
    server.crash(|_| {});
    assert!(server.run("TABLE brisk.stat_indexes").is_empty());
    server.run(&format!("SET brisk.eager = on; {}", sales(5000)));
    let prefetched = server.number("SELECT sum(prefetched_pages) FROM brisk.stat_indexes") as u64;
    assert!(prefetched > 0);
    assert_eq!(prefetched, server.counter("leaves_prefetched"));
}

#[test]
fn no_count_is_lost_among_connections_aborts_or_many_indexes() {
    // With no preloading of the server's, the first connection to count makes the table.
    let mut server = Server::with(&["session_preload_libraries = pg_brisk"]);
    server.run(
        "CREATE TABLE t (a int);
         DO $$ BEGIN FOR i IN 1..150 LOOP CREATE INDEX ON t (a); END LOOP; END $$;
         CREATE TEMP TABLE own (a int PRIMARY KEY); INSERT INTO own VALUES (1), (2)",
    );
    server.crash(|_| {});
    thread::scope(|scope| {
        for mut session in [(); 4].map(|()| server.connect()) {
            scope.spawn(move || {
                for round in 0..50 {
                    let ending = if round % 3 == 0 { "ROLLBACK" } else { "COMMIT" };
                    session.run(&format!("BEGIN; INSERT INTO t VALUES (1), (2); {ending}"));
                }
            });
        }
    });
    server.run("CREATE TEMP TABLE own (a int PRIMARY KEY); INSERT INTO own VALUES (1), (2)");
    let spread = "SELECT count(*), min(inserts + stepped_aside), max(inserts + stepped_aside) FROM brisk.stat_indexes";
    assert_eq!(server.run(spread), ["150|400|400"]);
}

#[test]
fn a_parallel_workers_searches_count() {
    let mut server = Server::with(&[PRELOAD]);
    server.run(SHOP);
    let setting = if server.major() < 16 { "force_parallel_mode" } else { "debug_parallel_query" };
    server.run(&format!(
        "SET {setting} = on; SET max_parallel_workers_per_gather = 1; SET enable_seqscan = off;
         SELECT cents FROM sales WHERE tags @> '{{3}}'; RESET ALL"
    ));
    assert_eq!(server.counter("gin_scans"), 0);
    assert_eq!(figure(&mut server, "searches", "tags"), 1);
}

#[test]
fn the_table_is_bounded_and_keeps_the_indexes_in_use() {
    let mut server = Server::with(&[PRELOAD]);
    server.run("CREATE TABLE busy (a int PRIMARY KEY); CREATE UNLOGGED TABLE t (a int)");
    let churn = "CREATE INDEX passing ON t (a); DROP INDEX passing;".repeat(250);
    for round in 0..48 {
        server.run(&format!("{churn} INSERT INTO busy VALUES ({round})"));
    }
    let rows = server.number("SELECT count(DISTINCT indexrelid) FROM brisk.tallies()");
    assert!((7500.0..=8192.0).contains(&rows), "{rows}");
    // The empty table's build is among them.
    assert_eq!(
        server.run("SELECT indexrelname, inserts + stepped_aside FROM brisk.stat_indexes"),
        ["busy_pkey|49"]
    );
}

#[test]
fn monitors_read_all_databases_and_only_superusers_reset() {
    let mut server = Server::with(&[PRELOAD]);
    server.run("CREATE DATABASE other");
    Session::open(&server.cluster, "other").run(SHOP);
    server.run("CREATE ROLE plain; CREATE ROLE monitor IN ROLE pg_monitor; SET ROLE plain");
    for source in ["stat_indexes", "stat_reasons", "tallies()", "stat_reset()"] {
        server.fails(&format!("SELECT * FROM brisk.{source}"), SqlState::INSUFFICIENT_PRIVILEGE);
    }
    server.run("SET ROLE monitor");
    server.fails("SELECT brisk.stat_reset()", SqlState::INSUFFICIENT_PRIVILEGE);
    let built = "SELECT datname, sum(builds), count(indexrelname), bool_and(stats_since BETWEEN now() - interval '5min' AND now())
                 FROM brisk.stat_indexes GROUP BY 1";
    assert_eq!(server.run(built), ["other|3|0|t"]);
    assert!(!server.run("TABLE brisk.stat_reasons").is_empty());
    server.run("RESET ROLE");
    server.run("DROP DATABASE other WITH (FORCE)");
    assert!(server.run(built).is_empty());
}

#[test]
fn a_commit_does_not_fail_for_want_of_shared_memory() {
    let mut server = Server::with(&[PRELOAD, "dynamic_shared_memory_type = mmap"]);
    let folder = server.cluster.data().join("pg_dynshmem");
    let chmod = |server: &Server, mode| {
        brisk_cluster::run(server.cluster.command("chmod").arg(mode).arg(&folder)).unwrap();
    };
    let work = "CREATE TABLE t (a int PRIMARY KEY); INSERT INTO t VALUES (1), (2); DROP TABLE t";
    // First it cannot be made, and then it cannot be mapped.
    for counted in ["0", "3"] {
        let mut refused = server.connect();
        chmod(&server, "0");
        refused.run(work);
        chmod(&server, "700");
        assert_eq!(server.value("SELECT coalesce(sum(count), 0) FROM brisk.tallies()"), counted);
        server.run(work);
    }
}

#[test]
fn explain_analyze_shows_batches_from_18_on() {
    let mut server = Server::with(&[PRELOAD]);
    server.run(SHOP);
    server.run(&format!("PREPARE load AS {}", sales(2000)));
    let mut ours = |options: &str, sql: &str| {
        let before = server.counter("rows_batched");
        let mut lines = server.run(&format!("EXPLAIN ({options}) {sql}"));
        lines.retain(|line| line.contains("Brisk"));
        (lines, server.counter("rows_batched") - before, server.major())
    };
    for sql in [&sales(2000), "EXECUTE load"] {
        let (lines, batched, major) = ours("ANALYZE", sql);
        let expected = [
            format!("Brisk Batched Rows: {batched}"),
            "Brisk Prefetched Pages: 0".into(),
            "Brisk Foreign Key Checks: 2000".into(),
        ];
        assert!(batched > 1000);
        assert_eq!(lines, expected[..if major >= 18 { 3 } else { 0 }]);
    }
    for (options, sql) in [
        ("ANALYZE", "TABLE shops"),
        ("ANALYZE, SUMMARY OFF", "EXECUTE load"),
        ("SUMMARY", "EXECUTE load"),
    ] {
        assert_eq!(ours(options, sql).0, [""; 0]);
    }
}
