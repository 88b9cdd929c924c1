//! How an index stores its keys: in our form, or in those of the stock classes.
//!
//! Scans, descents and builds work on keys in our form. A layout gives them those, and writes the tuples.

mod own;
mod stock;

use std::ops::Deref;

use brisk_keys::choose::Gauge;
use brisk_keys::{Extent, Query, Verdict, Words};

use super::sieve::Sieve;
use crate::opclass::Column;
use crate::pg::OffsetNumber;
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::ScanKey;
use crate::pg::gist::calls::CoreGist;
use crate::pg::gist::tuple::TupleBuilder;
use crate::pg::storage::page::{Page, Pointer};

pub use self::own::Own;
pub use self::stock::Stock;

pub trait Layout {
    type Key<'a>: Deref<Target = [u8]>;

    /// Whether the classes' splits expect core to ask their penalty functions too.
    const SPLITS_BY_PENALTY: bool;

    /// Whether a build leaves pages part empty so that few hold the end of one value of the first column and
    /// the start of the next. A search reads such a page for either value, whatever it asks of later columns.
    const KEEPS_VALUES_WHOLE: bool;

    /// The most downlinks that a build puts on a page.
    const MOST_FANOUT: usize;

    fn columns(&self) -> &[Column];

    /// `None` stands for NULL.
    fn key<'a>(&self, tuple: Tuple<'a>, column: usize) -> Option<Self::Key<'a>>;

    /// Lends `read` what that key covers, which need not take a copy.
    fn with_extent<T>(
        &self,
        tuple: Tuple,
        column: usize,
        read: impl FnOnce(Option<Extent>) -> T,
    ) -> T;

    /// Sets `passed` to the offsets of the tuples that the sieve lets through, ascending.
    fn sift(&self, sieve: &Sieve, page: Page, passed: &mut Vec<OffsetNumber>);

    /// Leaves only such tuples in `passed`.
    fn retain(&self, sieve: &Sieve, page: Page, passed: &mut Vec<OffsetNumber>);

    /// Those of a downlink's first column, unless that takes a closer look.
    fn first_words(&self, gauge: &Gauge, page: Page, pointer: Pointer) -> Option<Words>;

    /// The condition that a scan key's operator holds for any of `operands`.
    fn query<'a>(&self, key: &ScanKey, operands: impl Iterator<Item = Value<'a>>) -> Query;

    /// Whether one column of a leaf tuple meets a condition.
    fn test(&self, tuple: Tuple, column: usize, query: &Query) -> Verdict;

    /// Whether a leaf tuple has all that an index-only scan may ask of it.
    fn has_values(&self, tuple: Tuple) -> bool;

    /// One column of such a tuple.
    fn value<'m>(&self, tuple: Tuple, column: usize, memory: Memory<'m>) -> Option<Value<'m>>;

    fn leaf<'m>(&self, tools: Tools<'_, 'm>, row: Row, tid: Tid) -> Tuple<'m>;

    /// For a page that a build has filled in its own order.
    fn downlink<'m>(&self, tools: Tools<'_, 'm>, page: Page, tid: Tid) -> Tuple<'m>;

    /// A downlink that takes in a leaf tuple too. `None` if it has turned out to do so already.
    fn widened<'m>(&self, tools: Tools<'_, 'm>, downlink: Tuple, leaf: Tuple) -> Option<Tuple<'m>>;

    /// Whether a leaf tuple's keys are so long that a page might not hold two downlinks to such tuples.
    fn is_oversized(&self, tuple: Tuple) -> bool;

    /// Whether any tuple of the index could be.
    fn may_be_oversized(&self) -> bool;
}

/// What it takes to write a tuple, which lies in the builder or in the memory. That context is current.
pub struct Tools<'c, 'm> {
    pub core: &'c CoreGist<'c>,
    pub builder: &'m mut TupleBuilder,
    pub memory: Memory<'m>,
}
