//! One key column of a B-tree.

use std::cell::Cell;
use std::cmp::Ordering;

use brisk_keys::Bytes;

use crate::opclass::SortColumn;
use crate::pg::btree::insert::ColumnOrder;
use crate::pg::data::layout::{KeyLayout, Stored};
use crate::pg::data::order::SortSupport;
use crate::pg::data::value::Value;
use crate::pg::relation::index::Index;

pub struct Column {
    pub(super) layout: KeyLayout,
    /// `None` unless we know the comparator.
    pub(super) bytes: Option<SortColumn>,
    /// Whether the class's abbreviation has taken the place of a poor guess.
    is_distrusted: Cell<bool>,
    support: SortSupport,
    pub(super) is_descending: bool,
    has_nulls_first: bool,
    equal_means_identical: bool,
}

impl Column {
    pub(super) fn new(
        index: &Index,
        number: usize,
        (bytes, layout): (Option<SortColumn>, KeyLayout),
        is_exact: bool,
    ) -> Self {
        let ColumnOrder { is_descending, has_nulls_first, .. } = ColumnOrder::new(index, number);
        let may_abbreviate = is_exact && bytes.as_ref().is_none_or(SortColumn::is_guess);
        Self {
            layout,
            equal_means_identical: bytes.as_ref().is_some_and(SortColumn::equal_means_identical),
            bytes,
            is_distrusted: Cell::new(false),
            support: SortSupport::for_btree(index, number, may_abbreviate),
            is_descending,
            has_nulls_first,
        }
    }

    pub fn has_bytes(&self) -> bool {
        self.bytes.is_some()
    }

    /// Unless we have exact bytes: whether the class abbreviates, and if so, whether we can use that.
    pub fn abbreviation(&self) -> Option<bool> {
        self.support.abbreviation()
    }

    pub fn abbreviate(&self, value: Value) -> Option<u64> {
        self.support.abbreviate(value)
    }

    /// Turns from a guess to the class's abbreviation, and returns whether it could.
    pub(super) fn distrust(&self) -> bool {
        self.has_bytes() && self.abbreviation() == Some(true) && !self.is_distrusted.replace(true)
    }

    pub fn is_distrusted(&self) -> bool {
        self.is_distrusted.get()
    }

    /// See [`SortColumn::is_dear`].
    pub fn is_dear(&self, value: Value) -> bool {
        self.bytes.as_ref().is_some_and(|bytes| bytes.is_dear(value))
    }

    #[inline(always)]
    pub(super) fn are_equal(&self, a: Stored, b: Stored) -> bool {
        a.has_same_image(b)
            || !self.equal_means_identical && self.support.compare(a.value, b.value).is_eq()
    }

    pub(super) fn extreme(&self) -> u8 {
        if self.has_nulls_first { u8::MIN } else { u8::MAX }
    }

    /// Returns whether another column may follow.
    ///
    /// A NULL is the extreme byte, twice. The rare value that starts with that byte has another put
    /// after it, so that all other values pay nothing for the NULLs.
    #[inline(always)]
    pub(super) fn write(&self, value: Option<Value>, limit: usize, key: &mut Bytes) -> bool {
        let extreme = self.extreme();
        let Some(value) = value else {
            key.extend_from_slice(&[extreme; 2]);
            return true;
        };
        let start = key.len();
        let is_complete = match &self.bytes {
            Some(bytes) if !self.is_distrusted.get() => {
                bytes.write(value, limit, key);
                bytes.is_complete()
            }
            _ => {
                self.write_abbreviation(value, key);
                false
            }
        };
        if self.is_descending {
            key[start..].iter_mut().for_each(|byte| *byte = !*byte);
        }
        if key[start] == extreme {
            key.push(!extreme);
            key[start + 1..].rotate_right(1);
        }
        is_complete
    }

    #[inline(never)]
    fn write_abbreviation(&self, value: Value, key: &mut Bytes) {
        match self.abbreviate(value) {
            Some(word) => key.extend_from_slice(&word.to_be_bytes()),
            None => key.push(u8::MAX / 2),
        }
    }

    #[inline(always)]
    pub(super) fn compare(&self, a: Option<Stored>, b: Option<Stored>) -> Ordering {
        let (order, is_reversed) = match (a, b) {
            (Some(a), Some(b)) => (self.compare_values(a, b), self.is_descending),
            _ => (a.is_none().cmp(&b.is_none()), self.has_nulls_first),
        };
        if is_reversed { order.reverse() } else { order }
    }

    #[inline(always)]
    fn compare_values(&self, a: Stored, b: Stored) -> Ordering {
        match self.bytes.as_ref().and_then(|bytes| bytes.compare_in_place(a.value, b.value)) {
            Some(order) => order,
            None if a.has_same_bytes(b) => Ordering::Equal,
            None => self.support.compare(a.value, b.value),
        }
    }
}
