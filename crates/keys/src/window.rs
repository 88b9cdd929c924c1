//! A test on the first bytes of a key's bounds, cheap enough to run on every tuple of a page.
//! It passes all keys that touch a span, and few others.

use crate::key::{HAS_EMPTY, HI_INFINITE, RANGE, SHAPE, VALUE};
use crate::{Domain, Place, Point, Span};

#[derive(Clone, Copy)]
pub struct Window {
    /// A key passes if it starts at or below `top`, and ends at or above `bottom`.
    bottom: u128,
    top: u128,
    /// `HAS_EMPTY`, if keys with that flag pass too.
    pass_flags: u8,
    packed: usize,
}

/// The start of each bound of a key that is stored in some other form, for bounds of a fixed width. The
/// first bit of an element is the highest of its word, and bits past its end are zero.
#[derive(Clone, Copy)]
pub struct Words {
    pub lo: u64,
    /// Below `lo` if there are only empty ranges.
    pub hi: u64,
    pub has_empty: bool,
}

#[derive(Clone, Copy)]
pub struct ShapeWindow {
    /// Where in a key its bounds start.
    pub lo_at: usize,
    pub hi_at: usize,
    bottom: u64,
    top: u64,
}

impl ShapeWindow {
    /// Takes the eight bytes from the start of each bound on.
    #[inline(always)]
    pub fn passes(&self, lo: [u8; 8], hi: [u8; 8]) -> bool {
        u64::from_be_bytes(hi) >= self.bottom && u64::from_be_bytes(lo) <= self.top
    }

    /// The same in one comparison, where both bounds are one value. If the window is empty, it may
    /// pass anything.
    #[inline(always)]
    pub fn passes_value(&self, value: [u8; 8]) -> bool {
        u64::from_be_bytes(value).wrapping_sub(self.bottom) <= self.top.wrapping_sub(self.bottom)
    }
}

/// The first sixteen bytes of `value`, followed by as many of `filler` as it takes.
#[inline]
fn prefix(value: &[u8], filler: u8) -> u128 {
    let mut bytes = [filler; 16];
    let length = value.len().min(16);
    bytes[..length].copy_from_slice(&value[..length]);
    u128::from_be_bytes(bytes)
}

impl Window {
    #[inline]
    pub fn around(domain: &Domain, span: Span, empties: bool) -> Option<Self> {
        if domain.comparator.is_some() || (domain.packed == 0 && domain.element.has_trailer()) {
            return None;
        }
        // The fillers make whatever follows a short bound in memory harmless.
        let word = |point: Point, filler| match point.place {
            Place::First => prefix(&[0; 16][..domain.packed], filler),
            Place::Last => prefix(&[u8::MAX; 16][..domain.packed], filler),
            _ => prefix(point.value, filler),
        };
        // No key starts before its value or ends after it. So where all values have one length, an end
        // that leaves a value out leaves out the keys that start or end there.
        let leaves_out = |end: Point, place| domain.packed > 0 && end.place == place;
        let after =
            word(span.lo, u8::MAX).checked_add(1).filter(|_| leaves_out(span.lo, Place::After));
        let before = word(span.hi, 0).checked_sub(1).filter(|_| leaves_out(span.hi, Place::Before));
        let (bottom, top) =
            (after.unwrap_or(word(span.lo, 0)), before.unwrap_or(word(span.hi, u8::MAX)));
        Some(Self {
            bottom,
            top,
            pass_flags: if empties { HAS_EMPTY } else { 0 },
            packed: domain.packed,
        })
    }

    /// Passes no more than both did, and every key that matches the conditions of both.
    pub fn narrow(&mut self, other: Self) {
        self.bottom = self.bottom.max(other.bottom);
        self.top = self.top.min(other.top);
        self.pass_flags |= other.pass_flags;
    }

    pub fn passes_empties(&self) -> bool {
        self.pass_flags != 0
    }

    /// Which of [`Self::passes_packed`] and [`Self::passes_varying`] applies.
    pub fn is_packed(&self) -> bool {
        self.packed > 0
    }

    /// Tests the key at the start of `bytes`. Whatever follows the key is read but does not count.
    #[inline(always)]
    pub fn passes_packed(&self, bytes: &[u8; Self::REACH]) -> bool {
        let word = |at: usize| u64::from_be_bytes(*bytes[at..].first_chunk().expect("in reach"));
        let [bottom, top] = self.words();
        let width = self.packed.min(16);
        match bytes[0] & SHAPE {
            VALUE => (word(1) >= bottom) & (word(1) <= top),
            shape if shape < RANGE => (word(1 + width) >= bottom) & (word(1) <= top),
            _ => (word(2 + width) >= bottom) & (word(2) <= top) | (bytes[1] & self.pass_flags != 0),
        }
    }

    /// The same test as [`Self::passes_packed`].
    #[inline(always)]
    pub fn passes_words(&self, Words { lo, hi, has_empty }: Words) -> bool {
        let [bottom, top] = self.words();
        (hi >= bottom) & (lo <= top) | has_empty & self.passes_empties()
    }

    /// The least word at which a key may end, and the greatest at which it may start.
    #[inline(always)]
    pub fn words(&self) -> [u64; 2] {
        [(self.bottom >> 64) as u64, (self.top >> 64) as u64]
    }

    /// The same test as [`Self::passes_packed`], for keys that all start with the byte `first`.
    #[inline]
    pub fn for_shape(&self, first: u8) -> Option<ShapeWindow> {
        let (lo_at, hi_at) = match first & SHAPE {
            VALUE => (1, 1),
            shape if shape < RANGE => (1, 1 + self.packed),
            _ => (2, 2 + self.packed),
        };
        let [bottom, top] = self.words();
        (self.is_packed() && self.pass_flags == 0).then_some(ShapeWindow {
            lo_at,
            hi_at,
            bottom,
            top,
        })
    }

    /// Tests the key that is the first `length` of `bytes`.
    #[inline(always)]
    pub fn passes_varying(&self, bytes: &[u8], length: usize) -> bool {
        let word = |at: usize, length: usize| {
            let word = u128::from_be_bytes(*bytes.get(at..)?.first_chunk()?);
            Some(if length < 16 { word & !(u128::MAX >> (8 * length)) } else { word })
        };
        let test = || {
            if bytes[0] & SHAPE == VALUE {
                let word = word(1, length - 1)?;
                return Some((word >= self.bottom) & (word <= self.top));
            }
            // The lengths take one byte each, or the key is long enough to deserve a real test.
            let short = |at: usize| bytes.get(at).map(|&n| usize::from(n)).filter(|&n| n < 0x80);
            let (flags, lo_length) = (bytes[1], short(2)?);
            let hi = word(4 + lo_length, short(3 + lo_length)?)?;
            let touches = (word(3, lo_length)? <= self.top)
                & ((hi >= self.bottom) | (flags & HI_INFINITE != 0));
            Some(touches | (flags & self.pass_flags != 0))
        };
        test().unwrap_or(true)
    }

    /// How far into a key [`Self::passes_packed`] reads.
    pub const REACH: usize = 2 + 16 + 8;
}
