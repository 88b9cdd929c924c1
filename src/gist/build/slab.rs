//! Reorders runs of leaves whose ranges overlap.
//!
//! Leaves come sorted by the lower bound of the first range column. Where the ranges are long,
//! neighbouring leaves cover almost the same stretch, and a search must read them all. Such leaves
//! form a slab, within which that order is worth nothing; so the slab is sorted by the later
//! columns instead, or if there are none by the upper bound, which sets the long ranges apart.

use std::cmp::Ordering;

use brisk_keys::{Bytes, Domain, Family, Place, Point, Span, SpanSet};
use brisk_memory::BigVec;
use brisk_sort::Order;

use super::native::Native;
use super::slab_size;
use crate::gist::layout::Layout;
use crate::pg::OffsetNumber;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::page::CAPACITY;
use crate::pg::storage::page::{POINTER_BYTES, Page, PageImage};

/// A word that orders as a tuple does, except that it may tie, and the tuple's page and offset.
type Item = (u64, u16, OffsetNumber);

pub struct Slab<'a, L> {
    recipe: &'a Native<'a, L>,
    /// The first range column.
    column: usize,
    max_pages: usize,
    pages: Vec<PageImage>,
    /// The slab takes ranges that start up to this one point. Empty if it takes no more.
    reach: SpanSet,
}

impl<'a, L: Layout> Slab<'a, L> {
    /// `None` if no column is a range.
    pub fn new(recipe: &'a Native<L>, leaves: f64) -> Option<Self> {
        let column =
            recipe.columns.iter().position(|column| column.domain.family != Family::Scalar)?;
        let max_pages = slab_size::max_pages(leaves);
        Some(Self { recipe, column, max_pages, pages: Vec::new(), reach: SpanSet::default() })
    }

