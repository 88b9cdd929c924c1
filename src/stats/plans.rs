//! What EXPLAIN ANALYZE says of a statement's batches, prefetches and foreign keys.

use std::cell::Cell;
use std::ffi::CStr;

use super::counters::{
    FOREIGN_KEYS_PROBED, FOREIGN_KEYS_REMEMBERED, LEAVES_PREFETCHED, ROWS_BATCHED,
};
use crate::pg::hooks::chain::{Next, Wrapper};
use crate::pg::hooks::command::{COMMANDS, Command, Verb};
use crate::pg::hooks::explain::{Summary, subscribe};

const LABELS: [&CStr; 3] =
    [c"Brisk Batched Rows", c"Brisk Prefetched Pages", c"Brisk Foreign Key Checks"];

thread_local! {
    /// The totals as the innermost EXPLAIN began its current plan.
    static BEFORE: Cell<Option<[u64; 3]>> = const { Cell::new(None) };
}

fn totals() -> [u64; 3] {
    let checks = FOREIGN_KEYS_PROBED.get() + FOREIGN_KEYS_REMEMBERED.get();
    [ROWS_BATCHED.get(), LEAVES_PREFETCHED.get(), checks]
}

pub fn install() {
    if subscribe(summarize) {
        let before = |command: &Command| command.verb == Verb::Explain;
        COMMANDS.subscribe(Wrapper { before, around: run_explain });
    }
}

fn run_explain(_: &Command, next: Next) {
    let outer = BEFORE.replace(Some(totals()));
    // An error is raised once we return.
    _ = next.attempt();
    BEFORE.set(outer);
}

/// A plan that has gained nothing gets no lines, so most stay as tools know them. A rule may give a statement several plans.
fn summarize(summary: &mut Summary) {
    let (Some(before), now) = (BEFORE.get(), totals()) else { return };
    BEFORE.set(Some(now));
    if now != before {
        (0..LABELS.len()).for_each(|at| summary.show(LABELS[at], now[at] - before[at]));
    }
}
