//! Throw-away PostgreSQL servers, reachable only through a socket in their own directory.
//!
//! The server is the one that `PGRX_PG_CONFIG_PATH` names. Its data goes under `BRISK_SCRATCH`, and
//! it runs as that directory's owner, since it will not run as root. The make targets set both.

use std::ffi::{OsStr, OsString};
use std::fmt::Display;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::str::FromStr;
use std::sync::LazyLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow, ensure};
use postgres::{Client, Config, NoTls};
use tempfile::TempDir;

const LOG: &str = "server.log";

pub struct Cluster {
    home: TempDir,
    pub programs: PathBuf,
    owner: (u32, u32),
}

impl Cluster {
    /// Creates and starts a server with these lines in its configuration.
    pub fn new(settings: &[&str]) -> Result<Self> {
        // A copy takes an eighth of initdb's time.
        static TEMPLATE: LazyLock<Result<Cluster>> =
            LazyLock::new(|| Cluster::create(variable("PGRX_PG_CONFIG_PATH")?, &[], &[]));
        let template = TEMPLATE.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        let cluster = Self::reserve(template.programs.clone())?;
        run(cluster.command("cp").arg("-a").args([template.data(), cluster.data()]))?;
        cluster.configure(settings)?;
        cluster.start()?;
        Ok(cluster)
    }

    /// Creates a server of the installation with this `pg_config`, and does not start it.
    pub fn create(pg_config: OsString, initdb: &[&str], settings: &[&str]) -> Result<Self> {
        let programs = run(Command::new(pg_config).arg("--bindir"))?;
        let cluster = Self::reserve(programs.trim().into())?;
        let options =
            ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"];
        run(cluster.program("initdb").args(options).args(initdb))?;
        cluster.configure(settings)?;
        Ok(cluster)
    }

    /// Creates and starts a streaming standby of this server.
    pub fn standby(&self, settings: &[&str]) -> Result<Self> {
        let standby = Self::reserve(self.programs.clone())?;
        let options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--pgdata"];
        run(self.program("pg_basebackup").args(options).arg(standby.data()))?;
        standby.configure(settings)?;
        standby.start()?;
        Ok(standby)
    }

    fn reserve(programs: PathBuf) -> Result<Self> {
        let scratch = variable("BRISK_SCRATCH")?;
        let (home, metadata) = (TempDir::new_in(&scratch)?, fs::metadata(&scratch)?);
        chown(&home, Some(metadata.uid()), Some(metadata.gid()))?;
        Ok(Self { home, programs, owner: (metadata.uid(), metadata.gid()) })
    }

    fn configure(&self, settings: &[&str]) -> Result<()> {
        let (file, home) = (self.data().join("postgresql.conf"), self.home().display());
        let own = format!("listen_addresses = ''\nunix_socket_directories = '{home}'\n");
        Ok(fs::write(&file, fs::read_to_string(&file)? + &own + &settings.join("\n") + "\n")?)
    }

    /// The directory of its socket, which is also where its programs run.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn data(&self) -> PathBuf {
        self.home().join("data")
    }

    /// One of the server's programs, set up to talk to it and to no other.
    pub fn program(&self, name: &str) -> Command {
        self.command(self.programs.join(name))
    }

    /// Any program, run as the server's owner.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.uid(self.owner.0).gid(self.owner.1).current_dir(self.home());
        command
            .env_clear()
            .envs(env::vars_os().filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"PG")));
        command.env("PGDATA", self.data()).env("PGHOST", self.home()).env("PGUSER", "postgres");
        // A backtrace would be part of each error of ours, and takes much memory.
        command.env("HOME", self.home()).env_remove("RUST_BACKTRACE");
        command
    }

    pub fn start(&self) -> Result<()> {
        let started = run(self.program("pg_ctl").args(["start", "--log", LOG]));
        started.map(drop).with_context(|| self.log())
    }

    pub fn stop(&self) -> Result<()> {
        run(self.program("pg_ctl").args(["stop", "--mode=fast", "--timeout=600"])).map(drop)
    }

    /// Stops without a checkpoint, as a crash would.
    pub fn stop_immediately(&self) -> Result<()> {
        run(self.program("pg_ctl").args(["stop", "--mode=immediate"])).map(drop)
    }

    pub fn log(&self) -> String {
        self.log_from(0)
    }

    pub fn log_length(&self) -> u64 {
        fs::metadata(self.home().join(LOG)).map_or(0, |log| log.len())
    }

    /// What it has logged since its log had this length.
    pub fn log_from(&self, length: u64) -> String {
        let mut bytes = Vec::new();
        // It has no log before its first start.
        let _ = File::open(self.home().join(LOG))
            .and_then(|mut log| log.seek(SeekFrom::Start(length)).and(log.read_to_end(&mut bytes)));
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn config(&self, database: &str) -> Config {
        Config::new().host_path(self.home()).user("postgres").dbname(database).clone()
    }

    pub fn connect(&self, database: &str) -> Result<Client> {
        Ok(self.config(database).connect(NoTls)?)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // It may not be running.
        let _ = self.stop_immediately();
    }
}

/// An environment variable that the make targets set.
pub fn variable(name: &str) -> Result<OsString> {
    env::var_os(name).with_context(|| format!("{name} is not set; use make"))
}

/// A make variable that the user may set.
pub fn option(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

/// One that holds a number.
pub fn number<T: FromStr>(name: &str, default: T) -> Result<T> {
    let number = option(name).map_or(Some(default), |text| text.parse().ok());
    number.with_context(|| format!("{name} must be a whole number"))
}

/// These figures of a process's status, in kilobytes, unless it has ended.
fn memory<const N: usize>(pid: impl Display, names: [&str; N]) -> Option<[u64; N]> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    let figure = |name| status.split_once(name)?.1.split_whitespace().next()?.parse().ok();
    names.into_iter().map(figure).collect::<Option<Vec<_>>>()?.try_into().ok()
}

/// The kilobytes that a process holds outside shared memory, unless it has ended.
pub fn private_memory(pid: impl Display) -> Option<u64> {
    memory(pid, ["RssAnon:"]).map(|[private]| private)
}

/// The most that it has held. Pages of its program files are left out: how many of them the kernel
/// maps at each fault differs from machine to machine, by megabytes in all.
pub fn peak_private_memory(pid: impl Display) -> Option<u64> {
    memory(pid, ["VmHWM:", "RssShmem:", "RssFile:"])
        .map(|[peak, shared, files]| peak.saturating_sub(shared + files))
}

/// Runs a program to its end, and returns its output.
pub fn run(command: &mut Command) -> Result<String> {
    let output =
        command.output().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(
        output.status.success(),
        "{:?} failed: {}{}",
        command.get_program(),
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}
