//! GiST pages in shared buffers.

use crate::pg::exec::index_scan::ScanDesc;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;
use crate::pg::storage::buffer::{Locked, Shared};
use crate::pg::storage::sighting::Sighting;
use crate::pg::{BlockNumber, OffsetNumber};

impl<'a> Locked<'a, Shared> {
    pub fn share_gist(index: &'a Index, block: BlockNumber) -> Self {
        // SAFETY: there is no snapshot.
        unsafe { Self::share_gist_under(index, block, std::ptr::null_mut()) }
    }

    /// # Safety
    /// `snapshot` is null, or that of a scan in progress.
    #[inline]
    unsafe fn share_gist_under(
        index: &'a Index,
        block: BlockNumber,
        snapshot: sys::Snapshot,
    ) -> Self {
        // A GiST page is read whole. Asked for at once, its cache misses overlap.
        let sighting = Sighting::<true>::of(index, block);
        let expected = sighting.prefetch();
        // SAFETY: as the caller promises.
        unsafe {
            Self::share_with(index, (block, expected), |buffer| {
                sighting.renew(buffer, expected);
                if !snapshot.is_null() {
                    bare::PredicateLockPage(index.0, block, snapshot);
                }
                bare::gistcheckpage(index.0, buffer);
                #[cfg(any(feature = "pg15", feature = "pg16"))]
                bare::TestForOldSnapshot(
                    snapshot,
                    index.0,
                    crate::pg::storage::buffer::page_in(buffer),
                );
            })
        }
    }

    /// Hints that the rows of these leaf tuples are dead to every snapshot.
    pub fn mark_dead(&mut self, offsets: &[OffsetNumber]) {
        let page = self.page();
        assert!(page.is_leaf() && offsets.iter().all(|&at| (1..=page.len()).contains(&at.into())));
        // SAFETY: the page has these items, and a share lock is enough to set hints.
        unsafe {
            let header = self.raw.cast::<sys::PageHeaderData>();
            let pointers = (&raw mut (*header).pd_linp).cast::<sys::ItemIdData>();
            for &offset in offsets {
                (*pointers.add(usize::from(offset) - 1)).set_lp_flags(sys::LP_DEAD);
            }
            let special =
                self.raw.add((*header).pd_special.into()).cast::<sys::GISTPageOpaqueData>();
            (*special).flags |= sys::F_HAS_GARBAGE as u16;
            sys::MarkBufferDirtyHint(self.buffer, true);
        }
    }
}

impl<'a> ScanDesc<'a> {
    /// Locks a page for searching, which under SERIALIZABLE is remembered as a read.
    #[inline]
    pub fn share_gist(&self, block: BlockNumber) -> Locked<'a, Shared> {
        // SAFETY: the snapshot is this scan's.
        unsafe { Locked::share_gist_under(self.index, block, self.read(|scan| scan.xs_snapshot)) }
    }
}
