//! Allocation whose failure is an error, and never the end of the process.
//!
//! Rust aborts when an allocation fails, and an allocator may not unwind. So there are two kinds:
//!
//! - Whatever grows with a user's input is a [`BigVec`], or grows through [`grow`]. Its failure
//!   unwinds on the spot.
//! - Every other allocation is small. If the system refuses one, [`Allocator`] serves it from a
//!   reserve, and the program learns of that from [`check`] at its next safe point.
//!
//! Work that is optional asks [`is_available`] first, or uses [`BigVec::try_reserve`].

mod allocator;
#[cfg(feature = "faults")]
pub mod faults;
mod vec;

use std::sync::OnceLock;

pub use allocator::{Allocator, SMALL, attempt, check, is_available, needs_check};
pub use vec::BigVec;

/// The bytes that were asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OutOfMemory(pub usize);

static REPORT: OnceLock<fn(OutOfMemory) -> !> = OnceLock::new();

/// Sets how [`OutOfMemory::raise`] unwinds. Until then, it is a plain panic.
pub fn report_with(report: fn(OutOfMemory) -> !) {
    REPORT.get_or_init(|| report);
}

impl OutOfMemory {
    #[cold]
    pub fn raise(self) -> ! {
        REPORT.get().map_or_else(|| panic!("{self:?}"), |report| report(self))
    }
}

/// Runs another container's `try_reserve` for about `bytes`, and unwinds if it fails.
#[inline]
pub fn grow<E>(bytes: usize, try_reserve: impl FnOnce() -> Result<(), E>) {
    attempt(bytes, try_reserve).unwrap_or_else(|refusal| refusal.raise());
}
