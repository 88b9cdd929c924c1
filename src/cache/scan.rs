//! A scan in block order. Each *selection* is a run of valid blocks of one chunk, or else one heap block.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use brisk_columns::{Blocks, CHUNK_BLOCKS, SELECTED, Vector, each_block, kernels};
use brisk_memory::BigVec;

use super::chunks::{Chunks, blocks_of};
use super::condition::Test;
use super::filter::Filter;
use super::kind::Kind;
use crate::pg::data::memory::Scratch;
use crate::pg::data::value::Value;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::plan::custom_scan::SharedWords;
use crate::pg::plan::node::{Node, OwnRow};
use crate::pg::relation::table::ColumnNumber;
use crate::pg::storage::heap_page::ALL_OFFSETS;
use crate::pg::storage::table_blocks::BlockReader;
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats;

/// Rows are handed out of a selection in parts of this many, which stay in the processor's cache.
const PART_ROWS: usize = 256;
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

/// Some rows of the vectors of the scan's columns.
pub struct Selection<'a> {
    pub vectors: &'a [Vector],
    pub first: usize,
    pub mask: &'a [u8],
}

/// Which rows of the chunk and of the heap block at hand pass the conditions.
#[derive(Default)]
struct Masks {
    chunk: Vec<u8>,
    block: Vec<u8>,
}

/// The selected rows of the selection, as they are handed out.
#[derive(Default)]
struct Rows {
    numbers: Vec<u16>,
    /// The part at hand, as places in `numbers`, and the next row's.
    part: Range<usize>,
    next: usize,
    /// That part of a chunk, row by row. `None` stands for NULL.
    words: BigVec<Option<i64>>,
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

pub struct Scan<'q> {
    chunks: Chunks<'q>,
    columns: Vec<ColumnNumber>,
    places: Vec<usize>,
    kinds: Vec<Kind>,
    /// Whether the word of each column is its datum.
    is_plain: bool,
    filters: Vec<Filter<'q>>,
    scratch: Scratch,
    /// Whether each row needs its address, and so comes from the heap.
    gives_addresses: bool,
    has_started: bool,
    start: Start,
    /// The chunk at hand: its number, its blocks that are yet to come, and those that it can serve.
    number: u32,
    ahead: Blocks,
    valid: Blocks,
    /// The part of the next heap block to read.
    offsets: Range<OffsetNumber>,
    /// Those of the heap block at hand.
    block_vectors: Vec<Vector>,
    masks: Masks,
    /// The selection's rows in the chunk, or `None` if it is a heap block.
    run: Option<Range<usize>>,
    rows: Rows,
    from_cache: u64,
    from_heap: u64,
    skipped: u64,
}

impl<'q> Scan<'q> {
    /// `columns` are those of the node's own tuple.
    pub fn new(
        chunks: Chunks<'q>,
        columns: Vec<ColumnNumber>,
        tests: Vec<Test<'q>>,
        gives_addresses: bool,
    ) -> Self {
        let (places, kinds): (Vec<_>, Vec<_>) =
            columns.iter().map(|&column| chunks.find(column)).unzip();
        let filters = tests.into_iter().map(|test| {
            let at = test.column;
            let column = chunks.reader.table.attribute(columns[at]).expect("the table has it");
            Filter::new(test, places[at], kinds[at], column.base_type)
        });
        Self {
            filters: filters.collect(),
            block_vectors: columns.iter().map(|_| Vector::default()).collect(),
            is_plain: kinds.iter().all(|kind| kind.is_plain()),
            chunks,
            columns,
            places,
            kinds,
            scratch: Scratch::new(),
            gives_addresses,
            offsets: ALL_OFFSETS,
            has_started: false,
            start: Start::WithChunk,
            number: 0,
            ahead: 0,
            valid: 0,
            masks: Masks::default(),
            run: None,
            rows: Rows::default(),
            from_cache: 0,
            from_heap: 0,
            skipped: 0,
        }
    }

