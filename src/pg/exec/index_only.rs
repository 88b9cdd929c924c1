//! What an index-only scan needs besides the index: the visibility map, the heap, and a tuple for
//! the executor.

use std::ptr;

use smallvec::SmallVec;

use super::index_scan::ScanDesc;
use crate::pg::BlockNumber;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{Arena, Memory, Scratch};
use crate::pg::data::tid::Tid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::sys;
use crate::pg::storage::extractor::{MOST_COLUMNS, compute_columns};

pub enum Visibility {
    Visible,
    Invisible,
    /// Invisible to every snapshot, now and later.
    Dead,
}

/// It belongs to one scan, and holds pins until [`Self::end`].
pub struct IndexOnly {
    scan: sys::IndexScanDesc,
    state: Arena,
    /// Those of the columns that it returns.
    storages: SmallVec<[Storage; 4]>,
    tuple_memory: Scratch,
    map_buffer: sys::Buffer,
    /// These are made on first use.
    slot: *mut sys::TupleTableSlot,
    evaluator: Option<(*mut sys::IndexInfo, *mut sys::EState)>,
}

impl IndexOnly {
    pub fn new(scan: &mut ScanDesc) -> Self {
        let (index, state) = (scan.index, Arena::small());
        // SAFETY: the scan is live, and each column of the new descriptor is filled in.
        unsafe {
            assert!(!(*scan.raw).xs_heapfetch.is_null(), "an index-only scan has a table");
            let descriptor =
                state.memory().enter(|| sys::CreateTemplateTupleDesc(index.columns() as i32));
            for column in 0..index.columns() {
                let column_type = match column < index.key_columns() {
                    true => index.opclass_type(column),
                    false => descriptor::column(index.descriptor(), column).atttypid,
                };
                sys::TupleDescInitEntry(
                    descriptor,
                    column as i16 + 1,
                    ptr::null(),
                    column_type,
                    -1,
                    0,
                );
            }
            (*scan.raw).xs_hitupdesc = descriptor;
            Self {
                scan: scan.raw,
                state,
                storages: (0..index.columns())
                    .map(|at| descriptor::storage(descriptor, at))
                    .collect(),
                tuple_memory: Scratch::new(),
                map_buffer: sys::InvalidBuffer as sys::Buffer,
                slot: ptr::null_mut(),
                evaluator: None,
            }
        }
    }

    /// Reads the visibility map, which takes no lock.
    #[inline]
    pub fn is_all_visible(&mut self, scan: &ScanDesc, block: BlockNumber) -> bool {
        let table = scan.read(|scan| scan.heapRelation);
        // SAFETY: the table is open, and the buffer is invalid or a pin on its map.
        let status = unsafe { sys::visibilitymap_get_status(table, block, &mut self.map_buffer) };
        u32::from(status) & sys::VISIBILITYMAP_ALL_VISIBLE != 0
    }

    /// Looks the row up in the heap, under the scan's snapshot.
    pub fn fetch(&mut self, scan: &ScanDesc, tid: Tid) -> Visibility {
        assert!(scan.raw == self.scan);
        let (mut is_dead, mut has_more) = (false, false);
        // SAFETY: the scan is live, and the slot is one for its table.
        let is_visible = unsafe {
            if self.slot.is_null() {
                let table = (*scan.raw).heapRelation;
                self.slot =
                    self.state.memory().enter(|| sys::table_slot_create(table, ptr::null_mut()));
            }
            // An MVCC snapshot sees at most one member of a HOT chain.
            let (heap, snapshot) = ((*scan.raw).xs_heapfetch, (*scan.raw).xs_snapshot);
            sys::table_index_fetch_tuple(
                heap,
                &mut tid.raw(),
                snapshot,
                self.slot,
                &mut has_more,
                &mut is_dead,
            )
        };
        match (is_visible, is_dead && scan.trusts_dead_hints()) {
            (true, _) => Visibility::Visible,
            (false, true) => Visibility::Dead,
            (false, false) => Visibility::Invisible,
        }
    }

    /// Hands the executor one value for each column of the index.
    #[inline]
    pub fn return_values<'a, I>(
        &'a mut self,
        scan: &ScanDesc,
        columns: impl FnOnce(Memory<'a>) -> I,
    ) where
        I: Iterator<Item = Option<Value<'a>>>,
    {
        assert!(scan.raw == self.scan);
        let storages = &self.storages;
        self.tuple_memory.lend(|memory| {
            let (mut values, mut nulls): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = Default::default();
            for (value, &storage) in columns(memory).zip(storages) {
                values.push(value.map_or(sys::Datum::null(), |value| value.datum_as(storage)));
                nulls.push(value.is_none());
            }
            assert_eq!(values.len(), storages.len());
            // SAFETY: the values have the descriptor's types. The tuple lasts until the next row.
            unsafe {
                let descriptor = (*scan.raw).xs_hitupdesc;
                (*scan.raw).xs_hitup =
                    sys::heap_form_tuple(descriptor, values.as_mut_ptr(), nulls.as_mut_ptr());
            }
        });
    }

    /// Hands the executor the index's columns, computed from the row that [`Self::fetch`] has just
    /// found visible.
    pub fn return_fetched(&mut self, scan: &ScanDesc) {
        let (mut values, mut nulls) = ([sys::Datum::null(); MOST_COLUMNS], [false; MOST_COLUMNS]);
        // SAFETY: the slot is checked to hold a row of the index's table.
        unsafe {
            assert!(scan.raw == self.scan && !crate::pg::exec::ahead::is_empty(self.slot));
            let (info, state) = *self.evaluator.get_or_insert_with(|| {
                self.state
                    .memory()
                    .enter(|| (sys::BuildIndexInfo(scan.index.0), sys::CreateExecutorState()))
            });
            compute_columns(info, state, self.slot, (&mut values, &mut nulls));
        }
        let storages = self.storages.clone();
        let column = |at: usize| {
            // SAFETY: each value is one of its column, and lasts until the next row is fetched.
            (!nulls[at]).then(|| unsafe { Value::from_datum(values[at], storages[at]) })
        };
        self.return_values(scan, |_| (0..storages.len()).map(column));
    }

    pub fn end(self) {
        // SAFETY: each is released once, as `self` is gone afterwards.
        unsafe {
            ((*self.scan).xs_hitup, (*self.scan).xs_hitupdesc) = (ptr::null_mut(), ptr::null_mut());
            if self.map_buffer != sys::InvalidBuffer as sys::Buffer {
                sys::ReleaseBuffer(self.map_buffer);
            }
            if !self.slot.is_null() {
                sys::ExecDropSingleTupleTableSlot(self.slot);
            }
            if let Some((_, state)) = self.evaluator {
                sys::FreeExecutorState(state);
            }
        }
    }
}
