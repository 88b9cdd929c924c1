//! Reads of leaves that start before their inserts do.

mod pace;
mod whole;
mod worker;

pub use self::pace::{Pace, Residency, Window, is_napping, may_delegate, nap, wake};
pub use self::whole::{consider_parent, consider_target};
pub use self::worker::{Fetcher, start_read};
