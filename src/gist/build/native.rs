//! The tuples and the order of an index all of whose keys we can read.

use std::cmp::Ordering;

use brisk_keys::{Bytes, Domain, Element, Family};
use brisk_sort::{Order, Record};

use super::slab_size;
use crate::build::{Recipe, Sorter};
use crate::gist::layout::{Layout, Tools};
use crate::opclass::{Column, Text};
use crate::pg::data::memory::Scratch;
use crate::pg::data::order::Collation;
use crate::pg::data::tid::TID_BYTES;
use crate::pg::data::tuple::Tuple;
use crate::pg::gist::calls::{CoreGist, TupleOrder};
use crate::pg::gist::tuple::TupleBuilder;
use crate::pg::relation::index::Index;
use crate::pg::storage::source::Scanned;

/// Starts the sort key of a tuple that is oversized, which comes after all others.
const OVERSIZED: u8 = u8::MAX;

pub struct Native<'a, L> {
    pub layout: &'a L,
    pub core: CoreGist<'a>,
    pub columns: &'a [Column],
    /// Whether an oversized tuple ends the build. It does where core would sort: inserts of such tuples
    /// fail at random, where a sorted build of core's succeeds.
    pub may_give_up: bool,
    /// For each column of collated text.
    texts: Vec<Option<Text>>,
}

impl<'a, L: Layout> Native<'a, L> {
    pub fn new(index: &'a Index, layout: &'a L) -> Self {
        let (core, columns) = (CoreGist::new(index), layout.columns());
        let text = |Column { domain, .. }: &Column| {
            let comparator = domain
                .comparator
                .filter(|_| matches!(domain.element, Element::Text | Element::PaddedText))?;
            Some(Text::new(Collation(comparator.context.into())))
        };
        let may_give_up = layout.may_be_oversized() && TupleOrder::new(index).is_some();
        Self { layout, core, columns, may_give_up, texts: columns.iter().map(text).collect() }
    }

    /// Appends the sort key of the columns from `first` on, as far as bytes can order them, and then the TID.
    #[inline(always)]
    pub fn write_sort_key(&self, tuple: Tuple, first: usize, limit: usize, out: &mut Bytes) {
        for (number, column) in self.columns.iter().enumerate().skip(first) {
            let Some(key) = self.layout.key(tuple, number) else {
                out.push(Domain::NULL_CLASS);
                continue;
            };
            match (column.domain.write_sort_key(out, &key), &self.texts[number]) {
                (None, _) => {}
                (Some(unordered), Some(text)) => text.write(unordered, limit, out),
                (Some(_), None) => return,
            }
        }
        // Like a class, this is below the byte that follows an escaped zero.
        out.push(0);
        out.extend_from_word((tuple.tid().0 << 16).to_be_bytes(), TID_BYTES);
    }

    /// Orders two tuples by some of their columns.
    pub fn compare_columns(
        &self,
        a: Tuple,
        b: Tuple,
        mut columns: std::ops::Range<usize>,
    ) -> Ordering {
        let by_column =
            |number: usize| match (self.layout.key(a, number), self.layout.key(b, number)) {
                (Some(a), Some(b)) => self.columns[number].domain.order_keys(&a, &b),
                (a, b) => a.is_none().cmp(&b.is_none()),
            };
        columns
            .find_map(|number| Some(by_column(number)).filter(|order| order.is_ne()))
            .unwrap_or(Ordering::Equal)
    }
}

impl<L: Layout> Order for Native<'_, L> {
    #[inline(always)]
    fn write_key(&self, tuple: Record, limit: usize, key: &mut Bytes) {
        match self.layout.is_oversized(Tuple(tuple.bytes())) {
            true => key.push(OVERSIZED),
            false => self.write_sort_key(Tuple(tuple.bytes()), 0, limit, key),
        }
    }

    #[inline]
    fn compare(&self, a: Record, b: Record) -> Ordering {
        let (a, b) = (Tuple(a.bytes()), Tuple(b.bytes()));
        let order = match [a, b].map(|tuple| self.layout.is_oversized(tuple)) {
            [false, false] => self.compare_columns(a, b, 0..self.columns.len()),
            [a, b] => a.cmp(&b),
        };
        order.then_with(|| a.tid().cmp(&b.tid()))
    }

    fn is_guess(&self) -> bool {
        self.texts.iter().any(Option::is_some)
    }

    #[inline]
    fn learn(&self, tuples: usize) -> bool {
        self.texts.iter().flatten().fold(false, |any, text| any | text.learn(tuples))
    }
}

impl<L: Layout> Recipe for Native<'_, L> {
    /// With whether it has given up.
    type Space = (TupleBuilder, bool);

    fn space(&self, memory: &mut usize) -> Self::Space {
        if self.columns.iter().any(|column| column.domain.family != Family::Scalar) {
            *memory -= slab_size::share_of(*memory);
        }
        Default::default()
    }

    #[inline]
    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        (builder, has_given_up): &mut Self::Space,
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        if !*has_given_up {
            let core = &self.core;
            let tuple =
                scratch.lend(|memory| self.layout.leaf(Tools { core, builder, memory }, row, tid));
            *has_given_up = self.may_give_up && self.layout.is_oversized(tuple);
            sorter.push(self, tuple.0);
        }
    }

    fn has_given_up(&self, space: &Self::Space) -> bool {
        space.1
    }
}
