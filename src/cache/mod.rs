//! The column cache: chosen columns of all-visible blocks, shared by all connections, and a scan that
//! reads the heap only for the blocks that it lacks. `docs/internals-cache.md` says why a cached
//! block can be trusted.

mod aggregate;
mod aggregate_node;
mod catalog;
mod chunks;
mod condition;
mod define;
mod filter;
mod kind;
mod plan;
mod scan;
mod scan_node;
mod store;

pub use self::catalog::{TableColumn, announce_definitions};
pub use self::define::{cache, status, uncache};

pub fn install() {
    catalog::install();
    plan::install();
}
