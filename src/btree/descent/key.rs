//! A key that is being looked for, and how it compares with the entries of a B-tree.

use std::cell::Cell;
use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::opclass::{Lead, QuickOrder, Text};
use crate::pg::btree::buffer::Entry;
use crate::pg::btree::insert::ColumnOrder;
use crate::pg::data::layout::{Columns, KeyLayout};
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::data::value::Value;
use crate::pg::relation::index::Index;

/// Comes before every row, so a key with this finds the first place at which its values could be.
pub const BEFORE_ALL_ROWS: Tid = Tid(0);
/// Multiplying by this spreads neighbouring numbers over the high bits.
const SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;

pub struct Column {
    pub order: QuickOrder,
    layout: KeyLayout,
    is_descending: bool,
    has_nulls_first: bool,
}

impl Column {
    pub fn all_of(index: &Index) -> Vec<Self> {
        let layouts = KeyLayout::of_index(index).take(index.key_columns()).enumerate();
        Vec::from_iter(layouts.map(|(number, layout)| {
            let ColumnOrder { comparator, collation, is_descending, has_nulls_first } =
                ColumnOrder::new(index, number);
            Self {
                order: QuickOrder::new(comparator, collation),
                layout,
                is_descending,
                has_nulls_first,
            }
        }))
    }
}

/// How a key compares with an entry.
#[derive(Clone, Copy)]
pub struct Sign {
    pub order: Ordering,
    /// Whether all columns are equal, so that only the rows differ.
    pub is_tied: bool,
    /// Whether no guess has decided.
    pub is_sure: bool,
}

/// The first value decides most comparisons. Where it is of a common type, they take a short way.
enum First<'a> {
    Word(Lead, u64),
    Text(&'a Text, &'a [u8]),
    Other,
}

impl<'a> First<'a> {
    #[inline(always)]
    fn new(order: &'a QuickOrder, value: Value<'a>) -> Option<Self> {
        match order.lead {
            Some(lead) => Some(Self::Word(lead, lead.word_of(value))),
            None => Some(Self::Text(order.text()?, value.plain_varlena()?)),
        }
    }

    /// Against the value at the start of `stored`, and whether that is certain. `Equal` may be only a tie.
    #[inline(always)]
    fn compare(&self, stored: &[u8]) -> Option<(Ordering, bool)> {
        match *self {
            Self::Word(lead, own) => Some((own.cmp(&lead.word(*stored.first_chunk()?)), true)),
            Self::Text(text, own) => {
                let (&header, rest) = stored.split_first()?;
                text.compare(own, rest.get(..Tuple::short_length(header)?)?)
            }
            Self::Other => None,
        }
    }
}

pub struct Key<'a> {
    pub index: &'a Index,
    columns: &'a [Column],
    values: SmallVec<[Option<Value<'a>>; 4]>,
    pub tid: Tid,
    first: First<'a>,
    /// How often a comparator has been called.
    pub calls: Cell<u32>,
}

impl<'a> Key<'a> {
    /// No value is compressed or stored elsewhere: to fetch one takes locks, and pages will be locked.
    #[inline(always)]
    pub fn new(
        (index, columns): (&'a Index, &'a [Column]),
        values: impl Iterator<Item = Option<Value<'a>>>,
        tid: Tid,
    ) -> Self {
        let values: SmallVec<[Option<Value>; 4]> = values.collect();
        assert_eq!(values.len(), columns.len());
        let first = values[0]
            .and_then(|value| First::new(&columns[0].order, value))
            .unwrap_or(First::Other);
        Self { index, columns, values, tid, first, calls: Cell::new(0) }
    }

    /// That of an aligned leaf tuple.
    #[inline(always)]
    pub fn of_tuple(tree: (&'a Index, &'a [Column]), tuple: Tuple<'a>) -> Self {
        let mut stored = Columns::of_tuple(tuple);
        let values = tree.1.iter().map(|column| stored.next(column.layout).map(|it| it.value));
        Self::new(tree, values, tuple.tid())
    }

    #[inline]
    pub fn has_nulls(&self) -> bool {
        self.values.iter().any(Option::is_none)
    }

    /// A hash of all columns but the last, in its high bits. Keys that collide only lose a short cut.
    #[inline]
    pub fn prefix(&self) -> u64 {
        let mix = |hash: u64, word: u64| (hash.rotate_left(23) ^ word).wrapping_mul(SCATTER);
        self.values[..self.values.len() - 1].iter().flatten().fold(0, |hash, value| match value {
            Value::Word(word) => mix(hash, *word),
            _ => value.with_image(|image| {
                let (words, rest) = image.as_chunks();
                let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
                words.iter().map(|&word| u64::from_ne_bytes(word)).fold(mix(hash, last), mix)
            }),
        })
    }

    /// Takes a guess where there is one.
    #[inline(always)]
    pub fn guess(&self, entry: Entry) -> Sign {
        if !entry.0.has_nulls()
            && let Some((order, is_sure)) = self.first.compare(&entry.0.0[HEADER..])
            && order.is_ne()
        {
            let order = if self.columns[0].is_descending { order.reverse() } else { order };
            return Sign { order, is_tied: false, is_sure };
        }
        self.compare(entry, true)
    }

    /// The true sign, given the guessed one.
    #[inline]
    pub fn confirm(&self, entry: Entry, guessed: Sign) -> Sign {
        if guessed.is_sure { guessed } else { self.compare(entry, false) }
    }

    #[inline(never)]
    fn compare(&self, entry: Entry, may_guess: bool) -> Sign {
        let (mut stored, kept) = (Columns::of_tuple(entry.0), entry.columns());
        for (number, (column, own)) in self.columns.iter().zip(&self.values).enumerate() {
            if number == kept {
                return Sign { order: Ordering::Greater, is_tied: false, is_sure: true };
            }
            let ((order, is_sure), is_reversed) = match (*own, stored.next(column.layout)) {
                (Some(own), Some(other)) => {
                    let quick =
                        column.order.compare(own, other.value).filter(|it| it.1 || may_guess);
                    (
                        quick.unwrap_or_else(|| (self.ask(number, own, other.value), true)),
                        column.is_descending,
                    )
                }
                (own, other) => {
                    ((own.is_none().cmp(&other.is_none()), true), column.has_nulls_first)
                }
            };
            if order.is_ne() {
                return Sign {
                    order: if is_reversed { order.reverse() } else { order },
                    is_tied: false,
                    is_sure,
                };
            }
        }
        let order = entry.rows().next().map_or(Ordering::Greater, |first| self.tid.cmp(&first));
        Sign { order, is_tied: true, is_sure: true }
    }

    /// The stored value goes first, as it does in core's descent.
    fn ask(&self, column: usize, own: Value, stored: Value) -> Ordering {
        self.calls.set(self.calls.get() + 1);
        self.index.compare_in(column, stored, own).reverse()
    }
}
