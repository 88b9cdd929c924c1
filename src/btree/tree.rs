//! A B-tree that takes a statement's entries, and whose leaves can be read early.

use std::ops::Deref;
use std::rc::Rc;

use super::descent::{Descent, Filling};
use super::prefetch::{self, Fetcher};
use crate::pg::BlockNumber;
use crate::pg::btree::insert::Btree;
use crate::pg::data::row::Row;
use crate::pg::data::tuple_buffer::Tuples;
use crate::pg::exec::insertion::Insertion;
use crate::stats::{Path, Reason};

/// Returns what core's insert would.
#[inline]
pub fn insert_now(insertion: &Insertion) -> bool {
    Descent::insert(insertion).unwrap_or_else(|| insertion.run_btree_insert())
}

pub struct OpenTree<'s> {
    btree: Btree<'s>,
    descent: Result<Rc<Descent>, Reason>,
    /// The leaf that was asked for last. Ascending keys would ask for it again and again.
    last_leaf: Option<BlockNumber>,
    may_delegate: bool,
}

impl<'s> OpenTree<'s> {
    pub fn new(btree: Btree<'s>) -> Self {
        let descent = Descent::for_inserts(&btree.index);
        Self { btree, descent, last_leaf: None, may_delegate: prefetch::may_delegate() }
    }

    /// Inserts the first tuple, which is that of a new row.
    pub fn insert(&self, tuples: Tuples, is_unique: bool) {
        let Some(first) = tuples.iter().next() else { return };
        let verdict =
            self.descent().and_then(|it| it.add((self.table(), &self.index), first, is_unique));
        if Path::Insert.unless_left(&self.index, verdict).is_none() {
            self.btree.insert(tuples, is_unique, false);
        }
    }

    fn descent(&self) -> Result<&Descent, Reason> {
        self.descent.as_deref().map_err(|reason| *reason)
    }

    /// Inserts the first tuple, and those after it that go to the same leaf, and skips them. Returns
    /// whether one did not fit, in a leaf other than the index's last.
    #[inline]
    pub fn fill_leaf(&mut self, tuples: &mut Tuples, is_unchanged: bool) -> bool {
        let before = *tuples;
        match self.descent().and_then(|it| it.fill_leaf((self.table(), &self.index), tuples)) {
            Ok(Filling::Done) => false,
            Ok(Filling::Full { is_last }) => {
                Path::Insert.add(&self.index, Err(Reason::FullLeaf), 1);
                self.btree.insert(*tuples, false, is_unchanged);
                tuples.take_first();
                !is_last
            }
            Err(reason) => {
                let has_split = self.btree.fill_leaf(tuples, is_unchanged);
                let placed = before.before(*tuples).iter().count();
                Path::Insert.add(&self.index, Err(reason), placed as u64);
                has_split
            }
        }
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
        let fetcher = prefetch::start_read(&self.index, leaf, self.may_delegate)?;
        Path::Prefetch.count(&self.index);
        Some(fetcher)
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
