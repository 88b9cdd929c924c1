//! The columns of a table's row, or those that an index takes from it.

use std::cell::OnceCell;
use std::slice;

use smallvec::SmallVec;

use super::descriptor;
use super::value::{Storage, Value};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

/// Whose columns a [`Row`] has.
pub(in crate::pg) struct RowType {
    relation: sys::Relation,
    /// Most rows go on to the server unread, so these are looked up on first use.
    storages: OnceCell<SmallVec<[Storage; 2]>>,
}

impl RowType {
    /// # Safety
    /// The relation stays open while the result is in use.
    #[inline]
    pub unsafe fn of(relation: sys::Relation) -> Self {
        Self { relation, storages: OnceCell::new() }
    }

    #[cold]
    fn look_up(&self) -> SmallVec<[Storage; 2]> {
        // SAFETY: the relation is open, and is an index if it has an index's catalog row.
        unsafe {
            let (columns, is_index) =
                ((*self.relation).rd_att, !(*self.relation).rd_index.is_null());
            let storage = |column| match is_index {
                true => Index::new(self.relation).value_storage(column),
                false => descriptor::storage(columns, column),
            };
            (0..(*columns).natts as usize).map(storage).collect()
        }
    }
}

/// The values are as they are before any opclass has seen them.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    values: &'a [sys::Datum],
    nulls: &'a [bool],
    kind: &'a RowType,
}

impl<'a> Row<'a> {
    /// # Safety
    /// Both arrays have an element for each column, and they and the values last for `'a`.
    #[inline(always)]
    pub(in crate::pg) unsafe fn new(
        values: *const sys::Datum,
        nulls: *const bool,
        kind: &'a RowType,
    ) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            let count = (*(*kind.relation).rd_att).natts as usize;
            let (values, nulls) =
                (slice::from_raw_parts(values, count), slice::from_raw_parts(nulls, count));
            Self { values, nulls, kind }
        }
    }

    /// The values and their flags for NULL, for code that expects a row of this relation.
    #[inline(always)]
    pub(in crate::pg) fn of(self, relation: sys::Relation) -> (&'a [sys::Datum], &'a [bool]) {
        assert!(self.kind.relation == relation, "a row is another relation's");
        (self.values, self.nulls)
    }

    /// The same, for the server. It takes mutable pointers, and only reads.
    #[inline(always)]
    pub(in crate::pg) fn raw(self, relation: sys::Relation) -> (*mut sys::Datum, *mut bool) {
        let (values, nulls) = self.of(relation);
        (values.as_ptr().cast_mut(), nulls.as_ptr().cast_mut())
    }

    #[inline(always)]
    pub fn get(self, column: usize) -> Option<Value<'a>> {
        let storage = self.kind.storages.get_or_init(|| self.kind.look_up())[column];
        // SAFETY: the value is one of this column.
        (!self.nulls[column]).then(|| unsafe { Value::from_datum(self.values[column], storage) })
    }
}
