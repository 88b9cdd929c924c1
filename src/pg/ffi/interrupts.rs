//! The points at which a cancel, or a want of memory, may raise its error.

use super::guard::check_for_shortage;
use super::sys;

#[inline]
pub fn check_for_interrupts() {
    // SAFETY: a signal handler may set the flag, hence the volatile read.
    unsafe {
        if (&raw const sys::InterruptPending).read_volatile() != 0 {
            sys::ProcessInterrupts();
        }
    }
    check_for_shortage();
}

/// Checks for interrupts, and sleeps if this is a VACUUM that has used up its budget.
pub fn pause_point() {
    // SAFETY: this may be called wherever no page is locked.
    unsafe {
        #[cfg(feature = "pg18")]
        sys::vacuum_delay_point(false);
        #[cfg(not(feature = "pg18"))]
        sys::vacuum_delay_point();
    }
    check_for_shortage();
}
