//! Sorted builds.

use super::{BITMAP, Server, check, generate, indexed, insert, listed};

#[test]
fn spills_and_workers_give_an_index_with_the_same_keys() {
    let mut server = Server::with(&["min_parallel_table_scan_size = 0"]);
    server.run(&format!("CREATE TABLE t AS {}", generate(1, 150_000)));
    for (memory, workers) in [("64MB", 0), ("1MB", 0), ("1MB", 2), ("64MB", 2)] {
        server.run(&format!(
            "DROP INDEX IF EXISTS ix; SET maintenance_work_mem = '{memory}'; ALTER TABLE t SET (parallel_workers = {workers})"
        ));
        let before = ["build_workers", "build_runs_spilled"].map(|name| server.counter(name));
        assert_eq!(server.counts("gin_builds", "CREATE INDEX ix ON t USING brisk_gin (a)"), 1);
        assert_eq!(server.counter("build_workers") - before[0], workers);
        assert_eq!(server.counter("build_runs_spilled") > before[1], memory == "1MB");
        assert_eq!(server.inspect("ix", "entries"), 4104.0);
        assert!(server.inspect("ix", "fill") > 0.8 && server.inspect("ix", "posting_pages") > 40.0);
        check(&mut server);
    }
}

#[test]
fn tables_of_every_small_size() {
    let mut server = indexed(&[], "");
    for rows in [0, 1, 2, 100, 2600, 2700, 2800, 8100, 8200] {
        server.run(&format!("TRUNCATE t; {}; REINDEX INDEX ix", insert(1, rows)));
        check(&mut server);
        server.run(&format!("{}; SELECT brisk.flush('ix')", insert(1, 300)));
        check(&mut server);
    }
}

/// Deep trees need long keys, and so many rows for one key that its tree has three levels.
#[test]
fn core_reads_and_changes_what_we_wrote() {
    let mut server = Server::with(&["work_mem = 64kB"]);
    server.run(
        "CREATE EXTENSION amcheck; CREATE UNLOGGED TABLE t (id int, a text[]);
         CREATE FUNCTION rows(int, int) RETURNS SETOF t LANGUAGE sql AS $$
             SELECT i, CASE WHEN i % 100 > 0 THEN ARRAY['all', 'k' || i % 3]
                       ELSE ARRAY[(SELECT string_agg(md5(i || '.' || j), '') FROM generate_series(0, i % 43) j)] END
             FROM generate_series($1, $2) i $$;
         INSERT INTO t SELECT * FROM rows(1, 120000); CREATE INDEX ix ON t USING brisk_gin (a)",
    );
    assert!(server.inspect("ix", "depth") >= 3.0);
    server.run("INSERT INTO t SELECT * FROM rows(120001, 150000)");
    server.run(&listed("INSERT INTO t SELECT * FROM rows(150001, 151000)"));
    let ask = |session: &mut super::Session| {
        for condition in
            ["@> '{all,k1}'", "@> '{}'", "&& (SELECT a FROM rows(700, 700))", "<@ '{all,k2}'"]
        {
            session
                .agrees(&format!("SELECT count(*), sum(id) FROM t WHERE a {condition}"), &BITMAP);
        }
    };
    ask(&mut server);

    let switch = |method| {
        format!(
            "UPDATE pg_class SET relam = (SELECT oid FROM pg_am WHERE amname = '{method}') WHERE relname = 'ix'"
        )
    };
    server.run(&switch("gin"));
    let mut core = server.connect();
    core.run("SET brisk.enable_stock_gin = off");
    ask(&mut core);
    if core.major() >= 18 {
        core.run("SELECT gin_index_check('ix')");
    }
    core.run("INSERT INTO t SELECT * FROM rows(151001, 160000); DELETE FROM t WHERE id BETWEEN 20000 AND 90000");
    core.run("VACUUM t");
    assert_eq!(core.counter("gin_scans"), 0);

    server.run(&switch("brisk_gin"));
    let mut ours = server.connect();
    ask(&mut ours);
    ours.run("SELECT brisk.verify('ix')");
}

#[test]
fn partial_expression_partitioned_and_rebuilt() {
    let mut server = Server::new();
    server.run(&format!(
        r#"CREATE SCHEMA "Odd one"; SET search_path = "Odd one";
           CREATE TABLE t (id int PRIMARY KEY, a int[]) PARTITION BY HASH (id);
           CREATE TABLE "T 0" PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
           CREATE TABLE "T 1" PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1); {};
           CREATE INDEX ON t USING brisk_gin ((a[2:]), to_tsvector('simple', id::text)) WHERE id % 3 > 0"#,
        insert(1, 5000)
    ));
    let commands = [
        "SELECT",
        "REINDEX TABLE t",
        "REINDEX TABLE CONCURRENTLY t",
        "VACUUM FULL t",
        &format!("SET brisk.eager = on; {}", insert(5001, 10_000)),
    ];
    for command in commands {
        server.run(command);
        let verified = server.run("SELECT brisk.verify(oid) FROM pg_class WHERE relkind = 'i' AND relname ~ 'to_tsvector'");
        assert_eq!(verified.len(), 2);
        let query = "SELECT id FROM t WHERE id % 3 > 0 AND a[2:] @> '{3}' AND to_tsvector('simple', id::text) @@ '1:*'";
        assert!(!server.agrees(query, &BITMAP).is_empty());
    }
    assert_eq!(server.counter("gin_batches_merged"), 2);
}

#[test]
fn a_concurrent_build_takes_in_rows_that_arrive_meanwhile() {
    let mut server = Server::new();
    server.run(&format!("CREATE TABLE t AS {}; LOAD 'pg_brisk'", generate(1, 30_000)));
    let (mut writer, mut reader) = (server.connect(), server.connect());
    let write = format!("{}; UPDATE t SET a = a || 777 WHERE id % 10 = 0", insert(1, 3000));
    writer.run(&format!("BEGIN; {write}"));
    reader.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM t");
    let build = server
        .connect()
        .block_on("CREATE INDEX CONCURRENTLY ix ON t USING brisk_gin (a)", &mut server);
    writer.run("COMMIT");
    server.wait_until(
        "SELECT phase = 'waiting for old snapshots' FROM pg_stat_progress_create_index",
    );
    assert!(
        writer.counts("gin_rows_listed", &format!("{write}; DELETE FROM t WHERE id % 3 = 0")) > 0
    );
    reader.run("COMMIT");
    build.finish().0.unwrap();
    check(&mut server);
}

#[test]
fn an_unlogged_index_is_empty_after_a_crash() {
    let mut server = indexed(&[], "");
    server.run(&format!("ALTER TABLE t SET UNLOGGED; {}", insert(1, 1000)));
    server.crash(|_| {});
    assert_eq!(
        (server.inspect("ix", "entries"), server.inspect("ix", "pending_pages")),
        (0.0, 0.0)
    );
    server.run(&insert(1, 1000));
    check(&mut server);
}
