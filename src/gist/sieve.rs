//! The first pass over a page, which drops most tuples by the leading bytes of their keys.
//!
//! A GiST page is not sorted, so every search reads all its tuples: this loop is the cost of a
//! probe. A tuple with anything unusual (a NULL, a long key) passes, and is left to the exact test.

use brisk_keys::Window;
use smallvec::SmallVec;

use crate::pg::OffsetNumber;
use crate::pg::page::{PAGE_BYTES, Page, Pointer};
use crate::pg::tuple::{HEADER, Tuple};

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

    /// Sets `passed` to the offsets of the tuples that may match, ascending.
    pub fn sift(&self, page: Page, passed: &mut Vec<OffsetNumber>) {
        passed.clear();
        let Some(&(column, ref window)) = self.windows.first() else {
            return passed.extend(1..=page.len() as OffsetNumber);
        };
        match (window.is_packed(), column) {
            (true, 0) => sift::<true>(page, 0, window, passed),
            (true, 1) => sift::<true>(page, 1, window, passed),
            (true, _) => sift::<true>(page, column, window, passed),
            (false, 0) => sift::<false>(page, 0, window, passed),
            (false, _) => sift::<false>(page, column, window, passed),
        }
        for &(column, ref window) in &self.windows[1..] {
            let passes = if window.is_packed() { passes::<true> } else { passes::<false> };
            passed.retain(|&offset| passes(page.bytes(), page.pointer(offset), column, window));
        }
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
