//! The order of a B-tree's leaf tuples: its comparators, and bytes that order as they do.
//!
//! A key has each column's bytes and then the TID. It ends early at a column whose comparator we do
//! not know, with the class's own abbreviation if there is one. Ties there go to the comparators.

mod column;
mod short;

use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_sort::{Record, ShortKey};

use self::column::Column;
use self::short::ShortKeys;
use crate::opclass::SortColumn;
use crate::pg::btree::insert::ColumnOrder;
use crate::pg::data::layout::{Columns, KeyLayout, Stored};
use crate::pg::data::tid::TID_BYTES;
use crate::pg::data::tuple::Tuple;
use crate::pg::relation::index::Index;

/// Lives in the current memory context.
pub struct Order {
    columns: Vec<Column>,
    short_keys: Option<ShortKeys>,
    needs_confirming: bool,
    ever_learns: bool,
}

impl Order {
    /// For a build, whose order is the comparators' own.
    pub fn exact(index: &Index) -> Self {
        Self::new(index, sort_columns(index).collect(), true)
    }

    /// For a batch, which needs only that neighbours come together, and so takes a guess as it is.
    /// `None` unless we know each column's comparator.
    pub fn rough(index: &Index) -> Option<Self> {
        let columns = sort_columns(index).map(|column| column.map(Some));
        Some(Self::new(index, columns.collect::<Option<_>>()?, false))
    }

    fn new(index: &Index, columns: Vec<Option<SortColumn>>, is_exact: bool) -> Self {
        let known = || columns.iter().flatten();
        let needs_confirming = is_exact && known().any(SortColumn::is_guess);
        let ever_learns = known().any(SortColumn::ever_learns);
        let columns = columns.into_iter().zip(KeyLayout::of_index(index)).enumerate();
        let columns = Vec::from_iter(columns.map(|(at, it)| Column::new(index, at, it, is_exact)));
        Self { short_keys: ShortKeys::new(&columns), columns, needs_confirming, ever_learns }
    }

    /// See [`SortColumn::trim`].
    pub fn trim(&self) {
        self.columns.iter().filter_map(|column| column.bytes.as_ref()).for_each(SortColumn::trim);
    }

    pub fn first_column(&self) -> &Column {
        &self.columns[0]
    }

    /// Whether two tuples' key columns are all NULL or pass `test`, pair by pair.
    #[inline(always)]
    fn all_pairs(
        &self,
        a: Record,
        b: Record,
        test: impl Fn(&Column, Stored, Stored) -> bool,
    ) -> bool {
        let (mut a, mut b) = (Columns::of(a), Columns::of(b));
        for column in &self.columns {
            match (a.next(column.layout), b.next(column.layout)) {
                (Some(a), Some(b)) if test(column, a, b) => {}
                (None, None) => {}
                _ => return false,
            }
        }
        true
    }

    /// Whether the keys are equal by the comparators, taking NULLs for equal.
    #[inline(always)]
    pub fn are_equal(&self, a: Record, b: Record) -> bool {
        self.all_pairs(a, b, Column::are_equal)
    }

    /// Whether the keys are the same, byte for byte, once they are decompressed.
    #[inline(always)]
    pub fn have_same_images(&self, a: Record, b: Record) -> bool {
        self.all_pairs(a, b, |_, a, b| a.has_same_image(b))
    }
}

fn sort_columns(index: &Index) -> impl Iterator<Item = Option<SortColumn>> {
    (0..index.key_columns()).map(|number| {
        let ColumnOrder { comparator, collation, .. } = ColumnOrder::new(index, number);
        SortColumn::of_type(comparator, collation, index.value_type(number))
    })
}

impl brisk_sort::Order for Order {
    #[inline(always)]
    fn short_key(&self, tuple: Record) -> Option<ShortKey> {
        self.short_keys.as_ref()?.of(tuple, &self.columns)
    }

    fn write_key(&self, tuple: Record, limit: usize, key: &mut Bytes) {
        let mut stored = Columns::of(tuple);
        for column in &self.columns {
            let value = stored.next(column.layout).map(|stored| stored.value);
            if !column.write(value, limit, key) || key.len() >= limit {
                return;
            }
        }
        key.extend_from_word((Tuple(tuple.bytes()).tid().0 << 16).to_be_bytes(), TID_BYTES);
    }

    fn compare(&self, a: Record, b: Record) -> Ordering {
        let (mut left, mut right) = (Columns::of(a), Columns::of(b));
        for column in &self.columns {
            let order = column.compare(left.next(column.layout), right.next(column.layout));
            if order.is_ne() {
                return order;
            }
        }
        Tuple(a.bytes()).tid().cmp(&Tuple(b.bytes()).tid())
    }

    fn is_guess(&self) -> bool {
        self.needs_confirming
    }

    #[inline(always)]
    fn learn(&self, tuples: usize) -> bool {
        let columns = self.columns.iter().filter_map(|column| column.bytes.as_ref());
        self.ever_learns && columns.fold(false, |any, column| any | column.learn(tuples))
    }

    /// ICU abbreviates its own sort keys. They are confirmed as the guess was.
    fn distrust(&self) -> bool {
        // Nothing follows an abbreviation, so a later column goes first.
        self.columns.iter().rev().any(Column::distrust)
    }
}
