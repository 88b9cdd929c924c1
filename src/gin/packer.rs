//! Fills the pages of a new index, bottom up: the tree of keys, and a posting tree for each key
//! whose items do not fit in its entry.

use brisk_postings::{Item, segment};

use super::gather::Receiver;
use crate::pg::BlockNumber;
use crate::pg::bulk::PageWriter;
use crate::pg::gin::{Gin, Key};
use crate::pg::gin_page::{
    self, CAPACITY, DATA_CAPACITY, GinImage, Kind, LONGEST_ENTRY, ROOT, Statistics,
};
use crate::pg::page::POINTER_BYTES;

/// An insert rewrites one segment, and a search skips whole ones. This is the size that core aims at.
const SEGMENT_BYTES: usize = 256;
/// Entries grow in place, so their pages keep some room. Posting trees mostly grow at their end.
const KEY_FILL: usize = CAPACITY * 90 / 100;

/// The last page of each level of a tree, from the leaves up. A level's first page gets its block
/// only once it is full, since until then it may be the root.
struct Tree {
    has_keys: bool,
    levels: Vec<(GinImage, Option<BlockNumber>)>,
    pages: BlockNumber,
}

impl Tree {
    fn new(has_keys: bool) -> Self {
        let mut tree = Self { has_keys, levels: vec![], pages: 0 };
        tree.levels.push((tree.blank(0), None));
        tree
    }

    fn blank(&self, level: usize) -> GinImage {
        let is_leaf = level == 0;
        GinImage::new(if self.has_keys { Kind::Keys { is_leaf } } else { Kind::Data { is_leaf } })
    }

    fn push(&mut self, writer: &mut PageWriter, level: usize, item: &[u8]) {
        if level == self.levels.len() {
            self.levels.push((self.blank(level), None));
        }
        let room = if self.has_keys { KEY_FILL - POINTER_BYTES } else { DATA_CAPACITY };
        if self.levels[level].0.used() + item.len() > room {
            let block = self.levels[level].1.unwrap_or_else(|| writer.allocate());
            let (right, blank) = (writer.allocate(), self.blank(level));
            let (mut full, _) = std::mem::replace(&mut self.levels[level], (blank, Some(right)));
            full.link(right);
            self.write_child(writer, level, &full, block);
        }
        self.levels[level].0.push(item);
    }

    fn write_child(
        &mut self,
        writer: &mut PageWriter,
        level: usize,
        image: &GinImage,
        block: BlockNumber,
    ) {
        writer.write(block, image.page().0);
        self.pages += 1;
        let downlink = if self.has_keys { gin_page::key_downlink } else { gin_page::data_downlink };
        self.push(writer, level + 1, &downlink(image.page(), block));
    }

    /// Returns the root's block, and the number of pages.
    fn finish(
        mut self,
        writer: &mut PageWriter,
        root: Option<BlockNumber>,
    ) -> (BlockNumber, BlockNumber) {
        let mut level = 0;
        while let Some(block) = self.levels[level].1 {
            let blank = self.blank(level);
            let last = std::mem::replace(&mut self.levels[level].0, blank);
            self.write_child(writer, level, &last, block);
            level += 1;
        }
        let root = root.unwrap_or_else(|| writer.allocate());
        writer.write(root, self.levels[level].0.page().0);
        (root, self.pages + 1)
    }
}

pub struct Packer<'a> {
    gin: &'a Gin,
    writer: PageWriter<'a>,
    keys: Tree,
    /// That of the key at hand.
    posting_tree: Option<Tree>,
    segment: Vec<u8>,
    statistics: Statistics,
    items: u64,
}

impl<'a> Packer<'a> {
    pub fn new(gin: &'a Gin) -> Self {
        let mut writer = PageWriter::new(&gin.index);
        assert_eq!(writer.allocate(), ROOT);
        let (keys, statistics) = (Tree::new(true), Statistics::default());
        Self { gin, writer, keys, posting_tree: None, segment: vec![], statistics, items: 0 }
    }

    /// Returns how many items the index has.
    pub fn finish(mut self) -> u64 {
        (_, self.statistics.key_pages) = self.keys.finish(&mut self.writer, Some(ROOT));
        self.writer.finish(GinImage::metapage(&self.statistics).page().0);
        self.items
    }
}

impl Receiver for Packer<'_> {
    fn receive(&mut self, key: Key, mut items: &[Item], is_last_part: bool) {
        let Self { gin, writer, keys, posting_tree, segment, statistics, .. } = self;
        self.items += items.len() as u64;
        statistics.keys += u64::from(is_last_part);
        if is_last_part
            && posting_tree.is_none()
            && let Some(entry) = whole_entry(gin, key, items, segment)
        {
            return keys.push(writer, 0, entry);
        }
        let tree = posting_tree.get_or_insert_with(|| Tree::new(false));
        while !items.is_empty() {
            segment.clear();
            items = &items[segment::write(items, SEGMENT_BYTES, segment)..];
            tree.push(writer, 0, segment);
        }
        if let Some(tree) = posting_tree.take_if(|_| is_last_part) {
            let (root, pages) = tree.finish(writer, None);
            statistics.data_pages += pages;
            keys.push(writer, 0, &gin_page::with_tree(gin.bare_entry(key), root));
        }
    }
}

/// The entry that holds a key and all its items, in the current memory context, if they fit in one.
pub fn whole_entry<'a>(
    gin: &Gin,
    key: Key,
    items: &[Item],
    segment: &mut Vec<u8>,
) -> Option<&'a [u8]> {
    segment.clear();
    (items.len() < LONGEST_ENTRY && segment::write(items, LONGEST_ENTRY, segment) == items.len())
        .then_some(())?;
    gin.entry(key, segment, items.len()).map(|entry| entry.0)
}
