//! Memory contexts, and Rust values that must not outlive one.

use std::ffi::CStr;

use pgrx::PgMemoryContexts;
use smallvec::SmallVec;

use super::sys;

/// A child of the current context, which goes when its parent does, if not before.
pub(super) fn new_context(name: &'static CStr) -> sys::MemoryContext {
    // SAFETY: the server keeps the name's pointer, which is static.
    unsafe {
        sys::AllocSetContextCreateInternal(
            sys::CurrentMemoryContext,
            name.as_ptr(),
            sys::ALLOCSET_DEFAULT_MINSIZE as usize,
            sys::ALLOCSET_DEFAULT_INITSIZE as usize,
            sys::ALLOCSET_DEFAULT_MAXSIZE as usize,
        )
    }
}

/// Runs `work` with `context` current.
///
/// # Safety
/// `context` is live throughout.
#[inline]
pub(super) unsafe fn within<T>(context: sys::MemoryContext, work: impl FnOnce() -> T) -> T {
    // SAFETY: both contexts are live. After an error, the abort picks the current context.
    unsafe {
        let previous = sys::MemoryContextSwitchTo(context);
        let result = work();
        sys::MemoryContextSwitchTo(previous);
        result
    }
}

/// Moves `value` to the heap, to be dropped when `context` is reset or deleted. That may be during
/// an abort, so its `Drop` must not call the server.
///
/// # Safety
/// `context` is live.
pub(super) unsafe fn attach<T>(context: sys::MemoryContext, value: T) -> *mut T {
    PgMemoryContexts::For(context).leak_and_drop_on_delete(value)
}

/// A context for what the server allocates while it works on one row. It is deleted with the
/// context that was current when it was made, which the holder must not outlive.
pub struct Scratch(sys::MemoryContext);

impl Scratch {
    pub fn new() -> Self {
        Self(new_context(c"pg_brisk scratch"))
    }

    /// Frees what the previous call allocated, and runs `work`.
    #[inline]
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context lives as long as its parent, and `&mut self` rules out nesting.
        unsafe {
            if !(*self.0).isReset {
                sys::MemoryContextReset(self.0);
            }
            within(self.0, work)
        }
    }
}

/// Runs `work` in a context of its own, and then frees all that it left there.
pub fn in_temporary_context<T>(work: impl FnOnce() -> T) -> T {
    let context = new_context(c"pg_brisk work");
    // SAFETY: the context is ours, and no longer current when it is deleted.
    unsafe {
        let result = within(context, work);
        sys::MemoryContextDelete(context);
        result
    }
}

/// A copy of some bytes, at an address that suits any of the server's structs.
pub(super) struct Aligned(SmallVec<[u64; 16]>);

impl Aligned {
    pub fn new(parts: &[&[u8]]) -> Self {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        let mut words = SmallVec::new();
        brisk_memory::grow(length, || words.try_reserve_exact(length.div_ceil(8)));
        words.resize(length.div_ceil(8), 0);
        let mut to: &mut [u8] = bytemuck::cast_slice_mut(&mut words);
        for part in parts {
            to.split_off_mut(..part.len()).expect("room for each part").copy_from_slice(part);
        }
        Self(words)
    }

    /// Valid until `self` moves.
    pub fn as_ptr<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}
