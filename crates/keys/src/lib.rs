//! Order-preserving encodings of values, and the geometry of the GiST keys made from them.
//!
//! A value becomes an *element*: bytes that compare as the value does, then a trailer with
//! whatever else it takes to give the value back exactly. A [`Key`] holds one element, the bounds
//! of a range, or the hull of many keys. Everything else here works on keys alone, so one
//! implementation serves every type; a [`Domain`] says how one column's keys are read.
//!
//! The layouts in [`encode`] and [`Key`] are stored on disk.

#![forbid(unsafe_code)]

mod bytes;
pub mod choose;
pub mod distance;
mod domain;
pub mod encode;
mod hull;
mod key;
mod order;
mod query;
mod set;
mod span;
pub mod split;
mod window;

pub use bytes::{Bytes, copy};
pub use domain::{Comparator, Domain, Element, Family, shared_prefix};
pub use key::Key;
pub use query::{Operator, Query, Verdict};
pub use set::SpanSet;
pub use span::{Extent, Place, Point, Span};
pub use window::{ShapeWindow, Window, Words};

#[cfg(test)]
mod tests;
