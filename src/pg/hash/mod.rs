//! The pages of a hash index.

pub mod page;
