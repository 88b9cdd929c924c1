//! The column cache: chosen columns of all-visible blocks, shared by all connections, and a scan that
//! reads the heap only for the blocks that it lacks. `docs/internals-cache.md` says why a cached
//! block can be trusted.

mod aggregate;
mod chunks;
mod cost;
mod define;
mod filter;
mod kind;
mod scan;

use std::ffi::CStr;

pub use self::define::{cache, status, uncache};
use crate::pg::cache_node::Executor;
use crate::pg::cache_plan::{self, Cost, Planner, Work};
use crate::pg::relation::Table;
use crate::pg::table_blocks::ColumnNumber;
use crate::pg::{Oid, cache_catalog};
use crate::settings;

struct ColumnCache;

pub fn install() {
    cache_catalog::install();
    cache_plan::install::<ColumnCache>();
}

impl Executor for ColumnCache {
    type Scan = scan::Scan;
    type Aggregates = aggregate::Aggregates;
}

impl Planner for ColumnCache {
    #[inline]
    fn is_wanted() -> bool {
        settings::ENABLE_CACHE_SCAN.get() && cache_catalog::has_any()
    }

    #[inline]
    fn is_worth_planning(rows: f64) -> bool {
        cost::is_worth_planning(rows)
    }

    fn cached_columns(table: &Table) -> Vec<ColumnNumber> {
        define::usable_columns(table)
    }

    fn cost(table: &Table, work: &Work) -> Cost {
        cost::scan(table, work)
    }

    fn aggregate_cost(name: &CStr, argument: Option<Oid>) -> Option<f64> {
        aggregate::Aggregate::new(name, argument).map(|_| cost::per_value())
    }
}
