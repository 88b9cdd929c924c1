//! What a scan costs, in the planner's units.

use brisk_columns::CHUNK_BLOCKS;

use crate::cache::store;
use crate::pg::plan::rel::{UnitCosts, unit_costs};
use crate::pg::relation::table::Table;
use crate::settings;

/// In rows of a sequential scan: setting up, and finding and checking one chunk.
const STARTUP_ROWS: f64 = 200.0;
const CHUNK_ROWS: f64 = 20.0;

/// What a scan would do.
pub struct Work {
    pub blocks: f64,
    pub rows: f64,
    pub all_visible: f64,
    pub columns: usize,
    pub conditions: usize,
    /// The rows that pass the simple conditions, and what the others cost for each.
    pub selected: f64,
    pub rest_per_row: f64,
    /// Whether it hands its rows to the executor.
    pub emits: bool,
    pub page_cost: f64,
}

pub struct Cost {
    pub startup: f64,
    pub disk: f64,
    /// Parallel workers share this.
    pub processor: f64,
}

/// A scan of fewer rows takes no longer than to cost another way.
pub fn is_worth_planning(rows: f64) -> bool {
    rows >= STARTUP_ROWS || settings::EAGER.get()
}

/// One pass of a vector's loop over one value.
pub fn per_value() -> f64 {
    unit_costs().operator / 16.0
}

pub fn scan(table: &Table, work: &Work) -> Cost {
    let UnitCosts { row: per_row, operator: per_operator } = unit_costs();
    if settings::EAGER.get() {
        return Cost { startup: 0.0, disk: 0.0, processor: work.rows * per_value() };
    }
    // What is all-visible and not yet cached will be after one scan, unless the store refuses it.
    let usage = store::read(|store| store.usage(store::name_of(table))).flatten();
    let in_heap = 1.0 - work.all_visible * (1.0 - usage.map_or(0.0, |usage| usage.refused));
    let vectors = work.rows * (work.columns + work.conditions) as f64 * per_value();
    let unpacks = work.emits || work.rest_per_row > 0.0;
    let per_selected = work.rest_per_row + if unpacks { per_operator } else { 0.0 };
    Cost {
        startup: STARTUP_ROWS * per_row,
        disk: in_heap * work.blocks * work.page_cost,
        processor: (in_heap * work.rows + CHUNK_ROWS * work.blocks / CHUNK_BLOCKS as f64) * per_row
            + vectors
            + work.selected * per_selected,
    }
}
