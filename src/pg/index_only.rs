//! What an index-only scan needs besides the index: the visibility map, the heap, and a tuple for
//! the executor.

use std::ptr;

use smallvec::SmallVec;

use super::memory::{self, Scratch};
use super::scan::ScanDesc;
use super::tuple::Tid;
use super::value::Value;
use super::{BlockNumber, sys};

pub enum Visibility {
    Visible,
    Invisible,
    /// Invisible to every snapshot, now and later.
    Dead,
}

/// Lives in the current memory context, and holds pins until [`Self::end`].
pub struct IndexOnly {
    context: sys::MemoryContext,
    tuple_memory: Scratch,
    map_buffer: sys::Buffer,
    /// These are made on first use.
    slot: *mut sys::TupleTableSlot,
    evaluator: Option<(*mut sys::IndexInfo, *mut sys::EState)>,
}

impl IndexOnly {
    pub fn new(scan: &mut ScanDesc) -> Self {
        let index = &scan.index;
        // SAFETY: the scan is live, and each column of the new descriptor is filled in.
        unsafe {
            assert!(!(*scan.raw).xs_heapfetch.is_null(), "an index-only scan has a table");
            let descriptor = sys::CreateTemplateTupleDesc(index.columns() as i32);
            for column in 0..index.columns() {
                let column_type = match column < index.key_columns() {
                    true => index.opclass_type(column),
                    false => {
                        (*sys::brisk_attribute_form(index.descriptor(), column as i32)).atttypid
                    }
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
                context: sys::CurrentMemoryContext,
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
        let mut is_dead = false;
        // SAFETY: the scan is live, and the slot is one for its table.
        let is_visible = unsafe {
            if self.slot.is_null() {
                let table = (*scan.raw).heapRelation;
                self.slot =
                    memory::within(self.context, || sys::table_slot_create(table, ptr::null_mut()));
            }
            sys::brisk_fetch_row(scan.raw, tid.raw(), self.slot, &mut is_dead)
        };
        match (is_visible, is_dead && scan.trusts_dead_hints()) {
            (true, _) => Visibility::Visible,
            (false, true) => Visibility::Dead,
            (false, false) => Visibility::Invisible,
        }
    }

    /// Hands the executor one value for each column of the index.
    #[inline]
    pub fn return_values<'a, I>(&mut self, scan: &ScanDesc, columns: impl FnOnce() -> I)
    where
        I: Iterator<Item = Option<Value<'a>>>,
    {
        self.tuple_memory.run(|| {
            let (mut values, mut nulls): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = Default::default();
            for value in columns() {
                values.push(value.map_or(sys::Datum::null(), |value| value.0));
                nulls.push(value.is_none());
            }
            assert_eq!(values.len(), scan.index.columns());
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
        const MAX: usize = sys::INDEX_MAX_KEYS as usize;
        let (mut values, mut nulls) = ([sys::Datum::null(); MAX], [false; MAX]);
        assert!(!self.slot.is_null());
        // SAFETY: the slot holds a row of the index's table, and no index has more columns.
        unsafe {
            let (info, state) = *self.evaluator.get_or_insert_with(|| {
                memory::within(self.context, || {
                    (sys::BuildIndexInfo(scan.index.0), sys::CreateExecutorState())
                })
            });
            sys::brisk_form_index_values(
                info,
                self.slot,
                state,
                values.as_mut_ptr(),
                nulls.as_mut_ptr(),
            );
        }
        let column = |at: usize| (!nulls[at]).then(|| Value::new(values[at]));
        self.return_values(scan, || (0..scan.index.columns()).map(column));
    }

    pub fn end(self) {
        // SAFETY: each is released once, as `self` is gone afterwards.
        unsafe {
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
