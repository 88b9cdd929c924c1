//! The indexes of `application.sql`, built in a connection with the library and in one without.

use anyhow::{Result, ensure};

use crate::figure::Figure;
use crate::report::{Report, Target, round};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side, Sides};

/// Each B-tree and hash index: its kind, and a statement that makes its twin.
const INDEXES: &str = "
    SELECT CASE WHEN amname = 'hash' THEN 2 WHEN 0 <> ANY (indcollation) THEN 0 ELSE 1 END AS kind,
           replace(pg_get_indexdef(indexrelid), relname, 'built')
    FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am ON pg_am.oid = relam
    WHERE relnamespace = 'app'::regnamespace AND amname IN ('btree', 'hash') ORDER BY kind, c.oid";
const KINDS: [&str; 3] = ["B-trees with a text column", "other B-trees", "hash index"];

pub fn orders(server: &Server) -> usize {
    (server.rows / 4).max(5)
}

/// Makes and fills the application's database unless it is there, and returns its name.
pub fn load(server: &mut Server, locale: Locale) -> Result<String> {
    let name = format!("app_{}", locale.name());
    if server.number(&format!("SELECT count(*) FROM pg_database WHERE datname = '{name}'"))? == 0.0
    {
        eprintln!(
            "    loading the application, with {} orders, under {}",
            orders(server),
            locale.name()
        );
        locale.create_database(server, &name)?;
        let mut sides = Sides::connect(server, &name)?;
        let fill = format!("CALL app.fill({})", orders(server));
        let scripts = [include_str!("../workloads.sql"), include_str!("../application.sql")];
        for sql in scripts.into_iter().chain([&fill, "VACUUM (FREEZE, ANALYZE)"]) {
            sides.run(Side::Stock, sql)?;
        }
    }
    Ok(name)
}

fn build_all(server: &mut Server, report: &mut Report, locale: Locale) -> Result<Sides> {
    let database = load(server, locale)?;
    let mut sides = Sides::connect(server, &database)?;
    let head = [
        &format!("index, {}", locale.name()),
        "stock, ms",
        "pg_brisk, ms",
        "times better",
        "built by",
    ];
    let (mut table, mut totals) =
        (vec![head.map(String::from)], [[Figure::default(); 2]; KINDS.len()]);
    for index in sides.client(Side::Stock).query(INDEXES, &[])? {
        let (kind, create) = (index.get::<_, i32>(0) as usize, index.get::<_, &str>(1));
        let before = sides.fast_builds()?;
        let [stock, ours] =
            server.interleave(server.rounds, SIDES, |_, side| sides.build(side, create))?;
        totals[kind] = [totals[kind][0] + stock, totals[kind][1] + ours];
        let name = create.split_once(" ON ").map_or(create, |it| it.1).replace(" USING btree", "");
        let builder = if sides.fast_builds()? > before { "pg_brisk" } else { "PostgreSQL" };
        let (stock, ours) = (stock.median, ours.median);
        let ratio = round(stock / ours);
        table.push([name, round(1e3 * stock), round(1e3 * ours), ratio, builder.into()]);
    }
    ensure!(sides.fast_builds()? > 0, "no index was built on the fast path");
    let targets = [if locale == Locale::Libc { 4.0 } else { 2.0 }, 2.5, 2.0];
    for ((kind, [stock, ours]), target) in KINDS.iter().zip(totals).zip(targets) {
        let measure = format!("application's {kind}, {}", locale.name());
        report.add(&measure, "s", ours, ("stock", stock), Target::Faster(target));
    }
    report.add_table(&table);
    Ok(sides)
}

pub fn builds(server: &mut Server, report: &mut Report) -> Result<()> {
    for locale in Locale::all(server)? {
        let mut sides = build_all(server, report, locale)?;
        if locale == Locale::Libc {
            let create = "CREATE INDEX built ON app.orders (created_at) WHERE shop_id = 7";
            let rounds = 3 * server.rounds;
            let [stock, ours] =
                server.interleave(rounds, SIDES, |_, side| sides.build(side, create))?;
            let measure = "partial index on a fiftieth of app.orders";
            report.add(measure, "ms", 1e3 * ours, ("stock", 1e3 * stock), Target::Faster(2.0));
        }
    }
    Ok(())
}

/// REINDEX TABLE with the table in no cache. In few shared buffers, its indexes share a scan.
pub fn reindex(server: &mut Server, report: &mut Report) -> Result<()> {
    let database = load(server, Locale::Libc)?;
    let time = |server: &mut Server, (side, shares): (Side, bool)| {
        server.restart_cold()?;
        let mut sides = Sides::connect(server, &database)?;
        sides.run(Side::Ours, &format!("SET brisk.enable_shared_scan = {shares}"))?;
        sides.seconds(side, "REINDEX TABLE app.orders")
    };
    let [stock, ours] = server.interleave(server.rounds, SIDES.map(|side| (side, true)), time)?;
    report.add("REINDEX TABLE app.orders, cold", "s", ours, ("stock", stock), Target::Faster(4.0));

    server.run("ALTER SYSTEM SET shared_buffers = '128MB'")?;
    let subjects = [false, true].map(|shares| (Side::Ours, shares));
    let [apart, shared] = server.interleave(server.rounds, subjects, time)?;
    let baseline = ("a scan for each index", apart);
    report.add("the same in 128MB of buffers", "s", shared, baseline, Target::None);
    server.run("ALTER SYSTEM RESET shared_buffers")?;
    server.restart_cold()
}
