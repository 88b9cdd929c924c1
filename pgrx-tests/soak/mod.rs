//! All five features at once, on a primary and a standby whose processes are killed at random.
//! `make soak` runs it for longer.

mod actors;
#[cfg(feature = "power_cuts")]
mod disk;
#[cfg(feature = "power_cuts")]
mod power;

use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use brisk_cluster::{Cluster, number, private_memory, run};

use self::actors::{Actor, Crew, TABLES};
use super::harness::{Server, Session, seed};
use super::oracle::Plan;

const SETTINGS: [&str; 12] = [
    "wal_consistency_checking = 'btree, gin, gist'",
    "wal_keep_size = 0",
    "max_wal_size = 256MB",
    "shared_buffers = 4MB",
    "maintenance_work_mem = 2MB",
    "brisk.batch_mem = 256kB",
    "brisk.cache_size = 1MB",
    "brisk.log_counters = on",
    "deadlock_timeout = 50ms",
    "max_standby_streaming_delay = 200ms",
    "wal_retrieve_retry_interval = 50ms",
    "log_min_error_statement = panic",
];

struct Pair {
    primary: Cluster,
    standby: Cluster,
    /// Whether the indexes have the stock methods. The database then lacks the extension, only half of the
    /// primary's connections have the library, and none of the standby's.
    is_stock: bool,
    /// How much of each log has been searched for alarms.
    seen: [AtomicU64; 2],
}

/// Waits for the server to come out of its recovery.
fn reconnect(cluster: &Cluster) -> Session {
    let start = Instant::now();
    while cluster.connect("postgres").is_err() {
        let is_running = cluster.data().join("postmaster.pid").exists();
        assert!(
            is_running && start.elapsed() < Duration::from_secs(120),
            "no recovery:\n{}",
            tail(cluster)
        );
        thread::sleep(Duration::from_millis(20));
    }
    Session::open(cluster, "postgres")
}

fn tail(cluster: &Cluster) -> String {
    let log = cluster.log();
    Vec::from_iter(log.lines().rev().take(15)).join("\n")
}

/// Kills one process of the server, whose postmaster then ends the others and starts a recovery.
fn kill(cluster: &Cluster, random: &mut fastrand::Rng) {
    let (logged, start) = (cluster.log_length(), Instant::now());
    let has_crashed = || cluster.log_from(logged).contains("all server processes terminated");
    // A process may have ended since it was listed.
    while !has_crashed() {
        assert!(start.elapsed() < Duration::from_secs(120), "no crash:\n{}", tail(cluster));
        let Ok(mut client) = cluster.connect("postgres") else { continue };
        let list = "SELECT pid FROM pg_stat_activity WHERE backend_type <> 'startup' AND pid <> pg_backend_pid()";
        let Ok(processes) = client.query(list, &[]) else { continue };
        let pid: i32 = random.choice(processes).expect("a server has processes").get(0);
        let _ = run(Command::new("sh").arg("-c").arg(format!("kill -9 {pid}")));
        let killed = Instant::now();
        while !has_crashed() && killed.elapsed() < Duration::from_secs(7) {
            thread::sleep(Duration::from_millis(20));
        }
    }
}

/// Asserts that each row that a sequential scan finds is found through each index, and in the cache.
fn check_indexes(session: &mut Session, has_extension: bool) {
    let others = match session.major() {
        _ if has_extension => "ELSE brisk.verify(c.oid)",
        18.. => "WHEN 'gin' THEN gin_index_check(c.oid)",
        _ => "",
    };
    session.run(&format!(
        "SELECT CASE amname WHEN 'btree' THEN bt_index_check(c.oid, true) {others} END
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
         WHERE indrelid IN ('t'::regclass, 'u'::regclass) AND indisvalid",
    ));
    for table in TABLES {
        let orphans =
            format!("SELECT id FROM {table} WHERE parent NOT IN (SELECT id FROM parents)");
        assert_eq!(session.run(&orphans), [""; 0], "orphans in {table}");
        let total = format!("SELECT count(*), sum(id * version), max(k) FROM {table}");
        session.run("SET brisk.enable_cache_scan = off");
        for condition in ["id >= 0", "k >= 0", "tags && '{0, 1, 2, 3, 4}'"] {
            session.agrees(&format!("{total} WHERE {condition}"), &[Plan::Bitmap]);
        }
        let from_heap = session.run(&total);
        session.run("RESET brisk.enable_cache_scan; SET brisk.eager = on");
        assert_eq!([session.run(&total), session.run(&total)], [(); 2].map(|()| from_heap.clone()));
    }
}

impl Pair {
    fn new(is_stock: bool) -> Self {
        let preload = (!is_stock).then_some("shared_preload_libraries = pg_brisk");
        let primary = Server::unwatched(&Vec::from_iter(SETTINGS.into_iter().chain(preload)));
        let (mut session, schema) = (reconnect(&primary), include_str!("schema.sql"));
        if is_stock {
            session.run("CREATE EXTENSION btree_gist");
            session.run(&schema.replace("USING brisk_", "USING ").replacen(
                "limit = 64",
                "limit = 1024",
                1,
            ));
            session.run("DROP EXTENSION pg_brisk");
        } else {
            session.run(schema);
        }
        session.run("SELECT pg_create_physical_replication_slot('standby', true); CHECKPOINT");
        Self {
            standby: primary.standby(&["primary_slot_name = standby"]).unwrap(),
            primary,
            is_stock,
            seen: Default::default(),
        }
    }

