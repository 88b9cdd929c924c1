//! Gets one index's columns out of the rows of a heap page.

use std::ptr;

use super::heap::{Scanned, Source};
use super::heap_pages::HeapPages;
use super::predicate::Predicate;
use super::row_reader::RowReader;
use super::session::check_for_interrupts;
use super::sys;
use super::tuple::Tid;
use super::value::Row;

const MOST_COLUMNS: usize = sys::INDEX_MAX_KEYS as usize;

/// Lives in the current memory context.
pub(super) struct Extractor<'a> {
    source: &'a Source<'a>,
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
        Self { source, state, slot, predicate, passes: vec![], plain }
    }

    /// Visits the page's rows that belong in the index. They are rows of the source's table.
    #[inline(always)]
    pub fn for_each(&mut self, page: &mut HeapPages, mut visit: impl FnMut(Scanned)) {
        let Self { source, state, slot, predicate, passes, plain } = self;
        passes.resize(page.rows.len(), true);
        if let Some(predicate) = predicate {
            // SAFETY: the page is pinned.
            unsafe { predicate.test(&mut page.rows, passes) };
        }
        let (mut values, mut nulls) = ([sys::Datum::null(); MOST_COLUMNS], [true; MOST_COLUMNS]);
        let columns = source.index.columns();
        for number in passes.iter().enumerate().filter(|it| *it.1).map(|it| it.0) {
            let (row, is_alive) = (&mut page.rows[number], page.are_alive[number]);
            let tid = Tid::from_raw(row.t_self);
            check_for_interrupts();
            // SAFETY: the page is pinned, and the arrays have room for any index's columns.
            unsafe {
                if !plain.as_mut().is_some_and(|plain| plain.read(row, &mut values, &mut nulls)) {
                    let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                    sys::brisk_compute_row(source.info, *state, *slot, row, values, nulls);
                }
            }
            let row = Row { values: &values[..columns], nulls: &nulls[..columns] };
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
