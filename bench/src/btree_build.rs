//! Builds of ordinary B-trees, with the switch on and off.

use anyhow::{Result, ensure};

use crate::build::peak_memory;
use crate::report::{Report, Target};
use crate::server::Server;
use crate::workload::{ACCOUNTS, KEYS};

const NO_SLOWER: Target = Target::AtMost(1.0);

/// Seconds for CREATE INDEX and for REINDEX, and the index's megabytes.
fn build(server: &mut Server, definition: &str, is_on: bool) -> Result<[f64; 3]> {
    server.run(&format!("LOAD 'pg_brisk'; SET brisk.enable_btree_build = {is_on}"))?;
    let figures = [
        server.seconds_from_checkpoint(&format!("CREATE INDEX built ON {definition}"))?,
        server.seconds_from_checkpoint("REINDEX INDEX built")?,
        server.number("pg_relation_size('built') / 2 ^ 20")?,
    ];
    server.run("DROP INDEX built; RESET brisk.enable_btree_build")?;
    Ok(figures)
}

pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let rows = server.rows * 5 / 2;
    server.load(&KEYS, "more_keys", rows)?;
    server.load(&ACCOUNTS, "more_accounts", rows)?;
    server.load(&KEYS, "few_keys", 1000)?;
    server
        .run("CREATE TABLE others AS SELECT n % 10 AS digit, n / 100.0 AS amount FROM more_keys")?;
    server.run("VACUUM (FREEZE, ANALYZE) others")?;
    let cases = [
        ("n", "more_keys (n)", Target::Faster(2.0)),
        ("u", "more_keys (u)", Target::Faster(2.0)),
        ("c10", "more_keys (c10)", Target::Faster(2.0)),
        ("c20", "more_keys (c20)", Target::Faster(2.0)),
        ("(n, u)", "more_keys (n, u)", Target::Faster(2.0)),
        ("t", "more_keys (t)", Target::Faster(3.0)),
        ("ascending keys", "more_accounts (aid)", Target::Faster(1.5)),
        ("ten distinct values", "others (digit)", Target::Faster(1.5)),
        ("numeric", "others (amount)", NO_SLOWER),
        ("collated text", r#"more_keys (t COLLATE "en-x-icu")"#, Target::Faster(2.0)),
        ("1,000 rows", "few_keys (u)", NO_SLOWER),
    ];
    for (name, definition, target) in cases {
        eprintln!("    building {definition}");
        let is_small = definition.starts_with("few");
        let (rounds, unit, scale) =
            if is_small { (20 * server.rounds + 1, "ms", 1e3) } else { (server.rounds, "s", 1.0) };
        let [off, on] = server.interleave_all(rounds, [false, true], |server, is_on| {
            build(server, definition, is_on)
        })?;
        for (at, command) in ["CREATE INDEX", "REINDEX"].into_iter().enumerate() {
            let measure = format!("{command}, {name}");
            report.add(&measure, unit, scale * on[at], ("off", scale * off[at]), target);
        }
        report.add(&format!("size, {name}"), "MB", on[2], ("off", off[2]), Target::AtMost(1.01));
    }
    ensure!(server.number("SELECT value FROM brisk.stats WHERE name = 'btree_builds'")? > 0.0);
    server.run("DROP TABLE more_keys, more_accounts, few_keys, others")
}

/// Ten times those rows in a sixteenth of the memory.
pub fn spill(server: &mut Server, report: &mut Report) -> Result<()> {
    server.load(&KEYS, "many_keys", 25 * server.rows)?;
    server.load(&KEYS, "more_keys", server.rows * 5 / 2)?;
    for column in ["n", "u"] {
        server.run("DROP INDEX IF EXISTS built; RESET maintenance_work_mem")?;
        let definition = format!("more_keys ({column})");
        let [[small, ..]] = server
            .interleave_all(server.rounds, [true], |server, on| build(server, &definition, on))?;
        server.run("SET maintenance_work_mem = '64MB'")?;
        let sql = format!("CREATE INDEX built ON many_keys ({column})");
        let [off, on] = server.interleave(server.rounds, [false, true], |server, is_on| {
            eprintln!("    {sql}");
            server.run(&format!(
                "DROP INDEX IF EXISTS built; SET brisk.enable_btree_build = {is_on}"
            ))?;
            server.seconds_from_checkpoint(&sql)
        })?;
        let measure = format!("CREATE INDEX, {column}, 10x rows in 64MB");
        report.add(&measure, "s", on, ("off", off), Target::Faster(2.0));
        report.add(&measure, "s", on, ("1x in 1GB", small), Target::AtMost(15.0));
    }
    let peak = peak_memory(server, "REINDEX INDEX built")?;
    report.add(
        "memory, 10x rows in 64MB",
        "MB",
        peak,
        ("setting + 32MB", 96.0),
        Target::AtMost(1.0),
    );
    server.run("RESET maintenance_work_mem; RESET brisk.enable_btree_build; DROP TABLE many_keys, more_keys")
}
