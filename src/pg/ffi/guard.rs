//! Carries a server ERROR across Rust frames, whole.
//!
//! pgrx's guards keep an error's message and little else: the constraint's name, the context, a
//! custom SQLSTATE and any text that is not UTF-8 would be lost. So the functions that `build.rs`
//! binds are called through [`pg_guard_ffi_boundary`], and the server enters us through [`guard`].

use std::ffi::{CStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{self, AssertUnwindSafe};

use pgrx::PgSqlErrorCode as Code;

use super::bare;

/// A copy of an ERROR, in the memory context that was current when the failed call began.
#[derive(Clone, Copy)]
pub struct Failure(pub(in crate::pg) *mut bare::ErrorData);

// SAFETY: a panic's payload must be `Send`, but this one never leaves the backend's one thread.
unsafe impl Send for Failure {}

impl Failure {
    /// Whether it has this code, and was raised by a function whose name starts with `function`.
    pub fn is(self, code: Code, function: &str) -> bool {
        // SAFETY: the copy lasts until the abort, and its function's name is null or a string.
        unsafe {
            let name = (*self.0).funcname;
            (*self.0).sqlerrcode == code as i32
                && !name.is_null()
                && CStr::from_ptr(name).to_bytes().starts_with(function.as_bytes())
        }
    }

    pub(in crate::pg) fn message(self) -> String {
        // SAFETY: as above, and its message is null or a string.
        let message = unsafe { (*self.0).message.as_ref().map(|text| CStr::from_ptr(text)) };
        message.unwrap_or_default().to_string_lossy().into_owned()
    }

    #[cold]
    pub fn raise(self) -> ! {
        panic::resume_unwind(Box::new(self))
    }
}

/// Calls the server, and turns its ERROR into a panic. pgrx's macro looks for this name.
///
/// # Safety
/// `call` does not panic, and holds nothing that needs dropping: an error jumps over its frame.
#[inline(always)]
pub unsafe fn pg_guard_ffi_boundary<T, F: FnOnce() -> T>(call: F) -> T {
    // SAFETY: as the caller promises.
    unsafe { outcome(call) }.unwrap_or_else(|failure| failure.raise())
}

/// Calls the server, and returns any error. Nothing has been cleaned up then, so the caller must
/// raise that error or another.
///
/// # Safety
/// As for [`pg_guard_ffi_boundary`].
#[inline(always)]
pub(in crate::pg) unsafe fn outcome<T, F: FnOnce() -> T>(call: F) -> Result<T, Failure> {
    unsafe extern "C-unwind" fn run<T, F: FnOnce() -> T>(state: *mut c_void) {
        // SAFETY: this is the pair below, and it runs once.
        unsafe {
            let (call, result) = &mut *state.cast::<(ManuallyDrop<F>, MaybeUninit<T>)>();
            result.write(ManuallyDrop::take(call)());
        }
    }
    let mut state = (ManuallyDrop::new(call), MaybeUninit::<T>::uninit());
    // SAFETY: without an error, `run` has written the result.
    unsafe {
        let error = bare::brisk_try(Some(run::<T, F>), (&raw mut state).cast());
        if error.is_null() { Ok(state.1.assume_init()) } else { Err(Failure(error)) }
    }
}

/// Runs the body of a function that the server has called, and turns a panic into an ERROR.
///
/// # Safety
/// No frame between the server's and this one holds anything that needs dropping.
#[inline(always)]
pub unsafe fn guard<T>(body: impl FnOnce() -> T) -> T {
    let body = || {
        check_for_shortage();
        body()
    };
    // SAFETY: as the caller promises.
    unsafe { guard_quietly(body) }
}

/// The same, where the server would lose news or miss a clean-up over an error that can wait.
///
/// # Safety
/// As for [`guard`].
#[inline(always)]
pub(in crate::pg) unsafe fn guard_quietly<T>(body: impl FnOnce() -> T) -> T {
    #[cold]
    unsafe fn report(payload: Box<dyn std::any::Any + Send>) -> ! {
        // SAFETY: the payload is gone by the time that either jumps.
        unsafe {
            match payload.downcast::<Failure>().map(|failure| *failure) {
                Ok(Failure(error)) => bare::ReThrowError(error),
                Err(other) => pgrx::pg_sys::panic::pgrx_extern_c_guard::<_, ()>(|| {
                    panic::resume_unwind(other)
                }),
            }
        }
        unreachable!("an ERROR does not return")
    }
    // SAFETY: as the caller promises.
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| unsafe { report(payload) })
}

/// Like [`outcome`], for work of our own.
pub(in crate::pg) fn attempt<T>(work: impl FnOnce() -> T) -> Result<T, Failure> {
    // SAFETY: the guard stops every panic, and `work` is gone when it jumps.
    unsafe { outcome(|| guard(work)) }
}

/// Raises an error if we are living on the allocator's reserve. Like a cancel, that waits while
/// interrupts are held off, as they are during a commit or an abort.
#[inline]
pub(in crate::pg) fn check_for_shortage() {
    // SAFETY: the counts are only written by this thread.
    let may_raise = || unsafe { bare::InterruptHoldoffCount == 0 && bare::CritSectionCount == 0 };
    if brisk_memory::needs_check() && may_raise() && !std::thread::panicking() {
        brisk_memory::check();
    }
}
