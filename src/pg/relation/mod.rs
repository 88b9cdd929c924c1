//! Open tables and indexes, and what the catalog says of them.

pub mod foreign_key;
pub mod handle;
pub mod index;
mod memo;
pub mod named;
pub mod names;
pub mod partition;
pub mod stock;
pub mod table;
pub mod word_table;
