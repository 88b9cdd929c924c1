//! The entries of a non-unique index, gathered and then applied by key, one visit to each leaf.

use std::time::Duration;

use brisk_sort::{Merge, records};

use super::order::Order;
use super::prefetch::{Pace, Residency, Window};
use super::tree::OpenTree;
use crate::build::{Server, Sorter};
use crate::pg::data::memory::Scratch;
use crate::pg::data::tuple::Tuple;
use crate::pg::data::tuple_buffer::{TupleBuffer, Tuples};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::process::session::nudge_wal_writer;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::PAGE_BYTES;

/// The sorted tuples are applied in parts of this size, which stay in the processor's cache.
const PART_BYTES: usize = 256 << 10;
/// The tuples that a batch may hold however small its index is.
const SMALL_BATCH: usize = 64 << 10;
/// Roughly what adding to a leaf takes for each byte.
const TIME_PER_BYTE: Duration = Duration::from_nanos(40);
const LEAVES_PER_NUDGE: usize = 128;
/// Of so many tuples that crowd into one leaf, so many go in first.
const THINNING: (usize, usize) = (5, 3);

pub struct Batch {
    order: Order,
    /// By whether an UPDATE left the key as it was, which tells a full leaf to look for old versions.
    sorters: [Option<Sorter>; 2],
    tuple_bytes: usize,
    limit: usize,
}

impl Batch {
    pub fn new(order: Order) -> Self {
        Self { order, sorters: [None, None], tuple_bytes: 0, limit: SMALL_BATCH }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.tuple_bytes == 0
    }

    /// The memory that it takes, its sort included.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.sorters.iter().flatten().map(Sorter::footprint).sum()
    }

    /// May allocate in the current memory context.
    #[inline(always)]
    pub fn push(&mut self, tuple: Tuple, is_unchanged: bool) {
        let sorter = &mut self.sorters[usize::from(is_unchanged)];
        let sorter = sorter.get_or_insert_with(|| Sorter::in_memory(usize::MAX, Server));
        sorter.push(&self.order, tuple.0);
        self.tuple_bytes += tuple.0.len();
    }

    /// Whether the batch is half as large as its index. A leaf that splits under sorted entries
    /// gets no more in its left half, so a much larger batch would leave the index half empty.
    #[inline]
    pub fn has_outgrown(&mut self, index: &Index) -> bool {
        self.tuple_bytes >= self.limit && {
            self.limit = SMALL_BATCH.max(index.blocks() as usize * PAGE_BYTES / 2);
            self.tuple_bytes >= self.limit
        }
    }

    pub fn apply(&mut self, mut target: Target) {
        let mut part = TupleBuffer::default();
        for is_unchanged in [false, true] {
            let Some(sorter) = self.sorters[usize::from(is_unchanged)].take() else { continue };
            Merge::new(sorter.finish(&self.order).0, &self.order, Server).for_each_block(|block| {
                records(block).for_each(|record| part.push(Tuple(record.bytes())));
                if part.tuples().bytes() >= PART_BYTES {
                    target.fill_leaves(part.tuples(), is_unchanged);
                    part.clear();
                }
            });
            target.fill_leaves(part.tuples(), is_unchanged);
            part.clear();
        }
        self.order.trim();
        self.tuple_bytes = 0;
    }
}

pub struct Target<'a, 's> {
    pub tree: &'a mut OpenTree<'s>,
    pub residency: &'a mut Residency,
    pub pace: &'a mut Pace,
    pub scratch: &'a mut Scratch,
}

impl Target<'_, '_> {
    fn fill_leaves(&mut self, mut tuples: Tuples, is_unchanged: bool) {
        let Self { tree, residency, pace, scratch } = self;
        // For each leaf that has been looked up, how many bytes of tuples come after its own.
        let (mut window, mut unseen) = (Window::<usize>::default(), tuples);
        let mut next_look = 0;
        for visit in 1.. {
            let before = tuples.bytes();
            if before == 0 {
                return;
            }
            check_for_interrupts();
            while window.pop_if(|&after| after >= before).is_some() {}
            if unseen.bytes() > before {
                unseen = tuples;
            }
            scratch.run(|| {
                while !unseen.is_empty() && window.has_room(pace) {
                    let seen = unseen.bytes();
                    let has_started = pace.prefetch(residency, || tree.prefetch(&mut unseen));
                    if unseen.bytes() == seen {
                        unseen.take_first();
                    }
                    window.push(unseen.bytes(), has_started.into());
                }
                pace.start();
                let is_overfull = tree.fill_leaf(&mut tuples, is_unchanged);
                pace.stop(TIME_PER_BYTE * (before - tuples.bytes()) as u32);
                if is_overfull && tuples.bytes() > PAGE_BYTES && visit >= next_look {
                    let [crowd, rest] = tree.split_at_leaf(tuples);
                    if crowd.bytes() > PAGE_BYTES && !came_in_order(crowd) {
                        fill_in_two_passes(tree, crowd, is_unchanged);
                        tuples = rest;
                    } else {
                        next_look = visit + crowd.bytes() / PAGE_BYTES * 2;
                    }
                }
            });
            if visit % LEAVES_PER_NUDGE == 0 {
                nudge_wal_writer();
            }
        }
    }
}

/// Whether the table has these tuples' rows in about their order, seen from a quarter of a leaf apart.
/// One at a time, they would have split the leaves just as they do in a batch.
fn came_in_order(crowd: Tuples) -> bool {
    let step = (crowd.iter().count() * (PAGE_BYTES / 4) / crowd.bytes()).max(1);
    let pairs = || crowd.iter().zip(crowd.iter().skip(step));
    8 * pairs().filter(|(a, b)| a.tid() > b.tid()).count() < pairs().count()
}

/// Sorted tuples leave each leaf that they split half full, where random ones would have left it two
/// thirds full. So only some go in at first, and the others then fill the leaves that those have made.
fn fill_in_two_passes(tree: &mut OpenTree, crowd: Tuples, is_unchanged: bool) {
    let mut passes = [TupleBuffer::default(), TupleBuffer::default()];
    for (number, tuple) in crowd.iter().enumerate() {
        passes[usize::from(number * THINNING.1 % THINNING.0 >= THINNING.1)].push(tuple);
    }
    for mut tuples in passes.iter().map(TupleBuffer::tuples) {
        while !tuples.is_empty() {
            check_for_interrupts();
            tree.fill_leaf(&mut tuples, is_unchanged);
        }
    }
}
