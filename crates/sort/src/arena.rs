//! Records in memory, and their sorting.

use std::cell::Cell;

use prefetch_index::prefetch_index;

use crate::memory::Memory;
use crate::radix::{self, Entry};
use crate::record::{self, Record};
use crate::{BLOCK_BYTES, Host, Source};

const FIRST_CHUNK: usize = 4 << 10;
const LARGEST_CHUNK: usize = 32 << 20;
/// Groups this small are compared directly: another radix round would cost more.
const COMPARISON_LIMIT: usize = 12;
/// Bounds the recursion. Keys that agree this far are compared directly.
const MAX_DEPTH: usize = 256;
/// How many entries ahead of its use a record is fetched into the cache.
const LOOKAHEAD: usize = 24;

struct Chunk {
    bytes: Memory,
    used: usize,
}

#[derive(Default)]
pub(crate) struct Arena {
    chunks: Vec<Chunk>,
    records: usize,
    bytes: usize,
}

impl Arena {
    pub fn is_empty(&self) -> bool {
        self.records == 0
    }

    /// The memory that sorting the records will take, theirs included.
    pub fn footprint(&self) -> usize {
        self.bytes + self.records * 2 * size_of::<Entry>()
    }

    #[inline]
    pub fn push(&mut self, record: Record, host: &impl Host) {
        let size = record.size();
        if self.chunks.last().is_none_or(|chunk| chunk.used + size > chunk.bytes.len()) {
            let bytes = self.bytes.max(size).next_power_of_two().clamp(FIRST_CHUNK, LARGEST_CHUNK);
            self.chunks.push(Chunk { bytes: Memory::new(bytes, host), used: 0 });
        }
        let chunk = self.chunks.last_mut().expect("a chunk has room");
        record.write(&mut chunk.bytes[chunk.used..][..size]);
        chunk.used += size;
        self.bytes += size;
        self.records += 1;
    }

    /// The arena's bytes from the record at `at` on.
    #[inline]
    fn from(&self, at: u64) -> &[u8] {
        &self.chunks[(at >> 32) as usize].bytes[at as u32 as usize..]
    }

    #[inline]
    fn prefetch(&self, entry: Option<&Entry>) {
        if let Some(entry) = entry {
            prefetch_index(self.from(entry.at), 0);
            prefetch_index(self.from(entry.at), 56);
        }
    }

    /// Sorts the records, of which there is at least one.
    pub fn sort(self, host: &impl Host) -> SortedArena {
        let mut order = Memory::new(self.records * size_of::<Entry>(), host);
        let mut scratch = Memory::new(order.len(), host);
        let entries: &mut [Entry] = bytemuck::cast_slice_mut(&mut order);

        let mut slots = entries.iter_mut();
        for (number, chunk) in self.chunks.iter().enumerate() {
            host.poll();
            let mut offset = 0;
            while offset < chunk.used {
                let bytes = &chunk.bytes[offset..];
                let at = (number as u64) << 32 | offset as u64;
                *slots.next().expect("a slot per record") =
                    Entry { word: record::word(bytes, 0), at };
                offset += Record::read(bytes).size();
            }
        }

        let rounds = Rounds { arena: &self, host, steps: Cell::new(0) };
        rounds.sort(entries, bytemuck::cast_slice_mut(&mut scratch), 0);
        SortedArena { arena: self, order, next: 0 }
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

pub(crate) struct SortedArena {
    arena: Arena,
    order: Memory,
    next: usize,
}

impl Source for SortedArena {
    fn refill(&mut self, block: &mut Vec<u8>) {
        let entries: &[Entry] = bytemuck::cast_slice(&self.order);
        while block.len() < BLOCK_BYTES && self.next < entries.len() {
            self.arena.prefetch(entries.get(self.next + LOOKAHEAD));
            block.extend_from_slice(record::stored(self.arena.from(entries[self.next].at)));
            self.next += 1;
        }
    }
}
