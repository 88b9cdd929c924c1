//! Packs the leaves of a B-tree with every process of the build, a slice of the key range at a time.
//!
//! A process gathers a megabyte of leaves, takes exactly that many blocks, links the leaves and
//! writes them. It keeps back the first and the last leaf of its slice, whose neighbours it does not
//! know. The leader joins those, checks uniqueness across each seam, and builds the inner levels from
//! the leaves' high keys, which wait in each process's temporary file.

use std::collections::VecDeque;

use brisk_sort::{Block, RunWriter, Source, StoredRun, records};

use super::leaves::{Duplicates, Leaves};
use super::tree::Tree;
use crate::btree::order::Order;
use crate::build::{Exchange, send_runs};
use crate::pg::BlockNumber;
use crate::pg::btree::build::Rules;
use crate::pg::btree::page::{self, BtreeImage};
use crate::pg::data::tuple::Tuple;
use crate::pg::process::link::Link;
use crate::pg::storage::bulk::PageWriter;

/// So many leaves lie side by side in the file, which is enough for a scan's read-ahead.
const EXTENT: usize = 128;

type Placed = (BlockNumber, BtreeImage);

/// Makes two leaves neighbours.
fn join(left: &mut Placed, right: &mut Placed) {
    left.1.set_right(right.0);
    right.1.set_left(left.0);
}

/// What the leader needs to know of a slice.
struct Slice {
    number: usize,
    records: u64,
    leaves: u64,
    /// The first leaf, and the last if it is another.
    ends: Vec<Placed>,
    live_ends: [Block; 2],
}

impl Slice {
    fn send(&self, link: &Link) {
        link.send(&[self.number as u64, self.records, self.leaves]);
        link.send(&Vec::from_iter(self.ends.iter().map(|end| end.0)));
        self.ends.iter().for_each(|end| link.send(end.1.page().bytes()));
        self.live_ends.iter().for_each(|record| link.send(record));
    }

    fn receive(link: &Link) -> Self {
        let [number, records, leaves]: [u64; 3] = link.receive_one();
        let end = |block| (block, BtreeImage::from_leaf(&link.receive()));
        let ends = link.receive().into_iter().map(end).collect();
        Self {
            number: number as usize,
            records,
            leaves,
            ends,
            live_ends: [(); 2].map(|()| link.receive()),
        }
    }
}

/// The leaves of one slice, on their way to the file.
struct Chain<'a, 'w> {
    writer: &'a mut PageWriter<'w>,
    /// Each leaf's high key, with the leaf's block in the place of a downlink.
    high_keys: &'a mut RunWriter,
    unplaced: Vec<BtreeImage>,
    ends: Vec<Placed>,
    leaves: u64,
}

impl Chain<'_, '_> {
    fn push(&mut self, leaf: BtreeImage) {
        if self.unplaced.len() == EXTENT {
            self.place(true);
        }
        self.unplaced.push(leaf);
    }

    /// The last leaf of the index is the only one that has no high key.
    fn place(&mut self, has_more: bool) {
        let blocks = self.writer.reserve(self.unplaced.len() as BlockNumber);
        for mut leaf in blocks.clone().zip(self.unplaced.drain(..)) {
            let mut high_key = match has_more || leaf.0 + 1 < blocks.end {
                true => leaf.1.high_key().0.to_vec(),
                false => page::minus_infinity().into(),
            };
            page::set_downlink(&mut high_key, leaf.0);
            self.high_keys.push(&high_key);
            self.leaves += 1;
            self.ends.last_mut().into_iter().for_each(|left| join(left, &mut leaf));
            if let [_, (block, inner)] = &self.ends[..] {
                self.writer.write(*block, inner.page());
                self.ends.pop();
            }
            self.ends.push(leaf);
        }
    }
}

