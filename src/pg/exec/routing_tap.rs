//! COPY opens a partition when a row needs it, and calls no hook. But it calls the function that compares
//! or hashes the partition key, `partsupfunc`, for which ours stands in.

use std::cell::Cell;

use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::relation::table::Table;

#[derive(Clone, Copy)]
struct Tapped {
    function: *mut sys::FmgrInfo,
    original: sys::PGFunction,
    listener: fn() -> u32,
    /// How many comparisons later to call that.
    quiet: u32,
}

thread_local! {
    static TAPPED: Cell<Option<Tapped>> = const { Cell::new(None) };
}

/// There is at most one at a time.
pub(super) struct RoutingTap;

impl RoutingTap {
    /// # Safety
    /// The table stays open for as long as the result lasts.
    pub unsafe fn new(table: &Table, listener: fn() -> u32) -> Option<Self> {
        if !table.is_partitioned() || TAPPED.get().is_some() {
            return None;
        }
        // SAFETY: the partition key of an open table is never freed, even if its entry is rebuilt.
        unsafe {
            let function = (*sys::RelationGetPartitionKey(table.0).cast::<sys::PartitionKeyData>())
                .partsupfunc;
            let original = (*function).fn_addr.replace(compare_bounds);
            TAPPED.set(Some(Tapped { function, original, listener, quiet: 2 }));
        }
        Some(Self)
    }
}

impl Drop for RoutingTap {
    fn drop(&mut self) {
        if let Some(Tapped { function, original, .. }) = TAPPED.take() {
            // SAFETY: the table is still open, even after an error: the abort comes later.
            unsafe { (*function).fn_addr = original }
        }
    }
}

unsafe extern "C-unwind" fn compare_bounds(call: sys::FunctionCallInfo) -> sys::Datum {
    // SAFETY: the server is the caller, and the arguments go on as they came.
    unsafe {
        let function = (*call).flinfo;
        let original = guard(|| match TAPPED.get() {
            Some(tapped) if tapped.function == function => {
                let quiet = if tapped.quiet > 1 { tapped.quiet - 1 } else { (tapped.listener)() };
                TAPPED.set(Some(Tapped { quiet, ..tapped }));
                tapped.original
            }
            // A nested query made a copy for pruning, which may outlast the tap.
            _ => {
                sys::fmgr_info_cxt((*function).fn_oid, function, (*function).fn_mcxt);
                (*function).fn_addr
            }
        });
        original.unwrap_unchecked()(call)
    }
}
