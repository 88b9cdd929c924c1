//! The lists of an inverted index: for each key, the rows that have it.

#![forbid(unsafe_code)]

mod numbers;
pub mod segment;
mod table;
mod union;

pub use table::Postings;
pub use union::Union;

/// A row, as GIN numbers it: the block, then eleven bits of offset.
pub type Item = u64;
pub const OFFSET_BITS: u32 = 11;

#[cfg(test)]
mod tests;
