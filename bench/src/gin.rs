//! `brisk_gin` against `gin`.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::report::{Report, Target};
use crate::server::Server;

const METHODS: [&str; 2] = ["gin", "brisk_gin"];
const MEGABYTE: f64 = (1 << 20) as f64;

#[derive(Clone, Copy)]
struct Data {
    name: &'static str,
    /// The usual rows are divided by this.
    share: usize,
    /// A workload function, and its arguments after the range of rows.
    source: (&'static str, &'static str),
    column: &'static str,
    opclass: &'static str,
}

const SHORT: Data =
    Data { name: "short arrays", share: 2, source: ("arrays", ", 10"), column: "a", opclass: "" };
const LONG: Data = Data { name: "long arrays", share: 200, source: ("arrays", ", 1000"), ..SHORT };
const WORDS: Data =
    Data { name: "words", share: 10, source: ("documents", ""), column: "words", opclass: "" };
const TRIGRAMS: Data = Data { name: "trigrams", column: "body", opclass: "gin_trgm_ops", ..WORDS };
const JSONB: Data = Data { name: "jsonb", column: "meta", ..WORDS };

impl Data {
    /// The table that holds the workload's first rows, or as many after those.
    fn table(self, server: &mut Server, part: usize) -> Result<String> {
        let ((function, arguments), rows) = (self.source, server.rows.div_ceil(self.share));
        let table = format!("{function}_{}_{part}", self.share);
        if !server.exists(&table)? {
            eprintln!("    loading {rows} rows of {function}");
            let range = format!("{}, {}", part * rows + 1, (part + 1) * rows);
            server.run(&format!(
                "CREATE TABLE {table} AS SELECT * FROM workload.{function}({range}{arguments})"
            ))?;
            server.run(&format!("VACUUM (FREEZE, ANALYZE) {table}"))?;
        }
        Ok(table)
    }

    fn index(self, method: &str, table: &str) -> String {
        format!(
            "CREATE INDEX {method} ON {table} USING {method} ({} {})",
            self.column, self.opclass
        )
    }

    /// Makes the table `for_METHOD` with an index called as the method, empty or with the first rows.
    fn prepare(self, server: &mut Server, method: &str, is_full: bool) -> Result<()> {
        let (first, column) = (self.table(server, 0)?, self.column);
        server.run(&format!(
            "DROP TABLE IF EXISTS for_{method}; CREATE TABLE for_{method} AS SELECT {column} FROM {first} WHERE {is_full}; {}",
            self.index(method, &format!("for_{method}"))
        ))?;
        server.run(&format!("VACUUM (FREEZE, ANALYZE) for_{method}"))
    }

    /// Inserts rows and merges what is left pending. Returns seconds, and the megabytes of the WAL
    /// and of the index.
    fn insert(self, server: &mut Server, method: &str, is_full: bool) -> Result<[f64; 3]> {
        let rows = self.table(server, is_full.into())?;
        self.prepare(server, method, is_full)?;
        eprintln!("    inserting {} with {method}", self.name);
        let wal = "pg_current_wal_insert_lsn() - '0/0'";
        let before = server.number(wal)?;
        let sql = format!(
            "INSERT INTO for_{method} SELECT {} FROM {rows}; {}",
            self.column,
            flush(method)
        );
        let seconds = server.seconds_from_checkpoint(&sql)?;
        Ok([seconds, (server.number(wal)? - before) / MEGABYTE, size(server, method)?])
    }
}

fn flush(method: &str) -> &'static str {
    if method == "gin" {
        "SELECT gin_clean_pending_list('gin')"
    } else {
        "SELECT brisk.flush('brisk_gin')"
    }
}

fn size(server: &mut Server, index: &str) -> Result<f64> {
    Ok(server.number(&format!("pg_relation_size('{index}')"))? / MEGABYTE)
}

fn clean_up(server: &mut Server) -> Result<()> {
    server.run("DROP TABLE IF EXISTS for_gin, for_brisk_gin")
}

