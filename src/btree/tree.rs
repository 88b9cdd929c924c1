//! A B-tree that takes a statement's entries, and whose leaves can be read early.

use std::ops::{Deref, DerefMut};

use super::prefetch::{self, Fetcher};
use crate::pg::BlockNumber;
use crate::pg::btree::insert::Btree;
use crate::pg::data::row::Row;
use crate::pg::data::tuple_buffer::Tuples;

pub struct OpenTree<'s> {
    btree: Btree<'s>,
    /// The leaf that was asked for last. Ascending keys would ask for it again and again.
    last_leaf: Option<BlockNumber>,
    may_delegate: bool,
}

impl<'s> OpenTree<'s> {
    pub fn new(btree: Btree<'s>) -> Self {
        Self { btree, last_leaf: None, may_delegate: prefetch::may_delegate() }
    }

    /// Starts reading the first tuple's leaf unless it is in shared buffers. Skips the tuples that go there.
    pub fn prefetch(&mut self, tuples: &mut Tuples) -> Option<Fetcher> {
        self.start_read(self.locate(tuples)?)
    }

    /// The same for a row of the table, if the index has no expressions.
    pub fn prefetch_row(&mut self, row: Row) -> Option<Fetcher> {
        self.start_read(self.locate_row(row)?)
    }

    fn start_read(&mut self, leaf: BlockNumber) -> Option<Fetcher> {
        (self.last_leaf.replace(leaf) != Some(leaf)).then_some(())?;
        prefetch::start_read(&self.index, leaf, self.may_delegate)
    }

    /// Splits off the first tuple, and those after it that seem to go to the same leaf.
    pub fn split_at_leaf<'a>(&self, tuples: Tuples<'a>) -> [Tuples<'a>; 2] {
        let mut rest = tuples;
        self.locate(&mut rest);
        [tuples.before(rest), rest]
    }
}

impl<'s> Deref for OpenTree<'s> {
    type Target = Btree<'s>;

    #[inline]
    fn deref(&self) -> &Btree<'s> {
        &self.btree
    }
}

impl DerefMut for OpenTree<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.btree
    }
}
