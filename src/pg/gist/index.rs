//! What an open GiST index tells, beyond any index.

use std::any::TypeId;

use smallvec::SmallVec;

use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

/// The storage parameters of a GiST index.
pub struct GistOptions {
    pub fillfactor: usize,
    pub buffering: bool,
}

const DEFAULT_FILLFACTOR: usize = 90;

impl Index {
    /// Whether the union function of a GiST column is the one exported as `symbol`.
    pub fn unites_with(
        &self,
        column: usize,
        symbol: unsafe extern "C-unwind" fn(sys::FunctionCallInfo) -> sys::Datum,
    ) -> bool {
        assert!(self.is_like(StockMethod::Gist) && column < self.key_columns());
        // SAFETY: the index has this column, and the lookup fails with an error if it must.
        let function = unsafe {
            (*sys::index_getprocinfo(self.0, column as i16 + 1, sys::GIST_UNION_PROC as u16))
                .fn_addr
        };
        function.is_some_and(|function| std::ptr::fn_addr_eq(function, symbol))
    }

    pub fn gist_options(&self) -> GistOptions {
        assert!(self.is_like(StockMethod::Gist));
        // SAFETY: both GiST methods parse their options into this struct.
        match unsafe { (*self.0).rd_options.cast::<sys::GiSTOptions>().as_ref() } {
            None => GistOptions { fillfactor: DEFAULT_FILLFACTOR, buffering: false },
            Some(options) => GistOptions {
                fillfactor: options.fillfactor as usize,
                buffering: options.buffering_mode
                    == sys::GistOptBufferingMode::GIST_OPTION_BUFFERING_ON,
            },
        }
    }

    /// One `T` for each key column, which the relation cache keeps.
    #[inline]
    pub fn cached<T: Copy + 'static>(&self, describe: impl Fn(usize) -> T) -> SmallVec<[T; 2]> {
        #[repr(C)]
        struct Cache<T>(TypeId, [T; 0]);
        const { assert!(align_of::<Cache<T>>() <= sys::MAXIMUM_ALIGNOF as usize) };
        assert!(self.is_like(StockMethod::Gist));
        let count = self.key_columns();
        // SAFETY: core's GiST leaves `rd_amcache` to us, and it starts with the type that it holds. Any
        // catalog access may free it, so it is copied at once, and set only when `describe` is done.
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
