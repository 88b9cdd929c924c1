//! Rows that an INSERT has taken from its input early, and the tables that they are bound for.

use std::collections::VecDeque;

use crate::pg::data::memory;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, list, sys};
use crate::pg::relation::table::Table;

pub(in crate::pg) type Slot = *mut sys::TupleTableSlot;

/// How to find the partition for a row that has been taken early.
#[derive(Clone, Copy)]
pub enum Routing {
    /// As the executor will. That opens and locks the partition, unless the statement has done so.
    Fully,
    /// By testing the row against the bounds of so many of the partitions that were opened last.
    AmongRecent(usize),
}

/// It lives in the memory context of the query, which drops its slots.
pub(in crate::pg) struct Ahead {
    top: *mut sys::ModifyTableState,
    memory: sys::MemoryContext,
    /// A null stands for the end of the input.
    rows: VecDeque<Slot>,
    /// The row that the top node is working on.
    lent: Option<Slot>,
    spare: Vec<Slot>,
    /// Whether no row may be taken until those that wait have been stored.
    pub is_paused: bool,
}

/// # Safety
/// `slot` is null or live.
#[inline]
pub(in crate::pg) unsafe fn is_empty(slot: Slot) -> bool {
    // SAFETY: as the caller promises.
    unsafe { slot.as_ref() }.is_none_or(|slot| u32::from(slot.tts_flags) & sys::TTS_FLAG_EMPTY != 0)
}

impl Ahead {
    /// The most rows that may wait.
    const MOST_ROWS: usize = brisk_memory::SMALL / size_of::<Slot>() / 2;

    /// # Safety
    /// The node is that of a running INSERT, and outlasts the result.
    pub unsafe fn new(top: *mut sys::ModifyTableState) -> Self {
        // SAFETY: as the caller promises.
        let memory =
            unsafe { memory::new_context((*(*top).ps.state).es_query_cxt, c"pg_brisk rows") };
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
            // The copy holds no pin, and no pointer into the original.
            pg_guard_ffi_boundary(|| bare::ExecMaterializeSlot(bare::ExecCopySlot(copy, slot)));
            self.rows.push_back(copy);
            Some(copy)
        }
    }

    /// Finds the table for a row that has been kept, and makes it a row of that table, with all its values.
    ///
    /// # Safety
    /// [`Self::keep`] has just returned `slot`. The row lasts until the next call on `self`, and the table
    /// for the run.
    pub unsafe fn route<'a>(&mut self, slot: Slot, routing: Routing) -> Option<(&'a Table, Slot)> {
        // SAFETY: as the caller promises. The executor's targets last for the run.
        unsafe {
            let (state, router) = ((*self.top).ps.state, (*self.top).mt_partition_tuple_routing);
            let (root, opened) =
                ((*self.top).resultRelInfo, (*state).es_tuple_routing_result_relations);
            let with_row = |partition: *mut sys::ResultRelInfo| {
                #[cfg(feature = "pg15")]
                let map = (*partition).ri_RootToPartitionMap;
                #[cfg(not(feature = "pg15"))]
                let map = sys::ExecGetRootToChildMap(partition, state);
                let convert = |map: &sys::TupleConversionMap| {
                    sys::execute_attr_map_slot(
                        map.attrMap,
                        slot,
                        (*partition).ri_PartitionTupleSlot,
                    )
                };
                (partition, map.as_ref().map_or(slot, convert))
            };
            let (target, row) = match routing {
                _ if router.is_null() => (root, slot),
                Routing::Fully => {
                    with_row(sys::ExecFindPartition(self.top, root, router, slot, state))
                }
                Routing::AmongRecent(count) => {
                    list::pointers_from(opened, list::length(opened).saturating_sub(count))
                        .map(with_row)
                        .find(|&(partition, row)| {
                            sys::ExecPartitionCheck(partition, row, state, false)
                        })?
                }
            };
            sys::slot_getallattrs(row);
            Some((Table::in_field(&raw const (*target).ri_RelationDesc), row))
        }
    }

    /// The next row that waits. The top node is done with the one before.
    #[inline]
    pub fn take(&mut self) -> Option<Slot> {
        let next = self.rows.pop_front();
        self.is_paused &= next.is_some();
        if let Some(done) = std::mem::replace(&mut self.lent, next).filter(|slot| !slot.is_null()) {
            // SAFETY: the slot is one of ours.
            unsafe { sys::ExecClearTuple(done) };
            self.spare.push(done);
        }
        next
    }
}
