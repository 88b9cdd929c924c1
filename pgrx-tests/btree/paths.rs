//! Which statements are batched or prefetched for, and which are left alone.

use super::{amcheck, export, rows, server, work};
use crate::server_tests::harness::Server;

/// `t` has many more leaves than the server has buffers.
fn loaded(definition: &str) -> Server {
    let mut server = server(&[]);
    server.run(&format!("CREATE TABLE t AS {}; {definition}", rows(1, 150_000)));
    server
}

fn insert(first: usize, count: usize) -> String {
    format!("INSERT INTO t {}", rows(first, first + count - 1))
}

fn copy(server: &mut Server, first: usize, count: usize) -> String {
    format!("COPY t (id, k, t) FROM {}", export(server, &rows(first, first + count - 1)))
}

#[test]
fn every_kind_of_statement_is_batched_after_its_first_rows() {
    let mut server = loaded("CREATE INDEX ON t (k); CREATE INDEX ON t (t)");
    let statements = [
        insert(200_000, 1000),
        copy(&mut server, 300_000, 1000),
        format!("INSERT INTO t VALUES {}", ["(1, 2, 'x')"; 1000].join(", ")),
        "INSERT INTO t (id) SELECT unnest(array_fill(7, '{1000}'))".into(),
        "UPDATE t SET k = 3 WHERE t = 'x'".into(),
        "MERGE INTO t USING (SELECT) s ON t = 'x' WHEN MATCHED THEN UPDATE SET k = 4".into(),
        format!("EXPLAIN ANALYZE {}", insert(400_000, 1000)),
    ];
    for sql in statements {
        let batched = server.counts("rows_batched", &sql);
        assert!((700..=968).contains(&batched), "{batched} for {sql:.60}");
    }
    assert_eq!(work(&mut server, &insert(500_000, 32)), (0, 0));
    server.run("SET brisk.enable_batching = off");
    assert_eq!(server.counts("rows_batched", &insert(600_000, 1000)), 0);
    amcheck(&mut server);
}

#[test]
fn only_statements_that_may_change_several_rows_are_watched() {
    let mut server = server(&["enable_bitmapscan = off"]);
    server.run(
        "CREATE TABLE t (a int, b int, c int, k int, UNIQUE (a, b) INCLUDE (k));
         CREATE INDEX ON t (c); CREATE INDEX ON t (k);
         INSERT INTO t SELECT i % 2, nullif(i / 2, 0), 5, 0 FROM generate_series(0, 1999) i;
         INSERT INTO t SELECT 2, NULL, 6, 0 FROM generate_series(1, 1000); ANALYZE t",
    );
    let cases = [
        ("a = 1 AND b = 7", false),
        ("b = 7 AND a = (SELECT 1) AND k % 1 = 0", false),
        ("a = 1", true),
        ("a = 1 AND b > 0", true),
        ("a = 1 AND b = ANY (ARRAY(SELECT generate_series(1, 1000)))", true),
        ("a = 2 AND b IS NULL", true),
        ("c = 5", true),
    ];
    for (condition, has_many) in cases {
        let sql = format!("UPDATE t SET k = k + 1 WHERE {condition}");
        let watched = server.counter("statements_watched");
        assert_eq!(server.counts("rows_batched", &sql) > 0, has_many, "{sql}");
        assert_eq!(server.counter("statements_watched") > watched, has_many, "{sql}");
    }
    assert_eq!(server.counts("statements_watched", "INSERT INTO t VALUES (3, 3)"), 0);
    amcheck(&mut server);
}

#[test]
fn nothing_waits_where_the_statement_searches_its_own_entries() {
    let mut server = loaded(
        "CREATE INDEX ON t (k); ALTER TABLE t ADD PRIMARY KEY (id); SET brisk.eager = on;
         CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'",
    );
    let (insert, copy) = (insert(200_000, 500), copy(&mut server, 200_000, 500));
    let trigger =
        |when| format!("CREATE TRIGGER x {when} INSERT ON t FOR EACH ROW EXECUTE FUNCTION pass()");
    let cases = [
        ("".into(), insert.clone(), true),
        (trigger("AFTER"), insert.clone(), true),
        ("".into(), format!("{insert} ON CONFLICT DO NOTHING"), true),
        (
            "ALTER TABLE t ADD EXCLUDE (t WITH =)".into(),
            format!("{insert} ON CONFLICT DO NOTHING"),
            false,
        ),
        ("".into(), format!("WITH w AS ({insert}) SELECT"), false),
        ("".into(), format!("WITH w AS (DELETE FROM t WHERE id = 0) {insert}"), false),
        ("ALTER TABLE t ADD EXCLUDE (t WITH =)".into(), insert.clone(), false),
        ("ALTER TABLE t ADD UNIQUE (t) DEFERRABLE".into(), insert.clone(), false),
        (trigger("BEFORE"), insert, false),
        (trigger("AFTER"), copy.clone(), true),
        ("ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES t NOT VALID".into(), copy, true),
    ];
    for (setup, sql, is_batched) in cases {
        server.run(&format!("BEGIN; {setup}"));
        assert_eq!(server.counts("rows_batched", &sql) > 0, is_batched, "{setup}; {sql}");
        amcheck(&mut server);
        server.run("ROLLBACK");
    }
}

