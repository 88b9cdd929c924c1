//! The first pass over a page, which drops most tuples by the leading bytes of their keys.
//!
//! A GiST page is not sorted, so every search reads all its tuples: this loop is the cost of a
//! probe. A tuple with anything unusual (a NULL, a long key) passes, and is left to the exact test.
//! The loops here are for keys in our own form.

use brisk_keys::Window;
use smallvec::SmallVec;

use crate::pg::OffsetNumber;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::gist::page::SPECIAL;
use crate::pg::storage::page::{PAGE_BYTES, POINTER_BYTES, Page, Pointer};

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

/// Sifts by the first column. On most pages all tuples have one layout, and lie back to back in the
/// order of their line pointers, so that each bound is a load at a fixed stride. Returns `None` if
/// the page proves not to be so.
#[inline]
fn sift_alike(page: Page, window: &Window, passed: &mut Vec<OffsetNumber>) -> Option<()> {
    let (count, last) = (page.len(), page.pointers().next_back()?);
    let (tuples, stride) = (page.bytes().get(last.start()..)?, last.length());
    let sample: &[u8; HEADER + 2] = tuples.first_chunk()?;
    let fills_the_area =
        count * (stride + POINTER_BYTES) == page.used() && last.start() + count * stride == SPECIAL;
    (fills_the_area && stride >= sample.len() && !Tuple(sample).has_nulls()).then_some(())?;
    Tuple::short_length(sample[HEADER])?;
    let shape = window.for_shape(sample[HEADER + 1])?;

    // This leaves out offset 1, which lies last: its loads could reach past the page.
    let from = |at: usize| Some(tuples.get(at..at + (count - 1) * stride)?.chunks_exact(stride));
    let (whole, lo, hi) =
        (from(0)?, from(HEADER + 1 + shape.lo_at)?, from(HEADER + 1 + shape.hi_at)?);
    let word = |from: &[u8]| *from.first_chunk().expect("in the stride");
    let mut room = [0; PAGE_BYTES / 16];
    let positions = match (shape.lo_at == shape.hi_at, stride) {
        // With the stride of a four-byte value known, the loop has no other test.
        (true, 16) => {
            let (tuples, values) = (
                tuples[..(count - 1) * 16].as_chunks::<16>().0,
                tuples[HEADER + 2..].as_chunks::<16>().0,
            );
            find_alike(
                sample,
                tuples.iter().map(|tuple| &tuple[..]).zip(values),
                move |value| shape.passes_value(word(value)),
                &mut room,
            )
        }
        (true, _) => find_alike(
            sample,
            whole.zip(lo),
            move |value| shape.passes_value(word(value)),
            &mut room,
        ),
        (false, _) => find_alike(
            sample,
            whole.zip(lo.zip(hi)),
            move |(lo, hi)| shape.passes(word(lo), word(hi)),
            &mut room,
        ),
    }?;

    let start = |offset: OffsetNumber| last.start() + (count - usize::from(offset)) * stride;
    let is_in_place = |&offset: &OffsetNumber| page.pointer(offset).start() == start(offset);
    passed.extend(passes::<true>(page.bytes(), page.pointer(1), 0, window).then_some(1));
    passed.extend(positions.iter().rev().map(|position| count as OffsetNumber - position));
    (is_in_place(&1) && passed.iter().all(is_in_place)).then_some(())
}

/// The positions of the tuples whose bounds pass, if all have the layout of `sample`. Inlined after
/// its caller's many early returns, the loop would be compiled as cold code.
#[inline(never)]
fn find_alike<'a, 'r, B>(
    sample: &[u8],
    tuples: impl Iterator<Item = (&'a [u8], B)>,
    passes: impl Fn(B) -> bool,
    room: &'r mut [OffsetNumber; PAGE_BYTES / 16],
) -> Option<&'r [OffsetNumber]> {
    // The tuple's length and flags, and its first key's length and shape.
    let layout = |tuple: &[u8]| {
        u32::from_ne_bytes(*tuple[HEADER - 2..].first_chunk().expect("in the stride"))
    };
    let (usual, mut differences, mut found) = (layout(sample), 0, 0);
    for (position, (tuple, bounds)) in tuples.enumerate() {
        differences |= layout(tuple) ^ usual;
        if passes(bounds) {
            std::hint::cold_path();
            room[found % room.len()] = position as OffsetNumber;
            found += 1;
        }
    }
    room.get(..found).filter(|_| differences == 0)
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
