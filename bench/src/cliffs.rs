//! The inputs on which a fast path is most likely to lose, beside stock. The head of
//! `cliffs/btree.toml` describes the files that list them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};
use std::{fs, path::Path};

use anyhow::{Context, Result, ensure};
use brisk_cluster::{option, private_memory};
use postgres::{Client, NoTls, SimpleQueryMessage};
use serde::Deserialize;

use crate::report::{Report, Target};
use crate::server::Server;
use crate::sides::{Locale, SIDES, Side};

const SCALES: [usize; 2] = [1, 10];
const MOST_TIME: f64 = 1.2;
/// Ours may take twice stock's memory, or this many megabytes more.
const MORE_MEMORY: f64 = 32.0;
/// A case that takes less than this many seconds gets five times the rounds.
const BRIEF: f64 = 0.1;

#[derive(Deserialize)]
struct File {
    cliff: Vec<Cliff>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Cliff {
    name: String,
    server: Vec<String>,
    setup: String,
    ours: String,
    before: String,
    session: String,
    statement: String,
    size_of: Option<String>,
}

impl Cliff {
    /// The same case with the stock methods on our side too, if it names a method.
    fn in_place(&self) -> Option<Self> {
        let mut twin = self.clone();
        let scripts = [&mut twin.setup, &mut twin.before, &mut twin.session, &mut twin.statement];
        let mut has_method = false;
        for script in scripts {
            has_method |= script.contains("{gist}") || script.contains("{gin}");
            *script = script.replace("{gist}", "gist").replace("{gin}", "gin");
        }
        has_method.then_some(Self { ours: String::new(), ..twin })
    }
}

/// One side of one case, at one size.
#[derive(Clone, Copy)]
struct Trial<'a> {
    cliff: &'a Cliff,
    scale: usize,
    side: Side,
}

impl Trial<'_> {
    fn database(self) -> &'static str {
        ["cliff_stock", "cliff_ours"][self.side as usize]
    }

    fn connect(self, server: &Server) -> Result<Client> {
        Ok(server.cluster.config(self.database()).options(&self.side.options()).connect(NoTls)?)
    }

    /// Returns the rows, as text.
    fn run(self, client: &mut Client, script: &str) -> Result<Vec<String>> {
        let prefix = ["", "brisk_"][self.side as usize];
        let script = script
            .replace("{x}", &self.scale.to_string())
            .replace("{gist}", &format!("{prefix}gist"))
            .replace("{gin}", &format!("{prefix}gin"));
        let mut rows = Vec::new();
        for sql in script.split(";\n") {
            for message in client.simple_query(sql).with_context(|| sql.to_owned())? {
                if let SimpleQueryMessage::Row(row) = message {
                    let columns = (0..row.len()).map(|at| row.get(at).unwrap_or("NULL"));
                    rows.push(Vec::from_iter(columns).join("|"));
                }
            }
        }
        Ok(rows)
    }

    fn set_up(self, server: &mut Server) -> Result<()> {
        server.run(&format!("DROP DATABASE IF EXISTS {} WITH (FORCE)", self.database()))?;
        Locale::Libc.create_database(server, self.database())?;
        let mut client = self.connect(server)?;
        let (first, last) = match self.side {
            Side::Stock => ("CREATE EXTENSION btree_gist", ""),
            Side::Ours => {
                ("CREATE EXTENSION btree_gist; CREATE EXTENSION pg_brisk", &*self.cliff.ours)
            }
        };
        [first, &self.cliff.setup, last]
            .iter()
            .try_for_each(|sql| self.run(&mut client, sql).map(drop))
    }

    /// Returns the seconds, the connection's most megabytes, those of `size_of`, and the sorted rows.
    fn measure(self, server: &Server) -> Result<([f64; 3], Vec<String>)> {
        self.run(&mut self.connect(server)?, &self.cliff.before)?;
        let mut client = self.connect(server)?;
        self.run(&mut client, &self.cliff.session)?;
        let pid: i32 = client.query_one("SELECT pg_backend_pid()", &[])?.get(0);
        let is_over = AtomicBool::new(false);
        let (rows, seconds, kilobytes) = thread::scope(|scope| {
            let watcher = scope.spawn(|| {
                let mut most = None;
                while !is_over.load(Relaxed) {
                    thread::sleep(Duration::from_millis(2));
                    most = most.max(private_memory(pid));
                }
                most
            });
            let start = Instant::now();
            let rows = self.run(&mut client, &self.cliff.statement);
            let seconds = start.elapsed().as_secs_f64();
            is_over.store(true, Relaxed);
            (rows, seconds, watcher.join().expect("it cannot panic").max(private_memory(pid)))
        });
        let mut rows = rows?;
        rows.sort();
        let size = "SELECT coalesce(pg_relation_size($1::text::regclass), 0)::float8 / 2 ^ 20";
        let size = client.query_one(size, &[&self.cliff.size_of])?.get(0);
        Ok(([seconds, kilobytes.unwrap_or(0) as f64 / 1024.0, size], rows))
    }
}

