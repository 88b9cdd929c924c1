//! The connections that work during a soak, and what they know to be in the tables.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use postgres::error::SqlState;
use postgres::{Client, Error, NoTls, SimpleQueryMessage};

use super::{Pair, Session};

/// `t` has an exclusion constraint, under which no entry waits; `u` has none.
pub const TABLES: [&str; 2] = ["t", "u"];
const BATCHES: u32 = 40;

/// A batch's version and rows. An absent one has neither.
type State = (u32, u32);

#[derive(Default)]
struct Ledger {
    acknowledged: BTreeMap<u32, State>,
    /// The change whose connection was lost, which may or may not have committed.
    in_doubt: Option<(u32, State)>,
    version: u32,
}

enum Role {
    /// Owns the batches from `first` on in one table.
    Writer {
        table: &'static str,
        first: u32,
        ledger: Ledger,
    },
    Reader {
        is_on_standby: bool,
    },
    Maintainer,
    /// Deletes parents that seem to have no children, and puts them back.
    Pruner,
    Canceller,
}

pub struct Actor {
    role: Role,
    random: Rng,
    steps: u64,
    interruptions: u64,
}

fn rows(client: &mut Client, sql: &str) -> Result<Vec<String>, Error> {
    let first = |message| match message {
        SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
        _ => None,
    };
    Ok(client.simple_query(sql)?.into_iter().filter_map(first).collect())
}

fn write(
    client: &mut Client,
    random: &mut Rng,
    (table, first): (&str, u32),
    ledger: &mut Ledger,
) -> Result<(), Error> {
    ledger.version += 1;
    let (batch, version) = (first + random.u32(..BATCHES), ledger.version);
    let old_count = ledger.acknowledged.get(&batch).map_or(0, |state| state.1);
    let (count, within) =
        (random.u32(1..1000) >> random.u32(..6), format!("id BETWEEN {batch}000 AND {batch}999"));
    let replace = format!(
        "DELETE FROM {table} WHERE {within}; INSERT INTO {table} SELECT * FROM generate({batch}, {version}, {count})"
    );
    let (sql, count) = match random.u8(..8) {
        0 => (format!("DELETE FROM {table} WHERE {within}"), 0),
        1 | 2 => (
            format!("UPDATE {table} SET version = {version}, k = (k + 1) % 5000 WHERE {within}"),
            old_count,
        ),
        3 => (format!("{replace} ON CONFLICT DO NOTHING"), count),
        4 => (format!("SAVEPOINT s; {replace}; ROLLBACK TO s; {replace}"), count),
        _ => (replace, count),
    };
    // When PostgreSQL replays the removal of dead GiST entries, it sets an unused flag that it does not
    // set on the primary. Its own check trips over that.
    let checks =
        if table == "t" { "SET LOCAL wal_consistency_checking = 'btree, gin';" } else { "" };
    client.batch_execute(&format!(
        "BEGIN; SET LOCAL brisk.eager = {}; {checks} {sql}",
        random.bool()
    ))?;
    let state = if count == 0 { (0, 0) } else { (version, count) };
    ledger.in_doubt = Some((batch, state));
    client.batch_execute("COMMIT")?;
    ledger.in_doubt = None;
    ledger.acknowledged.insert(batch, state);
    Ok(())
}

