//! The sorted build of an index with other opclasses, all of which have sort support.
//!
//! Their order is one of nearness, such as a curve through the plane, and pages cut from it at
//! fixed lengths would overlap badly. So a few pages' worth at a time go to the opclasses' own split.

use std::cell::RefCell;
use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_sort::{Order, Record};

use crate::build::{Level, Recipe, Sorter};
use crate::pg::BlockNumber;
use crate::pg::data::memory::Scratch;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::gist::calls::{CoreGist, TupleOrder};
use crate::pg::gist::page::CAPACITY;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::{POINTER_BYTES, Page, PageImage};
use crate::pg::storage::source::Scanned;

const PAGES_PER_SPLIT: usize = 4;

pub struct Foreign<'a> {
    core: CoreGist<'a>,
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
    type Space = ();

    fn space(&self, _: &mut usize) {}

    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        (): &mut (),
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        let Tuple(tuple) = scratch.lend(|memory| self.core.leaf_tuple(row, tid, memory));
        sorter.push(self, tuple);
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
    type Image = PageImage;
    const LINK: Option<fn(&mut PageImage, BlockNumber)> = None;

    fn page(image: &PageImage) -> Page<'_> {
        image.page()
    }

    fn add(&mut self, item: &[u8], full: &mut Vec<PageImage>) {
        let tuple = Tuple(item);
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

    fn downlink(&mut self, image: &PageImage, block: BlockNumber) -> Vec<u8> {
        let (page, tid) = (image.page(), Tid::downlink(block));
        self.scratch.lend(|memory| self.layout.core.downlink(page.tuples(), tid, memory).0.to_vec())
    }

    fn above(&self) -> Self {
        Self::new(self.layout, self.fill, false)
    }
}
