//! Safe wrappers over the server. Raw pointers and version differences stop here, and nothing here
//! decides for a feature.
//!
//! A server ERROR reaches Rust as a panic, and unwinds our frames before the transaction aborts.
//! The abort then releases pins, locks, files and workers, so a guard that is dropped during a
//! panic leaves them alone.

#![allow(unsafe_code, reason = "this is the one place for it")]

pub mod btree;
pub mod data;
pub mod exec;
pub mod ffi;
pub mod gin;
pub mod gist;
pub mod hash;
pub mod hooks;
pub mod plan;
pub mod process;
pub mod relation;
pub mod storage;

pub use pgrx::pg_sys::{BlockNumber, OffsetNumber, Oid};

const _: () = assert!(
    cfg!(target_endian = "little") && size_of::<usize>() == 8,
    "pg_brisk reads pages as a little-endian, 64-bit server writes them"
);
