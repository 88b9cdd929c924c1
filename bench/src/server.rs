//! The server under test.

use std::fs::{self, File};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result};
use brisk_cluster::{Cluster, run};
use postgres::Client;
use rustix::fs::{Advice, fadvise};
use walkdir::WalkDir;

use crate::figure::Figure;
use crate::workload::{Method, Workload};

const SETTINGS: [&str; 13] = [
    "shared_buffers = 2GB",
    "maintenance_work_mem = 1GB",
    "max_wal_size = 8GB",
    "checkpoint_timeout = 1h",
    "max_parallel_maintenance_workers = 1",
    "max_parallel_workers_per_gather = 0",
    "autovacuum = off",
    "jit = off",
    // The stock methods are baselines, except where a part says otherwise.
    "brisk.enable_btree_build = off",
    "brisk.enable_btree_insert = off",
    "brisk.enable_fkey_probe = off",
    "brisk.enable_stock_gin = off",
    "brisk.enable_stock_gist = off",
];

pub struct Server {
    pub client: Client,
    pub cluster: Cluster,
    pub version: String,
    pub major: i32,
    pub rows: usize,
    pub rounds: usize,
}

impl Server {
    pub fn start(rows: usize, rounds: usize) -> Result<Self> {
        eprintln!("==> starting a throw-away server");
        let cluster = Cluster::new(&SETTINGS)?;
        let mut client = cluster.connect("postgres")?;
        client.batch_execute(
            "CREATE EXTENSION btree_gist; CREATE EXTENSION pg_prewarm; CREATE EXTENSION pg_brisk",
        )?;
        client.batch_execute(include_str!("../workloads.sql"))?;
        let number: i32 =
            client.query_one("SELECT current_setting('server_version_num')::int", &[])?.get(0);
        let (major, minor) = (number / 10_000, number % 10_000);
        Ok(Self { client, cluster, version: format!("{major}.{minor}"), major, rows, rounds })
    }

    pub fn restart(&mut self) -> Result<()> {
        self.restart_around(|_| Ok(()))
    }

    /// Restarts the server with none of its tables and indexes in the kernel's cache.
    pub fn restart_cold(&mut self) -> Result<()> {
        self.restart_around(Self::drop_kernel_cache)
    }

    pub fn restart_around(&mut self, meanwhile: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        self.cluster.stop()?;
        meanwhile(self)?;
        self.cluster.start()?;
        self.client = self.cluster.connect("postgres")?;
        Ok(())
    }

    pub fn drop_kernel_cache(&self) -> Result<()> {
        for entry in WalkDir::new(self.cluster.data().join("base")) {
            let file = File::open(entry?.path())?;
            file.sync_data()?;
            fadvise(&file, 0, None, Advice::DontNeed)?;
        }
        Ok(())
    }

    pub fn run(&mut self, sql: &str) -> Result<()> {
        self.client.batch_execute(sql).with_context(|| sql.to_owned())
    }

    pub fn seconds(&mut self, sql: &str) -> Result<f64> {
        let start = Instant::now();
        self.run(sql)?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// Times a statement that writes, starting each one from the same state of WAL and disk.
    pub fn seconds_from_checkpoint(&mut self, sql: &str) -> Result<f64> {
        self.run("CHECKPOINT")?;
        self.seconds(sql)
    }

    pub fn number(&mut self, expression: &str) -> Result<f64> {
        Ok(self.client.query_one(&format!("SELECT ({expression})::float8"), &[])?.get(0))
    }

    pub fn exists(&mut self, relation: &str) -> Result<bool> {
        Ok(self.client.query_one("SELECT to_regclass($1) IS NOT NULL", &[&relation])?.get(0))
    }

    /// Makes `table` from the first `rows` rows of a workload, unless it is there.
    pub fn load(&mut self, workload: &Workload, table: &str, rows: usize) -> Result<()> {
        if !self.exists(table)? {
            eprintln!("    loading {rows} rows of {}", workload.table);
            self.run(&format!(
                "CREATE TABLE {table} AS SELECT * FROM workload.{}(1, {rows})",
                workload.table
            ))?;
            self.run(&format!("VACUUM (FREEZE, ANALYZE) {table}"))?;
        }
        Ok(())
    }

    /// Builds a workload's index afresh, and returns the seconds that took.
    pub fn build(&mut self, workload: &Workload, method: Method) -> Result<f64> {
        let (Workload { table, columns, .. }, index) = (workload, workload.index(method));
        self.load(workload, table, self.rows)?;
        self.run(&format!("DROP INDEX IF EXISTS {index}"))?;
        eprintln!("    building {table} ({columns}) with {method}");
        self.seconds_from_checkpoint(&format!(
            "CREATE INDEX {index} ON {table} USING {method} ({columns})"
        ))
    }

    /// Measures each of `subjects` in turn, `rounds` times over, and returns their figures.
    pub fn interleave<T: Copy, const N: usize>(
        &mut self,
        rounds: usize,
        subjects: [T; N],
        mut measure: impl FnMut(&mut Self, T) -> Result<f64>,
    ) -> Result<[Figure; N]> {
        let figures = self
            .interleave_all(rounds, subjects, |server, subject| Ok([measure(server, subject)?]))?;
        Ok(figures.map(|[figure]| figure))
    }

    /// The same for a measurement that gives several figures.
    pub fn interleave_all<T: Copy, const N: usize, const FIGURES: usize>(
        &mut self,
        rounds: usize,
        subjects: [T; N],
        mut measure: impl FnMut(&mut Self, T) -> Result<[f64; FIGURES]>,
    ) -> Result<[[Figure; FIGURES]; N]> {
        let mut results = [const { Vec::new() }; N];
        for _ in 0..rounds {
            for (subject, results) in subjects.into_iter().zip(&mut results) {
                results.push(measure(self, subject)?);
            }
        }
        Ok(results
            .map(|all| std::array::from_fn(|at| Figure::of(all.iter().map(|round| round[at])))))
    }

    /// What a reader needs to know of a run.
    pub fn describe(&self) -> Result<String> {
        let (cores, info) =
            (std::thread::available_parallelism()?, fs::read_to_string("/proc/cpuinfo")?);
        let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
        let start = run(Command::new("date").args(["--utc", "+%F %R"]))?;
        let (version, model) = (&self.version, model.map_or("an unnamed processor", |it| it.1));
        Ok(format!(
            "PostgreSQL {version}; {cores} cores of {model}; rounds: {}; {}",
            self.rounds,
            start.trim()
        ))
    }
}
