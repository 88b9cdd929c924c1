//! Where the columns of a table's row or of an index tuple lie. A length that a damaged tuple gets
//! wrong is caught by a bounds check.

use std::ops::Range;

use brisk_sort::Record;
use bytemuck::pod_read_unaligned as read;

use super::descriptor;
use super::tuple::{HEADER, HEADER_WITH_NULLS, Tuple};
use super::value::{EXTERNAL, EXTERNAL_BYTES, Storage, Value};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::pg) enum Shape {
    Word(u8),
    Fixed(u16),
    Varlena,
    CString,
}

#[derive(Clone, Copy)]
pub(in crate::pg) struct Layout {
    pub shape: Shape,
    pub alignment: u8,
    pub allows_short_header: bool,
}

/// A value in a tuple.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    pub value: Value<'a>,
    bytes: &'a [u8],
    is_varlena: bool,
}

impl Stored<'_> {
    #[inline(always)]
    pub fn has_same_bytes(self, other: Self) -> bool {
        self.bytes.len() == other.bytes.len()
            && self.bytes.last() == other.bytes.last()
            && self.bytes == other.bytes
    }

    /// Whether the values are the same, however each is compressed.
    #[inline(always)]
    pub fn has_same_image(self, other: Self) -> bool {
        // Two short headers leave no choice.
        self.has_same_bytes(other)
            || self.is_varlena
                && self.bytes[0] & other.bytes[0] & 1 == 0
                && self.value.with_varlena(|a| other.value.with_varlena(|b| a == b))
    }
}

impl Layout {
    /// # Safety
    /// The descriptor is valid.
    pub unsafe fn of_columns(descriptor: sys::TupleDesc, count: usize) -> Vec<Self> {
        let layout = |column: usize| {
            // SAFETY: as the caller promises.
            let attribute = unsafe { descriptor::column(descriptor, column) };
            Self {
                shape: match attribute.attlen {
                    length if attribute.attbyval => Shape::Word(length as u8),
                    length @ 0.. => Shape::Fixed(length as u16),
                    -1 => Shape::Varlena,
                    _ => Shape::CString,
                },
                alignment: match attribute.attalign as u8 {
                    sys::TYPALIGN_CHAR => 1,
                    sys::TYPALIGN_SHORT => 2,
                    sys::TYPALIGN_INT => 4,
                    _ => 8,
                },
                allows_short_header: attribute.attstorage as u8 != sys::TYPSTORAGE_PLAIN,
            }
        };
        (0..count).map(layout).collect()
    }

    pub fn of_index(index: &Index) -> Vec<Self> {
        // SAFETY: the index is open.
        unsafe { Self::of_columns(index.descriptor(), index.columns()) }
    }

    /// `None` if it varies.
    pub fn length(self) -> Option<usize> {
        match self.shape {
            Shape::Word(length) => Some(length.into()),
            Shape::Fixed(length) => Some(length.into()),
            Shape::Varlena | Shape::CString => None,
        }
    }

    #[inline(always)]
    pub fn align(self, at: usize) -> usize {
        let mask = usize::from(self.alignment) - 1;
        (at + mask) & !mask
    }

    /// Reads the value that follows `at` in an aligned tuple, and moves `at` past it.
    #[inline(always)]
    pub fn take<'a>(self, tuple: &'a [u8], at: &mut usize) -> Stored<'a> {
        // Padding is zeros, and a short header never is.
        let is_varlena = self.shape == Shape::Varlena;
        let start = if is_varlena && tuple[*at] != 0 { *at } else { self.align(*at) };
        let rest = &tuple[start..];
        let word = |length, word: i64| (length, Storage::Word, sys::Datum::from(word));
        let reference = |length, storage| (length, storage, sys::Datum::from(rest.as_ptr()));
        let (length, storage, datum) = match self.shape {
            Shape::Word(8) => word(8, read(&rest[..8])),
            Shape::Word(4) => word(4, read::<i32>(&rest[..4]).into()),
            Shape::Word(2) => word(2, read::<i16>(&rest[..2]).into()),
            Shape::Word(_) => word(1, (rest[0] as std::ffi::c_char).into()),
            Shape::Fixed(length) => reference(length.into(), Storage::Fixed(length.into())),
            Shape::Varlena => match rest[0] {
                EXTERNAL => reference(EXTERNAL_BYTES, Storage::Varlena),
                first if first & 1 == 1 => reference(usize::from(first >> 1), Storage::Varlena),
                _ => reference(read::<u32>(&rest[..4]) as usize >> 2, Storage::Varlena),
            },
            Shape::CString => {
                reference(1 + rest.iter().take_while(|&&byte| byte != 0).count(), Storage::CString)
            }
        };
        *at = start + length;
        let bytes = &rest[..length];
        // SAFETY: the whole value lies within the tuple.
        Stored { value: unsafe { Value::from_datum(datum, storage) }, bytes, is_varlena }
    }
}

/// How a column of an index lies in its leaf tuples.
#[derive(Clone, Copy)]
pub struct KeyLayout(Layout);

impl KeyLayout {
    pub fn of_index(index: &Index) -> impl Iterator<Item = Self> {
        Layout::of_index(index).into_iter().map(Self)
    }

    /// The bytes that a value of fixed length takes, if the column before ends at `at`.
    pub fn place(self, at: usize) -> Option<Range<usize>> {
        self.0.length().map(|length| self.0.align(at)..self.0.align(at) + length)
    }

    /// The bytes of the last of a tuple's first columns, any header included. `None` stands for NULL.
    #[inline(always)]
    pub fn last_of<'a>(layouts: impl Iterator<Item = Self>, tuple: Tuple<'a>) -> Option<&'a [u8]> {
        let (mut at, mut bytes) =
            (if tuple.has_nulls() { HEADER_WITH_NULLS } else { HEADER }, None);
        for (number, Self(layout)) in layouts.enumerate() {
            bytes = (!tuple.lacks(number)).then(|| layout.take(tuple.0, &mut at).bytes);
        }
        bytes
    }
}

/// Reads the columns of a leaf tuple, one after the other.
pub struct Columns<'a> {
    tuple: &'a [u8],
    at: usize,
    /// A bit for each column that is yet to come, and is not NULL.
    present: u64,
}

impl<'a> Columns<'a> {
    #[inline(always)]
    pub fn of(tuple: Record<'a>) -> Self {
        Self::of_tuple(Tuple(tuple.bytes()))
    }

    /// The same for an aligned tuple anywhere.
    #[inline(always)]
    pub fn of_tuple(tuple: Tuple<'a>) -> Self {
        let (at, present) = match tuple.has_nulls() {
            true => (HEADER_WITH_NULLS, read(&tuple.0[HEADER..HEADER_WITH_NULLS])),
            false => (HEADER, u64::MAX),
        };
        Self { tuple: tuple.0, at, present }
    }

    /// `None` stands for NULL.
    #[inline(always)]
    pub fn next(&mut self, KeyLayout(layout): KeyLayout) -> Option<Stored<'a>> {
        let is_present = self.present & 1 == 1;
        self.present >>= 1;
        if is_present { Some(layout.take(self.tuple, &mut self.at)) } else { None }
    }
}
