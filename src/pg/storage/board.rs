//! Words that all backends share with no lock, from their first use until the server stops.
//!
//! The handle of their segment fits in the slack that the server keeps, so they need no preloading.

use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use once_cell::sync::OnceCell;

use super::segment::{Segment, refusable};
use crate::pg::ffi::{bare, sys};
use crate::pg::process::session;

/// How long after a refusal a backend asks again.
const RETRY_MICROSECONDS: i64 = 60_000_000;

pub struct Board {
    /// As `pg_shmem_allocations` has it.
    name: &'static CStr,
    length: usize,
    words: OnceCell<&'static [AtomicU64]>,
    retry_at: AtomicI64,
}

impl Board {
    pub const fn new(name: &'static CStr, length: usize) -> Self {
        Self { name, length, words: OnceCell::new(), retry_at: AtomicI64::new(i64::MIN) }
    }

    pub fn is_open(&self) -> bool {
        self.words.get().is_some()
    }

    /// The words start as zeros. `None` if the server or the system has no room for them, which is no error.
    #[inline]
    pub fn open(&self) -> Option<&'static [AtomicU64]> {
        self.words.get().copied().or_else(|| self.map())
    }

    #[cold]
    fn map(&self) -> Option<&'static [AtomicU64]> {
        let (now, bytes) = (session::now(), self.length * size_of::<AtomicU64>());
        (now >= self.retry_at.load(Relaxed)).then_some(())?;
        self.retry_at.store(now + RETRY_MICROSECONDS, Relaxed);
        // SAFETY: the lock is the one that the server has for this, and nothing under it raises an error. The
        // segment is never unmapped, starts on a cache line, and is used by all as atomics. An upgrade of the library
        // that has skipped the restart may have left one of another size.
        unsafe {
            let lock = bare::brisk_shared_memory_lock();
            sys::LWLockAcquire(lock, sys::LWLockMode::LW_EXCLUSIVE);
            let segment = self.find_or_create(bytes);
            sys::LWLockRelease(lock);
            let place = std::mem::ManuallyDrop::new(segment?).place();
            (place.len() >= bytes).then_some(())?;
            Some(*self.words.get_or_init(|| std::slice::from_raw_parts(place.cast(), self.length)))
        }
    }

    /// # Safety
    /// We hold the lock for shared memory of extensions.
    unsafe fn find_or_create(&self, bytes: usize) -> Option<Segment> {
        const NO_HANDLE: sys::dsm_handle = 0;
        let (name, size, mut is_found) = (self.name.as_ptr(), size_of_val(&NO_HANDLE), false);
        // SAFETY: the lock guards the handle. The server gives up its own lock before it refuses the struct.
        unsafe {
            let handle = refusable(|| bare::ShmemInitStruct(name, size, &mut is_found)).ok()?;
            let handle = handle.cast::<sys::dsm_handle>();
            if !is_found {
                *handle = NO_HANDLE;
            }
            if *handle != NO_HANDLE {
                return Segment::try_attach(*handle);
            }
            let mut segment = Segment::create(bytes).ok()?;
            segment.clear();
            sys::dsm_pin_segment(segment.0);
            *handle = segment.handle();
            Some(segment)
        }
    }
}
