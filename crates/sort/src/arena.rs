//! A few megabytes of records, and their sorting.

use std::cell::Cell;

use prefetch_index::prefetch_index;

use crate::radix::{self, Entry};
use crate::record::{self, Record};
use crate::{BLOCK_BYTES, Host, Source, reserve};

/// Groups this small are compared directly: another radix round would cost more.
const COMPARISON_LIMIT: usize = 12;
/// Bounds the recursion. Keys that agree this far are compared directly.
const MAX_DEPTH: usize = 256;
/// How many entries ahead of its use a record is fetched into the cache.
const LOOKAHEAD: usize = 16;

/// Takes records, is sorted, gives them back as a [`Source`], and can then be cleared for more.
#[derive(Default)]
pub(crate) struct Arena {
    /// Zeros or old records follow the `used` bytes.
    bytes: Vec<u8>,
    used: usize,
    records: usize,
    order: Vec<Entry>,
    scratch: Vec<Entry>,
    given: usize,
}

impl Arena {
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// The memory that sorting the records will take, theirs included.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.used + self.records * 2 * size_of::<Entry>()
    }

    #[inline(always)]
    pub fn push(&mut self, record: Record, host: &impl Host) {
        let end = self.used + record.size();
        if end > self.bytes.len() {
            self.grow(end, host);
        }
        record.write(&mut self.bytes[self.used..end]);
        (self.used, self.records) = (end, self.records + 1);
    }

    #[cold]
    fn grow(&mut self, needed: usize, host: &impl Host) {
        let length = needed + needed.min(BLOCK_BYTES);
        reserve(&mut self.bytes, length, host);
        self.bytes.resize(length, 0);
    }

    /// The arena's bytes from the record at `at` on.
    #[inline]
    fn from(&self, at: u64) -> &[u8] {
        &self.bytes[at as usize..]
    }

    #[inline]
    fn prefetch(&self, entry: Option<&Entry>) {
        if let Some(entry) = entry {
            prefetch_index(&self.bytes, entry.at as usize);
            prefetch_index(&self.bytes, entry.at as usize + 40);
        }
    }

    pub fn sort(&mut self, host: &impl Host) {
        let (mut order, mut scratch) =
            (std::mem::take(&mut self.order), std::mem::take(&mut self.scratch));
        reserve(&mut order, self.records, host);
        reserve(&mut scratch, self.records, host);
        scratch.resize(self.records, Entry { word: 0, at: 0 });
        let mut end = 0;
        order.extend((0..self.records).map(|_| {
            let (at, bytes) = (end, self.from(end));
            end += Record::read(bytes).size() as u64;
            Entry { word: record::word(bytes, 0), at }
        }));
        Rounds { arena: self, host, steps: Cell::new(0) }.sort(&mut order, &mut scratch, 0);
        (self.order, self.scratch) = (order, scratch);
    }

    /// The lowest and the highest record, once it is sorted and if it has any.
    pub fn bounds(&self) -> Option<[Record<'_>; 2]> {
        Some(
            [self.order.first()?, self.order.last()?]
                .map(|entry| Record::read(self.from(entry.at))),
        )
    }

    /// Keeps its memory.
    pub fn clear(&mut self) {
        (self.used, self.records, self.given) = (0, 0, 0);
        self.order.clear();
    }
}

/// Sorts on eight key bytes a round, going deeper only among records that are still tied.
struct Rounds<'a, H> {
    arena: &'a Arena,
    host: &'a H,
    steps: Cell<u8>,
}

impl<H: Host> Rounds<'_, H> {
    #[inline]
    fn step(&self) {
        if self.steps.replace(self.steps.get().wrapping_add(1)) == 0 {
            self.host.poll();
        }
    }

    /// Sorts entries whose words are their keys' bytes at `depth`.
    fn sort(&self, entries: &mut [Entry], scratch: &mut [Entry], depth: usize) {
        radix::sort(entries, scratch, &|| self.host.poll());
        let (mut start, mut fetched) = (0, 0);
        while let Some(first) = entries.get(start) {
            let end = start + entries[start..].iter().take_while(|e| e.word == first.word).count();
            if end - start > 1 {
                let horizon = start + LOOKAHEAD;
                (fetched.max(start)..horizon).for_each(|i| self.arena.prefetch(entries.get(i)));
                fetched = horizon;
                self.sort_tied(&mut entries[start..end], scratch, depth + 8);
            }
            start = end;
        }
    }

    /// Sorts entries whose keys agree on their first `depth` bytes.
    fn sort_tied(&self, entries: &mut [Entry], scratch: &mut [Entry], depth: usize) {
        if entries.len() > COMPARISON_LIMIT && depth < MAX_DEPTH && self.load_words(entries, depth)
        {
            return self.sort(entries, scratch, depth);
        }
        entries.sort_unstable_by(|a, b| {
            self.step();
            let record = |entry: &Entry| Record::read(self.arena.from(entry.at));
            record(a).compare(record(b), self.host)
        });
    }

    /// Loads the words at `depth`, and says whether any key reaches that far.
    fn load_words(&self, entries: &mut [Entry], depth: usize) -> bool {
        let mut longest = 0;
        for i in 0..entries.len() {
            self.step();
            self.arena.prefetch(entries.get(i + LOOKAHEAD));
            let bytes = self.arena.from(entries[i].at);
            entries[i].word = record::word(bytes, depth);
            longest = longest.max(Record::read(bytes).key.len());
        }
        longest > depth
    }
}

impl Source for Arena {
    fn refill(&mut self, block: &mut Vec<u8>) {
        while block.len() < BLOCK_BYTES && self.given < self.order.len() {
            self.prefetch(self.order.get(self.given + LOOKAHEAD));
            block.extend_from_slice(record::stored(self.from(self.order[self.given].at)));
            self.given += 1;
        }
    }
}

impl Source for &mut Arena {
    fn refill(&mut self, block: &mut Vec<u8>) {
        Arena::refill(self, block);
    }
}
