//! Grows a tree bottom up from a stream of leaf tuples.

use brisk_sort::Record;

use crate::build::Sink;
use crate::pg::bulk::PageWriter;
use crate::pg::error::{Code, Error};
use crate::pg::page::{Page, PageImage};
use crate::pg::relation::Index;
use crate::pg::session::check_for_interrupts;
use crate::pg::tuple::{Tid, Tuple};

/// More than any tree needs whose inner pages hold two downlinks each.
pub const MAX_LEVELS: usize = 64;

/// Deals the tuples of one level out to pages.
pub trait Level {
    /// Takes a tuple, and adds any pages that are complete to `full`.
    fn add(&mut self, tuple: Tuple, full: &mut Vec<PageImage>);
    fn finish(&mut self, full: &mut Vec<PageImage>);
    fn downlink(&mut self, page: Page, tid: Tid) -> Vec<u8>;
    /// The level for this one's downlinks.
    fn above(&self) -> Self;
}

pub struct Tree<'a, L> {
    index: &'a Index,
    writer: PageWriter<'a>,
    /// From the leaves up, each with its latest page, held back because it may be the root.
    levels: Vec<(L, Option<PageImage>)>,
    full: Vec<PageImage>,
}

impl<'a, L: Level> Tree<'a, L> {
    pub fn new(index: &'a Index, leaves: L) -> Self {
        Self {
            index,
            writer: PageWriter::new(index),
            levels: vec![(leaves, None)],
            full: Vec::new(),
        }
    }

    #[inline]
    fn add(&mut self, level: usize, tuple: Tuple) {
        self.levels[level].0.add(tuple, &mut self.full);
        if !self.full.is_empty() {
            self.take_full(level);
        }
    }

    fn take_full(&mut self, level: usize) {
        for page in std::mem::take(&mut self.full) {
            if let Some(previous) = self.levels[level].1.replace(page) {
                self.write(level, previous.page());
            }
        }
    }

    fn write(&mut self, level: usize, page: Page) {
        check_for_interrupts();
        let tid = Tid::downlink(self.writer.append(page));
        let downlink = self.levels[level].0.downlink(page, tid);
        if level + 1 == MAX_LEVELS {
            Error::new(
                Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
                format!("keys are too long for index {}", self.index),
            )
            .detail("An inner page cannot hold two of them.")
            .hint("Index fewer or shorter columns.")
            .raise();
        }
        if level + 1 == self.levels.len() {
            self.levels.push((self.levels[level].0.above(), None));
        }
        self.add(level + 1, Tuple(&downlink));
    }
}

impl<L: Level> Sink for Tree<'_, L> {
    #[inline]
    fn push(&mut self, record: Record) {
        self.add(0, Tuple(record.bytes()));
    }

    fn finish(mut self, records: u64) -> u64 {
        for level in 0.. {
            self.levels[level].0.finish(&mut self.full);
            self.take_full(level);
            let last = self.levels[level].1.take().unwrap_or_else(|| PageImage::new(true));
            if level + 1 == self.levels.len() {
                self.writer.finish(last.page());
                break;
            }
            self.write(level, last.page());
        }
        records
    }
}
