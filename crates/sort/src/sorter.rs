//! Keeps a sort within its memory.

use std::collections::VecDeque;
use std::rc::Rc;

use crate::arena::Arena;
use crate::held::HeldRuns;
use crate::run::{Run, RunFile};
use crate::{BLOCK_BYTES, Host, Merge, Record, Source};

/// Below this, runs get too short to be worth a merge.
const MIN_MEMORY: usize = 16 * BLOCK_BYTES;

/// An arena is sorted when it takes this much. It is then used again, so only the records themselves
/// ever touch fresh memory.
const ARENA_BYTES: usize = 8 << 20;

pub struct Sorter<H> {
    host: H,
    memory: usize,
    arena: Arena,
    held: HeldRuns,
    file: Option<Rc<RunFile>>,
    runs: VecDeque<Run>,
}

impl<H: Host> Sorter<H> {
    /// A sorter that uses `memory` bytes, or one megabyte if that is more.
    pub fn new(memory: usize, host: H) -> Self {
        let memory = memory.max(MIN_MEMORY);
        Self {
            host,
            memory,
            arena: Arena::default(),
            held: HeldRuns::default(),
            file: None,
            runs: VecDeque::new(),
        }
    }

    /// Adds a record. Its key and its payload are each shorter than 64kB.
    #[inline(always)]
    pub fn push(&mut self, key: &[u8], payload: &[u8]) {
        self.arena.push(Record { key, payload }, &self.host);
        if self.arena.footprint() >= self.memory.min(ARENA_BYTES) {
            self.empty_arena();
        }
    }

    #[inline(never)]
    fn empty_arena(&mut self) {
        // Holding a run takes less than the arena does.
        if self.held.bytes + 2 * self.arena.footprint() > self.memory {
            return self.spill_all();
        }
        self.arena.sort(&self.host);
        self.held.add(&mut self.arena, &self.host);
        self.arena.clear();
    }

    fn spill_all(&mut self) {
        self.arena.sort(&self.host);
        let mut sources = std::mem::take(&mut self.held).into_sources();
        sources.push(Box::new(&mut self.arena));
        let file = self.file.get_or_insert_with(|| RunFile::create(self.memory, &self.host));
        self.runs.push_back(file.write(Merge::new(sources, &self.host), &self.host));
        self.arena.clear();
    }

    /// Moves the records at hand to the file, and gives their memory back.
    pub fn spill_now(&mut self) {
        if self.footprint() > 0 {
            self.spill_all();
        }
        self.arena = Arena::default();
    }

    /// The memory that the records at hand take, and that sorting them will.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.arena.footprint() + self.held.bytes
    }

    /// How many times memory has filled up.
    pub fn runs_spilled(&self) -> usize {
        self.runs.len()
    }

    /// Sorts what is left, and returns sources that are few enough to merge within the memory.
    pub fn finish(mut self) -> Vec<Box<dyn Source>> {
        let Some(file) = self.file.clone() else {
            self.arena.sort(&self.host);
            let mut sources = self.held.into_sources();
            sources.extend((!self.arena.is_empty()).then(|| Box::new(self.arena) as _));
            return sources;
        };
        self.spill_now();
        while self.runs.len() > file.fan_in() {
            let sources = self.take_runs(file.fan_in().min(self.runs.len() - file.fan_in() + 1));
            self.runs.push_back(file.write(Merge::new(sources, &self.host), &self.host));
        }
        self.take_runs(self.runs.len())
    }

    fn take_runs(&mut self, count: usize) -> Vec<Box<dyn Source>> {
        self.runs.drain(..count).map(|run| Box::new(run) as _).collect()
    }
}
