//! Offers a scan of a table's cached columns.
//!
//! Its own tuple has the columns that the query needs, those of its output first.

use brisk_memory::BigVec;

use super::cost::{self, Work};
use crate::cache::catalog;
use crate::cache::condition::divide;
use crate::cache::define::usable_columns;
use crate::cache::scan_node::{CacheScan, ScanPlan};
use crate::pg::plan::custom_path::{CustomPath, Estimate, Offer};
use crate::pg::plan::expr::{Expr, Exprs};
use crate::pg::plan::rel::{Rel, Restriction, processes_for};
use crate::pg::process::session;
use crate::pg::relation::handle::is_system;
use crate::settings;

/// Whether any table may have cached columns.
#[inline]
pub fn is_wanted() -> bool {
    settings::ENABLE_CACHE_SCAN.get() && catalog::has_any()
}

pub fn offer(rel: Rel) {
    let Some(whole) =
        cost::is_worth_planning(rows_to_read(rel)).then(|| path(rel, true, 0)).flatten()
    else {
        return;
    };
    whole.submit();
    // A nested loop into a partitioned table needs a path with parameters for each partition,
    // which the planner can make from a sequential scan, and not from ours.
    if rel.is_member() {
        rel.keep_sequential_scan();
    }
    if let workers @ 1.. = rel.parallel_workers() {
        path(rel, true, workers).into_iter().for_each(CustomPath::submit);
    }
}

/// How many of a table's rows a sequential scan is expected to read. That is all, unless the query
/// hands the first few that pass straight to a LIMIT or an EXISTS.
fn rows_to_read(rel: Rel) -> f64 {
    let wanted = rel.level.wanted_rows().filter(|_| !rel.level.combines_rows());
    // Those rows may come from any of a table's partitions.
    let share = wanted.and_then(|wanted| Some(wanted / rel.level.sole_relation()?.rows()));
    rel.stored_rows() * share.map_or(1.0, |share| share.min(1.0))
}

/// `emits` says whether the scan hands its rows to the executor.
pub fn path(rel: Rel<'_>, emits: bool, workers: usize) -> Option<CustomPath<'_>> {
    let (level, table) = (rel.level, rel.table().filter(|table| !is_system(table.oid()))?);
    // A row that may be locked or changed is needed whole, for a recheck.
    let is_plain = !(level.marks_rows() || rel.is_lateral() || session::is_serializable());
    (is_plain && is_wanted() && !rel.is_target() && !rel.is_empty()).then_some(())?;
    let table = table.open();
    // A worker cannot tell that its transaction made the file, so it must never get such a plan.
    (!table.is_private() && !session::is_parallel_worker()).then_some(())?;
    let cached = Some(usable_columns(&table)).filter(|cached| !cached.is_empty())?;

    let (output, output_cost) = rel.output();
    let clauses = rel.restrictions().filter(|it| !it.is_constant()).map(Restriction::expr);
    let columns =
        Exprs::from_iter(level.memory(), output.iter().chain(clauses)).columns(level.memory());
    let is_cached = |column: Expr| column.as_column().is_some_and(|it| cached.contains(&it.number));
    let own_tuple = columns.iter().all(is_cached).then(|| columns.distinct(level.memory()))?;

    let [simple, rest] = divide(rel.restrictions());
    let rest_cost = level.cost_of_tests(&rest);
    let work = Work {
        blocks: rel.blocks(),
        rows: rel.stored_rows(),
        all_visible: rel.all_visible(),
        columns: own_tuple.len(),
        conditions: simple.len(),
        selected: rel.stored_rows() * level.selectivity(&simple),
        rest_per_row: rest_cost.per_row,
        emits,
        page_cost: rel.page_cost(),
    };
    let (cost, processes) = (cost::scan(&table, &work), processes_for(workers));
    let startup = cost.startup + rest_cost.startup + output_cost.startup;
    let total =
        startup + cost.disk + (cost.processor + output_cost.per_row * rel.rows()) / processes;
    let estimate = Estimate { rows: rel.rows() / processes, startup, total };
    let (data, conditions, children) = (ScanPlan { cached }, Exprs::NONE, BigVec::new());
    Some(CustomPath::new::<CacheScan>(
        rel,
        Offer { data, own_tuple, conditions, children, estimate, workers },
    ))
}