pub fn builds(server: &mut Server, report: &mut Report) -> Result<()> {
    server.run("CREATE EXTENSION IF NOT EXISTS pg_trgm; SELECT brisk.mirror()")?;
    for (data, speedup) in [(SHORT, 3.0), (LONG, 3.0), (WORDS, 2.0), (TRIGRAMS, 2.0), (JSONB, 2.0)]
    {
        let table = data.table(server, 0)?;
        let [stock, ours] = server.interleave_all(server.rounds, METHODS, |server, method| {
            eprintln!("    building {} with {method}", data.name);
            let figures = [
                server.seconds_from_checkpoint(&data.index(method, &table))?,
                size(server, method)?,
            ];
            server.run(&format!("DROP INDEX {method}"))?;
            Ok(figures)
        })?;
        report.add(
            &format!("build, {}", data.name),
            "s",
            ours[0],
            ("gin", stock[0]),
            Target::Faster(speedup),
        );
        report.add(
            &format!("size, {}", data.name),
            "MB",
            ours[1],
            ("gin", stock[1]),
            Target::AtMost(1.1),
        );
    }
    Ok(())
}

pub fn demo(server: &mut Server, report: &mut Report) -> Result<()> {
    let data = Data { share: 5, ..SHORT };
    let [stock, ours] = server.interleave_all(server.rounds, METHODS, |server, method| {
        data.insert(server, method, false)
    })?;
    report.add("insert of arrays", "s", ours[0], ("gin", stock[0]), Target::Faster(8.0));
    report.add("its WAL", "MB", ours[1], ("gin", stock[1]), Target::AtMost(0.125));
    clean_up(server)
}

pub fn inserts(server: &mut Server, report: &mut Report) -> Result<()> {
    for (data, is_full) in
        [SHORT, LONG, WORDS].into_iter().flat_map(|data| [(data, false), (data, true)])
    {
        let subjects = [("gin", "64MB"), ("brisk_gin", "1MB"), ("brisk_gin", "64MB")];
        let [stock, small, ours] =
            server.interleave_all(server.rounds, subjects, |server, (method, memory)| {
                server.run(&format!("SET brisk.batch_mem = '{memory}'"))?;
                data.insert(server, method, is_full)
            })?;
        let name = format!("{}, {} index", data.name, if is_full { "full" } else { "empty" });
        let targets = match data.column {
            "a" => [Target::Faster(8.0), Target::Faster(4.0), Target::AtMost(0.125)],
            _ => [Target::Faster(3.5), Target::None, Target::None],
        };
        report.add(&format!("insert, {name}"), "s", ours[0], ("gin", stock[0]), targets[0]);
        report.add(&format!("insert in 1MB, {name}"), "s", small[0], ("gin", stock[0]), targets[1]);
        report.add(&format!("WAL, {name}"), "MB", ours[1], ("gin", stock[1]), targets[2]);
        report.add(&format!("size, {name}"), "MB", ours[2], ("gin", stock[2]), Target::AtMost(1.1));
        let [stock, merged] =
            server.interleave(2 * server.rounds + 1, METHODS, |server, method| {
                search(server, data, method)
            })?;
        report.add(&format!("search, {name}"), "µs", merged, ("gin", stock), Target::AtMost(1.1));

        if !is_full && data.column == "a" {
            let rows = data.table(server, 0)?;
            let [reload] = server.interleave(server.rounds, ["gin"], |server, method| {
                server.run("DROP TABLE for_gin; CREATE TABLE for_gin (a int[])")?;
                server.seconds_from_checkpoint(&format!(
                    "INSERT INTO for_gin TABLE {rows}; {}",
                    data.index(method, "for_gin")
                ))
            })?;
            report.add(
                &format!("insert, {name}"),
                "s",
                ours[0],
                ("load, then build", reload),
                Target::Faster(1.0),
            );
        }
    }
    clean_up(server)
}

