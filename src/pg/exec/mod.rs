//! Statements that are running, their input, and their index scans.

pub mod ahead;
pub mod copy;
pub mod executor;
pub mod hash_join;
pub mod index_only;
pub mod index_scan;
pub mod input;
pub mod insertion;
pub mod query;
pub(super) mod routing_tap;
pub mod statement;
pub mod triggers;
