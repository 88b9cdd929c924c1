//! What a scan costs.
//!
//! The planner takes a page that an index leads to for one from the disk, and so overrates most plans with an index.
//! We must not win against those on paper alone. So our work is estimated in nanoseconds, and converted at the rate
//! of such a page that is in memory. But where the planner would read the whole table, the cache is never slower
//! unless `calls.rs` says so. So it costs at most a little less than a sequential scan.

use brisk_columns::CHUNK_BLOCKS;
use brisk_evaluate::Expr as Vector;

use crate::cache::chunks::{Chunks, Purpose, blocks_of, chunks_in};
use crate::cache::compile::Term;
use crate::cache::worker;
use crate::pg::plan::custom_path::Estimate;
use crate::pg::plan::rel::{Rel, processes_for, unit_costs};
use crate::pg::relation::table::{ColumnNumber, Table};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::table_blocks::BlockReader;
use crate::settings;

/// In rows of a sequential scan: to set a scan up.
const STARTUP_ROWS: f64 = 200.0;
/// The planner takes costs within a hundredth for equal.
const SHARE_OF_SEQUENTIAL: f64 = 0.98;
/// So many chunks show how much of a table is valid. A table with fewer is taken to be.
const SAMPLE: u32 = 8;

/// In nanoseconds.
pub mod time {
    /// To fetch a row through an index, from a page in shared buffers.
    pub const RANDOM_PAGE: f64 = 1500.0;
    /// To find a chunk and ask the visibility map, and to look at one block's LSN.
    pub const CHUNK: f64 = 1500.0;
    pub const CHECK: f64 = 150.0;
    /// For each row: to copy one column's code, and one step of an expression.
    pub const VALUE: f64 = 0.5;
    pub const STEP: f64 = 0.7;
    /// To look up the result of a call, and to have the executor compute it.
    pub const LOOKUP: f64 = 5.0;
    pub const CALL: f64 = 40.0;
    /// To read a row of the heap.
    pub const HEAP_ROW: f64 = 40.0;
    /// To hand a row to the executor, and for the next node to take it.
    pub const EMIT: f64 = 50.0;
    /// To find a row's group, and to add one value there.
    pub const GROUP: f64 = 2.5;
    pub const FOLD: f64 = 1.0;
    /// To start and end workers at the default `parallel_setup_cost`, and for them to map each value.
    pub const WORKERS: f64 = 12e6;
    pub const MAPPING: f64 = 1.0;
}

/// A scan of fewer rows takes no longer than to cost another way.
pub fn is_worth_planning(rows: f64) -> bool {
    rows >= STARTUP_ROWS || settings::EAGER.get()
}

fn in_units(rel: Rel, nanoseconds: f64) -> f64 {
    nanoseconds / time::RANDOM_PAGE * rel.page_costs()[1]
}

fn finding_chunks(rel: Rel) -> f64 {
    rel.blocks() / CHUNK_BLOCKS as f64 * time::CHUNK
}

/// Whether the planner has a way that is done before we would have found all chunks.
pub fn is_hopeless(rel: Rel) -> bool {
    !settings::EAGER.get()
        && rel.least_cost().is_some_and(|it| it < in_units(rel, finding_chunks(rel)))
}

/// For each row. `has_all_rows` says whether a call that is not quiet may be made for many rows at once.
pub fn time_of(term: &Term, has_all_rows: bool) -> f64 {
    match &term.vector {
        Vector::Bound(_, _, value, _) if matches!(**value, Vector::Column(_)) => 0.0,
        _ if !term.is_quiet && !has_all_rows => time::CALL,
        vector => {
            let mut sum = 0.0;
            vector.for_each(&mut |part| {
                sum += match part {
                    Vector::Call(call) if call.keys.len() == 1 => time::LOOKUP,
                    Vector::Call(_) => time::CALL,
                    Vector::Among { .. } => 2.0 * time::STEP,
                    _ => time::STEP,
                }
            });
            sum
        }
    }
}

/// The shares of a table's blocks that the cache lacks now, and of those whose LSN a scan has to look at.
#[derive(Clone, Copy, Default)]
pub struct State {
    missing: f64,
    checked: f64,
}

impl State {
    /// Asks for the worker if it can help, since the query may never get to the cache.
    pub fn of(rel: Rel, table: &Table, cached: &[ColumnNumber]) -> Self {
        let blocks = table.blocks();
        let count = chunks_in(blocks).end;
        let is_wanted = count > SAMPLE && !settings::EAGER.get() && !is_hopeless(rel);
        let Some(snapshot) = is_wanted.then(Snapshot::active).flatten() else {
            return Self::default();
        };
        let mut chunks =
            Chunks::new(BlockReader::new(table, &snapshot), cached.into(), Purpose::Estimate);
        // None is the last, which may be short.
        let step = (count - 1) / SAMPLE;
        let lacks =
            |number| chunks.open(number, blocks_of(number, blocks), &[], |_| true).count_zeros();
        let missing: u32 = (0..SAMPLE).map(|at| step * at + step / 2).map(lacks).sum();
        chunks.let_go();
        if chunks.missed > 0 {
            worker::request(table);
        }
        let share = |count: u64| count as f64 / f64::from(SAMPLE) / CHUNK_BLOCKS as f64;
        Self { missing: share(missing.into()), checked: share(chunks.checked) }
    }
}

/// What a scan would do.
pub struct Work {
    pub state: State,
    pub columns: usize,
    /// That of its conditions, and of what becomes of the rows that pass, in all.
    pub time: f64,
    /// The planner's own cost of what the executor computes, in all.
    pub executor: f64,
}

impl Work {
    pub fn estimate(&self, rel: Rel, workers: usize) -> Estimate {
        let Self { state: State { missing, checked }, columns, time, executor } = *self;
        let (units, conditions, processes) =
            (unit_costs(), rel.restrictions_cost(), processes_for(workers));
        let (blocks, stored, rows) = (rel.blocks(), rel.stored_rows(), rel.rows() / processes);
        if settings::EAGER.get() {
            return Estimate {
                rows,
                startup: 0.0,
                total: stored * units.operator / 16.0 / processes,
            };
        }
        let values = stored * columns as f64;
        let shared = finding_chunks(rel)
            + checked * blocks * time::CHECK
            + missing * stored * time::HEAP_ROW
            + values * time::VALUE
            + time;
        let launch = if workers > 0 {
            units.workers / 1000.0 * (time::WORKERS + values * time::MAPPING)
        } else {
            0.0
        };
        let disk = blocks * rel.page_costs()[0];
        let own = disk * (missing + checked).min(1.0)
            + in_units(rel, shared / processes + launch)
            + executor / processes;
        let sequential = disk + stored * (units.row + conditions.per_row) / processes;
        let startup = STARTUP_ROWS * units.row + conditions.startup;
        Estimate { rows, startup, total: startup + own.min(SHARE_OF_SEQUENTIAL * sequential) }
    }
}
