//! Segments of dynamic shared memory.

use std::sync::atomic::AtomicU32;
use std::{ptr, slice};

use crate::pg::ffi::guard::{Failure, outcome};
use crate::pg::ffi::{bare, sys};

/// Asks the server for shared memory. The error is the reason for a refusal, whatever that is.
///
/// Catching it needs no subtransaction, which a parallel query could not start: all that it leaves belongs to a
/// resource owner of our own.
///
/// # Safety
/// `call` holds no lock when it raises an error, and nothing to drop.
pub(super) unsafe fn refusable<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    use sys::ResourceReleasePhase::{RESOURCE_RELEASE_AFTER_LOCKS, RESOURCE_RELEASE_BEFORE_LOCKS};
    // SAFETY: as that says. The owner and the count of holdoffs are put back on either path.
    unsafe {
        let (outer, holdoffs) = (sys::CurrentResourceOwner, sys::InterruptHoldoffCount);
        let owner = outcome(|| bare::ResourceOwnerCreate(outer, c"pg_brisk segment".as_ptr()));
        let result = owner.and_then(|owner| {
            // A cancel must not be taken for a refusal.
            (sys::CurrentResourceOwner, sys::InterruptHoldoffCount) = (owner, holdoffs + 1);
            outcome(call)
        });
        (sys::CurrentResourceOwner, sys::InterruptHoldoffCount) = (outer, holdoffs);
        if let Ok(owner) = owner {
            for phase in RESOURCE_RELEASE_BEFORE_LOCKS..=RESOURCE_RELEASE_AFTER_LOCKS {
                sys::ResourceOwnerRelease(owner, phase, false, false);
            }
            sys::ResourceOwnerDelete(owner);
        }
        result.map_err(Failure::message)
    }
}

/// It stays mapped until it is dropped, whatever becomes of the transaction.
pub struct Segment(pub(super) *mut sys::dsm_segment);

impl Segment {
    /// The error is the system's reason to refuse.
    pub fn create(bytes: usize) -> Result<Self, String> {
        let flags = sys::DSM_CREATE_NULL_IF_MAXSEGMENTS as i32;
        // SAFETY: any size will do.
        let created = unsafe { Self::map(|| bare::dsm_create(bytes, flags)) }?;
        created.ok_or_else(|| "The server has no slot for a segment.".into())
    }

    /// # Safety
    /// `call` creates a segment or attaches to one, or returns null.
    unsafe fn map(call: impl FnOnce() -> *mut sys::dsm_segment) -> Result<Option<Self>, String> {
        // SAFETY: neither call holds a lock when it raises an error.
        let segment = unsafe {
            refusable(|| {
                let segment = call();
                if !segment.is_null() {
                    bare::dsm_pin_mapping(segment);
                }
                segment
            })
        }?;
        Ok((!segment.is_null()).then(|| Self(segment)))
    }

    /// `None` if it is gone, or the system refuses to map it.
    ///
    /// # Safety
    /// As for [`Self::attach`].
    pub(super) unsafe fn try_attach(handle: sys::dsm_handle) -> Option<Self> {
        // SAFETY: any handle will do.
        unsafe { Self::map(|| bare::dsm_attach(handle)) }.ok()?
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
