//! A scan in block order. Each *batch* is a run of valid blocks of one chunk, or else one heap block.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use brisk_columns::{Blocks, CHUNK_BLOCKS, SELECTED, Vector, each_block, kernels};

use brisk_memory::BigVec;

use super::chunks::{Chunks, Purpose, blocks_of};
use super::filter::Filter;
use super::kind::Kind;
use crate::pg::cache_expr::OwnTuple;
use crate::pg::cache_node::{self, Progress, Setup, Tally};
use crate::pg::memory::Scratch;
use crate::pg::session::check_for_interrupts;
use crate::pg::table_blocks::ColumnNumber;
use crate::pg::tuple::Tid;
use crate::pg::value::Value;
use crate::stats;

/// Rows are handed out of a batch in parts of this many, which stay in the processor's cache.
const PART_ROWS: usize = 256;

/// Some rows of the vectors of the scan's columns.
pub struct Batch<'a> {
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

/// The selected rows of the batch, as they are handed out.
#[derive(Default)]
struct Rows {
    numbers: Vec<u16>,
    /// The part at hand, as places in `numbers`, and the next row's.
    part: Range<usize>,
    next: usize,
    /// That part, row by row.
    values: BigVec<Value<'static>>,
    nulls: Vec<bool>,
}

/// A scan that is started again and again may need only a row or two each time, for which a chunk
/// costs several times what a block of the heap does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Start {
    WithChunk,
    WithBlock,
    /// That block has been read, and the rest of its chunk comes next.
    AfterBlock,
}

pub struct Scan {
    chunks: Chunks,
    columns: Vec<ColumnNumber>,
    places: Vec<usize>,
    kinds: Vec<Kind>,
    filters: Vec<Filter>,
    tuple: OwnTuple,
    scratch: Scratch,
    /// Whether each row needs its address, and so comes from the heap.
    gives_addresses: bool,
    has_started: bool,
    start: Start,
    /// The chunk at hand: its number, its blocks that are yet to come, and those that it can serve.
    number: u32,
    ahead: Blocks,
    valid: Blocks,
    /// The heap block at hand.
    block: u32,
    block_vectors: Vec<Vector>,
    masks: Masks,
    /// The batch's rows in the chunk, or `None` if it is a heap block.
    run: Option<Range<usize>>,
    rows: Rows,
    from_cache: u64,
    from_heap: u64,
    skipped: u64,
}

