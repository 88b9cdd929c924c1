//! Recovery after the kernel's cache is lost. `make soak POWER_CUTS=1` runs these, as root.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use brisk_cluster::run;

use super::disk::Disk;
use super::{Pair, survive};
use crate::server_tests::harness::{Server, Session};
use crate::server_tests::oracle::Plan;

/// Each with the counter of its build, and a condition that all rows meet.
const INDEXES: [(&str, &str, &str); 7] = [
    ("btree (id)", "btree_builds", "id >= 0"),
    ("btree (name)", "btree_builds", "name >= ''"),
    ("hash (k)", "hash_builds", "k = ANY (ARRAY(SELECT generate_series(0, 4095)))"),
    ("gin (tags)", "gin_builds", "tags && '{0, 1, 2}'"),
    ("brisk_gin (tags)", "gin_builds", "tags && '{0, 1, 2}'"),
    ("gist (k, span)", "gist_builds", "k >= 0 AND span && '(,)'"),
    ("brisk_gist (k, span)", "gist_builds", "k >= 0 AND span && '(,)'"),
];

#[derive(Clone, Copy, PartialEq)]
enum Checkpoint {
    None,
    /// Replay then starts amid the build's records.
    During,
    After,
}

fn rows(first: u32, last: u32) -> String {
    format!(
        "SELECT id, md5(id::text) AS name, h & 4095 AS k, int4range(h / 2, h / 2 + 9) AS span, ARRAY[h & 1, h, -id] AS tags
         FROM generate_series({first}, {last}) id, hashint4(id) h"
    )
}

fn server(settings: &[&str]) -> (Server, Disk) {
    let usual = [
        "shared_preload_libraries = pg_brisk",
        "brisk.eager = on",
        "min_parallel_table_scan_size = 0",
    ];
    let cluster = Server::unwatched(&[&usual, settings].concat());
    let (disk, mut server) = (Disk::under(&cluster), Server::on(cluster));
    server.run("CREATE EXTENSION amcheck; CREATE EXTENSION btree_gist");
    (server, disk)
}

fn check(session: &mut Session, (index, _, condition): (&str, &str, &str)) {
    session.agrees(&format!("SELECT count(*), sum(id) FROM t WHERE {condition}"), &[Plan::Bitmap]);
    match index.split_once(' ').unwrap().0 {
        "hash" => {}
        "btree" => drop(session.run("SELECT bt_index_parent_check('ix', true)")),
        _ => drop(session.run("SELECT brisk.verify('ix')")),
    }
}

/// Stops the builder once it has written some pages, and lets it go on after a checkpoint.
/// Returns how far its counter has risen.
fn build_across_checkpoint(server: &mut Server, counter: &str, create: &str) -> u64 {
    let folder = server
        .cluster
        .data()
        .join("base")
        .join(server.value("SELECT oid FROM pg_database WHERE datname = 'postgres'"));
    let files = || fs::read_dir(&folder).unwrap().flatten();
    for _ in 0..20 {
        let (mut builder, old) =
            (server.connect(), BTreeSet::from_iter(files().map(|it| it.path())));
        let has_pages = || {
            files().any(|it| {
                !old.contains(&it.path()) && it.metadata().is_ok_and(|it| it.len() > 64 << 10)
            })
        };
        let pid = builder.pid();
        let signal =
            |name| run(Command::new("sh").arg("-c").arg(format!("kill -{name} {pid}"))).unwrap();
        let (is_amid, builds) = thread::scope(|scope| {
            let build = scope.spawn(|| builder.counts(counter, create));
            while !build.is_finished() && !has_pages() {}
            signal("STOP");
            // The builder may hold a lock that the checkpoint needs.
            let (over, is_over) = mpsc::channel::<()>();
            scope.spawn(move || {
                let _ = is_over.recv_timeout(Duration::from_secs(5));
                signal("CONT");
            });
            server.run("CHECKPOINT");
            let is_amid = server.holds("to_regclass('ix') IS NULL");
            drop(over);
            (is_amid, build.join().unwrap())
        });
        if is_amid {
            return builds;
        }
        server.run("DROP INDEX ix");
    }
    panic!("no checkpoint came amid: {create}");
}

fn builds_survive(settings: &[&str]) {
    let (mut server, disk) = server(settings);
    server.run(&format!("CREATE TABLE t AS {}", rows(1, 100_000)));
    for index @ (definition, counter, _) in INDEXES {
        for checkpoint in [Checkpoint::None, Checkpoint::During, Checkpoint::After] {
            server.run("CHECKPOINT");
            let create = format!("CREATE INDEX ix ON t USING {definition}");
            let builds = match checkpoint {
                Checkpoint::During => build_across_checkpoint(&mut server, counter, &create),
                _ => server.counts(counter, &create),
            };
            assert_eq!(builds, 1, "{definition}");
            if checkpoint == Checkpoint::After {
                server.run("CHECKPOINT");
            }
            server.crash(|cluster| disk.cut_power(cluster));
            check(&mut server, index);
            server.run("DROP INDEX ix");
        }

        // With minimal logging, none of this transaction's pages is in the WAL.
        server.run(&format!(
            "ALTER TABLE t RENAME TO kept;
             BEGIN; CREATE TABLE t AS {}; CREATE INDEX ix ON t USING {definition}; INSERT INTO t {}; COMMIT",
            rows(1, 40_000),
            rows(40_001, 80_000)
        ));
        server.crash(|cluster| disk.cut_power(cluster));
        assert_eq!(server.value("SELECT count(*) FROM t"), "80000");
        check(&mut server, index);
        server.run("DROP TABLE t; ALTER TABLE kept RENAME TO t");
    }
}

#[test]
fn builds_survive_with_a_full_log() {
    builds_survive(&[]);
}

#[test]
fn builds_survive_with_minimal_logging() {
    builds_survive(&["wal_level = minimal", "max_wal_senders = 0", "wal_skip_threshold = 0"]);
}

#[test]
fn unlogged_indexes_start_again_from_their_empty_forks() {
    let (mut server, disk) = server(&[]);
    for index @ (definition, ..) in INDEXES {
        for last in ["", "CHECKPOINT"] {
            server.run(&format!(
                "CREATE UNLOGGED TABLE t AS {}; CREATE INDEX ix ON t USING {definition}",
                rows(1, 5000)
            ));
            server.run(last);
            server.crash(|cluster| disk.cut_power(cluster));
            server.run(&format!("INSERT INTO t {}", rows(1, 3000)));
            assert_eq!(server.value("SELECT count(*) FROM t"), "3000");
            check(&mut server, index);
            server.run("DROP TABLE t");
        }
    }
}

fn survive_power_cuts(pair: &Pair) {
    let [primary, standby] = [&pair.primary, &pair.standby].map(Disk::under);
    survive(pair, |victim, _| {
        victim.stop_immediately().unwrap();
        if victim.home() == pair.primary.home() { &primary } else { &standby }.cut_power(victim);
        victim.start().unwrap();
    });
}

#[test]
fn no_acknowledged_row_is_lost() {
    survive_power_cuts(&Pair::new(false));
}

#[test]
fn none_is_lost_from_stock_indexes() {
    survive_power_cuts(&Pair::new(true));
}
