//! Inserts into ordinary B-trees.
//!
//! Each index's entry in the relation cache has its own copy of the method's routine, where
//! [`reroute`] puts our functions in front of core's. They stay until the entry is rebuilt, after
//! which inserts go straight to core again.

use std::ffi::c_int;
use std::ptr;

use super::guard::guard;
use super::relation::{Held, Index, Table};
use super::statement::{Insertion, Reader};
use super::tuple::Tid;
use super::tuple_buffer::Tuples;
use super::value::Row;
use super::{Oid, session, sys};

pub trait Route {
    /// Takes an entry, and returns what core's insert would. `None` leaves it to core.
    fn insert(insertion: &Insertion) -> Option<bool>;
    /// Comes before each search of a rerouted index.
    fn before_scan(reader: Reader);
}

/// Returns whether the index is a B-tree whose inserts now go through `R`.
pub fn reroute<R: Route>(index: &Index) -> bool {
    // SAFETY: the index is open, and the routine is its entry's own.
    let routine = unsafe { &mut *(*index.0).rd_indam };
    let is = |known: InsertFunction| routine.aminsert.is_some_and(|f| ptr::fn_addr_eq(f, known));
    if is(insert::<R>) {
        return true;
    }
    let is_core = is(sys::bare::btinsert)
        && routine
            .amrescan
            .is_some_and(|f| ptr::fn_addr_eq(f, sys::bare::btrescan as ScanFunction))
        && !index.is_system();
    if is_core {
        routine.aminsert = Some(insert::<R>);
        routine.amrescan = Some(restart_scan::<R>);
    }
    is_core
}

type InsertFunction = unsafe extern "C-unwind" fn(
    sys::Relation,
    *mut sys::Datum,
    *mut bool,
    sys::ItemPointer,
    sys::Relation,
    sys::IndexUniqueCheck::Type,
    bool,
    *mut sys::IndexInfo,
) -> bool;
type ScanFunction =
    unsafe extern "C-unwind" fn(sys::IndexScanDesc, sys::ScanKey, c_int, sys::ScanKey, c_int);

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
#[inline(never)]
unsafe extern "C-unwind" fn insert<R: Route>(
    index: sys::Relation,
    values: *mut sys::Datum,
    nulls: *mut bool,
    tid: sys::ItemPointer,
    table: sys::Relation,
    check: sys::IndexUniqueCheck::Type,
    is_unchanged: bool,
    info: *mut sys::IndexInfo,
) -> bool {
    // SAFETY: the server is the caller, with open relations and a value for each column.
    unsafe {
        let taken = guard(|| {
            let (table, index) = (&Table::new(table), &Index::new(index));
            let (row, tid) = (Row::new(values, nulls, index.columns()), Tid::from_raw(*tid));
            R::insert(&Insertion { table, index, row, tid, is_unchanged, check, info })
        });
        taken.unwrap_or_else(|| {
            sys::bare::btinsert(index, values, nulls, tid, table, check, is_unchanged, info)
        })
    }
}

unsafe extern "C-unwind" fn restart_scan<R: Route>(
    scan: sys::IndexScanDesc,
    conditions: sys::ScanKey,
    condition_count: c_int,
    orderings: sys::ScanKey,
    ordering_count: c_int,
) {
    // SAFETY: the server is the caller, with a live scan. The arguments go on as they came.
    unsafe {
        guard(|| R::before_scan(Reader::of_snapshot((*scan).xs_snapshot)));
        sys::bare::btrescan(scan, conditions, condition_count, orderings, ordering_count);
    }
}

/// What an insert does about a duplicate key.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Check {
    None,
    /// It raises an error.
    Immediate,
    /// It tells its caller.
    Reported,
}

impl Insertion<'_> {
    #[inline]
    pub fn check(&self) -> Check {
        match self.check {
            sys::IndexUniqueCheck::UNIQUE_CHECK_NO => Check::None,
            sys::IndexUniqueCheck::UNIQUE_CHECK_YES => Check::Immediate,
            _ => Check::Reported,
        }
    }
}

/// Who has started to read a leaf.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fetcher {
    Backend,
    Worker,
}

