//! The keys of a GIN index, and its items.

use brisk_postings::{Item, OFFSET_BITS};

use crate::pg::data::tid::Tid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::sys;

impl Tid {
    #[inline]
    pub fn item(self) -> Item {
        Item::from(self.block()) << OFFSET_BITS | Item::from(self.0 as u16)
    }

    #[inline]
    pub fn of_item(item: Item) -> Self {
        Self(item >> OFFSET_BITS << 16 | item & ((1 << OFFSET_BITS) - 1))
    }
}

/// One key of one column. Its category tells a value from a NULL key, an empty row or a NULL row.
#[derive(Clone, Copy)]
pub struct Key<'a> {
    value: Value<'a>,
    column: u8,
    category: sys::GinNullCategory,
}

impl<'a> Key<'a> {
    /// The value means nothing unless the category is that of a value.
    #[inline(always)]
    pub(super) fn new(column: usize, category: i32, value: Value<'a>) -> Self {
        Self { value, column: column as u8, category: category as i8 }
    }

    #[inline(always)]
    pub fn of_word(column: usize, word: u64) -> Self {
        Self::new(column, sys::GIN_CAT_NORM_KEY as i32, Value::Word(word))
    }

    /// Stands for a value that has no keys.
    pub fn of_empty_row(column: usize) -> Self {
        Self::new(column, sys::GIN_CAT_EMPTY_ITEM as i32, Value::Word(0))
    }

    /// # Safety
    /// If the category is that of a value, the datum is passed in this way, and lasts for `'a`.
    #[inline(always)]
    pub(super) unsafe fn from_datum(
        column: usize,
        category: i32,
        datum: sys::Datum,
        storage: Storage,
    ) -> Self {
        // btree_gin starts a search for low numerics at a null pointer.
        let is_value = category == sys::GIN_CAT_NORM_KEY as i32 && !datum.is_null();
        let storage = if is_value { storage } else { Storage::Word };
        // SAFETY: as the caller promises.
        Self::new(column, category, unsafe { Value::from_datum(datum, storage) })
    }

    #[inline]
    pub(super) fn raw(self) -> sys::BriskGinKey {
        sys::BriskGinKey { value: self.value.datum(), column: self.column, category: self.category }
    }

    #[inline]
    pub fn column(self) -> usize {
        self.column.into()
    }

    /// `None` for every other category.
    #[inline(always)]
    pub fn value(self) -> Option<Value<'a>> {
        (i32::from(self.category) == sys::GIN_CAT_NORM_KEY as i32).then_some(self.value)
    }

    pub fn is_null(self) -> bool {
        i32::from(self.category) == sys::GIN_CAT_NULL_KEY as i32
    }

    pub fn is_null_row(self) -> bool {
        i32::from(self.category) == sys::GIN_CAT_NULL_ITEM as i32
    }

    /// Its column and its category, which order keys before their values do.
    #[inline]
    pub fn rank(self) -> (u8, i8) {
        (self.column, self.category)
    }

    /// The same as bytes.
    #[inline]
    pub fn class(self) -> [u8; 2] {
        [self.column, self.category as u8]
    }
}
