//! One GiST opclass for every type, over the keys of `brisk_keys`.

mod column;
mod comparators;
mod distance;
pub mod elements;
mod search;
mod support;
mod types;

pub use self::types::element_ordered_by;
pub use column::{Column, Columns};
