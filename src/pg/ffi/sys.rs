//! The server's types and constants, and its functions with a guard that turns an ERROR into a panic.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks, dead_code, nonstandard_style)]

pub use super::bare::*;

include!(concat!(env!("OUT_DIR"), "/guarded.rs"));
