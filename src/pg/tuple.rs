//! Index tuples whose key columns are all varlenas, read and assembled as bytes.

use std::borrow::Cow;
use std::mem::offset_of;
use std::ops::Range;

use std::{fmt, slice};

use brisk_keys::Bytes;
use brisk_memory::BigVec;
use bytemuck::pod_read_unaligned as read;
use smallvec::SmallVec;

use super::error::{Code, Error};
use super::gist_page::LONGEST_TUPLE;
use super::guard::attempt;
use super::memory::{self, Aligned};
use super::relation::Index;
use super::value::{COMPRESSED, Row, UNCOMPRESSED, Value};
use super::{BlockNumber, OffsetNumber, sys};

pub const HEADER: usize = size_of::<sys::IndexTupleData>();
pub const TID_BYTES: usize = size_of::<sys::ItemPointerData>();
pub(super) const INFO: usize = offset_of!(sys::IndexTupleData, t_info);
pub(super) const HEADER_WITH_NULLS: usize =
    (HEADER + size_of::<sys::IndexAttributeBitMapData>()).next_multiple_of(8);
/// The longest varlena, header included, that gets a header of one byte.
pub(super) const SHORT_VARLENA: usize = 127;

/// The address of a row, or of a child page. Orders as the heap does.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tid(pub u64);

impl Tid {
    #[inline]
    pub fn new(block: BlockNumber, offset: OffsetNumber) -> Self {
        Self(u64::from(block) << 16 | u64::from(offset))
    }

    pub fn downlink(block: BlockNumber) -> Self {
        Self::new(block, 0xFFFF)
    }

    #[inline]
    pub fn offset(self) -> OffsetNumber {
        self.0 as OffsetNumber
    }

    /// As a page stores it.
    #[inline]
    pub fn bytes(self) -> [u8; TID_BYTES] {
        bytemuck::cast(self.halves())
    }

    #[inline]
    pub fn block(self) -> BlockNumber {
        (self.0 >> 16) as BlockNumber
    }

    #[inline]
    fn from_halves([high, low, offset]: [u16; 3]) -> Self {
        Self(u64::from(high) << 32 | u64::from(low) << 16 | u64::from(offset))
    }

    #[inline]
    fn halves(self) -> [u16; 3] {
        [(self.0 >> 32) as u16, (self.0 >> 16) as u16, self.0 as u16]
    }

    #[inline]
    pub(super) fn from_raw(tid: sys::ItemPointerData) -> Self {
        Self::from_halves([tid.ip_blkid.bi_hi, tid.ip_blkid.bi_lo, tid.ip_posid])
    }

    #[inline]
    pub(super) fn raw(self) -> sys::ItemPointerData {
        let [bi_hi, bi_lo, ip_posid] = self.halves();
        sys::ItemPointerData { ip_blkid: sys::BlockIdData { bi_hi, bi_lo }, ip_posid }
    }

    #[inline]
    pub(super) fn load(bytes: &[u8]) -> Self {
        Self::from_halves(read(&bytes[..INFO]))
    }

    #[inline]
    pub(super) fn store(self, tuple: &mut [u8]) {
        tuple[..INFO].copy_from_slice(&self.bytes());
    }
}

impl fmt::Display for Tid {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "({},{})", self.block(), self.offset())
    }
}

/// The start of a tuple.
#[inline(always)]
pub(super) fn header(tid: Tid, info: u16) -> [u8; HEADER] {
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
    pub(super) unsafe fn from_raw(tuple: sys::IndexTuple) -> Self {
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
    pub(super) fn info(self) -> u32 {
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
    pub(super) fn set_length(tuple: &mut [u8]) {
        let info = Tuple(tuple).info() & !sys::INDEX_SIZE_MASK | tuple.len() as u32;
        tuple[INFO..HEADER].copy_from_slice(&(info as u16).to_ne_bytes());
    }

    pub(super) fn is_whole(self) -> bool {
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
        Some(match stored[0] & 3 {
            UNCOMPRESSED => Cow::Borrowed(&stored[4..]),
            COMPRESSED => Cow::Owned(memory::in_temporary_context(|| {
                BigVec::from(Value::from_pointer(Aligned::new(&[stored]).as_ptr::<u8>()).varlena())
                    .into()
            })),
            _ => Cow::Borrowed(&stored[1..]),
        })
    }

    /// The INCLUDE columns of a leaf tuple of `index`, in the current memory context.
    pub fn included<'b>(self, index: &Index) -> impl Iterator<Item = Option<Value<'b>>> {
        let columns = index.key_columns()..index.columns();
        let copy = (!columns.is_empty()).then(|| Value::from_parts(&[self.0]));
        columns.map(move |column| {
            // SAFETY: the copy is an aligned tuple of this index.
            unsafe { attribute(index, copy?.pointer(), column) }
        })
    }
}

/// # Safety
/// `tuple` is an aligned tuple of `index` that has this column, and lasts for `'a`.
pub(super) unsafe fn attribute<'a>(
    index: &Index,
    tuple: sys::IndexTuple,
    column: usize,
) -> Option<Value<'a>> {
    let mut is_null = false;
    // SAFETY: as the caller promises.
    let datum =
        unsafe { sys::brisk_attribute(tuple, column as i32, index.descriptor(), &mut is_null) };
    (!is_null).then(|| Value::new(datum))
}

