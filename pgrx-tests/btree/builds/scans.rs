//! The scan of a build finds the rows that core's does.

use postgres::error::SqlState;

use super::{builder, builds_like_core};
use crate::server_tests::btree::rows;

#[test]
fn tables_with_a_history() {
    let mut server = builder(&[]);
    server.run(
        "CREATE TABLE t (id int, k int, gone int) WITH (fillfactor = 50);
         INSERT INTO t SELECT i, i % 50, 0 FROM generate_series(1, 8000) i",
    );
    let mut old = server.connect();
    for workers in [0, 2] {
        server.run(&format!("ALTER TABLE t SET (parallel_workers = {workers})"));
        server.run("VACUUM FREEZE t");
        let some = |share| format!("random() < {share} AND id < 4000");
        server.run("BEGIN; INSERT INTO t SELECT * FROM t LIMIT 500; ROLLBACK");
        server.run(&format!("UPDATE t SET k = k + 1 WHERE {}", some(0.1)));
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT");
        // Chains of versions, and dead rows whose key a live row has again.
        let churn = format!(
            "UPDATE t SET k = k + 1 WHERE {};
             WITH d AS (DELETE FROM t WHERE {} RETURNING *) INSERT INTO t TABLE d",
            some(0.3),
            some(0.2)
        );
        server.run(&churn);
        server.run(&format!("ALTER TABLE t ADD c{workers} int DEFAULT 7, DROP IF EXISTS gone"));
        for start in ["SELECT", &format!("BEGIN; {churn}")] {
            server.run(start);
            for definition in
                ["UNIQUE INDEX ix ON t (id)", &format!("INDEX ix ON t (c{workers}, k)")]
            {
                let before = server.counter("build_rows_by_page");
                assert!(builds_like_core(&mut server, &format!("CREATE {definition}")));
                assert_eq!(server.counter("build_rows_by_page") - before, 8000);
            }
        }
        assert!(
            server.holds("SELECT indcheckxmin FROM pg_index WHERE indexrelid = 'ix'::regclass")
        );
        server.run("COMMIT; DROP INDEX ix");
        old.run("COMMIT");
    }
}

#[test]
fn a_scan_by_page_counts_rows_as_core_does() {
    let mut server = builder(&["autovacuum = off"]);
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 3000)));
    server.run("DELETE FROM t WHERE id % 100 = 0");
    let [stock, ours] = ["off", "on"].map(|switch| {
        server.run("SELECT pg_stat_force_next_flush()");
        server.run(&format!("BEGIN; SET LOCAL brisk.enable_btree_build = {switch}"));
        server.run("SET LOCAL max_parallel_maintenance_workers = 0");
        let by_page = server.counts("build_rows_by_page", "CREATE INDEX ON t (k)");
        let figures = server.run(
            "SELECT seq_scan, seq_tup_read, reltuples
             FROM pg_stat_xact_user_tables JOIN pg_class ON oid = relid WHERE oid = 't'::regclass",
        );
        server.run("ROLLBACK");
        (by_page > 2800, figures)
    });
    assert_eq!((stock.0, ours.0, ours.1), (false, true, stock.1));
}

#[test]
fn predicates_and_expressions_of_every_shape() {
    let mut server = builder(&["max_parallel_maintenance_workers = 0"]);
    server.run(
        "CREATE TYPE state AS ENUM ('new', 'open'); CREATE DOMAIN code AS varchar;
         CREATE TABLE t (gone int8, b bool, s state, c code, n numeric, long text, i int);
         ALTER TABLE t ALTER long SET STORAGE EXTERNAL;
         INSERT INTO t SELECT i, nullif(i % 3, 2) = 0, (enum_range(NULL::state))[i % 3], nullif('c' || i % 5, 'c4'),
                              i % 4 / 2.0, repeat('x', CASE i % 100 WHEN 0 THEN 9000 ELSE i % 200 END), i
         FROM generate_series(1, 3000) i;
         ALTER TABLE t DROP gone, ADD late int DEFAULT 7; UPDATE t SET late = nullif(i % 9, 0) WHERE i > 2000",
    );
    let predicates = [
        "b",
        "NOT b",
        "b IS NULL",
        "b IS NOT TRUE",
        "s = 'open' AND c IS NOT NULL",
        "'c1' = c",
        "c <> 'c1' AND b",
        "n >= 1",
        "i % 50 = 0",
        "i > 7 AND 100 / (i - 7) > 1",
        "late = 7",
        "late IS NULL",
        "long = repeat('x', 9000)",
        "c IN ('c0', 'c2')",
        "t IS NOT NULL",
        "i = NULL",
    ];
    for predicate in predicates {
        let before = server.counter("build_rows_by_page");
        assert!(builds_like_core(
            &mut server,
            &format!("CREATE INDEX ix ON t (i, late) WHERE {predicate}")
        ));
        assert_eq!(server.counter("build_rows_by_page") - before, 3000);
    }
    for columns in ["length(long), upper(c), late", "(t IS NULL), (late + i)"] {
        assert!(builds_like_core(
            &mut server,
            &format!("CREATE INDEX ix ON t ({columns}) WHERE b OR i < 9")
        ));
    }
    server.fails("CREATE INDEX ON t (i) WHERE 100 / (i - 7) > 1", SqlState::DIVISION_BY_ZERO);
    server.run(
        "CREATE ROLE owner; GRANT ALL ON SCHEMA public TO owner; ALTER TABLE t OWNER TO owner",
    );
    server.run("DROP INDEX ix; REVOKE EXECUTE ON FUNCTION int4ge FROM public");
    server.fails("CREATE INDEX ON t (i) WHERE i >= 5", SqlState::INSUFFICIENT_PRIVILEGE);
}
