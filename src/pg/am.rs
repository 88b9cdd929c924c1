//! What our index access methods share: each is one of core's, with our build and insert.

use std::ffi::{CStr, c_char};
use std::ptr;

use super::guard::guard;
use super::heap::Source;
use super::relation::{Index, Table};
use super::statement::Insertion;
use super::tuple::Tid;
use super::value::{Row, Value};
use super::{memory, sys};

/// The numbers of live rows in the table and of entries in the index.
pub struct Built {
    pub rows: f64,
    pub entries: f64,
}

impl Built {
    /// In the current memory context.
    pub(super) fn into_raw(self) -> *mut sys::IndexBuildResult {
        let result = sys::IndexBuildResult { heap_tuples: self.rows, index_tuples: self.entries };
        Value::from_struct(result).pointer()
    }
}

pub trait Builder {
    fn build(source: &Source) -> Built;
    fn phase_name(phase: u64) -> Option<&'static CStr>;
}

/// One statement's inserts into one index. It is made in, and dropped with, a memory context of
/// the statement, so its `Drop` must not call the server.
pub trait Inserter {
    fn new(index: &Index) -> Self;
    fn insert(&mut self, insertion: &Insertion);
}

/// The routine of the method whose handler function is `handler`, with `B` and `I` put in.
pub(super) fn routine_like<B: Builder, I: Inserter>(handler: u32) -> sys::IndexAmRoutine {
    // SAFETY: a handler takes no arguments, and returns a routine.
    let core =
        unsafe { *sys::OidFunctionCall0Coll(handler.into(), sys::InvalidOid).cast_mut_ptr() };
    sys::IndexAmRoutine {
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        amcanbuildparallel: true,
        ambuild: Some(build::<B>),
        ambuildphasename: Some(build_phase_name::<B>),
        aminsert: Some(insert::<I>),
        ..core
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
unsafe extern "C-unwind" fn insert<I: Inserter>(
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
            let (table, index) = (Table::new(table), Index::new(index));
            if (*info).ii_AmCache.is_null() {
                let context = (*info).ii_Context;
                (*info).ii_AmCache =
                    memory::attach(context, memory::within(context, || I::new(&index))).cast();
            }
            let row = Row::new(values, nulls, index.columns());
            let (table, index, tid) = (&table, &index, Tid::from_raw(*tid));
            let insertion = Insertion { table, index, row, tid, is_unchanged, check, info };
            (*(*info).ii_AmCache.cast::<I>()).insert(&insertion);
        }
        false
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}
