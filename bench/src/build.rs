//! Build times, sizes and memory.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use postgres::Client;

use crate::report::{Report, Target};
use crate::server::Server;
use crate::workload::{METHODS, TOKENS, Workload};

const MEGABYTE: f64 = (1 << 20) as f64;

pub fn compare(server: &mut Server, report: &mut Report, workloads: &[Workload]) -> Result<()> {
    for workload in workloads {
        let [gist, brisk, btree] =
            server.interleave(server.rounds, METHODS, |server, method| {
                server.build(workload, method)
            })?;
        let speedup = if server.major >= 18 { workload.build_speedup } else { 15.0 };
        let measure = format!("build, {}", workload.table);
        report.add(&measure, "s", brisk, ("gist", gist), Target::Faster(speedup));
        report.add(&measure, "s", brisk, ("btree", btree), Target::AtMost(1.0));

        let [gist, brisk, btree] = server.interleave(1, METHODS, |server, method| {
            Ok(server.number(&format!("pg_relation_size('{}')", workload.index(method)))?
                / MEGABYTE)
        })?;
        let measure = format!("size, {}", workload.table);
        report.add(&measure, "MB", brisk, ("gist", gist), Target::None);
        report.add(&measure, "MB", brisk, ("btree", btree), Target::AtMost(1.15));
    }
    Ok(())
}

/// Ten times the rows in a sixteenth of the memory.
pub fn spill(server: &mut Server, report: &mut Report) -> Result<()> {
    server.load(&TOKENS, TOKENS.table, server.rows)?;
    server.load(&TOKENS, "many_tokens", 10 * server.rows)?;
    let subjects = [(TOKENS.table, "1GB"), ("many_tokens", "64MB")];
    let [small, large] =
        server.interleave(server.rounds, subjects, |server, (table, memory)| {
            server.run(&format!("SET maintenance_work_mem = '{memory}'"))?;
            let sql =
                format!("CREATE INDEX spilled ON {table} USING brisk_gist ({})", TOKENS.columns);
            let seconds = server.seconds_from_checkpoint(&sql)?;
            server.run("DROP INDEX spilled")?;
            Ok(seconds)
        })?;

    let peak = peak_memory(
        server,
        &format!("CREATE INDEX ON many_tokens USING brisk_gist ({})", TOKENS.columns),
    )?;

    server.run("RESET maintenance_work_mem; DROP TABLE many_tokens")?;

    report.add("build, 10x tokens in 64MB", "s", large, ("1x in 1GB", small), Target::AtMost(15.0));
    report.add(
        "memory, 10x tokens in 64MB",
        "MB",
        peak,
        ("setting + 32MB", 96.0),
        Target::AtMost(1.0),
    );
    Ok(())
}

/// The megabytes that `sql` adds at most. Watching takes a share of the processors, so it is not timed.
pub fn peak_memory(server: &mut Server, sql: &str) -> Result<f64> {
    let mut peak = 0.0_f64;
    let (mut watcher, done) = (server.cluster.connect("postgres")?, AtomicBool::new(false));
    let leader = server.number("pg_backend_pid()")? as i32;
    let idle = private_memory(&mut watcher, leader)?;
    thread::scope(|scope| {
        let watch = scope.spawn(|| {
            while !done.load(Relaxed) {
                peak = peak.max(private_memory(&mut watcher, leader)? - idle);
                thread::sleep(Duration::from_millis(5));
            }
            anyhow::Ok(())
        });
        let built = server.run(sql);
        done.store(true, Relaxed);
        built.and(watch.join().expect("the watcher does not panic"))
    })?;
    ensure!(peak > 0.0, "the build's memory could not be read from /proc");
    Ok(peak)
}

/// The megabytes that a backend and its workers hold outside shared memory.
fn private_memory(client: &mut Client, leader: i32) -> Result<f64> {
    let processes = client
        .query("SELECT pid FROM pg_stat_activity WHERE $1 IN (pid, leader_pid)", &[&leader])?;
    let pids = processes.iter().map(|process| process.get::<_, i32>(0));
    Ok(pids.filter_map(brisk_cluster::private_memory).sum::<u64>() as f64 / 1024.0)
}
