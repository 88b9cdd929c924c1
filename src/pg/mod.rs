//! Safe wrappers over the server. Raw pointers and version differences stop here.
//!
//! A server ERROR reaches Rust as a panic, and unwinds our frames before the transaction aborts.
//! The abort then releases pins, locks, files and workers, so a guard that is dropped during a
//! panic leaves them alone.

pub mod acts;
mod ahead;
pub mod am;
pub mod background;
pub mod btree;
pub mod btree_build;
pub mod btree_page;
pub mod buffer;
pub mod build_hooks;
pub mod bulk;
pub mod cache_catalog;
pub mod cache_expr;
pub mod cache_memory;
pub mod cache_node;
pub mod cache_plan;
mod concurrently;
pub mod copy;
pub mod core_gist;
pub mod core_scan;
pub mod error;
mod extractor;
pub mod fmgr;
pub mod former;
pub mod gin;
pub mod gin_am;
pub mod gin_images;
pub mod gin_merger;
pub mod gin_page;
pub mod gin_scan;
pub mod gist_am;
pub mod gist_page;
pub mod gist_support;
pub mod guard;
pub mod hash;
pub mod heap;
mod heap_pages;
pub mod hooks;
pub mod index_only;
pub mod input;
pub mod layout;
pub mod link;
mod list;
pub mod local;
pub mod memory;
pub mod order;
pub mod page;
pub mod parallel;
pub mod planner;
mod predicate;
pub mod range;
pub mod relation;
mod row_reader;
pub mod scan;
pub mod session;
pub mod statement;
pub mod table_blocks;
pub mod temp_file;
pub mod tuple;
pub mod tuple_buffer;
pub mod value;

/// pgrx's bindings, and ours.
#[allow(clippy::all, clippy::undocumented_unsafe_blocks, dead_code, nonstandard_style)]
mod sys {
    pub use pgrx::pg_sys::*;
    include!(concat!(env!("OUT_DIR"), "/guarded.rs"));

    /// Without a guard: for calls that cannot fail, and for frames that hold nothing to drop.
    pub mod bare {
        use super::*;
        include!(concat!(env!("OUT_DIR"), "/bare.rs"));
    }
}

pub use pgrx::pg_sys::{BlockNumber, OffsetNumber, Oid};

const _: () = assert!(
    cfg!(target_endian = "little") && size_of::<usize>() == 8,
    "pg_brisk reads pages as a little-endian, 64-bit server writes them"
);
