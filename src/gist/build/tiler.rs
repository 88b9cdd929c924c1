//! Fills pages from a stream of rectangles along a curve.
//!
//! Pages cut from it at fixed lengths would have ragged outlines. So the curve only gathers a neighbourhood,
//! which is then divided into tiles.

use brisk_memory::BigVec;

use super::packer::even_fanout;
use super::plane::Plane;
use super::{slab_size, tiles};
use crate::build::{Level, Totals};
use crate::pg::data::memory::Scratch;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::page::CAPACITY;
use crate::pg::storage::page::{POINTER_BYTES, Page, PageImage};
use crate::pg::{BlockNumber, OffsetNumber};

/// With the page and the offset at which its tuple waits.
type Item = tiles::Item<(u16, OffsetNumber)>;

pub struct Tiler<'a> {
    plane: &'a Plane<'a>,
    fill: usize,
    is_leaf: bool,
    /// About how many leaves the tree has.
    leaves: f64,
    /// How many pages make a neighbourhood.
    most_pages: usize,
    /// Whether the level has several pages.
    is_divided: bool,
    waiting: Vec<PageImage>,
    items: BigVec<Item>,
    scratch: Scratch,
}

impl<'a> Tiler<'a> {
    pub fn for_leaves(plane: &'a Plane, fill: usize, Totals { sorted, .. }: &Totals) -> Self {
        let bytes = sorted.bytes as f64 + (sorted.records as usize * POINTER_BYTES) as f64;
        Self::new(plane, fill, true, bytes / fill as f64)
    }

    fn new(plane: &'a Plane, fill: usize, is_leaf: bool, leaves: f64) -> Self {
        // The levels above take a small part of the memory.
        let most_pages = slab_size::max_pages(if is_leaf { f64::MAX } else { 0.0 });
        let (waiting, items) = Default::default();
        Self {
            plane,
            fill,
            is_leaf,
            leaves,
            most_pages,
            is_divided: false,
            waiting,
            items,
            scratch: Scratch::new(),
        }
    }

    #[inline]
    fn tuple(&self, &Item { name: (page, offset), .. }: &Item) -> Tuple<'_> {
        self.waiting[usize::from(page)].page().tuple(offset)
    }

    /// Two tuples go on a page whatever the fillfactor, or the tree would never narrow.
    fn pages_for(&self, items: &[Item]) -> usize {
        let bytes: usize = items.iter().map(|it| self.tuple(it).0.len() + POINTER_BYTES).sum();
        let most = (self.fill * items.len() / bytes).max(2);
        let even = even_fanout(self.leaves, most).filter(|_| !self.is_leaf && self.is_divided);
        items.len().div_ceil(even.map_or(most, |even| even.min(most)))
    }

    fn tile(&self, mut items: BigVec<Item>, full: &mut Vec<PageImage>) {
        let mut may_set_aside = true;
        let has_aspect = self.plane.may_mix_units && !items.is_empty();
        let aspect = if has_aspect { tiles::aspect(&items) } else { 1.0 };
        while !items.is_empty() {
            let (pages, mut large) = (self.pages_for(&items), BigVec::new());
            tiles::divide(&mut items, pages, aspect, may_set_aside, |kept, aside| {
                self.write(kept, full);
                large.extend_from_slice(aside);
            });
            may_set_aside = large.len() <= items.len() / 2;
            items = large;
        }
    }

    /// A search returns a page's rows in this order, which is that of the table.
    fn write(&self, items: &[Item], full: &mut Vec<PageImage>) {
        check_for_interrupts();
        let mut tuples =
            Vec::from_iter(items.iter().map(|it| self.tuple(it)).map(|it| (it.tid(), it)));
        tuples.sort_unstable_by_key(|it| it.0);
        let mut page = PageImage::new(self.is_leaf);
        for (_, tuple) in tuples {
            if page.page().used() + tuple.0.len() + POINTER_BYTES > CAPACITY {
                full.push(std::mem::replace(&mut page, PageImage::new(self.is_leaf)));
            }
            page.push(tuple);
        }
        full.extend((!items.is_empty()).then_some(page));
    }
}

impl Level for Tiler<'_> {
    type Image = PageImage;
    const LINK: Option<fn(&mut PageImage, BlockNumber)> = None;

    fn page(image: &PageImage) -> Page<'_> {
        image.page()
    }

    fn add(&mut self, item: &[u8], full: &mut Vec<PageImage>) {
        let (tuple, bytes) = (Tuple(item), item.len() + POINTER_BYTES);
        if self.waiting.last().is_none_or(|last| last.page().used() + bytes > self.fill) {
            if self.waiting.len() == self.most_pages {
                self.finish(full);
            }
            self.waiting.push(PageImage::new(self.is_leaf));
        }
        let page = self.waiting.len() - 1;
        self.waiting[page].push(tuple);
        let place = (page as u16, self.waiting[page].page().len() as OffsetNumber);
        self.items.push(Item::new(self.plane.rectangle(tuple), place));
    }

    fn finish(&mut self, full: &mut Vec<PageImage>) {
        // A level of one page is the root, and must stay that.
        self.is_divided |= self.waiting.len() > 1;
        let mut items = std::mem::take(&mut self.items);
        for remoteness in [2, 1].into_iter().filter(|_| self.is_divided) {
            let is_apart = |item: &Item| item.remoteness() == remoteness;
            self.tile(items.iter().copied().filter(is_apart).collect(), full);
            items.retain(|item| !is_apart(item));
        }
        self.tile(items, full);
        self.waiting.clear();
    }

    fn downlink(&mut self, image: &PageImage, block: BlockNumber) -> Vec<u8> {
        let (tuples, tid) = (image.page().tuples(), Tid::downlink(block));
        self.scratch.lend(|memory| self.plane.core.downlink(tuples, tid, memory).0.to_vec())
    }

    fn above(&self) -> Self {
        Self::new(self.plane, self.fill, false, self.leaves)
    }
}
