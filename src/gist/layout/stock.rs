//! A `gist` index whose opclasses are btree_gist's, or core's for ranges. Their own functions write every
//! tuple, so the index holds nothing that they would not have put there.

use std::cell::Cell;

use brisk_keys::choose::Gauge;
use brisk_keys::{Bytes, Extent, Family, Query, Verdict, Window, Words};
use smallvec::SmallVec;

use super::{Layout, Tools};
use crate::gist::sieve::Sieve;
use crate::opclass::{Column, Columns, Format, Storing};
use crate::pg::OffsetNumber;
use crate::pg::data::layout::KeyLayout;
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::ScanKey;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::{Page, Pointer};

/// A downlink holds two whole texts of each column, from any rows. The columns share this many bytes of a
/// leaf tuple equally, so that a page holds several downlinks.
const LONGEST_TEXTS: usize = 1200;

pub struct Stock {
    columns: Columns,
    storings: SmallVec<[Storing; 4]>,
}

impl Stock {
    #[inline]
    pub fn of_index(index: &Index) -> Option<Self> {
        Storing::all_of_index(index).map(|(columns, storings)| Self { columns, storings })
    }

    #[inline]
    pub fn reads(index: &Index) -> bool {
        Storing::is_known_for(index)
    }

    #[inline(always)]
    fn stored<'a>(&self, tuple: Tuple<'a>, column: usize) -> Option<&'a [u8]> {
        KeyLayout::last_of(self.storings[..=column].iter().map(|it| it.place), tuple)
    }

    #[inline(never)]
    fn words(&self, tuple: Tuple, column: usize) -> Option<Words> {
        let element = self.columns[column].domain.element;
        self.storings[column].format.words(element, self.stored(tuple, column)?)
    }

    /// The same, where empty ranges below a downlink do not matter.
    #[inline(always)]
    fn bounds(&self, page: Page, pointer: Pointer, column: usize) -> Option<Words> {
        let usual = self.storings[column].spot.and_then(|spot| spot.words(page, pointer));
        usual.or_else(|| self.words(page.tuple_at(pointer), column))
    }

    /// Hands `keep` the tuples that may touch the window.
    #[inline(never)]
    fn narrow(
        &self,
        page: Page,
        &(column, window): &(usize, Window),
        tuples: impl Iterator<Item = (OffsetNumber, Pointer)>,
        mut keep: impl FnMut(OffsetNumber),
    ) {
        let passes =
            |at| self.words(page.tuple(at), column).is_none_or(|it| window.passes_words(it));
        match self.storings[column].spot.filter(|_| !window.passes_empties()) {
            None => tuples.map(|it| it.0).filter(|&at| passes(at)).for_each(keep),
            Some(spot) => spot.sift(page, &window, tuples, |at, is_usual| {
                if is_usual || passes(at) {
                    keep(at);
                }
            }),
        }
    }

    #[inline]
    fn retain_by<'w>(
        &self,
        windows: impl Iterator<Item = &'w (usize, Window)>,
        page: Page,
        passed: &mut Vec<OffsetNumber>,
    ) {
        for window in windows {
            let (places, mut kept) = (Cell::from_mut(&mut passed[..]).as_slice_of_cells(), 0);
            let tuples = places.iter().map(|at| (at.get(), page.pointer(at.get())));
            self.narrow(page, window, tuples, |at| {
                places[kept].set(at);
                kept += 1;
            });
            passed.truncate(kept);
        }
    }

    /// The columns of text.
    #[inline]
    fn texts(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&column| self.storings[column].format == Format::Texts)
    }

    /// Whether the column's keys are only the hulls of its values.
    #[inline]
    fn is_lossy(&self, column: usize) -> bool {
        self.columns[column].domain.family == Family::Multirange
    }

    /// Adds the offsets of a few tuples whose keys in this column have the same hull as all on the page.
    fn find_extremes(&self, page: Page, column: usize, found: &mut Vec<OffsetNumber>) {
        let domain = &self.columns[column].domain;
        let mut offsets = Vec::from_iter(1..=page.len() as OffsetNumber);
        // Words leave few that have to be compared in full.
        let words = Vec::from_iter(page.pointers().map(|pointer| match page.is_leaf() {
            true => self.bounds(page, pointer, column),
            false => self.words(page.tuple_at(pointer), column),
        }));
        if self.storings[column].format != Format::Texts && domain.comparator.is_none() {
            let all = || words.iter().flatten();
            let (lo, hi) = (all().map(|it| it.lo).min(), all().map(|it| it.hi).max());
            let is_extreme = |it: Words| it.has_empty || Some(it.lo) == lo || Some(it.hi) == hi;
            offsets.retain(|&at| words[usize::from(at) - 1].is_some_and(is_extreme));
        }
        let keys = offsets.iter().filter_map(|&at| Some((at, self.key(page.tuple(at), column)?)));
        let keys = Vec::from_iter(keys);
        let extents = || keys.iter().map(|(at, key)| (*at, domain.key(key).extent()));
        let spans = || extents().filter_map(|(at, Extent { span, .. })| Some((at, span?)));
        found.extend(extents().find(|(_, extent)| extent.has_empty).map(|it| it.0));
        found.extend(spans().min_by(|a, b| domain.order(a.1.lo, b.1.lo)).map(|it| it.0));
        found.extend(spans().max_by(|a, b| domain.order(a.1.hi, b.1.hi)).map(|it| it.0));
    }
}

