//! The server as the sort's host.

use std::cmp::Ordering;

use brisk_sort::{Host, Spill};

use crate::pg::error::Error;
use crate::pg::session::check_for_interrupts;
use crate::pg::temp_file::TempFile;

/// Holds the function that breaks ties.
pub struct SortHost<F>(pub F);

impl<F: Fn(&[u8], &[u8]) -> Ordering> Host for SortHost<F> {
    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        (self.0)(a, b)
    }

    #[inline]
    fn poll(&self) {
        check_for_interrupts();
    }

    fn create_spill(&self) -> Box<dyn Spill> {
        Box::new(TempFile::new())
    }

    fn out_of_memory(&self, bytes: usize) -> ! {
        Error::out_of_memory(bytes).hint("Lower maintenance_work_mem.").raise()
    }
}
