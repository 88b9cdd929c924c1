//! The way into the server and out of it: bindings, the guard, errors, function calls and lists.

pub(super) mod bare;
pub mod call;
pub mod error;
pub mod guard;
pub mod interrupts;
pub(super) mod list;
pub mod local;
pub mod scoped;
pub(super) mod sys;
pub(super) mod syscache;
