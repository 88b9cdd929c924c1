//! Inserts into ordinary B-trees.

use std::cmp::Ordering;

use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::data::tuple_buffer::Tuples;
use crate::pg::data::value::Value;
use crate::pg::exec::insertion::Insertion;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::{BlockNumber, Oid};

/// A B-tree that is open for inserts. The tuples given to it are its own, and at most
/// [`crate::pg::data::former::LONGEST`] bytes long. Comparisons may allocate in the current memory context.
pub struct Btree<'a> {
    raw: sys::BriskBtree,
    pub index: Held<'a, Index>,
}

impl<'a> Btree<'a> {
    /// `None` if it takes no inserts yet, or is from PostgreSQL 11 or before.
    pub fn new(table: &'a Table, index: Held<'a, Index>, memory: Memory<'a>) -> Option<Self> {
        assert!(index.is_btree() && index.table() == table.oid());
        // SAFETY: the index is an open B-tree. Once it is ready for inserts, it has a metapage.
        let key =
            index.is_ready().then(|| memory.enter(|| unsafe { sys::brisk_btree_key(index.0) }))?;
        let raw = sys::BriskBtree { table: table.0, index: index.0, key };
        (!key.is_null()).then_some(Self { raw, index })
    }

    #[inline]
    pub fn table(&self) -> &Table {
        // SAFETY: the table is borrowed for as long as `self` lasts.
        unsafe { Table::in_field(&raw const self.raw.table) }
    }

    /// Core's insert of the first tuple.
    pub fn insert(&self, tuples: Tuples, is_unique: bool, is_unchanged: bool) {
        use sys::IndexUniqueCheck::{UNIQUE_CHECK_NO, UNIQUE_CHECK_YES};
        assert!(!tuples.is_empty());
        let check = if is_unique { UNIQUE_CHECK_YES } else { UNIQUE_CHECK_NO };
        let sys::BriskBtree { table, index, .. } = self.raw;
        // SAFETY: both relations are held open, and the tuple is only read.
        unsafe { sys::_bt_doinsert(index, tuples.bounds().0, check, is_unchanged, table) };
    }

    /// Inserts the first tuple, and those after it that go to the same leaf, and skips them. Returns
    /// whether one did not fit, in a leaf other than the index's last.
    #[inline]
    pub fn fill_leaf(&mut self, tuples: &mut Tuples, is_unchanged: bool) -> bool {
        assert!(!tuples.is_empty());
        let ((first, end), mut is_overfull) = (tuples.bounds(), false);
        // SAFETY: as above.
        tuples.skip_to(unsafe {
            sys::brisk_btree_fill_leaf(&self.raw, first, end, is_unchanged, &mut is_overfull)
        });
        is_overfull
    }

    /// The first tuple's leaf, found without reading it, and so only a hint. Skips the tuples that go there.
    pub fn locate(&self, tuples: &mut Tuples) -> Option<BlockNumber> {
        assert!(!tuples.is_empty());
        let (mut next, end) = tuples.bounds();
        // SAFETY: as above.
        let leaf = unsafe { sys::brisk_btree_locate_tuples(&self.raw, &mut next, end) };
        tuples.skip_to(next);
        (leaf != sys::InvalidBlockNumber).then_some(leaf)
    }

    /// The same for a row of the table, if the index has no expressions.
    pub fn locate_row(&self, row: Row) -> Option<BlockNumber> {
        assert!(self.index.table_columns().all(|position| position.is_some()));
        let (values, nulls) = row.raw(self.raw.table);
        // SAFETY: the row has each of the index's columns.
        let leaf = unsafe { sys::brisk_btree_locate_row(&self.raw, values, nulls) };
        (leaf != sys::InvalidBlockNumber).then_some(leaf)
    }
}

impl Insertion<'_> {
    /// Core's insert into a B-tree.
    #[inline]
    pub fn run_btree_insert(&self) -> bool {
        let Self { table, index, row, tid, is_unchanged, check, info } = *self;
        assert!(index.is_btree());
        let ((values, nulls), mut tid) = (row.raw(index.0), tid.raw());
        // SAFETY: these are the arguments that the server gave us.
        unsafe {
            sys::btinsert(index.0, values, nulls, &mut tid, table.0, check, is_unchanged, info)
        }
    }
}

impl Index {
    /// Calls the comparator of a B-tree's key column, with values of that column.
    #[inline(never)]
    pub fn compare_in(&self, column: usize, a: Value, b: Value) -> Ordering {
        let collation = self.collation(column);
        let is_word = matches!(b, Value::Word(_));
        assert!(self.is_btree() && matches!(a, Value::Word(_)) == is_word);
        // SAFETY: the index has this column, whose comparator takes two values and returns an integer.
        let order = unsafe {
            pg_guard_ffi_boundary(|| {
                let comparator = bare::index_getprocinfo(self.0, column as i16 + 1, 1);
                bare::FunctionCall2Coll(comparator, collation, a.datum(), b.datum())
            })
        };
        (order.value() as i32).cmp(&0)
    }

    /// Whether a unique index takes two NULLs for duplicates.
    pub fn equates_nulls(&self) -> bool {
        // SAFETY: an open index has its catalog row.
        unsafe { (*(*self.0).rd_index).indnullsnotdistinct }
    }
}

/// How a B-tree orders one column.
pub struct ColumnOrder {
    pub comparator: Oid,
    pub collation: Oid,
    pub is_descending: bool,
    pub has_nulls_first: bool,
}

impl ColumnOrder {
    pub fn new(index: &Index, column: usize) -> Self {
        assert!(index.is_btree());
        let comparator = index.support_function(column, 1).unwrap_or(sys::InvalidOid);
        // SAFETY: the index has this key column, or the lookup above would have panicked.
        let options = unsafe { *(*index.0).rd_indoption.add(column) } as u32;
        Self {
            comparator,
            collation: index.collation(column),
            is_descending: options & sys::INDOPTION_DESC != 0,
            has_nulls_first: options & sys::INDOPTION_NULLS_FIRST != 0,
        }
    }
}
