//! The ways in which an index comes to be built.

use super::{Plan, Server, check, generate, load};

const CREATE: &str = "CREATE INDEX ix ON t USING brisk_gist (id, span)";
const PARALLEL: &str = "ALTER TABLE t SET (parallel_workers = 2)";

#[test]
fn tables_of_every_small_size() {
    let mut server = Server::new();
    // Around the sizes at which a page fills and a level is added.
    for rows in [0, 1, 2, 22, 23, 24, 46, 47, 400, 415, 460, 9000] {
        load(&mut server, rows);
        assert_eq!(server.counts("gist_builds", &format!("{CREATE} WITH (fillfactor = 10)")), 1);
        assert_eq!(server.inspect("ix", "entries"), rows as f64);
        check(&mut server);
        server.run(&format!("INSERT INTO t {}", generate(1, 600)));
        check(&mut server);
        server.run("DROP TABLE t");
    }
}

#[test]
fn fillfactor_sets_the_fill() {
    let mut server = Server::new();
    load(&mut server, 50_000);
    for (options, fill) in
        [("", 0.9), ("WITH (fillfactor = 50)", 0.5), ("WITH (fillfactor = 100)", 1.0)]
    {
        server.run(&format!("DROP INDEX IF EXISTS ix; {CREATE} {options}"));
        assert!((server.inspect("ix", "fill") - fill).abs() < 0.02, "{options}");
    }
}

#[test]
fn spills_and_workers_give_the_same_index() {
    let mut server = Server::new();
    load(&mut server, 600_000);
    server.run("CREATE EXTENSION pageinspect; SET max_parallel_maintenance_workers = 0");
    let digest = "SELECT md5(string_agg(md5(substr(get_raw_page('ix', b), 25)), '' ORDER BY b))
                  FROM generate_series(0, (pg_relation_size('ix') / 8192)::int - 1) b";
    assert_eq!(server.counts("build_runs_spilled", CREATE), 0);
    let in_memory = server.value(digest);

    // More runs than one merge can take.
    assert!(
        server.counts("build_runs_spilled", "SET maintenance_work_mem = '1MB'; REINDEX INDEX ix")
            > 14
    );
    assert_eq!(server.value(digest), in_memory);
    server.run(&format!("RESET max_parallel_maintenance_workers; {PARALLEL}"));
    for memory in ["1MB", "200MB"] {
        let rebuild = format!("SET maintenance_work_mem = '{memory}'; REINDEX INDEX ix");
        assert_eq!(server.counts("build_workers", &rebuild), 2);
        assert_eq!(server.value(digest), in_memory);
    }
    assert_eq!(server.counts("build_workers", "SET max_parallel_workers = 0; REINDEX INDEX ix"), 0);
    assert_eq!(server.value(digest), in_memory);
    assert_eq!(server.number("SELECT reltuples FROM pg_class WHERE relname = 'ix'"), 600_000.0);
    assert_eq!(server.number("SELECT count(*) FROM pg_ls_tmpdir()"), 0.0);
    check(&mut server);
}

#[test]
fn rows_that_no_temporary_file_may_hold_are_inserted() {
    let mut server = Server::new();
    load(&mut server, 150_000);
    server.run("ALTER TABLE t SET (parallel_workers = 2); SET maintenance_work_mem = '1MB'");
    let mut inserted = 150_000;
    for (limit, command) in [
        ("0", CREATE),
        ("2MB", "REINDEX INDEX CONCURRENTLY ix"),
        ("4MB", "VACUUM FULL t"),
        ("10MB", "REINDEX INDEX ix"),
    ] {
        server.run(&format!("SET temp_file_limit = '{limit}'"));
        let count = server.counts("gist_inserts", command);
        assert!(count < inserted, "{count} within {limit}");
        inserted = count;
        server.run("RESET temp_file_limit");
        check(&mut server);
        assert_eq!(server.inspect("ix", "entries"), 150_000.0);
    }
    assert_eq!(inserted, 0);

    server.run("SET temp_file_limit = 0");
    let foreign =
        "CREATE INDEX points ON t USING brisk_gist (id, point(id, lower(span))) WHERE id < 600";
    assert!(server.counts("gist_core_inserts", foreign) > 0);
    server.crash(|_| {});
    server.run("SELECT brisk.verify('points'); DROP INDEX points");
    check(&mut server);
}

