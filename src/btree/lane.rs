//! Which way each index of a table takes its entries.

use brisk_memory::BigVec;

use super::order::Order;
use super::prefetch::{Pace, Residency};
use super::sorted::Batch;
use super::tree::OpenTree;
use crate::batch::Clearance;
use crate::pg::btree::insert::Btree;
use crate::pg::data::former::Former;
use crate::pg::data::row::Row;
use crate::pg::exec::statement::Statement;
use crate::pg::hooks::swap::{Route, take_route};
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::settings;
use crate::stats::{Reason, Verdict};

#[allow(clippy::large_enum_variant, reason = "lanes are few, and live on the heap")]
pub enum Way {
    /// They wait in a batch, and go in by key.
    Sorted(Former, Batch),
    /// While leaves come from the disk, they wait for theirs, and go in as they came.
    Queued(Former),
    /// They go in at once. Their leaves can be prefetched only from rows that are yet to come.
    Direct { can_preview: bool },
}

pub struct Lane<'s> {
    pub tree: OpenTree<'s>,
    pub way: Way,
    /// Why they are not sorted, if they are not.
    pub sorting: Verdict,
    pub residency: Residency,
}

/// Has the entries of a user's B-tree come through `R`, and returns whether they now do.
pub fn adopt<R: Route>(index: &Index) -> bool {
    !index.is_system() && take_route::<R>(index)
}

fn may_defer(indexes: &[Held<Index>], waiting: Verdict) -> Verdict {
    Reason::BatchingOff.unless(settings::ENABLE_BATCHING.get())?;
    waiting?;
    Reason::SearchedTable.unless(!indexes.iter().any(|index| index.is_searched_by_constraint()))
}

/// The order of the index's batches.
fn order_for(index: &Index, deferring: Verdict) -> Result<Order, Reason> {
    Reason::Unique.unless(!index.is_unique())?;
    deferring?;
    Order::rough(index).ok_or(Reason::UnsortedKeys)
}

/// Whether a long statement would sort the index's entries.
pub fn foresee(table: &Table, index: &Index, waiting: Verdict) -> Verdict {
    Reason::TableKind.unless(table.is_user_heap())?;
    Reason::OldFormat.unless(index.orders_rows())?;
    let all = Vec::from_iter(table.index_oids().into_iter().filter_map(|it| table.open_index(it)));
    order_for(index, may_defer(&all, waiting)).map(drop)
}

/// A lane for each B-tree of the table.
pub fn of_table<'s, R: Route>(
    statement: &'s Statement,
    clearance: Clearance,
    table: &Table,
) -> BigVec<Lane<'s>> {
    if !table.is_user_heap() {
        return BigVec::new();
    }
    let table = statement.keep_table(table);
    let indexes = table.open_indexes();
    let deferring = may_defer(&indexes, Reason::OtherCode.unless(clearance.may_wait));
    let open = |index: Held<'s, Index>| {
        let is_unique = index.is_unique();
        let tree = adopt::<R>(&index).then(|| Btree::new(table, index, statement.memory()));
        (tree.flatten().map(OpenTree::new), is_unique)
    };
    // A row with a duplicate key must not get as far as another error. So an entry that can fail
    // waits only if the row's later entries cannot, or wait behind it.
    let mut queues =
        deferring.is_ok() && settings::ENABLE_UNIQUE_BATCHING.get() && clearance.may_queue_checks;
    let (mut lanes, mut has_direct_check) = (BigVec::new(), false);
    for (tree, is_unique) in indexes.into_iter().rev().map(open) {
        has_direct_check |= is_unique && !(queues && tree.is_some());
        let Some(tree) = tree else {
            queues = false;
            continue;
        };
        let order = order_for(&tree.index, deferring);
        let sorting = order.as_ref().map(drop).map_err(|reason| *reason);
        let way = match order {
            Ok(order) => Way::Sorted(Former::new(&tree.index), Batch::new(order)),
            Err(_) if queues => Way::Queued(Former::new(&tree.index)),
            Err(_) => Way::direct(&tree),
        };
        queues &= tree.index.is_plain();
        lanes.push(Lane { tree, way, sorting, residency: Residency::default() });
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

impl Lane<'_> {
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
