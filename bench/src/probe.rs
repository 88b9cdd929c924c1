//! Time and buffers for one iteration of a nested loop into an index.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::report::{Report, Target};
use crate::server::Server;
use crate::workload::{METHODS, Method, Query, Workload};

const NESTED_LOOP_ONLY: &str = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;
    SET LOCAL enable_memoize = off; SET LOCAL enable_material = off; SET LOCAL enable_bitmapscan = off";

/// A query's probes into one index of a table.
pub struct Probes<'a> {
    pub query: &'a Query,
    pub table: &'a str,
    pub index: &'a str,
    pub reads_heap: bool,
}

impl Probes<'_> {
    fn sql(&self) -> String {
        format!("SELECT count(*) FROM sample s JOIN {} t ON {}", self.table, self.query.condition)
    }

    /// Runs `work` while the table has no other index.
    fn alone<T>(
        &self,
        server: &mut Server,
        work: impl FnOnce(&mut Server) -> Result<T>,
    ) -> Result<T> {
        server.run(&format!(
            "BEGIN; {NESTED_LOOP_ONLY}; SET LOCAL enable_indexonlyscan = {}",
            !self.reads_heap
        ))?;
        let others = "SELECT indexname::text FROM pg_indexes WHERE tablename = $1::text AND indexname <> $2::text";
        for other in server.client.query(others, &[&self.table, &self.index])? {
            server.run(&format!("DROP INDEX {}", other.get::<_, &str>(0)))?;
        }
        let result = work(server)?;
        server.run("ROLLBACK")?;
        Ok(result)
    }

    /// Also brings the pages into the cache, and returns how many rows were found.
    pub fn buffers(&self, server: &mut Server) -> Result<(f64, f64)> {
        self.alone(server, |server| {
            let sql = format!("EXPLAIN (ANALYZE, BUFFERS, TIMING OFF, FORMAT JSON) {}", self.sql());
            let plan: Value = server.client.query_one(&sql, &[])?.get(0);
            let join = &plan[0]["Plan"]["Plans"][0];
            let scan = &join["Plans"][1];
            ensure!(
                scan["Index Name"] == self.index,
                "the plan does not probe {}: {plan}",
                self.index
            );
            let figure =
                |node: &Value, name: &str| node[name].as_f64().context("a figure in the plan");
            let buffers = figure(scan, "Shared Hit Blocks")? + figure(scan, "Shared Read Blocks")?;
            Ok((buffers / figure(scan, "Actual Loops")?, figure(join, "Actual Rows")?))
        })
    }

    fn microseconds(&self, server: &mut Server) -> Result<f64> {
        let probes = server.number("SELECT count(*) FROM sample")?;
        self.alone(server, |server| Ok(server.seconds(&self.sql())? * 1e6 / probes))
    }
}

/// Fills the table `sample` with rows of `table`, in no order, and the same ones every time.
pub fn take_sample(server: &mut Server, table: &str, query: &Query) -> Result<()> {
    server.run(&format!(
        "DROP TABLE IF EXISTS sample;
         CREATE TABLE sample AS SELECT * FROM {table} ORDER BY hashtid(ctid) LIMIT {}",
        query.probes
    ))?;
    server.run("VACUUM (FREEZE, ANALYZE) sample")
}

pub fn compare(server: &mut Server, report: &mut Report, workloads: &[Workload]) -> Result<()> {
    for workload in workloads {
        for method in METHODS {
            if !server.exists(&workload.index(method))? {
                server.build(workload, method)?;
            }
        }
        server.run("CHECKPOINT")?;
        for query in workload.queries {
            take_sample(server, workload.table, query)?;
            for reads_heap in [true, false] {
                compare_query(server, report, workload, query, reads_heap)?;
            }
        }
    }
    Ok(())
}

fn compare_query(
    server: &mut Server,
    report: &mut Report,
    workload: &Workload,
    query: &Query,
    reads_heap: bool,
) -> Result<()> {
    let indexes = METHODS.map(|method| workload.index(method));
    let probes = |method: Method| Probes {
        query,
        table: workload.table,
        index: &indexes[method as usize],
        reads_heap,
    };
    let competes = |method| method != Method::Btree || query.btree_ratio.is_some();
    let kind = if reads_heap { "probe" } else { "index-only probe" };
    eprintln!("    {kind}s of {}", query.name);

    let mut found = None;
    let [gist_buffers, brisk_buffers, _] = server.interleave(1, METHODS, |server, method| {
        let (buffers, rows) =
            if competes(method) { probes(method).buffers(server)? } else { return Ok(0.0) };
        ensure!(*found.get_or_insert(rows) == rows, "{method} finds other rows than gist");
        Ok(buffers)
    })?;
    let [gist, brisk, btree] =
        server.interleave(2 * server.rounds + 1, METHODS, |server, method| {
            if competes(method) { probes(method).microseconds(server) } else { Ok(0.0) }
        })?;

    let measure = format!("{kind}, {}", query.name);
    report.add(&measure, "µs", brisk, ("gist", gist), Target::Faster(query.speedup));
    if let Some(ratio) = query.btree_ratio {
        report.add(&measure, "µs", brisk, ("btree", btree), Target::AtMost(ratio));
    }
    if reads_heap {
        report.add(
            &format!("buffers, {}", query.name),
            "",
            brisk_buffers,
            ("gist", gist_buffers),
            Target::AtMost(1.1),
        );
    }
    Ok(())
}
