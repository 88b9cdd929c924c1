//! An index access method that is core's GIN with our build, insert, search and pending list.

use std::ptr;

use once_cell::sync::OnceCell;

use super::am::{self, Builder, Inserter};
use super::gin_scan::Query;
use super::guard::guard;
use super::relation::Index;
use super::scan::{Bitmap, ScanDesc};
use super::value::Value;
use super::{BlockNumber, sys};

pub trait Method: Builder {
    type Inserter: Inserter;

    fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap);
    /// Merges every row that is in the pending list now, and returns how many pages that freed.
    fn merge(index: &Index) -> BlockNumber;
    fn pending_pages(index: &Index) -> BlockNumber;
}

/// The result of the method's handler function, which only copies `template`.
pub fn routine<'a, M: Method>(template: &OnceCell<sys::IndexAmRoutine>) -> Value<'a> {
    Value::from_struct(*template.get_or_init(|| sys::IndexAmRoutine {
        amgetbitmap: Some(search::<M>),
        ambulkdelete: Some(delete::<M>),
        amvacuumcleanup: Some(clean_up::<M>),
        amcostestimate: Some(estimate::<M>),
        ..am::routine_like::<M, M::Inserter>(sys::F_GINHANDLER)
    }))
}

unsafe extern "C-unwind" fn search<M: Method>(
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

/// Merges the list, and returns a result to go on with. Given one, core leaves the list alone.
///
/// # Safety
/// The arguments are those of a vacuum callback.
unsafe fn merge_first<M: Method>(vacuum: *mut sys::IndexVacuumInfo, so_far: Outcome) -> Outcome {
    // SAFETY: as the caller promises.
    unsafe {
        let fresh = || Value::from_struct(sys::IndexBulkDeleteResult::default()).pointer();
        let outcome = if so_far.is_null() { fresh() } else { so_far };
        (*outcome).pages_deleted += M::merge(&Index::new((*vacuum).index));
        outcome
    }
}

/// Every pass merges first. A dead row left in the list would reach the tree after its place in the
/// table had gone to another.
unsafe extern "C-unwind" fn delete<M: Method>(
    vacuum: *mut sys::IndexVacuumInfo,
    so_far: Outcome,
    is_dead: sys::IndexBulkDeleteCallback,
    state: *mut std::ffi::c_void,
) -> Outcome {
    // SAFETY: the server is the caller, and the arguments go on as they came.
    unsafe {
        guard(|| sys::ginbulkdelete(vacuum, merge_first::<M>(vacuum, so_far), is_dead, state))
    }
}

unsafe extern "C-unwind" fn clean_up<M: Method>(
    vacuum: *mut sys::IndexVacuumInfo,
    so_far: Outcome,
) -> Outcome {
    // SAFETY: as above.
    unsafe {
        guard(|| match (*vacuum).analyze_only {
            true if sys::MyBackendType == sys::BackendType::B_AUTOVAC_WORKER => {
                merge_first::<M>(vacuum, so_far)
            }
            true => so_far,
            false => sys::ginvacuumcleanup(vacuum, merge_first::<M>(vacuum, so_far)),
        })
    }
}

/// Core charges a random read for each pending page, unless it takes the index to be hypothetical
/// and guesses its shape from its size. Our search reads the list once, and then looks in memory.
#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn estimate<M: Method>(
    root: *mut sys::PlannerInfo,
    path: *mut sys::IndexPath,
    loops: f64,
    startup: *mut sys::Cost,
    total: *mut sys::Cost,
    selectivity: *mut sys::Selectivity,
    correlation: *mut f64,
    pages: *mut f64,
) {
    // SAFETY: the planner is the caller, and has locked the index. Core gets copies of its structs.
    unsafe {
        guard(|| {
            let (mut path, mut index) = (path.read(), (*path).indexinfo.read());
            let mut pending = 0;
            if !index.hypothetical {
                let relation = sys::index_open(index.indexoid, sys::NoLock as i32);
                pending = M::pending_pages(&Index::new(relation));
                sys::index_close(relation, sys::NoLock as i32);
            }
            index.hypothetical |= pending > 1;
            index.pages = index.pages.saturating_sub(pending);
            path.indexinfo = ptr::from_mut(&mut index);
            sys::gincostestimate(
                root,
                &mut path,
                loops,
                startup,
                total,
                selectivity,
                correlation,
                pages,
            );
            let summary = f64::from(pending) * sys::cpu_operator_cost;
            (*startup, *total) = (*startup + summary, *total + summary);
        })
    }
}
