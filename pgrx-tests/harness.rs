//! Servers and connections that panic where a test would.

use std::ops::{Deref, DerefMut};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use brisk_cluster::Cluster;
use once_cell::sync::Lazy;
use postgres::error::{DbError, SqlState};
use postgres::{Client, SimpleQueryMessage};

/// `SEED=n make test` draws other values.
pub fn seed() -> u64 {
    brisk_cluster::number("SEED", 1).unwrap()
}

/// Leaves all to PostgreSQL that has a switch. The library must be loaded.
pub const SWITCHES_OFF: &str =
    "SELECT set_config(name, 'off', false) FROM pg_settings WHERE name ~ '^brisk.enable'";

/// pgrx builds and installs the extension before the first test that it runs.
pub static INSTALLED: Lazy<()> = Lazy::new(|| {
    let settings = super::pg_test::postgresql_conf_options();
    pgrx_tests::run_test("opclasses_are_valid", None, settings).expect("the extension installs");
});

/// A server with the extension, and a connection to it.
pub struct Server {
    session: Session,
    pub cluster: Cluster,
}

impl Server {
    pub fn new() -> Self {
        Self::with(&[])
    }

    pub fn with(settings: &[&str]) -> Self {
        Self::on(Self::unwatched(settings))
    }

    /// A server whose log is the caller's to judge.
    pub fn unwatched(settings: &[&str]) -> Cluster {
        Lazy::force(&INSTALLED);
        let usual = [
            "fsync = off",
            "autovacuum = off",
            "jit = off",
            "max_parallel_workers_per_gather = 0",
            "statement_timeout = 5min",
            // A standby has no slot.
            "wal_keep_size = 1GB",
        ];
        let cluster = Cluster::new(&[&usual, settings].concat()).unwrap();
        Session::open(&cluster, "postgres").run("CREATE EXTENSION pg_brisk");
        cluster
    }

    pub fn on(cluster: Cluster) -> Self {
        Self { session: Session::open(&cluster, "postgres"), cluster }
    }

    pub fn connect(&self) -> Session {
        Session::open(&self.cluster, "postgres")
    }

    /// Runs a script through psql, to its first error if `options` say so, and returns the output.
    pub fn psql(&self, options: &[&str], script: &str) -> std::process::Output {
        let file = self.cluster.home().join("script.sql");
        std::fs::write(&file, script).unwrap();
        self.cluster.program("psql").args(["-X", "-fscript.sql"]).args(options).output().unwrap()
    }

    /// Stops the server as a crash would, runs `meanwhile`, and starts it again.
    pub fn crash(&mut self, meanwhile: impl FnOnce(&Cluster)) {
        self.cluster.stop_immediately().unwrap();
        meanwhile(&self.cluster);
        self.cluster.start().unwrap();
        self.session = self.connect();
    }
}

impl Deref for Server {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl DerefMut for Server {
    fn deref_mut(&mut self) -> &mut Session {
        &mut self.session
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let log = self.cluster.log();
        if thread::panicking() {
            let lines: Vec<_> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(20)..];
            last.iter().for_each(|line| eprintln!("{line:.300}"));
        } else {
            // A leaked pin or snapshot is only a warning, and a worker's crash may go unseen.
            let alarms = ["] WARNING:", "] PANIC:", "terminated by signal"];
            let alarm = log.lines().find(|line| alarms.iter().any(|word| line.contains(word)));
            assert_eq!(alarm, None, "in the server's log");
        }
    }
}

/// A connection, and its process.
pub struct Session(Client, u32);

impl Session {
    pub fn open(cluster: &Cluster, database: &str) -> Self {
        let mut session = Self(cluster.connect(database).unwrap(), 0);
        session.1 = session.number("pg_backend_pid()") as u32;
        session.run(&format!("SELECT setseed({} / 1e6)", seed() % 1_000_000));
        session
    }

    pub fn pid(&self) -> u32 {
        self.1
    }

    /// The most private memory that its process has held.
    pub fn peak_megabytes(&self) -> f64 {
        brisk_cluster::peak_private_memory(self.pid()).unwrap() as f64 / 1024.0
    }

