//! Keeps a sort within its memory.

use std::rc::Rc;

use brisk_memory::BigVec;
use bytemuck::{Pod, Zeroable};

use crate::arena::{Arena, Portion};
use crate::file::{RunFile, StoredRun};
use crate::{
    BLOCK_BYTES, Block, HeldRun, Host, LONGEST_RECORD, Merge, Order, Record, Source, fan_in,
};

/// Below this, runs get too short to be worth a merge.
const MIN_MEMORY: usize = 1 << 20;

/// An arena is sorted when it takes this much, and is then used again. A small one touches less fresh
/// memory, and a large one makes fewer runs, so it grows with the records that have come.
const ARENA_BYTES: (usize, usize) = (4 << 20, 12 << 20);

/// A shorter run would leave too much of its last slot empty, and is merged with others first.
const DIRECT_BYTES: usize = 16 * BLOCK_BYTES;

/// Arenas shrink as memory fills, down to one of these shares of it. The first is for a sort that
/// may yet do without a file.
const LEAST_ARENA_SHARES: (usize, usize) = (128, 8);

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Tally {
    pub records: u64,
    pub bytes: u64,
    /// How many times memory has filled up.
    pub spills: u64,
    /// How often the comparator has found a guess out of order.
    pub strays: u64,
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.records += other.records;
        self.bytes += other.bytes;
        self.spills += other.spills;
        self.strays += other.strays;
    }
}

/// Every call takes the same order.
pub struct Sorter<H> {
    host: H,
    memory: usize,
    arena: Arena,
    /// The footprint at which the arena is sorted, and the most that this may be.
    arena_bytes: (usize, usize),
    held: BigVec<HeldRun>,
    held_bytes: usize,
    file: Option<Rc<RunFile>>,
    stored: BigVec<StoredRun>,
    /// So many runs go from the arena straight to the file.
    direct_runs: usize,
    /// The last record of the newest run, if that may still grow.
    last: Block,
    tally: Tally,
}

impl<H: Host> Sorter<H> {
    /// A sorter that uses `memory` bytes, or one megabyte if that is more.
    pub fn new(memory: usize, host: H) -> Self {
        let mut sorter = Self {
            host,
            memory: memory.max(MIN_MEMORY),
            arena: Arena::default(),
            arena_bytes: (0, ARENA_BYTES.1),
            held: BigVec::new(),
            held_bytes: 0,
            file: None,
            stored: BigVec::new(),
            direct_runs: 0,
            last: Block::new(),
            tally: Tally::default(),
        };
        sorter.size_arena();
        sorter
    }

    /// One that never spills, and whose caller watches its footprint. It works in `arena_bytes`.
    pub fn in_memory(arena_bytes: usize, host: H) -> Self {
        let most = arena_bytes.clamp(BLOCK_BYTES, ARENA_BYTES.1);
        Self { arena_bytes: (most.min(ARENA_BYTES.0), most), ..Self::new(usize::MAX, host) }
    }

    /// One that will end with [`Self::finish_in_file`]. Its first `direct_runs` runs go there at once.
    pub fn for_file(memory: usize, file: &Rc<RunFile>, direct_runs: usize, host: H) -> Self {
        Self { file: Some(Rc::clone(file)), direct_runs, ..Self::new(memory, host) }
    }