    fn domain(&self) -> &'a Domain {
        &self.recipe.columns[self.column].domain
    }

    #[inline]
    fn key<'t>(&self, tuple: Tuple<'t>) -> Option<L::Key<'t>> {
        self.recipe.layout.key(tuple, self.column)
    }

    fn is_last_column(&self) -> bool {
        self.column + 1 == self.recipe.columns.len()
    }

    pub fn add(&mut self, page: PageImage, full: &mut Vec<PageImage>) {
        if !self.takes(page.page()) {
            self.flush(full);
            self.set_reach(page.page());
        }
        self.pages.push(page);
    }

    /// Whether two tuples agree on the earlier columns and on the class of their ranges.
    fn are_alike(&self, a: Tuple, b: Tuple) -> bool {
        let class = |tuple: Tuple| {
            self.key(tuple).map(|key| self.domain().class(self.domain().key(&key).extent()))
        };
        self.recipe.compare_columns(a, b, 0..self.column).is_eq() && class(a) == class(b)
    }

    fn takes(&self, page: Page) -> bool {
        let (domain, last) = (self.domain(), last_tuple(page));
        let Some((reach, key)) = self.reach.hull().zip(self.key(last)) else { return false };
        self.pages.len() < self.max_pages
            && self.are_alike(self.pages[0].page().tuple(1), last)
            && domain
                .key(&key)
                .extent()
                .span
                .is_some_and(|span| domain.order(span.lo, reach.hi).is_le())
    }

    /// A slab reaches as far as the typical range on its first page. When the aim is to set long
    /// ranges apart, it reaches as far as the longest.
    fn set_reach(&mut self, first: Page) {
        self.reach.clear();
        if !self.are_alike(first.tuple(1), last_tuple(first)) {
            return;
        }
        let domain = self.domain();
        let keys: Vec<_> = first.tuples().filter_map(|tuple| self.key(tuple)).collect();
        let ends = keys.iter().filter_map(|key| Some(domain.key(key).extent().span?.hi));
        let order = |a: &Point, b: &Point| domain.order(*a, *b);
        let end = if self.is_last_column() {
            ends.max_by(order)
        } else {
            let mut ends: Vec<_> = ends.collect();
            (!ends.is_empty()).then(|| *ends.select_nth_unstable_by(keys.len() / 2, order).1)
        };
        end.into_iter().for_each(|end| self.reach.push(Span::point(end)));
    }

    pub fn flush(&mut self, full: &mut Vec<PageImage>) {
        if self.pages.len() < 2 {
            return full.append(&mut self.pages);
        }
        let pages = std::mem::take(&mut self.pages);
        let sorted = match self.is_last_column() {
            true => self.by_upper_bound(&pages),
            false => self.by_later_columns(&pages),
        };

        let share =
            pages.iter().map(|page| page.page().used()).sum::<usize>().div_ceil(pages.len());
        let mut page = PageImage::new(true);
        for tuple in sorted.iter().map(|item| tuple_of(&pages, item)) {
            let used = page.page().used();
            if used >= share || used + tuple.0.len() + POINTER_BYTES > CAPACITY {
                check_for_interrupts();
                full.push(std::mem::replace(&mut page, PageImage::new(true)));
            }
            page.push(tuple);
        }
        full.push(page);
    }

    fn by_upper_bound(&self, pages: &[PageImage]) -> BigVec<Item> {
        let domain = self.domain();
        let key = |tuple| self.key(tuple);
        let mut items = list(pages, |tuple| match end_of(domain, key(tuple).as_deref()) {
            Point { place: Place::Last, .. } => u64::MAX,
            _ if domain.comparator.is_some() => 0,
            Point { value, .. } => leading_word(value),
        });
        let compare = |a: &Item, b: &Item| {
            check_for_interrupts();
            let [a, b] = [a, b].map(|item| key(tuple_of(pages, item)));
            domain.order(end_of(domain, a.as_deref()), end_of(domain, b.as_deref()))
        };
        sort(&mut items, |a, b| compare(a, b).then(a.cmp(b)));
        items
    }

    fn by_later_columns(&self, pages: &[PageImage]) -> BigVec<Item> {
        let (later, mut key) = (self.column + 1..self.recipe.columns.len(), Bytes::new());
        let mut items = list(pages, |tuple| {
            key.clear();
            self.recipe.write_sort_key(tuple, later.start, size_of::<u64>(), &mut key);
            leading_word(&key)
        });
        let compare = |a: &Item, b: &Item| {
            check_for_interrupts();
            let [a, b] = [a, b].map(|item| tuple_of(pages, item));
            self.recipe.compare_columns(a, b, later.clone()).then_with(|| a.tid().cmp(&b.tid()))
        };
        sort(&mut items, compare);
        if self.recipe.is_guess() {
            items.sort_unstable_by(compare);
        }
        items
    }
}

fn list<'a>(pages: &'a [PageImage], mut word: impl FnMut(Tuple<'a>) -> u64) -> BigVec<Item> {
    let mut items = BigVec::with_capacity(pages.iter().map(|page| page.page().len()).sum());
    for (number, page) in (0..).zip(pages) {
        check_for_interrupts();
        let tuples = (1..).zip(page.page().tuples());
        items.extend(tuples.map(|(offset, tuple)| (word(tuple), number, offset)));
    }
    items
}

/// Sorts by the words, and where those tie by `compare`.
fn sort(items: &mut [Item], compare: impl Fn(&Item, &Item) -> Ordering) {
    items.sort_unstable();
    items.chunk_by_mut(|a, b| a.0 == b.0).for_each(|ties| ties.sort_unstable_by(&compare));
}

fn tuple_of<'a>(pages: &'a [PageImage], &(_, page, offset): &Item) -> Tuple<'a> {
    pages[usize::from(page)].page().tuple(offset)
}

fn end_of<'a>(domain: &'a Domain, key: Option<&'a [u8]>) -> Point<'a> {
    key.and_then(|key| domain.key(key).extent().span).unwrap_or(Span::ALL).hi
}

fn leading_word(bytes: &[u8]) -> u64 {
    let (mut word, length) = ([0; 8], bytes.len().min(8));
    word[..length].copy_from_slice(&bytes[..length]);
    u64::from_be_bytes(word)
}

fn last_tuple(page: Page<'_>) -> Tuple<'_> {
    page.tuples().next_back().expect("a packed page has a tuple")
}
