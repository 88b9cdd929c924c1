//! Scans of a table for the rows that belong in one of its indexes.

use std::ffi::c_void;
use std::ptr;

use super::error::{Code, Error};
use super::guard::guard;
use super::relation::{Index, Table};
use super::sys;
use super::tuple::Tid;
use super::value::Row;

/// A version of a row that belongs in the index.
#[derive(Clone, Copy)]
pub struct Scanned<'a> {
    pub row: Row<'a>,
    pub tid: Tid,
    /// False if only old snapshots can see it, so that it is no duplicate of another.
    pub is_alive: bool,
}

pub type RowCounts = sys::BriskScanned;

/// A table, and one of its indexes with its expressions and predicate.
pub struct Source<'a> {
    pub table: &'a Table,
    pub index: &'a Index,
    pub(super) info: *mut sys::IndexInfo,
}

impl<'a> Source<'a> {
    /// `by_snapshot` says that the scan will be given a snapshot, as in a concurrent build.
    pub(super) fn new(table: &'a Table, index: &'a Index, by_snapshot: bool) -> Self {
        // SAFETY: the index is open, and the new struct is ours.
        unsafe {
            let info = sys::BuildIndexInfo(index.0);
            (*info).ii_Concurrent = by_snapshot;
            // The scan would wait for other transactions, to check these.
            (*info).ii_ExclusionOps = ptr::null_mut();
            Self { table, index, info }
        }
    }

    pub(super) fn is_concurrent(&self) -> bool {
        // SAFETY: the struct lasts for the build.
        unsafe { (*self.info).ii_Concurrent }
    }

    /// Whether some old row version was left out, so that old snapshots must not use the index.
    pub fn has_broken_hot_chain(&self) -> bool {
        // SAFETY: as above.
        unsafe { (*self.info).ii_BrokenHotChain }
    }

    pub fn note_broken_hot_chain(&self) {
        // SAFETY: as above.
        unsafe { (*self.info).ii_BrokenHotChain = true }
    }

    /// Visits every row that a new index needs.
    pub fn scan(&self, visit: impl FnMut(Scanned)) -> RowCounts {
        // SAFETY: with no scan given, the server starts its own.
        unsafe { self.drive(ptr::null_mut(), true, visit) }
    }

    /// # Safety
    /// `scan` is null, or a new scan of the table, which this ends.
    pub(super) unsafe fn drive<F: FnMut(Scanned)>(
        &self,
        scan: sys::TableScanDesc,
        reports_progress: bool,
        visit: F,
    ) -> RowCounts {
        let mut state = (self.index.columns(), visit);
        let (table, index, state) = (self.table.0, self.index.0, (&raw mut state).cast());
        // SAFETY: the callback is the one for this state, which outlasts the scan.
        unsafe {
            sys::brisk_build_scan(
                table,
                index,
                self.info,
                reports_progress,
                Some(on_row::<F>),
                state,
                scan,
            )
        }
    }
}

unsafe extern "C-unwind" fn on_row<F: FnMut(Scanned)>(
    _index: sys::Relation,
    tid: sys::ItemPointer,
    values: *mut sys::Datum,
    nulls: *mut bool,
    is_alive: bool,
    state: *mut c_void,
) {
    // SAFETY: `drive` passed this state, and the server passes a value for each column.
    unsafe {
        guard(|| {
            let (columns, visit) = &mut *state.cast::<(usize, F)>();
            visit(Scanned {
                row: Row::new(values, nulls, *columns),
                tid: Tid::from_raw(*tid),
                is_alive,
            });
        })
    }
}

/// A registered MVCC snapshot.
pub struct Snapshot(pub(super) sys::Snapshot);

impl Snapshot {
    pub fn take() -> Self {
        // SAFETY: there is a transaction, whose abort unregisters the snapshot if we do not.
        Self(unsafe { sys::RegisterSnapshot(sys::GetTransactionSnapshot()) })
    }

    /// One whose rows the index should all have.
    pub fn to_verify(index: &Index) -> Self {
        let snapshot = Self::take();
        // SAFETY: the index is open and the snapshot registered.
        if !unsafe { sys::brisk_snapshot_may_use(index.0, snapshot.0) } {
            Error::new(
                Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("cannot verify index {index}"),
            )
            .detail("It lacks old row versions that this transaction may see.")
            .hint("Try again in a new transaction.")
            .raise();
        }
        snapshot
    }

    /// Visits the rows that this snapshot sees and `index` should have, under the TIDs that it
    /// should have for them.
    pub fn scan(&self, table: &Table, index: &Index, visit: impl FnMut(Scanned)) {
        let source = Source::new(table, index, true);
        // SAFETY: the scan is new, and the snapshot outlasts it.
        unsafe { source.drive(sys::brisk_begin_table_scan(table.0, self.0), false, visit) };
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the snapshot is registered.
            unsafe { sys::UnregisterSnapshot(self.0) }
        }
    }
}
