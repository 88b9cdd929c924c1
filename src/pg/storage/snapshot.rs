//! Snapshots of our own.

use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

/// A registered MVCC snapshot.
pub struct Snapshot(pub(in crate::pg) sys::Snapshot);

impl Snapshot {
    pub fn take() -> Self {
        // SAFETY: there is a transaction, whose abort unregisters the snapshot if we do not.
        Self(unsafe { sys::RegisterSnapshot(sys::GetTransactionSnapshot()) })
    }

    /// That of the statement in progress. Unlike a new one, it can be had while workers run.
    pub fn active() -> Option<Self> {
        // SAFETY: as above.
        unsafe {
            sys::ActiveSnapshotSet().then(|| Self(sys::RegisterSnapshot(sys::GetActiveSnapshot())))
        }
    }

    /// An index built over broken HOT chains lacks row versions that older snapshots see.
    #[inline]
    pub fn can_use(&self, index: &Index) -> bool {
        // SAFETY: the index is open and the snapshot registered.
        unsafe {
            !(*(*index.0).rd_index).indcheckxmin || {
                let built_in = sys::brisk_row_xmin((*(*index.0).rd_indextuple).t_data);
                sys::TransactionIdPrecedes(built_in, (*self.0).xmin)
            }
        }
    }

    /// One whose rows the index should all have.
    pub fn to_verify(index: &Index) -> Self {
        let snapshot = Self::take();
        if !snapshot.can_use(index) {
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
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the snapshot is registered.
            unsafe { sys::UnregisterSnapshot(self.0) }
        }
    }
}