impl Fetcher {
    fn of(read: sys::BriskRead::Type) -> Option<Self> {
        match read {
            sys::BriskRead::BRISK_READ_OWN => Some(Self::Backend),
            sys::BriskRead::BRISK_READ_DELEGATED => Some(Self::Worker),
            _ => None,
        }
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C-unwind" fn brisk_prefetch_worker(queue: sys::Datum) {
    // SAFETY: only `prefetcher.c` names this symbol to the server. This frame holds nothing to drop.
    unsafe { sys::bare::brisk_serve_reads(queue) }
}

/// A B-tree that is open for inserts. The tuples given to it are its own, and at most
/// [`super::former::LONGEST`] bytes long. Comparisons may allocate in the current memory context.
pub struct Btree {
    raw: sys::BriskBtree,
    pub index: Held<Index>,
    _table: Held<Table>,
}

impl Btree {
    /// The index is one that [`reroute`] took, and the result lives in the current memory context.
    /// `may_delegate` lets a worker start its reads.
    pub fn new(table: &Table, index: Held<Index>, may_delegate: bool) -> Option<Self> {
        // SAFETY: the index is an open B-tree. Once it is ready for inserts, it has a metapage.
        let key = index.is_ready().then(|| unsafe { sys::brisk_btree_key(index.0) })?;
        let last_leaf = sys::InvalidBlockNumber;
        let worker_library = if may_delegate { session::library().as_ptr() } else { ptr::null() };
        let raw =
            sys::BriskBtree { table: table.0, index: index.0, key, last_leaf, worker_library };
        (!key.is_null()).then(|| Self { raw, index, _table: table.hold() })
    }

    /// Core's insert.
    #[inline]
    pub fn insert_now(&self, insertion: &Insertion) -> bool {
        let Insertion { table, index, row, tid, is_unchanged, check, info } = *insertion;
        assert_eq!(index.0, self.raw.index);
        let (values, nulls) = (row.values.as_ptr().cast_mut(), row.nulls.as_ptr().cast_mut());
        // SAFETY: these are the arguments that the server gave us.
        unsafe {
            sys::btinsert(
                index.0,
                values,
                nulls,
                &mut tid.raw(),
                table.0,
                check,
                is_unchanged,
                info,
            )
        }
    }

    /// Core's insert of the first tuple, which is that of a new row.
    pub fn insert(&self, tuples: Tuples, is_unique: bool) {
        use sys::IndexUniqueCheck::{UNIQUE_CHECK_NO, UNIQUE_CHECK_YES};
        assert!(!tuples.is_empty());
        let check = if is_unique { UNIQUE_CHECK_YES } else { UNIQUE_CHECK_NO };
        let sys::BriskBtree { table, index, .. } = self.raw;
        // SAFETY: both relations are held open, and the tuple is only read.
        unsafe { sys::_bt_doinsert(index, tuples.bounds().0, check, false, table) };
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

    /// Splits off the first tuple, and those after it that seem to go to the same leaf.
    pub fn split_at_leaf<'a>(&self, tuples: Tuples<'a>) -> [Tuples<'a>; 2] {
        assert!(!tuples.is_empty());
        let ((first, end), mut rest) = (tuples.bounds(), tuples);
        // SAFETY: as above.
        rest.skip_to(unsafe { sys::brisk_btree_end_of_leaf(&self.raw, first, end) });
        [tuples.before(rest), rest]
    }

    /// Starts reading the first tuple's leaf unless it is in shared buffers. Skips the tuples that go
    /// there.
    pub fn prefetch(&mut self, tuples: &mut Tuples) -> Option<Fetcher> {
        assert!(!tuples.is_empty());
        let (mut next, end) = tuples.bounds();
        // SAFETY: as above.
        let read = unsafe { sys::brisk_btree_prefetch_tuples(&mut self.raw, &mut next, end) };
        tuples.skip_to(next);
        Fetcher::of(read)
    }

    /// The same for a row of the table, if the index has no expressions.
    pub fn prefetch_row(&mut self, row: Row) -> Option<Fetcher> {
        assert!(self.index.table_columns().all(|at| at.is_some_and(|at| at < row.values.len())));
        let (values, nulls) = (row.values.as_ptr(), row.nulls.as_ptr());
        // SAFETY: the row has each of the index's columns.
        Fetcher::of(unsafe { sys::brisk_btree_prefetch_row(&mut self.raw, values, nulls) })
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
