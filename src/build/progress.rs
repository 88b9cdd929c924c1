//! What a build reports: its phases, and its totals.

use std::ffi::CStr;

use brisk_sort::Tally;
use bytemuck::{Pod, Zeroable};

use crate::pg::process::session::Progress;
use crate::pg::storage::heap_scan::RowCounts;
use crate::pg::storage::source::{Built, Source};
use crate::stats;

/// The numbers are those of a B-tree's build, whose names for them are core's.
#[derive(Clone, Copy)]
pub enum Phase {
    Scanning = 2,
    Sorting,
    Writing = 5,
}

pub fn phase_name(phase: u64) -> Option<&'static CStr> {
    let names = [
        (1, c"initializing"),
        (Phase::Scanning as u64, c"scanning table"),
        (Phase::Sorting as u64, c"sorting tuples"),
        (Phase::Writing as u64, c"writing pages"),
    ];
    names.into_iter().find(|&(number, _)| number == phase).map(|(_, name)| name)
}

impl Phase {
    pub fn enter(self) {
        Progress::Subphase.set(self as u64);
    }
}

/// What one process has scanned and sorted, or all of them have.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    pub scanned: RowCounts,
    pub sorted: Tally,
    /// How many processes have met a row that their recipe cannot take.
    pub given_up: u64,
}

impl std::ops::AddAssign for Totals {
    fn add_assign(&mut self, other: Self) {
        self.scanned += other.scanned;
        self.sorted += other.sorted;
        self.given_up += other.given_up;
    }
}

impl Totals {
    /// Reports those of the whole build, which goes on to write its pages.
    pub fn start_writing(&self, source: &Source) {
        if self.scanned.broken_chains > 0 {
            source.note_broken_hot_chain();
        }
        stats::BUILD_ROWS_BY_PAGE.add(self.scanned.by_page);
        stats::BUILD_RUNS_SPILLED.add(self.sorted.spills);
        stats::BUILD_STRAYS.add(self.sorted.strays);
        Phase::Writing.enter();
        Progress::TuplesTotal.set(self.sorted.records);
    }

    /// Ends a build that has written `records` records as `entries` entries.
    pub fn built(&self, records: u64, entries: u64) -> Built {
        assert_eq!(records, self.sorted.records, "the sort lost entries");
        Progress::TuplesDone.set(records);
        Built { rows: self.scanned.live_rows, entries: entries as f64 }
    }
}
