//! Rows that a client loads into the full tables of `application.sql`, with the library and without.

use std::io::{Read, Write};
use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use postgres::{Client, NoTls};

use crate::application;
use crate::figure::Figure;
use crate::report::{Report, Target};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side, Sides};

const COPY: &str = "loaded";
const UPSERT: &str = "ON CONFLICT (source, external_id) DO UPDATE SET at = excluded.at, properties = excluded.properties";
const DEFER: &str = "ALTER TABLE app.orders ALTER CONSTRAINT orders_account_id_fkey INITIALLY DEFERRED,
    ALTER CONSTRAINT orders_shop_id_fkey INITIALLY DEFERRED, ALTER CONSTRAINT orders_product_id_fkey INITIALLY DEFERRED";

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    table: &'static str,
    /// Zero for COPY.
    rows_per_statement: usize,
    clients: usize,
    /// Runs first, and is not timed.
    setup: &'static str,
    target: Target,
}

const fn load(
    name: &'static str,
    table: &'static str,
    rows_per_statement: usize,
    times: f64,
) -> Load {
    Load { name, table, rows_per_statement, clients: 1, setup: "", target: Target::Faster(times) }
}

const LOADS: [Load; 8] = [
    load("COPY of orders", "orders", 0, 3.0),
    load("COPY of events", "events", 0, 2.0),
    load("orders, 1,000 a statement", "orders", 1000, 2.0),
    load("orders, 100 a statement", "orders", 100, 1.7),
    load("events upserted, 1,000 a statement", "events", 1000, 1.5),
    load("orders, one a statement", "orders", 1, 1.15),
    Load { clients: 4, ..load("orders, 1,000 a statement, four clients", "orders", 1000, 0.0) },
    Load { setup: DEFER, ..load("orders, 100 a statement, deferred keys", "orders", 100, 1.0) },
];
/// The load that has as many rows in a statement as that with several clients.
const ONE_CLIENT: usize = 2;
const COLD_LOADS: usize = 5;
const DEMO_LOADS: usize = 6;

/// What a client sends: COPY's data, or the rows of each statement.
enum Input {
    Copy(Vec<u8>),
    Values(Vec<String>),
}

impl Load {
    /// A tenth as many rows as the table has, of which none is that of another load. A quarter of those that are
    /// upserted are known.
    fn input(self, number: usize, orders: usize, client: &mut Client) -> Result<Input> {
        let count = orders / if self.rows_per_statement == 1 { 25 } else { 10 };
        let first = orders + number * orders / 10 + 1;
        let last = first + count - 1;
        let rows = match (self.table, self.rows_per_statement) {
            ("orders", _) => format!("SELECT * FROM app.order_rows({first}, {last}, {})", orders / 5),
            (_, 0) => format!("SELECT * FROM app.event_rows({first}, {last})"),
            _ => format!(
                "SELECT id, source, external_id, code, timestamptz '2024-01-01 00:00+00' + i * interval '1 minute' AS at, properties
                 FROM generate_series({first}, {last}) i,
                      LATERAL (SELECT CASE i % 4 WHEN 0 THEN (i - {first}) * 10 + 1 ELSE i END) s(n), app.event_rows(n, n)"
            ),
        };
        if self.rows_per_statement == 0 {
            let mut data = Vec::new();
            client.copy_out(&format!("COPY ({rows}) TO STDOUT"))?.read_to_end(&mut data)?;
            return Ok(Input::Copy(data));
        }
        let tuple = "(SELECT '(' || string_agg(quote_nullable(value), ', ') || ')' FROM json_each_text(to_json(r)))";
        let tuples = client.query(&format!("SELECT {tuple} FROM ({rows}) r"), &[])?;
        let tuples = Vec::from_iter(tuples.iter().map(|row| row.get::<_, &str>(0)));
        Ok(Input::Values(
            tuples.chunks(self.rows_per_statement).map(|part| part.join(", ")).collect(),
        ))
    }

    /// One client's share, in one transaction. The tables of the schema `bare` have no index and no key.
    fn send(
        self,
        input: &Input,
        schema: &str,
        (number, client): (usize, &mut Client),
    ) -> Result<()> {
        let (table, mut transaction) = (self.table, client.transaction()?);
        let clause = if (schema, table) == ("app", "events") { UPSERT } else { "" };
        match input {
            Input::Copy(data) => {
                let mut writer =
                    transaction.copy_in(&format!("COPY {schema}.{table} FROM STDIN"))?;
                data.chunks(1 << 16).try_for_each(|part| writer.write_all(part))?;
                writer.finish()?;
            }
            Input::Values(statements) => {
                for values in statements.iter().skip(number).step_by(self.clients) {
                    transaction.batch_execute(&format!(
                        "INSERT INTO {schema}.{table} VALUES {values} {clause}"
                    ))?;
                }
            }
        }
        Ok(transaction.commit()?)
    }

