//! Segments of dynamic shared memory.

use std::sync::atomic::AtomicU32;
use std::{ptr, slice};

use crate::pg::ffi::guard::outcome;
use crate::pg::ffi::{bare, sys};

/// It stays mapped until it is dropped, whatever becomes of the transaction.
pub struct Segment(pub(super) *mut sys::dsm_segment);

impl Segment {
    /// The error is the system's reason to refuse, whatever that is.
    ///
    /// Catching it needs no subtransaction, which a parallel query could not start: it comes with no lock
    /// held, and all that it leaves belongs to a resource owner of our own.
    pub fn create(bytes: usize) -> Result<Self, String> {
        use sys::ResourceReleasePhase::{
            RESOURCE_RELEASE_AFTER_LOCKS, RESOURCE_RELEASE_BEFORE_LOCKS,
        };
        // SAFETY: as that says. The owner and the count of holdoffs are put back on either path.
        unsafe {
            let (outer, holdoffs) = (sys::CurrentResourceOwner, sys::InterruptHoldoffCount);
            let owner = sys::ResourceOwnerCreate(outer, c"pg_brisk segment".as_ptr());
            // A cancel must not be taken for a refusal.
            (sys::CurrentResourceOwner, sys::InterruptHoldoffCount) = (owner, holdoffs + 1);
            let created = outcome(|| {
                let segment = bare::dsm_create(bytes, sys::DSM_CREATE_NULL_IF_MAXSEGMENTS as i32);
                if !segment.is_null() {
                    bare::dsm_pin_mapping(segment);
                }
                segment
            });
            (sys::CurrentResourceOwner, sys::InterruptHoldoffCount) = (outer, holdoffs);
            for phase in RESOURCE_RELEASE_BEFORE_LOCKS..=RESOURCE_RELEASE_AFTER_LOCKS {
                sys::ResourceOwnerRelease(owner, phase, false, false);
            }
            sys::ResourceOwnerDelete(owner);
            match created {
                Ok(segment) if segment.is_null() => {
                    Err("The server has no slot for a segment.".into())
                }
                Ok(segment) => Ok(Self(segment)),
                Err(failure) => Err(failure.message()),
            }
        }
    }

    /// `None` if it is gone.
    ///
    /// # Safety
    /// Whoever made the segment uses it as the caller will.
    pub(in crate::pg) unsafe fn attach(handle: sys::dsm_handle) -> Option<Self> {
        // SAFETY: any handle will do.
        unsafe {
            let segment = sys::dsm_attach(handle).as_mut()?;
            sys::dsm_pin_mapping(segment);
            Some(Self(segment))
        }
    }

    pub(in crate::pg) fn handle(&self) -> sys::dsm_handle {
        // SAFETY: the segment is mapped.
        unsafe { bare::dsm_segment_handle(self.0) }
    }

    pub(super) fn place(&self) -> *mut [u8] {
        // SAFETY: as above.
        unsafe {
            let start = bare::dsm_segment_address(self.0).cast();
            ptr::slice_from_raw_parts_mut(start, bare::dsm_segment_map_length(self.0))
        }
    }

    /// For a segment that nobody else has yet. It may be made of memory that was used before.
    pub fn clear(&mut self) {
        // SAFETY: to share a segment, one must give it up or make it `Words`.
        unsafe { (*self.place()).fill(0) }
    }
}

impl Drop for Segment {
    fn drop(&mut self) {
        // SAFETY: the segment is mapped. It has no callbacks, so this only unmaps it.
        unsafe { bare::dsm_detach(self.0) }
    }
}

/// A segment that processes share with no lock.
pub struct Words {
    pub(in crate::pg) segment: Segment,
    place: *const [u8],
}

impl Words {
    /// They start as zeros.
    pub fn create(count: usize) -> Option<Self> {
        let mut segment = Segment::create(count * size_of::<AtomicU32>()).ok()?;
        segment.clear();
        Some(Self::of(segment))
    }

    pub(in crate::pg) fn of(segment: Segment) -> Self {
        Self { place: segment.place(), segment }
    }

    /// There may be more than were asked for.
    #[inline]
    pub fn get(&self) -> &[AtomicU32] {
        // SAFETY: the segment is mapped at a page's start, and all processes use it as atomics.
        unsafe {
            slice::from_raw_parts(self.place.cast(), self.place.len() / size_of::<AtomicU32>())
        }
    }
}
