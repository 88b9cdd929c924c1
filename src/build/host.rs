//! The server as the sort's host.

use std::cmp::Ordering;

use brisk_sort::{Host, Spill};

use crate::pg::error::Error;
use crate::pg::session::check_for_interrupts;
use crate::pg::temp_file::TempFile;

pub trait TieBreaker {
    /// Orders the payloads of two records whose keys are equal.
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering;
}

impl<F: Fn(&[u8], &[u8]) -> Ordering> TieBreaker for F {
    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        self(a, b)
    }
}

pub struct SortHost<T>(pub T);

impl<T: TieBreaker> Host for SortHost<T> {
    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.0.break_tie(a, b)
    }

    #[inline]
    fn poll(&self) {
        check_for_interrupts();
    }

    fn create_spill(&self) -> Box<dyn Spill> {
        Box::new(TempFile::new())
    }

    fn out_of_memory(&self, bytes: usize) -> ! {
        Error::out_of_memory(bytes).hint("Lower maintenance_work_mem or brisk.batch_mem.").raise()
    }
}
