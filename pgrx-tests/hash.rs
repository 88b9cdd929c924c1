//! Ordinary hash indexes.

use super::harness::{Server, Session};
use super::oracle::Plan;

fn server(settings: &[&str]) -> Server {
    let usual = ["shared_preload_libraries = pg_brisk", "min_parallel_table_scan_size = 0"];
    let mut server = Server::with(&[&usual, settings].concat());
    server.run("CREATE EXTENSION pageinspect");
    server
}

/// Looks up each value of `t.k`, and compares with a scan of the table.
#[track_caller]
fn check_answers(session: &mut Session) {
    session.prefer(Plan::Sequential);
    let expected = session.run("SELECT count(k), sum(i) FILTER (WHERE k IS NOT NULL) FROM t");
    session.run("CREATE TEMP TABLE probes AS SELECT DISTINCT k FROM t");
    for plan in Plan::WITH_HEAP {
        session.prefer(plan);
        let query = "SELECT count(*), sum(i) FROM probes p, LATERAL (SELECT i FROM t WHERE k = p.k OFFSET 0) _";
        assert!(session.explain("", query).to_string().contains(r#""Index Name":"ix""#));
        assert_eq!(session.run(query), expected);
    }
    session.run("DROP TABLE probes");
    session.prefer_nothing();
}

/// The metapage, each bucket's entries, and how many pages there are of each kind.
fn contents(session: &mut Session) -> Vec<String> {
    session.run(
        "CREATE TEMP TABLE pages AS SELECT page, hash_page_type(page) AS kind
         FROM generate_series(0, pg_relation_size('ix') / 8192 - 1) block, get_raw_page('ix', block::int) page;
         SELECT * FROM hash_metapage_info(get_raw_page('ix', 0));
         SELECT kind, count(*) FROM pages GROUP BY kind ORDER BY kind;
         SELECT hasho_bucket, md5(string_agg(data || ctid_text, '' ORDER BY data, ctid_text))
         FROM (SELECT page FROM pages WHERE kind IN ('bucket', 'overflow') OFFSET 0) _, hash_page_stats(page),
              LATERAL (SELECT data, ctid::text AS ctid_text FROM hash_page_items(page)) __
         GROUP BY 1 ORDER BY 1;
         SELECT reltuples FROM pg_class WHERE oid = 'ix'::regclass;
         DROP TABLE pages",
    )
}

#[test]
fn the_buckets_are_those_of_cores_build() {
    let mut server = server(&["brisk.eager = on"]);
    server.define_collations();
    let cases = [
        (0, "i", ""),
        (1, "i", ""),
        (20_000, "nullif(i % 9000, 3)", ""),
        (20_000, "i % 7", ""),
        (15_000, "md5(i::text) COLLATE folding", "WITH (fillfactor = 10)"),
        (5000, "round(i / 3.0, i % 3)", "WHERE i % 5 > 0"),
        (300, "repeat(i::text, 9000)", ""),
    ];
    for (rows, key, options) in cases {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t AS SELECT i, {key} AS k FROM generate_series(1, {rows}) i; ANALYZE t"
        ));
        let ways = [(false, 0, "64MB"), (true, 0, "64MB"), (true, 2, "1MB")];
        let [stock, alone, shared] = ways.map(|(is_ours, workers, memory)| {
            server.run(&format!(
                "DROP INDEX IF EXISTS ix; SET brisk.enable_hash_build = {is_ours};
                 ALTER TABLE t SET (parallel_workers = {workers}); SET maintenance_work_mem = '{memory}'"
            ));
            let create = format!("CREATE INDEX ix ON t USING hash (k) {options}");
            assert_eq!(server.counts("hash_builds", &create), u64::from(is_ours));
            contents(&mut server)
        });
        assert_eq!(alone, stock, "{key}");
        assert_eq!(shared, stock, "{key}");
    }
    assert!(server.counter("build_workers") > 0);
}

