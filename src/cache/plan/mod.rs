//! What the cache offers the planner: a scan of a table's cached columns, and aggregates over such scans.

mod aggregates;
mod calls;
mod cost;
mod scans;
mod variety;

use std::cell::Cell;

use super::aggregate_node::CacheAggregate;
use super::scan_node::CacheScan;
use crate::pg::hooks::chain::Wrapper;
use crate::pg::hooks::planner::{AGGREGATIONS, PLANNINGS, SCANS};
use crate::pg::plan::custom_scan;

thread_local! {
    /// Whether the innermost query being planned is a cursor that might move backwards, or be asked for
    /// its row's address. Only a sequential scan is sure to allow both.
    static IS_FOR_CURSOR: Cell<bool> = const { Cell::new(false) };
}

pub fn install() {
    custom_scan::register::<CacheScan>();
    custom_scan::register::<CacheAggregate>();
    PLANNINGS.subscribe(Wrapper {
        before: |query| (query.is_for_cursor && !query.has_aggregates) != IS_FOR_CURSOR.get(),
        around: |_, next| {
            let outer = IS_FOR_CURSOR.replace(!IS_FOR_CURSOR.get());
            let outcome = next.attempt();
            IS_FOR_CURSOR.set(outer);
            outcome.unwrap_or_else(|failure| failure.raise());
        },
    });
    SCANS.subscribe(|rel| {
        if !IS_FOR_CURSOR.get() {
            scans::offer(rel);
        }
    });
    AGGREGATIONS.subscribe(aggregates::offer);
}
