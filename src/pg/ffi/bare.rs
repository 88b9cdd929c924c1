//! The server's types, constants and functions, with no guard.
//!
//! An ERROR in one of these functions jumps over the caller's frame. So they are for calls that cannot
//! fail, for frames that hold nothing to drop, and for several calls under one guard.

#![allow(clippy::all, clippy::undocumented_unsafe_blocks, dead_code, nonstandard_style)]

pub use pgrx::pg_sys::*;

/// The type of a name that `shim.h` does not declare. Include its header there, or wrap its macro.
pub struct NotInShimHeader;

include!(concat!(env!("OUT_DIR"), "/bare.rs"));
