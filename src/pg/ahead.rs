//! Rows that an INSERT has taken from its input early, and the tables that they are bound for.

use std::collections::VecDeque;

use super::relation::Table;
use super::value::Row;
use super::{list, memory, sys};

pub(super) type Slot = *mut sys::TupleTableSlot;

/// So many of the partitions opened last are tried for a row, until all have been opened.
const RECENT_PARTITIONS: usize = 4;

/// It lives in the memory context of the query, which drops its slots.
pub(super) struct Ahead {
    top: *mut sys::ModifyTableState,
    memory: sys::MemoryContext,
    /// A null stands for the end of the input.
    rows: VecDeque<Slot>,
    /// The row that the top node is working on.
    lent: Option<Slot>,
    spare: Vec<Slot>,
    /// Whether no row may be taken until those that wait have been stored.
    is_paused: bool,
}

/// # Safety
/// `slot` is null or live.
#[inline]
pub(super) unsafe fn is_empty(slot: Slot) -> bool {
    // SAFETY: as the caller promises.
    unsafe { slot.as_ref() }.is_none_or(|slot| u32::from(slot.tts_flags) & sys::TTS_FLAG_EMPTY != 0)
}

impl Ahead {
    /// The most rows that may wait.
    const MOST_ROWS: usize = brisk_memory::SMALL / size_of::<Slot>() / 2;

    /// # Safety
    /// The node is that of a running INSERT, and outlasts the result.
    pub unsafe fn new(top: *mut sys::ModifyTableState) -> Self {
        let memory = memory::new_context(c"pg_brisk rows");
        Self { top, memory, rows: VecDeque::new(), lent: None, spare: vec![], is_paused: false }
    }

    pub fn bytes(&self) -> usize {
        // SAFETY: the context is live.
        unsafe { sys::MemoryContextMemAllocated(self.memory, false) }
    }

    pub fn has_room(&self) -> bool {
        !self.is_paused && self.rows.len() < Self::MOST_ROWS
    }

    /// Keeps a copy of what the input has given, and returns it unless that was its end.
    ///
    /// # Safety
    /// The input has just given `slot`.
    pub unsafe fn keep(&mut self, slot: Slot) -> Option<Slot> {
        // SAFETY: as the caller promises. The copies are slots like the input's own.
        unsafe {
            if is_empty(slot) {
                self.rows.push_back(std::ptr::null_mut());
                self.is_paused = true;
                return None;
            }
            let kind = (*slot).tts_ops;
            let copy = self.spare.pop_if(|spare| (**spare).tts_ops == kind).unwrap_or_else(|| {
                let slots = &raw mut (*(*self.top).ps.state).es_tupleTable;
                let columns = (*slot).tts_tupleDescriptor;
                memory::within(self.memory, || sys::ExecAllocTableSlot(slots, columns, kind))
            });
            sys::brisk_copy_slot(copy, slot);
            self.rows.push_back(copy);
            Some(copy)
        }
    }

    /// Finds the table for a row that has been kept, and makes it a row of that table.
    ///
    /// Routing a row opens and locks its partition, which must not come early. So until the statement
    /// has opened all `leaves`, a row is only tested against the bounds of a few that it has.
    ///
    /// # Safety
    /// [`Self::keep`] has just returned `slot`. The result lasts until the next call on `self`.
    pub unsafe fn route<'a>(&mut self, slot: Slot, leaves: usize) -> Option<(Table, Row<'a>)> {
        // SAFETY: as the caller promises. The executor's targets last for the run.
        unsafe {
            let (state, routing) = ((*self.top).ps.state, (*self.top).mt_partition_tuple_routing);
            let (root, opened) =
                ((*self.top).resultRelInfo, (*state).es_tuple_routing_result_relations);
            let with_row =
                |partition| (partition, sys::brisk_row_of_partition(partition, slot, state));
            let count = list::length(opened);
            let found = if routing.is_null() {
                Some((root, slot))
            } else if count >= leaves {
                Some(with_row(sys::ExecFindPartition(self.top, root, routing, slot, state)))
            } else {
                list::pointers_from(opened, count.saturating_sub(RECENT_PARTITIONS))
                    .map(with_row)
                    .find(|&(partition, row)| sys::ExecPartitionCheck(partition, row, state, false))
            };
            // A partition may have been given a trigger before the statement locked it.
            let found = found.map(|(target, row)| (Table::new((*target).ri_RelationDesc), row));
            let found = found.filter(|(table, _)| !table.triggers().before_inserted_row);
            self.is_paused = found.is_none();
            let (table, row) = found?;
            sys::brisk_deform_slot(row);
            Some((
                table,
                Row::new((*row).tts_values, (*row).tts_isnull, (*row).tts_nvalid as usize),
            ))
        }
    }

    /// The next row that waits. The top node is done with the one before.
    #[inline]
    pub fn take(&mut self) -> Option<Slot> {
        let next = self.rows.pop_front();
        self.is_paused &= next.is_some();
        if let Some(done) = std::mem::replace(&mut self.lent, next).filter(|slot| !slot.is_null()) {
            // SAFETY: the slot is one of ours.
            unsafe { sys::brisk_clear_slot(done) };
            self.spare.push(done);
        }
        next
    }
}
