//! Values, rows, tuples and orders, and the memory that they live in.

pub(super) mod descriptor;
pub mod former;
pub mod function;
pub mod layout;
pub mod memory;
pub mod order;
pub mod range;
pub mod row;
pub mod tid;
pub mod time;
pub mod tuple;
pub mod tuple_buffer;
pub mod types;
pub mod value;
