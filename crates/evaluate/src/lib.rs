//! Computes expressions, groups and aggregates for many rows at once.
//!
//! An [`Evaluator`] turns an [`Expr`] into a [`Lane`] of values. It raises no error. Whatever it cannot do exactly
//! as PostgreSQL would, such as a sum that overflows or a NaN, is a [`Doubt`], and its caller then asks the
//! server. The server also computes each [`Call`], through a [`Host`].

#![forbid(unsafe_code)]

mod arithmetic;
mod calendar;
mod compare;
mod evaluator;
mod expr;
mod folds;
mod groups;
mod kernels;
mod lane;
mod memo;
mod numbering;
mod sieve;
mod text;
mod total;

pub use arithmetic::{Arithmetic, Cast, Operation};
pub use calendar::{Bucket, DAY};
pub use compare::{Domain, Orders};
pub use evaluator::{Evaluator, Host, License, MOST_ROWS, Truth};
pub use expr::{Call, Expr, Operand, Scalar, Set};
pub use folds::{Fold, Overflow, Partial};
pub use groups::{Groups, Input};
pub use lane::{Form, Images, Item, Lane};
pub use memo::MOST_DISTINCT_KEYS;
pub use numbering::MOST_KEYS;
pub use sieve::Sieve;
pub use text::{Bytes, Pattern};
pub use total::{Digits, Total};

/// Only the server can tell the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doubt;

#[cfg(test)]
mod tests;
