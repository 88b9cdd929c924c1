//! Other extensions that take the same hooks, or that move tables about. Each test runs with them loaded
//! before us and after us.

#[cfg(feature = "neighbours")]
mod packages;

use super::super::oracle::Plan;
use super::{Server, Session};

const SCHEMA: &str = "
    CREATE EXTENSION amcheck; CREATE EXTENSION pg_stat_statements;
    CREATE TABLE shops (id int PRIMARY KEY); INSERT INTO shops SELECT generate_series(0, 49);
    CREATE TABLE sales (id int PRIMARY KEY, shop int REFERENCES shops, cents int, tags int[], during int4range);
    CREATE FUNCTION more(first int, last int) RETURNS SETOF sales LANGUAGE sql IMMUTABLE AS
        'SELECT i, i % 50, i * 7919 % 10007, ARRAY[i % 9], int4range(i, i + 2) FROM generate_series(first, last) i';
    INSERT INTO sales SELECT * FROM more(1, 5000)";
const INDEXES: &str = "CREATE INDEX ON sales (cents); CREATE INDEX ON sales USING gin (tags); CREATE INDEX ON sales USING gist (during)";
const LOAD: &str = "INSERT INTO sales SELECT * FROM more(5001, 15000)";
const TOTAL: &str = "SELECT sum(cents) FROM sales WHERE shop < 40";

/// Checks the B-trees and the other indexes of a table or of its partitions.
fn verify(session: &mut Session, table: &str) {
    let verified = session.run(&format!(
        "SELECT CASE amname WHEN 'btree' THEN bt_index_check(indexrelid, true) ELSE brisk.verify(indexrelid) END
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
         WHERE relkind = 'i' AND coalesce(pg_partition_root(indrelid), indrelid) = '{table}'::regclass"
    ));
    assert!(!verified.is_empty());
}

/// The cache must serve it, and agree with the heap.
fn check_total(session: &mut Session) {
    session.run("VACUUM ANALYZE sales");
    session.run("SELECT brisk.cache('sales', '{shop, cents}')");
    assert!(session.counts("cache_blocks_served", TOTAL) > 0);
    let from_heap = format!("BEGIN; SET LOCAL brisk.enable_cache_scan = off; {TOTAL}; COMMIT");
    assert_eq!(session.run(TOTAL), session.run(&from_heap));
}

/// Runs the work of each of our parts, sees that it was ours, and then has `check` look at the neighbours.
fn beside(libraries: &str, settings: &[&str], check: impl Fn(&mut Server)) {
    let usual = "pg_stat_statements, auto_explain";
    for order in [format!("pg_brisk, {usual}{libraries}"), format!("{usual}{libraries}, pg_brisk")]
    {
        let own = [
            &format!("shared_preload_libraries = '{order}'"),
            "pg_stat_statements.track = all",
            "auto_explain.log_min_duration = 0",
            "auto_explain.log_analyze = on",
        ];
        let mut server = Server::with(&[&own, settings].concat());
        server.run(SCHEMA);
        server.run(INDEXES);
        server.run(LOAD);
        for (counter, least) in [
            ("btree_builds", 1),
            ("gin_builds", 1),
            ("gist_builds", 1),
            ("rows_batched", 9900),
            ("foreign_keys_remembered", 14_000),
        ] {
            assert!(server.counter(counter) >= least, "{counter} under {order}");
        }
        server.run("COPY (SELECT * FROM more(15001, 16000)) TO PROGRAM 'cat >rows'");
        assert!(server.counts("rows_batched", "COPY sales FROM 'rows'") > 900);
        verify(&mut server, "sales");
        server.agrees(
            "SELECT id FROM sales WHERE tags @> '{3}' AND during && '[4000, 6000)'",
            &[Plan::Bitmap],
        );
        check_total(&mut server);
        check(&mut server);
    }
}

#[test]
fn statements_are_measured_and_explained_whole() {
    beside("", &[], |server| {
        // The batches' log counts as the statement's: there is a record for each row and each entry.
        let measured = "SELECT rows, wal_records > 4 * 10000 FROM pg_stat_statements
                        WHERE query ~ '^INSERT INTO sales' AND toplevel";
        assert_eq!(server.run(measured), ["15000|t"]);
        let log = server.cluster.log();
        let plan = log.split_once(&format!("Query Text: {LOAD}")).unwrap().1;
        assert!(plan.lines().nth(2).unwrap().contains("rows=10000"), "{plan:.500}");
        assert!(log.contains("Custom Scan (Brisk"));
    });
}

#[cfg(feature = "postgis")]
#[test]
fn postgis_finds_its_index() {
    beside(", postgis-3", &[], |server| {
        server.run(
            "CREATE EXTENSION postgis;
             CREATE TABLE places AS SELECT i, ST_Point(i % 97, i % 89) g FROM generate_series(1, 9000) i",
        );
        assert_eq!(server.counts("gist_builds", "CREATE INDEX ON places USING gist (g)"), 1);
        let near = "SELECT i FROM places WHERE ST_DWithin(g, ST_Point(5, 5), 3)";
        assert!(!server.agrees(near, &[Plan::Bitmap]).is_empty());
    });
}
