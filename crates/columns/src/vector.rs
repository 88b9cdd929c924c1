//! One column of some rows.
//!
//! A stored vector is up to four parts, each padded to eight bytes: a code for each row; a bit for
//! each row, unless none is NULL; and for a dictionary, where each image starts, and the images.

use brisk_memory::BigVec;
use bytemuck::{Pod, Zeroable, cast_slice};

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
    pub(crate) width: u16,
    pub(crate) has_nulls: u16,
}

/// The words from `low` to `high`, or all others.
#[derive(Clone, Copy, Debug)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
    pub is_inside: bool,
}

impl Shape {
    pub fn has_nulls(&self) -> bool {
        self.has_nulls != 0
    }

    pub fn has_values(&self) -> bool {
        self.lowest <= self.highest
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
    shape: Shape,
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

    /// Makes it hold these words, unpacked and with no bounds.
    #[inline]
    pub fn assign(&mut self, words: impl Iterator<Item = i64>, nulls: &[bool]) {
        let has_nulls = nulls.contains(&true);
        let (lowest, highest) = (i64::MIN, i64::MAX);
        self.shape =
            Shape { lowest, highest, width: 8, has_nulls: has_nulls.into(), ..Shape::default() };
        self.stored.clear();
        self.stored.extend(words.map(|word| word.wrapping_sub(lowest) as u64));
        self.rows = self.stored.len();
        self.present.clear();
        if has_nulls {
            self.present.extend(nulls.iter().map(|&is_null| u8::from(!is_null) * SELECTED));
        }
    }

    fn bits_start(&self) -> usize {
        (self.rows * usize::from(self.shape.width)).div_ceil(8)
    }

    /// How many images its words number. Zero if they stand for themselves.
    #[inline]
    pub fn images(&self) -> usize {
        self.shape.images as usize
    }

    /// The bytes from an image on, aligned to eight.
    #[inline]
    pub fn image(&self, number: usize) -> &[u8] {
        let bits = if self.shape.has_nulls() { self.rows.div_ceil(64) } else { 0 };
        let (starts, images) =
            self.stored[self.bits_start() + bits..].split_at(self.images().div_ceil(2));
        cast_slice(&images[cast_slice::<u64, u32>(starts)[number] as usize..])
    }

    #[inline]
    pub fn has_nulls(&self) -> bool {
        self.shape.has_nulls()
    }

    #[inline]
    pub fn is_null(&self, row: usize) -> bool {
        self.present.get(row) == Some(&0)
    }

    /// Visits the word of each of `rows`. That of a NULL is some other row's, if there is one.
    #[inline]
    pub fn for_each_word(&self, rows: impl Iterator<Item = usize>, mut visit: impl FnMut(i64)) {
        let word = |code: u64| self.shape.lowest.wrapping_add(code as i64);
        with_codes!(self, |codes| rows.for_each(|row| visit(word(wide(codes[row])))));
    }

    // The masks below are for the rows from `first` on.

    /// Keeps the rows that are NULL, or else the others.
    #[inline]
    pub fn keep_nulls(&self, is_null: bool, first: usize, mask: &mut [u8]) {
        if self.shape.has_nulls() {
            kernels::intersect(&self.present[first..], !is_null, mask);
        } else if is_null {
            mask.fill(0);
        }
    }

    #[inline]
    pub fn keep(&self, interval: Interval, first: usize, mask: &mut [u8]) {
        use kernels::Code;
        self.keep_nulls(false, first, mask);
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

    /// Keeps the rows whose images `images` selects.
    pub fn keep_images(&self, images: &[u8], first: usize, mask: &mut [u8]) {
        self.keep_nulls(false, first, mask);
        with_codes!(self, |codes| for (mask, &code) in mask.iter_mut().zip(&codes[first..]) {
            *mask &= images[wide(code) as usize];
        });
    }

    /// The mask selects `count` rows, and no NULL.
    #[inline]
    pub fn sum(&self, first: usize, mask: &[u8], count: usize) -> i128 {
        let above = with_codes!(self, |codes| kernels::sum(&codes[first..], mask));
        above as i128 + i128::from(self.shape.lowest) * count as i128
    }

    /// The lowest and the highest word. The mask selects some row, and no NULL.
    #[inline]
    pub fn extremes(&self, first: usize, mask: &[u8]) -> [i64; 2] {
        let (low, high) = with_codes!(self, |codes| kernels::extremes(&codes[first..], mask));
        [low, high].map(|code| self.shape.lowest.wrapping_add(code as i64))
    }
}

#[inline(always)]
fn wide(code: impl Into<u64>) -> u64 {
    code.into()
}
