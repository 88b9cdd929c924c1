//! The indexes and queries over `workloads.sql`, with their targets.

use std::fmt;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Gist,
    Brisk,
    Btree,
}

pub const METHODS: [Method; 3] = [Method::Gist, Method::Brisk, Method::Btree];

impl fmt::Display for Method {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Gist => "gist",
            Self::Brisk => "brisk_gist",
            Self::Btree => "btree",
        })
    }
}

pub struct Query {
    pub name: &'static str,
    /// Joins the table `t` to a sample `s` of its rows.
    pub condition: &'static str,
    pub probes: usize,
    /// How many times as fast as stock GiST a probe should be.
    pub speedup: f64,
    /// At most how many times a B-tree's time it should take, if a B-tree can do it.
    pub btree_ratio: Option<f64>,
}

pub struct Workload {
    pub table: &'static str,
    pub columns: &'static str,
    /// How many times as fast as the sorted build of PostgreSQL 18 the build should be.
    pub build_speedup: f64,
    pub queries: &'static [Query],
}

impl Workload {
    pub fn index(&self, method: Method) -> String {
        format!("{}_{method}", self.table)
    }
}

const fn lookup(name: &'static str, condition: &'static str, btree_ratio: f64) -> Query {
    Query { name, condition, probes: 50_000, speedup: 1.0 / 1.1, btree_ratio: Some(btree_ratio) }
}

pub const TOKENS: Workload = Workload {
    table: "tokens",
    columns: "id, block_range",
    build_speedup: 4.0,
    queries: &[lookup("tokens", "t.id = s.id AND t.block_range && s.block_range", 1.3)],
};

pub const ACCOUNTS: Workload = Workload {
    table: "accounts",
    columns: "aid",
    build_speedup: 2.0,
    queries: &[lookup("accounts", "t.aid = s.aid", 1.3)],
};

pub const BOOKINGS: Workload = Workload {
    table: "bookings",
    columns: "room, during",
    build_speedup: 4.0,
    queries: &[
        Query {
            name: "bookings by room and time",
            condition: "t.room = s.room AND t.during && s.during",
            probes: 20_000,
            speedup: 5.0,
            btree_ratio: None,
        },
        Query {
            name: "bookings by time alone",
            condition: "t.during && tstzrange(lower(s.during), lower(s.during) + '1 hour')",
            probes: 40,
            speedup: 5.0,
            btree_ratio: None,
        },
    ],
};

pub const KEYS: Workload = Workload {
    table: "keys",
    columns: "t",
    build_speedup: 4.0,
    queries: &[lookup("keys.t", "t.t = s.t", 2.0)],
};

pub const ALL: [Workload; 4] = [TOKENS, ACCOUNTS, BOOKINGS, KEYS];