fn restart_with(server: &mut Server, commands: impl Iterator<Item = String>) -> Result<()> {
    commands.into_iter().try_for_each(|command| server.run(&format!("ALTER SYSTEM {command}")))?;
    server.restart_cold()
}

fn compare(server: &mut Server, report: &mut Report, cliff: &Cliff, scale: usize) -> Result<()> {
    let (trials, name) =
        (SIDES.map(|side| Trial { cliff, scale, side }), format!("{}, {scale}x", cliff.name));
    trials.iter().try_for_each(|trial| trial.set_up(server))?;
    server.run("CHECKPOINT")?;
    // This round also warms the server's buffers.
    let (stock, ours) = (trials[0].measure(server)?, trials[1].measure(server)?);
    ensure!(stock.1 == ours.1, "{name}: the answers differ");
    let rounds = server.rounds * if stock.0[0].max(ours.0[0]) < BRIEF { 5 } else { 1 };
    let [stock, ours] =
        server.interleave_all(rounds, trials, |server, trial| Ok(trial.measure(server)?.0))?;

    report.add(&name, "ms", 1e3 * ours[0], ("stock", 1e3 * stock[0]), Target::AtMost(MOST_TIME));
    let times = (100.0 * (1.0 + MORE_MEMORY / stock[1].median).max(2.0)).floor() / 100.0;
    report.add(
        &format!("{name}, memory"),
        "MB",
        ours[1],
        ("stock", stock[1]),
        Target::AtMost(times),
    );
    if cliff.size_of.is_some() {
        report.add(
            &format!("{name}, size"),
            "MB",
            ours[2],
            ("stock", stock[2]),
            Target::AtMost(1.2),
        );
    }
    Ok(())
}

pub fn compare_all(server: &mut Server, report: &mut Report) -> Result<()> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cliffs"))?;
    let mut paths = files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let (wanted, mut has_found) = (option("CASE").unwrap_or_default(), false);
    for path in paths {
        let file: File = toml::from_str(&fs::read_to_string(&path)?)?;
        let stem = path.file_stem().context("a file has a name")?.to_string_lossy();
        let twins = file.cliff.iter().filter_map(|cliff| Some((" in place", cliff.in_place()?)));
        for (how, mut cliff) in file.cliff.iter().map(|cliff| ("", cliff.clone())).chain(twins) {
            cliff.name = format!("{stem}{how}: {}", cliff.name);
            let is_wanted = |scale: &usize| {
                let name = format!("{}, {scale}x", cliff.name);
                wanted.split('|').any(|case| case.split('*').all(|part| name.contains(part)))
            };
            let scales = Vec::from_iter(SCALES.into_iter().filter(is_wanted));
            let restarts = !scales.is_empty() && !cliff.server.is_empty();
            has_found |= !scales.is_empty();
            if restarts {
                restart_with(server, cliff.server.iter().map(|setting| format!("SET {setting}")))?;
            }
            scales.into_iter().try_for_each(|scale| compare(server, report, &cliff, scale))?;
            if restarts {
                restart_with(server, ["RESET ALL".into()].into_iter())?;
            }
        }
    }
    ensure!(has_found, "no case has \"{wanted}\" in its name");
    Ok(())
}
