//! A build writes the very pages that core's does, or steps aside.

mod collated;
mod riders;
mod scans;
mod workers;

use std::thread;

use postgres::error::SqlState;

use super::keys::{TYPES, define_types};
use super::{amcheck, rows, server};
use crate::server_tests::harness::{Server, Session};

fn builder(settings: &[&str]) -> Server {
    let usual =
        ["shared_buffers = 32MB", "enable_seqscan = on", "min_parallel_table_scan_size = 0"];
    let mut server = server(&[&usual, settings].concat());
    server.run("CREATE EXTENSION pageinspect");
    server
}

/// The metapage, a digest of every other page, and what the catalog has learnt.
fn pages_of(session: &mut Session, index: &str) -> Vec<String> {
    session.run(&format!(
        "SELECT * FROM bt_metap('{index}');
         SELECT page, (SELECT md5(string_agg(item::text, '')) FROM bt_page_items('{index}', block) item)
         FROM generate_series(1, pg_relation_size('{index}') / 8192 - 1) block, bt_page_stats('{index}', block) page;
         SELECT reltuples, indcheckxmin FROM pg_class, pg_index WHERE oid = indexrelid AND oid = '{index}'::regclass"
    ))
}

fn pages(session: &mut Session) -> Vec<String> {
    pages_of(session, "ix")
}

/// A digest of the entries from left to right, however pages and posting lists divide them. Also
/// checks the index, and that it leaves no block unused.
fn entries_of(session: &mut Session, index: &str) -> Vec<String> {
    session.run(&format!(
        "SELECT bt_index_parent_check('{index}', heapallindexed => true);
         WITH RECURSIVE pages AS MATERIALIZED (
             SELECT page.* FROM generate_series(1, pg_relation_size('{index}') / 8192 - 1) block,
                                bt_page_stats('{index}', block) page),
         leaves AS (
             SELECT 1 AS number, blkno, btpo_next FROM pages WHERE btpo_level = 0 AND btpo_prev = 0
             UNION ALL SELECT number + 1, pages.blkno, pages.btpo_next FROM leaves JOIN pages ON pages.blkno = leaves.btpo_next)
         SELECT count(*), md5(string_agg(data || tid, '' ORDER BY number, itemoffset, place)),
                (SELECT count(*) FROM pages WHERE btpo_level = 0) - (SELECT count(*) FROM leaves)
         FROM leaves, bt_page_items('{index}', blkno), unnest(coalesce(tids, ARRAY[htid])) WITH ORDINALITY _(tid, place)
         WHERE itemoffset > 1 OR btpo_next = 0"
    ))
}

fn entries(session: &mut Session) -> Vec<String> {
    entries_of(session, "ix")
}

/// Makes `ix` with core and then with us, and returns whether we built it.
#[track_caller]
fn builds_like_core(session: &mut Session, create: &str) -> bool {
    let [stock, ours] = ["off", "on"].map(|switch| {
        session.run(&format!("DROP INDEX IF EXISTS ix; SET brisk.enable_btree_build = {switch}"));
        (session.counts("btree_builds", create), pages(session))
    });
    let difference = ours.1.iter().zip(&stock.1).find(|(ours, stock)| ours != stock);
    assert_eq!((stock.0, difference, ours.1.len()), (0, None, stock.1.len()), "{create}");
    amcheck(session);
    ours.0 == 1
}