/// Compares an index or the cache with the heap, in one snapshot.
fn read(client: &mut Client, random: &mut Rng) -> Result<(), Error> {
    let (table, n) = (TABLES[random.usize(..2)], random.u32(..3000));
    let conditions = [
        format!("k BETWEEN {n} AND {n} + 500"),
        format!("k < {n} AND span && int4range({n}, {n} + 2000)"),
        format!("tags @> ARRAY[{}]", n % 5),
        format!("tags && ARRAY[{n}, {n} + 1]"),
        format!("version % 3 = {}", n % 3),
    ];
    let query = format!(
        "SELECT concat(array_agg(g ORDER BY g)) FROM (SELECT version % 4, count(*), sum(id), sum(version * 0.5) FROM {table} WHERE {} GROUP BY 1) g",
        conditions[random.usize(..conditions.len())]
    );
    let ask = |[index, bitmap, cache]: [bool; 3]| {
        format!(
            "SET LOCAL enable_indexscan = {index}; SET LOCAL enable_bitmapscan = {bitmap}; SET LOCAL brisk.enable_cache_scan = {cache};
             SET LOCAL enable_seqscan = {}; {query};",
            !index && !bitmap
        )
    };
    let ways = [[false; 3], [true, false, false], [false, true, false], [false, false, true]]
        .map(ask)
        .concat();
    let answers = rows(
        client,
        &format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL brisk.eager = on; {ways} COMMIT"
        ),
    )?;
    assert_eq!(answers, [&*answers[0]; 4], "{query}");
    Ok(())
}

fn maintain(client: &mut Client, random: &mut Rng, flush: &str) -> Result<(), Error> {
    // A concurrent build that was cut short leaves one.
    for index in rows(client, "SELECT indexrelid::regclass FROM pg_index WHERE NOT indisvalid")? {
        client.batch_execute(&format!("DROP INDEX {index}"))?;
    }
    let table = TABLES[random.usize(..2)];
    let index = random
        .choice(["by_id", "by_k", "by_tags", "u_by_id", "u_by_k", "u_by_span", "u_by_tags"])
        .unwrap();
    client.batch_execute(&match random.u8(..16) {
        0..=2 => format!("REINDEX INDEX {index}"),
        3..=5 => format!("REINDEX INDEX CONCURRENTLY {index}"),
        6 => format!("VACUUM FULL {table}"),
        7 => format!("SELECT {flush}('by_tags'), {flush}('u_by_tags')"),
        8 => "CHECKPOINT".into(),
        _ => format!("VACUUM (ANALYZE, INDEX_CLEANUP ON) {table}"),
    })
}

impl Actor {
    fn step(&mut self, client: &mut Client, is_stock: bool) -> Result<(), Error> {
        let random = &mut self.random;
        thread::sleep(Duration::from_millis(random.u64(..20)));
        match &mut self.role {
            Role::Writer { table, first, ledger } => write(client, random, (table, *first), ledger),
            Role::Reader { .. } => read(client, random),
            Role::Maintainer => maintain(
                client,
                random,
                if is_stock { "gin_clean_pending_list" } else { "brisk.flush" },
            ),
            Role::Pruner => {
                client.batch_execute(&format!(
                    "DELETE FROM parents p WHERE id % 8 = {}
                     AND NOT EXISTS (SELECT FROM t WHERE parent = p.id) AND NOT EXISTS (SELECT FROM u WHERE parent = p.id)",
                    random.u8(..8)
                ))?;
                client.batch_execute(
                    "INSERT INTO parents SELECT generate_series(0, 499) ON CONFLICT DO NOTHING",
                )
            }
            Role::Canceller => {
                thread::sleep(Duration::from_millis(random.u64(..200)));
                client.batch_execute(
                    "SELECT pg_cancel_backend(pid) FROM (SELECT pid FROM pg_stat_activity
                     WHERE application_name = 'actor' AND pid <> pg_backend_pid() ORDER BY random() LIMIT 1) one",
                )
            }
        }
    }

    /// Works until it is told to stop, or its connection is lost.
    fn work(&mut self, pair: &Pair, is_done: &AtomicBool) {
        let is_on_standby = matches!(self.role, Role::Reader { is_on_standby: true });
        let server = if is_on_standby { &pair.standby } else { &pair.primary };
        let mut config = server.config("postgres");
        // Of each table's two writers, one has the library.
        let has_library = match self.role {
            Role::Writer { first, .. } => first == 0,
            _ => !is_on_standby && self.random.u8(..3) > 0,
        };
        if pair.is_stock && has_library {
            config.options("-c session_preload_libraries=pg_brisk");
        }
        let Ok(mut client) = config.application_name("actor").connect(NoTls) else { return };
        while !is_done.load(Relaxed) {
            let Err(error) = self.step(&mut client, pair.is_stock) else {
                self.steps += 1;
                continue;
            };
            self.interruptions += 1;
            let Some(error) = error.as_db_error().filter(|error| error.severity() == "ERROR")
            else {
                return;
            };
            let expected = [
                SqlState::QUERY_CANCELED,
                SqlState::FOREIGN_KEY_VIOLATION,
                SqlState::T_R_DEADLOCK_DETECTED,
                SqlState::T_R_SERIALIZATION_FAILURE,
            ];
            assert!(expected.contains(error.code()), "{error}");
            while let Err(error) = client.batch_execute("ROLLBACK") {
                if error.code() != Some(&SqlState::QUERY_CANCELED) {
                    return;
                }
            }
            // A COMMIT that answers with an error has not committed.
            if let Role::Writer { ledger, .. } = &mut self.role {
                ledger.in_doubt = None;
            }
        }
    }

    pub fn has_worked(&self) -> bool {
        self.steps + self.interruptions > 0
    }
}

