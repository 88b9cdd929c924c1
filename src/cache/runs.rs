//! A table's blocks in order. Each *run* is some neighbouring valid blocks of one chunk, or else one heap block.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use brisk_columns::{Blocks, CHUNK_BLOCKS, Shape};

use super::chunks::{Chunks, blocks_of};
use super::kind::Kind;
use super::source::{Place, Source};
use crate::pg::data::tid::Tid;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::plan::custom_scan::SharedWords;
use crate::pg::relation::table::ColumnNumber;
use crate::pg::storage::heap_page::ALL_OFFSETS;
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats;

/// The offsets at which the parts of a block end, for a scan that is likely to stop within it.
const PART_ENDS: [OffsetNumber; 2] = [17, 65];

/// How many blocks a scan took from the cache, read from the heap, and skipped.
pub type Tally = [u64; 3];

/// What the processes of one scan share: the table's size, the next chunk, and the workers' tally.
#[derive(Clone, Copy)]
pub struct Shared<'a>(pub &'a SharedWords);

impl<'a> Shared<'a> {
    pub fn restart(self, blocks: BlockNumber) {
        self.0[0].store(blocks.into(), Relaxed);
        self.0[1].store(0, Relaxed);
    }

    fn blocks(self) -> BlockNumber {
        self.0[0].load(Relaxed) as BlockNumber
    }

    fn take_chunk(self) -> u32 {
        self.0[1].fetch_add(1, Relaxed) as u32
    }

    pub fn tally(self) -> &'a [AtomicU64; 3] {
        self.0.last_chunk().expect("there are more words")
    }
}

/// A scan that is started again and again may need only a row or two each time, for which a chunk
/// costs several times what a block of the heap does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    WithChunk,
    /// In the first block of the heap, at this offset. The parts that are read grow.
    InBlock(OffsetNumber),
    /// That block has been read, and the rest of its chunk comes next.
    AfterBlock,
}

/// Says whether no row of a chunk can pass, given the shape of each of the scan's columns.
pub type Excludes<'a> = &'a dyn Fn(&dyn Fn(usize) -> Shape) -> bool;

pub struct Runs<'q> {
    chunks: Chunks<'q>,
    /// Those of the scan's own tuple, with their places among the cached ones.
    columns: Vec<ColumnNumber>,
    places: Vec<usize>,
    kinds: Vec<Kind>,
    /// In blocks.
    longest_run: u32,
    has_started: bool,
    start: Start,
    /// The chunk at hand: its number, its blocks that are yet to come, and those that it can serve.
    number: u32,
    ahead: Blocks,
    valid: Blocks,
    /// The part of the next heap block to read.
    offsets: Range<OffsetNumber>,
    /// The run's first block in the chunk, and its rows there unless it is a heap block.
    first: u32,
    cached_rows: Option<Range<usize>>,
    from_cache: u64,
    from_heap: u64,
    skipped: u64,
}

impl<'q> Runs<'q> {
    pub fn new(chunks: Chunks<'q>, columns: Vec<ColumnNumber>, is_by_block: bool) -> Self {
        let (places, kinds) = columns.iter().map(|&column| chunks.find(column)).unzip();
        Self {
            chunks,
            columns,
            places,
            kinds,
            longest_run: if is_by_block { 1 } else { Blocks::BITS },
            has_started: false,
            start: Start::WithChunk,
            number: 0,
            ahead: 0,
            valid: 0,
            offsets: ALL_OFFSETS,
            first: 0,
            cached_rows: None,
            from_cache: 0,
            from_heap: 0,
            skipped: 0,
        }
    }

