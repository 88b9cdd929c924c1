//! The batch scope: while one statement makes its rows, their index entries may wait in memory.
//! They are applied before anything can look for them.
//!
//! A scope lives on the stack of its statement, so no entry outlasts the statement or its
//! subtransaction: after an error the rows are dead, and their entries are simply dropped.

mod conflicts;
mod eligible;
mod listener;
mod scope;

pub use self::eligible::{Clearance, Obstacle, obstacle_in, routing};
pub use self::listener::{Feeder, install};
pub use self::scope::{
    Client, Scope, clearance, count_batched, flush_for, is_upserting, may_wait, note_conflict,
    offer,
};
