//! The row versions on a page of a heap. Every reader of such a page goes through here.

use std::ops::Range;
use std::slice;

use super::buffer::page_in;
use super::page::{CONTENTS, PAGE_BYTES, POINTER_BYTES, Page, Pointer};
use crate::pg::data::tid::Tid;
use crate::pg::ffi::sys;
use crate::pg::relation::table::Table;
use crate::pg::{BlockNumber, OffsetNumber, Oid};

/// On one page.
pub const MOST_ROWS: usize = (PAGE_BYTES - CONTENTS)
    / (std::mem::offset_of!(sys::HeapTupleHeaderData, t_bits).next_multiple_of(8) + POINTER_BYTES);

pub const ALL_OFFSETS: Range<OffsetNumber> = 1..OffsetNumber::MAX;

/// A page that is locked for `'a`.
#[derive(Clone, Copy)]
pub(in crate::pg) struct HeapPage<'a> {
    pub page: Page<'a>,
    pub raw: sys::Page,
    pub buffer: sys::Buffer,
    pub block: BlockNumber,
    table: Oid,
}

impl<'a> HeapPage<'a> {
    /// Lends out a page under a share lock. Its rows stay where they are while it is pinned.
    ///
    /// # Safety
    /// The buffer is pinned, and holds this block of this heap.
    #[inline]
    pub unsafe fn locked<T>(
        table: &Table,
        (buffer, block): (sys::Buffer, BlockNumber),
        read: impl FnOnce(HeapPage) -> T,
    ) -> T {
        // SAFETY: as the caller promises. After an error, the abort releases the lock.
        unsafe {
            sys::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as _);
            let raw = page_in(buffer);
            let result = read(HeapPage {
                page: Page::from_raw(raw),
                raw,
                buffer,
                block,
                table: table.oid(),
            });
            sys::LockBuffer(buffer, sys::BUFFER_LOCK_UNLOCK as _);
            result
        }
    }

    pub fn last_offset(self) -> OffsetNumber {
        // A page that has never been initialised is all zeros.
        if self.page.lower() < CONTENTS {
            0
        } else {
            self.page.all_pointers().len() as OffsetNumber
        }
    }

    /// The page's own flag, which the visibility map repeats.
    pub fn is_all_visible(self) -> bool {
        // SAFETY: the page is locked, and starts with this struct.
        u32::from(unsafe { (*self.raw.cast::<sys::PageHeaderData>()).pd_flags })
            & sys::PD_ALL_VISIBLE
            != 0
    }

    /// The version at an offset that has one.
    #[inline(always)]
    pub fn row(self, offset: OffsetNumber) -> sys::HeapTupleData {
        self.row_at(offset, self.page.pointer(offset))
    }

    /// The versions at these offsets.
    #[inline(always)]
    pub fn rows_at(
        self,
        offsets: Range<OffsetNumber>,
    ) -> impl Iterator<Item = sys::HeapTupleData> + use<'a> {
        let mut pointers = self.page.pointers_until(self.page.lower().max(CONTENTS));
        if let Some(before) = offsets.start.checked_sub(2) {
            pointers.nth(before.into());
        }
        let normal = pointers.zip(offsets).filter(|(pointer, _)| pointer.is_normal());
        normal.map(move |(pointer, offset)| self.row_at(offset, pointer))
    }

    /// It will soon be read, so this asks for its first bytes.
    #[inline(always)]
    fn row_at(self, offset: OffsetNumber, pointer: Pointer) -> sys::HeapTupleData {
        let bytes = self.page.tuple_at(pointer).0;
        prefetch_index::prefetch_index(bytes, 0);
        prefetch_index::prefetch_index(bytes, 63);
        sys::HeapTupleData {
            t_len: bytes.len() as u32,
            t_self: Tid::new(self.block, offset).raw(),
            t_tableOid: self.table,
            t_data: self.raw.wrapping_add(pointer.start()).cast(),
        }
    }
}

/// The parts of a row that never change.
#[derive(Clone, Copy)]
pub(in crate::pg) struct RowParts<'a> {
    /// How many the table had when the row was made.
    pub columns: usize,
    /// A bit for each column that is not NULL, unless none is.
    pub present: Option<&'a [u8]>,
    /// It starts at full alignment.
    pub data: &'a [u8],
}

impl RowParts<'_> {
    /// # Safety
    /// The row's page stays pinned while the result is in use.
    #[inline(always)]
    pub unsafe fn of(row: &sys::HeapTupleData) -> Self {
        // SAFETY: as the caller promises. Others may change hint bits, and nothing that is kept here.
        unsafe {
            let (header, start) = (row.t_data, usize::from((*row.t_data).t_hoff));
            let fixed = std::mem::offset_of!(sys::HeapTupleHeaderData, t_bits);
            let whole = slice::from_raw_parts(header.cast::<u8>(), row.t_len as usize);
            let has_nulls = u32::from((*header).t_infomask) & sys::HEAP_HASNULL != 0;
            Self {
                columns: (u32::from((*header).t_infomask2) & sys::HEAP_NATTS_MASK) as usize,
                present: has_nulls.then(|| &whole[fixed..start]),
                data: &whole[start..],
            }
        }
    }

    /// For one of its columns, counted from zero.
    #[inline(always)]
    pub fn is_null(self, column: usize) -> bool {
        self.present.is_some_and(|bits| bits[column / 8] >> (column % 8) & 1 == 0)
    }
}
