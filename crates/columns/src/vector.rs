//! One column of some rows.
//!
//! A stored vector is up to four parts, each padded to eight bytes: a code for each row; a bit for
//! each row, unless none is NULL; and for a dictionary, where each image ends, and the images.

use brisk_memory::BigVec;
use bytemuck::{Pod, Zeroable, cast_slice};

use crate::strings::string_at;
use crate::{Blob, SELECTED, kernels};

/// What a chunk's header says of one of its vectors.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Shape {
    /// Bounds of the words. The lowest is above the highest if all rows are NULL.
    pub(crate) lowest: i64,
    pub(crate) highest: i64,
    /// Its place in the chunk.
    pub(crate) start: u32,
    pub(crate) bytes: u32,
    pub(crate) images: u32,
    /// The bytes of each code.
    pub(crate) width: u8,
    pub(crate) has_nulls: u8,
    /// Whether the words are the units of numerics, and their scale.
    pub(crate) is_decimal: u8,
    pub(crate) scale: u8,
}

/// The words from `low` to `high`, or all others.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
    pub is_inside: bool,
}

impl Shape {
    pub fn start(&self) -> usize {
        self.start as usize
    }

    pub fn has_nulls(&self) -> bool {
        self.has_nulls != 0
    }

    pub fn has_values(&self) -> bool {
        self.lowest <= self.highest
    }

    /// If it has values.
    pub fn bounds(&self) -> [i64; 2] {
        [self.lowest, self.highest]
    }

    /// If the words stand for numerics.
    #[inline]
    pub fn scale(&self) -> Option<u8> {
        (self.is_decimal != 0).then_some(self.scale)
    }

    /// How many images its words number. Zero if they stand for themselves.
    #[inline]
    pub fn images(&self) -> usize {
        self.images as usize
    }

    /// The part of the interval that lies within the bounds.
    #[inline]
    fn clamp(&self, interval: Interval) -> Option<(i64, i64)> {
        let low = interval.low.max(self.lowest.into());
        let high = interval.high.min(self.highest.into());
        (low <= high).then_some((low as i64, high as i64))
    }

    pub fn may_have(&self, interval: Interval) -> bool {
        match self.clamp(interval) {
            Some(part) => interval.is_inside || part != (self.lowest, self.highest),
            None => !interval.is_inside && self.has_values(),
        }
    }
}

#[derive(Default)]
pub struct Vector {
    pub shape: Shape,
    rows: usize,
    stored: BigVec<u64>,
    /// A mask of the rows that are not NULL. Empty if that is all.
    present: Vec<u8>,
}

/// Runs `$work` with the codes at their own width.
macro_rules! with_codes {
    ($vector:expr, |$codes:ident| $work:expr) => {
        with_codes!($vector, $codes, $work, 1 u8, 2 u16, 4 u32, 8 u64)
    };
    ($vector:expr, $codes:ident, $work:expr, $($width:literal $code:ty),+) => {
        match $vector.shape.width {
            $($width => {
                let $codes = &cast_slice::<u64, $code>(&$vector.stored)[..$vector.rows];
                $work
            })+
            width => unreachable!("no code has {width} bytes"),
        }
    };
}

impl Vector {
    pub(crate) fn load(&mut self, shape: Shape, rows: usize, blob: &mut impl Blob) {
        (self.shape, self.rows) = (shape, rows);
        self.stored.resize(shape.bytes as usize / 8, 0);
        blob.read(shape.start as usize, bytemuck::cast_slice_mut(&mut self.stored));
        self.present.clear();
        if shape.has_nulls() {
            let bits = &self.stored[self.bits_start()..];
            let mask = |row: usize| (bits[row / 64] >> (row % 64) & 1) as u8 * SELECTED;
            self.present.extend((0..rows).map(mask));
        }
    }

    fn bits_start(&self) -> usize {
        (self.rows * usize::from(self.shape.width)).div_ceil(8)
    }

    /// It is aligned to eight bytes.
    #[inline]
    pub fn image(&self, number: usize) -> &[u8] {
        let bits = if self.shape.has_nulls() { self.rows.div_ceil(64) } else { 0 };
        let (ends, images) =
            self.stored[self.bits_start() + bits..].split_at(self.shape.images().div_ceil(2));
        string_at(cast_slice(ends), cast_slice(images), number)
    }

    /// `None` stands for NULL.
    #[inline(always)]
    pub fn word(&self, row: usize) -> Option<i64> {
        let code = with_codes!(self, |codes| wide(codes[row]));
        (self.present.get(row) != Some(&0)).then(|| self.shape.lowest.wrapping_add(code as i64))
    }

    /// Those of some ascending rows. That of a NULL is the lowest.
    #[inline]
    pub fn words(&self, rows: &[u16]) -> Vec<i64> {
        with_codes!(self, |codes| kernels::unpack(codes, self.shape.lowest, rows))
    }

    /// A mask of those of them that are not NULL. It is empty if the vector has no NULL.
    #[inline]
    pub fn presence(&self, rows: &[u16]) -> Vec<u8> {
        let rows = if self.shape.has_nulls() { rows } else { &[] };
        rows.iter().map(|&row| self.present[usize::from(row)]).collect()
    }

    /// Keeps the rows whose words are in the interval. The mask is for the rows from `first` on.
    #[inline]
    pub fn keep(&self, interval: Interval, first: usize, mask: &mut [u8]) {
        use kernels::Code;
        if self.shape.has_nulls() {
            kernels::intersect(&self.present[first..], mask);
        }
        match self.shape.clamp(interval) {
            Some((low, high)) => {
                let (low, span) = (low.abs_diff(self.shape.lowest), high.abs_diff(low));
                with_codes!(self, |codes| {
                    let (low, span) = (Code::truncate(low), Code::truncate(span));
                    kernels::keep(&codes[first..], low, span, interval.is_inside, mask);
                });
            }
            None if interval.is_inside => mask.fill(0),
            None => {}
        }
    }
}

#[inline(always)]
fn wide(code: impl Into<u64>) -> u64 {
    code.into()
}
