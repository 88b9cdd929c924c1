//! Memory that all connections share: a growing list of dynamic segments, and one lightweight lock.
//!
//! Its control struct is small enough for the slack that the server keeps, so it needs no preloading.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr;

use bytemuck::Pod;

use super::segment::Segment;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, sys};

pub const MOST_SEGMENTS: usize = 65;

#[repr(C)]
struct Control {
    lock: sys::LWLock,
    /// Goes up when the segments are discarded.
    generation: u64,
    count: usize,
    handles: [sys::dsm_handle; MOST_SEGMENTS],
    /// What the pool's user keeps beside the segments.
    header: [u64; 4],
}

/// One backend's view of a pool, whose user keeps an `H` in it.
pub struct Pool<H> {
    /// As `pg_shmem_allocations` and the lock's wait event have it.
    names: [&'static CStr; 2],
    control: *mut Control,
    generation: u64,
    mapped: Vec<(Segment, *mut [u8])>,
    header: PhantomData<H>,
}

/// A pool that is locked. Work on it should not call the server.
pub struct LockedPool<'a, H, const IS_EXCLUSIVE: bool>(&'a mut Pool<H>);

impl<H: Pod> Pool<H> {
    pub const fn new(name: &'static CStr, wait_event: &'static CStr) -> Self {
        const { assert!(size_of::<H>() <= size_of::<[u64; 4]>()) };
        let (names, control) = ([name, wait_event], ptr::null_mut());
        Self { names, control, generation: 0, mapped: Vec::new(), header: PhantomData }
    }

    #[inline]
    pub fn lock<const IS_EXCLUSIVE: bool>(&mut self) -> LockedPool<'_, H, IS_EXCLUSIVE> {
        if self.control.is_null() {
            self.find_control();
        }
        let mode =
            if IS_EXCLUSIVE { sys::LWLockMode::LW_EXCLUSIVE } else { sys::LWLockMode::LW_SHARED };
        // SAFETY: the struct is initialised, and is read under its lock.
        unsafe {
            sys::LWLockAcquire(&raw mut (*self.control).lock, mode);
            if (self.generation, self.mapped.len())
                != ((*self.control).generation, (*self.control).count)
            {
                self.catch_up();
            }
        }
        LockedPool(self)
    }

    #[cold]
    fn find_control(&mut self) {
        let [name, wait_event] = self.names.map(CStr::as_ptr);
        // SAFETY: this is the sequence that the server asks for. Both names are static.
        self.control = unsafe {
            pg_guard_ffi_boundary(|| {
                let (startup, mut is_found) = (bare::brisk_shared_memory_lock(), false);
                bare::LWLockAcquire(startup, sys::LWLockMode::LW_EXCLUSIVE);
                let control = bare::ShmemInitStruct(name, size_of::<Control>(), &mut is_found)
                    .cast::<Control>();
                if !is_found {
                    control.write_bytes(0, 1);
                    bare::LWLockInitialize(&raw mut (*control).lock, bare::LWLockNewTrancheId());
                }
                bare::LWLockRelease(startup);
                bare::LWLockRegisterTranche((*control).lock.tranche.into(), wait_event);
                control
            })
        };
    }

    /// # Safety
    /// We hold the lock.
    #[cold]
    unsafe fn catch_up(&mut self) {
        // SAFETY: as the caller promises. A pool's segments are used only under its lock.
        unsafe {
            let Control { generation, count, handles, .. } = *self.control;
            if std::mem::replace(&mut self.generation, generation) != generation {
                self.mapped.clear();
            }
            for &handle in &handles[self.mapped.len()..count] {
                self.map(Segment::attach(handle).expect("a pool's segment is pinned"));
            }
        }
    }

    fn map(&mut self, segment: Segment) {
        let place = segment.place();
        self.mapped.push((segment, place));
    }
}

impl<H: Pod, const IS_EXCLUSIVE: bool> LockedPool<'_, H, IS_EXCLUSIVE> {
    #[inline]
    pub fn header(&self) -> H {
        // SAFETY: we hold the lock, and the place is large enough for an `H`, which any bytes are.
        unsafe { (&raw const (*self.0.control).header).cast::<H>().read_unaligned() }
    }

    /// With [`Self::count`], this tells whether the list of segments is still the same.
    pub fn generation(&self) -> u64 {
        self.0.generation
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.0.mapped.len()
    }

    #[inline]
    pub fn segment(&self, number: usize) -> &[u8] {
        // SAFETY: the segment is mapped, and the lock keeps writers out.
        unsafe { &*self.0.mapped[number].1 }
    }
}

impl<H: Pod> LockedPool<'_, H, true> {
    pub fn set_header(&mut self, header: H) {
        // SAFETY: as for `header`, and the lock keeps all others out.
        unsafe { (&raw mut (*self.0.control).header).cast::<H>().write_unaligned(header) }
    }

    #[inline]
    pub fn segment_mut(&mut self, number: usize) -> &mut [u8] {
        // SAFETY: the segment is mapped, and the lock keeps all others out.
        unsafe { &mut *self.0.mapped[number].1 }
    }

    /// The segment then lasts until it is discarded, or the server stops.
    pub fn push(&mut self, segment: Segment) {
        // SAFETY: the lock keeps all others out.
        unsafe {
            (*self.0.control).handles[self.count()] = segment.handle();
            sys::dsm_pin_segment(segment.0);
            (*self.0.control).count += 1;
        }
        self.0.map(segment);
    }

    /// Each segment goes once every backend has taken the lock again, or has ended.
    pub fn discard(&mut self) {
        // SAFETY: the lock keeps all others out, and each segment has been pinned once.
        unsafe {
            (*self.0.control).generation += 1;
            (self.0.generation, (*self.0.control).count) = ((*self.0.control).generation, 0);
            self.0
                .mapped
                .drain(..)
                .for_each(|(segment, _)| sys::dsm_unpin_segment(segment.handle()));
        }
    }
}

impl<H, const IS_EXCLUSIVE: bool> Drop for LockedPool<'_, H, IS_EXCLUSIVE> {
    #[inline]
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we hold the lock.
            unsafe { sys::LWLockRelease(&raw mut (*self.0.control).lock) }
        }
    }
}
