//! pg_brisk: indexes that are quick to build and cheap to keep current.
//! `docs/architecture.md` describes the parts and the rules between them.

#![deny(unsafe_code)]

mod adopt;
mod api;
mod batch;
mod btree;
mod build;
mod cache;
mod fkey;
mod gin;
mod gist;
mod hash;
mod luck;
mod opclass;
mod pg;
mod settings;
mod stats;

// pgrx's macros look for the guard here.
use pg::ffi::guard as ffi;

pgrx::pg_module_magic!(name, version);

// The tests' own process is only a client.
#[cfg_attr(not(test), global_allocator)]
static _ALLOCATOR: brisk_memory::Allocator = brisk_memory::Allocator;

#[pgrx::pg_guard]
pub extern "C-unwind" fn _PG_init() {
    brisk_memory::report_with(|refusal| pg::ffi::error::Error::out_of_memory(refusal.0).raise());
    settings::register();
    batch::install::<btree::Btrees>();
    build::reach::install();
    btree::install();
    build::reach::take_builds::<hash::HashIndexes>();
    adopt::install();
    fkey::install();
    gin::install();
    gist::install();
    cache::install();
    stats::install();
    api::note_loading();
}

#[cfg(any(test, feature = "pg_test"))]
#[path = "../pgrx-tests/mod.rs"]
mod server_tests;

#[cfg(test)]
use server_tests::pg_test;

#[cfg(feature = "misuses")]
#[path = "../pgrx-tests/misuses.rs"]
mod misuses;
