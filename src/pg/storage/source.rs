//! What a build reads.

use std::ptr;

use crate::pg::data::memory::hand_over;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;

/// A version of a row that belongs in the index.
#[derive(Clone, Copy)]
pub struct Scanned<'a> {
    pub row: Row<'a>,
    pub tid: Tid,
    /// False if only old snapshots can see it, so that it is no duplicate of another.
    pub is_alive: bool,
}

/// A table, and one of its indexes with its expressions and predicate.
pub struct Source<'a> {
    pub table: &'a Table,
    pub index: &'a Index,
    pub(in crate::pg) info: *mut sys::IndexInfo,
}

impl<'a> Source<'a> {
    /// `by_snapshot` says that the scan will be given a snapshot, as in a concurrent build.
    pub(in crate::pg) fn new(table: &'a Table, index: &'a Index, by_snapshot: bool) -> Self {
        // SAFETY: the index is open, and the new struct is ours.
        unsafe {
            let info = sys::BuildIndexInfo(index.0);
            (*info).ii_Concurrent = by_snapshot;
            // The scan would wait for other transactions, to check these.
            (*info).ii_ExclusionOps = ptr::null_mut();
            Self { table, index, info }
        }
    }

    /// Another index of the same table, whose build is not concurrent.
    pub fn beside<'b>(&'b self, index: &'b Index) -> Source<'b> {
        assert!(index.table() == self.table.oid());
        Source::new(self.table, index, false)
    }

    pub fn is_concurrent(&self) -> bool {
        // SAFETY: the struct lasts for the build.
        unsafe { (*self.info).ii_Concurrent }
    }

    pub fn note_broken_hot_chain(&self) {
        // SAFETY: as above.
        unsafe { (*self.info).ii_BrokenHotChain = true }
    }
}

/// The numbers of live rows in the table and of entries in the index.
pub struct Built {
    pub rows: f64,
    pub entries: f64,
}

impl Built {
    /// In the current memory context.
    pub(in crate::pg) fn into_raw(self) -> *mut sys::IndexBuildResult {
        let result = sys::IndexBuildResult { heap_tuples: self.rows, index_tuples: self.entries };
        hand_over(result)
    }
}
