//! B-tree builds on the keys that suit us least, and on those that suit us best, in an ordinary
//! database.

use std::fs::File;
use std::io::Write;
use std::time::Instant;

use anyhow::Result;

use crate::report::{Report, Target};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side, Sides};

const DATABASE: &str = "keys";

const SETUP: &str =
    "CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE TYPE pair AS (a int, b text)";
const COLLATIONS: &str = "
    CREATE COLLATION counting (provider = icu, locale = 'und-u-kn');
    CREATE COLLATION folding (provider = icu, locale = 'und-u-ks-level2', deterministic = false)";

/// A name, the thousands of rows at the default size, and the key's columns for row `i` with hash `h`.
type Key = (&'static str, usize, &'static str);

const KEYS: &[Key] = &[
    ("4 random bytes and 200 zeros", 400, "int4send(h) || decode(repeat('00', 200), 'hex')"),
    ("text with a prefix of 600 bytes", 100, r#"repeat('x', 600) || md5(i::text) COLLATE "C""#),
    (
        "the same, not compressible",
        100,
        r#"(SELECT string_agg(md5(j::text), '') FROM generate_series(1, 19) j) || md5(i::text) COLLATE "C""#,
    ),
    ("ascending id and 256 bytes of text", 300, "i, repeat(md5(i::text), 8)"),
    ("ascending numerics", 1000, "i::numeric"),
    ("ascending text", 500, "lpad(i::text, 12, '0')"),
    ("text of 64 bytes", 200, r#"md5(i::text) || md5(h::text) COLLATE "C""#),
    ("integers", 1000, "h"),
    ("name", 300, "md5(h::text)::name"),
    ("citext", 100, "md5(h::text)::citext"),
    ("arrays", 300, "ARRAY[h % 100, h]"),
    ("ranges", 300, "int4range(h / 2, h / 2 + 5)"),
    ("jsonb", 300, "jsonb_build_object('a', h)"),
    ("composites", 300, "(h % 1000, md5(h::text))::pair"),
    ("ltree", 300, "('a.' || abs(h))::ltree"),
];

const ICU_KEYS: &[Key] = &[
    (
        "ICU, 1,000 rows",
        1,
        r#"translate(left(md5(i::text), 9), '0123', 'AéO ') COLLATE "en-x-icu""#,
    ),
    (
        "ICU, Czech",
        300,
        r#"translate(left(md5(i::text), 4 + i % 8), '0123456789', 'chhaeřžsto') COLLATE "cs-x-icu""#,
    ),
    (
        "ICU, Thai",
        300,
        r#"translate(left(md5(i::text), 4 + i % 8), '0123456789abcdef', 'เแโกขคงนมราิีุ่้') COLLATE "th-x-icu""#,
    ),
    (
        "ICU, Chinese",
        300,
        r#"(chr(20000 + (h & 2047)) || chr(20000 + (h >> 11 & 2047)) || i) COLLATE "zh-x-icu""#,
    ),
    (
        "ICU, numeric ordering",
        300,
        "('file' || abs(h % 100000) || '_v' || i % 13) COLLATE counting",
    ),
    (
        "ICU, case-insensitive",
        300,
        "translate(left(md5(i::text), 9), 'abc0', 'ABCa') COLLATE folding",
    ),
];

fn connect(server: &mut Server) -> Result<Sides> {
    server.run(&format!("DROP DATABASE IF EXISTS {DATABASE} WITH (FORCE)"))?;
    Locale::Libc.create_database(server, DATABASE)?;
    Sides::connect(server, DATABASE)
}

/// Makes the table `t`, and returns the statement that indexes all its columns.
fn load(sides: &mut Sides, rows: usize, columns: &str) -> Result<String> {
    let select = format!("SELECT {columns} FROM generate_series(1, {rows}) i, hashint4(i) h");
    let count = sides.client(Side::Stock).prepare(&select)?.columns().len();
    let names = ["a", "b"][..count].join(", ");
    sides.run(
        Side::Stock,
        &format!("DROP TABLE IF EXISTS t; CREATE TABLE t ({names}) AS {select}"),
    )?;
    sides.run(Side::Stock, "VACUUM (FREEZE, ANALYZE) t")?;
    Ok(format!("CREATE INDEX built ON t ({names})"))
}

/// Seconds, and the megabytes of temporary files.
fn build(server: &Server, sides: &mut Sides, side: Side, create: &str) -> Result<[f64; 2]> {
    let logged = server.cluster.log_length();
    let seconds = sides.build(side, create)?;
    let log = server.cluster.log_from(logged);
    let sizes = log.lines().filter_map(|line| line.rsplit_once(", size ")?.1.parse::<f64>().ok());
    Ok([seconds, sizes.sum::<f64>() / f64::from(1 << 20)])
}

/// With a worker and room for all rows, and then alone in 4MB.
pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let has_icu = Locale::all(server)?.contains(&Locale::Icu);
    let mut sides = connect(server)?;
    sides.run(Side::Stock, &[SETUP, if has_icu { COLLATIONS } else { "" }].join(";"))?;
    sides.run_on_both("SET log_temp_files = 0")?;
    for (name, thousands, columns) in KEYS.iter().chain(if has_icu { ICU_KEYS } else { &[] }) {
        let create = load(&mut sides, thousands * server.rows / 2000, columns)?;
        for memory in ["256MB", "4MB"] {
            sides.run_on_both(&format!("SET maintenance_work_mem = '{memory}'"))?;
            let [stock, ours] = server.interleave_all(server.rounds, SIDES, |server, side| {
                build(server, &mut sides, side, &create)
            })?;
            let target = Target::AtMost(1.1);
            report.add(&format!("{name}, in {memory}"), "s", ours[0], ("stock", stock[0]), target);
            if stock[1].median + ours[1].median > 0.0 {
                let measure = format!("temporary files, {name}, in {memory}");
                report.add(&measure, "MB", ours[1], ("stock", stock[1]), target);
            }
        }
    }
    Ok(())
}

/// Random integers, beside the least that any build must do: read the table, and write the index.
pub fn integers(server: &mut Server, report: &mut Report) -> Result<()> {
    let mut sides = connect(server)?;
    let create = load(&mut sides, server.rows * 5 / 2, "h")?;
    sides.run(Side::Ours, &create)?;
    let bytes: i64 =
        sides.client(Side::Ours).query_one("SELECT pg_relation_size('built')", &[])?.get(0);
    sides.run(Side::Ours, "DROP INDEX built")?;
    let [[count, write, ours]] = server.interleave_all(server.rounds, [()], |server, ()| {
        let count = sides.seconds(Side::Stock, "SELECT count(*) FROM t")?;
        let (path, chunk, start) =
            (server.cluster.home().join("written"), vec![1; 1 << 20], Instant::now());
        let mut file = File::create(&path)?;
        (0..bytes >> 20).try_for_each(|_| file.write_all(&chunk))?;
        file.sync_data()?;
        let write = start.elapsed().as_secs_f64();
        std::fs::remove_file(path)?;
        Ok([count, write, sides.build(Side::Ours, &create)?])
    })?;
    report.add("random integers", "s", ours, ("count(*)", count), Target::None);
    report.add(
        "random integers",
        "s",
        ours,
        ("3 count(*) and a write", 3.0 * count + write),
        Target::AtMost(1.0),
    );

    for predicate in ["a < -2061584302", "a % 50 = 0"] {
        let create = format!("{create} WHERE {predicate}");
        let [stock, ours] =
            server.interleave(3 * server.rounds, SIDES, |_, side| sides.build(side, &create))?;
        let measure = format!("partial index on a fiftieth, {predicate}");
        report.add(&measure, "ms", 1e3 * ours, ("stock", 1e3 * stock), Target::Faster(2.0));
    }
    Ok(())
}
