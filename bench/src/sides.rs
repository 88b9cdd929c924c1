//! A database with an ordinary locale, and connections to it with and without the library.

use std::time::Instant;

use anyhow::{Context, Result};
use postgres::{Client, NoTls};

use crate::server::Server;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Stock,
    Ours,
}

pub const SIDES: [Side; 2] = [Side::Stock, Side::Ours];

impl Side {
    /// As `PGOPTIONS` takes them.
    pub fn options(self) -> String {
        let library = match self {
            Self::Stock => "",
            Self::Ours => {
                " -c session_preload_libraries=pg_brisk -c brisk.enable_btree_build=on \
                 -c brisk.enable_stock_gin=on -c brisk.enable_stock_gist=on \
                 -c brisk.enable_btree_insert=on -c brisk.enable_fkey_probe=on"
            }
        };
        format!("-c maintenance_work_mem=256MB{library}")
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locale {
    Libc,
    Icu,
}

impl Locale {
    /// Those that the server has.
    pub fn all(server: &mut Server) -> Result<Vec<Self>> {
        let has_icu =
            server.number("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'")? > 0.0;
        Ok([Self::Libc].into_iter().chain(has_icu.then_some(Self::Icu)).collect())
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Libc => "libc",
            Self::Icu => "ICU",
        }
    }

    /// It lacks the extension, which on 18 would load the library into every connection.
    pub fn create_database(self, server: &mut Server, name: &str) -> Result<()> {
        let provider = match self {
            Self::Libc => "",
            Self::Icu => "LOCALE_PROVIDER icu ICU_LOCALE 'en-US'",
        };
        server.run(&format!(
            r#"CREATE DATABASE "{name}" TEMPLATE template0 LOCALE 'en_US.UTF-8' {provider}"#
        ))
    }
}

pub struct Sides([Client; 2]);

impl Sides {
    pub fn connect(server: &Server, database: &str) -> Result<Self> {
        let connect =
            |side: Side| server.cluster.config(database).options(&side.options()).connect(NoTls);
        Ok(Self([connect(Side::Stock)?, connect(Side::Ours)?]))
    }

    pub fn client(&mut self, side: Side) -> &mut Client {
        &mut self.0[side as usize]
    }

    pub fn run(&mut self, side: Side, sql: &str) -> Result<()> {
        self.client(side).batch_execute(sql).with_context(|| sql.to_owned())
    }

    pub fn run_on_both(&mut self, sql: &str) -> Result<()> {
        SIDES.into_iter().try_for_each(|side| self.run(side, sql))
    }

    pub fn seconds(&mut self, side: Side, sql: &str) -> Result<f64> {
        self.run(side, "CHECKPOINT")?;
        let start = Instant::now();
        self.run(side, sql)?;
        Ok(start.elapsed().as_secs_f64())
    }

    /// Times a statement that makes the index `built`, and drops that.
    pub fn build(&mut self, side: Side, sql: &str) -> Result<f64> {
        let seconds = self.seconds(side, sql)?;
        self.run(side, "SET search_path = public, app; DROP INDEX built")?;
        Ok(seconds)
    }

    /// How many B-trees and hash indexes our connection has built on the fast path.
    pub fn fast_builds(&mut self) -> Result<i64> {
        self.counted(&["btree_builds", "hash_builds"])
    }

    /// The sum of some of our connection's counters.
    pub fn counted(&mut self, names: &[&str]) -> Result<i64> {
        Self::counted_in(self.client(Side::Ours), names)
    }

    /// The same for any connection that has the library.
    pub fn counted_in(client: &mut Client, names: &[&str]) -> Result<i64> {
        let mut transaction = client.transaction()?;
        transaction.batch_execute("CREATE EXTENSION pg_brisk")?;
        let sum = "SELECT coalesce(sum(value), 0)::int8 FROM brisk.stats WHERE name = ANY ($1)";
        Ok(transaction.query_one(sum, &[&names])?.get(0))
    }
}