#[test]
fn a_default_that_rows_do_not_store_counts_against_temp_file_limit() {
    let mut server = Server::new();
    server.run(
        "CREATE TABLE t AS SELECT generate_series(1, 20000) AS id; ALTER TABLE t ADD note text DEFAULT repeat('x', 400);
         SET maintenance_work_mem = '1MB'; SET temp_file_limit = '5MB'",
    );
    assert!(server.counts("gist_inserts", "CREATE INDEX ix ON t USING brisk_gist (id, note)") > 0);
    assert_eq!(server.inspect("ix", "entries"), 20_000.0);
}

#[test]
fn commands_that_rebuild() {
    let mut server = Server::new();
    load(&mut server, 20_000);
    server.run(PARALLEL);
    for command in [
        "CREATE INDEX CONCURRENTLY ix ON t USING brisk_gist (id, span)",
        "REINDEX INDEX ix",
        "REINDEX TABLE CONCURRENTLY t",
        "CLUSTER t USING ix",
        "VACUUM FULL t",
        "ALTER TABLE t ALTER id TYPE int8",
        "ALTER TABLE t SET UNLOGGED",
        "ALTER TABLE t SET LOGGED",
        &format!("TRUNCATE t; INSERT INTO t {}", generate(1, 5000)),
    ] {
        server.run("UPDATE t SET id = id + 1 WHERE lower(span) % 50 = 0");
        assert_eq!(server.counts("gist_builds", command), 1, "{command}");
        check(&mut server);
    }
}

#[test]
fn a_concurrent_build_takes_in_rows_that_arrive_meanwhile() {
    let mut server = Server::new();
    load(&mut server, 20_000);
    server.run(PARALLEL);
    let (mut writer, mut reader) = (server.connect(), server.connect());
    writer.run(&format!("BEGIN; INSERT INTO t {}", generate(1, 3000)));
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    let build = server
        .connect()
        .block_on("CREATE INDEX CONCURRENTLY ix ON t USING brisk_gist (id, span)", &mut server);
    writer.run("COMMIT");
    server.wait_until(
        "SELECT phase = 'waiting for old snapshots' FROM pg_stat_progress_create_index",
    );
    writer.run(&format!("DELETE FROM t WHERE id % 3 = 0; INSERT INTO t {}", generate(1, 3000)));
    reader.run("COMMIT");
    build.finish().0.unwrap();
    check(&mut server);
}

#[test]
fn a_worker_reports_a_broken_hot_chain() {
    let mut server = Server::new();
    server.run(&format!(
        "CREATE TABLE t WITH (fillfactor = 40, parallel_workers = 2) AS {}",
        generate(1, 60_000)
    ));
    let mut old = server.connect();
    let before = old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1").len();
    server.run("UPDATE t SET id = -1 WHERE lower(span) = 59990");
    assert_eq!((before, server.counts("build_workers", CREATE)), (1, 2));
    assert!(server.holds("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 'ix'::regclass"));
    old.prefer(Plan::Plain);
    assert_eq!(old.number("SELECT count(*) FROM t WHERE id >= 0"), 60_000.0);
    old.run("COMMIT");
    check(&mut server);
}

#[test]
fn partial_expression_and_covering_indexes() {
    let mut server = Server::new();
    server.run(&format!(
        "CREATE SCHEMA \"Odd; Schema\"; SET search_path = \"Odd; Schema\";
         CREATE TABLE t WITH (parallel_workers = 1) AS
             SELECT *, CASE WHEN id % 3 > 0 THEN repeat(md5(id::text), id % 200) END AS \"No\"\"te\", point(id, id) AS p
             FROM ({}) s",
        generate(1, 10_000)
    ));
    server.define_collations();
    let indexes = [
        (
            "(id, span) WHERE id % 2 = 0",
            "SELECT id, span FROM t WHERE id % 2 = 0 AND id < 90",
            &Plan::ALL[..],
        ),
        (
            "((id / 7), int8range(id, upper(span) + 2000))",
            "SELECT id FROM t WHERE id / 7 < 9 AND int8range(id, upper(span) + 2000) @> 4000::int8",
            &Plan::WITH_HEAP,
        ),
        (
            "(id) INCLUDE (\"No\"\"te\", p)",
            "SELECT \"No\"\"te\", p FROM t WHERE id BETWEEN 150 AND 210",
            &Plan::ALL,
        ),
        (
            "(left(\"No\"\"te\", 9) COLLATE english)",
            "SELECT id FROM t WHERE left(\"No\"\"te\", 9) COLLATE english > 'F'",
            &Plan::WITH_HEAP,
        ),
    ];
    for (definition, query, plans) in indexes {
        assert_eq!(
            server.counts(
                "build_workers",
                &format!("CREATE INDEX \"I x\" ON t USING brisk_gist {definition}")
            ),
            1
        );
        server.run("INSERT INTO t SELECT * FROM t LIMIT 2000; SELECT brisk.verify('\"I x\"')");
        server.run("VACUUM t");
        server.with_both_scans(|session| assert!(!session.agrees(query, plans).is_empty()));
        server.run("DROP INDEX \"I x\"");
    }
}

