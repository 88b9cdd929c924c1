//! The ends of transactions, and of the backend.

use std::ffi::c_void;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::chain::Hook;
use crate::pg::ffi::guard::guard_quietly;
use crate::pg::ffi::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    /// A subscriber may still raise an error before a commit, and before PREPARE TRANSACTION.
    BeforeCommit,
    BeforePrepare,
    /// A parallel worker has done its part.
    BeforeWorkerEnd,
    Abort,
}

pub static ENDINGS: Hook<fn(Ending), ()> = Hook::new(|| {
    // SAFETY: the library is never unloaded.
    unsafe { sys::RegisterXactCallback(Some(on_ending), std::ptr::null_mut()) }
});

/// The end of a backend that has committed a transaction. A backend does not inherit the postmaster's
/// exit callbacks, so each asks for its own at its first commit.
pub static EXITS: Hook<fn(), ()> = Hook::new(|| {
    static IS_REGISTERED: AtomicBool = AtomicBool::new(false);
    ENDINGS.subscribe(|ending| {
        if ending == Ending::BeforeCommit && !IS_REGISTERED.load(Relaxed) {
            IS_REGISTERED.store(true, Relaxed);
            // SAFETY: the library is never unloaded.
            unsafe { sys::on_proc_exit(Some(on_exit), sys::Datum::null()) }
        }
    });
});

/// Whether the backend is ending. A FATAL error gets there without unwinding our frames.
pub fn is_exiting() -> bool {
    // SAFETY: it is only written by this thread.
    unsafe { sys::proc_exit_inprogress }
}

unsafe extern "C-unwind" fn on_ending(event: sys::XactEvent::Type, _: *mut c_void) {
    let ending = match event {
        sys::XactEvent::XACT_EVENT_PRE_COMMIT => Ending::BeforeCommit,
        sys::XactEvent::XACT_EVENT_PRE_PREPARE => Ending::BeforePrepare,
        sys::XactEvent::XACT_EVENT_PARALLEL_PRE_COMMIT => Ending::BeforeWorkerEnd,
        sys::XactEvent::XACT_EVENT_ABORT => Ending::Abort,
        _ => return,
    };
    // SAFETY: the server is the caller.
    unsafe { guard_quietly(|| ENDINGS.subscribers.iter().for_each(|tell| tell(ending))) }
}

unsafe extern "C-unwind" fn on_exit(_: i32, _: sys::Datum) {
    // SAFETY: the server is the caller.
    unsafe { guard_quietly(|| EXITS.subscribers.iter().for_each(|tell| tell())) }
}
