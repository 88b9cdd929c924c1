//! Writes a new index from a stream of leaf tuples.

use brisk_sort::Record;

use crate::build::{Level, Sink, Tree};
use crate::pg::relation::index::Index;
use crate::pg::storage::bulk::PageWriter;
use crate::pg::storage::page::PageImage;

pub struct Loader<'a, L: Level> {
    tree: Tree<'a, L>,
    writer: PageWriter<'a>,
}

impl<'a, L: Level> Loader<'a, L> {
    pub fn new(index: &'a Index, leaves: L) -> Self {
        Self { tree: Tree::new(index, leaves), writer: PageWriter::new(index) }
    }
}

impl<L: Level<Image = PageImage>> Sink for Loader<'_, L> {
    #[inline]
    fn push(&mut self, record: Record) {
        self.tree.push(&mut self.writer, record.bytes());
    }

    fn finish(mut self, records: u64) -> u64 {
        let (root, _) = self.tree.finish(&mut self.writer);
        self.writer.finish(root.unwrap_or_else(|| PageImage::new(true)).page());
        records
    }
}