    /// Sets the next row that passes the simple conditions, if there is one.
    #[inline(always)]
    pub fn next_row<'s>(&'s mut self, shared: Shared, row: &mut OwnRow<'s>) -> bool {
        let has_row = self.rows.next < self.rows.part.end || self.next_part(shared);
        if has_row {
            if self.gives_addresses {
                self.give_address(row);
            }
            self.rows.next += 1;
            self.fill(self.rows.next - 1, row);
        }
        has_row
    }

    pub fn restart(&mut self) {
        let has_stopped_early = self.has_started && self.number == 0;
        self.start = if has_stopped_early { Start::InBlock(1) } else { Start::WithChunk };
        (self.has_started, self.ahead, self.rows.part, self.rows.next) = (false, 0, 0..0, 0);
        self.rows.numbers.clear();
    }

    pub fn tally(&self) -> Tally {
        [self.from_cache, self.from_heap, self.skipped]
    }

    pub fn end(&mut self) {
        self.chunks.let_go();
        self.chunks.report(self.from_cache + self.skipped, self.from_heap);
        stats::CACHE_BLOCKS_SERVED.add(self.from_cache + self.skipped);
    }

    /// The next selection, with only the rows that pass all conditions.
    pub fn next_whole_selection<Plan>(
        &mut self,
        shared: Shared,
        node: &Node<Plan>,
    ) -> Option<Selection<'_>> {
        self.next_selection(shared).then_some(())?;
        if node.has_other_conditions() {
            self.list_rows();
            while self.rows.next < self.rows.part.end || self.load_part() {
                let row = usize::from(self.rows.numbers[self.rows.next]);
                self.rows.next += 1;
                if !node.passes(|own| self.fill(self.rows.next - 1, own)) {
                    let Masks { chunk, block } = &mut self.masks;
                    (if self.run.is_some() { chunk } else { block })[row] = 0;
                }
            }
        }
        Some(selection(&self.run, &self.chunks, &self.block_vectors, &self.masks))
    }

    /// Sets the row at this place among the selected ones, which is in the part at hand.
    #[inline(always)]
    fn fill<'s>(&'s self, place: usize, row: &mut OwnRow<'s>) {
        let (Rows { part, words, .. }, width) = (&self.rows, self.kinds.len());
        let first = (place - part.start) * width;
        match self.run {
            None => self.fill_from_heap(place, row),
            Some(_) if self.is_plain => {
                row.set(|at| words[first + at].map(|it| Value::Word(it as u64)))
            }
            Some(_) => self.fill_from_vectors(&words[first..][..width], row),
        }
    }

    #[inline(never)]
    fn fill_from_heap<'s>(&'s self, place: usize, row: &mut OwnRow<'s>) {
        let number = self.rows.numbers[place].into();
        row.set(
            #[inline(always)]
            |at| self.chunks.reader.column(at).get(number),
        );
    }

    #[inline(never)]
    fn fill_from_vectors<'s>(&'s self, words: &[Option<i64>], row: &mut OwnRow<'s>) {
        let (kinds, vectors) =
            (&self.kinds[..words.len()], &self.chunks.chunk.vectors[..words.len()]);
        row.set(
            #[inline(always)]
            |at| Some(kinds[at].value_in(&vectors[at], words[at]?)),
        );
    }

    #[cold]
    fn give_address(&self, row: &mut OwnRow) {
        let (reader, number) = (&self.chunks.reader, self.rows.numbers[self.rows.next]);
        row.set_address(reader.table.oid(), reader.address_of(number.into()));
    }

    /// A query may have a great many scans, so one that has ended keeps no buffer and no vector.
    fn let_go(&mut self) {
        self.chunks.let_go();
        (self.masks, self.rows) = Default::default();
        self.block_vectors.fill_with(Vector::default);
        self.filters.iter_mut().for_each(Filter::let_go);
        self.scratch.run(|| ());
    }

    #[inline(never)]
    fn next_part(&mut self, shared: Shared) -> bool {
        while !self.load_part() {
            if !self.next_selection(shared) {
                return false;
            }
            self.list_rows();
        }
        true
    }

    fn list_rows(&mut self) {
        let Selection { first, mask, .. } =
            selection(&self.run, &self.chunks, &self.block_vectors, &self.masks);
        kernels::selected_rows(mask, first, &mut self.rows.numbers);
        (self.rows.part, self.rows.next) = (0..0, 0);
    }

    /// Unpacks the selection's next rows, if it has any.
    fn load_part(&mut self) -> bool {
        let Rows { numbers, part, next, words } = &mut self.rows;
        *part = *next..numbers.len().min(*next + PART_ROWS);
        if part.start == part.end {
            return false;
        }
        if self.run.is_none() {
            return true;
        }
        let (width, rows) =
            (self.kinds.len(), numbers[part.clone()].iter().map(|&row| usize::from(row)));
        words.resize(PART_ROWS * width, None);
        for (column, vector) in self.chunks.chunk.vectors.iter().enumerate().take(width) {
            let mut at = column;
            vector.for_each_word(rows.clone(), |word| {
                words[at] = Some(word);
                at += width;
            });
            if vector.has_nulls() {
                let places = words[column..].iter_mut().step_by(width).zip(rows.clone());
                places.filter(|(_, row)| vector.is_null(*row)).for_each(|(word, _)| *word = None);
            }
        }
        true
    }

    fn next_selection(&mut self, shared: Shared) -> bool {
        if !std::mem::replace(&mut self.has_started, true) {
            self.filters.iter_mut().for_each(Filter::restart);
            self.chunks.reader.begin_scan();
            stats::CACHE_SCANS.add(1);
        }
        check_for_interrupts();
        while self.ahead == 0 {
            if !self.next_chunk(shared) {
                self.let_go();
                return false;
            }
        }
        let first = self.ahead.trailing_zeros();
        let length = (self.valid >> first).trailing_ones();
        self.ahead &= (u64::MAX << (first + length.max(1))) as Blocks;
        if length > 0 {
            self.run = Some(self.chunks.chunk.rows(first as usize..(first + length) as usize));
            self.from_cache += u64::from(length);
        } else {
            self.read_heap_block(first);
        }
        true
    }

    fn next_chunk(&mut self, shared: Shared) -> bool {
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
        let excludes = |shapes: &_| self.filters.iter().any(|filter| filter.excludes(shapes));
        let blocks = self.ahead | 1;
        self.valid = self.chunks.open(self.number, blocks, &self.places, excludes) & self.ahead;
        if self.valid != 0 && self.chunks.is_excluded {
            self.skipped += u64::from(self.valid.count_ones());
            self.ahead &= !std::mem::take(&mut self.valid);
        } else if self.valid != 0 {
            self.select_in_chunk();
        }
        true
    }

    fn select_in_chunk(&mut self) {
        let (chunk, mask) = (&self.chunks.chunk, &mut self.masks.chunk);
        select_all(mask, chunk.rows(0..CHUNK_BLOCKS).end);
        if !self.filters.iter().all(Filter::is_ready) {
            each_block(!self.valid).for_each(|at| mask[chunk.rows(at..at + 1)].fill(0));
        }
        self.scratch.run(|| filter(&mut self.filters, &chunk.vectors, None, mask));
        if self.gives_addresses {
            let has_no_row = |&at: &usize| !mask[chunk.rows(at..at + 1)].contains(&SELECTED);
            for at in each_block(std::mem::take(&mut self.valid)).filter(has_no_row) {
                (self.ahead, self.from_cache) = (self.ahead & !(1 << at), self.from_cache + 1);
            }
        }
    }

    fn read_heap_block(&mut self, at: u32) {
        let reader = &mut self.chunks.reader;
        let offsets = std::mem::replace(&mut self.offsets, ALL_OFFSETS);
        self.from_heap += u64::from(offsets.start == 1);
        reader.find_rows(self.number * CHUNK_BLOCKS as u32 + at, offsets);
        reader.read_columns(&self.columns);
        for (place, (vector, kind)) in self.block_vectors.iter_mut().zip(&self.kinds).enumerate() {
            let column = reader.column(place);
            vector.assign(column.words().map(|datum| kind.word(datum)), column.nulls);
        }
        select_all(&mut self.masks.block, reader.rows());
        self.scratch.run(|| {
            filter(&mut self.filters, &self.block_vectors, Some(reader), &mut self.masks.block)
        });
        self.run = None;
    }
}

#[inline]
fn select_all(mask: &mut Vec<u8>, rows: usize) {
    mask.clear();
    mask.resize(rows, SELECTED);
}

#[inline]
fn filter(filters: &mut [Filter], vectors: &[Vector], heap: Option<&BlockReader>, mask: &mut [u8]) {
    for filter in filters {
        filter.apply((&vectors[filter.column], heap.map(|it| it.column(filter.column))), mask);
    }
}

#[inline]
fn selection<'a>(
    run: &Option<Range<usize>>,
    chunks: &'a Chunks,
    block: &'a [Vector],
    masks: &'a Masks,
) -> Selection<'a> {
    match run {
        Some(run) => Selection {
            vectors: &chunks.chunk.vectors,
            first: run.start,
            mask: &masks.chunk[run.clone()],
        },
        None => Selection { vectors: block, first: 0, mask: &masks.block },
    }
}
