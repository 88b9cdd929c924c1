//! Which way each index of a table takes its entries.

use brisk_memory::BigVec;

use super::Btrees;
use super::order::Order;
use super::prefetch::{Pace, Residency, may_delegate};
use super::sorted::Batch;
use crate::batch::Clearance;
use crate::pg::btree::{self, Btree};
use crate::pg::former::Former;
use crate::pg::relation::{Held, Index, Table};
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
pub fn of_table(clearance: Clearance, table: &Table) -> BigVec<Lane> {
    if !table.is_user_heap() {
        return BigVec::new();
    }
    let indexes = table.open_indexes();
    let defers = settings::ENABLE_BATCHING.get()
        && clearance.may_wait
        && !indexes.iter().any(|index| index.is_searched_by_constraint());
    let open = |index: Held<Index>| {
        let is_unique = index.is_unique();
        let is_ours = btree::reroute::<Btrees>(&index);
        (is_ours.then(|| Btree::new(table, index, may_delegate())).flatten(), is_unique)
    };
    // A row with a duplicate key must not get as far as another error. So an entry that can fail
    // waits only if the row's later entries cannot, or wait behind it.
    let mut queues = defers && settings::ENABLE_UNIQUE_BATCHING.get() && clearance.may_queue_checks;
    let (mut lanes, mut has_direct_check) = (BigVec::new(), false);
    for (tree, is_unique) in indexes.into_iter().rev().map(open) {
        has_direct_check |= is_unique && !(queues && tree.is_some());
        let Some(tree) = tree else {
            queues = false;
            continue;
        };
        let order = if is_unique || !defers { None } else { Order::rough(&tree.index) };
        let way = match order {
            Some(order) => Way::Sorted(Former::new(&tree.index), Batch::new(order)),
            None if queues => Way::Queued(Former::new(&tree.index)),
            None => Way::direct(&tree),
        };
        queues &= tree.index.is_plain();
        lanes.push(Lane { tree, way, residency: Residency::default() });
    }
    // A check that overtook the queue could make another transaction wait for a later row's key,
    // while we wait for that transaction.
    for lane in lanes.iter_mut().filter(|lane| has_direct_check && lane.tree.index.is_unique()) {
        lane.way = Way::direct(&lane.tree);
    }
    lanes
}

impl Way {
    fn direct(tree: &Btree) -> Self {
        Self::Direct { can_preview: tree.index.is_plain() }
    }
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
