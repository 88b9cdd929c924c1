//! Index tuples, read as bytes.

use std::borrow::Cow;
use std::mem::offset_of;
use std::slice;

use brisk_memory::BigVec;
use bytemuck::pod_read_unaligned as read;

use super::descriptor;
use super::memory::{Aligned, Memory, with_temporary_memory};
use super::tid::Tid;
use super::value::{COMPRESSED, Storage, UNCOMPRESSED, Value};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

pub const HEADER: usize = size_of::<sys::IndexTupleData>();
pub(in crate::pg) const INFO: usize = offset_of!(sys::IndexTupleData, t_info);
pub(in crate::pg) const HEADER_WITH_NULLS: usize =
    (HEADER + size_of::<sys::IndexAttributeBitMapData>()).next_multiple_of(8);
/// The longest varlena, header included, that gets a header of one byte.
pub(in crate::pg) const SHORT_VARLENA: usize = 127;

/// The start of a tuple.
#[inline(always)]
pub(in crate::pg) fn header(tid: Tid, info: u16) -> [u8; HEADER] {
    let [high, low, offset] = tid.halves().map(u64::from);
    (high | low << 16 | offset << 32 | u64::from(info) << 48).to_le_bytes()
}

#[derive(Clone, Copy)]
pub struct Tuple<'a>(pub &'a [u8]);

/// A key column's payload, or `None` for NULL. It is a copy only if it was compressed.
pub type StoredKey<'a> = Option<Cow<'a, [u8]>>;

impl<'a> Tuple<'a> {
    /// # Safety
    /// `tuple` lasts for `'a`.
    pub(in crate::pg) unsafe fn from_raw(tuple: sys::IndexTuple) -> Self {
        // SAFETY: a tuple's header has its size.
        unsafe {
            let size = u32::from((*tuple).t_info) & sys::INDEX_SIZE_MASK;
            Self(slice::from_raw_parts(tuple.cast(), size as usize))
        }
    }

    #[inline]
    pub fn tid(self) -> Tid {
        Tid::load(self.0)
    }

    #[inline(always)]
    pub(in crate::pg) fn info(self) -> u32 {
        read::<u16>(&self.0[INFO..HEADER]).into()
    }

    #[inline(always)]
    pub fn has_nulls(self) -> bool {
        self.info() & sys::INDEX_NULL_MASK != 0
    }

    /// Whether this column is NULL.
    pub fn lacks(self, column: usize) -> bool {
        self.has_nulls() && self.0[HEADER + column / 8] >> (column % 8) & 1 == 0
    }

    #[inline(always)]
    pub fn has_varying_widths(self) -> bool {
        self.info() & sys::INDEX_VAR_MASK != 0
    }

    /// The bit of the header that is left to the index's method. A plain leaf tuple has no use for it.
    #[inline(always)]
    pub fn has_spare_bit(self) -> bool {
        self.info() & sys::INDEX_AM_RESERVED_BIT != 0
    }

    pub fn set_spare_bit(tuple: &mut [u8], is_set: bool) {
        let bit = sys::INDEX_AM_RESERVED_BIT;
        let info = Tuple(tuple).info() & !bit | (u32::from(is_set) * bit);
        tuple[INFO..HEADER].copy_from_slice(&(info as u16).to_ne_bytes());
    }

    /// Makes the header of a tuple that was cut short say so.
    pub(in crate::pg) fn set_length(tuple: &mut [u8]) {
        let info = Tuple(tuple).info() & !sys::INDEX_SIZE_MASK | tuple.len() as u32;
        tuple[INFO..HEADER].copy_from_slice(&(info as u16).to_ne_bytes());
    }

    pub(in crate::pg) fn is_whole(self) -> bool {
        self.0.len() >= HEADER && (self.info() & sys::INDEX_SIZE_MASK) as usize == self.0.len()
    }

    /// The length of the payload after a varlena header of one byte, if `first` is such a header.
    #[inline(always)]
    pub fn short_length(first: u8) -> Option<usize> {
        (first & 1 == 1).then(|| usize::from(first >> 1).wrapping_sub(1))
    }

