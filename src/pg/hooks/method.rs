//! What our index access methods share: each is one of core's, with our build, insert and estimate.

use std::ffi::{CStr, c_char};
use std::ptr;

use once_cell::sync::OnceCell;

use crate::pg::data::memory::{self, Memory};
use crate::pg::data::row::{Row, RowType};
use crate::pg::data::tid::Tid;
use crate::pg::exec::insertion::Insertion;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::plan::index_path::{Costs, IndexPath};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::source::{Built, Source};

pub trait Builder {
    type Inserter<'a>: Inserter<'a>;

    fn build(source: &Source) -> Built;
    fn phase_name(phase: u64) -> Option<&'static CStr>;
    fn estimate(path: &IndexPath) -> Costs;
}

/// One statement's inserts into one index. It is dropped with a memory context of the statement, so its
/// `Drop` must not call the server.
pub trait Inserter<'a> {
    fn new(index: &'a Index) -> Self;
    fn insert(&mut self, insertion: &Insertion);
}

/// A method's routine, which is made once.
pub struct Template(pub(in crate::pg) OnceCell<sys::IndexAmRoutine>);

impl Template {
    pub const fn new() -> Self {
        Self(OnceCell::new())
    }
}

/// The routine of a stock method, with `B` put in.
pub(in crate::pg) fn routine_like<B: Builder>(method: StockMethod) -> sys::IndexAmRoutine {
    sys::IndexAmRoutine {
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        amcanbuildparallel: true,
        ambuild: Some(build::<B>),
        ambuildphasename: Some(build_phase_name::<B>),
        amcostestimate: Some(estimate::<B>),
        aminsert: Some(insert::<B>),
        ..*method.routine()
    }
}

unsafe extern "C-unwind" fn build<B: Builder>(
    table: sys::Relation,
    index: sys::Relation,
    info: *mut sys::IndexInfo,
) -> *mut sys::IndexBuildResult {
    let body = || {
        // SAFETY: the server keeps both open during the call.
        let (table, index) = unsafe { (Table::new(table), Index::new(index)) };
        B::build(&Source { table: &table, index: &index, info }).into_raw()
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

unsafe extern "C-unwind" fn build_phase_name<B: Builder>(phase: i64) -> *mut c_char {
    let body =
        || B::phase_name(phase as u64).map_or(ptr::null_mut(), |name| name.as_ptr().cast_mut());
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn insert<B: Builder>(
    index: sys::Relation,
    values: *mut sys::Datum,
    nulls: *mut bool,
    tid: sys::ItemPointer,
    table: sys::Relation,
    check: sys::IndexUniqueCheck::Type,
    is_unchanged: bool,
    info: *mut sys::IndexInfo,
) -> bool {
    let body = || {
        // SAFETY: the server passes open relations and a value for each column. `ii_AmCache` is the
        // method's alone, and lasts as long as `ii_Context`.
        unsafe {
            if (*info).ii_AmCache.is_null() {
                let context = (*info).ii_Context;
                let kept = &*Memory::new(context).place(Index::new(index));
                let inserter = memory::within(context, || B::Inserter::new(kept));
                (*info).ii_AmCache = memory::attach(context, (inserter, RowType::of(index))).cast();
            }
            let (inserter, kind) = &mut *(*info).ii_AmCache.cast::<(B::Inserter<'_>, RowType)>();
            let (table, index) = (&Table::new(table), &Index::new(index));
            let (row, tid) = (Row::new(values, nulls, kind), Tid::from_raw(*tid));
            inserter.insert(&Insertion { table, index, row, tid, is_unchanged, check, info });
        }
        false
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn estimate<B: Builder>(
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
        let costs = B::estimate(&IndexPath { root, path, loops });
        // SAFETY: the planner passes a place for each result.
        unsafe {
            (*startup, *total, *selectivity) = (costs.startup, costs.total, costs.selectivity);
            (*correlation, *pages) = (costs.correlation, costs.pages);
        }
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}