#[test]
fn unique_indexes_are_prefetched_for_in_every_kind_of_insert() {
    let mut server = loaded("ALTER TABLE t ADD PRIMARY KEY (t); SET brisk.eager = on");
    let (insert, copy) = (insert(200_000, 500), copy(&mut server, 200_000, 500));
    let key = "ALTER TABLE t ADD FOREIGN KEY (t) REFERENCES t NOT VALID";
    let random = "INSERT INTO t (t) SELECT gen_random_uuid() FROM generate_series(1, 500)";
    let cases = [
        ("", insert.clone(), true),
        ("", copy.clone(), true),
        ("", format!("{insert} ON CONFLICT DO NOTHING"), true),
        ("", format!("{} ON CONFLICT (t) DO UPDATE SET k = 0", self::insert(1, 500)), true),
        ("", format!("{random} ON CONFLICT DO NOTHING"), true),
        ("", format!("{insert} RETURNING id + 1"), true),
        (key, insert.clone(), true),
        (key, copy.clone(), true),
        ("ALTER TABLE t ADD r float8, ALTER r SET DEFAULT random()", copy.clone(), true),
        ("SET LOCAL brisk.enable_batching = off", insert.clone(), true),
        ("SET LOCAL brisk.enable_unique_batching = off", copy.clone(), true),
        ("SET LOCAL brisk.enable_unique_batching = off", insert.clone(), false),
        ("SET LOCAL brisk.enable_prefetch = off", copy, false),
        ("SET LOCAL effective_io_concurrency = 0", insert.clone(), false),
        (
            "",
            format!(
                "{insert} WHERE txid_current() > 0 AND pg_sleep(0) IS NOT NULL ON CONFLICT DO NOTHING"
            ),
            false,
        ),
        (
            "",
            "INSERT INTO t SELECT * FROM t LIMIT 500 FOR SHARE ON CONFLICT DO NOTHING".into(),
            false,
        ),
    ];
    for (setup, sql, is_prefetched) in cases {
        server.run(&format!("BEGIN; {setup}"));
        let leaves = work(&mut server, &sql).1;
        assert!(
            if is_prefetched { leaves > 250 } else { leaves == 0 },
            "{leaves} for {setup}; {sql}"
        );
        server.run("ROLLBACK");
    }
    server.run(&insert);
    amcheck(&mut server);
}

#[test]
fn partitions_are_batched_and_prefetched_for() {
    let mut server = server(&[]);
    server.run(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, k int, t text) PARTITION BY RANGE (id);
         CREATE TABLE a (t text, k int, id int NOT NULL);
         ALTER TABLE t ATTACH PARTITION a FOR VALUES FROM (0) TO (500000);
         CREATE TABLE b PARTITION OF t DEFAULT PARTITION BY HASH (id);
         CREATE TABLE b0 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE b1 PARTITION OF b FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         {}; CREATE INDEX ON t (k)",
        insert(1, 150_000)
    ));
    let copy = copy(&mut server, 200_000, 3000);
    for sql in [copy, insert(300_000, 3000), "UPDATE t SET id = id + 2000000 WHERE k < 20".into()] {
        // A new connection has not met the partitions yet.
        let batched = server.connect().counts("rows_batched", &sql);
        assert!(batched > 2500, "{batched} for {sql}");
    }
    server.run("SET brisk.eager = on");
    assert!(
        work(&mut server, &format!("{} ON CONFLICT DO NOTHING", insert(400_000, 1000))).1 > 400
    );
    amcheck(&mut server);
}

#[test]
fn a_copy_does_not_wait_for_a_partition_that_it_does_not_need() {
    let mut server = server(&["lock_timeout = 5s"]);
    server.run(
        "CREATE TABLE t (id int, k int, t text) PARTITION BY RANGE (id); CREATE INDEX ON t (k);
         CREATE TABLE used PARTITION OF t FOR VALUES FROM (0) TO (MAXVALUE);
         CREATE TABLE locked PARTITION OF t FOR VALUES FROM (MINVALUE) TO (0)",
    );
    let (mut holder, copy) = (server.connect(), copy(&mut server, 1, 2000));
    holder.run("BEGIN; LOCK locked");
    assert!(server.counts("rows_batched", &copy) > 1500);
    holder.run("COMMIT");
    amcheck(&mut server);
}

#[test]
fn leaves_in_memory_are_not_prefetched() {
    let mut server = loaded("ALTER TABLE t ADD PRIMARY KEY (t)");
    server.run("TRUNCATE t; SET brisk.eager = on");
    assert!(matches!(work(&mut server, &insert(1, 1000)), (999.., 0)));
    amcheck(&mut server);
}