#[test]
fn every_type_and_option() {
    let mut server = builder(&["brisk.eager = on", "max_parallel_maintenance_workers = 0"]);
    define_types(&mut server);
    for (name, value) in TYPES {
        server.run(&format!(
            "DROP TABLE IF EXISTS t; CREATE TABLE t AS
             SELECT i::int2 % 3 AS s, CASE WHEN i % 17 > 0 THEN ({value})::{name} END AS v, nullif(i, 5)::int8 AS i
             FROM generate_series(1, 2500) i,
                  LATERAL (SELECT hashint4((random() * CASE i % 2 WHEN 0 THEN 40 ELSE 1e6 END)::int + i / 9999)) _(h)"
        ));
        let definitions = [
            "INDEX ix ON t (v)",
            "INDEX ix ON t (v DESC) WITH (fillfactor = 10, deduplicate_items = off)",
            "INDEX ix ON t (s DESC NULLS LAST, v NULLS FIRST) WITH (fillfactor = 100) WHERE i % 5 > 0",
            "UNIQUE INDEX ix ON t (v DESC NULLS LAST, (-i)) NULLS NOT DISTINCT",
        ];
        for definition in definitions {
            assert!(builds_like_core(&mut server, &format!("CREATE {definition}")), "{name}");
        }
        assert!(builds_like_core(&mut server, "CREATE INDEX ix ON t (s) INCLUDE (v, i)"), "{name}");
    }
}

#[test]
fn a_first_column_that_only_its_comparator_orders_is_ours_with_workers() {
    let mut server = builder(&[]);
    server.run("CREATE TABLE t AS SELECT i % 5 AS k, to_jsonb(hashint4(i)) AS j FROM generate_series(1, 5000) i");
    for (workers, columns, is_ours) in [(0, "j", false), (0, "k, j", true), (1, "j", true)] {
        server.run(&format!("ALTER TABLE t SET (parallel_workers = {workers})"));
        assert_eq!(
            builds_like_core(&mut server, &format!("CREATE INDEX ix ON t ({columns})")),
            is_ours
        );
    }
}

#[test]
fn equal_keys_share_a_posting_list_however_each_is_compressed() {
    let mut server = builder(&["max_parallel_maintenance_workers = 0"]);
    server.run(
        "CREATE TABLE t (v text, wide text); ALTER TABLE t ALTER wide SET STORAGE PLAIN;
         INSERT INTO t SELECT repeat((i % 5)::text, 300), repeat('x', i % 2 * 3000) FROM generate_series(1, 400) i",
    );
    assert_eq!(server.number("SELECT count(pg_column_compression(v)) FROM t"), 200.0);
    assert!(builds_like_core(&mut server, "CREATE INDEX ix ON t (v)"));
    server.run(
        "DELETE FROM t WHERE ctid NOT IN (SELECT min(ctid) FROM t WHERE v ~ '^1' GROUP BY wide)",
    );
    server.fails("CREATE UNIQUE INDEX ON t (v)", SqlState::UNIQUE_VIOLATION);
}

#[test]
fn values_whose_bytes_lie_beside_those_of_null() {
    let mut server = builder(&[]);
    server.run(
        r"CREATE TABLE t AS SELECT * FROM
          unnest('{NULL,-32768,-32767,-32513,-32512,0,32511,32512,32766,32767}'::int2[]) a,
          unnest(ARRAY[NULL, '', '\x00', '\x0000', '\x00ff', '\x01', '\xff', '\xff00', '\xffff']::bytea[]) b,
          unnest(ARRAY[NULL, '', ' ', 'a', 'a ', E'a\x01']::bpchar[]) c,
          unnest(ARRAY[NULL, false, true]) d, generate_series(1, 2)",
    );
    // Core's own build asserts that equal values of bpchar have equal bytes, which padding belies.
    server.run("DELETE FROM t WHERE current_setting('debug_assertions')::bool AND octet_length(c) > length(c)");
    for way in ["", "DESC", "NULLS FIRST", "DESC NULLS LAST"] {
        for columns in ["a _, b _, c _, d _", "d _, c bpchar_pattern_ops _, b _, a _", "c _"] {
            let columns = columns.replace(" _", &format!(" {way}"));
            assert!(builds_like_core(&mut server, &format!("CREATE INDEX ix ON t ({columns})")));
        }
    }
}