impl Layout for Stock {
    type Key<'a> = Bytes;

    const SPLITS_BY_PENALTY: bool = true;
    /// Core's splits do so too, and its search takes long over each page.
    const KEEPS_VALUES_WHOLE: bool = true;
    /// Core's search calls a function for each downlink, and ten calls take longer than another page does.
    const MOST_FANOUT: usize = 100;

    #[inline(always)]
    fn columns(&self) -> &[Column] {
        &self.columns
    }

    #[inline]
    fn key(&self, tuple: Tuple, column: usize) -> Option<Bytes> {
        let (stored, mut key) = (self.stored(tuple, column)?, Some(Bytes::new()));
        if let Some(key) = &mut key {
            self.storings[column].format.write_key(&self.columns[column], stored, key);
        }
        key
    }

    #[inline]
    fn with_extent<T>(
        &self,
        tuple: Tuple,
        column: usize,
        read: impl FnOnce(Option<Extent>) -> T,
    ) -> T {
        let (format, element) = (self.storings[column].format, self.columns[column].domain.element);
        match self.stored(tuple, column) {
            Some(stored) => format.with_extent(element, stored, |extent| read(Some(extent))),
            None => read(None),
        }
    }

    fn sift(&self, sieve: &Sieve, page: Page, passed: &mut Vec<OffsetNumber>) {
        passed.clear();
        let mut windows = sieve.windows().iter().filter(|it| it.1.is_packed());
        let tuples = page.pointers().enumerate().map(|(at, it)| (at as OffsetNumber + 1, it));
        match windows.next() {
            Some(first @ (column, window)) => {
                let spot = self.storings[*column].spot;
                if spot.and_then(|spot| spot.sift_alike(page, window, passed)).is_none() {
                    passed.clear();
                    self.narrow(page, first, tuples, |at| passed.push(at));
                }
            }
            None => passed.extend(tuples.map(|it| it.0)),
        }
        self.retain_by(windows, page, passed);
    }

    #[inline]
    fn retain(&self, sieve: &Sieve, page: Page, passed: &mut Vec<OffsetNumber>) {
        self.retain_by(sieve.windows().iter().filter(|it| it.1.is_packed()), page, passed);
    }

    #[inline(always)]
    fn first_words(&self, _: &Gauge, page: Page, pointer: Pointer) -> Option<Words> {
        self.bounds(page, pointer, 0)
    }

    /// The stock method takes no lists, so there is one operand.
    #[inline]
    fn query<'a>(&self, key: &ScanKey, mut operands: impl Iterator<Item = Value<'a>>) -> Query {
        let (number, operand_type) = (key.column(), key.operand_type());
        let (column, strategy) =
            (&self.columns[number], self.storings[number].format.strategy(key.strategy()));
        let operand = operands.next().filter(|_| !key.is_list()).expect("one operand");
        match self.is_lossy(number) {
            true => column.query_of_hulls(strategy, operand_type, operand),
            false => column.query(strategy, operand_type, [operand].into_iter()),
        }
    }

    #[inline]
    fn test(&self, tuple: Tuple, column: usize, query: &Query) -> Verdict {
        let domain = &self.columns[column].domain;
        let by_extent = self.with_extent(tuple, column, |extent| {
            extent.map_or(Some(Verdict::No), |extent| query.test_extent(domain, extent))
        });
        let by_key = || Some(query.test(domain, domain.key(&self.key(tuple, column)?)));
        let verdict = by_extent.or_else(by_key).unwrap_or(Verdict::No);
        if self.is_lossy(column) { verdict.min(Verdict::Maybe) } else { verdict }
    }

    #[inline(always)]
    fn has_values(&self, _: Tuple) -> bool {
        true
    }

    /// The planner asks for no column that is lossy.
    #[inline]
    fn value<'m>(&self, tuple: Tuple, column: usize, memory: Memory<'m>) -> Option<Value<'m>> {
        let key = self.key(tuple, column).filter(|_| !self.is_lossy(column))?;
        Some(self.columns[column].read_value(&key, memory))
    }

    #[inline]
    fn leaf<'m>(&self, tools: Tools<'_, 'm>, row: Row, tid: Tid) -> Tuple<'m> {
        tools.core.leaf_tuple(row, tid, tools.memory)
    }

    fn downlink<'m>(&self, tools: Tools<'_, 'm>, page: Page, tid: Tid) -> Tuple<'m> {
        // The first is there in case all keys are NULL.
        let mut extremes = vec![1];
        (0..self.columns.len()).for_each(|column| self.find_extremes(page, column, &mut extremes));
        extremes.sort_unstable();
        extremes.dedup();
        tools.core.downlink(extremes.into_iter().map(|at| page.tuple(at)), tid, tools.memory)
    }

    fn widened<'m>(&self, tools: Tools<'_, 'm>, downlink: Tuple, leaf: Tuple) -> Option<Tuple<'m>> {
        tools.core.widened(downlink, leaf, tools.memory)
    }

    #[inline]
    fn is_oversized(&self, tuple: Tuple) -> bool {
        let mut stored = self.texts().filter_map(|column| self.stored(tuple, column));
        stored.any(|stored| Tuple::payload(stored).len() * self.texts().count() > LONGEST_TEXTS)
    }

    fn may_be_oversized(&self) -> bool {
        self.texts().next().is_some()
    }
}
