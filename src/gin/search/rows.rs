//! The rows of one term: those in the pending list, and those in the tree.

use brisk_memory::BigVec;
use brisk_postings::Item;

use crate::gin::cursor::{Cursor, END};
use crate::pg::gin::query::Truth;

pub struct Rows<'a> {
    listed: Option<Cursor<'a>>,
    /// `None` until it has been read, which a term with many keys may never be.
    pub tree: Option<Cursor<'a>>,
}

impl<'a> Rows<'a> {
    pub fn new(listed: BigVec<Item>, tree: Option<Cursor<'a>>) -> Self {
        Self { listed: (!listed.is_empty()).then(|| Cursor::over(listed)), tree }
    }

    /// Roughly how many there are. `None` if they are not known.
    pub fn size(&self) -> Option<usize> {
        Some(self.tree.as_ref()?.size.saturating_add(self.listed.as_ref().map_or(0, |it| it.size)))
    }

    /// The first that may have the term from `from` on, which never decreases from call to call.
    #[inline]
    pub fn seek(&mut self, from: Item) -> Item {
        let listed = self.listed.as_mut().map_or(END, |listed| listed.seek(from));
        self.tree.as_mut().map_or(from, |tree| tree.seek(from)).min(listed)
    }

    /// Whether a row has the term. It counts as a [`Self::seek`].
    #[inline]
    pub fn has(&mut self, item: Item) -> Truth {
        if self.listed.as_mut().is_some_and(|listed| listed.seek(item) == item) {
            return Truth::True;
        }
        match self.tree.as_mut().map(|tree| (tree.seek(item) == item, tree.is_exact)) {
            Some((false, _)) => Truth::False,
            Some((true, true)) => Truth::True,
            _ => Truth::Maybe,
        }
    }
}
