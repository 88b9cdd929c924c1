//! The filter that a hash join hands to a scan on its outer side.

use super::{EAGER, Server, cached};
use crate::server_tests::oracle::nodes;

fn server(settings: &[&str]) -> Server {
    let usual = [EAGER, "enable_mergejoin = off", "enable_nestloop = off"];
    let mut server = cached(&[&usual, settings].concat(), 40_000);
    server.run(
        "CREATE TABLE few AS SELECT nullif(i, 3) * 37 AS k, (ARRAY['paid', 'lost'])[i] AS word FROM generate_series(1, 20) i;
         CREATE TABLE other AS SELECT generate_series(0, 60)::int2 AS k; ANALYZE; UPDATE t SET amount = 37 WHERE id % 3001 = 0",
    );
    server
}

/// How many rows the scan of `t` hands on in each loop.
fn emitted(server: &mut Server, query: &str) -> f64 {
    let plan = server.explain("ANALYZE,", query);
    let scan =
        nodes(&plan).into_iter().find(|node| node["Custom Plan Provider"] == "BriskCacheScan");
    scan.unwrap()["Actual Rows"].as_f64().unwrap()
}

#[test]
fn only_rows_that_a_join_would_drop_are_dropped() {
    let mut server = server(&[]);
    for (from, is_filtered) in [
        ("t JOIN few ON k = amount", true),
        ("t JOIN few ON k = id", true),
        ("t JOIN few ON word = status", true),
        ("t RIGHT JOIN few ON k = amount", true),
        ("t WHERE amount IN (SELECT k FROM few)", true),
        ("t LEFT JOIN other ON other.k = category JOIN few ON few.k = amount", true),
        ("t LEFT JOIN few ON k = amount", false),
        ("t FULL JOIN few ON k = amount", false),
        ("t WHERE NOT EXISTS (SELECT FROM few WHERE k = amount)", false),
        ("(SELECT id, amount FROM t LIMIT 40000) t JOIN few ON k = amount", false),
    ] {
        let query = format!("SELECT count(*), sum(id) FROM {from}");
        server.matches_heap(&query);
        assert_eq!(emitted(&mut server, &query) < 12_000.0, is_filtered, "{query}");
    }
    server.run("SET brisk.enable_cache_join_filter = off");
    assert_eq!(emitted(&mut server, "SELECT count(*) FROM t JOIN few ON k = amount"), 40_000.0);
}

#[test]
fn a_volatile_output_below_the_join_is_computed_for_every_row() {
    let mut server = server(&[]);
    server.run("CREATE SEQUENCE s");
    for from in ["t", "t JOIN other ON k = category"] {
        let query = format!(
            "SELECT max(n) - min(n) FROM (SELECT amount, nextval('s') AS n FROM {from}) x JOIN few ON k = amount"
        );
        assert_ne!(server.matches_heap(&query), ["0"]);
    }
}

#[test]
fn a_join_that_is_built_again_has_a_new_filter() {
    let mut server = server(&[]);
    let query = "SELECT (SELECT sum(id) FROM t JOIN (SELECT k + i AS k FROM few OFFSET 0) s ON k = amount) FROM generate_series(1, 5) i";
    server.matches_heap(query);
    assert_eq!(server.counts("cache_join_filters", query), 5);
}

#[test]
fn a_table_that_is_shared_or_does_not_fit_loses_no_row() {
    let parallel = [
        "max_parallel_workers_per_gather = 2",
        "parallel_setup_cost = 0",
        "min_parallel_table_scan_size = 0",
    ];
    let mut server = server(&parallel);
    server.run(
        "CREATE TABLE many AS SELECT i * 9 AS k FROM generate_series(1, 9000) i; ANALYZE many",
    );
    let query = "SELECT count(*), sum(amount) FROM t JOIN many ON k = id";
    for (memory, is_shared) in [("8MB", "on"), ("8MB", "off"), ("64kB", "on"), ("64kB", "off")] {
        server.run(&format!("SET work_mem = '{memory}'; SET enable_parallel_hash = {is_shared}"));
        server.matches_heap(query);
        assert!(memory == "64kB" || emitted(&mut server, query) < 6000.0, "{is_shared}");
    }
}
