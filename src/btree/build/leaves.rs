//! Turns sorted records into leaves: checks uniqueness, and gathers posting lists.

use brisk_keys::Bytes;
use brisk_sort::{Block, Record, records};

use super::level::Level;
use super::records::is_alive;
use crate::btree::order::Order;
use crate::pg::btree::build::{Rules, Uniqueness};
use crate::pg::btree::page::{self, BtreeImage};
use crate::pg::data::tid::TID_BYTES;
use crate::pg::data::tuple::Tuple;
use crate::pg::storage::page::{PAGE_BYTES, POINTER_BYTES};

/// A tenth of a page, so that the usual fillfactor leaves room for one more such tuple.
const LONGEST_POSTING: usize = ((PAGE_BYTES / 10) & !7) - POINTER_BYTES;

/// Takes each leaf but the last, with its high key and without its links.
pub trait Output: FnMut(BtreeImage) {}

impl<F: FnMut(BtreeImage)> Output for F {}

/// Compares each live row with the one before. Dead rows may lie between the two.
pub struct Duplicates<'a> {
    order: &'a Order,
    rules: Rules<'a>,
    /// The first and the last live record so far, if the index is unique.
    pub ends: [Block; 2],
}

impl<'a> Duplicates<'a> {
    pub fn new(order: &'a Order, rules: Rules<'a>) -> Self {
        Self { order, rules, ends: Default::default() }
    }

    pub fn check(&mut self, block: &[u64]) {
        if self.rules.uniqueness == Uniqueness::None {
            return;
        }
        let mut live = records(block).filter(|&record| is_alive(record)).peekable();
        if self.ends[0].is_empty() {
            live.peek().into_iter().for_each(|first| first.append_to(&mut self.ends[0]));
        }
        let mut previous = records(&self.ends[1]).next();
        for record in live {
            // Equal values may be spelt differently, and core names the first.
            if let Some(first) =
                previous.replace(record).filter(|&it| self.order.are_equal(it, record))
            {
                self.rules.refuse_unless_distinct(Tuple(first.bytes()));
            }
        }
        self.ends[1] = previous.map_or(vec![], |last| last.words().into());
    }
}

pub struct Leaves<'a, O> {
    order: &'a Order,
    deduplicates: bool,
    pub duplicates: Duplicates<'a>,
    level: Level<'a>,
    output: O,
    /// The record that is next for a page, and its posting list if it stands for several rows.
    waiting: Block,
    posting: Vec<u8>,
    pub records: u64,
}

impl<'a, O: Output> Leaves<'a, O> {
    pub fn new(order: &'a Order, rules: Rules<'a>, output: O) -> Self {
        Self {
            order,
            deduplicates: rules.deduplicates,
            duplicates: Duplicates::new(order, rules),
            level: Level::new(0, rules),
            output,
            waiting: Block::new(),
            posting: Vec::new(),
            records: 0,
        }
    }

    pub fn push(&mut self, block: &[u64]) {
        self.duplicates.check(block);
        let carried = std::mem::take(&mut self.waiting);
        let mut waiting = records(&carried).next();
        for record in records(block) {
            self.records += 1;
            match waiting {
                Some(first) if self.deduplicates && self.share(first, record) => continue,
                Some(first) => self.place(first),
                None => {}
            }
            waiting = Some(record);
        }
        waiting.into_iter().for_each(|last| last.append_to(&mut self.waiting));
    }

    /// Adds a row to the waiting tuple, if that has the same key and room.
    #[inline(always)]
    fn share(&mut self, first: Record, next: Record) -> bool {
        let (tuple, other) = (Tuple(first.bytes()), Tuple(next.bytes()));
        let is_same = match tuple.has_varying_widths() || tuple.has_nulls() != other.has_nulls() {
            true => self.order.have_same_images(first, next),
            false => first.words()[1..].iter().eq(&next.words()[1..]),
        };
        let length = tuple.0.len() + self.posting.len().max(TID_BYTES) + TID_BYTES;
        let shares = is_same && length.next_multiple_of(8) <= LONGEST_POSTING;
        if shares {
            if self.posting.is_empty() {
                self.posting.extend_from_slice(&tuple.0[..TID_BYTES]);
            }
            self.posting.extend_from_slice(&other.0[..TID_BYTES]);
        }
        shares
    }

    #[inline(always)]
    fn place(&mut self, record: Record) {
        match self.posting.is_empty() && is_alive(record) {
            true => self.place_tuple(Tuple(record.bytes())),
            false => self.place_altered(record),
        }
    }

    #[inline(never)]
    fn place_altered(&mut self, record: Record) {
        let mut tuple = Bytes::from(record.bytes());
        Tuple::set_spare_bit(&mut tuple, false);
        if !self.posting.is_empty() {
            page::add_posting_list(&mut tuple, &self.posting);
            self.posting.clear();
        }
        self.place_tuple(Tuple(&tuple));
    }

    #[inline(always)]
    fn place_tuple(&mut self, tuple: Tuple) {
        if let Some(full) = self.level.push_leaf_tuple(tuple) {
            (self.output)(full);
        }
    }

    /// Returns the last leaf, if there was any record. If another process goes on with the record
    /// `next`, that leaf gets a high key too.
    pub fn finish(&mut self, next: Option<Record>) -> Option<BtreeImage> {
        let waiting = std::mem::take(&mut self.waiting);
        self.place(records(&waiting).next()?);
        Some(match next {
            Some(next) => {
                self.place(next);
                self.level.turn_page()
            }
            None => std::mem::replace(&mut self.level.page, BtreeImage::new(0)),
        })
    }
}
