//! The lock that the check of a foreign key takes on the parent's row.

use super::heap_page::HeapPage;
use super::snapshot::Snapshot;
use crate::pg::data::tid::Tid;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Locking {
    Locked,
    /// The snapshot sees no version.
    Invisible,
    /// Another transaction has changed the row, or holds a lock that we would have to wait for.
    Contested,
}

/// Takes FOR KEY SHARE on the version of an index entry's row that the snapshot sees, and counts the search.
pub fn lock_key((table, index): (&Table, &Index), entry: Tid, snapshot: &Snapshot) -> Locking {
    assert!(table.is_heap() && entry.block() != sys::InvalidBlockNumber);
    let (mut tid, mut row) = (entry.raw(), sys::HeapTupleData::default());
    // SAFETY: the table is an open heap, and a block past its end raises an error. The search checks the offset.
    // A version's header is read under its page's lock, and its place stays the same under our pin.
    unsafe {
        let buffer = sys::ReadBuffer(table.0, entry.block());
        let is_changed = HeapPage::locked(table, (buffer, entry.block()), |_| {
            let no_hint = std::ptr::null_mut();
            sys::heap_hot_search_buffer(
                &mut tid, table.0, buffer, snapshot.0, &mut row, no_hint, true,
            )
            .then(|| {
                let untouched = sys::HEAP_XMAX_INVALID | sys::HEAP_XMAX_LOCK_ONLY;
                u32::from((*row.t_data).t_infomask) & untouched == 0
            })
        });
        let locking = match is_changed {
            None => Locking::Invisible,
            Some(true) => Locking::Contested,
            Some(false) => {
                let (mut pinned, mut failure) = (0, sys::TM_FailureData::default());
                let (mode, policy) =
                    (sys::LockTupleMode::LockTupleKeyShare, sys::LockWaitPolicy::LockWaitSkip);
                // A lock records no command id, so this one does not count as used.
                let command = bare::GetCurrentCommandId(false);
                let result = sys::heap_lock_tuple(
                    table.0,
                    &mut row,
                    command,
                    mode,
                    policy,
                    true,
                    &mut pinned,
                    &mut failure,
                );
                sys::ReleaseBuffer(pinned);
                if result == sys::TM_Result::TM_Ok { Locking::Locked } else { Locking::Contested }
            }
        };
        sys::ReleaseBuffer(buffer);
        if locking == Locking::Locked {
            sys::brisk_count_probe(index.0);
        }
        locking
    }
}