    #[inline(always)]
    pub fn key(self, column: usize) -> StoredKey<'a> {
        if !self.has_nulls() {
            let mut at = HEADER;
            for current in 0..=column {
                let Some(length) = Self::short_length(self.0[at]) else { break };
                if current == column {
                    return Some(Cow::Borrowed(&self.0[at + 1..][..length]));
                }
                at += 1 + length;
            }
        }
        self.unusual_key(column)
    }

    fn unusual_key(self, column: usize) -> StoredKey<'a> {
        let is_present =
            |at: &usize| !self.has_nulls() || self.0[HEADER + at / 8] >> (at % 8) & 1 == 1;
        if !is_present(&column) {
            return None;
        }
        let mut end = if self.has_nulls() { HEADER_WITH_NULLS } else { HEADER };
        let mut stored = &[][..];
        for _ in (0..=column).filter(is_present) {
            stored = match Self::short_length(self.0[end]) {
                Some(length) => &self.0[end..=end + length],
                None => {
                    end = end.next_multiple_of(4);
                    &self.0[end..][..read::<u32>(&self.0[end..end + 4]) as usize >> 2]
                }
            };
            end += stored.len();
        }
        Some(Self::payload(stored))
    }

    /// That of a varlena in a tuple.
    #[inline]
    pub fn payload(stored: &[u8]) -> Cow<'_, [u8]> {
        let unpack = |memory: Memory| BigVec::from(Self::unpacked_payload(stored, memory)).into();
        Self::plain_payload(stored)
            .map_or_else(|| Cow::Owned(with_temporary_memory(unpack)), Cow::Borrowed)
    }

    /// The same, unless it is compressed.
    #[inline(always)]
    pub fn plain_payload(stored: &[u8]) -> Option<&[u8]> {
        match stored[0] & 3 {
            UNCOMPRESSED => Some(&stored[4..]),
            COMPRESSED => None,
            _ => Some(&stored[1..]),
        }
    }

    /// The same for one that is.
    #[inline(never)]
    pub fn unpacked_payload<'m>(stored: &[u8], memory: Memory<'m>) -> &'m [u8] {
        Value::stored_in(memory.join(&[stored]), Storage::Varlena).varlena(memory)
    }

    /// The INCLUDE columns of a leaf tuple of `index`.
    pub fn included<'m>(
        self,
        index: &Index,
        memory: Memory<'m>,
    ) -> impl Iterator<Item = Option<Value<'m>>> {
        let columns = index.key_columns()..index.columns();
        let copy = (!columns.is_empty()).then(|| Tuple(memory.join(&[self.0])));
        columns.map(move |column| copy?.attribute(index, column))
    }

    /// For the server, which needs it aligned and only reads it.
    #[inline]
    pub(in crate::pg) fn raw(self) -> sys::IndexTuple {
        assert!(self.is_whole() && self.0.as_ptr().addr().is_multiple_of(8));
        self.0.as_ptr().cast_mut().cast()
    }

    /// A column of an aligned tuple of `index`.
    pub(in crate::pg) fn attribute(self, index: &Index, column: usize) -> Option<Value<'a>> {
        let mut is_null = false;
        // SAFETY: the tuple is one of this index, which has the column. The value lies within it.
        unsafe {
            let storage = descriptor::storage(index.descriptor(), column);
            let datum =
                sys::brisk_attribute(self.raw(), column as i32, index.descriptor(), &mut is_null);
            (!is_null).then(|| Value::from_datum(datum, storage))
        }
    }
}

/// A copy of a tuple, aligned as the server needs it.
pub(in crate::pg) struct AlignedTuple(Aligned, usize);

impl AlignedTuple {
    pub fn new(tuple: Tuple) -> Self {
        Self(Aligned::new(&[tuple.0]), tuple.0.len())
    }

    pub fn get(&self) -> Tuple<'_> {
        Tuple(&self.0.bytes()[..self.1])
    }
}

/// Leaves the forming of a tuple to the server, which compresses long values.
///
/// # Safety
/// There is a value for each column, of the type that the index stores.
pub(in crate::pg) unsafe fn form<'m>(
    index: &Index,
    (values, nulls): (&[sys::Datum], &[bool]),
    tid: Tid,
    memory: Memory<'m>,
) -> Tuple<'m> {
    let (values, nulls) = (values.as_ptr().cast_mut(), nulls.as_ptr().cast_mut());
    // SAFETY: as the caller promises. The values are only read, and the new tuple is ours.
    memory.enter(|| unsafe {
        let tuple = sys::index_form_tuple(index.descriptor(), values, nulls);
        (*tuple).t_tid = tid.raw();
        Tuple::from_raw(tuple)
    })
}
