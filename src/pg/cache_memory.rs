//! The store of the column cache, in memory that all connections share.
//!
//! Work on it runs under a lightweight lock, so it does not call the server.

use std::slice;

use brisk_columns::store::{Geometry, MOST_SEGMENTS, Memory, MemoryMut, Store};

use super::sys;

const _: () = assert!(MOST_SEGMENTS == sys::BRISK_CACHE_SEGMENTS as usize);

/// The lock, and the segments as they are under it.
pub struct Segments<const IS_EXCLUSIVE: bool> {
    map: &'static sys::BriskCacheMap,
    /// Those of the directory, and of each other segment.
    bytes: [usize; 2],
}

impl<const IS_EXCLUSIVE: bool> Segments<IS_EXCLUSIVE> {
    /// `Err` has the size of a cache that has no directory yet, or zero if it has not even that.
    fn lock() -> Result<Store<Self>, usize> {
        // SAFETY: the map is this backend's, and changes only while the lock is being taken.
        let map = unsafe { &*sys::brisk_cache_lock(IS_EXCLUSIVE) };
        let mut memory = Self { map, bytes: [0; 2] };
        if map.count == 0 {
            return Err(map.size);
        }
        let geometry = Geometry::new(map.size);
        memory.bytes = [0, 1].map(|number| geometry.segment_bytes(number).unwrap_or(0));
        Ok(Store { geometry, memory })
    }

    #[inline]
    fn place(&self, number: usize) -> (*mut u8, usize) {
        (self.map.addresses[..self.count()][number].cast(), self.bytes[number.min(1)])
    }
}

impl<const IS_EXCLUSIVE: bool> Drop for Segments<IS_EXCLUSIVE> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we hold the lock.
            unsafe { sys::brisk_cache_unlock() }
        }
    }
}

impl<const IS_EXCLUSIVE: bool> Memory for Segments<IS_EXCLUSIVE> {
    #[inline]
    fn count(&self) -> usize {
        self.map.count as usize
    }

    #[inline]
    fn segment(&self, number: usize) -> &[u8] {
        let (start, bytes) = self.place(number);
        // SAFETY: the segment is mapped with this size, and the lock keeps writers out.
        unsafe { slice::from_raw_parts(start, bytes) }
    }
}

impl MemoryMut for Segments<true> {
    #[inline]
    fn segment_mut(&mut self, number: usize) -> &mut [u8] {
        let (start, bytes) = self.place(number);
        // SAFETY: the segment is mapped with this size, and the lock keeps all others out.
        unsafe { slice::from_raw_parts_mut(start, bytes) }
    }
}

/// `None` if there is no store yet.
#[inline]
pub fn read<T>(work: impl FnOnce(&Store<Segments<false>>) -> T) -> Option<T> {
    Segments::lock().ok().map(|store| work(&store))
}

pub fn write<T>(work: impl FnOnce(&mut Store<Segments<true>>) -> T) -> Option<T> {
    Segments::lock().ok().map(|mut store| work(&mut store))
}

/// Sets the store's size. Another than it has discards it.
pub fn configure(bytes: usize) {
    // SAFETY: we do not hold the lock, so nothing borrows the map.
    unsafe { sys::brisk_cache_configure(bytes) }
}

/// Adds segments until a string of this length fits, or there can be no more. Unless it `insists`,
/// it does not soon ask again for memory that the system has refused.
pub fn grow_for(length: usize, insists: bool) {
    let next_segment = || match Segments::<false>::lock() {
        Ok(store) if store.has_room(length) => None,
        Ok(store) => store.geometry.segment_bytes(store.memory.count()),
        Err(0) => None,
        Err(size) => Geometry::new(size).segment_bytes(0),
    };
    // SAFETY: as above. The size is that of the next segment, as the map last showed.
    while next_segment().is_some_and(|bytes| unsafe { sys::brisk_cache_grow(bytes, insists) }) {}
}