#[test]
fn core_goes_on_from_our_pages() {
    let mut server = server(&["wal_consistency_checking = hash", "maintenance_work_mem = 1MB"]);
    let rows = |first: u32, last: u32| {
        format!(
            "SELECT i, CASE WHEN i % 4 = 0 THEN i % 20 ELSE i END AS k FROM generate_series({first}, {last}) i"
        )
    };
    // The statistics promise far too few rows.
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 70_000)));
    server.run("UPDATE pg_class SET reltuples = 10, relpages = 10 WHERE oid = 't'::regclass");
    let mut standby = Server::on(server.cluster.standby(&[]).unwrap());
    assert_eq!(server.counts("hash_builds", "CREATE INDEX ix ON t USING hash (k)"), 1);
    let buckets = "SELECT maxbucket + 1 FROM hash_metapage_info(get_raw_page('ix', 0))";
    assert_eq!(server.number(buckets), 256.0);
    check_answers(&mut server);

    let file = server.value("pg_relation_filepath('ix')");
    server.crash(|cluster| std::fs::write(cluster.data().join(&file), "").unwrap());
    server.run(&format!("INSERT INTO t {}", rows(70_001, 90_000)));
    assert!(server.number(buckets) > 280.0);
    server.run("DELETE FROM t WHERE i % 3 > 0 AND k < 20");
    server.run("VACUUM t");
    let size = server.number("pg_relation_size('ix')");
    server.run("INSERT INTO t SELECT -i, 4 FROM generate_series(1, 3000) i");
    assert_eq!(
        server.number("pg_relation_size('ix')"),
        size,
        "freed overflow pages are used again"
    );
    check_answers(&mut server);

    let end = server.value("pg_current_wal_flush_lsn()");
    standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
    standby.prefer(Plan::Plain);
    let query = "SELECT count(*), sum(i) FROM t WHERE k = 4";
    assert_eq!(standby.run(query), server.run(query));
}

#[test]
fn core_builds_what_it_would_without_the_temporary_space_that_we_lack() {
    let mut server = server(&["maintenance_work_mem = 1MB"]);
    server.run("CREATE TABLE t AS SELECT i, i AS k FROM generate_series(1, 80000) i");
    server.run("UPDATE pg_class SET reltuples = 10, relpages = 10 WHERE oid = 't'::regclass");
    let create = "BEGIN; CREATE INDEX ON t USING hash (k); ROLLBACK";
    assert_eq!(server.counts("hash_builds", &format!("SET temp_file_limit = 0; {create}")), 0);
    assert_eq!(server.counts("hash_builds", &format!("SET temp_file_limit = '9MB'; {create}")), 1);
}

#[test]
fn every_command_that_builds() {
    let mut server = server(&[]);
    server
        .run("CREATE TABLE t AS SELECT i, md5((i / 2)::text) AS k FROM generate_series(1, 3000) i");
    let commands = [
        ("CREATE INDEX CONCURRENTLY ix ON t USING hash (k)", 1),
        ("REINDEX INDEX ix", 1),
        ("REINDEX INDEX CONCURRENTLY ix", 1),
        ("VACUUM FULL t", 1),
        ("ALTER TABLE t SET UNLOGGED", 1),
        ("ALTER TABLE t ADD EXCLUDE USING hash (i WITH =)", 1),
        ("CREATE TEMP TABLE own AS TABLE t; CREATE INDEX ON own USING hash (k)", 1),
    ];
    for (command, builds) in commands {
        assert_eq!(server.counts("hash_builds", command), builds, "{command}");
        check_answers(&mut server);
    }
}

#[test]
fn blocks_that_are_read_during_a_concurrent_build_do_not_stay_in_buffers() {
    // A page that is read half written fails its checksum, which some versions log as a warning.
    let mut server = server(&["log_min_messages = error"]);
    server.run("CREATE EXTENSION pg_prewarm; CREATE TABLE t AS SELECT i, i AS k FROM generate_series(1, 150000) i");
    let mut reader = server.connect();
    let prewarm = "SELECT pg_prewarm(indexrelid) FROM pg_index WHERE indrelid = 't'::regclass AND NOT indisready";
    let overlaps = |_| {
        server.run("DROP INDEX IF EXISTS ix");
        std::thread::scope(|scope| {
            let build =
                scope.spawn(|| server.run("CREATE INDEX CONCURRENTLY ix ON t USING hash (k)"));
            let mut has_read = false;
            while !build.is_finished() {
                has_read |= reader
                    .attempt(prewarm)
                    .is_ok_and(|rows| rows.iter().any(|blocks| blocks != "0"));
            }
            build.join().unwrap();
            has_read
        })
    };
    assert!((0..20).any(overlaps));
    server.run("INSERT INTO t VALUES (0, 0)");
    check_answers(&mut server);
}
