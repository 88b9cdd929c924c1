//! Sorted runs in a temporary file. The file is a row of slots, each for one block, and a run is a
//! list of slots. So a merge can reuse those that it has read, and any process can search a run.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use brisk_memory::BigVec;

use crate::{
    BLOCK_BYTES, BLOCK_WORDS, Block, Order, Record, Source, Spill, natural, records, reserve,
};

/// The records that are looked at for each part of a division.
const SAMPLES_PER_PART: usize = 64;

pub struct RunFile {
    spill: Box<dyn Spill>,
    slots: Cell<u32>,
    free: RefCell<VecDeque<u32>>,
}

impl RunFile {
    /// Takes an empty file, or one that another process has written and that is only to be read.
    pub fn new(spill: impl Spill + 'static) -> Rc<Self> {
        Rc::new(Self { spill: Box::new(spill), slots: Cell::new(0), free: RefCell::default() })
    }

    fn read(&self, slot: u32, block: &mut Block) {
        block.resize(BLOCK_WORDS + 1, 0);
        self.spill.read_at(u64::from(slot) * BLOCK_BYTES as u64, bytemuck::cast_slice_mut(block));
        block.truncate(block[BLOCK_WORDS] as usize);
    }
}

#[derive(Clone)]
pub struct StoredRun {
    pub file: Rc<RunFile>,
    pub slots: BigVec<u32>,
}

/// A block's number in its run, and a word's in that block.
type Position = (usize, usize);

impl StoredRun {
    pub fn new(file: &Rc<RunFile>) -> Self {
        Self { file: Rc::clone(file), slots: BigVec::new() }
    }

    /// Appends a block that has records, and empties it.
    pub fn push(&mut self, block: &mut Block) {
        let RunFile { spill, slots, free } = &*self.file;
        let slot = free.borrow_mut().pop_front().unwrap_or_else(|| slots.replace(slots.get() + 1));
        let length = block.len() as u64;
        block.resize(BLOCK_WORDS, 0);
        block.push(length);
        spill.write_at(u64::from(slot) * BLOCK_BYTES as u64, bytemuck::cast_slice(block));
        block.clear();
        self.slots.push(slot);
    }

    /// Appends all that `source` has, which may be reading other runs of this file.
    pub fn extend(&mut self, mut source: impl Source) {
        let mut block = Block::new();
        loop {
            source.refill(&mut block);
            if block.is_empty() {
                return;
            }
            self.push(&mut block);
        }
    }

    /// Reads the run, and gives up each slot as it goes.
    pub fn consume(self) -> Box<dyn Source> {
        let Self { file, slots } = self;
        Box::new(Reader { file, slots: slots.into_iter(), skip: 0, end: usize::MAX, frees: true })
    }

    /// Reads the records from `low` on and before `high`.
    pub fn slice(&self, [low, high]: [Option<Record>; 2], order: &impl Order) -> Box<dyn Source> {
        let start = low.map_or((0, 0), |low| self.search(low, order));
        let end = high.map_or((self.slots.len(), 0), |high| self.search(high, order)).max(start);
        let (blocks, words) = match end {
            _ if end == start => (start.0, 0),
            (block, 0) => (block, usize::MAX),
            (block, words) => (block + 1, words),
        };
        let (file, slots) = (Rc::clone(&self.file), BigVec::from(&self.slots[start.0..blocks]));
        Box::new(Reader { file, slots: slots.into_iter(), skip: start.1, end: words, frees: false })
    }

    /// The position of the first record that does not precede `bound`.
    fn search(&self, bound: Record, order: &impl Order) -> Position {
        let mut block = Block::new();
        let precedes = |record: &Record| order.compare(*record, bound).is_lt();
        let after = self.slots.partition_point(|&slot| {
            self.file.read(slot, &mut block);
            precedes(&Record::read(&block))
        });
        let Some(number) = after.checked_sub(1) else { return (0, 0) };
        self.file.read(self.slots[number], &mut block);
        let all = BigVec::from_iter(records(&block));
        match all.partition_point(precedes) {
            count if count == all.len() => (after, 0),
            count => (number, all[..count].iter().map(|record| record.words().len()).sum()),
        }
    }
}

struct Reader {
    file: Rc<RunFile>,
    slots: std::vec::IntoIter<u32>,
    /// The words to leave out of the next block, and those to keep of the last.
    skip: usize,
    end: usize,
    frees: bool,
}

impl Source for Reader {
    fn refill(&mut self, block: &mut Block) {
        let Some(slot) = self.slots.next() else { return block.clear() };
        self.file.read(slot, block);
        if self.slots.len() == 0 {
            block.truncate(self.end);
        }
        block.drain(..std::mem::take(&mut self.skip));
        if self.frees {
            let mut free = self.file.free.borrow_mut();
            brisk_memory::grow(size_of::<u32>() * free.len(), || free.try_reserve(1));
            free.push_back(slot);
        }
    }
}

/// Makes a run of records that come in order.
pub struct RunWriter {
    run: StoredRun,
    block: Block,
}

impl RunWriter {
    pub fn new(file: &Rc<RunFile>) -> Self {
        Self { run: StoredRun::new(file), block: Block::new() }
    }

    pub fn push(&mut self, record: &[u8]) {
        let words = record.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word));
        if self.block.len() + words.len() > BLOCK_WORDS {
            self.run.push(&mut self.block);
        }
        self.block.extend(words);
    }

    pub fn finish(mut self) -> StoredRun {
        if !self.block.is_empty() {
            self.run.push(&mut self.block);
        }
        self.run
    }
}

/// Ascending records of the runs, which divide them into parts of about these relative sizes, or into
/// fewer. No part is empty, provided that no two records are equal.
pub fn splitters(runs: &[StoredRun], sizes: &[usize], order: &impl Order) -> Block {
    let blocks: usize = runs.iter().map(|run| run.slots.len()).sum();
    let wanted = blocks.min(sizes.len() * SAMPLES_PER_PART);
    let slots = runs.iter().flat_map(|run| run.slots.iter().map(|&slot| (&run.file, slot)));
    let (mut block, mut samples) = (Block::new(), BigVec::new());
    for (number, (file, slot)) in slots.enumerate() {
        if number * wanted / blocks != (number + 1) * wanted / blocks {
            file.read(slot, &mut block);
            let middle = records(&block).count() / 2;
            let sample = records(&block).nth(middle).expect("a block has records");
            samples.extend_from_slice(sample.words());
        }
    }
    let mut sorted = BigVec::from_iter(records(&samples));
    let mut scratch = sorted.clone();
    natural::sort(&mut sorted, &mut scratch, |a, b| order.compare(a, b).is_lt());
    let (total, mut before, mut previous) = (sizes.iter().sum::<usize>(), 0, 0);
    let mut splitters = Block::new();
    for size in sizes {
        let start = before * wanted / total;
        if start > previous {
            let length = splitters.len() + sorted[start].words().len();
            reserve(&mut splitters, length);
            sorted[start].append_to(&mut splitters);
        }
        (before, previous) = (before + size, start);
    }
    splitters
}