#[test]
fn long_compressed_and_toasted_keys() {
    let mut server = builder(&["maintenance_work_mem = 1MB"]);
    server.run(
        "CREATE TABLE t (i int, v text); ALTER TABLE t SET (toast_tuple_target = 128);
         INSERT INTO t SELECT i, CASE i % 4
             WHEN 0 THEN repeat('x', 495 + (random() * 20)::int) || (random() * 9)::int
             WHEN 1 THEN repeat('x', 70000) || (random() * 99)::int
             WHEN 2 THEN (SELECT string_agg(md5(j::text), '') FROM generate_series(1, i % 83) j)
             ELSE repeat('x', i % 7) END
         FROM generate_series(1, 1800) i",
    );
    for definition in
        ["INDEX ix ON t (v)", "UNIQUE INDEX ix ON t (v DESC, i)", "INDEX ix ON t ((i % 2), v)"]
    {
        assert!(builds_like_core(&mut server, &format!("CREATE {definition}")));
    }
    assert!(server.counter("build_runs_spilled") > 0);
}

#[test]
fn trees_of_every_small_size() {
    let mut server = builder(&["brisk.eager = on"]);
    server.run("CREATE TABLE t (i int, v text)");
    for count in 0..70 {
        assert!(builds_like_core(&mut server, "CREATE INDEX ix ON t (v)"));
        server.run(&format!(
            "INSERT INTO t SELECT {count}, string_agg(md5(random()::text), '')
             FROM generate_series(1, 40 + (random() * 40)::int)"
        ));
    }
    assert!(server.number("SELECT level FROM bt_metap('ix')") >= 3.0);
}

#[test]
fn every_command_that_builds() {
    let mut server = builder(&[]);
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 3000)));
    let commands = [
        ("CREATE INDEX ix ON t (k)", 1),
        ("ALTER TABLE t ADD PRIMARY KEY (id)", 1),
        ("REINDEX INDEX ix", 1),
        ("REINDEX TABLE t", 2),
        ("REINDEX INDEX CONCURRENTLY ix", 1),
        ("REINDEX TABLE CONCURRENTLY t", 2),
        ("CLUSTER t USING ix", 2),
        ("VACUUM FULL t", 2),
        ("ALTER TABLE t ALTER id TYPE int8", 2),
        ("ALTER TABLE t SET UNLOGGED", 2),
        ("CREATE UNIQUE INDEX CONCURRENTLY ON t (t)", 1),
        ("SET max_parallel_maintenance_workers = 0", 0),
        ("REINDEX TABLE CONCURRENTLY t", 3),
        ("CREATE INDEX CONCURRENTLY ON t (id) WHERE k > 5", 1),
        ("ALTER TABLE t ADD EXCLUDE (t WITH =), ADD UNIQUE (k, id) DEFERRABLE", 2),
        (
            "CREATE MATERIALIZED VIEW v AS TABLE t; CREATE INDEX ON v (k); REFRESH MATERIALIZED VIEW v",
            2,
        ),
        ("CREATE TEMP TABLE own AS TABLE t; CREATE INDEX ON own (k)", 1),
        (
            r#"CREATE SCHEMA "Odd one" CREATE TABLE "P" (k int) PARTITION BY LIST (k)
               CREATE TABLE "P 1" PARTITION OF "P" DEFAULT;
               INSERT INTO "Odd one"."P" SELECT k FROM t; CREATE INDEX ON "Odd one"."P" (k)"#,
            1,
        ),
        ("CREATE INDEX ON t USING hash (k)", 0),
        ("CREATE TABLE named AS SELECT t::name FROM t; CREATE INDEX ON named (t)", 1),
        ("REINDEX TABLE pg_class", 0),
        ("VACUUM FULL pg_proc", 0),
        ("TRUNCATE t", 0),
    ];
    for (command, builds) in commands {
        assert_eq!(server.counts("btree_builds", command), builds, "{command}");
        amcheck(&mut server);
    }
}

#[test]
fn a_concurrent_build_takes_in_rows_that_arrive_meanwhile() {
    for workers in [0, 2] {
        build_beside_a_writer(builder(&[&format!("max_parallel_maintenance_workers = {workers}")]));
    }
}

