//! Memory contexts, and the references that must not outlive one.

use std::ffi::{CStr, c_void};
use std::marker::PhantomData;

use smallvec::SmallVec;

use crate::pg::ffi::guard::guard_quietly;
use crate::pg::ffi::{bare, sys};

/// A memory context that is neither reset nor deleted during `'a`.
#[derive(Clone, Copy)]
pub struct Memory<'a>(sys::MemoryContext, PhantomData<&'a ()>);

impl<'a> Memory<'a> {
    /// # Safety
    /// As the type says.
    #[inline]
    pub(in crate::pg) unsafe fn new(context: sys::MemoryContext) -> Self {
        Self(context, PhantomData)
    }

    /// Lends out the current context.
    #[inline(always)]
    pub fn current<T>(work: impl FnOnce(Memory) -> T) -> T {
        // SAFETY: whoever has made it current is waiting for us to return.
        work(unsafe { Memory::new(sys::CurrentMemoryContext) })
    }

    pub(in crate::pg) fn raw(self) -> sys::MemoryContext {
        self.0
    }

    /// Runs `work` with this context current, so that the server allocates there.
    #[inline(always)]
    pub fn enter<T>(self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is live.
        unsafe { within(self.0, work) }
    }

    /// The parts, joined at an address that suits any of the server's structs.
    #[inline]
    pub fn join(self, parts: &[&[u8]]) -> &'a [u8] {
        let length = parts.iter().map(|part| part.len()).sum();
        // SAFETY: the allocation is as long as the parts together.
        unsafe {
            let start = sys::MemoryContextAlloc(self.0, length).cast::<u8>();
            parts.iter().fold(start, |to, part| {
                to.copy_from_nonoverlapping(part.as_ptr(), part.len());
                to.add(part.len())
            });
            std::slice::from_raw_parts(start, length)
        }
    }

    /// Moves a struct here. It is never dropped.
    pub(in crate::pg) fn place<T>(self, value: T) -> *mut T {
        const { assert!(align_of::<T>() <= sys::MAXIMUM_ALIGNOF as usize) };
        // SAFETY: the allocation is large enough, and aligned.
        unsafe {
            let pointer = sys::MemoryContextAllocZero(self.0, size_of::<T>()).cast::<T>();
            pointer.write(value);
            pointer
        }
    }
}

/// Moves a struct to the current context, for the server to take over.
pub(in crate::pg) fn hand_over<T>(value: T) -> *mut T {
    Memory::current(|memory| memory.place(value))
}

