//! Searches that a client sends to `application.sql`, one by one, with the library and without.

use std::time::Instant;

use anyhow::{Result, ensure};

use crate::application;
use crate::report::{Report, Target};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side, Sides};

/// Each has a name, a table and a query for the texts of so many searches, and a counter that they must raise.
const SEARCHES: [(&str, &str, &str, usize, Option<&str>); 6] = [
    (
        "a product's rental at a time",
        "rentals",
        "format('SELECT during FROM app.rentals WHERE product_id = %s::bigint AND during && %L', product_id, during)",
        1000,
        Some("gist_scans"),
    ),
    (
        "accounts with two tags",
        "accounts",
        "format('SELECT email FROM app.accounts WHERE tags @> %L', tags[1:2])",
        1000,
        Some("gin_scans"),
    ),
    (
        "accounts by a part of the name",
        "accounts",
        "format('SELECT email FROM app.accounts WHERE name ILIKE %L', '%' || right(name, 6) || '%')",
        1000,
        Some("gin_scans"),
    ),
    (
        "events by two properties",
        "events",
        "format('SELECT at FROM app.events WHERE properties @> %L', properties)",
        100,
        Some("gin_scans"),
    ),
    (
        "an order by its key",
        "orders",
        "format('SELECT total FROM app.orders WHERE id = %s', id)",
        2000,
        None,
    ),
    (
        "a report that reads all orders",
        "orders",
        "format('SELECT state, sum(total) FROM app.orders WHERE product_id <> %s GROUP BY 1', product_id)",
        3,
        None,
    ),
];

pub fn compare(server: &mut Server, report: &mut Report) -> Result<()> {
    let database = application::load(server, Locale::Libc)?;
    let mut sides = Sides::connect(server, &database)?;
    for (name, table, text, count, counter) in SEARCHES {
        let sample = format!("SELECT {text} FROM app.{table} ORDER BY hashtid(ctid) LIMIT {count}");
        let queries = sides.client(Side::Stock).query(&sample, &[])?;
        let before = sides.counted(counter.as_slice())?;
        let mut ask = |side| {
            let (client, start, mut messages) = (sides.client(side), Instant::now(), 0);
            for query in &queries {
                messages += client.simple_query(query.get(0))?.len();
            }
            anyhow::Ok((1e6 * start.elapsed().as_secs_f64() / queries.len() as f64, messages))
        };
        // This round also warms the caches.
        ensure!(ask(Side::Stock)?.1 == ask(Side::Ours)?.1, "{name}: the answers differ");
        let [stock, ours] =
            server.interleave(3 * server.rounds, SIDES, |_, side| Ok(ask(side)?.0))?;
        let has_risen = sides.counted(counter.as_slice())? > before;
        ensure!(has_risen == counter.is_some(), "{name}: the search was not ours");
        report.add(name, "µs", ours, ("stock", stock), Target::AtMost(1.1));
    }
    Ok(())
}