fn build_beside_a_writer(mut server: Server) {
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 50_000)));
    let mut writer = server.connect();
    thread::scope(|scope| {
        let build = scope
            .spawn(|| server.counts("btree_builds", "CREATE UNIQUE INDEX CONCURRENTLY ON t (id)"));
        for first in (60_000..).step_by(100).take_while(|_| !build.is_finished()) {
            writer.run(&format!(
                "INSERT INTO t {}; UPDATE t SET id = -id WHERE k = {first} % 1023 AND id > 0",
                rows(first, first + 99)
            ));
        }
        assert_eq!(build.join().unwrap(), 1);
    });
    amcheck(&mut server);
}

#[test]
fn more_concurrent_builds_than_a_batch_of_invalidations_has_messages() {
    let mut server = builder(&["max_parallel_maintenance_workers = 0"]);
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 100)));
    for count in 1..=70 {
        server.run("CREATE INDEX ON t (k)");
        if [31, 32, 33, 64, 70].contains(&count) {
            assert_eq!(server.counts("btree_builds", "REINDEX TABLE CONCURRENTLY t"), count);
        }
    }
    amcheck(&mut server);
}

#[test]
fn an_error_under_our_hook_comes_through_whole() {
    let mut server = builder(&[]);
    server.run("CREATE TABLE t (i int)");
    let [stock, ours] = ["off", "on"].map(|switch| {
        server.run(&format!("SET brisk.enable_btree_build = {switch}"));
        server.fails("CREATE INDEX ON t (i int4_ops (x = 1))", SqlState::INVALID_PARAMETER_VALUE)
    });
    assert_eq!((ours.detail(), ours.routine()), (None, Some("index_opclass_options")));
    assert_eq!(ours, stock);
}

