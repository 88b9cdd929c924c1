//! Index pages in shared buffers.

use std::marker::PhantomData;

use super::page::{Lsn, Page};
use crate::pg::BlockNumber;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;

pub struct Shared;
pub struct Exclusive;

/// A pin and a content lock, on a page of an index that is open for `'a`.
pub struct Locked<'a, Mode> {
    pub(in crate::pg) buffer: sys::Buffer,
    pub(in crate::pg) raw: sys::Page,
    lsn: Lsn,
    mode: PhantomData<(&'a Index, Mode)>,
}

/// # Safety
/// The buffer is pinned.
#[inline(always)]
pub(in crate::pg) unsafe fn page_in(buffer: sys::Buffer) -> sys::Page {
    // SAFETY: as the caller promises. This is arithmetic, and no call into the server.
    unsafe { pgrx::pg_sys::BufferGetPage(buffer) }
}

impl<'a> Locked<'a, Shared> {
    pub fn share(index: &'a Index, block: BlockNumber) -> Self {
        // SAFETY: the step does nothing.
        unsafe { Self::share_with(index, (block, 0), |_| {}) }
    }

    /// Runs a step once the page is locked. That shares the guard of the other calls, since each guard
    /// takes a `sigsetjmp`.
    ///
    /// # Safety
    /// The step holds nothing to drop, and does not panic. `seen` is zero, or some shared buffer.
    #[inline(always)]
    pub(in crate::pg) unsafe fn share_with(
        index: &'a Index,
        (block, seen): (BlockNumber, sys::Buffer),
        when_locked: impl FnOnce(sys::Buffer),
    ) -> Self {
        // That block number would ask for a new page.
        assert_ne!(block, sys::InvalidBlockNumber, "a link in index {index} leads nowhere");
        check_for_interrupts();
        // SAFETY: the index is open, and a block past its end raises an error.
        unsafe {
            let (buffer, lsn) = pg_guard_ffi_boundary(|| {
                let buffer = bare::brisk_read_buffer(index.0, block, seen);
                bare::LockBuffer(buffer, sys::BUFFER_LOCK_SHARE as _);
                when_locked(buffer);
                (buffer, bare::BufferGetLSNAtomic(buffer))
            });
            Self::adopt(buffer, lsn)
        }
    }

    /// Trades the lock for an exclusive one. Others may get in between, which the LSN then shows.
    pub fn into_exclusive(self) -> Locked<'a, Exclusive> {
        let Self { buffer, raw, .. } = *std::mem::ManuallyDrop::new(self);
        // SAFETY: the buffer is pinned and locked, and the new guard takes over both.
        let lsn = unsafe {
            pg_guard_ffi_boundary(|| {
                bare::LockBuffer(buffer, sys::BUFFER_LOCK_UNLOCK as _);
                bare::LockBuffer(buffer, sys::BUFFER_LOCK_EXCLUSIVE as _);
            });
            Page::from_raw(raw).lsn()
        };
        Locked { buffer, raw, lsn, mode: PhantomData }
    }
}

impl<Mode> Locked<'_, Mode> {
    /// # Safety
    /// We hold the buffer's pin and its lock in this mode, and nothing else will release them.
    #[inline]
    pub(in crate::pg) unsafe fn adopt(buffer: sys::Buffer, lsn: Lsn) -> Self {
        // SAFETY: as the caller promises.
        Self { buffer, raw: unsafe { page_in(buffer) }, lsn, mode: PhantomData }
    }

    /// The caller takes over the pin and the lock.
    #[inline]
    pub(in crate::pg) fn into_raw(self) -> sys::Buffer {
        std::mem::ManuallyDrop::new(self).buffer
    }

    #[inline]
    pub fn block(&self) -> BlockNumber {
        // SAFETY: the buffer is pinned, and this only reads its tag.
        unsafe { bare::BufferGetBlockNumber(self.buffer) }
    }

    #[inline]
    pub fn page(&self) -> Page<'_> {
        // SAFETY: the guard holds a pin and a lock, so the page cannot move or change.
        unsafe { Page::from_raw(self.raw) }
    }

    /// The page's LSN when the lock was taken.
    #[inline]
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }
}

impl<Mode> Drop for Locked<'_, Mode> {
    #[inline]
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the guard holds a pin and a lock.
            unsafe { sys::UnlockReleaseBuffer(self.buffer) }
        }
    }
}
