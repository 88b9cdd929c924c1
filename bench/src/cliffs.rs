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

use crate::figure::Figure;
use crate::report::{Report, Target};
use crate::server::Server;
use crate::sides::{Locale, Side};

const SCALES: [usize; 2] = [1, 10];
const MOST_TIME: f64 = 1.2;
/// Ours may take twice stock's memory, or this many megabytes more.
const MORE_MEMORY: f64 = 32.0;
/// A case that takes less than this many seconds gets five times the rounds.
const BRIEF: f64 = 0.1;
/// The first round warms the server's buffers. It counts only if it takes so many seconds that this is no matter.
const LONG: f64 = 1.0;
/// Stock gets no second round if its first takes so many seconds, and so many times as long as ours.
const SETTLED: (f64, f64) = (20.0, 5.0);

#[derive(Deserialize)]
struct File {
    cliff: Vec<Cliff>,
}

#[derive(Default, Deserialize)]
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
    fn names_a_method(&self) -> bool {
        let scripts = [&self.setup, &self.before, &self.session, &self.statement];
        scripts.iter().any(|script| script.contains("{gist}") || script.contains("{gin}"))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Way {
    Stock,
    Ours,
    /// With the library and the stock methods.
    InPlace,
}

/// One way of one case, at one size.
#[derive(Clone, Copy)]
struct Trial<'a> {
    cliff: &'a Cliff,
    scale: usize,
    way: Way,
}

impl Trial<'_> {
    /// `file` is the stem of the case's.
    fn name(self, file: &str) -> String {
        let how = if self.way == Way::InPlace { " in place" } else { "" };
        format!("{file}{how}: {}, {}x", self.cliff.name, self.scale)
    }

    fn database(self) -> &'static str {
        ["cliff_stock", "cliff_ours", "cliff_in_place"][self.way as usize]
    }

    fn connect(self, server: &Server) -> Result<Client> {
        let side = if self.way == Way::Stock { Side::Stock } else { Side::Ours };
        Ok(server.cluster.config(self.database()).options(&side.options()).connect(NoTls)?)
    }

    /// Returns the rows, as text.
    fn run(self, client: &mut Client, script: &str) -> Result<Vec<String>> {
        let prefix = if self.way == Way::Ours { "brisk_" } else { "" };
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
        let extension = if self.way == Way::Stock { "" } else { "CREATE EXTENSION pg_brisk" };
        let last = if self.way == Way::Ours { &*self.cliff.ours } else { "" };
        ["CREATE EXTENSION btree_gist", extension, &self.cliff.setup, last]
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

/// Restarts the server with these settings, unless they are the current ones.
fn configure(server: &mut Server, current: &mut Vec<String>, settings: &[String]) -> Result<()> {
    if current != settings {
        server.run("ALTER SYSTEM RESET ALL")?;
        settings.iter().try_for_each(|it| server.run(&format!("ALTER SYSTEM SET {it}")))?;
        server.restart()?;
        settings.clone_into(current);
    }
    Ok(())
}

/// Sets trials of one case against the first, which is stock's.
fn compare(server: &mut Server, report: &mut Report, file: &str, trials: &[Trial]) -> Result<()> {
    trials.iter().try_for_each(|trial| trial.set_up(server))?;
    server.run("CHECKPOINT")?;
    let measure = |trial: &Trial| trial.measure(server);
    let (first, answers): (Vec<_>, Vec<_>) = trials.iter().map(measure).collect::<Result<_>>()?;
    ensure!(answers.iter().all(|own| *own == answers[0]), "the answers differ");
    let longest_of = |figures: &[[f64; 3]]| figures.iter().map(|it| it[0]).fold(0.0, f64::max);
    let longest = longest_of(&first);
    let is_settled = first[0][0] > SETTLED.0.max(SETTLED.1 * longest_of(&first[1..]));
    let mut rounds =
        Vec::from_iter(first.iter().map(|&it| Vec::from_iter((longest > LONG).then_some(it))));
    while rounds[1].len() < server.rounds * if longest < BRIEF { 5 } else { 1 } {
        for (trial, own) in trials.iter().zip(&mut rounds).skip(is_settled.into()) {
            own.push(measure(trial)?.0);
        }
    }

    let figures =
        |trial: usize| [0, 1, 2].map(|at| Figure::of(rounds[trial].iter().map(|it| it[at])));
    let stock = figures(0);
    for (number, trial) in trials.iter().enumerate().skip(1) {
        let (name, ours) = (trial.name(file), figures(number));
        report.add(
            &name,
            "ms",
            1e3 * ours[0],
            ("stock", 1e3 * stock[0]),
            Target::AtMost(MOST_TIME),
        );
        let times = (100.0 * (1.0 + MORE_MEMORY / stock[1].median).max(2.0)).floor() / 100.0;
        report.add(
            &format!("{name}, memory"),
            "MB",
            ours[1],
            ("stock", stock[1]),
            Target::AtMost(times),
        );
        if trial.cliff.size_of.is_some() {
            report.add(
                &format!("{name}, size"),
                "MB",
                ours[2],
                ("stock", stock[2]),
                Target::AtMost(1.2),
            );
        }
    }
    Ok(())
}

/// Stock's trial and those that `CASE` asks for, unless that is none.
fn chosen<'a>(file: &str, cliff: &'a Cliff, scale: usize) -> Option<Vec<Trial<'a>>> {
    let (wanted, trial) = (option("CASE").unwrap_or_default(), |way| Trial { cliff, scale, way });
    let is_wanted = |trial: &Trial| {
        let name = trial.name(file);
        wanted.split('|').any(|case| case.split('*').all(|part| name.contains(part)))
    };
    let ways = [Way::Ours].into_iter().chain(cliff.names_a_method().then_some(Way::InPlace));
    let trials =
        Vec::from_iter([trial(Way::Stock)].into_iter().chain(ways.map(trial).filter(is_wanted)));
    (trials.len() > 1).then_some(trials)
}

pub fn compare_all(server: &mut Server, report: &mut Report) -> Result<()> {
    let files = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("cliffs"))?;
    let mut paths = files.map(|file| Ok(file?.path())).collect::<Result<Vec<_>>>()?;
    paths.sort();
    let (mut settings, mut has_found) = (Vec::new(), false);
    for path in paths {
        let File { cliff: cliffs } = toml::from_str(&fs::read_to_string(&path)?)?;
        let file = path.file_stem().context("a file has a name")?.to_string_lossy();
        for cliff in &cliffs {
            for trials in SCALES.into_iter().filter_map(|scale| chosen(&file, cliff, scale)) {
                configure(server, &mut settings, &cliff.server)?;
                report.attempt(&trials[1].name(&file), |report| {
                    compare(server, report, &file, &trials)
                });
                // This part takes an hour, and a run that is cut short keeps what it has.
                report.record(false)?;
                has_found = true;
            }
        }
    }
    ensure!(has_found, "no case has \"{}\" in its name", option("CASE").unwrap_or_default());
    configure(server, &mut settings, &[])
}