    /// In new connections.
    fn seconds(
        self,
        server: &mut Server,
        input: &Input,
        (side, schema): (Side, &str),
    ) -> Result<f64> {
        server.run("CHECKPOINT")?;
        let connect = |_| server.cluster.config(COPY).options(&side.options()).connect(NoTls);
        let mut clients = (0..self.clients).map(connect).collect::<Result<Vec<_>, _>>()?;
        let start = Instant::now();
        thread::scope(|scope| {
            let send = |client| scope.spawn(move || self.send(input, schema, client));
            let threads = Vec::from_iter(clients.iter_mut().enumerate().map(send));
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().expect("a client does not panic"))
        })?;
        let seconds = start.elapsed().as_secs_f64();
        if side == Side::Ours {
            let counter =
                if self.table == "orders" { "foreign_keys_probed" } else { "btree_inserts" };
            ensure!(
                Sides::counted_in(&mut clients[0], &[counter])? > 0,
                "{}: {counter} did not rise",
                self.name
            );
        }
        Ok(seconds)
    }
}

/// Times the first `N` loads, one after the other in a fresh copy of the application. Returns the seconds of stock's
/// and of ours, and those of the same rows into bare tables.
fn time<const N: usize>(server: &mut Server, is_cold: bool) -> Result<[[Figure; N]; 3]> {
    let (original, orders) =
        (application::load(server, Locale::Libc)?, application::orders(server));
    let mut client = server.cluster.connect(&original)?;
    let inputs =
        (0..N).map(|at| LOADS[at].input(at, orders, &mut client)).collect::<Result<Vec<_>>>()?;
    drop(client);
    let subjects = [(SIDES[0], "app"), (SIDES[1], "app"), (Side::Stock, "bare")];
    server.interleave_all(server.rounds, subjects, |server, subject @ (_, schema)| {
        server.run(&format!("DROP DATABASE IF EXISTS {COPY} WITH (FORCE)"))?;
        let template = if schema == "app" { &original } else { "template0" };
        server.run(&format!("CREATE DATABASE {COPY} TEMPLATE \"{template}\" STRATEGY file_copy"))?;
        server.cluster.connect(COPY)?.batch_execute(&match (schema, is_cold) {
            ("app", true) => String::new(),
            ("app", false) => "CREATE EXTENSION pg_prewarm;
                 SELECT pg_prewarm(oid) FROM pg_class WHERE relnamespace = 'app'::regnamespace".into(),
            _ => [include_str!("../workloads.sql"), include_str!("../application.sql")].concat()
                + "CREATE SCHEMA bare; CREATE TABLE bare.orders (LIKE app.orders); CREATE TABLE bare.events (LIKE app.events)",
        })?;
        let mut seconds = [0.0; N];
        for ((load, input), seconds) in LOADS.iter().zip(&inputs).zip(&mut seconds) {
            server.cluster.connect(COPY)?.batch_execute(load.setup)?;
            if is_cold && schema == "app" {
                server.restart_cold()?;
            }
            *seconds = load.seconds(server, input, subject)?;
        }
        Ok(seconds)
    })
}

pub fn cached(server: &mut Server, report: &mut Report) -> Result<()> {
    let [stock, ours, bare] = time::<{ LOADS.len() }>(server, false)?;
    let gain_of_one = (100.0 * stock[ONE_CLIENT].over(ours[ONE_CLIENT]).median).round() / 100.0;
    for (at, load) in LOADS.iter().enumerate() {
        let target = if load.clients > 1 { Target::Faster(gain_of_one) } else { load.target };
        report.add(load.name, "s", ours[at], ("stock", stock[at]), target);
        report.add(load.name, "s", ours[at], ("no index or key", bare[at]), Target::None);
    }
    Ok(())
}

pub fn demo(server: &mut Server, report: &mut Report) -> Result<()> {
    let [stock, ours, _] = time::<DEMO_LOADS>(server, false)?;
    for (at, load) in LOADS[..DEMO_LOADS].iter().enumerate() {
        report.add(load.name, "s", ours[at], ("stock", stock[at]), load.target);
    }
    Ok(())
}

pub fn cold(server: &mut Server, report: &mut Report) -> Result<()> {
    let [stock, ours, _] = time::<COLD_LOADS>(server, true)?;
    for (at, load) in LOADS[..COLD_LOADS].iter().enumerate() {
        report.add(
            &format!("{}, cold", load.name),
            "s",
            ours[at],
            ("stock", stock[at]),
            Target::Faster(2.5),
        );
    }
    Ok(())
}