/// Packs slices until none is left, and returns them with their high keys.
fn pack(
    exchange: &mut Exchange,
    writer: &mut PageWriter,
    order: &Order,
    rules: Rules,
) -> (VecDeque<Slice>, StoredRun) {
    let (mut slices, mut high_keys) = (VecDeque::new(), RunWriter::new(&exchange.own_file()));
    while let Some(number) = exchange.take_slice() {
        let (high_keys, next) = (&mut high_keys, exchange.end_of(number));
        let mut chain = Chain { writer, high_keys, unplaced: vec![], ends: vec![], leaves: 0 };
        let mut leaves = Leaves::new(order, rules, |leaf| chain.push(leaf));
        exchange.merge(number, order).for_each_block(|block| {
            let before = leaves.records;
            leaves.push(block);
            exchange.count_written(leaves.records - before);
        });
        let last = leaves.finish(next).unwrap_or_else(|| rules.refuse_disorder());
        let (records, live_ends) = (leaves.records, leaves.duplicates.ends);
        chain.push(last);
        chain.place(next.is_some());
        slices.push_back(Slice {
            number,
            records,
            leaves: chain.leaves,
            ends: chain.ends,
            live_ends,
        });
    }
    writer.flush();
    (slices, high_keys.finish())
}

/// A worker's part.
pub fn follow(
    exchange: &mut Exchange,
    link: &Link,
    mut writer: PageWriter,
    order: &Order,
    rules: Rules,
) {
    let (slices, high_keys) = pack(exchange, &mut writer, order, rules);
    send_runs(link, &[high_keys]);
    link.send(&[slices.len()]);
    slices.iter().for_each(|slice| slice.send(link));
}

/// The slices that one process has packed, in their order.
struct Share {
    slices: VecDeque<Slice>,
    high_keys: Box<dyn Source>,
    block: Block,
    offset: usize,
}

impl Share {
    fn new((slices, high_keys): (VecDeque<Slice>, StoredRun)) -> Self {
        Self { slices, high_keys: high_keys.consume(), block: Block::new(), offset: 0 }
    }

    fn next_high_key(&mut self) -> Tuple<'_> {
        if self.offset == self.block.len() {
            self.high_keys.refill(&mut self.block);
            self.offset = 0;
        }
        let record = records(&self.block[self.offset..]).next().expect("each leaf has a high key");
        self.offset += record.words().len();
        Tuple(record.bytes())
    }
}

/// The leader's part, which completes the index. Returns how many records it has.
pub fn lead(
    exchange: &mut Exchange,
    links: &[Link],
    mut writer: PageWriter,
    order: &Order,
    rules: Rules,
) -> u64 {
    let mut shares = vec![Share::new(pack(exchange, &mut writer, order, rules))];
    for (link, process) in links.iter().zip(1..) {
        let high_keys = exchange.receive_runs(link, process).remove(0);
        let slices = (0..link.receive_one::<usize>()).map(|_| Slice::receive(link)).collect();
        shares.push(Share::new((slices, high_keys)));
    }

    writer.catch_up();
    let (mut tree, mut duplicates) = (Tree::new(writer, rules), Duplicates::new(order, rules));
    let (mut last, mut records) = (None::<Placed>, 0);
    for number in 0..exchange.slices() {
        let has_it =
            |share: &&mut Share| share.slices.front().is_some_and(|it| it.number == number);
        let share = shares.iter_mut().find(has_it).expect("some process took each slice");
        let mut slice = share.slices.pop_front().expect("it is there");
        records += slice.records;
        // The two may be one record, which is no duplicate of itself.
        slice.live_ends[1].truncate(if slice.live_ends[0] == slice.live_ends[1] {
            0
        } else {
            usize::MAX
        });
        duplicates.check(&slice.live_ends.concat());
        last.iter_mut().for_each(|last| join(last, &mut slice.ends[0]));
        let finished = std::mem::replace(&mut last, slice.ends.pop());
        finished.iter().chain(&slice.ends).for_each(|(block, leaf)| tree.write(*block, leaf));
        for _ in 0..slice.leaves {
            let high_key = share.next_high_key();
            tree.add_placed_leaf(high_key.tid().block(), high_key);
        }
    }
    last.into_iter().for_each(|(block, leaf)| tree.write(block, &leaf));
    tree.finish(None);
    records
}
