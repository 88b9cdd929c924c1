//! Scans of cached columns, against sequential scans of a table in shared buffers.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use crate::figure::Figure;
use crate::report::{Report, Target};
use crate::server::Server;

const TOTAL: &str = "SELECT count(*), sum(amount) FROM wide WHERE category < 50";
const FILTER: &str = "SELECT id, amount FROM wide WHERE category = 7 AND amount > 900";
const ALL: &str = "SELECT sum(id + amount) FROM wide";
pub const CACHE: &str = "SELECT brisk.cache('wide', ARRAY['id', 'category', 'amount'])";

fn load(server: &mut Server, rows: usize) -> Result<()> {
    eprintln!("    loading {rows} rows of wide");
    server.run(&format!(
        "DROP TABLE IF EXISTS wide; CREATE TABLE wide AS SELECT * FROM workload.wide(1, {rows})"
    ))?;
    server.run("VACUUM (FREEZE, ANALYZE) wide")?;
    server.run(&format!("SELECT pg_prewarm('wide'); {CACHE}; CHECKPOINT"))
}

/// Milliseconds from the heap and from the cache. `prepare` runs before each.
fn time(
    server: &mut Server,
    query: &str,
    mut prepare: impl FnMut(&mut Server) -> Result<()>,
) -> Result<[Figure; 2]> {
    eprintln!("    {query}");
    server.interleave(2 * server.rounds + 3, [false, true], |server, is_on| {
        prepare(server)?;
        server.run(&format!("SET brisk.enable_cache_scan = {is_on}"))?;
        let scans = "SELECT value FROM brisk.stats WHERE name = 'cache_scans'";
        let (before, seconds) = (server.number(scans)?, server.seconds(query)?);
        ensure!((server.number(scans)? > before) == is_on, "the planner did not pick the cache");
        Ok(seconds * 1e3)
    })
}

pub fn demo(server: &mut Server, report: &mut Report) -> Result<()> {
    load(server, server.rows)?;
    let [heap, cache] = time(server, TOTAL, |_| Ok(()))?;
    report.add("cached columns, total", "ms", cache, ("heap", heap), Target::Faster(10.0));
    Ok(())
}

pub fn scans(server: &mut Server, report: &mut Report) -> Result<()> {
    let rows = server.rows * 5 / 2;
    let mut add = |name: &str, [heap, cache]: [Figure; 2], target| {
        report.add(&format!("scan, {name}"), "ms", cache, ("heap", heap), target);
    };
    load(server, rows)?;
    for (name, query, speedup) in
        [("filter", FILTER, 8.0), ("total", TOTAL, 10.0), ("all", ALL, 2.0)]
    {
        add(name, time(server, query, |_| Ok(()))?, Target::Faster(speedup));
    }

    // The cache does not outlast a restart, and filling it leaves little of the table in shared buffers.
    let evict = |server: &mut Server| {
        server.restart_cold()?;
        server.run(CACHE)?;
        server.drop_kernel_cache()
    };
    add("total, heap out of memory", time(server, TOTAL, evict)?, Target::Faster(20.0));

    server.run("SELECT pg_prewarm('wide')")?;
    add("total, beside 100 updates a second", beside_updates(server)?, Target::Faster(3.0));

    load(server, rows)?;
    // These are the times until the worker has caught up.
    server.run("SET brisk.enable_cache_worker = off")?;
    server.run("UPDATE wide SET amount = amount + 1 WHERE workload.pick(id, 12, 100) = 0")?;
    for (name, query) in [("filter", FILTER), ("total", TOTAL), ("all", ALL)] {
        add(&format!("{name}, 1% updated"), time(server, query, |_| Ok(()))?, Target::Faster(1.0));
    }
    server.run("DELETE FROM wide WHERE (ctid::text::point)[1] <= 2")?;
    ensure!(server.number("SELECT valid_blocks FROM brisk.caches")? == 0.0);
    for (name, query) in [("filter", FILTER), ("total", TOTAL), ("all", ALL)] {
        add(
            &format!("{name}, no block valid"),
            time(server, query, |_| Ok(()))?,
            Target::AtMost(1.1),
        );
    }
    server.run("DROP TABLE wide; RESET brisk.enable_cache_worker")
}

fn beside_updates(server: &mut Server) -> Result<[Figure; 2]> {
    let (mut client, is_done) = (server.cluster.connect("postgres")?, AtomicBool::new(false));
    let blocks = server.number("pg_relation_size('wide') / 8192")?;
    thread::scope(|scope| {
        let updates = scope.spawn(|| {
            let start = Instant::now();
            for count in (1..).take_while(|_| !is_done.load(Relaxed)) {
                client.batch_execute(&format!(
                    "UPDATE wide SET amount = amount + 1 WHERE ctid = format('(%s,1)', workload.pick({count}, 13, {blocks}))::tid"
                ))?;
                thread::sleep((count * Duration::from_millis(10)).saturating_sub(start.elapsed()));
            }
            anyhow::Ok(())
        });
        let times = time(server, TOTAL, |_| Ok(()));
        is_done.store(true, Relaxed);
        updates.join().expect("the updater does not panic").and(times)
    })
}
