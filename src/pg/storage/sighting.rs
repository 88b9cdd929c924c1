//! Where in shared buffers a page was last seen.
//!
//! To look a page up takes several misses of the processor's cache, one after the other, and to read it
//! takes many more. With a guess at its buffer, the two overlap. The guess serves only to prefetch, so a
//! wrong one does no harm.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use prefetch_index::prefetch_index;

use super::buffer::page_in;
use super::page::{PAGE_BYTES, Page};
use crate::pg::BlockNumber;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

const LINE: usize = 64;
const LINES: usize = PAGE_BYTES / LINE;

/// Each has a buffer's number, times [`LINES`], plus the line at which the page's tuples began. Zero is none.
static SEEN: [AtomicU32; 1 << 15] = [const { AtomicU32::new(0) }; 1 << 15];

#[derive(Clone, Copy)]
pub(in crate::pg) struct Sighting(&'static AtomicU32);

impl Sighting {
    #[inline(always)]
    pub fn of(index: &Index, block: BlockNumber) -> Self {
        let start = index.oid().to_u32().wrapping_mul(0x9E37_79B9) >> 16;
        Self(&SEEN[start.wrapping_add(block) as usize % SEEN.len()])
    }

    /// Fetches the page that was seen, and returns what is known of it.
    #[inline(always)]
    pub fn prefetch(self) -> u32 {
        let seen = self.0.load(Relaxed);
        if seen != 0 {
            // SAFETY: that is the number of a shared buffer, and nothing is read.
            fetch(unsafe { page_in((seen / LINES as u32) as sys::Buffer) }, seen as usize % LINES);
        }
        seen
    }

    /// Fetches the page that has been found, unless it was the one expected.
    ///
    /// # Safety
    /// The buffer is pinned and locked.
    #[inline(always)]
    pub unsafe fn renew(self, buffer: sys::Buffer, expected: u32) {
        // SAFETY: as the caller promises.
        let (page, upper) = unsafe { (page_in(buffer), Page::from_raw(page_in(buffer)).upper()) };
        let line = upper / LINE % LINES;
        if buffer != (expected / LINES as u32) as sys::Buffer {
            fetch(page, line);
        }
        let number = u32::try_from(buffer).ok().and_then(|it| it.checked_mul(LINES as u32));
        self.0.store(number.map_or(0, |number| number + line as u32), Relaxed);
    }
}

/// In the order of reading: the header, and then the tuples from the page's end, with their line pointers.
#[inline(always)]
fn fetch(page: sys::Page, first_tuple_line: usize) {
    // SAFETY: the slice is empty.
    let start = unsafe { std::slice::from_raw_parts(page, 0) };
    let pointer_lines = 1 + (LINES - first_tuple_line) / 8;
    let lines = (0..pointer_lines).chain((first_tuple_line..LINES).rev());
    lines.for_each(|line| prefetch_index(start, LINE * line));
}
