//! One GiST opclass for every type, over the keys of `brisk_keys`.

mod alike;
mod column;
mod comparators;
mod distance;
mod elements;
mod index;
mod lead;
mod room;
mod search;
mod sort_key;
mod spot;
mod stock;
mod support;
mod types;

pub use alike::Alike;
pub use column::Column;
pub use index::Columns;
pub use lead::Lead;
pub use room::Room;
pub use sort_key::{Plainness, QuickOrder, SortColumn, Text};
pub use stock::{Format, Storing};
