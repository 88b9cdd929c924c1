//! The column cache: chosen columns of a table's blocks, shared by all connections, and a scan that
//! reads the heap only for the blocks that it lacks. `docs/internals-cache.md` says why a cached
//! block can be trusted, and why vectors give the executor's answers.

mod aggregate;
mod aggregate_node;
mod catalog;
mod chunks;
mod compile;
mod define;
mod filter;
mod join;
mod kind;
mod machine;
mod plan;
mod runs;
mod scan;
mod scan_node;
mod source;
mod store;
mod worker;

pub use self::catalog::{TableColumn, announce_definitions, clear_dead_definitions};
pub use self::define::{cache, status, uncache};

pub fn install() {
    catalog::install();
    plan::install();
    join::install();
}