#[test]
fn partitioned_tables() {
    let mut server = Server::new();
    server.run(&format!(
        "CREATE TABLE t (id int, span int4range) PARTITION BY HASH (id);
         CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO t {}",
        generate(1, 10_000)
    ));
    assert_eq!(server.counts("gist_builds", CREATE), 2);
    server.run("UPDATE t SET id = id + 1 WHERE id < 500");
    assert_eq!(
        server.run("SELECT brisk.verify(relid) FROM pg_partition_tree('ix') WHERE isleaf").len(),
        2
    );
    server.agrees("SELECT * FROM t WHERE span @> 700", &Plan::ALL);
}

#[test]
fn temporary_tables() {
    let mut server = Server::new();
    server.run(&format!(
        "CREATE TEMP TABLE t WITH (parallel_workers = 2) AS {}",
        generate(1, 20_000)
    ));
    assert_eq!(server.counts("gist_builds", CREATE), 1);
    server.run(&format!("INSERT INTO t {}", generate(1, 20_000)));
    check(&mut server);

    server.run(&format!(
        "DROP TABLE t; CREATE TEMP TABLE t (id int, span int4range) ON COMMIT DELETE ROWS; {CREATE}"
    ));
    for _ in 0..2 {
        server.run(&format!("BEGIN; INSERT INTO t {}", generate(1, 2000)));
        check(&mut server);
        server.run("COMMIT");
        assert_eq!(server.inspect("ix", "entries"), 0.0);
    }
}

#[test]
fn buffering_asks_for_the_core_build() {
    let mut server = Server::new();
    load(&mut server, 20_000);
    assert_eq!(server.counts("gist_core_builds", &format!("{CREATE} WITH (buffering = on)")), 1);
    check(&mut server);
}

#[test]
fn progress_is_reported() {
    let mut server = Server::new();
    load(&mut server, 20_000);
    // The build stops at the last row, until it gets a lock.
    server.run(
        "CREATE FUNCTION gate(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN IF $1 = 20000 THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN $1; END';
         SELECT pg_advisory_lock(1)",
    );
    let build = server
        .connect()
        .block_on("BEGIN; CREATE INDEX ON t USING brisk_gist (gate(lower(span)))", &mut server);
    let progress = server.run("SELECT phase, blocks_done > 0, blocks_total = pg_relation_size('t') / 8192 FROM pg_stat_progress_create_index");
    assert_eq!(progress, ["building index: scanning table|t|t"]);
    server.run("SELECT pg_advisory_unlock(1)");
    build.finish().0.unwrap();
}

#[test]
fn a_database_in_another_encoding() {
    let mut server = Server::new();
    server.run("CREATE DATABASE latin TEMPLATE template0 ENCODING 'LATIN1'");
    let mut latin = super::Session::open(&server.cluster, "latin");
    latin.define_collations();
    latin.run(
        "CREATE EXTENSION pg_brisk;
         CREATE TABLE t AS SELECT repeat('é', 90) || translate(md5(i::text), '012', 'äÖß') AS x FROM generate_series(1, 4000) i;
         CREATE INDEX \"größe\" ON t USING brisk_gist (x); CREATE INDEX ON t USING brisk_gist (x COLLATE english);
         SELECT brisk.verify('größe')",
    );
    for collation in ["", "COLLATE english"] {
        assert!(
            !latin
                .agrees(
                    &format!("SELECT x FROM t WHERE x {collation} > repeat('é', 90) || 'Ö'"),
                    &Plan::ALL
                )
                .is_empty()
        );
    }
}
