//! The pages of a GIN index, and core's code for them.

pub mod calls;
pub mod images;
pub mod key;
pub mod merger;
pub mod method;
pub mod page;
pub mod query;
