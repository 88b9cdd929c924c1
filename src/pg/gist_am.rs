//! An index access method that is core's GiST with its hot loops replaced.

use std::ffi::{c_char, c_int};
use std::ptr;

use once_cell::sync::OnceCell;

use super::am::{self, Builder, Inserter};
use super::guard::guard;
use super::planner::{Costs, Path};
use super::relation::Index;
use super::scan::{Bitmap, ScanDesc};
use super::value::Value;
use super::{Oid, memory, sys};

pub trait Method: Builder {
    type Inserter: Inserter;
    type Scan: Scan;

    /// Whether an index-only scan can return the index's columns.
    fn can_return(index: &Index) -> bool;
    fn estimate(path: &Path) -> Costs;
}

/// `begin` and `restart` run in a memory context that lasts for the scan. An abort drops the scan
/// without calling `end`, so its `Drop` must not call the server.
pub trait Scan {
    fn begin(scan: &ScanDesc) -> Self;
    fn restart(&mut self, scan: &mut ScanDesc);
    fn next(&mut self, scan: &mut ScanDesc) -> bool;
    fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap);
    fn end(&mut self, scan: &ScanDesc);
}

/// The result of the method's handler function. The planner of PostgreSQL 18 calls that for queries
/// that have nothing to do with us, so it only copies `template`.
pub fn routine<'a, M: Method>(template: &OnceCell<sys::IndexAmRoutine>) -> Value<'a> {
    Value::from_struct(*template.get_or_init(|| sys::IndexAmRoutine {
        amsearcharray: true,
        amcanreturn: Some(can_return::<M>),
        amproperty: Some(property),
        amcostestimate: Some(estimate::<M>),
        ambeginscan: Some(begin_scan::<M::Scan>),
        amrescan: Some(restart_scan::<M::Scan>),
        amgettuple: Some(next_row::<M::Scan>),
        amgetbitmap: Some(fill_bitmap::<M::Scan>),
        amendscan: Some(end_scan::<M::Scan>),
        ..am::routine_like::<M, M::Inserter>(sys::F_GISTHANDLER)
    }))
}

unsafe extern "C-unwind" fn can_return<M: Method>(index: sys::Relation, _column: c_int) -> bool {
    let body = || {
        // SAFETY: the server keeps the index open during the call.
        M::can_return(&unsafe { Index::new(index) })
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

unsafe extern "C-unwind" fn property(
    index: Oid,
    column: c_int,
    property: sys::IndexAMProperty::Type,
    name: *const c_char,
    result: *mut bool,
    is_null: *mut bool,
) -> bool {
    let body = || {
        // Declining to answer makes the server ask `can_return`.
        property != sys::IndexAMProperty::AMPROP_RETURNABLE
        // SAFETY: the arguments are passed on as they came.
        && unsafe { sys::gistproperty(index, column, property, name, result, is_null) }
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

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
    let body = || {
        let costs = M::estimate(&Path { root, path, loops });
        // SAFETY: the planner passes a place for each result.
        unsafe {
            (*startup, *total, *selectivity) = (costs.startup, costs.total, costs.selectivity);
            (*correlation, *pages) = (costs.correlation, costs.pages);
        }
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

struct ScanState<S> {
    context: sys::MemoryContext,
    scan: S,
}

/// # Safety
/// `begin_scan::<S>` made `raw`, and the results last only for one call from the server.
#[inline]
unsafe fn open<'a, S>(raw: sys::IndexScanDesc) -> (&'a mut ScanState<S>, ScanDesc) {
    // SAFETY: as the caller promises.
    unsafe { (&mut *(*raw).opaque.cast(), ScanDesc::new(raw)) }
}

unsafe extern "C-unwind" fn begin_scan<S: Scan>(
    index: sys::Relation,
    conditions: c_int,
    orderings: c_int,
) -> sys::IndexScanDesc {
    // SAFETY: the server keeps the index open for the scan, whose state lasts until `end_scan`
    // or an abort deletes its context.
    unsafe {
        guard(|| {
            let raw = sys::RelationGetIndexScan(index, conditions, orderings);
            let context = memory::new_context(c"pg_brisk scan");
            let scan = memory::within(context, || {
                if orderings > 0 {
                    // The executor copies the distances, but looks at them only if they need a recheck.
                    let count = orderings as usize;
                    (*raw).xs_orderbyvals = sys::palloc0(count * size_of::<sys::Datum>()).cast();
                    (*raw).xs_orderbynulls = Value::from_parts(&[&vec![1; count]]).pointer();
                }
                (*raw).xs_recheckorderby = false;
                S::begin(&ScanDesc::new(raw))
            });
            (*raw).opaque = memory::attach(context, ScanState { context, scan }).cast();
            raw
        })
    }
}

unsafe extern "C-unwind" fn restart_scan<S: Scan>(
    raw: sys::IndexScanDesc,
    conditions: sys::ScanKey,
    _condition_count: c_int,
    orderings: sys::ScanKey,
    _ordering_count: c_int,
) {
    // SAFETY: the scan is ours, and the server passes as many keys as it was begun for, or none.
    unsafe {
        guard(|| {
            if !conditions.is_null() && (*raw).numberOfKeys > 0 {
                (*raw).keyData.copy_from(conditions, (*raw).numberOfKeys as usize);
            }
            if !orderings.is_null() && (*raw).numberOfOrderBys > 0 {
                (*raw).orderByData.copy_from(orderings, (*raw).numberOfOrderBys as usize);
            }
            (*raw).xs_hitup = ptr::null_mut();
            let (state, mut scan) = open::<S>(raw);
            memory::within(state.context, || state.scan.restart(&mut scan));
        })
    }
}

unsafe extern "C-unwind" fn next_row<S: Scan>(
    raw: sys::IndexScanDesc,
    direction: sys::ScanDirection::Type,
) -> bool {
    let body = || {
        assert!(
            direction == sys::ScanDirection::ForwardScanDirection,
            "GiST scans only go forward"
        );
        // SAFETY: the scan is ours.
        let (state, mut scan) = unsafe { open::<S>(raw) };
        state.scan.next(&mut scan)
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

unsafe extern "C-unwind" fn fill_bitmap<S: Scan>(
    raw: sys::IndexScanDesc,
    bitmap: *mut sys::TIDBitmap,
) -> i64 {
    let body = || {
        // SAFETY: the scan is ours.
        let (state, scan) = unsafe { open::<S>(raw) };
        let mut bitmap = Bitmap { raw: bitmap, added: 0 };
        state.scan.fill(&scan, &mut bitmap);
        bitmap.added
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

unsafe extern "C-unwind" fn end_scan<S: Scan>(raw: sys::IndexScanDesc) {
    // SAFETY: the scan is ours, and its state is not used once its context is gone.
    unsafe {
        guard(|| {
            let (state, scan) = open::<S>(raw);
            state.scan.end(&scan);
            sys::MemoryContextDelete(state.context);
        })
    }
}