#[test]
fn errors_are_cores() {
    let mut server = builder(&["max_parallel_maintenance_workers = 0"]);
    server.run(
        r#"CREATE ROLE owner; GRANT CREATE ON SCHEMA public TO owner; SET ROLE owner;
           CREATE TABLE "T é" AS
           SELECT i, CASE i WHEN 900 THEN 7 ELSE i END AS twice, CASE WHEN i > 2 THEN i END AS holes,
                  (SELECT string_agg(md5(j::text), '') FROM generate_series(1, 1 + (i = 500)::int * 90) j) AS long
           FROM generate_series(1, 1000) i"#,
    );
    let (duplicate, too_long) = (SqlState::UNIQUE_VIOLATION, SqlState::PROGRAM_LIMIT_EXCEEDED);
    let secure = r#"ALTER TABLE "T é" ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"#;
    let cases = [
        ("", "(twice)", &duplicate, "Key (twice)=(7) is duplicated."),
        ("", "((twice || 'é') DESC) INCLUDE (holes)", &duplicate, "=(7é) is"),
        ("", "((repeat('x', 600) || twice))", &duplicate, "x7) is"),
        ("", "(holes) NULLS NOT DISTINCT", &duplicate, "=(null)"),
        ("", "((CASE i WHEN 1 THEN '-0' ELSE i - 2.0::float8 END + 0))", &duplicate, "=(0)"),
        (secure, "(twice)", &duplicate, "Duplicate keys exist."),
        (r#"REVOKE SELECT ON "T é" FROM owner"#, "(twice)", &duplicate, "Duplicate keys exist."),
        ("", "(long, i)", &too_long, "references tuple"),
    ];
    for (setup, definition, code, detail) in cases {
        let [stock, ours] = ["off", "on"].map(|switch| {
            server.run(&format!("BEGIN; SET LOCAL brisk.enable_btree_build = {switch}; {setup}"));
            let error = server
                .fails(&format!(r#"CREATE UNIQUE INDEX "Ix" ON "T é" {definition}"#), code.clone());
            server.run("ROLLBACK");
            error
        });
        let fields = |error: &postgres::error::DbError| {
            let names = [error.schema(), error.table(), error.constraint(), error.where_()];
            format!("{error} {names:?}")
        };
        assert_eq!(fields(&ours), fields(&stock));
        assert!(ours.detail().unwrap().contains(detail), "{ours}");
        assert_eq!(ours.routine() == stock.routine(), *code == too_long, "who built {definition}");
    }
    assert_eq!(server.counts("btree_builds", r#"CREATE UNIQUE INDEX ON "T é" (holes)"#), 1);
}

#[test]
fn progress_is_reported_and_a_cancel_leaves_nothing() {
    let mut server = builder(&["maintenance_work_mem = 1MB"]);
    server.run(&format!(
        "CREATE TABLE t AS {}; SELECT pg_advisory_lock(1);
         CREATE FUNCTION wait(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
             AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN $1; END'",
        rows(1, 80_000)
    ));
    let last = server.value("SELECT id FROM t ORDER BY ctid DESC LIMIT 1");
    let create = format!("CREATE INDEX ON t ((CASE id WHEN {last} THEN wait(id) ELSE id END))");
    let build = server.connect().block_on(&create, &mut server);
    let files = "SELECT count(*) FROM pg_ls_tmpdir()";
    assert_eq!(server.number(files), 1.0);
    let progress = server.run(
        "SELECT phase, blocks_done > 0.9 * blocks_total, pg_cancel_backend(pid) FROM pg_stat_progress_create_index",
    );
    assert_eq!(progress, ["building index: scanning table|t|t"]);
    let (result, mut session) = build.finish();
    assert_eq!(*result.unwrap_err().code(), SqlState::QUERY_CANCELED);
    assert_eq!(session.number(files), 0.0);
    assert_eq!(session.counts("btree_builds", "CREATE INDEX ON t (id)"), 1);
}

#[test]
fn an_index_needs_nothing_of_us_afterwards() {
    let mut server = Server::with(&["wal_consistency_checking = btree", "enable_seqscan = off"]);
    server.run("DROP EXTENSION pg_brisk; CREATE EXTENSION amcheck");
    server.run("ALTER DATABASE postgres SET session_preload_libraries = pg_brisk");
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 30_000)));
    let mut standby = Server::on(server.cluster.standby(&[]).unwrap());
    let mut preloaded = server.connect();
    preloaded.run("ALTER DATABASE postgres RESET ALL; CHECKPOINT");
    preloaded.run("ALTER TABLE t ADD PRIMARY KEY (id); CREATE INDEX ix ON t (k)");
    preloaded.run("BEGIN; CREATE EXTENSION pg_brisk");
    assert_eq!(preloaded.counter("btree_builds"), 2);
    preloaded.run("ROLLBACK");

    let check = |session: &mut Session| {
        assert!(session.holds("NOT EXISTS (SELECT FROM pg_settings WHERE name LIKE 'brisk.%')"));
        session.run("SELECT bt_index_check('ix', true), bt_index_check('t_pkey', true)");
        session.run("SELECT count(*), sum(id) FROM t WHERE k >= 0")
    };
    for is_changed in [false, true] {
        if is_changed {
            server.run(&format!(
                "INSERT INTO t {}; DELETE FROM t WHERE k < 300",
                rows(30_001, 35_000)
            ));
            server.run("VACUUM t");
        } else {
            // As if none of its writes had reached the disk.
            let file = server.value("pg_relation_filepath('ix')");
            server.crash(|cluster| std::fs::write(cluster.data().join(&file), "").unwrap());
        }
        amcheck(&mut server);
        let end = server.value("pg_current_wal_flush_lsn()");
        standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{end}'"));
        assert_eq!(check(&mut Session::open(&standby.cluster, "postgres")), check(&mut server));
    }
}

#[test]
fn of_two_spellings_of_a_duplicate_the_first_is_named() {
    let mut server = Server::with(&["shared_preload_libraries = pg_brisk", "brisk.eager = on"]);
    server.run("CREATE TABLE t AS SELECT unnest('{1.0, 1.00, 2}'::numeric[]) AS n");
    let error = server.fails("CREATE UNIQUE INDEX ON t (n)", SqlState::UNIQUE_VIOLATION);
    assert_eq!(error.detail(), Some("Key (n)=(1.0) is duplicated."));
}
