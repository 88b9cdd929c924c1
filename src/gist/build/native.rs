//! The tuples and the order of an index whose opclasses are all ours.

use std::cmp::Ordering;

use brisk_keys::{Bytes, Domain, Element};
use brisk_sort::Record;

use crate::build::Recipe;
use crate::opclass::Column;
use crate::pg::heap::Scanned;
use crate::pg::memory::Scratch;
use crate::pg::order::{Collation, SortSupport};
use crate::pg::relation::Index;
use crate::pg::tuple::{Tuple, TupleBuilder};

pub struct Native<'a> {
    pub index: &'a Index,
    pub columns: &'a [Column],
    /// For each column of collated text.
    collators: Vec<Option<SortSupport>>,
    /// Whether equal sort keys always mean equal columns.
    sorts_by_bytes: bool,
}

impl<'a> Native<'a> {
    pub fn new(index: &'a Index, columns: &'a [Column]) -> Self {
        let collator = |Column { domain, .. }: &Column| {
            let comparator = domain
                .comparator
                .filter(|_| matches!(domain.element, Element::Text | Element::PaddedText))?;
            Some(SortSupport::for_text(Collation(comparator.context.into())))
        };
        let sorts_by_bytes = columns.iter().all(|column| column.domain.element.width().is_some());
        Self { index, columns, collators: columns.iter().map(collator).collect(), sorts_by_bytes }
    }

    /// Appends the sort key of the columns from `first` on, as far as bytes can order them.
    #[inline(always)]
    pub fn write_sort_key<K: AsRef<[u8]>>(
        &self,
        out: &mut Bytes,
        first: usize,
        key: impl Fn(usize) -> Option<K>,
    ) {
        for (number, column) in self.columns.iter().enumerate().skip(first) {
            let Some(key) = key(number) else {
                out.push(Domain::NULL_CLASS);
                continue;
            };
            if let Some(unordered) = column.domain.write_sort_key(out, key.as_ref()) {
                let word = self.collators[number]
                    .as_ref()
                    .and_then(|collator| collator.abbreviate_text(unordered));
                return out.extend(word.into_iter().flat_map(u64::to_be_bytes));
            }
        }
    }

    /// Orders two tuples by some of their columns.
    pub fn compare(&self, a: Tuple, b: Tuple, mut columns: std::ops::Range<usize>) -> Ordering {
        let by_column = |number: usize| match (a.key(number), b.key(number)) {
            (Some(a), Some(b)) => self.columns[number].domain.order_keys(&a, &b),
            (a, b) => a.is_none().cmp(&b.is_none()),
        };
        columns
            .find_map(|number| Some(by_column(number)).filter(|order| order.is_ne()))
            .unwrap_or(Ordering::Equal)
    }
}

impl Recipe for Native<'_> {
    type Space = (Bytes, TupleBuilder);

    fn space(&self, _: &mut usize) -> Self::Space {
        Default::default()
    }

    #[inline]
    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        (key, tuple): &mut Self::Space,
        scratch: &mut Scratch,
        mut emit: impl FnMut(Record),
    ) {
        scratch.run(|| {
            Column::write_row(self.columns, row, tuple);
            tuple.finish(self.index, tid, Some(row));
            key.clear();
            self.write_sort_key(key, 0, |number| tuple.key(number));
        });
        emit(Record { key, payload: tuple.tuple().0 });
    }

    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        let unordered = if self.sorts_by_bytes { 0..0 } else { 0..self.columns.len() };
        self.compare(Tuple(a), Tuple(b), unordered)
            .then_with(|| Tuple(a).tid().cmp(&Tuple(b).tid()))
    }
}
