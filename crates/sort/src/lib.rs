//! An external sort for records that carry a byte-comparable key and an opaque payload.
//!
//! A [`Sorter`] gathers records in an arena that fits the processor's cache, radix sorts them on
//! their keys, and holds them as a run. When its memory is used up, it merges those runs into one in
//! a file. It ends as a set of sorted [`Source`]s, which a [`Merge`] combines, along with those of
//! other processes.

#![forbid(unsafe_code)]

mod arena;
mod held;
mod merge;
pub mod radix;
mod record;
mod run;
mod sorter;

use std::cmp::Ordering;

pub use merge::Merge;
pub use record::Record;
pub use sorter::Sorter;

/// Sorted records travel in blocks of about this size. A block holds whole records.
pub const BLOCK_BYTES: usize = 64 * 1024;

/// What the sort needs from the program around it. Any method may unwind.
pub trait Host {
    /// Orders the payloads of two records whose keys are equal.
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering;

    /// Called many times a second, so that the host can cancel the sort.
    fn poll(&self);

    /// Opens the file that holds the runs. Called at most once for each sorter.
    fn create_spill(&self) -> Box<dyn Spill>;

    /// Reports that the operating system refused `bytes` of memory.
    fn out_of_memory(&self, bytes: usize) -> !;
}

impl<H: Host> Host for &H {
    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        H::break_tie(self, a, b)
    }

    #[inline]
    fn poll(&self) {
        H::poll(self);
    }

    fn create_spill(&self) -> Box<dyn Spill> {
        H::create_spill(self)
    }

    fn out_of_memory(&self, bytes: usize) -> ! {
        H::out_of_memory(self, bytes)
    }
}

/// A temporary file.
pub trait Spill {
    fn write_at(&mut self, offset: u64, bytes: &[u8]);
    fn read_at(&mut self, offset: u64, bytes: &mut [u8]);
}

/// A stream of records in sorted order.
pub trait Source {
    /// Appends the next records to the empty `block`, or nothing once the stream has ended.
    fn refill(&mut self, block: &mut Vec<u8>);
}

/// Makes room for `length` items in all.
fn reserve<T>(items: &mut Vec<T>, length: usize, host: &impl Host) {
    let more = length.saturating_sub(items.len());
    items.try_reserve(more).unwrap_or_else(|_| host.out_of_memory(length * size_of::<T>()));
}

#[cfg(test)]
mod tests;