    /// Adds the record that `write` puts at the start of its argument.
    #[inline(always)]
    pub fn push_with(&mut self, order: &impl Order, write: impl FnOnce(&mut [u8; LONGEST_RECORD])) {
        write(self.arena.room());
        self.arena.keep();
        if self.arena.footprint() >= self.arena_bytes.0 {
            self.make_room(order);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, order: &impl Order, record: &[u8]) {
        self.push_with(order, |room| brisk_keys::copy(&mut room[..record.len()], record));
    }

    /// The bytes of all records so far.
    pub fn pushed_bytes(&self) -> usize {
        self.tally.bytes as usize + self.arena.size().1
    }

    /// A run takes less than half as much as the arena that it comes from.
    fn size_arena(&mut self) {
        let free = self.memory.saturating_sub(self.held_bytes);
        self.arena_bytes.0 = self.wanted_arena().min(free / 3 * 2);
    }

    fn wanted_arena(&self) -> usize {
        self.arena_bytes.1.min(ARENA_BYTES.0.max(self.tally.bytes as usize))
    }

    #[inline(never)]
    fn make_room(&mut self, order: &impl Order) {
        self.sort_arena(order);
        self.size_arena();
        let share = if self.file.is_none() { LEAST_ARENA_SHARES.0 } else { LEAST_ARENA_SHARES.1 };
        if self.arena_bytes.0 < (self.memory / share).min(self.wanted_arena()) {
            self.spill_held(order);
            self.tally.spills += 1;
        }
        self.arena.clear(self.arena_bytes.0);
    }

    /// Records that arrive in order make one long run.
    fn sort_arena(&mut self, order: &impl Order) {
        let Self { host, arena, held, held_bytes, file, stored, direct_runs, last, tally, .. } =
            self;
        let (records, bytes) = arena.size();
        *tally += Tally { records: records as u64, bytes: bytes as u64, ..Tally::default() };
        while let Some(Portion { lowest, highest, bytes }) = arena.sort(order, *host) {
            if last.is_empty() || order.compare(lowest, Record::read(last)).is_lt() {
                let is_direct =
                    held.is_empty() && stored.len() < *direct_runs && bytes >= DIRECT_BYTES;
                match file.as_ref().filter(|_| is_direct) {
                    Some(file) => stored.push(StoredRun::new(file)),
                    None => held.push(HeldRun::default()),
                }
            }
            highest.words().clone_into(last);
            arena.drain(*host, |block| match held.last_mut() {
                Some(run) => {
                    block.shrink_to_fit();
                    *held_bytes += size_of_val(&block[..]);
                    run.push(std::mem::take(block));
                }
                None => stored.last_mut().expect("there is a run").push(block),
            });
        }
    }

    fn take_held(&mut self) -> BigVec<Box<dyn Source>> {
        self.held_bytes = 0;
        self.last.clear();
        self.size_arena();
        self.held.drain(..).map(|run| Box::new(run) as _).collect()
    }

    fn spill_held(&mut self, order: &impl Order) {
        if !self.held.is_empty() {
            let sources = self.take_held();
            self.store(sources, order);
        }
    }

    fn store(&mut self, sources: BigVec<Box<dyn Source>>, order: &impl Order) {
        let file = self.file.get_or_insert_with(|| RunFile::new(self.host.create_spill()));
        let mut run = StoredRun::new(file);
        run.extend(Merge::new(sources, order, self.host));
        self.stored.push(run);
    }

    fn empty_arena(&mut self, order: &impl Order) {
        self.sort_arena(order);
        self.arena.clear(0);
        self.tally.strays = self.arena.strays;
    }

    /// Moves the records at hand to the file, and gives their memory back.
    pub fn spill_now(&mut self, order: &impl Order) {
        self.empty_arena(order);
        self.spill_held(order);
    }

    /// The memory that the records at hand take, and that sorting them will.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.arena.footprint().max(self.arena.retained) + self.held_bytes
    }

    /// The part of that which sorted runs take.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    /// Sorts what is left, and returns sources that are few enough to merge within the memory.
    pub fn finish(mut self, order: &impl Order) -> (BigVec<Box<dyn Source>>, Tally) {
        self.empty_arena(order);
        let room = fan_in(self.memory.saturating_sub(self.held_bytes));
        if self.stored.len() > room {
            self.spill_held(order);
            self.reduce(fan_in(self.memory), order);
        }
        let mut sources = self.take_held();
        sources.extend(self.stored.into_iter().map(StoredRun::consume));
        (sources, self.tally)
    }

    /// The same for a sorter that has never spilled.
    pub fn finish_in_memory(mut self, order: &impl Order) -> (BigVec<HeldRun>, Tally) {
        assert!(self.file.is_none());
        self.empty_arena(order);
        (self.held, self.tally)
    }

    /// Leaves all records in the file, as at most `most` runs.
    pub fn finish_in_file(mut self, most: usize, order: &impl Order) -> (BigVec<StoredRun>, Tally) {
        self.spill_now(order);
        self.reduce(most.max(1), order);
        (self.stored, self.tally)
    }

    /// Merges the oldest runs, and no more of them than it must.
    fn reduce(&mut self, most: usize, order: &impl Order) {
        while self.stored.len() > most {
            let count = fan_in(self.memory).min(self.stored.len() - most + 1);
            let sources = self.stored.drain(..count).map(StoredRun::consume).collect();
            self.store(sources, order);
        }
    }
}