/// A context that goes when its parent does, if not before.
///
/// # Safety
/// `parent` is live.
pub(in crate::pg) unsafe fn new_context(
    parent: sys::MemoryContext,
    name: &'static CStr,
) -> sys::MemoryContext {
    // SAFETY: as the caller promises. The server keeps the name's pointer, which is static.
    unsafe {
        sys::AllocSetContextCreateInternal(
            parent,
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
#[inline(always)]
pub(in crate::pg) unsafe fn within<T>(context: sys::MemoryContext, work: impl FnOnce() -> T) -> T {
    // SAFETY: both contexts are live. After an error, the abort picks the current context.
    unsafe {
        let previous = (&raw mut sys::CurrentMemoryContext).replace(context);
        let result = work();
        sys::CurrentMemoryContext = previous;
        result
    }
}

/// Whether a reset would free anything. To make a child, as an expanded array does, leaves the flag set.
///
/// # Safety
/// `context` is live.
#[inline]
pub(in crate::pg) unsafe fn is_in_use(context: sys::MemoryContext) -> bool {
    // SAFETY: as the caller promises.
    unsafe { !(*context).isReset || !(*context).firstchild.is_null() }
}

/// Frees all that is in a context.
///
/// # Safety
/// `context` is live, and nothing in it is used again.
#[inline]
pub(in crate::pg) unsafe fn reset(context: sys::MemoryContext) {
    // SAFETY: as the caller promises.
    unsafe {
        if is_in_use(context) {
            sys::MemoryContextReset(context);
        }
    }
}

/// Moves `value` to `context`, to be dropped when that is reset or deleted. This may be during an
/// abort, so its `Drop` must not call the server, but to free memory.
///
/// # Safety
/// `context` is live.
pub(in crate::pg) unsafe fn attach<T>(context: sys::MemoryContext, value: T) -> *mut T {
    unsafe extern "C-unwind" fn free<T>(value: *mut c_void) {
        // SAFETY: the server calls this once, with the box below.
        unsafe { guard_quietly(|| drop(Box::from_raw(value.cast::<T>()))) }
    }
    // SAFETY: as the caller promises. Nothing can fail between the box and its registration.
    unsafe {
        let callback = Memory::new(context).place(sys::MemoryContextCallback::default());
        let value = Box::into_raw(Box::new(value));
        (*callback).func = Some(free::<T>);
        (*callback).arg = value.cast();
        bare::MemoryContextRegisterResetCallback(context, callback);
        value
    }
}

/// A context that lasts until it is dropped, whatever becomes of the one in which it was made.
pub struct Arena(sys::MemoryContext);

impl Arena {
    pub fn new() -> Self {
        // SAFETY: that context lasts as long as the process.
        Self(unsafe { new_context(sys::TopMemoryContext, c"pg_brisk") })
    }

    /// One for a few hundred bytes.
    pub(in crate::pg) fn small() -> Self {
        let (first, most) = (sys::ALLOCSET_SMALL_INITSIZE, sys::ALLOCSET_SMALL_MAXSIZE);
        // SAFETY: as above, and the name is static.
        Self(unsafe {
            let name = c"pg_brisk".as_ptr();
            sys::AllocSetContextCreateInternal(
                sys::TopMemoryContext,
                name,
                0,
                first as _,
                most as _,
            )
        })
    }

    #[inline]
    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: to reset or delete it takes the arena itself.
        unsafe { Memory::new(self.0) }
    }
}

impl Drop for Arena {
    fn drop(&mut self) {
        // SAFETY: nothing borrows the context, and neither call can fail. While an error unwinds, the
        // context may be current and hold that error, so it is left to the abort.
        unsafe {
            if !std::thread::panicking() {
                bare::MemoryContextDelete(self.0);
            } else if !sys::CurTransactionContext.is_null() {
                bare::MemoryContextSetParent(self.0, sys::CurTransactionContext);
            }
        }
    }
}

/// A context for what the server allocates while it works on one row.
pub struct Scratch(Arena);

impl Scratch {
    pub fn new() -> Self {
        Self(Arena::new())
    }

    /// Frees what the previous call allocated, and runs `work` with the context current.
    #[inline(always)]
    pub fn run<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.lend(|_| work())
    }

    /// The same for work whose result may lie in the context, and so lasts until the next call.
    #[inline(always)]
    pub fn lend<'a, T>(&'a mut self, work: impl FnOnce(Memory<'a>) -> T) -> T {
        // SAFETY: whatever was in the context has borrowed `self`, and so is gone.
        unsafe { reset(self.0.0) };
        let memory = self.0.memory();
        memory.enter(|| work(memory))
    }
}

/// Runs `work` in a context of its own, and then frees all that it left there.
pub fn in_temporary_context<T>(work: impl FnOnce() -> T) -> T {
    with_temporary_memory(|_| work())
}

/// The same for work that allocates there itself.
pub fn with_temporary_memory<T>(work: impl FnOnce(Memory) -> T) -> T {
    let arena = Arena::new();
    arena.memory().enter(|| work(arena.memory()))
}

/// A copy of some bytes, at an address that suits any of the server's structs.
pub(in crate::pg) struct Aligned(SmallVec<[u64; 16]>);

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

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }

    /// Valid until `self` moves.
    pub fn as_ptr<T>(&mut self) -> *mut T {
        self.0.as_mut_ptr().cast()
    }
}
