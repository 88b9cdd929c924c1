//! The column cache's data: a [`Chunk`] holds some columns of a few table blocks, each as a
//! [`Vector`], and a [`store::Store`] keeps chunks within a fixed amount of memory.
//!
//! Every value is a signed 64-bit *word*, or else an *image* of bytes that a dictionary numbers. A
//! column of numerics that all have one scale has words.
//! A *mask* has a byte for each row: [`SELECTED`], or zero.

#![forbid(unsafe_code)]

mod builder;
mod chunk;
pub mod float;
pub mod kernels;
pub mod numeric;
pub mod store;
mod strings;
mod vector;

pub use builder::Builder;
pub use chunk::{Blob, Blocks, CHUNK_BLOCKS, Chunk, Header, each_block};
pub use strings::{Dictionary, Strings};
pub use vector::{Interval, Shape, Vector};

pub const SELECTED: u8 = u8::MAX;

#[cfg(test)]
mod tests;
