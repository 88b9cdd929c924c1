//! The shared store: its limit, eviction, and fills that fail.

use std::thread;

use brisk_cluster::run;

use super::{CACHE, EAGER, FILLS, Server, TOTAL, cached, load};

/// About 60% of the smallest cache.
const ROWS: usize = 85_000;

fn shares(server: &mut Server) -> Vec<f64> {
    assert!(
        server.number("SELECT sum(bytes) FROM brisk.caches")
            < server.number("pg_size_bytes(current_setting('brisk.cache_size'))")
    );
    server
        .run("SELECT valid_share FROM brisk.caches ORDER BY relation")
        .iter()
        .map(|it| it.parse().unwrap())
        .collect()
}

#[test]
fn a_table_that_is_too_large_keeps_what_it_has() {
    let mut server = cached(&[EAGER, FILLS, "brisk.cache_size = 1MB"], 3 * ROWS);
    let before = shares(&mut server);
    assert!((0.3..0.7).contains(&before[0]), "{before:?}");
    for _ in 0..3 {
        server.matches_heap(TOTAL);
    }
    assert_eq!(server.counts("cache_blocks_filled", TOTAL), 0);
    assert_eq!(shares(&mut server), before);

    server.run("ALTER SYSTEM SET brisk.cache_size = '4MB'");
    server.run("SELECT pg_reload_conf()");
    server.wait_until("current_setting('brisk.cache_size') = '4MB'");
    let mut other = server.connect();
    other.matches_heap(TOTAL);
    assert_eq!((shares(&mut server), server.blocks(TOTAL)[1]), (vec![1.0], 0));
}

#[test]
fn the_table_in_use_takes_the_room_of_an_idle_one() {
    let mut server = cached(&[EAGER, FILLS, "brisk.cache_size = 1MB"], ROWS);
    let on_other = |sql: &str| sql.replace("FROM t", "FROM u").replace("'t'", "'u'");
    load(&mut server, "u", ROWS);
    server.run(&on_other(CACHE));
    assert!(matches!(shares(&mut server)[..], [..0.9, 1.0]));

    // In turns, neither takes from the other.
    server.run(&on_other(TOTAL));
    for _ in 0..3 {
        server.matches_heap(TOTAL);
        server.matches_heap(&on_other(TOTAL));
    }
    assert!(matches!(shares(&mut server)[..], [..0.9, 1.0]));
    for _ in 0..5 {
        server.matches_heap(TOTAL);
    }
    assert!(matches!(shares(&mut server)[..], [1.0, ..0.9]));
    server.matches_heap(&on_other(TOTAL));
}

#[test]
fn a_backend_that_ends_in_mid_fill_costs_only_speed() {
    let mut server = cached(&[EAGER, FILLS], 100_000);
    let expected = server.run(TOTAL);
    for _ in 0..5 {
        let mut filler = server.connect();
        let pid = filler.value("pg_backend_pid()");
        let sql = format!(
            "DO $$ BEGIN LOOP PERFORM brisk.uncache('t'); {}; END LOOP; END $$",
            CACHE.replace("SELECT", "PERFORM")
        );
        let filling = thread::spawn(move || filler.ends_during(&sql));
        server.wait_until("SELECT valid_share < 0.9 FROM brisk.caches");
        assert_eq!(server.run(TOTAL), expected);
        server.run(&format!("SELECT pg_terminate_backend({pid})"));
        assert!(filling.join().unwrap());
        assert_eq!((server.run(TOTAL), server.blocks(TOTAL)[1]), (expected.clone(), 0));
    }
}

/// The backend may not map the gigabyte that the directory of such a cache takes.
#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn a_system_without_shared_memory_to_spare_reads_the_heap() {
    let mut server = Server::with(&["brisk.cache_size = 200GB", "brisk.enable_cache_worker = off"]);
    load(&mut server, "t", 20_000);
    let pid = server.value("pg_backend_pid()");
    let limit = format!("--as={}", 900 << 20);
    run(server.cluster.command("prlimit").args(["--pid", &pid, &limit])).unwrap();
    assert_eq!(server.number(CACHE), 0.0);
    server.matches_heap(TOTAL);
    assert_eq!(server.blocks(TOTAL)[0], 0);
    assert_eq!(server.cluster.log().matches("the pg_brisk cache cannot grow").count(), 1);
}
