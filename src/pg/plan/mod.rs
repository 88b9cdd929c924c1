//! Views of expressions and plans, and a custom scan for any feature.

pub mod acts;
pub mod custom_path;
pub mod custom_scan;
pub mod expr;
pub mod grouping;
pub mod index_path;
pub mod node;
pub mod rel;
