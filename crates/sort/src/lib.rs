//! An external sort for index tuples, and for other records of their shape.
//!
//! A [`Sorter`] gathers records in an arena that fits the processor's cache, derives a key from each,
//! radix sorts them on those keys, and keeps them as a run. A run holds no keys, so it takes no more
//! memory or disk than its records do. A [`Merge`] combines runs, those of other processes too, and
//! derives the keys again.
//!
//! Keys may be mere guesses. The comparator then confirms every run and every merge, and moves what
//! is out of place. So whatever leaves this crate is in the comparator's order.

#![forbid(unsafe_code)]

mod arena;
mod confirm;
mod file;
mod key;
mod merge;
mod natural;
pub mod radix;
mod record;
mod rounds;
mod sorter;
mod tournament;

use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_memory::BigVec;
pub use file::{RunFile, RunWriter, StoredRun, splitters};
pub use merge::{Merge, fan_in};
pub use record::{HEADER, LONGEST_RECORD, Record, header, records};
pub use sorter::{Sorter, Tally};

/// Sorted records travel in blocks of at most this size. A block holds whole records, so with
/// smaller ones the longest of a B-tree would leave a tenth of a file empty.
pub const BLOCK_BYTES: usize = 48 * 1024;
/// What a block can hold. In a file, its last word gives its length.
const BLOCK_WORDS: usize = BLOCK_BYTES / 8 - 1;

pub type Block = Vec<u64>;

/// A whole key, padded with zeros.
pub type ShortKey = [u64; 3];

/// The order of records. Any method may unwind.
pub trait Order {
    /// Appends to the empty `key` bytes that order as the record does, except that they may tie.
    /// Whatever comes after `limit` bytes may be left out.
    fn write_key(&self, record: Record, limit: usize, key: &mut Bytes);

    /// The same key, if it is short and this is quicker.
    #[inline(always)]
    fn short_key(&self, _record: Record) -> Option<ShortKey> {
        None
    }

    fn compare(&self, a: Record, b: Record) -> Ordering;

    /// Whether keys may contradict [`Self::compare`], which must then confirm their order.
    fn is_guess(&self) -> bool {
        false
    }

    /// Improves the keys, from what writing them has shown, and returns whether that has changed
    /// them. `records` have been given keys since the last call, and may pay for the work.
    fn learn(&self, _records: usize) -> bool {
        false
    }

    /// Is told that the guesses are poor. Returns whether it has turned to other keys.
    fn distrust(&self) -> bool {
        false
    }
}

/// What the sort needs from the program around it. Any method may unwind.
pub trait Host: Copy {
    type File: Spill + 'static;

    /// Called many times a second, so that the host can cancel the sort.
    fn poll(self);

    /// Opens the file that holds the runs. Called at most once for each sorter.
    fn create_spill(self) -> Self::File;
}

/// A temporary file.
pub trait Spill {
    fn write_at(&self, offset: u64, bytes: &[u8]);
    fn read_at(&self, offset: u64, bytes: &mut [u8]);
}

/// A stream of records in sorted order.
pub trait Source {
    /// Replaces `block` with the next records, or empties it once the stream has ended.
    fn refill(&mut self, block: &mut Block);
}

/// A sorted run in memory. Its blocks are freed as they are read.
#[derive(Default)]
pub struct HeldRun {
    blocks: BigVec<Block>,
    next: usize,
}

impl HeldRun {
    pub fn push(&mut self, block: Block) {
        self.blocks.push(block);
    }

    /// Those of a run that has not been read.
    pub fn into_blocks(self) -> BigVec<Block> {
        self.blocks
    }
}

impl FromIterator<Block> for HeldRun {
    fn from_iter<I: IntoIterator<Item = Block>>(blocks: I) -> Self {
        Self { blocks: BigVec::from_iter(blocks), next: 0 }
    }
}

impl Source for HeldRun {
    fn refill(&mut self, block: &mut Block) {
        *block = self.blocks.get_mut(self.next).map(std::mem::take).unwrap_or_default();
        self.next += 1;
    }
}

/// Makes room for `length` items in all. The inner loops then fill the vector with no check of ours.
fn reserve<T>(items: &mut Vec<T>, length: usize) {
    if length > items.capacity() {
        brisk_memory::grow(length * size_of::<T>(), || items.try_reserve(length - items.len()));
    }
}

#[cfg(test)]
mod tests;
