//! The server's ways of calling us: its hooks, the routines of our methods, and the swap of a stock
//! index's routine. `docs/internals-patches.md` lists what each relies on.

pub mod catalog;
pub mod chain;
pub mod command;
pub mod executor;
pub mod explain;
pub mod method;
pub mod planner;
pub mod swap;
pub mod transaction;
