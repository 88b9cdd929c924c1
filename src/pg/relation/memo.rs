//! What we have worked out about a GiST or GIN index, kept with its entry in the relation cache.

use std::any::TypeId;

use smallvec::SmallVec;

use super::index::Index;
use super::stock::StockMethod;
use crate::pg::ffi::sys;

impl Index {
    /// One `T` for each key column, which the relation cache keeps.
    #[inline]
    pub fn cached<T: Copy + 'static>(&self, describe: impl Fn(usize) -> T) -> SmallVec<[T; 2]> {
        #[repr(C)]
        struct Cache<T>(TypeId, [T; 0]);
        const { assert!(align_of::<Cache<T>>() <= sys::MAXIMUM_ALIGNOF as usize) };
        assert!(self.is_like(StockMethod::Gist) || self.is_like(StockMethod::Gin));
        let count = self.key_columns();
        // SAFETY: core leaves `rd_amcache` of these two to us, and it starts with the type that it holds.
        // Any catalog access may free it, so it is copied at once, and set only after `describe`.
        unsafe {
            let cache = (*self.0).rd_amcache.cast::<Cache<T>>();
            if !cache.is_null() {
                assert!((*cache).0 == TypeId::of::<T>(), "an index keeps a single type");
                let columns = (&raw const (*cache).1).cast();
                return SmallVec::from_slice(std::slice::from_raw_parts(columns, count));
            }
            let columns: SmallVec<[T; 2]> = (0..count).map(describe).collect();
            let bytes = size_of::<Cache<T>>() + size_of_val(&*columns);
            let cache = sys::MemoryContextAlloc((*self.0).rd_indexcxt, bytes).cast::<Cache<T>>();
            (&raw mut (*cache).0).write(TypeId::of::<T>());
            (&raw mut (*cache).1).cast::<T>().copy_from(columns.as_ptr(), count);
            (*self.0).rd_amcache = cache.cast();
            columns
        }
    }
}