#[test]
fn a_leaf_is_visited_once_for_each_batch() {
    let mut server = loaded("CREATE INDEX ix ON t (id) WITH (fillfactor = 50)");
    let mut visits = |memory: &str, first: usize| {
        let blocks = "pg_stat_get_xact_blocks_fetched('ix'::regclass)";
        server.run(&format!(
            "BEGIN; SET LOCAL brisk.enable_prefetch = off; SET LOCAL brisk.batch_mem = '{memory}'"
        ));
        let before = server.number(blocks);
        server.run(&insert(first, 30_000));
        let visits = server.number(blocks) - before;
        server.run("COMMIT");
        visits
    };
    let (whole, in_parts) = (visits("64MB", 200_000), visits("64kB", 300_000));
    let leaves = server.number("pg_relation_size('ix') / 8192");
    assert!(whole < 3.2 * leaves && in_parts > 10.0 * whole, "{whole} and {in_parts} for {leaves}");
    amcheck(&mut server);
}

#[test]
fn indexes_end_up_no_larger_than_stock() {
    let mut server = server(&["shared_buffers = 64MB"]);
    let mut sizes = |switch: &str| {
        server.run(&format!(
            "SET brisk.enable_batching = {switch}; DROP TABLE IF EXISTS t;
             CREATE TABLE t (id int, k int, t text); CREATE INDEX changed ON t (k); CREATE INDEX ix ON t (t)"
        ));
        let batched = server.counts("rows_batched", &insert(1, 1000))
            + server.counts("rows_batched", &insert(1001, 60_000));
        assert_eq!(batched > 0, switch == "on");
        let loaded = server.number("pg_relation_size('ix')");
        // Only bottom-up deletion keeps the versions that these leave from splitting pages.
        for _ in 0..8 {
            server.run("UPDATE t SET k = k + 1 WHERE id % 4 = 0");
        }
        amcheck(&mut server);
        [loaded, server.number("pg_relation_size('ix')")]
    };
    let (ours, stock) = (sizes("on"), sizes("off"));
    assert!(ours[0] < 1.12 * stock[0] && ours[1] < 1.12 * stock[1], "{ours:?} against {stock:?}");
}

#[test]
fn loading_the_library_is_enough() {
    let mut server = Server::new();
    server.run(
        "CREATE EXTENSION amcheck; CREATE TABLE t (id int, k int, t text); CREATE INDEX ON t (k)",
    );
    let mut loading = server.connect();
    loading.run(&format!("LOAD 'pg_brisk'; {}", insert(1, 1000)));
    assert!(loading.counter("rows_batched") > 500);

    server.run("ALTER DATABASE postgres SET session_preload_libraries = pg_brisk");
    server.run("DROP EXTENSION pg_brisk");
    let mut preloaded = server.connect();
    preloaded.run(&format!("{}; CREATE EXTENSION pg_brisk", insert(1, 1000)));
    assert!(preloaded.counter("rows_batched") > 500);
    amcheck(&mut server);
}

#[test]
fn an_index_of_which_much_has_been_read_is_prefetched_whole() {
    let mut server = loaded(
        "ALTER TABLE t ADD PRIMARY KEY (t); CREATE INDEX ON t USING hash (t);
         CREATE TABLE child (t text REFERENCES t)",
    );
    let upsert = format!(
        "{} ON CONFLICT DO NOTHING",
        insert(1, 20_000) + " UNION ALL " + &rows(200_000, 220_000)
    );
    let children = "INSERT INTO child SELECT md5(i::text) FROM generate_series(1, 20000) i";
    for (setting, statement, files) in [
        ("", &*insert(200_000, 20_000), 2),
        ("", &upsert, 3),
        ("", children, 2),
        ("SET effective_cache_size = '1MB'", &upsert, 0),
        ("SET brisk.enable_prefetch_worker = off", &upsert, 0),
    ] {
        let mut session = server.connect();
        session.run(&format!("SET brisk.eager = on; {setting}; BEGIN"));
        assert_eq!(session.counts("files_prefetched", statement), files, "{setting} {statement}");
        session.run("ROLLBACK");
    }
    amcheck(&mut server);
}

#[test]
fn a_worker_takes_over_the_prefetching_and_then_exits() {
    let mut server = loaded("ALTER TABLE t ADD PRIMARY KEY (t); SET brisk.eager = on");
    let cases = [
        ("", true),
        ("SET LOCAL brisk.enable_prefetch_worker = off", false),
        ("SET LOCAL effective_io_concurrency = 20", false),
        ("", true),
    ];
    for (setup, is_delegated) in cases {
        server.run(&format!("BEGIN; {setup}"));
        let before = server.counter("leaves_delegated");
        assert!(work(&mut server, &insert(200_000, 20_000)).1 > 10_000);
        assert_eq!(server.counter("leaves_delegated") > before, is_delegated, "{setup}");
        amcheck(&mut server);
        server.run("ROLLBACK");
        let postmaster =
            std::fs::read_to_string(server.cluster.data().join("postmaster.pid")).unwrap();
        let has_worker = format!(
            "SELECT bool_or(pg_read_binary_file('/proc/' || pid || '/cmdline', 0, 200, true) LIKE '%prefetcher%')
             FROM string_to_table(trim(pg_read_file('/proc/{0}/task/{0}/children')), ' ') pid",
            postmaster.lines().next().unwrap()
        );
        server.wait_until(&format!("NOT ({has_worker})"));
    }
}