impl cache_node::Scan for Scan {
    fn new(
        Setup { reader, cached, columns, conditions, tuple, is_worker, gives_addresses }: Setup,
    ) -> Self {
        let chunks =
            Chunks::new(reader, cached, if is_worker { Purpose::Help } else { Purpose::Scan });
        let (places, kinds): (Vec<_>, Vec<_>) =
            columns.iter().map(|&column| chunks.find(column)).unzip();
        let filters = conditions.into_iter().map(|condition| {
            let at = condition.column();
            let column = chunks.reader.table.attribute(columns[at]).expect("the table has it");
            Filter::new(condition, places[at], kinds[at], column.base_type)
        });
        Self {
            filters: filters.collect(),
            block_vectors: columns.iter().map(|_| Vector::default()).collect(),
            chunks,
            columns,
            places,
            kinds,
            tuple,
            scratch: Scratch::new(),
            gives_addresses,
            block: 0,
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

    #[inline(always)]
    fn next_row(&mut self, progress: &Progress) -> bool {
        let has_row = self.rows.next < self.rows.part.end || self.next_part(progress);
        if has_row {
            if self.gives_addresses {
                self.give_address();
            }
            self.hand_out_row();
        }
        has_row
    }

    fn restart(&mut self) {
        let has_stopped_early = self.has_started && self.number == 0;
        self.start = if has_stopped_early { Start::WithBlock } else { Start::WithChunk };
        (self.has_started, self.ahead, self.rows.part, self.rows.next) = (false, 0, 0..0, 0);
        self.rows.numbers.clear();
    }

    fn tally(&self) -> Tally {
        [self.from_cache, self.from_heap, self.skipped]
    }

    fn end(&mut self) {
        self.chunks.reader.close();
        self.chunks.report(self.from_cache + self.skipped, self.from_heap);
        stats::CACHE_BLOCKS_SERVED.add(self.from_cache + self.skipped);
    }
}

impl Scan {
    /// The next batch, with only the rows that pass all conditions.
    pub fn next_whole_batch(&mut self, progress: &Progress) -> Option<Batch<'_>> {
        self.next_batch(progress).then_some(())?;
        if self.tuple.has_conditions() {
            self.list_rows();
            while self.rows.next < self.rows.part.end || self.load_part() {
                let row = usize::from(self.rows.numbers[self.rows.next]);
                self.hand_out_row();
                if !self.tuple.passes() {
                    let Masks { chunk, block } = &mut self.masks;
                    (if self.run.is_some() { chunk } else { block })[row] = 0;
                }
            }
        }
        Some(batch(&self.run, &self.chunks, &self.block_vectors, &self.masks))
    }

    #[inline(always)]
    fn hand_out_row(&mut self) {
        let Rows { part, next, values, nulls, .. } = &mut self.rows;
        let row = (*next - part.start) * self.columns.len();
        let row = row..row + self.columns.len();
        self.tuple.set(&values[row.clone()], &nulls[row]);
        *next += 1;
    }

    #[cold]
    fn give_address(&mut self) {
        let (reader, row) = (&self.chunks.reader, self.rows.numbers[self.rows.next]);
        let tid = Tid::new(self.block, reader.offset_of(row.into()));
        self.tuple.set_address(reader.table.oid(), tid);
    }

    /// A query may have a great many scans, so one that has ended keeps no buffer and no vector.
    fn let_go(&mut self) {
        self.tuple.clear();
        self.chunks.let_go();
        (self.masks, self.rows) = Default::default();
        self.block_vectors.fill_with(Vector::default);
        self.filters.iter_mut().for_each(Filter::let_go);
        self.scratch.run(|| ());
    }

    #[inline(never)]
    fn next_part(&mut self, progress: &Progress) -> bool {
        while !self.load_part() {
            if !self.next_batch(progress) {
                return false;
            }
            self.list_rows();
        }
        true
    }

    fn list_rows(&mut self) {
        let Batch { first, mask, .. } =
            batch(&self.run, &self.chunks, &self.block_vectors, &self.masks);
        kernels::selected_rows(mask, first, &mut self.rows.numbers);
        (self.rows.part, self.rows.next) = (0..0, 0);
    }

    /// Unpacks the batch's next rows, if it has any.
    fn load_part(&mut self) -> bool {
        let Rows { numbers, part, next, values, nulls } = &mut self.rows;
        *part = *next..numbers.len().min(*next + PART_ROWS);
        if part.start == part.end {
            return false;
        }
        let vectors = batch(&self.run, &self.chunks, &self.block_vectors, &self.masks).vectors;
        let (width, rows) =
            (self.kinds.len(), numbers[part.clone()].iter().map(|&row| usize::from(row)));
        values.resize(PART_ROWS * width, Value::from_word(0));
        nulls.clear();
        nulls.resize(part.len() * width, false);
        for (column, (vector, kind)) in vectors.iter().zip(&self.kinds).enumerate() {
            let mut at = column;
            kind.for_each_value(vector, rows.clone(), |value| {
                values[at] = value;
                at += width;
            });
            if vector.has_nulls() {
                let places = nulls[column..].iter_mut().step_by(width);
                places.zip(rows.clone()).for_each(|(is_null, row)| *is_null = vector.is_null(row));
            }
        }
        true
    }

    fn next_batch(&mut self, progress: &Progress) -> bool {
        if !std::mem::replace(&mut self.has_started, true) {
            self.filters.iter_mut().for_each(Filter::restart);
            self.chunks.reader.begin_scan();
            stats::CACHE_SCANS.add(1);
        }
        check_for_interrupts();
        while self.ahead == 0 {
            if !self.next_chunk(progress) {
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

    fn next_chunk(&mut self, progress: &Progress) -> bool {
        check_for_interrupts();
        let start = std::mem::replace(&mut self.start, Start::WithChunk);
        if start != Start::AfterBlock {
            self.number = progress.next_chunk.fetch_add(1, Relaxed);
        }
        self.ahead = blocks_of(self.number, progress.blocks.load(Relaxed));
        match start {
            _ if self.ahead == 0 => return false,
            Start::WithChunk => {}
            Start::WithBlock => {
                (self.start, self.ahead, self.valid) = (Start::AfterBlock, 1, 0);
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
        self.scratch.run(|| filter(&mut self.filters, &chunk.vectors, mask));
        if self.gives_addresses {
            let has_no_row = |&at: &usize| !mask[chunk.rows(at..at + 1)].contains(&SELECTED);
            for at in each_block(std::mem::take(&mut self.valid)).filter(has_no_row) {
                (self.ahead, self.from_cache) = (self.ahead & !(1 << at), self.from_cache + 1);
            }
        }
    }

    fn read_heap_block(&mut self, at: u32) {
        self.block = self.number * CHUNK_BLOCKS as u32 + at;
        let block = self.chunks.reader.read(self.block, &self.columns);
        for (column, (vector, kind)) in self.block_vectors.iter_mut().zip(&self.kinds).enumerate() {
            vector.assign(block.words(column).map(|datum| kind.word(datum)), block.nulls(column));
        }
        select_all(&mut self.masks.block, block.rows);
        self.scratch.run(|| filter(&mut self.filters, &self.block_vectors, &mut self.masks.block));
        (self.run, self.from_heap) = (None, self.from_heap + 1);
    }
}

#[inline]
fn select_all(mask: &mut Vec<u8>, rows: usize) {
    mask.clear();
    mask.resize(rows, SELECTED);
}

#[inline]
fn filter(filters: &mut [Filter], vectors: &[Vector], mask: &mut [u8]) {
    filters.iter_mut().for_each(|filter| filter.apply(&vectors[filter.column], mask));
}

#[inline]
fn batch<'a>(
    run: &Option<Range<usize>>,
    chunks: &'a Chunks,
    block: &'a [Vector],
    masks: &'a Masks,
) -> Batch<'a> {
    match run {
        Some(run) => Batch {
            vectors: &chunks.chunk.vectors,
            first: run.start,
            mask: &masks.chunk[run.clone()],
        },
        None => Batch { vectors: block, first: 0, mask: &masks.block },
    }
}
