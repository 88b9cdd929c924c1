//! Walks a heap for the row versions that a new index needs, a page at a time.
//!
//! Core's scan for a build locks the page, fills a slot and resets a memory context for every row,
//! and serves one index. Here the heap's own scan chooses and reads the pages, so read-ahead, ring
//! buffers and the sharing among workers stay core's. When it returns a row, we take that and all
//! later ones on its page under one lock, and move its position past them. The scan's pin keeps
//! the rows where they are until it moves on.

use super::heap_page::{ALL_OFFSETS, HeapPage, MOST_ROWS};
use super::page::PAGE_BYTES;
use crate::pg::OffsetNumber;
use crate::pg::data::tid::Tid;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::{bare, sys};
use crate::pg::process::session::Progress;
use crate::pg::relation::table::Table;

/// The hint bits of a row that every snapshot from now on sees.
const SETTLED: u16 = (sys::HEAP_XMIN_COMMITTED | sys::HEAP_XMAX_INVALID) as u16;

pub(in crate::pg) struct LiveRows<'a> {
    table: &'a Table,
    scan: sys::HeapScanDesc,
    /// Rows that died before this transaction are left out. `None` in a scan by snapshot.
    horizon: Option<sys::TransactionId>,
    reports_progress: bool,
    /// Each has the TID of the first version in its HOT chain.
    pub rows: Vec<sys::HeapTupleData>,
    pub are_alive: [bool; MOST_ROWS],
    pub live_rows: u64,
    /// Whether a version was left out that an old snapshot may see.
    pub has_broken_chain: bool,
}

enum Verdict {
    Alive,
    /// Only old snapshots see it.
    Lingering,
    Dead,
    /// It depends on this other transaction. The table's lock keeps writers out, so that is rare.
    Open(sys::TransactionId),
}

impl<'a> LiveRows<'a> {
    /// # Safety
    /// `scan` is a new scan of this heap, by `SnapshotAny` or by an MVCC snapshot, and outlasts the result.
    pub unsafe fn new(table: &'a Table, scan: sys::TableScanDesc, reports_progress: bool) -> Self {
        // SAFETY: as the caller promises.
        let horizon = unsafe {
            let is_by_snapshot = (*scan).rs_snapshot != &raw mut sys::SnapshotAnyData;
            let is_by_page = (*scan).rs_flags & sys::ScanOptions::SO_ALLOW_PAGEMODE != 0;
            assert_eq!(is_by_snapshot, is_by_page, "the heap lists the rows that a snapshot sees");
            (!is_by_snapshot).then(|| sys::GetOldestNonRemovableTransactionId(table.0))
        };
        let (rows, are_alive) = (Vec::with_capacity(MOST_ROWS), [true; _]);
        let (scan, live_rows, has_broken_chain) = (scan.cast(), 0, false);
        Self {
            table,
            scan,
            horizon,
            reports_progress,
            rows,
            are_alive,
            live_rows,
            has_broken_chain,
        }
    }

    /// Replaces the rows with those of the next page, if there is one.
    pub fn advance(&mut self) -> bool {
        check_for_interrupts();
        // SAFETY: the scan is open. While it has a row, it pins that row's page.
        unsafe {
            let first =
                sys::heap_getnext(self.scan.cast(), sys::ScanDirection::ForwardScanDirection);
            self.report_progress(first.is_null());
            let Some(first) = first.as_ref().map(|row| row.t_self) else { return false };
            let place = ((*self.scan).rs_cbuf, (*self.scan).rs_cblock);
            loop {
                match HeapPage::locked(self.table, place, |page| {
                    self.take_page(page, first.ip_posid)
                }) {
                    Ok(seen) => {
                        break bare::brisk_count_scanned_rows(self.table.0, seen as i32 - 1);
                    }
                    Err(writer) => {
                        let (reason, mut row) = (sys::XLTW_Oper::XLTW_InsertIndexUnique, first);
                        sys::XactLockTableWait(writer, self.table.0, &raw mut row, reason);
                    }
                }
            }
        }
        true
    }

    /// Takes the rows from `first` on, and returns how many it looked at, or else a transaction that
    /// must end first.
    ///
    /// # Safety
    /// The page is the scan's.
    unsafe fn take_page(
        &mut self,
        page: HeapPage,
        first: OffsetNumber,
    ) -> Result<usize, sys::TransactionId> {
        self.rows.clear();
        self.are_alive.fill(true);
        // SAFETY: as the caller promises. The scan moves only within its page.
        unsafe {
            let scan = &mut *self.scan;
            // The next block is mostly in the next buffer. If not, these are wasted and do no harm.
            for at in [0, 64, 128, 192, PAGE_BYTES - 64] {
                prefetch_index::prefetch_index(page.page.bytes(), PAGE_BYTES + at);
            }
            if self.horizon.is_none() {
                let visible = &scan.rs_vistuples[scan.rs_cindex as usize..scan.rs_ntuples as usize];
                self.rows.extend(visible.iter().map(|&offset| page.row(offset)));
                scan.rs_cindex = scan.rs_ntuples - 1;
            } else {
                page.rows_at(first..ALL_OFFSETS.end).for_each(|row| self.rows.push(row));
                #[cfg(feature = "pg15")]
                let position = &mut scan.rs_ctup.t_self.ip_posid;
                #[cfg(not(feature = "pg15"))]
                let position = &mut scan.rs_coffset;
                *position = page.last_offset();
            }
            let seen = self.rows.len();
            self.judge_rows(page)?;
            Ok(seen)
        }
    }

