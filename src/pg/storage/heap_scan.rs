//! Scans of a table for the rows that belong in one of its indexes.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;

use bytemuck::{Pod, Zeroable};

use super::extractor::Extractor;
use super::live_rows::LiveRows;
use super::snapshot::Snapshot;
use super::source::{Scanned, Source};
use crate::pg::BlockNumber;
use crate::pg::data::row::{Row, RowType};
use crate::pg::data::tid::Tid;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;

/// What a scan has learnt about its part of the table.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct RowCounts {
    /// Live rows, in the index or not.
    pub live_rows: f64,
    /// How many of them were taken a page at a time.
    pub by_page: u64,
    /// Above zero if some old row version was left out, so that old snapshots must not use the index.
    pub broken_chains: u64,
}

impl std::ops::AddAssign for RowCounts {
    fn add_assign(&mut self, other: Self) {
        self.live_rows += other.live_rows;
        self.by_page += other.by_page;
        self.broken_chains += other.broken_chains;
    }
}

impl<'a> Source<'a> {
    /// A scan of the whole table by this process alone.
    pub fn scan(&self) -> TableScan<'a> {
        self.begin_scan(true)
    }

    /// Visits the rows of a heap's first blocks, while `visit` asks for more.
    pub fn scan_start(&self, blocks: BlockNumber, mut visit: impl FnMut(Scanned) -> bool) {
        if self.table.has_heap_routine() {
            let (scan, wanted) = (self.begin_scan(false), Cell::new(1));
            // SAFETY: the scan is a heap's, has not started, and joins no other.
            unsafe { sys::heap_setscanlimits(scan.scan, 0, blocks) };
            scan.run_for_all(&[self], &wanted, |_, scanned| wanted.set(visit(scanned).into()));
        }
    }

    fn begin_scan(&self, is_whole: bool) -> TableScan<'a> {
        let snapshot = self.is_concurrent().then(Snapshot::take);
        let scanned = snapshot.as_ref().map_or(&raw mut sys::SnapshotAnyData, |taken| taken.0);
        // SAFETY: the table is open, and the snapshot stays with the scan.
        let scan = unsafe {
            sys::table_beginscan_strat(self.table.0, scanned, 0, ptr::null_mut(), true, is_whole)
        };
        TableScan { table: self.table, scan, reports_progress: is_whole, _snapshot: snapshot }
    }
}

/// A scan that has yet to run.
#[must_use]
pub struct TableScan<'a> {
    table: &'a Table,
    scan: sys::TableScanDesc,
    reports_progress: bool,
    _snapshot: Option<Snapshot>,
}

impl<'a> TableScan<'a> {
    /// # Safety
    /// `scan` is a new scan of the table, whose snapshot outlasts the result.
    pub(in crate::pg) unsafe fn from_raw(
        table: &'a Table,
        scan: sys::TableScanDesc,
        reports_progress: bool,
    ) -> Self {
        Self { table, scan, reports_progress, _snapshot: None }
    }

    /// Visits every row that the index needs.
    pub fn run(self, source: &Source, mut visit: impl FnMut(Scanned)) -> RowCounts {
        self.run_for_all(
            &[source],
            &Cell::new(1),
            #[inline(always)]
            |_, scanned| visit(scanned),
        )
    }

    /// Visits the rows of the first `wanted` indexes, each with its index's number. That count may
    /// fall meanwhile. Only a heap serves more than one.
    pub fn run_for_all(
        self,
        sources: &[&Source],
        wanted: &Cell<usize>,
        mut visit: impl FnMut(usize, Scanned),
    ) -> RowCounts {
        assert!(sources.iter().all(|source| source.table.oid() == self.table.oid()));
        if !self.table.has_heap_routine() {
            let [source] = sources else { panic!("only a heap is scanned for several indexes") };
            return self.run_by_method(source, |scanned| visit(0, scanned));
        }
        // SAFETY: the scan is new, and ends below.
        let mut pages = unsafe { LiveRows::new(self.table, self.scan, self.reports_progress) };
        let mut extractors: Vec<_> = sources.iter().map(|source| Extractor::new(source)).collect();
        while wanted.get() > 0 && pages.advance() {
            for (number, extractor) in extractors.iter_mut().enumerate().take(wanted.get()) {
                extractor.for_each(
                    &mut pages,
                    #[inline(always)]
                    |scanned| visit(number, scanned),
                );
            }
        }
        // SAFETY: none of its rows is read again.
        unsafe { sys::heap_endscan(self.scan) };
        let (by_page, broken_chains) = (pages.live_rows, pages.has_broken_chain.into());
        RowCounts { live_rows: by_page as f64, by_page, broken_chains }
    }

    /// Leaves the scan to the table's own method, which also ends it.
    #[inline(never)]
    fn run_by_method<F: FnMut(Scanned)>(self, source: &Source, visit: F) -> RowCounts {
        // SAFETY: the index is open for the build.
        let mut state = (unsafe { RowType::of(source.index.0) }, visit);
        let (table, index, state) = (self.table.0, source.index.0, (&raw mut state).cast());
        // SAFETY: the callback is the one for this state, which outlasts the scan.
        unsafe {
            let (info, progress, callback) = (source.info, self.reports_progress, on_row::<F>);
            let live_rows = sys::table_index_build_scan(
                table,
                index,
                info,
                true,
                progress,
                Some(callback),
                state,
                self.scan,
            );
            RowCounts { live_rows, by_page: 0, broken_chains: (*info).ii_BrokenHotChain.into() }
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
    // SAFETY: `run_by_method` passed this state, and the server passes a value for each column.
    unsafe {
        guard(|| {
            let (kind, visit) = &mut *state.cast::<(RowType, F)>();
            visit(Scanned {
                row: Row::new(values, nulls, kind),
                tid: Tid::from_raw(*tid),
                is_alive,
            });
        })
    }
}

/// Has the session read an index's expressions anew. It keeps them with their SQL functions inlined, and so
/// with the meaning that the search path gave those when they were first read.
struct ForgetExpressions<'a>(&'a Index);

impl Drop for ForgetExpressions<'_> {
    fn drop(&mut self) {
        // SAFETY: the index is open, and its lists are only ever handed out as copies.
        unsafe {
            ((*self.0.0).rd_indexprs, (*self.0.0).rd_indpred) = (ptr::null_mut(), ptr::null_mut());
        }
    }
}

impl Snapshot {
    /// Visits the rows that this snapshot sees and `index` should have, under the TIDs that it
    /// should have for them. The search path need not be the session's.
    pub fn scan(&self, table: &Table, index: &Index, visit: impl FnMut(Scanned)) {
        let _forget = ForgetExpressions(index);
        let source = Source::new(table, index, true);
        // SAFETY: the scan is new, and the snapshot outlasts it.
        let scan = unsafe {
            TableScan::from_raw(
                table,
                sys::table_beginscan_strat(table.0, self.0, 0, ptr::null_mut(), true, true),
                false,
            )
        };
        scan.run(&source, visit);
    }
}
