//! The server as the host of a batch's sort.

use std::cmp::Ordering;

use brisk_sort::{Host, Spill};

use crate::pg::error::Error;
use crate::pg::session::check_for_interrupts;
use crate::pg::temp_file::TempFile;
use crate::pg::tuple::Tuple;

/// For records whose payloads start with a TID, as index tuples do.
pub struct BatchHost;

impl Host for BatchHost {
    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        Tuple(a).tid().cmp(&Tuple(b).tid())
    }

    #[inline]
    fn poll(&self) {
        check_for_interrupts();
    }

    fn create_spill(&self) -> Box<dyn Spill> {
        Box::new(TempFile::new())
    }

    fn out_of_memory(&self, bytes: usize) -> ! {
        Error::out_of_memory(bytes).hint("Lower brisk.batch_mem.").raise()
    }
}
