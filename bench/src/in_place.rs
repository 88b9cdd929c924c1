//! Indexes of the methods `gin` and `gist`, in a connection with the library and in one without.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::report::{Report, Target};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side, Sides};

/// How long a connection without the library may take to search our index, against its own.
const STOCK_READER: Target = Target::AtMost(1.1);

/// Each side has a table `t` of its own, in a schema that comes first on its path.
struct Trial<'a> {
    server: &'a mut Server,
    report: &'a mut Report,
    sides: Sides,
}

fn schema(side: Side) -> &'static str {
    ["stock", "ours"][side as usize]
}

impl<'a> Trial<'a> {
    fn new(server: &'a mut Server, report: &'a mut Report) -> Result<Self> {
        server.run("DROP DATABASE IF EXISTS in_place WITH (FORCE)")?;
        Locale::Libc.create_database(server, "in_place")?;
        let mut sides = Sides::connect(server, "in_place")?;
        sides.run(Side::Stock, include_str!("../workloads.sql"))?;
        sides.run(Side::Stock, "CREATE EXTENSION btree_gist; CREATE EXTENSION pg_trgm")?;
        for side in SIDES {
            let schema = schema(side);
            sides.run(
                side,
                &format!("CREATE SCHEMA {schema}; SET search_path = {schema}, public"),
            )?;
        }
        Ok(Self { server, report, sides })
    }

    /// Makes the table `source`, and `sample` with so many of its rows in no order.
    fn stage(&mut self, query: &str, sampled: usize) -> Result<()> {
        let sql = format!(
            "DROP TABLE IF EXISTS public.source, public.sample; CREATE TABLE public.source AS {query};
             CREATE TABLE public.sample AS SELECT * FROM source ORDER BY hashtid(ctid) LIMIT {sampled}"
        );
        self.sides.run(Side::Stock, &sql)?;
        self.sides.run(Side::Stock, "VACUUM (FREEZE, ANALYZE) source, sample")
    }

    /// Times `sql` on both sides, each time after `before`. It must raise this counter on ours.
    fn time(
        &mut self,
        name: &str,
        [before, sql]: [&str; 2],
        counter: &str,
        target: Target,
    ) -> Result<()> {
        let (sides, rounds) = (&mut self.sides, self.server.rounds);
        let counted = sides.counted(&[counter])?;
        let [stock, ours] = self.server.interleave(rounds, SIDES, |_, side| {
            sides.run(side, before)?;
            sides.seconds(side, sql)
        })?;
        ensure!(sides.counted(&[counter])? > counted, "{name}: {counter} did not rise");
        self.report.add(name, "s", ours, ("stock", stock), target);
        Ok(())
    }

    /// Leaves each side's `t` with the rows of `source`, and its own build of the index.
    fn build(&mut self, name: &str, (method, columns): (&str, &str), speedup: f64) -> Result<()> {
        self.sides.run_on_both("DROP TABLE IF EXISTS t; CREATE TABLE t AS TABLE source")?;
        self.sides.run_on_both("VACUUM (FREEZE, ANALYZE) t")?;
        let steps = [
            "DROP INDEX IF EXISTS ix",
            &format!("CREATE INDEX ix ON t USING {method} ({columns})"),
        ];
        let (name, counter) = (format!("{method} build, {name}"), format!("{method}_builds"));
        self.time(&name, steps, &counter, Target::Faster(speedup))
    }

    /// Times a search of `t` for each row `s` of the sample, by a connection without the library.
    fn search_as_stock(&mut self, name: &str, condition: &str) -> Result<()> {
        let (sides, rounds) = (&mut self.sides, 2 * self.server.rounds + 1);
        let [stock, ours] = self.server.interleave(rounds, SIDES, |_, side| {
            sides.seconds(Side::Stock, &searches(side, condition))
        })?;
        self.report.add(
            &format!("stock's search, {name}"),
            "s",
            ours,
            ("its own index", stock),
            STOCK_READER,
        );
        Ok(())
    }

    /// The index pages that such searches read.
    fn pages(&mut self, side: Side, condition: &str) -> Result<f64> {
        let pages = format!(
            "SELECT pg_stat_get_xact_blocks_fetched('{}.ix'::regclass)::float8",
            schema(side)
        );
        let mut transaction = self.sides.client(Side::Stock).transaction()?;
        let before: f64 = transaction.query_one(&pages, &[])?.get(0);
        transaction.batch_execute(&searches(side, condition))?;
        Ok(transaction.query_one(&pages, &[])?.get::<_, f64>(0) - before)
    }
}

fn searches(side: Side, condition: &str) -> String {
    let table = format!("{}.t", schema(side));
    format!("SELECT sum((SELECT count(*) FROM {table} t WHERE {condition})) FROM sample s")
}