pub struct Crew {
    pub actors: Vec<Actor>,
}

/// Ends the work also when a check fails.
struct Stop<'a>(&'a AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Crew {
    pub fn new(random: &mut Rng) -> Self {
        let writers = [("t", 0), ("t", BATCHES), ("u", 0), ("u", BATCHES)]
            .map(|(table, first)| Role::Writer { table, first, ledger: Ledger::default() });
        let readers = [false, true].map(|is_on_standby| Role::Reader { is_on_standby });
        let roles = writers.into_iter().chain(readers).chain([
            Role::Maintainer,
            Role::Pruner,
            Role::Canceller,
        ]);
        Self {
            actors: roles
                .map(|role| Actor { role, random: random.fork(), steps: 0, interruptions: 0 })
                .collect(),
        }
    }

    /// Has every actor work for as long as `meanwhile` takes, which is told how many they are.
    pub fn work(&mut self, pair: &Pair, meanwhile: impl FnOnce(usize)) {
        let (is_done, count) = (AtomicBool::new(false), self.actors.len());
        thread::scope(|scope| {
            for actor in &mut self.actors {
                scope.spawn(|| actor.work(pair, &is_done));
            }
            let _stop = Stop(&is_done);
            meanwhile(count);
        });
    }

    /// Asserts that the tables hold just what was acknowledged, and learns what was in doubt.
    pub fn settle(&mut self, session: &mut Session) {
        for actor in &mut self.actors {
            let Role::Writer { table, first, ledger } = &mut actor.role else { continue };
            let found = session.run(&format!(
                "SET LOCAL brisk.enable_cache_scan = off;
                 SELECT batch, version, count(*) FROM {table} WHERE batch BETWEEN {first} AND {first} + {BATCHES} - 1
                 GROUP BY 1, 2 ORDER BY 1, 2"
            ));
            let lines = |batches: &BTreeMap<u32, State>| {
                let present = batches.iter().filter(|(_, state)| state.1 > 0);
                Vec::from_iter(
                    present.map(|(batch, (version, count))| format!("{batch}|{version}|{count}")),
                )
            };
            if let Some((batch, state)) =
                ledger.in_doubt.take().filter(|_| found != lines(&ledger.acknowledged))
            {
                ledger.acknowledged.insert(batch, state);
            }
            assert_eq!(found, lines(&ledger.acknowledged), "(batch, version, rows) of {table}");
        }
    }

    pub fn summary(&self) -> String {
        let total = |is_meant: fn(&Role) -> bool| {
            self.actors
                .iter()
                .filter(|actor| is_meant(&actor.role))
                .map(|actor| actor.steps)
                .sum::<u64>()
        };
        format!(
            "{} commits, {} compared reads, {} builds and vacuums, {} interruptions",
            total(|role| matches!(role, Role::Writer { .. })),
            total(|role| matches!(role, Role::Reader { .. })),
            total(|role| matches!(role, Role::Maintainer)),
            self.actors.iter().map(|actor| actor.interruptions).sum::<u64>(),
        )
    }
}
