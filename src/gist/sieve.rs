//! The first pass over a page, which drops most tuples by the leading bytes of their keys.
//!
//! A GiST page is not sorted, so every search reads all its tuples: this loop is the cost of a
//! probe. A tuple with anything unusual (a NULL, a long key) passes, and is left to the exact test.
//! The loops here are for keys in our own form.

use brisk_keys::Window;
use smallvec::SmallVec;

use crate::opclass::Alike;
use crate::pg::OffsetNumber;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::storage::page::{PAGE_BYTES, Page, Pointer};

#[derive(Default)]
pub struct Sieve {
    /// By ascending column.
    windows: SmallVec<[(usize, Window); 2]>,
}

impl Sieve {
    pub fn clear(&mut self) {
        self.windows.clear();
    }

    pub fn add(&mut self, column: usize, window: Window) {
        match self.windows.binary_search_by_key(&column, |&(column, _)| column) {
            Ok(at) => self.windows[at].1.narrow(window),
            Err(at) => self.windows.insert(at, (column, window)),
        }
    }

    #[inline]
    pub fn windows(&self) -> &[(usize, Window)] {
        &self.windows
    }

    /// Sets `passed` to the offsets of the tuples that may match, ascending.
    pub fn sift(&self, page: Page, passed: &mut Vec<OffsetNumber>) {
        passed.clear();
        let Some(&(column, ref window)) = self.windows.first() else {
            return passed.extend(1..=page.len() as OffsetNumber);
        };
        if column != 0 || sift_alike(page, window, passed).is_none() {
            passed.clear();
            match (window.is_packed(), column) {
                (true, 0) => sift::<true>(page, 0, window, passed),
                (true, 1) => sift::<true>(page, 1, window, passed),
                (true, _) => sift::<true>(page, column, window, passed),
                (false, 0) => sift::<false>(page, 0, window, passed),
                (false, _) => sift::<false>(page, column, window, passed),
            }
        }
        Self::retain_by(&self.windows[1..], page, passed);
    }

    /// Leaves in `passed` the tuples that may match.
    pub fn retain(&self, page: Page, passed: &mut Vec<OffsetNumber>) {
        Self::retain_by(&self.windows, page, passed);
    }

    #[inline]
    fn retain_by(windows: &[(usize, Window)], page: Page, passed: &mut Vec<OffsetNumber>) {
        let bytes = page.bytes();
        for &(column, window) in windows {
            match (window.is_packed(), column) {
                (true, 1) => {
                    passed.retain(|&at| passes::<true>(bytes, page.pointer(at), 1, &window))
                }
                (true, _) => {
                    passed.retain(|&at| passes::<true>(bytes, page.pointer(at), column, &window))
                }
                (false, _) => {
                    passed.retain(|&at| passes::<false>(bytes, page.pointer(at), column, &window))
                }
            }
        }
    }
}

/// Sifts by the first column, if the page's tuples are alike.
#[inline]
fn sift_alike(page: Page, window: &Window, passed: &mut Vec<OffsetNumber>) -> Option<()> {
    let alike = Alike::of(page)?;
    let [header, first] = *alike.sample().0[HEADER..].first_chunk()?;
    Tuple::short_length(header)?;
    let shape = window.for_shape(first)?;
    let places = [HEADER + 1 + shape.lo_at, HEADER + 1 + shape.hi_at];
    passed.extend(passes::<true>(page.bytes(), page.pointer(1), 0, window).then_some(1));
    // The first key's length and shape belong to the layout.
    match shape.lo_at == shape.hi_at {
        true => alike.sift(u32::MAX, places, move |value, _| shape.passes_value(value), passed),
        false => alike.sift(u32::MAX, places, move |lo, hi| shape.passes(lo, hi), passed),
    }
}

#[inline(always)]
fn sift<const PACKED: bool>(
    page: Page,
    column: usize,
    window: &Window,
    passed: &mut Vec<OffsetNumber>,
) {
    // A copy stays in registers.
    let window = *window;
    for (at, pointer) in page.pointers().enumerate() {
        if passes::<PACKED>(page.bytes(), pointer, column, &window) {
            passed.push(at as OffsetNumber + 1);
        }
    }
}

#[inline(always)]
fn passes<const PACKED: bool>(
    page: &[u8; PAGE_BYTES],
    pointer: Pointer,
    column: usize,
    window: &Window,
) -> bool {
    let test = || {
        let mut at = pointer.start() + HEADER;
        if Tuple(page.get(pointer.start()..at)?).has_nulls() {
            return None;
        }
        for _ in 0..column {
            at += 1 + Tuple::short_length(*page.get(at)?)?;
        }
        let (&header, key) = page.get(at..)?.split_first()?;
        let length = Tuple::short_length(header)?;
        Some(if PACKED {
            window.passes_packed(key.first_chunk()?)
        } else {
            window.passes_varying(key, length)
        })
    };
    test().unwrap_or(true)
}
