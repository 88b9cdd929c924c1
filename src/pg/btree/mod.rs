//! The pages of a B-tree, and core's code for them.

pub mod buffer;
pub mod build;
pub mod insert;
pub mod page;
pub mod precheck;
