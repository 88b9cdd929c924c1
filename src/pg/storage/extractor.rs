//! Gets one index's columns out of the rows of a heap page.

use std::ptr;

use super::live_rows::LiveRows;
use super::predicate::Predicate;
use super::row_reader::RowReader;
use super::source::{Scanned, Source};
use crate::pg::data::row::{Row, RowType};
use crate::pg::data::tid::Tid;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::{bare, sys};

pub(in crate::pg) const MOST_COLUMNS: usize = sys::INDEX_MAX_KEYS as usize;

/// Computes an index's columns, which last until the next call with this state.
///
/// # Safety
/// The slot holds a row of the index's table, and the state is live.
#[inline]
pub(in crate::pg) unsafe fn compute_columns(
    info: *mut sys::IndexInfo,
    state: *mut sys::EState,
    slot: *mut sys::TupleTableSlot,
    (values, nulls): (&mut [sys::Datum; MOST_COLUMNS], &mut [bool; MOST_COLUMNS]),
) {
    // SAFETY: as the caller promises.
    unsafe {
        if (*state).es_per_tuple_exprcontext.is_null() {
            sys::MakePerTupleExprContext(state);
        }
        let context = (*state).es_per_tuple_exprcontext;
        (*context).ecxt_scantuple = slot;
        pg_guard_ffi_boundary(|| {
            bare::MemoryContextReset((*context).ecxt_per_tuple_memory);
            bare::FormIndexDatum(info, slot, state, values.as_mut_ptr(), nulls.as_mut_ptr());
        });
    }
}

/// It is dropped before the current memory context is.
pub(in crate::pg) struct Extractor<'a> {
    source: &'a Source<'a>,
    kind: RowType,
    state: *mut sys::EState,
    slot: *mut sys::TupleTableSlot,
    predicate: Option<Predicate>,
    passes: Vec<bool>,
    /// `None` if the index has expressions.
    plain: Option<RowReader>,
}

impl<'a> Extractor<'a> {
    pub fn new(source: &'a Source) -> Self {
        // SAFETY: the table is open, and the index's description lasts for the build.
        let (state, slot, predicate) = unsafe {
            let (state, columns) = (sys::CreateExecutorState(), (*source.table.0).rd_att);
            let slot = sys::MakeSingleTupleTableSlot(columns, &raw const sys::TTSOpsHeapTuple);
            (state, slot, Predicate::new(source, state, slot))
        };
        let positions: Option<_> = source.index.table_columns().collect();
        let plain = positions.and_then(|positions| RowReader::new(source.table, positions));
        // SAFETY: the index is open for the build.
        let kind = unsafe { RowType::of(source.index.0) };
        Self { source, kind, state, slot, predicate, passes: vec![], plain }
    }

    /// Visits the page's rows that belong in the index. They are rows of the source's table.
    #[inline(always)]
    pub fn for_each(&mut self, page: &mut LiveRows, mut visit: impl FnMut(Scanned)) {
        let Self { source, kind, state, slot, predicate, passes, plain } = self;
        passes.resize(page.rows.len(), true);
        if let Some(predicate) = predicate {
            // SAFETY: the page is pinned.
            unsafe { predicate.test(&mut page.rows, passes) };
        }
        let (mut values, mut nulls) = ([sys::Datum::null(); MOST_COLUMNS], [true; MOST_COLUMNS]);
        for number in passes.iter().enumerate().filter(|it| *it.1).map(|it| it.0) {
            let (row, is_alive) = (&mut page.rows[number], page.are_alive[number]);
            let tid = Tid::from_raw(row.t_self);
            check_for_interrupts();
            // SAFETY: the page is pinned, and the arrays have room for any index's columns.
            let row = unsafe {
                if !plain.as_mut().is_some_and(|plain| plain.read(row, &mut values, &mut nulls)) {
                    bare::ExecStoreHeapTuple(row, *slot, false);
                    compute_columns(source.info, *state, *slot, (&mut values, &mut nulls));
                }
                Row::new(values.as_ptr(), nulls.as_ptr(), kind)
            };
            visit(Scanned { row, tid, is_alive });
        }
    }
}

impl Drop for Extractor<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: both are ours. The expressions' state was in the executor's, and goes with it.
            unsafe {
                sys::ExecDropSingleTupleTableSlot(self.slot);
                sys::FreeExecutorState(self.state);
                (*self.source.info).ii_ExpressionsState = ptr::null_mut();
            }
        }
    }
}
