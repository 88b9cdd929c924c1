//! This backend, and the workers that it starts.

pub mod background;
pub mod link;
pub mod parallel;
pub mod session;
pub mod user;
