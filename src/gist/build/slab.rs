//! Reorders runs of leaves whose ranges overlap.
//!
//! Leaves come sorted by the lower bound of the first range column. Where the ranges are long,
//! neighbouring leaves cover almost the same stretch, and a search must read them all. Such leaves
//! form a slab, within which that order is worth nothing; so the slab is sorted by the later
//! columns instead, or if there are none by the upper bound, which sets the long ranges apart.

use brisk_keys::{Bytes, Domain, Family, Point, Span, SpanSet};
use brisk_sort::Order;

use super::native::Native;
use crate::pg::gist_page::CAPACITY;
use crate::pg::page::{POINTER_BYTES, Page, PageImage};
use crate::pg::session::check_for_interrupts;
use crate::pg::tuple::Tuple;

/// A slab has at most four times the square root of the number of leaves, within these limits:
/// even if all ranges overlap, their order keeps some say, and the slab fits in memory.
const MAX_PAGES: (usize, usize) = (64, 512);

pub struct Slab<'a> {
    layout: &'a Native<'a>,
    /// The first range column.
    column: usize,
    max_pages: usize,
    pages: Vec<PageImage>,
    /// The slab takes ranges that start up to this one point. Empty if it takes no more.
    reach: SpanSet,
}

impl<'a> Slab<'a> {
    /// `None` if no column is a range.
    pub fn new(layout: &'a Native, leaves: f64) -> Option<Self> {
        let column =
            layout.columns.iter().position(|column| column.domain.family != Family::Scalar)?;
        let max_pages = ((4.0 * leaves.sqrt()) as usize).clamp(MAX_PAGES.0, MAX_PAGES.1);
        Some(Self { layout, column, max_pages, pages: Vec::new(), reach: SpanSet::default() })
    }

    fn domain(&self) -> &'a Domain {
        &self.layout.columns[self.column].domain
    }

    fn is_last_column(&self) -> bool {
        self.column + 1 == self.layout.columns.len()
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
            tuple.key(self.column).map(|key| self.domain().class(self.domain().key(&key).extent()))
        };
        self.layout.compare_columns(a, b, 0..self.column).is_eq() && class(a) == class(b)
    }

    fn takes(&self, page: Page) -> bool {
        let (domain, last) = (self.domain(), last_tuple(page));
        let Some((reach, key)) = self.reach.hull().zip(last.key(self.column)) else { return false };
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
        let keys: Vec<_> = first.tuples().filter_map(|tuple| tuple.key(self.column)).collect();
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
        let tuples = pages.iter().flat_map(|page| page.page().tuples());
        let sorted = if self.is_last_column() {
            self.by_upper_bound(tuples)
        } else {
            self.by_later_columns(tuples)
        };

        let share =
            pages.iter().map(|page| page.page().used()).sum::<usize>().div_ceil(pages.len());
        let mut page = PageImage::new(true);
        for tuple in sorted {
            let used = page.page().used();
            if used >= share || used + tuple.0.len() + POINTER_BYTES > CAPACITY {
                full.push(std::mem::replace(&mut page, PageImage::new(true)));
            }
            page.push(tuple);
        }
        full.push(page);
    }

    fn by_upper_bound<'t>(&self, tuples: impl Iterator<Item = Tuple<'t>>) -> Vec<Tuple<'t>> {
        let domain = self.domain();
        let keyed: Vec<_> = tuples.map(|tuple| (tuple.key(self.column), tuple)).collect();
        let span = |key| domain.key(key).extent().span;
        let mut ends: Vec<_> = keyed
            .iter()
            .map(|(key, tuple)| (key.as_deref().and_then(span).unwrap_or(Span::ALL).hi, *tuple))
            .collect();
        check_for_interrupts();
        ends.sort_by(|a, b| domain.order(a.0, b.0));
        ends.into_iter().map(|(_, tuple)| tuple).collect()
    }

    fn by_later_columns<'t>(&self, tuples: impl Iterator<Item = Tuple<'t>>) -> Vec<Tuple<'t>> {
        let (later, mut key) = (self.column + 1..self.layout.columns.len(), Bytes::new());
        let with_word = |tuple: Tuple<'t>| {
            key.clear();
            self.layout.write_sort_key(tuple, later.start, size_of::<u64>(), &mut key);
            key.extend([0; 8]);
            (u64::from_be_bytes(*key.first_chunk().expect("padded")), tuple)
        };
        let mut words: Vec<_> = tuples.map(with_word).collect();
        let compare = |a: Tuple, b: Tuple| {
            check_for_interrupts();
            self.layout.compare_columns(a, b, later.clone()).then_with(|| a.tid().cmp(&b.tid()))
        };
        words.sort_by(|a, b| a.0.cmp(&b.0).then_with(|| compare(a.1, b.1)));
        if self.layout.is_guess() {
            words.sort_by(|a, b| compare(a.1, b.1));
        }
        words.into_iter().map(|(_, tuple)| tuple).collect()
    }
}

fn last_tuple(page: Page<'_>) -> Tuple<'_> {
    page.tuples().next_back().expect("a packed page has a tuple")
}