    /// Drops the rows that no index needs, and notes which of the others are alive.
    ///
    /// # Safety
    /// The rows are those of this page.
    unsafe fn judge_rows(
        &mut self,
        HeapPage { buffer, raw: page, block, .. }: HeapPage,
    ) -> Result<(), sys::TransactionId> {
        let is_plain = |row: &&sys::HeapTupleData| {
            // SAFETY: as the caller promises.
            let (hints, flags) = unsafe { ((*row.t_data).t_infomask, (*row.t_data).t_infomask2) };
            hints & SETTLED == SETTLED && u32::from(flags) & sys::HEAP_ONLY_TUPLE == 0
        };
        let plain = self.rows.iter().take_while(is_plain).count();
        let (mut roots, mut kept, mut live_rows) = (None, plain, plain as u64);
        for number in plain..self.rows.len() {
            let row = &mut self.rows[number];
            // SAFETY: as the caller promises.
            let (verdict, flags) = unsafe {
                let verdict = match self.horizon {
                    Some(horizon) if (*row.t_data).t_infomask & SETTLED != SETTLED => {
                        judge(row, horizon, buffer)
                    }
                    _ => Verdict::Alive,
                };
                (verdict, u32::from((*row.t_data).t_infomask2))
            };
            let is_alive = match verdict {
                Verdict::Alive => true,
                // The chain's entry will have the values of its last version.
                Verdict::Lingering if flags & sys::HEAP_HOT_UPDATED != 0 => {
                    self.has_broken_chain = true;
                    continue;
                }
                Verdict::Lingering => false,
                Verdict::Dead => continue,
                Verdict::Open(writer) => return Err(writer),
            };
            let mut offset = row.t_self.ip_posid;
            if flags & sys::HEAP_ONLY_TUPLE != 0 {
                let roots = roots.get_or_insert_with(|| {
                    let mut roots = [0; MOST_ROWS];
                    // SAFETY: the page is locked, and the array has room for all its rows.
                    unsafe { sys::heap_get_root_tuples(page, roots.as_mut_ptr()) };
                    roots
                });
                offset = match roots[usize::from(offset) - 1] {
                    0 => refuse_orphan(self.table, Tid::new(block, offset)),
                    root => root,
                };
            }
            row.t_self.ip_posid = offset;
            (self.rows[kept], self.are_alive[kept]) = (self.rows[number], is_alive);
            (kept, live_rows) = (kept + 1, live_rows + u64::from(is_alive));
        }
        self.rows.truncate(kept);
        self.live_rows += live_rows;
        Ok(())
    }

    fn report_progress(&self, has_ended: bool) {
        if !self.reports_progress {
            return;
        }
        // SAFETY: the scan is open, and a parallel scan of a heap goes by blocks.
        let (start, block, total) = unsafe {
            let scan = &*self.scan;
            let shared = scan.rs_base.rs_parallel.cast::<sys::ParallelBlockTableScanDescData>();
            let start =
                if shared.is_null() { scan.rs_startblock } else { (*shared).phs_startblock };
            (u64::from(start), u64::from(scan.rs_cblock), u64::from(scan.rs_nblocks))
        };
        Progress::BlocksTotal.set(total);
        Progress::BlocksDone.set(if has_ended { total } else { (total + block - start) % total });
    }
}

/// # Safety
/// The row is on the page in `buffer`, which is locked.
unsafe fn judge(
    row: &mut sys::HeapTupleData,
    horizon: sys::TransactionId,
    buffer: sys::Buffer,
) -> Verdict {
    use sys::HTSV_Result::*;
    // SAFETY: as the caller promises.
    unsafe {
        let (writer, if_ours) = match sys::HeapTupleSatisfiesVacuum(row, horizon, buffer) {
            HEAPTUPLE_LIVE => return Verdict::Alive,
            HEAPTUPLE_RECENTLY_DEAD => return Verdict::Lingering,
            HEAPTUPLE_DEAD => return Verdict::Dead,
            HEAPTUPLE_INSERT_IN_PROGRESS => ((*row.t_data).t_choice.t_heap.t_xmin, Verdict::Alive),
            _ if u32::from((*row.t_data).t_infomask) & sys::HEAP_XMAX_IS_MULTI != 0 => {
                (sys::HeapTupleGetUpdateXid(row.t_data), Verdict::Lingering)
            }
            _ => ((*row.t_data).t_choice.t_heap.t_xmax, Verdict::Lingering),
        };
        if sys::TransactionIdIsCurrentTransactionId(writer) {
            if_ours
        } else {
            Verdict::Open(writer)
        }
    }
}

#[cold]
fn refuse_orphan(table: &Table, tid: Tid) -> ! {
    Error::new(Code::ERRCODE_DATA_CORRUPTED, format!("table {table} is corrupt at row {tid}"))
        .detail("It is a later version of a row, and no earlier version leads to it.")
        .hint("amcheck's verify_heapam() lists such damage.")
        .raise()
}
