//! The lock under which a pending list is merged and shortened.

use std::thread;
use std::time::Duration;

use crate::pg::BlockNumber;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

/// The right to merge an index's pending list, which one process has at a time.
pub struct Merger<'a>(&'a Index);

impl<'a> Merger<'a> {
    const LOCK: sys::LOCKMODE = sys::ExclusiveLock as sys::LOCKMODE;

    pub fn wait_for(index: &'a Index) -> Self {
        // SAFETY: the index is open, and an abort releases the lock if we do not.
        unsafe { sys::LockPage(index.0, sys::GIN_METAPAGE_BLKNO, Self::LOCK) };
        Self(index)
    }

    pub fn try_for(index: &'a Index) -> Option<Self> {
        // SAFETY: as above.
        unsafe { sys::ConditionalLockPage(index.0, sys::GIN_METAPAGE_BLKNO, Self::LOCK) }
            .then(|| Self(index))
    }

    /// Tries for a few milliseconds. To queue for the lock would cancel an autovacuum that holds it.
    pub fn try_patiently(index: &'a Index) -> Option<Self> {
        (0..10).find_map(|_| {
            check_for_interrupts();
            let merger = Self::try_for(index);
            if merger.is_none() {
                thread::sleep(Duration::from_millis(1));
            }
            merger
        })
    }

    /// Runs `work`, and lets others know that a worker is at it. The lock that says so is on the root.
    pub fn as_worker<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the index is open. Others hold this lock only for an instant, in `has_worker`.
        unsafe { sys::LockPage(self.0.0, sys::GIN_ROOT_BLKNO, Self::LOCK) };
        let result = work();
        // SAFETY: we hold it. After an error, the abort releases it.
        unsafe { sys::UnlockPage(self.0.0, sys::GIN_ROOT_BLKNO, Self::LOCK) };
        result
    }

    /// Whether some process is in [`Self::as_worker`].
    pub fn has_worker(index: &Index) -> bool {
        let mode = sys::ShareLock as sys::LOCKMODE;
        // SAFETY: the index is open, and the lock is released only if it was granted.
        unsafe {
            let is_free = sys::ConditionalLockPage(index.0, sys::GIN_ROOT_BLKNO, mode);
            if is_free {
                sys::UnlockPage(index.0, sys::GIN_ROOT_BLKNO, mode);
            }
            !is_free
        }
    }

    /// Keeps the list's present pages from changing. Returns the first, and their number.
    pub fn seal(&self) -> (BlockNumber, BlockNumber) {
        let mut head = 0;
        // SAFETY: the index is an open GIN.
        let pages = unsafe { sys::brisk_gin_seal(self.0.0, &mut head) };
        (head, pages)
    }

    /// Frees this many sealed pages at the head, all of whose keys are in the tree.
    pub fn shorten(&self, mut pages: BlockNumber) {
        // SAFETY: as above.
        unsafe {
            while pages > 0 {
                check_for_interrupts();
                pages -= sys::brisk_gin_shorten(self.0.0, pages);
            }
            sys::FreeSpaceMapVacuum(self.0.0);
        }
    }
}

impl Drop for Merger<'_> {
    fn drop(&mut self) {
        if !thread::panicking() {
            // SAFETY: we hold the lock.
            unsafe { sys::UnlockPage(self.0.0, sys::GIN_METAPAGE_BLKNO, Self::LOCK) }
        }
    }
}
