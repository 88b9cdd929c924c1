//! Inserts into ordinary B-trees, with the switches on and off.

use anyhow::Result;

use crate::figure::Figure;
use crate::report::{Report, Target};
use crate::server::Server;

/// `brisk.enable_batching`, `brisk.enable_prefetch` and `brisk.enable_prefetch_worker`.
type Switches = (bool, bool, bool);
const OFF: Switches = (false, false, false);
const ON: Switches = (true, true, true);

const INDEX: &str = "CREATE INDEX ON big (u)";
const KEY: &str = "ALTER TABLE big ADD PRIMARY KEY (u)";
const INSERT: &str = "INSERT INTO big SELECT * FROM staged";
const COPY: &str = "COPY big FROM 'staged'";

fn set(server: &mut Server, (batching, prefetch, worker): Switches) -> Result<()> {
    server.run(&format!(
        "LOAD 'pg_brisk'; SET brisk.enable_batching = {batching}; SET brisk.enable_prefetch = {prefetch};
         SET brisk.enable_prefetch_worker = {worker}; SET brisk.enable_btree_insert = {0}; SET brisk.enable_fkey_probe = {0}",
        batching && prefetch
    ))
}

/// The table `big`: rows of `keys`, and those that measurements have added.
struct Big {
    columns: &'static str,
    rows: usize,
    blocks: f64,
    indexes: String,
    /// Since the indexes were built.
    added: usize,
    last: usize,
}

impl Big {
    fn load(server: &mut Server, columns: &'static str, rows: usize) -> Result<Self> {
        eprintln!("    loading {rows} rows of keys");
        server.run(&format!(
            "DROP TABLE IF EXISTS big; CREATE TABLE big AS SELECT {columns} FROM workload.keys(1, {rows})"
        ))?;
        server.run("VACUUM (FREEZE, ANALYZE) big")?;
        let blocks = server.number("pg_relation_size('big') / 8192")?;
        Ok(Self { columns, rows, blocks, indexes: String::new(), added: 0, last: rows })
    }

    /// Takes out the added rows, and builds these indexes.
    fn reset(&mut self, server: &mut Server, indexes: &str) -> Result<()> {
        server.run(&format!(
            "ALTER TABLE big DROP CONSTRAINT IF EXISTS big_pkey, DROP CONSTRAINT IF EXISTS big_kind_fkey;
             DROP INDEX IF EXISTS big_n_idx, big_u_idx, big_t_idx;
             DELETE FROM big WHERE ctid >= '({},0)'",
            self.blocks
        ))?;
        server.run("VACUUM FREEZE big")?;
        (self.indexes, self.added) = (indexes.into(), 0);
        server.run(indexes)
    }

    /// Times `sql`, which adds `count` fresh rows, under each of the switches.
    fn compare<const N: usize>(
        &mut self,
        server: &mut Server,
        (sql, count, is_cold): (&str, usize, bool),
        switches: [Switches; N],
    ) -> Result<[Figure; N]> {
        eprintln!("    {count} rows, {}: {sql}", if is_cold { "cold" } else { "cached" });
        let rounds = if count < 100_000 { 2 * server.rounds + 1 } else { server.rounds };
        server.interleave(rounds, switches, |server, switches| {
            // Fresh leaves all fill up at about the same time, which no side must meet alone.
            if self.added > self.rows / 20 {
                self.reset(server, &self.indexes.clone())?;
            }
            let (first, file) = (self.last + 1, server.cluster.data().join("staged"));
            (self.last, self.added) = (self.last + count, self.added + count);
            server.run(&format!(
                "DROP TABLE IF EXISTS staged;
                 CREATE TABLE staged AS SELECT {} FROM workload.keys({first}, {});
                 COPY staged TO '{}'",
                self.columns,
                self.last,
                file.display()
            ))?;
            server.run("VACUUM FREEZE staged")?;
            if is_cold {
                server.restart_cold()?;
            } else {
                server.run(
                    "SELECT pg_prewarm(indexrelid) FROM pg_index WHERE indrelid = 'big'::regclass",
                )?;
                server.run("CHECKPOINT")?;
            }
            set(server, switches)?;
            server.seconds(sql)
        })
    }
}

pub fn cold(server: &mut Server, report: &mut Report) -> Result<()> {
    let mut big = Big::load(server, "u, n % 100 AS kind", 5 * server.rows)?;
    server.run("CREATE TABLE kinds AS SELECT generate_series(0, 99) AS kind; ALTER TABLE kinds ADD PRIMARY KEY (kind)")?;
    let foreign = format!("{KEY}; ALTER TABLE big ADD FOREIGN KEY (kind) REFERENCES kinds");
    let conflict = format!("{INSERT} ON CONFLICT DO NOTHING");
    let cases = [
        ("INSERT, non-unique index", INDEX, INSERT, 20_000, 3.0),
        ("COPY, non-unique index", INDEX, COPY, 20_000, 3.0),
        ("INSERT, primary key", KEY, INSERT, 20_000, 2.0),
        ("ON CONFLICT, primary key", KEY, &conflict, 20_000, 2.0),
        ("INSERT, primary key", KEY, INSERT, 1000, 1.7),
        ("INSERT, primary and foreign key", &foreign, INSERT, 20_000, 1.5),
        ("COPY, primary and foreign key", &foreign, COPY, 20_000, 1.5),
    ];
    for (name, indexes, sql, count, speedup) in cases {
        if big.indexes != indexes {
            big.reset(server, indexes)?;
        }
        let [off, on] = big.compare(server, (sql, count, true), [OFF, ON])?;
        let measure = format!("cold, {count} rows, {name}");
        report.add(&measure, "s", on, ("off", off), Target::Faster(speedup));
    }
    server.run("DROP TABLE big, kinds, staged")
}

pub fn cached(server: &mut Server, report: &mut Report) -> Result<()> {
    let rows = 5 * server.rows;
    let (mut big, count) = (Big::load(server, "n, u, t", rows)?, rows.div_ceil(10));
    big.reset(server, &format!("CREATE INDEX ON big (n); {INDEX}; CREATE INDEX ON big (t)"))?;
    let [off, on] = big.compare(server, (INSERT, count, false), [OFF, ON])?;
    let measure = format!("cached, {count} rows, three non-unique indexes");
    report.add(&measure, "s", on, ("off", off), Target::Faster(1.6));
    server.run("DROP TABLE big, staged")
}

pub fn grid(server: &mut Server, report: &mut Report) -> Result<()> {
    let mut big = Big::load(server, "u", 5 * server.rows)?;
    big.reset(server, INDEX)?;
    let mut rows = vec![
        ["rows", "index", "off", "prefetch alone", "sorting alone", "both", "both, no worker"]
            .map(String::from),
    ];
    for (is_cold, state) in [(true, "cold"), (false, "cached")] {
        for count in [100, 1000, 10_000, 100_000] {
            let switches =
                [OFF, (false, true, true), (true, false, false), ON, (true, true, false)];
            let [off, others @ ..] = big.compare(server, (INSERT, count, is_cold), switches)?;
            let [prefetch, sorting, both, alone] =
                others.map(|time| format!("{:.2}x", off.over(time).median));
            let off = format!("{:.1} ms", off.median * 1e3);
            rows.push([count.to_string(), state.into(), off, prefetch, sorting, both, alone]);
        }
    }
    report.add_table(&rows);
    server.run("DROP TABLE big, staged")
}
