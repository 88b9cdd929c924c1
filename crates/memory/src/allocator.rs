//! The system's allocator, with a reserve for the small requests that it refuses.

use std::alloc::{GlobalAlloc, Layout, System};
use std::hint::black_box;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use linked_list_allocator::Heap;

use crate::OutOfMemory;

/// The most that one allocation may ask for, unless it is prepared to fail.
pub const SMALL: usize = 128 << 10;
/// It lasts from a refusal to the next safe point, and through the error that is raised there.
const RESERVE_BYTES: usize = 8 * SMALL;
/// What optional work leaves to the server, whose own allocations cannot step aside.
const HEADROOM: usize = 1 << 20;

/// A page of it takes no memory until it is used.
static mut RESERVE: [u8; RESERVE_BYTES] = [0; RESERVE_BYTES];
static HEAP: Mutex<Heap> = Mutex::new(Heap::empty());
pub(crate) static NEEDS_CHECK: AtomicBool = AtomicBool::new(false);
/// Whether the allocation in progress is prepared to fail.
static MAY_FAIL: AtomicBool = AtomicBool::new(false);

pub struct Allocator;

fn heap() -> MutexGuard<'static, Heap> {
    let mut heap = HEAP.lock().unwrap_or_else(PoisonError::into_inner);
    if heap.size() == 0 {
        // SAFETY: this runs once, and nothing else uses the array.
        unsafe { heap.init((&raw mut RESERVE).cast(), RESERVE_BYTES) }
    }
    heap
}

#[inline]
fn is_reserved(address: *mut u8) -> bool {
    address.addr().wrapping_sub((&raw const RESERVE).addr()) < RESERVE_BYTES
}

#[cold]
fn from_reserve(layout: Layout) -> *mut u8 {
    if MAY_FAIL.load(Relaxed) {
        return ptr::null_mut();
    }
    NEEDS_CHECK.store(true, Relaxed);
    heap().allocate_first_fit(layout).map_or(ptr::null_mut(), NonNull::as_ptr)
}

#[inline(always)]
fn from_system(_bytes: usize, allocate: impl FnOnce() -> *mut u8) -> Option<*mut u8> {
    #[cfg(feature = "faults")]
    if crate::faults::refuses(_bytes, MAY_FAIL.load(Relaxed)) {
        return None;
    }
    Some(allocate()).filter(|address| !address.is_null())
}

// SAFETY: each block comes from the system or from the reserve, and its address tells which gets it
// back. Neither unwinds.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promises are the same.
        from_system(layout.size(), || unsafe { System.alloc(layout) })
            .unwrap_or_else(|| from_reserve(layout))
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above, and a block of the reserve is as long as the layout says.
        unsafe {
            from_system(layout.size(), || System.alloc_zeroed(layout)).unwrap_or_else(|| {
                let address = from_reserve(layout);
                if !address.is_null() {
                    address.write_bytes(0, layout.size());
                }
                address
            })
        }
    }

    #[inline]
    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        // SAFETY: the block goes back to where it came from, with its layout.
        unsafe {
            match is_reserved(address) {
                true => heap().deallocate(NonNull::new_unchecked(address), layout),
                false => System.dealloc(address, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: the caller promises that the new size makes a layout. Both blocks are as long as
        // what is copied, and a refusal leaves the old one as it was.
        unsafe {
            if !is_reserved(old)
                && let Some(new) = from_system(bytes, || System.realloc(old, layout, bytes))
            {
                return new;
            }
            let new = self.alloc(Layout::from_size_align_unchecked(bytes, layout.align()));
            if !new.is_null() {
                new.copy_from_nonoverlapping(old, bytes.min(layout.size()));
                self.dealloc(old, layout);
            }
            new
        }
    }
}

/// Runs a container's `try_reserve` for about `bytes`, and keeps it from the reserve.
#[inline]
pub fn attempt<E>(
    bytes: usize,
    try_reserve: impl FnOnce() -> Result<(), E>,
) -> Result<(), OutOfMemory> {
    // A hash table calls back while it grows, so this may unwind.
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            MAY_FAIL.store(false, Relaxed);
        }
    }
    let _reset = Reset;
    MAY_FAIL.store(true, Relaxed);
    try_reserve().map_err(|_| OutOfMemory(bytes))
}

/// Whether the system would give this much now, and have some left. It touches no page.
///
/// It asks the kernel itself: freeing a large block would change how `malloc` places later ones.
pub fn is_available(bytes: usize) -> bool {
    let bytes = bytes.saturating_add(HEADROOM);
    let (access, kind) =
        (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the mapping is a new one, and nothing else learns of it.
    let map = || unsafe {
        let address = libc::mmap(ptr::null_mut(), bytes, access, kind, -1, 0);
        let is_mapped = address != libc::MAP_FAILED && libc::munmap(address, bytes) == 0;
        if is_mapped { address.cast() } else { ptr::null_mut() }
    };
    attempt(bytes, || from_system(bytes, map).map(drop).ok_or(())).is_ok()
}

/// Whether the reserve has been used since the last [`check`].
#[inline]
pub fn needs_check() -> bool {
    NEEDS_CHECK.load(Relaxed)
}

/// Unwinds if memory is still short. The shortage may have been that of an earlier statement.
#[cold]
pub fn check() {
    NEEDS_CHECK.store(false, Relaxed);
    #[cfg(feature = "faults")]
    crate::faults::check();
    crate::grow(SMALL, || black_box(&mut Vec::<u8>::new()).try_reserve_exact(SMALL));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_of_the_reserve_moves_out_when_it_grows() {
        let layout = Layout::new::<[u64; 4]>();
        // SAFETY: each block is used within its layout, and freed once.
        unsafe {
            let old = heap().allocate_first_fit(layout).unwrap().as_ptr();
            old.cast::<[u64; 4]>().write([1, 2, 3, 4]);
            assert!(is_reserved(old));
            let new = Allocator.realloc(old, layout, 64);
            assert!(!is_reserved(new) && heap().used() == 0);
            assert_eq!(new.cast::<[u64; 4]>().read(), [1, 2, 3, 4]);
            Allocator.dealloc(new, Layout::new::<[u64; 8]>());
        }
    }

    #[test]
    fn more_than_any_machine_has_is_not_available() {
        assert!(is_available(1 << 20) && !is_available(1 << 60) && !is_available(usize::MAX));
    }
}