    #[inline(always)]
    pub fn source(&self) -> Source<'_> {
        let place = match self.cached_rows {
            Some(_) => Place::Chunk(&self.chunks.chunk.vectors),
            None => Place::Heap(&self.chunks.reader),
        };
        Source { kinds: &self.kinds, place }
    }

    /// Whether the run is the first of a scan that is likely to stop within it.
    pub fn is_tentative(&self) -> bool {
        self.start == Start::InBlock(PART_ENDS[0])
    }

    /// The run's, in its source.
    pub fn rows(&self) -> Range<usize> {
        self.cached_rows.clone().unwrap_or(0..self.chunks.reader.rows())
    }

    /// That of a row of a heap block.
    pub fn address_of(&self, row: u16) -> Tid {
        self.chunks.reader.address_of(row.into())
    }

    pub fn restart(&mut self) {
        let has_stopped_early = self.has_started && self.number == 0;
        self.start = if has_stopped_early { Start::InBlock(1) } else { Start::WithChunk };
        (self.has_started, self.ahead) = (false, 0);
    }

    pub fn tally(&self) -> Tally {
        [self.from_cache, self.from_heap, self.skipped]
    }

    pub fn end(&mut self) {
        self.chunks.let_go();
        self.chunks.report(self.from_cache + self.skipped, self.from_heap);
        stats::CACHE_BLOCKS_SERVED.add(self.from_cache + self.skipped);
    }

    /// Moves on to the next run, if there is one. After the last it keeps no buffer and no vector.
    pub fn advance(&mut self, shared: Shared, excludes: Excludes) -> bool {
        if !std::mem::replace(&mut self.has_started, true) {
            self.chunks.reader.begin_scan();
            stats::CACHE_SCANS.add(1);
        }
        check_for_interrupts();
        while self.ahead == 0 {
            if !self.next_chunk(shared, excludes) {
                self.chunks.let_go();
                return false;
            }
        }
        let first = self.ahead.trailing_zeros();
        let length = (self.valid >> first).trailing_ones().min(self.longest_run);
        (self.first, self.ahead) =
            (first, self.ahead & (u64::MAX << (first + length.max(1))) as Blocks);
        if length > 0 {
            self.cached_rows =
                Some(self.chunks.chunk.rows(first as usize..(first + length) as usize));
            self.from_cache += u64::from(length);
        } else {
            self.read_heap_block();
        }
        true
    }

    /// Replaces a run of one cached block with that block of the heap. Returns false if it is that already.
    pub fn read_again(&mut self) -> bool {
        self.cached_rows.is_some() && {
            self.from_cache -= 1;
            self.read_heap_block();
            true
        }
    }

    fn next_chunk(&mut self, shared: Shared, excludes: Excludes) -> bool {
        check_for_interrupts();
        let start = std::mem::replace(&mut self.start, Start::WithChunk);
        if matches!(start, Start::WithChunk | Start::InBlock(1)) {
            self.number = shared.take_chunk();
        }
        self.ahead = blocks_of(self.number, shared.blocks());
        match start {
            _ if self.ahead == 0 => return false,
            Start::WithChunk => {}
            Start::InBlock(first) => {
                let end = PART_ENDS.into_iter().find(|&end| end > first);
                self.offsets = first..end.unwrap_or(ALL_OFFSETS.end);
                (self.start, self.ahead, self.valid) =
                    (end.map_or(Start::AfterBlock, Start::InBlock), 1, 0);
                return true;
            }
            Start::AfterBlock => self.ahead &= !1,
        }
        let excludes = |shapes: &[Shape]| excludes(&|column| shapes[self.places[column]]);
        let blocks = self.ahead | 1;
        self.valid = self.chunks.open(self.number, blocks, &self.places, excludes) & self.ahead;
        if self.valid != 0 && self.chunks.is_excluded {
            self.skipped += u64::from(self.valid.count_ones());
            self.ahead &= !std::mem::take(&mut self.valid);
        }
        true
    }

    fn read_heap_block(&mut self) {
        let reader = &mut self.chunks.reader;
        let offsets = std::mem::replace(&mut self.offsets, ALL_OFFSETS);
        self.from_heap += u64::from(offsets.start == 1);
        reader.find_rows(self.number * CHUNK_BLOCKS as u32 + self.first, offsets);
        reader.read_columns(&self.columns);
        self.cached_rows = None;
    }
}
