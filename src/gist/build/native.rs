//! The tuples and the order of an index whose opclasses are all ours.

use std::cmp::Ordering;

use brisk_keys::{Bytes, Domain, Element, Family};
use brisk_sort::{Order, Record};

use super::limited::Measured;
use super::slab_size;
use crate::build::{Recipe, Sorter};
use crate::opclass::{Column, Text};
use crate::pg::data::memory::Scratch;
use crate::pg::data::order::Collation;
use crate::pg::data::tid::TID_BYTES;
use crate::pg::data::tuple::Tuple;
use crate::pg::gist::tuple::TupleBuilder;
use crate::pg::relation::index::Index;
use crate::pg::storage::source::Scanned;

pub struct Native<'a> {
    pub index: &'a Index,
    pub columns: &'a [Column],
    /// For each column of collated text.
    texts: Vec<Option<Text>>,
}

impl<'a> Native<'a> {
    pub fn new(index: &'a Index, columns: &'a [Column]) -> Self {
        let text = |Column { domain, .. }: &Column| {
            let comparator = domain
                .comparator
                .filter(|_| matches!(domain.element, Element::Text | Element::PaddedText))?;
            Some(Text::new(Collation(comparator.context.into())))
        };
        Self { index, columns, texts: columns.iter().map(text).collect() }
    }

    /// Appends the sort key of the columns from `first` on, as far as bytes can order them, and then the TID.
    #[inline(always)]
    pub fn write_sort_key(&self, tuple: Tuple, first: usize, limit: usize, out: &mut Bytes) {
        for (number, column) in self.columns.iter().enumerate().skip(first) {
            let Some(key) = tuple.key(number) else {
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
        let by_column = |number: usize| match (a.key(number), b.key(number)) {
            (Some(a), Some(b)) => self.columns[number].domain.order_keys(&a, &b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        columns
            .find_map(|number| Some(by_column(number)).filter(|order| order.is_ne()))
            .unwrap_or(Ordering::Equal)
    }
}

impl Order for Native<'_> {
    #[inline(always)]
    fn write_key(&self, tuple: Record, limit: usize, key: &mut Bytes) {
        self.write_sort_key(Tuple(tuple.bytes()), 0, limit, key);
    }

    #[inline]
    fn compare(&self, a: Record, b: Record) -> Ordering {
        let (a, b) = (Tuple(a.bytes()), Tuple(b.bytes()));
        self.compare_columns(a, b, 0..self.columns.len()).then_with(|| a.tid().cmp(&b.tid()))
    }

    fn is_guess(&self) -> bool {
        self.texts.iter().any(Option::is_some)
    }

    #[inline]
    fn learn(&self, tuples: usize) -> bool {
        self.texts.iter().flatten().fold(false, |any, text| any | text.learn(tuples))
    }
}

impl Recipe for Native<'_> {
    type Space = TupleBuilder;

    fn space(&self, memory: &mut usize) -> TupleBuilder {
        if self.columns.iter().any(|column| column.domain.family != Family::Scalar) {
            *memory -= slab_size::share_of(*memory);
        }
        TupleBuilder::default()
    }

    #[inline]
    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        tuple: &mut TupleBuilder,
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        scratch.run(|| {
            Column::write_row(self.columns, row, tuple);
            tuple.finish(self.index, tid, Some(row));
        });
        sorter.push(self, tuple.tuple().0);
    }
}

impl Measured for Native<'_> {
    fn last_length(tuple: &TupleBuilder) -> usize {
        tuple.tuple().0.len()
    }
}
