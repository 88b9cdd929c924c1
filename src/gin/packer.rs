//! Fills the pages of a new index, bottom up: the tree of keys, and a posting tree for each key
//! whose items do not fit in its entry.

use brisk_postings::{Item, segment};

use super::gather::Receiver;
use crate::build::{Level, Tree};
use crate::pg::BlockNumber;
use crate::pg::data::memory::Memory;
use crate::pg::data::tuple::Tuple;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::key::Key;
use crate::pg::gin::page::{
    CAPACITY, DATA_CAPACITY, GinImage, Kind, LONGEST_ENTRY, ROOT, Statistics, data_downlink,
    key_downlink, with_tree,
};
use crate::pg::storage::bulk::PageWriter;
use crate::pg::storage::page::{POINTER_BYTES, Page};

/// An insert rewrites one segment, and a search skips whole ones. This is the size that core aims at.
const SEGMENT_BYTES: usize = 256;
/// Entries grow in place, so their pages keep some room. Posting trees mostly grow at their end.
const KEY_FILL: usize = CAPACITY * 90 / 100;

/// One level of the tree of keys, or of a posting tree.
struct Filler {
    has_keys: bool,
    image: GinImage,
}

impl Filler {
    fn new(has_keys: bool, is_leaf: bool) -> Self {
        let kind = if has_keys { Kind::Keys { is_leaf } } else { Kind::Data { is_leaf } };
        Self { has_keys, image: GinImage::new(kind) }
    }
}

impl Level for Filler {
    type Image = GinImage;
    const LINK: Option<fn(&mut GinImage, BlockNumber)> = Some(GinImage::link);

    fn page(image: &GinImage) -> Page<'_> {
        image.page().0
    }

    fn add(&mut self, item: &[u8], full: &mut Vec<GinImage>) {
        let room = if self.has_keys { KEY_FILL - POINTER_BYTES } else { DATA_CAPACITY };
        if self.image.used() + item.len() > room {
            self.finish(full);
        }
        self.image.push(item);
    }

    fn finish(&mut self, full: &mut Vec<GinImage>) {
        let blank = GinImage::new(self.image.page().kind());
        full.push(std::mem::replace(&mut self.image, blank));
    }

    fn downlink(&mut self, image: &GinImage, block: BlockNumber) -> Vec<u8> {
        let downlink = if self.has_keys { key_downlink } else { data_downlink };
        downlink(image.page(), block)
    }

    fn above(&self) -> Self {
        Self::new(self.has_keys, false)
    }
}

/// Writes the rest of a tree, with its root in this block. Returns how many pages it has.
fn finish_tree(tree: Tree<Filler>, writer: &mut PageWriter, block: BlockNumber) -> BlockNumber {
    let (root, others) = tree.finish(writer);
    writer.write(block, root.expect("even an empty level makes a page").page().0);
    others + 1
}

pub struct Packer<'a> {
    gin: &'a Gin<'a>,
    writer: PageWriter<'a>,
    keys: Tree<'a, Filler>,
    /// That of the key at hand.
    posting_tree: Option<Tree<'a, Filler>>,
    segment: Vec<u8>,
    statistics: Statistics,
    items: u64,
}

impl<'a> Packer<'a> {
    pub fn new(gin: &'a Gin<'a>) -> Self {
        let mut writer = PageWriter::new(gin.index);
        assert_eq!(writer.allocate(), ROOT);
        let (keys, statistics) =
            (Tree::new(gin.index, Filler::new(true, true)), Statistics::default());
        Self { gin, writer, keys, posting_tree: None, segment: vec![], statistics, items: 0 }
    }

    /// Returns how many items the index has.
    pub fn finish(mut self) -> u64 {
        self.statistics.key_pages = finish_tree(self.keys, &mut self.writer, ROOT);
        self.writer.finish(GinImage::metapage(&self.statistics).page().0);
        self.items
    }
}

impl Receiver for Packer<'_> {
    fn receive(&mut self, key: Key, mut items: &[Item], is_last_part: bool) {
        let Self { gin, writer, keys, posting_tree, segment, statistics, .. } = self;
        self.items += items.len() as u64;
        statistics.keys += u64::from(is_last_part);
        let mut push_whole = |memory: Memory| {
            whole_entry(gin, (key, items), segment, memory).map(|entry| keys.push(writer, entry.0))
        };
        if is_last_part && posting_tree.is_none() && Memory::current(&mut push_whole).is_some() {
            return;
        }
        let tree =
            posting_tree.get_or_insert_with(|| Tree::new(gin.index, Filler::new(false, true)));
        while !items.is_empty() {
            segment.clear();
            items = &items[segment::write(items, SEGMENT_BYTES, segment)..];
            tree.push(writer, segment);
        }
        if let Some(tree) = posting_tree.take_if(|_| is_last_part) {
            let root = writer.allocate();
            statistics.data_pages += finish_tree(tree, writer, root);
            keys.push(
                writer,
                &Memory::current(|memory| with_tree(gin.bare_entry(key, memory), root)),
            );
        }
    }
}

/// The entry that holds a key and all its items, if they fit in one.
pub fn whole_entry<'a>(
    gin: &Gin,
    (key, items): (Key, &[Item]),
    segment: &mut Vec<u8>,
    memory: Memory<'a>,
) -> Option<Tuple<'a>> {
    segment.clear();
    (items.len() < LONGEST_ENTRY && segment::write(items, LONGEST_ENTRY, segment) == items.len())
        .then_some(())?;
    gin.entry(key, (segment, items.len()), memory)
}
