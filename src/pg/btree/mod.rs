//! The pages of a B-tree, and core's code for them.

pub mod build;
pub mod insert;
pub mod page;
