//! Writes the pages of a new index, with their WAL, outside shared buffers.

use std::ffi::c_void;

use super::page::Page;
use super::relation::Index;
use super::{BlockNumber, session, sys};

const PAGES_PER_NUDGE: BlockNumber = 256;

/// Lives in the current memory context.
pub struct PageWriter<'a> {
    state: *mut c_void,
    next: BlockNumber,
    _index: &'a Index,
}

impl<'a> PageWriter<'a> {
    pub fn new(index: &'a Index) -> Self {
        assert_eq!(index.blocks(), 0, "index {index} already has pages");
        // SAFETY: the index is open and empty, and only its build can reach it.
        Self { state: unsafe { sys::brisk_bulk_start(index.0) }, next: 1, _index: index }
    }

    /// Writes the next page after block 0, and returns its number.
    pub fn append(&mut self, page: Page) -> BlockNumber {
        // SAFETY: the writer is open, and copies the page.
        unsafe { sys::brisk_bulk_write(self.state, self.next, page.bytes().as_ptr()) };
        self.next += 1;
        if self.next.is_multiple_of(PAGES_PER_NUDGE) {
            session::nudge_wal_writer();
        }
        self.next - 1
    }

    /// Writes block 0, and makes the index as durable as its table.
    pub fn finish(self, first: Page) {
        // SAFETY: as above. Taking `self` keeps the writer from being used again.
        unsafe {
            sys::brisk_bulk_write(self.state, 0, first.bytes().as_ptr());
            sys::brisk_bulk_finish(self.state);
        }
    }
}
