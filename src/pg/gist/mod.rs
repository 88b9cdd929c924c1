//! The pages of a GiST index, and core's code for them.

pub mod buffer;
pub mod calls;
pub mod index;
pub mod method;
pub mod page;
pub mod scan;
pub mod support;
pub mod swap;
pub mod tuple;