    /// The rows of all statements in `sql`, as text, with `|` between columns.
    pub fn attempt(&mut self, sql: &str) -> Result<Vec<String>, Box<DbError>> {
        let messages = self.0.simple_query(sql).map_err(|error| {
            Box::new(error.as_db_error().unwrap_or_else(|| panic!("{error:?} in: {sql}")).clone())
        })?;
        let text = |message: &SimpleQueryMessage| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            let columns: Vec<_> = (0..row.len()).map(|at| row.get(at).unwrap_or("NULL")).collect();
            Some(columns.join("|"))
        };
        Ok(messages.iter().filter_map(text).collect())
    }

    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Vec<String> {
        match self.attempt(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}\nin: {sql}"),
        }
    }

    #[track_caller]
    pub fn value(&mut self, expression: &str) -> String {
        self.run(&format!("SELECT ({expression})")).remove(0)
    }

    #[track_caller]
    pub fn number(&mut self, expression: &str) -> f64 {
        self.value(expression).parse().unwrap()
    }

    #[track_caller]
    pub fn holds(&mut self, condition: &str) -> bool {
        self.value(condition) == "t"
    }

    /// Runs `sql`, and returns whether the connection ended under it.
    pub fn ends_during(mut self, sql: &str) -> bool {
        self.0.batch_execute(sql).is_err() && self.0.batch_execute("").is_err()
    }

    /// Expects an error with this code.
    #[track_caller]
    pub fn fails(&mut self, sql: &str, code: SqlState) -> Box<DbError> {
        let error = self.attempt(sql).expect_err(sql);
        assert_eq!(*error.code(), code, "{error}\nin: {sql}");
        error
    }

    pub fn major(&mut self) -> u32 {
        self.number("current_setting('server_version_num')::int / 10000") as u32
    }

    pub fn define_collations(&mut self) {
        self.run(include_str!("collations.sql"));
    }

    pub fn counter(&mut self, name: &str) -> u64 {
        self.number(&format!("SELECT value FROM brisk.stats WHERE name = '{name}'")) as u64
    }

    /// By how much `sql` raises a counter.
    #[track_caller]
    pub fn counts(&mut self, name: &str, sql: &str) -> u64 {
        let before = self.counter(name);
        self.run(sql);
        self.counter(name) - before
    }

    /// One figure of `brisk.inspect`.
    pub fn inspect(&mut self, index: &str, figure: &str) -> f64 {
        self.number(&format!("brisk.inspect('{index}') ->> '{figure}'"))
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        let start = Instant::now();
        while !self.holds(condition) {
            assert!(start.elapsed() < Duration::from_secs(120), "never came true: {condition}");
            thread::sleep(Duration::from_millis(10));
        }
    }

    /// The rows of `sql`, or what a client learns of its error.
    pub fn outcome(&mut self, sql: &str) -> String {
        let error = |error: Box<DbError>| {
            // The place of a row that is being waited for depends on how many have been stored.
            let context = error.where_().filter(|it| !it.contains("while ")).map(String::from);
            (
                error.code().clone(),
                error.message().to_owned(),
                error.constraint().map(String::from),
                context,
            )
        };
        format!("{:?}", self.attempt(sql).map_err(error))
    }

    /// Runs `meanwhile` once `sql` waits for a lock, or has ended. Returns its outcome, and whether it waited.
    pub fn outcome_beside(
        &mut self,
        sql: &str,
        watcher: &mut Self,
        meanwhile: impl FnOnce(),
    ) -> (String, bool) {
        let (waits, mut has_waited) =
            (format!("pg_blocking_pids({}) <> '{{}}'", self.pid()), false);
        thread::scope(|scope| {
            let statement = scope.spawn(|| self.outcome(sql));
            while !statement.is_finished() && !has_waited {
                has_waited = watcher.holds(&waits);
            }
            meanwhile();
            (statement.join().unwrap(), has_waited)
        })
    }

    /// Starts `sql`, and returns once `watcher` sees it wait for a lock.
    pub fn block_on(mut self, sql: &str, watcher: &mut Self) -> Blocked {
        let (pid, sql) = (self.pid(), sql.to_owned());
        let thread = thread::spawn(move || (self.attempt(&sql), self));
        watcher.wait_until(&format!("pg_blocking_pids({pid}) <> '{{}}'"));
        Blocked(thread)
    }
}

type Outcome = (Result<Vec<String>, Box<DbError>>, Session);

pub struct Blocked(JoinHandle<Outcome>);

impl Blocked {
    pub fn finish(self) -> Outcome {
        self.0.join().unwrap()
    }
}
