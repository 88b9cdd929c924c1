//! Which way each index of a table takes its entries.

use super::Btrees;
use super::order::Order;
use super::prefetch::{Pace, Residency, may_delegate};
use super::sorted::Batch;
use crate::pg::btree::{self, Btree};
use crate::pg::former::Former;
use crate::pg::relation::Table;
use crate::pg::statement::Statement;
use crate::pg::value::Row;
use crate::settings;

#[allow(clippy::large_enum_variant, reason = "lanes are few, and live on the heap")]
pub enum Way {
    /// They wait in a batch, and go in by key.
    Sorted(Former, Batch),
    /// While leaves come from the disk, they wait for theirs, and go in as they came.
    Queued(Former),
    /// They go in at once. Their leaves can be prefetched only from rows that are yet to come.
    Direct { can_preview: bool },
}

pub struct Lane {
    pub tree: Btree,
    pub way: Way,
    pub residency: Residency,
}

/// A lane for each B-tree of the table.
pub fn of_table(statement: &Statement, table: &Table) -> Vec<Lane> {
    if !table.is_user_heap() {
        return Vec::new();
    }
    let indexes = table.open_indexes();
    let defers = settings::ENABLE_BATCHING.get()
        && statement.may_defer(table)
        && !indexes.iter().any(|index| index.is_searched_by_constraint());
    // A row with a duplicate key must not get as far as another error. So an entry that can fail
    // waits only if the row's later entries cannot, or wait behind it.
    let mut defers_errors =
        settings::ENABLE_UNIQUE_BATCHING.get() && statement.may_defer_checks(table);

    let mut lanes = Vec::new();
    for index in indexes.into_iter().rev() {
        let is_plain = index.is_plain();
        let tree = btree::reroute::<Btrees>(&index)
            .then(|| Btree::new(table, index, may_delegate()))
            .flatten();
        let Some(tree) = tree else {
            defers_errors = false;
            continue;
        };
        let order =
            if tree.index.is_unique() || !defers { None } else { Order::rough(&tree.index) };
        let way = match (defers.then(|| Former::new(&tree.index)), order) {
            (Some(former), Some(order)) => Way::Sorted(former, Batch::new(order)),
            (Some(former), None) if defers_errors => Way::Queued(former),
            _ => Way::Direct { can_preview: is_plain },
        };
        defers_errors &= is_plain && !matches!(way, Way::Direct { .. });
        lanes.push(Lane { tree, way, residency: Residency::default() });
    }
    lanes
}

impl Lane {
    pub fn can_preview(&self) -> bool {
        matches!(self.way, Way::Direct { can_preview: true })
    }
}

/// Prefetches for a row of the lanes' table, and returns how many reads that started.
pub fn preview(lanes: &mut [Lane], pace: &mut Pace, row: Row) -> usize {
    let lanes = lanes.iter_mut().filter(|lane| lane.can_preview());
    lanes
        .map(|lane| usize::from(pace.prefetch(&mut lane.residency, || lane.tree.prefetch_row(row))))
        .sum()
}