pub fn gin(server: &mut Server, report: &mut Report) -> Result<()> {
    let rows = server.rows;
    let mut trial = Trial::new(server, report)?;
    trial.stage(&format!("SELECT * FROM workload.documents(1, {})", rows / 10), 2000)?;
    trial.build("jsonb", ("gin", "meta"), 3.0)?;
    trial.search_as_stock("jsonb, built", "t.meta @> jsonb_build_object('id', s.meta -> 'id')")?;
    trial.build("trigrams", ("gin", "body gin_trgm_ops"), 2.0)?;

    let one_key = "t.a @> s.a[1:1]";
    trial.stage(&format!("SELECT * FROM workload.arrays(1, {}, 10)", rows / 2), 2000)?;
    trial.build("arrays", ("gin", "a"), 4.0)?;
    trial.search_as_stock("arrays, built", one_key)?;

    let empty = "DROP TABLE t; CREATE TABLE t (LIKE source); CREATE INDEX ix ON t USING gin (a)";
    let count = rows * 3 / 20;
    let load = format!("INSERT INTO t SELECT * FROM source LIMIT {count}");
    let name = format!("gin insert, {count} arrays");
    trial.time(&name, [empty, &load], "gin_batches_merged", Target::Faster(8.0))?;
    trial.sides.run_on_both("ANALYZE t")?;
    trial.search_as_stock("arrays, inserted", one_key)?;

    // That many rows fill the list twice. The commit's wait for the disk would hide a difference.
    let sides = &mut trial.sides;
    sides.run_on_both("SET synchronous_commit = off")?;
    let arrays = sides.client(Side::Stock).query("SELECT a FROM source LIMIT 45000", &[])?;
    let [stock, ours] = trial.server.interleave_all(trial.server.rounds, SIDES, |_, side| {
        sides.run(side, "CHECKPOINT")?;
        let (client, mut times) = (sides.client(side), Vec::new());
        let insert = client.prepare("INSERT INTO t VALUES ($1)")?;
        for array in arrays.iter().map(|row| row.get::<_, Vec<i32>>(0)) {
            let start = Instant::now();
            client.execute(&insert, &[&array])?;
            times.push(start.elapsed().as_secs_f64());
        }
        Ok([1e3 * times.iter().copied().fold(0.0, f64::max), times.iter().sum()])
    })?;
    let name = "gin, single-row inserts";
    trial.report.add(
        &format!("{name}, the worst"),
        "ms",
        ours[0],
        ("stock", stock[0]),
        Target::AtMost(0.1),
    );
    trial.report.add(
        &format!("{name}, in all"),
        "s",
        ours[1],
        ("stock", stock[1]),
        Target::AtMost(1.0),
    );
    Ok(())
}

pub fn gist(server: &mut Server, report: &mut Report) -> Result<()> {
    let (rows, major) = (server.rows, server.major);
    let mut trial = Trial::new(server, report)?;
    let bookings = |count| {
        format!("SELECT room::int8 AS id, during AS span FROM workload.bookings(1, {count})")
    };
    let tokens = format!("SELECT id, block_range AS span FROM workload.tokens(1, {rows})");
    let probe = "t.id = s.id AND t.span && s.span";
    for (name, query) in [("(bigint, tstzrange)", bookings(rows)), ("(uuid, int4range)", tokens)] {
        trial.stage(&query, 20_000)?;
        trial.build(name, ("gist", "id, span"), if major >= 18 { 3.0 } else { 15.0 })?;
        let sql = format!("SELECT sum((SELECT count(*) FROM t WHERE {probe})) FROM sample s");
        trial.time(
            &format!("gist probes, {name}"),
            [&sql, &sql],
            "gist_scans",
            Target::Faster(3.0),
        )?;
        trial.search_as_stock(&format!("{name}, built"), probe)?;
    }

    trial.stage(&bookings(rows / 10), 20_000)?;
    let constraints = [
        ("EXCLUDE", "EXCLUDE USING gist (id WITH =, span WITH &&)"),
        ("WITHOUT OVERLAPS", "PRIMARY KEY (id, span WITHOUT OVERLAPS)"),
    ];
    for (name, constraint) in &constraints[..if major >= 18 { 2 } else { 1 }] {
        let empty = format!("DROP TABLE t; CREATE TABLE t (LIKE source, {constraint})");
        let steps = [&*empty, "INSERT INTO t TABLE source"];
        trial.time(&format!("inserts under {name}"), steps, "gist_inserts", Target::Faster(2.5))?;
        trial.sides.run_on_both("VACUUM ANALYZE t")?;
        trial.search_as_stock(&format!("filled under {name}"), probe)?;
    }
    Ok(())
}

pub fn shapes(server: &mut Server, report: &mut Report) -> Result<()> {
    let has_postgis =
        server.number("SELECT count(*) FROM pg_available_extensions WHERE name = 'postgis'")? > 0.0;
    // Buildings in a hundred towns of different sizes, and a few parks and lakes.
    let places = format!(
        "SELECT x, y, s FROM generate_series(1, {}) i,
         LATERAL (SELECT workload.pick(i, 1, 1 + workload.pick(i, 2, 100))) t(town),
         LATERAL (SELECT workload.pick(town, 3, 500000) + workload.pick(i, 4, 9000) + workload.pick(i, 5, 9000),
                         workload.pick(town, 6, 500000) + workload.pick(i, 7, 9000) + workload.pick(i, 8, 9000),
                         10 + 50000 / (10 + workload.pick(i, 9, 10000))) p(x, y, s)",
        server.rows / 2
    );
    let mut trial = Trial::new(server, report)?;
    let kinds = [
        ("polygon", "polygon(box(point(x, y), point(x + s, y + s)))", 4.0),
        ("PostGIS geometry", "ST_MakeEnvelope(x, y, x + s, y + s)", 1.7),
    ];
    if has_postgis {
        trial.sides.run(Side::Stock, "CREATE EXTENSION postgis SCHEMA public")?;
    }
    for &(name, shape, speedup) in &kinds[..1 + usize::from(has_postgis)] {
        trial.stage(&format!("SELECT {shape} AS shape FROM ({places}) places"), 2000)?;
        trial.build(name, ("gist", "shape"), speedup)?;
        let overlap = "t.shape && s.shape";
        let [stock, ours] = [trial.pages(Side::Stock, overlap)?, trial.pages(Side::Ours, overlap)?];
        let measure = format!("buffers for each search, {name}");
        trial.report.add(&measure, "", ours / 2000.0, ("stock", stock / 2000.0), STOCK_READER);
        trial.search_as_stock(&format!("{name}, built"), overlap)?;
    }
    Ok(())
}
