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

    /// Takes the next block after block 0, for a page that will be written.
    pub fn allocate(&mut self) -> BlockNumber {
        self.next += 1;
        self.next - 1
    }

    pub fn write(&mut self, block: BlockNumber, page: Page) {
        assert!((1..self.next).contains(&block));
        // SAFETY: the writer is open, and copies the page.
        unsafe { sys::brisk_bulk_write(self.state, block, page.bytes().as_ptr()) };
        if block.is_multiple_of(PAGES_PER_NUDGE) {
            session::nudge_wal_writer();
        }
    }

    pub fn append(&mut self, page: Page) -> BlockNumber {
        let block = self.allocate();
        self.write(block, page);
        block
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
