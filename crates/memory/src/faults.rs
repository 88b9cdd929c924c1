//! For tests: allocations that fail on demand, and a watch for those that would abort if they did.

use std::backtrace::Backtrace;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::allocator::NEEDS_CHECK;
use crate::{SMALL, attempt};

/// One more than the allocations that are yet to succeed, or zero if they all do.
static COUNTDOWN: AtomicUsize = AtomicUsize::new(0);
static TOO_LARGE: AtomicUsize = AtomicUsize::new(0);

/// Makes the system refuse the allocation with this number from now on, and all after it. Zero
/// ends that.
pub fn fail_from(number: usize) {
    COUNTDOWN.store(number, Relaxed);
}

#[inline]
pub(crate) fn refuses(bytes: usize, may_fail: bool) -> bool {
    if bytes > SMALL && !may_fail {
        note_too_large(bytes);
    }
    let left = COUNTDOWN.load(Relaxed);
    if left > 1 {
        COUNTDOWN.store(left - 1, Relaxed);
    }
    left == 1
}

#[cold]
fn note_too_large(bytes: usize) {
    TOO_LARGE.store(bytes, Relaxed);
    NEEDS_CHECK.store(true, Relaxed);
    let countdown = COUNTDOWN.swap(0, Relaxed);
    // The tests look for this word in the server's log. A backtrace makes large allocations itself.
    let _ = attempt(0, || {
        eprintln!(
            "WARNING: an unchecked allocation of {bytes} bytes\n{}",
            Backtrace::force_capture()
        );
        Ok::<_, ()>(())
    });
    COUNTDOWN.store(countdown, Relaxed);
}

pub(crate) fn check() {
    let bytes = TOO_LARGE.swap(0, Relaxed);
    assert!(bytes == 0, "an unchecked allocation of {bytes} bytes; the log has its backtrace");
}
