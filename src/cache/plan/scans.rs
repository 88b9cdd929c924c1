//! Offers a scan of a table's cached columns.
//!
//! Its own tuple has the columns that the query needs, those of its output first.

use brisk_memory::BigVec;

use super::calls;
use super::cost::{self, State, Work, time};
use crate::cache::catalog;
use crate::cache::compile::Program;
use crate::cache::define::usable_columns;
use crate::cache::scan_node::{CacheScan, ScanPlan};
use crate::pg::plan::custom_path::{CustomPath, Offer};
use crate::pg::plan::expr::{Expr, Exprs};
use crate::pg::plan::rel::{Output, Rel, Restriction};
use crate::pg::process::session;
use crate::pg::relation::handle::is_system;
use crate::pg::relation::table::ColumnNumber;
use crate::settings;

/// Whether any table may have cached columns.
#[inline]
pub fn is_wanted() -> bool {
    settings::ENABLE_CACHE_SCAN.get() && catalog::has_any()
}

pub fn offer(rel: Rel) {
    let is_promising = rel.table().is_some()
        && cost::is_worth_planning(rows_to_read(rel))
        && !cost::is_hopeless(rel);
    let Some(scan) = is_promising.then(|| Scanning::new(rel, rel.output(), None)).flatten() else {
        return;
    };
    scan.path(0).submit();
    // A nested loop into a partitioned table needs a path with parameters for each partition,
    // which the planner can make from a sequential scan, and not from ours.
    if rel.is_member() {
        rel.keep_sequential_scan();
    }
    if let workers @ 1.. = rel.parallel_workers() {
        scan.path(workers).submit();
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

/// A scan that the cache can serve.
pub struct Scanning<'a> {
    pub rel: Rel<'a>,
    output: Output<'a>,
    own_tuple: Exprs<'a>,
    pub cached: Vec<ColumnNumber>,
    gives_lanes: bool,
    work: Work,
}

impl<'a> Scanning<'a> {
    /// `in_lanes` is the time that a parent which takes lanes spends on each row.
    pub fn new(rel: Rel<'a>, output: Output<'a>, in_lanes: Option<f64>) -> Option<Self> {
        let (level, table) = (rel.level, rel.table().filter(|table| !is_system(table.oid()))?);
        // A row that may be locked or changed is needed whole, for a recheck.
        let is_plain = !(level.marks_rows() || rel.is_lateral() || session::is_serializable());
        (is_plain && is_wanted() && !rel.is_target() && !rel.is_empty()).then_some(())?;
        let table = table.open();
        // A worker cannot tell that its transaction made the file, so it must never get such a plan.
        (!table.is_private() && !session::is_parallel_worker()).then_some(())?;
        let cached = usable_columns(&table)?;

        let conditions = BigVec::from_iter(rel.restrictions().filter(|it| !it.is_constant()));
        let clauses = || conditions.iter().copied().map(Restriction::expr);
        let columns = Exprs::from_iter(level.memory(), output.exprs().iter().chain(clauses()))
            .columns(level.memory());
        let is_cached =
            |column: Expr| column.as_column().is_some_and(|it| cached.contains(&it.number));
        let own_tuple = columns.iter().all(is_cached).then(|| columns.distinct(level.memory()))?;

        let (mut program, gives_lanes) = (Program::default(), in_lanes.is_some());
        let terms = program.conditions(clauses());
        let (mut rows, mut time, mut executor, mut calls) = (rel.stored_rows(), 0.0, 0.0, 0.0);
        // Those on the packed codes take no time of their own, and run first.
        let mut steps = BigVec::from_iter(
            terms
                .iter()
                .zip(&conditions)
                .map(|(term, &it)| (cost::time_of(term, gives_lanes), term, it)),
        );
        steps.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        for (each, term, condition) in steps {
            time += rows * each;
            calls += calls::count(rel, &table, (&program, term), rows);
            executor +=
                if term.is_quiet { 0.0 } else { rows * level.cost_of(condition.expr()).per_row };
            rows *= level.selectivity(&[condition]);
        }
        let mut each_row = in_lanes.unwrap_or(time::EMIT);
        for output in output.exprs().iter().filter(|_| gives_lanes) {
            let term = program.term(output);
            each_row += cost::time_of(&term, true);
            calls += calls::count(rel, &table, (&program, &term), rel.rows());
        }
        // The executor would have to compute the outputs too, so lanes are not the slower way by more than that.
        time += rel.rows() * each_row.min(time::EMIT);
        (settings::EAGER.get() || !calls::outweigh_the_heap(rel, &table, calls)).then_some(())?;

        let state = State::of(rel, &table, &cached);
        let work = Work { state, columns: own_tuple.iter().count(), time, executor };
        Some(Self { rel, output, own_tuple, cached, gives_lanes, work })
    }

    pub fn path(&self, workers: usize) -> CustomPath<'a> {
        let Self { rel, output, own_tuple, gives_lanes, .. } = *self;
        let mut estimate = self.work.estimate(rel, workers);
        if !gives_lanes {
            estimate.startup += output.cost().startup;
            estimate.total += output.cost().startup + output.cost().per_row * estimate.rows;
        }
        let (data, children) =
            (ScanPlan { cached: self.cached.clone(), gives_lanes }, BigVec::new());
        CustomPath::new::<CacheScan>(
            rel,
            Offer { data, own_tuple, output, children, estimate, workers },
        )
    }
}
