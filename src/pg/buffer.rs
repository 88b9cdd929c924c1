//! Index pages in shared buffers.

use std::marker::PhantomData;

use super::gin_page::GinPage;
use super::page::{Lsn, Page};
use super::relation::Index;
use super::{BlockNumber, OffsetNumber, sys};

pub struct Shared;
pub struct Exclusive;

/// A pin and a content lock.
pub struct Locked<Mode> {
    pub(super) held: sys::BriskLockedPage,
    mode: PhantomData<Mode>,
}

impl Locked<Shared> {
    pub fn read_gin(index: &Index, block: BlockNumber) -> Self {
        assert_ne!(block, sys::InvalidBlockNumber, "a link in index {index} leads nowhere");
        // SAFETY: the index is open, and a block past its end raises an error.
        unsafe { Self::adopt(sys::brisk_share_page(index.0, block)) }
    }

    /// # Safety
    /// We hold the buffer's pin and share lock, and nothing else will release them.
    pub(super) unsafe fn adopt(held: sys::BriskLockedPage) -> Self {
        Self { held, mode: PhantomData }
    }

    pub fn gin(&self) -> GinPage<'_> {
        GinPage(self.page())
    }

    pub fn block(&self) -> BlockNumber {
        // SAFETY: the buffer is pinned.
        unsafe { sys::BufferGetBlockNumber(self.held.buffer) }
    }

    /// Reads a page of a GiST index.
    pub fn read(index: &Index, block: BlockNumber) -> Self {
        // SAFETY: there is no snapshot.
        unsafe { Self::read_under(index, block, std::ptr::null_mut()) }
    }

    /// # Safety
    /// `snapshot` is null, or that of a scan in progress.
    #[inline]
    pub(super) unsafe fn read_under(
        index: &Index,
        block: BlockNumber,
        snapshot: sys::Snapshot,
    ) -> Self {
        // That block number would ask for a new page.
        assert_ne!(block, sys::InvalidBlockNumber, "a link in index {index} leads nowhere");
        let mode = sys::BUFFER_LOCK_SHARE as i32;
        // SAFETY: the index is open, and a block past its end raises an error.
        let held = unsafe { sys::brisk_lock_gist_page(index.0, block, mode, snapshot) };
        Self { held, mode: PhantomData }
    }

    /// Trades the lock for an exclusive one. Others may get in between, which the LSN then shows.
    pub fn into_exclusive(self) -> Locked<Exclusive> {
        let sys::BriskLockedPage { page, buffer, .. } = std::mem::ManuallyDrop::new(self).held;
        // SAFETY: the buffer is pinned and locked, and the new guard takes over both.
        let lsn = unsafe { sys::brisk_relock_exclusive(buffer) };
        Locked { held: sys::BriskLockedPage { page, lsn, buffer }, mode: PhantomData }
    }

    /// Hints that the rows of these leaf tuples are dead to every snapshot.
    pub fn mark_dead(&mut self, offsets: &[OffsetNumber]) {
        let page = self.page();
        assert!(page.is_leaf() && offsets.iter().all(|&at| (1..=page.len()).contains(&at.into())));
        // SAFETY: the page has these items, and a share lock is enough to set hints.
        unsafe {
            let header = self.held.page.cast::<sys::PageHeaderData>();
            let pointers = (&raw mut (*header).pd_linp).cast::<sys::ItemIdData>();
            for &offset in offsets {
                (*pointers.add(usize::from(offset) - 1)).set_lp_flags(sys::LP_DEAD);
            }
            let special =
                self.held.page.add((*header).pd_special.into()).cast::<sys::GISTPageOpaqueData>();
            (*special).flags |= sys::F_HAS_GARBAGE as u16;
            sys::MarkBufferDirtyHint(self.held.buffer, true);
        }
    }
}

impl<Mode> Locked<Mode> {
    #[inline]
    pub fn page(&self) -> Page<'_> {
        // SAFETY: the guard holds a pin and a lock, so the page cannot move or change.
        unsafe { Page::from_raw(self.held.page) }
    }

    /// The page's LSN when the lock was taken.
    #[inline]
    pub fn lsn(&self) -> Lsn {
        self.held.lsn
    }
}

impl<Mode> Drop for Locked<Mode> {
    #[inline]
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the guard holds a pin and a lock.
            unsafe { sys::UnlockReleaseBuffer(self.held.buffer) }
        }
    }
}
