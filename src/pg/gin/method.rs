//! An index access method that is core's GIN with our build, insert, search and pending list, and the
//! same search for the stock method.

use super::query::Query;
use crate::pg::BlockNumber;
use crate::pg::data::memory::{Memory, hand_over};
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, sys};
use crate::pg::hooks::method::{Builder, Template, routine_like};
use crate::pg::hooks::swap::swap;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

pub trait Searches {
    fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap);
}

pub trait Method: Builder + Searches {
    /// Comes before each step of VACUUM or ANALYZE, and returns how many pages it has freed. Core then
    /// leaves the pending list alone.
    fn before_vacuum(index: &Index, step: VacuumStep) -> BlockNumber;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum VacuumStep {
    /// One pass that removes dead rows.
    Delete,
    CleanUp,
    /// The only step of an ANALYZE that is not part of a VACUUM.
    Analyze,
}

/// The result of the method's handler function, which only copies `template`.
pub fn routine<'a, M: Method>(template: &Template, memory: Memory<'a>) -> Value<'a> {
    Value::from_struct(
        memory,
        *template.0.get_or_init(|| sys::IndexAmRoutine {
            amgetbitmap: Some(search::<M>),
            ambulkdelete: Some(delete::<M>),
            amvacuumcleanup: Some(clean_up::<M>),
            ..routine_like::<M>(StockMethod::Gin)
        }),
    )
}

/// Our search for indexes of the stock method.
pub trait StockSearches: Searches {
    /// Comes before each search, and says whether it is to be ours.
    fn takes(scan: &ScanDesc) -> bool;
}

/// Returns whether the searches of a stock index now go through `S`.
pub fn take_searches<S: StockSearches>(index: &Index) -> bool {
    // SAFETY: ours searches with the state of core's scan, or calls core's.
    unsafe { swap(index, StockMethod::Gin, |it| &mut it.amgetbitmap, search_or_pass::<S> as _) }
}

unsafe extern "C-unwind" fn search_or_pass<S: StockSearches>(
    scan: sys::IndexScanDesc,
    bitmap: *mut sys::TIDBitmap,
) -> i64 {
    // SAFETY: the server is the caller, with a scan that core's GIN began.
    unsafe {
        match guard(|| S::takes(&ScanDesc::new(scan))) {
            true => search::<S>(scan, bitmap),
            false => bare::gingetbitmap(scan, bitmap),
        }
    }
}

unsafe extern "C-unwind" fn search<M: Searches>(
    scan: sys::IndexScanDesc,
    bitmap: *mut sys::TIDBitmap,
) -> i64 {
    // SAFETY: the server is the caller, with a scan that core's GIN began.
    unsafe {
        guard(|| {
            let (scan, mut bitmap) = (ScanDesc::new(scan), Bitmap { raw: bitmap, added: 0 });
            if let Some(query) = Query::new(&scan) {
                M::search(&scan, &query, &mut bitmap);
            }
            // Under `old_snapshot_threshold`, VACUUM may have removed entries that the snapshot needs.
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            if sys::old_snapshot_threshold >= 0 && (*(*scan.raw).xs_snapshot).lsn != 0 {
                sys::TestForOldSnapshot_impl((*scan.raw).xs_snapshot, scan.index.0);
            }
            bitmap.added
        })
    }
}

type Outcome = *mut sys::IndexBulkDeleteResult;

/// Returns a result to go on with. Given one, core leaves the list alone.
///
/// # Safety
/// The arguments are those of a vacuum callback.
unsafe fn prepare<M: Method>(
    vacuum: *mut sys::IndexVacuumInfo,
    so_far: Outcome,
    step: VacuumStep,
) -> Outcome {
    // SAFETY: as the caller promises.
    unsafe {
        let outcome = if so_far.is_null() {
            hand_over(sys::IndexBulkDeleteResult::default())
        } else {
            so_far
        };
        (*outcome).pages_deleted += M::before_vacuum(&Index::new((*vacuum).index), step);
        outcome
    }
}

unsafe extern "C-unwind" fn delete<M: Method>(
    vacuum: *mut sys::IndexVacuumInfo,
    so_far: Outcome,
    is_dead: sys::IndexBulkDeleteCallback,
    state: *mut std::ffi::c_void,
) -> Outcome {
    // SAFETY: the server is the caller, and the arguments go on as they came.
    unsafe {
        guard(|| {
            sys::ginbulkdelete(
                vacuum,
                prepare::<M>(vacuum, so_far, VacuumStep::Delete),
                is_dead,
                state,
            )
        })
    }
}

unsafe extern "C-unwind" fn clean_up<M: Method>(
    vacuum: *mut sys::IndexVacuumInfo,
    so_far: Outcome,
) -> Outcome {
    // SAFETY: as above.
    unsafe {
        guard(|| match (*vacuum).analyze_only {
            true => prepare::<M>(vacuum, so_far, VacuumStep::Analyze),
            false => {
                sys::ginvacuumcleanup(vacuum, prepare::<M>(vacuum, so_far, VacuumStep::CleanUp))
            }
        })
    }
}
