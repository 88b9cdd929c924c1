//! `brisk_gist` and its operator classes.

mod builds;
mod columns;
mod concurrency;
mod constraints;
mod durability;
mod errors;
mod foreign;
mod format;
mod layouts;
mod lists;
mod planner;
mod types;
mod verify;

use super::harness::{Server, Session};
use super::oracle::Plan;

/// `t(id, span)`: ids in no order, each with about ten short ranges.
fn load(session: &mut Session, rows: usize) {
    session.run(&format!("CREATE TABLE t AS {}", generate(1, rows)));
}

fn generate(first: usize, last: usize) -> String {
    format!(
        "SELECT (hashint4(i) & 1048575) % 2000 AS id, int4range(i, i + 1 + i % 97) AS span
         FROM generate_series({first}, {last}) i"
    )
}

/// Checks the index `ix` on `t(id, span)`.
#[track_caller]
fn check(session: &mut Session) {
    session.run("SELECT brisk.verify('ix')");
    session.agrees("SELECT id, span FROM t WHERE id = 77", &Plan::ALL);
    session.agrees("SELECT id, span FROM t WHERE id < 900 AND span && '[500,900)'", &Plan::ALL);
}