/// Assembles one tuple after another. Short keys are written straight into place.
#[derive(Default)]
pub struct TupleBuilder {
    bytes: Bytes,
    keys: Vec<Option<Range<usize>>>,
    /// Whether `bytes` is a valid tuple so far.
    is_plain: bool,
    formed: Vec<u8>,
}

impl TupleBuilder {
    #[inline(always)]
    pub fn start(&mut self) {
        self.bytes.clear();
        self.bytes.extend_from_slice(&[0; HEADER]);
        self.keys.clear();
        self.is_plain = true;
    }

    #[inline(always)]
    pub fn push_key(&mut self, write: impl FnOnce(&mut Bytes)) {
        let header = self.bytes.len();
        self.bytes.push(0);
        write(&mut self.bytes);
        let length = self.bytes.len() - header;
        self.is_plain &= length <= SHORT_VARLENA;
        self.bytes[header] = (length << 1 | 1) as u8;
        self.keys.push(Some(header + 1..self.bytes.len()));
    }

    pub fn push_null(&mut self) {
        self.is_plain = false;
        self.keys.push(None);
    }

    #[inline]
    pub fn key(&self, column: usize) -> Option<&[u8]> {
        self.keys[column].clone().map(|range| &self.bytes[range])
    }

    /// Completes the tuple: a leaf's with the INCLUDE columns of `row`, or else a downlink.
    #[inline(always)]
    pub fn finish(&mut self, index: &Index, tid: Tid, row: Option<Row>) {
        assert_eq!(self.keys.len(), index.key_columns());
        self.is_plain &= row.is_none() || index.columns() == self.keys.len();
        if self.is_plain {
            self.bytes.align(8);
            let info = self.bytes.len() as u16 | sys::INDEX_VAR_MASK as u16;
            self.bytes[INFO..HEADER].copy_from_slice(&info.to_ne_bytes());
            tid.store(&mut self.bytes);
        } else {
            self.form(index, row);
            tid.store(&mut self.formed);
        }
    }

    /// The finished tuple.
    #[inline]
    pub fn tuple(&self) -> Tuple<'_> {
        Tuple(if self.is_plain { &self.bytes } else { &self.formed })
    }

    /// Leaves it to the server, which compresses long values.
    fn form(&mut self, index: &Index, row: Option<Row>) {
        let column = |column| match column < self.keys.len() {
            true => self.key(column).map(Value::from_varlena),
            false => row?.get(column),
        };
        let (mut values, mut nulls): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = (0..index.columns())
            .map(|number| {
                column(number).map_or((sys::Datum::null(), true), |value| (value.0, false))
            })
            .unzip();
        let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
        // SAFETY: the key columns are byteas, and the rest have the row's types.
        let tuple = within_limit(index, || unsafe {
            sys::index_form_tuple(index.descriptor(), values, nulls)
        });
        tuple.0.clone_into(&mut self.formed);
    }
}

/// The tuple that `form` makes in the current context, or an error if no page can hold it.
pub(super) fn within_limit<'a>(index: &Index, form: impl FnOnce() -> sys::IndexTuple) -> Tuple<'a> {
    let refuse = || -> ! {
        Error::new(
            Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("row is too long for index {index}"),
        )
        .detail(format!("An index row may take {LONGEST_TUPLE} bytes after compression."))
        .hint("Index a prefix or a hash of the long value, or leave it out with a partial index.")
        .raise()
    };
    let formed = attempt(form).unwrap_or_else(|failure| match failure {
        // An opclass's own limit has a better message than ours.
        _ if failure.is(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "index_form_tuple") => refuse(),
        _ => failure.raise(),
    });
    // SAFETY: the server has just allocated the tuple.
    let tuple = unsafe { Tuple::from_raw(formed) };
    if tuple.0.len() > LONGEST_TUPLE {
        refuse();
    }
    tuple
}