    fn check(&self, crew: &mut Crew) {
        let (mut primary, mut standby) = (reconnect(&self.primary), reconnect(&self.standby));
        primary.wait_until(
            "SELECT count(*) = 0 FROM pg_stat_activity WHERE application_name = 'actor'",
        );
        crew.settle(&mut primary);
        // The commit sends on whatever was logged before it.
        let position =
            primary.value("SELECT pg_current_wal_insert_lsn() FROM pg_current_xact_id()");
        primary.run("SELECT pg_switch_wal()");
        check_indexes(&mut primary, !self.is_stock);
        if self.is_stock {
            primary.run("BEGIN; CREATE EXTENSION pg_brisk");
            check_indexes(&mut primary, true);
            primary.run("ROLLBACK");
        }
        standby.wait_until(&format!("pg_last_wal_replay_lsn() >= '{position}'"));
        // The primary's scans and its mergers go on logging, and replay may cancel a query.
        standby.run("SELECT pg_wal_replay_pause()");
        standby.wait_until("pg_get_wal_replay_pause_state() = 'paused'");
        crew.settle(&mut standby);
        check_indexes(&mut standby, !self.is_stock);
        standby.run("SELECT pg_wal_replay_resume()");
    }

    /// Looks at what has been logged since the last time.
    fn assert_no_alarm(&self) {
        for (cluster, seen) in [&self.primary, &self.standby].into_iter().zip(&self.seen) {
            let log = cluster.log_from(seen.swap(cluster.log_length(), Relaxed));
            let is_alarm = |line: &&str| {
                ["PANIC", "TRAP", "inconsistent page", "WARNING"]
                    .iter()
                    .any(|word| line.contains(word))
                    && !line.contains("no transaction in progress")
                    // A connection may end just as it is picked for a cancel.
                    && !line.contains("is not a PostgreSQL")
                    || line.contains("terminated by signal") && !line.contains("signal 9")
            };
            assert_eq!(log.lines().find(is_alarm), None);
        }
    }
}

#[test]
fn no_acknowledged_row_is_lost_to_kills() {
    survive(&Pair::new(false), kill);
}

#[test]
fn stock_indexes_serve_connections_with_and_without_the_library() {
    let pair = Pair::new(true);
    let mut crew = survive(&pair, kill);
    // Only a connection that ends in peace logs its counters.
    let paths = ["gist_inserts", "gist_scans", "gin_rows_listed", "gin_scans"];
    let start = Instant::now();
    while let Some(path) = paths.iter().find(|it| !pair.primary.log().contains(&format!(" {it}=")))
    {
        assert!(start.elapsed() < Duration::from_secs(120), "{path} never rose");
        crew.work(&pair, |_| thread::sleep(Duration::from_secs(1)));
        pair.check(&mut crew);
    }
    assert!(!pair.standby.log().contains("pg_brisk counters"));
}

fn survive(pair: &Pair, kill: impl Fn(&Cluster, &mut fastrand::Rng)) -> Crew {
    let mut random = fastrand::Rng::with_seed(seed());
    let (mut crew, kills) = (Crew::new(&mut random), number("KILLS", 4_u64).unwrap());
    for number in 1..=kills {
        let victim = if number % 4 == 0 { &pair.standby } else { &pair.primary };
        let pause = Duration::from_millis(random.u64(200..2000));
        crew.work(pair, |_| {
            thread::sleep(pause);
            kill(victim, &mut random);
        });
        pair.check(&mut crew);
        pair.assert_no_alarm();
        eprintln!("kill {number} of {kills}: {}", crew.summary());
    }
    assert!(crew.actors.iter().all(Actor::has_worked), "{}", crew.summary());
    crew
}

/// A kill would hide a leak, so here the same connections work throughout.
#[test]
#[cfg_attr(feature = "sanitized", ignore = "it measures memory")]
fn memory_stays_flat() {
    let (pair, mut random) = (Pair::new(false), fastrand::Rng::with_seed(seed()));
    let (mut crew, mut lows) = (Crew::new(&mut random), Vec::new());
    let quarter = Duration::from_millis(number("KILLS", 4_u64).unwrap().max(8) * 400);
    crew.work(&pair, |actors| {
        let mut watcher = reconnect(&pair.primary);
        let list = "SELECT pid FROM pg_stat_activity WHERE application_name = 'actor' AND leader_pid IS NULL";
        watcher.wait_until(&format!("SELECT count(*) = {} FROM ({list}) actors", actors - 1));
        let processes = watcher.run(list);
        for _ in 0..4 {
            // The lowest figure is what no statement gave back.
            let sample = |_| {
                thread::sleep(quarter / 50);
                processes.iter().map(|pid| private_memory(pid).unwrap()).sum::<u64>()
            };
            lows.push((0..50).map(sample).min().unwrap());
        }
    });
    pair.check(&mut crew);
    pair.assert_no_alarm();
    eprintln!("private kB of all connections, by quarter: {lows:?}; {}", crew.summary());
    assert!(lows[3] < lows[1] + 12 * 1024, "{lows:?}");

    pair.primary.stop().unwrap();
    let log = pair.primary.log();
    for path in [
        "gist_inserts",
        "gist_scans",
        "rows_batched",
        "gin_scans",
        "cache_scans",
        "btree_builds",
        "btree_inserts",
        "foreign_keys_probed",
    ] {
        assert!(log.contains(&format!(" {path}=")), "{path} never rose");
    }
}
