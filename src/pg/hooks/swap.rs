//! Puts our functions in front of core's, for one index of a stock method.
//!
//! Each index's entry in the relation cache has its own copy of the method's routine, `rd_indam`. Ours
//! stay there until the entry is rebuilt, after which calls go straight to core again. So a swap that is
//! missed, or undone, must cost only speed.

use std::ffi::c_int;

use crate::pg::data::row::{Row, RowType};
use crate::pg::data::tid::Tid;
use crate::pg::exec::insertion::{Insertion, Reader};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::source::{Built, Source};

/// Gives an index `ours` for one function of its routine, unless another extension has been there
/// first. Returns whether it has `ours` now.
///
/// # Safety
/// `ours` does for an index of this method all that core's function does.
pub(in crate::pg) unsafe fn swap<F: Copy>(
    index: &Index,
    method: StockMethod,
    function: fn(&mut sys::IndexAmRoutine) -> &mut Option<F>,
    ours: F,
) -> bool {
    const { assert!(size_of::<Option<F>>() == size_of::<usize>()) };
    // SAFETY: a routine's function is an address.
    let address = |function: &Option<F>| unsafe { std::mem::transmute_copy::<_, usize>(function) };
    // SAFETY: the index is open, and the routine is its entry's own.
    let own = function(unsafe { &mut *(*index.0).rd_indam });
    if address(own) != address(&Some(ours))
        && address(own) == address(function(&mut { *method.routine() }))
    {
        *own = Some(ours);
    }
    address(own) == address(&Some(ours))
}

/// Our build for a stock method.
pub trait Builds {
    const METHOD: StockMethod;

    /// `None` leaves the build to core.
    fn build(source: &Source) -> Option<Built>;
}

pub fn take_build<B: Builds>(index: &Index) {
    // SAFETY: ours builds the index, or calls core's.
    unsafe { swap(index, B::METHOD, |routine| &mut routine.ambuild, build::<B> as _) };
}

unsafe extern "C-unwind" fn build<B: Builds>(
    table: sys::Relation,
    index: sys::Relation,
    info: *mut sys::IndexInfo,
) -> *mut sys::IndexBuildResult {
    // SAFETY: the server is the caller, and keeps both relations open. Every method has a build.
    unsafe {
        let built = guard(|| {
            let (table, index) = (&Table::new(table), &Index::new(index));
            B::build(&Source { table, index, info }).map(Built::into_raw)
        });
        built.unwrap_or_else(|| B::METHOD.routine().ambuild.unwrap_unchecked()(table, index, info))
    }
}

/// Our inserts for a stock method.
pub trait Takes {
    const METHOD: StockMethod;

    /// Takes an entry, and returns what core's insert would. `None` leaves it to core.
    fn insert(insertion: &Insertion) -> Option<bool>;
}

pub fn take_inserts<T: Takes>(index: &Index) -> bool {
    // SAFETY: ours does the work, or calls core's.
    unsafe { swap(index, T::METHOD, |routine| &mut routine.aminsert, insert::<T> as _) }
}

/// Inserts whose entries may wait, in an index that core searches.
pub trait Route: Takes {
    /// Comes before each search of the index.
    fn before_scan(index: &Index, reader: Reader);
}

/// Returns whether the index's inserts now go through `R`. They do only if its searches do too.
pub fn take_route<R: Route>(index: &Index) -> bool {
    // SAFETY: ours calls core's.
    let sees_searches =
        unsafe { swap(index, R::METHOD, |routine| &mut routine.amrescan, restart_scan::<R> as _) };
    sees_searches && take_inserts::<R>(index)
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
#[inline(never)]
unsafe extern "C-unwind" fn insert<R: Takes>(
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
            let (kind, table, index) = (RowType::of(index), &Table::new(table), &Index::new(index));
            let (row, tid) = (Row::new(values, nulls, &kind), Tid::from_raw(*tid));
            R::insert(&Insertion { table, index, row, tid, is_unchanged, check, info })
        });
        taken.unwrap_or_else(|| {
            let insert = R::METHOD.routine().aminsert.unwrap_unchecked();
            insert(index, values, nulls, tid, table, check, is_unchanged, info)
        })
    }
}

#[inline(never)]
unsafe extern "C-unwind" fn restart_scan<R: Route>(
    scan: sys::IndexScanDesc,
    conditions: sys::ScanKey,
    condition_count: c_int,
    orderings: sys::ScanKey,
    ordering_count: c_int,
) {
    // SAFETY: the server is the caller, with a live scan. The arguments go on as they came.
    unsafe {
        let index = Index::new((*scan).indexRelation);
        guard(|| R::before_scan(&index, Reader::of_snapshot((*scan).xs_snapshot)));
        let restart = R::METHOD.routine().amrescan.unwrap_unchecked();
        restart(scan, conditions, condition_count, orderings, ordering_count);
    }
}