/// Microseconds for each iteration of a nested loop that searches for one key.
fn search(server: &mut Server, data: Data, method: &str) -> Result<f64> {
    const SEARCHES: usize = 1000;
    let condition = match data.column {
        "a" => "a @> ARRAY[workload.pick(i, 11, 100000)::int]",
        _ => "words @@ ('w' || left(md5((100 + workload.pick(i, 11, 20000))::text), 6))::tsquery",
    };
    let scans = server.number("SELECT value FROM brisk.stats WHERE name = 'gin_scans'")?;
    let seconds = server.seconds(&format!(
        "SET LOCAL enable_seqscan = off;
         SELECT sum((SELECT count(*) FROM for_{method} WHERE {condition})) FROM generate_series(1, {SEARCHES}) i"
    ))?;
    let scans = server.number("SELECT value FROM brisk.stats WHERE name = 'gin_scans'")? - scans;
    ensure!(method == "gin" || scans == SEARCHES as f64, "the searches do not use the index");
    Ok(seconds * 1e6 / SEARCHES as f64)
}

/// The seconds that each row takes, for each method. They take turns, and so meet the same noise.
fn insert_singly(server: &mut Server, arrays: &[Vec<i32>]) -> Result<[Vec<f64>; 2]> {
    let [stock, ours] = METHODS
        .map(|method| server.client.prepare(&format!("INSERT INTO for_{method} VALUES ($1)")));
    let (inserts, mut times) = ([stock?, ours?], [vec![], vec![]]);
    for array in arrays {
        for (insert, times) in inserts.iter().zip(&mut times) {
            let start = Instant::now();
            server.client.execute(insert, &[array])?;
            times.push(start.elapsed().as_secs_f64());
        }
    }
    Ok(times)
}

/// Single-row inserts, and searches while their rows are pending.
pub fn small(server: &mut Server, report: &mut Report) -> Result<()> {
    let rows = SHORT.table(server, 1)?;
    let arrays = server.client.query(&format!("SELECT a FROM {rows} LIMIT 30000"), &[])?;
    let arrays: Vec<Vec<i32>> = arrays.iter().map(|row| row.get(0)).collect();
    // 20,000 rows just fit a list that starts empty, so only a head start shows a merge.
    let third = arrays.len() / 3;
    let cases = [
        ("empty index and list", false, &arrays[..0]),
        ("empty index", false, &arrays[..third]),
        ("full index", true, &arrays[..third]),
    ];
    for (name, is_full, head_start) in cases {
        for method in METHODS {
            SHORT.prepare(server, method, is_full)?;
        }
        // The commit's wait for the disk would hide a difference.
        server.run("CHECKPOINT; SET synchronous_commit = off")?;
        insert_singly(server, head_start)?;
        let [stock, ours] = insert_singly(server, &arrays[third..])?.map(|mut times| {
            times.sort_by(f64::total_cmp);
            [times[times.len() - 1] * 1e3, times[times.len() / 2] * 1e6]
        });
        server.run(&format!("RESET synchronous_commit; {}", METHODS.map(flush).join(";")))?;
        let name = format!("single-row inserts, {name}");
        report.add(
            &format!("worst of {name}"),
            "ms",
            ours[0],
            ("gin", stock[0]),
            Target::AtMost(0.1),
        );
        report.add(
            &format!("median of {name}"),
            "µs",
            ours[1],
            ("gin", stock[1]),
            Target::AtMost(1.0),
        );
    }

    for method in METHODS {
        let [pending, merged] = server.interleave(2 * server.rounds + 1, [true, false], |server, is_pending| {
            let add = format!("SET LOCAL brisk.enable_batching = off; INSERT INTO for_{method} SELECT * FROM {rows} LIMIT 5000");
            server.run(if is_pending { &add } else { flush(method) })?;
            search(server, SHORT, method)
        })?;
        let target = if method == "gin" { Target::None } else { Target::AtMost(2.0) };
        report.add(
            &format!("search with 5000 rows pending, {method}"),
            "µs",
            pending,
            ("none pending", merged),
            target,
        );
    }
    clean_up(server)
}
