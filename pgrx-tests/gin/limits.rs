//! What stock completes within a limit of temporary space or memory, we complete too.

use super::{BITMAP, Server, Session, check, indexed, insert, kilobytes, listed};

const STRINGS: &str = "SELECT i AS id, ARRAY(SELECT md5(i || '.' || j) COLLATE \"C\" FROM generate_series(1, 10) j) || text 'all' AS a
                       FROM generate_series(1, 10000) i";

#[track_caller]
fn check_strings(session: &mut Session) {
    session.run("RESET temp_file_limit; RESET maintenance_work_mem; SELECT brisk.verify('ix')");
    let query = "SELECT id FROM t WHERE a && ARRAY[md5('1.1'), md5('5000.5'), md5('10000.10')] AND a @> '{all}'";
    assert_eq!(session.agrees(query, &BITMAP).len(), 3);
    assert_eq!(session.inspect("ix", "entries"), 100_001.0);
}

#[test]
fn a_statement_needs_no_temporary_file() {
    let mut server = Server::with(&["brisk.batch_mem = 4MB"]);
    server.run(
        "CREATE TABLE t (id int, a text[] COLLATE \"C\"); CREATE INDEX ix ON t USING brisk_gin (a)",
    );
    server.run("SET temp_file_limit = 0");
    assert!(server.counts("gin_batches_merged", &format!("INSERT INTO t {STRINGS}")) > 1);
    server.run("SELECT brisk.flush('ix')");
    check_strings(&mut server);
}

#[test]
fn a_build_in_stages_stays_within_temp_file_limit_and_survives_a_crash() {
    let minimal = ["wal_level = minimal", "max_wal_senders = 0", "wal_skip_threshold = 0"];
    for settings in [&["wal_consistency_checking = gin"][..], &minimal] {
        let mut server = Server::with(settings);
        server.run(&format!("CREATE TABLE t AS {STRINGS}"));
        for (memory, manner, is_one_stage) in
            [("64MB", "", true), ("1MB", "CONCURRENTLY", false), ("2MB", "", false)]
        {
            server.run(&format!(
                "DROP INDEX IF EXISTS ix; SET temp_file_limit = '3MB'; SET maintenance_work_mem = '{memory}'"
            ));
            let build = format!("CREATE INDEX {manner} ix ON t USING brisk_gin (a)");
            assert_eq!(server.counts("gin_build_stages", &build) == 1, is_one_stage);
            check_strings(&mut server);
        }
        server.crash(|_| {});
        check_strings(&mut server);
    }
}

#[test]
fn a_build_under_a_limit_sorts_what_fits_and_gives_up_on_what_does_not() {
    let mut server =
        Server::with(&["min_parallel_table_scan_size = 0", "maintenance_work_mem = 1MB"]);
    server.run(
        "CREATE TABLE t WITH (parallel_workers = 1) AS SELECT generate_series(1, 2000) AS id;
         CREATE FUNCTION keys(id int, count int) RETURNS int[] IMMUTABLE PARALLEL SAFE LANGUAGE sql
             AS 'SELECT ARRAY(SELECT generate_series(id * count, id * count + count - 1))'",
    );
    for (count, is_staged) in [(10, false), (200, true)] {
        server.run("DROP INDEX IF EXISTS ix; SET temp_file_limit = '4MB'");
        let workers = server.counter("build_workers");
        let build = format!("CREATE INDEX ix ON t USING brisk_gin (keys(id, {count}))");
        assert_eq!(server.counts("gin_build_stages", &build) > 0, is_staged);
        assert_eq!(server.counter("build_workers"), workers + 1);
        assert_eq!(server.inspect("ix", "entries"), 2000.0 * count as f64);
        server.run("RESET temp_file_limit; SELECT brisk.verify('ix')");
    }
}

/// A connection whose private memory may grow by only so many megabytes.
fn confined(server: &Server, megabytes: u64) -> Session {
    let mut session = server.connect();
    session.run("SELECT FROM t WHERE a @> '{-1}'; INSERT INTO t VALUES (0, '{}')");
    let (pid, limit) = (session.pid(), kilobytes(&mut session, "VmData") + 1024 * megabytes);
    let options = [format!("--pid={pid}"), format!("--data={}", 1024 * limit)];
    brisk_cluster::run(server.cluster.command("prlimit").args(options)).unwrap();
    session
}

#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn batches_merges_and_summaries_step_aside_when_memory_is_short() {
    let settings = ["max_worker_processes = 0", "enable_seqscan = off", "work_mem = 1MB"];
    let mut server = indexed(&settings, "");
    server.run(&insert(1, 10));
    let rows = "INSERT INTO t SELECT i, ARRAY[0, -4 * i, -4 * i - 1, -4 * i - 2] FROM generate_series(1, 60000) i";
    for megabytes in [16, 6] {
        confined(&server, megabytes).run(rows);
    }
    server.run(&listed(&format!("SET gin_pending_list_limit = '100MB'; {rows}")));
    let mut reader = confined(&server, 6);
    reader.run("SET brisk.eager = on");
    assert_eq!(reader.value("SELECT count(*) FROM t WHERE a @> '{-4000}'"), "3");
    assert!(reader.counter("gin_pages_summarized") > 0);
    check(&mut server);
}

#[test]
fn one_large_row_stays_within_temp_file_limit() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t AS SELECT ARRAY(SELECT (repeat('x', 400) || i) COLLATE \"C\" FROM generate_series(1, 50000) i) AS a;
         SET maintenance_work_mem = '4MB'; SET temp_file_limit = '16MB'",
    );
    assert!(server.counts("gin_build_stages", "CREATE INDEX ix ON t USING brisk_gin (a)") > 0);
    assert_eq!(server.inspect("ix", "entries"), 50_000.0);
}

#[test]
#[cfg(any(feature = "pg15", feature = "pg16"))]
fn a_snapshot_that_is_too_old_gets_an_error_and_no_short_answer() {
    let mut server = Server::with(&["old_snapshot_threshold = 0", "enable_seqscan = off"]);
    server.run(
        "CREATE TABLE t AS SELECT i, ARRAY[i] AS a FROM generate_series(1, 1000) i;
         CREATE INDEX ON t USING brisk_gin (a); CREATE INDEX ON t USING brisk_gist (i)",
    );
    let readers = ["a @> '{5}'", "i = 5"].map(|condition| {
        let (mut reader, query) = (server.connect(), format!("SELECT i FROM t WHERE {condition}"));
        assert_eq!(reader.run(&format!("BEGIN ISOLATION LEVEL REPEATABLE READ; {query}")), ["5"]);
        (reader, query)
    });
    // With a threshold of zero, a snapshot is too old after five seconds. Only a page that has changed
    // since then makes a GiST search ask.
    server.run("DELETE FROM t WHERE i < 900; INSERT INTO t VALUES (5, '{5}')");
    server.run("SELECT pg_sleep(6)");
    server.run("VACUUM t");
    for (mut reader, query) in readers {
        assert_eq!(reader.attempt(&query).unwrap_err().code().code(), "72000", "{query}");
    }
}
