//! The sorted build of an index with other opclasses, all of which have sort support.
//!
//! Their order is one of nearness, such as a curve through the plane, and pages cut from it at
//! fixed lengths would overlap badly. So a few pages' worth at a time go to the opclasses' own split.

use std::cell::RefCell;
use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_sort::{Order, Record};

use super::limited::Measured;
use super::tree::Level;
use crate::build::{Recipe, Sorter};
use crate::pg::core_gist::{CoreGist, TupleOrder};
use crate::pg::gist_page::CAPACITY;
use crate::pg::heap::Scanned;
use crate::pg::memory::Scratch;
use crate::pg::page::{POINTER_BYTES, Page, PageImage};
use crate::pg::relation::Index;
use crate::pg::tuple::{Tid, Tuple};

const PAGES_PER_SPLIT: usize = 4;

pub struct Foreign<'a> {
    core: CoreGist,
    order: TupleOrder<'a>,
    scratch: RefCell<Scratch>,
}

impl<'a> Foreign<'a> {
    pub fn new(index: &'a Index) -> Option<Self> {
        Some(Self {
            order: TupleOrder::new(index)?,
            core: CoreGist::new(index),
            scratch: Scratch::new().into(),
        })
    }
}

impl Recipe for Foreign<'_> {
    /// The length of the last tuple.
    type Space = usize;

    fn space(&self, _: &mut usize) -> usize {
        0
    }

    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        length: &mut usize,
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        let Tuple(tuple) = scratch.run(|| self.core.leaf_tuple(row, tid));
        *length = tuple.len();
        sorter.push(self, tuple);
    }
}

impl Measured for Foreign<'_> {
    fn last_length(length: &usize) -> usize {
        *length
    }
}

impl Order for Foreign<'_> {
    fn write_key(&self, tuple: Record, _: usize, key: &mut Bytes) {
        let word = self.scratch.borrow_mut().run(|| self.order.abbreviate(Tuple(tuple.bytes())));
        key.extend_from_slice(&word.to_be_bytes());
    }

    fn compare(&self, a: Record, b: Record) -> Ordering {
        let (a, b) = (Tuple(a.bytes()), Tuple(b.bytes()));
        self.order.compare(a, b).then_with(|| a.tid().cmp(&b.tid()))
    }
}

pub struct Divider<'a> {
    layout: &'a Foreign<'a>,
    fill: usize,
    is_leaf: bool,
    waiting: Vec<PageImage>,
    scratch: Scratch,
}

impl<'a> Divider<'a> {
    pub fn new(layout: &'a Foreign, fill: usize, is_leaf: bool) -> Self {
        Self { layout, fill, is_leaf, waiting: Vec::new(), scratch: Scratch::new() }
    }
}

impl Level for Divider<'_> {
    fn add(&mut self, tuple: Tuple, full: &mut Vec<PageImage>) {
        let has_room = |page: Page| {
            let limit = if page.len() < 2 { CAPACITY } else { self.fill };
            page.used() + tuple.0.len() + POINTER_BYTES <= limit
        };
        if !self.waiting.last().is_some_and(|last| has_room(last.page())) {
            if self.waiting.len() == PAGES_PER_SPLIT {
                self.finish(full);
            }
            self.waiting.push(PageImage::new(self.is_leaf));
        }
        self.waiting.last_mut().expect("a page has room").push(tuple);
    }

    fn finish(&mut self, full: &mut Vec<PageImage>) {
        if self.waiting.len() > 1 {
            let tuples = self.waiting.iter().flat_map(|page| page.page().tuples());
            self.waiting = self.scratch.run(|| self.layout.core.divide(tuples, self.is_leaf));
        }
        full.append(&mut self.waiting);
    }

    fn downlink(&mut self, page: Page, tid: Tid) -> Vec<u8> {
        self.scratch.run(|| self.layout.core.downlink(page, tid).0.to_vec())
    }

    fn above(&self) -> Self {
        Self::new(self.layout, self.fill, false)
    }
}
