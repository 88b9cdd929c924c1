//! What all builds share: scan the table, encode each row once, and sort, with as many processes as
//! the server allows. In [`run`] the leader packs the pages, and in [`Exchange`] every process does.

mod concurrently;
mod exchange;
mod host;
mod memory;
mod pipeline;
mod progress;
pub mod reach;
mod tree;

pub use self::exchange::{Exchange, send_runs};
pub use self::host::{Server, Sorter};
pub use self::memory::memory;
pub use self::pipeline::{Recipe, Sink, may_replace_core, run, try_run, work};
pub use self::progress::{Phase, Totals, phase_name};
pub use self::tree::{Level, Tree};
