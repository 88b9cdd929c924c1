//! An index access method that is core's GiST with its hot loops replaced.

use std::ffi::{c_char, c_int};
use std::ptr;

use crate::pg::Oid;
use crate::pg::data::memory::{self, Memory};
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::{Bitmap, KnownOperands, ScanDesc};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::hooks::method::{Builder, Template, routine_like};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

pub trait Searches {
    type Scan<'a>: Scan<'a>;
}

pub trait Method: Builder + Searches {
    /// Whether an index-only scan can return the index's columns.
    fn can_return(index: &Index) -> bool;
}

/// An abort drops the scan without calling `end`, so its `Drop` must not call the server.
pub trait Scan<'a> {
    fn begin(scan: &ScanDesc<'a>) -> Self;
    fn restart(&mut self, scan: &mut ScanDesc<'a>);
    fn next(&mut self, scan: &mut ScanDesc) -> bool;
    fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap);
    fn end(&mut self, scan: &ScanDesc);
}

/// The result of the method's handler function. The planner of PostgreSQL 18 calls that for queries
/// that have nothing to do with us, so it only copies `template`.
pub fn routine<'a, M: Method>(template: &Template, memory: Memory<'a>) -> Value<'a> {
    Value::from_struct(
        memory,
        *template.0.get_or_init(|| sys::IndexAmRoutine {
            amsearcharray: true,
            amcanreturn: Some(can_return::<M>),
            amproperty: Some(property),
            ambeginscan: Some(begin_scan::<M>),
            amrescan: Some(restart_scan::<M>),
            amgettuple: Some(next_row::<M>),
            amgetbitmap: Some(fill_bitmap::<M>),
            amendscan: Some(end_scan::<M>),
            ..routine_like::<M>(StockMethod::Gist)
        }),
    )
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

#[repr(C)]
struct ScanState<S> {
    /// Where the state of a scan of core's has a pointer that is never null.
    mark: usize,
    context: sys::MemoryContext,
    operands: KnownOperands,
    scan: S,
}

/// Whether one of our functions began the scan.
///
/// # Safety
/// Either that or core's GiST did.
#[inline]
pub(super) unsafe fn is_ours(raw: sys::IndexScanDesc) -> bool {
    const { assert!(std::mem::offset_of!(sys::GISTScanOpaqueData, giststate) == 0) };
    // SAFETY: as the caller promises.
    unsafe { *(*raw).opaque.cast::<usize>() == 0 }
}

/// # Safety
/// `begin_scan::<M>` made `raw`, and the results last only for one call from the server.
#[inline]
pub(super) unsafe fn open<'a, M: Searches>(
    raw: sys::IndexScanDesc,
) -> (&'a mut M::Scan<'a>, ScanDesc<'a>) {
    // SAFETY: as the caller promises.
    unsafe {
        let ScanState { operands, scan, .. } = &mut *(*raw).opaque.cast();
        (scan, ScanDesc { known: Some(operands), ..ScanDesc::new(raw) })
    }
}

pub(super) unsafe extern "C-unwind" fn begin_scan<M: Searches>(
    index: sys::Relation,
    conditions: c_int,
    orderings: c_int,
) -> sys::IndexScanDesc {
    // SAFETY: the server keeps the index open for the scan, whose state lasts until `end_scan`
    // or an abort deletes its context.
    unsafe {
        guard(|| {
            let raw = sys::RelationGetIndexScan(index, conditions, orderings);
            let context = memory::new_context(sys::CurrentMemoryContext, c"pg_brisk scan");
            let scan = memory::within(context, || {
                if orderings > 0 {
                    // The executor copies the distances, but looks at them only if they need a recheck.
                    let count = orderings as usize;
                    (*raw).xs_orderbyvals = sys::palloc0(count * size_of::<sys::Datum>()).cast();
                    (*raw).xs_orderbynulls =
                        Memory::new(context).join(&[&vec![1; count]]).as_ptr().cast_mut().cast();
                }
                (*raw).xs_recheckorderby = false;
                M::Scan::begin(&ScanDesc::new(raw))
            });
            (*raw).opaque = memory::attach(
                context,
                ScanState { mark: 0, context, operands: KnownOperands::default(), scan },
            )
            .cast();
            raw
        })
    }
}

pub(super) unsafe extern "C-unwind" fn restart_scan<M: Searches>(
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
            let (state, mut scan) = open::<M>(raw);
            state.restart(&mut scan);
        })
    }
}

/// Gives a scan the state that core would have begun it with. It must then be restarted.
///
/// # Safety
/// `begin_scan::<M>` made `raw`, with no distances to order by, and nothing borrows its state.
#[cold]
pub(super) unsafe fn hand_to_core<M: Searches>(raw: sys::IndexScanDesc) {
    // SAFETY: as the caller promises. Core's state does not refer to the scan that it was made for, and
    // gets a context beside ours, which lasts as long.
    unsafe {
        let (state, scan) = open::<M>(raw);
        state.end(&scan);
        let context = (*(*raw).opaque.cast::<ScanState<M::Scan<'_>>>()).context;
        let donor = memory::within((*context).parent, || {
            sys::gistbeginscan((*raw).indexRelation, (*raw).numberOfKeys, 0)
        });
        ((*raw).opaque, (*raw).xs_hitup) = ((*donor).opaque, ptr::null_mut());
        sys::IndexScanEnd(donor);
        sys::MemoryContextDelete(context);
    }
}

pub(super) unsafe extern "C-unwind" fn next_row<M: Searches>(
    raw: sys::IndexScanDesc,
    direction: sys::ScanDirection::Type,
) -> bool {
    let body = || {
        assert!(
            direction == sys::ScanDirection::ForwardScanDirection,
            "GiST scans only go forward"
        );
        // SAFETY: the scan is ours.
        let (state, mut scan) = unsafe { open::<M>(raw) };
        state.next(&mut scan)
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

pub(super) unsafe extern "C-unwind" fn fill_bitmap<M: Searches>(
    raw: sys::IndexScanDesc,
    bitmap: *mut sys::TIDBitmap,
) -> i64 {
    let body = || {
        // SAFETY: the scan is ours.
        let (state, scan) = unsafe { open::<M>(raw) };
        let mut bitmap = Bitmap { raw: bitmap, added: 0 };
        state.fill(&scan, &mut bitmap);
        bitmap.added
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

pub(super) unsafe extern "C-unwind" fn end_scan<M: Searches>(raw: sys::IndexScanDesc) {
    // SAFETY: the scan is ours, and its state is not used once its context is gone.
    unsafe {
        guard(|| {
            let (state, scan) = open::<M>(raw);
            state.end(&scan);
            sys::MemoryContextDelete((*(*raw).opaque.cast::<ScanState<M::Scan<'_>>>()).context);
        })
    }
}
