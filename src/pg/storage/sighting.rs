//! Where in shared buffers a page was last seen.
//!
//! To look a page up takes several misses of the processor's cache, one after the other, and to read it
//! takes many more. With a guess at its buffer, the two overlap. It may spare the lookup too. The server
//! checks it, so a wrong one does no harm.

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

/// Each has a buffer's number, times [`LINES`], plus the line at which the page's line pointers ended or its
/// tuples began. Zero is none.
static SEEN: [AtomicU32; 1 << 15] = [const { AtomicU32::new(0) }; 1 << 15];

/// `IS_READ_WHOLE` says whether all of the page will be read, and not only its line pointers and a few tuples.
#[derive(Clone, Copy)]
pub(in crate::pg) struct Sighting<const IS_READ_WHOLE: bool>(&'static AtomicU32);

impl<const IS_READ_WHOLE: bool> Sighting<IS_READ_WHOLE> {
    #[inline(always)]
    pub fn of(index: &Index, block: BlockNumber) -> Self {
        let start = index.oid().to_u32().wrapping_mul(0x9E37_79B9) >> 16;
        Self(&SEEN[start.wrapping_add(block) as usize % SEEN.len()])
    }

    /// Fetches the page that was seen, and returns its buffer or zero.
    #[inline(always)]
    pub fn prefetch(self) -> sys::Buffer {
        let seen = self.0.load(Relaxed) as usize;
        let buffer = (seen / LINES) as sys::Buffer;
        if buffer != 0 {
            // SAFETY: that is the number of a shared buffer, and nothing is read.
            Self::fetch(unsafe { page_in(buffer) }, seen % LINES);
        }
        buffer
    }

    /// Fetches the page that has been found, unless it was the one expected.
    ///
    /// # Safety
    /// The buffer is pinned and locked.
    #[inline(always)]
    pub unsafe fn renew(self, buffer: sys::Buffer, expected: sys::Buffer) {
        // SAFETY: as the caller promises.
        let (raw, page) = unsafe { (page_in(buffer), Page::from_raw(page_in(buffer))) };
        let line = if IS_READ_WHOLE { page.upper() } else { page.lower() } / LINE % LINES;
        if buffer != expected {
            Self::fetch(raw, line);
        }
        let number = u32::try_from(buffer).ok().and_then(|it| it.checked_mul(LINES as u32));
        self.0.store(number.map_or(0, |number| number + line as u32), Relaxed);
    }

    /// In the order of reading: the header, the line pointers, and then the tuples from the page's end.
    #[inline(always)]
    fn fetch(page: sys::Page, line: usize) {
        // SAFETY: the slice is empty.
        let start = unsafe { std::slice::from_raw_parts(page, 0) };
        let (last_pointers, first_tuples) =
            if IS_READ_WHOLE { ((LINES - line) / 8, line) } else { (line, LINES - 1) };
        let lines = (0..=last_pointers).chain((first_tuples..LINES).rev());
        lines.for_each(|line| prefetch_index(start, LINE * line));
    }
}
