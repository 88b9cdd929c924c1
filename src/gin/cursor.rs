//! The ascending items of one term, read as far as a search needs them. No lock or pin is held
//! between two calls.

use brisk_memory::BigVec;
use brisk_postings::Item;
use brisk_postings::segment::{self, Segment};

use super::walk::corrupt;
use crate::pg::BlockNumber;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::key::Key;
use crate::pg::gin::page::{DATA_CAPACITY, Items, Kind};
use crate::pg::gin::query::{ItemPages, ItemSet};
use crate::pg::relation::index::Index;
use crate::pg::storage::buffer::Locked;

/// Comes after every item.
pub const END: Item = Item::MAX;
/// A cursor that is short of memory keeps an entry's items in segments of this many bytes.
const SHORT_SEGMENT: usize = 64;

/// How a search reads the tree.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub gin: &'a Gin<'a>,
    /// Tells SERIALIZABLE that a search has read a page. Inserts look for that on a leaf of keys, and
    /// on the root of a posting tree.
    pub note_read: &'a dyn Fn(BlockNumber),
    memory: usize,
}

impl<'a> Reading<'a> {
    pub fn new(gin: &'a Gin<'a>, note_read: &'a dyn Fn(BlockNumber)) -> Self {
        Self { gin, note_read, memory: usize::MAX }
    }

    /// Has each cursor keep about this many bytes of a key's items, and one segment at least.
    pub fn within(self, memory: usize) -> Self {
        Self { memory, ..self }
    }
}

enum Source<'a> {
    Nothing,
    Entry(Segments),
    Tree(PostingTree<'a>),
    Set(ItemPages),
}

pub struct Cursor<'a> {
    items: BigVec<Item>,
    at: usize,
    /// False if the items at hand are merely all that their page could hold. Only a set has such.
    pub is_exact: bool,
    /// Roughly how many items there are.
    pub size: usize,
    source: Source<'a>,
}

impl<'a> Cursor<'a> {
    pub fn over(items: BigVec<Item>) -> Self {
        Self { size: items.len(), items, at: 0, is_exact: true, source: Source::Nothing }
    }

    fn from(source: Source<'a>, size: usize) -> Self {
        Self { size, source, ..Self::over(BigVec::new()) }
    }

    pub fn of_key(reading: Reading<'a>, key: Key) -> Self {
        let (leaf, offset, is_there) = reading.gin.find(key);
        let items = if is_there { Items::of(leaf.page().tuple(offset)) } else { Items::Here(None) };
        match items {
            Items::Here(segment) => {
                (reading.note_read)(leaf.block());
                segment.map_or(Self::over(BigVec::new()), |it| Self::of_entry(it, reading.memory))
            }
            Items::Tree(root) => {
                drop(leaf);
                Self::of_tree(reading, root)
            }
        }
    }

    fn of_entry(segment: Segment, memory: usize) -> Self {
        let mut items = BigVec::new();
        segment.read(&mut items);
        if segment.most_items() <= SHORT_SEGMENT.max(memory / size_of::<Item>()) {
            return Self::over(items);
        }
        let (mut segments, mut rest) = (Segments::default(), &items[..]);
        while !rest.is_empty() {
            rest = &rest[segment::write(rest, SHORT_SEGMENT, &mut segments.bytes)..];
        }
        Self::from(Source::Entry(segments), items.len())
    }

    pub fn of_tree(Reading { gin, note_read, memory }: Reading<'a>, root: BlockNumber) -> Self {
        note_read(root);
        let (index, leaf) = (gin.index, Segments::default());
        let mut tree = PostingTree { index, root, memory, leaf, bound: 0 };
        let size = tree.load(0);
        Self::from(Source::Tree(tree), size)
    }

    pub fn of_set(set: ItemSet, size: usize) -> Self {
        Self::from(Source::Set(set.into_pages()), size)
    }

    /// The first item that is not below `from`, which never decreases from call to call.
    #[inline]
    pub fn seek(&mut self, from: Item) -> Item {
        loop {
            match self.items[self.at..] {
                [item, ..] if item >= from => return item,
                [_, next, ..] if next >= from => self.at += 1,
                [.., last] if last >= from => {
                    self.at += self.items[self.at..].partition_point(|&item| item < from)
                }
                _ => {
                    if !self.refill(from) {
                        return END;
                    }
                }
            }
        }
    }

    /// Replaces the items at hand with later ones, perhaps skipping some below `from`.
    fn refill(&mut self, from: Item) -> bool {
        self.at = self.items.len();
        if matches!(self.source, Source::Nothing) {
            return false;
        }
        check_for_interrupts();
        self.items.clear();
        self.at = 0;
        match &mut self.source {
            Source::Nothing => {}
            Source::Entry(segments) => _ = segments.read(from, &mut self.items),
            Source::Tree(tree) => tree.read(from, &mut self.items),
            Source::Set(pages) => self.is_exact = pages.read_next(&mut self.items).unwrap_or(true),
        }
        if self.items.is_empty() {
            self.source = Source::Nothing;
        }
        !self.items.is_empty()
    }

    /// Visits all the items, a part at a time.
    pub fn for_each_part(mut self, mut visit: impl FnMut(&[Item])) {
        while !self.items.is_empty() || self.refill(0) {
            visit(&self.items);
            self.items.clear();
        }
    }
}

/// Copies of segments, of which those before `at` are done.
#[derive(Default)]
struct Segments {
    bytes: Vec<u8>,
    at: usize,
}

impl Segments {
    /// Appends the next segment that may have an item from `from` on, and says whether there was one.
    fn read(&mut self, from: Item, items: &mut BigVec<Item>) -> bool {
        let mut rest = skip_to(&self.bytes[self.at..], from);
        let segment = Segment::take(&mut rest);
        self.at = self.bytes.len() - rest.len();
        segment.map(|segment| segment.read(items)).is_some()
    }
}

/// Drops the segments that end before `item`, as far as the start of the next shows that.
fn skip_to(mut segments: &[u8], item: Item) -> &[u8] {
    let mut rest = segments;
    while Segment::take(&mut rest).is_some()
        && Segment::take(&mut { rest }).is_some_and(|next| next.first <= item)
    {
        segments = rest;
    }
    segments
}

/// Comes down from the root for each leaf. A link kept from an earlier page could by then lead to
/// one that has been deleted and, on a standby, reused.
struct PostingTree<'a> {
    index: &'a Index,
    root: BlockNumber,
    memory: usize,
    /// Some segments of a leaf, and the highest item that they account for.
    leaf: Segments,
    bound: Item,
}

impl PostingTree<'_> {
    /// Copies the leaf for `item`, and returns a guess at the size of the tree.
    fn load(&mut self, item: Item) -> usize {
        let (mut block, mut leaves) = (self.root, 1_usize);
        loop {
            let buffer = Locked::share(self.index, block);
            let page = buffer.gin();
            let next = match page.kind() {
                Kind::Deleted => page.right(),
                Kind::Data { .. } if item > page.right_bound() => page.right(),
                Kind::Data { is_leaf: false } => {
                    leaves = leaves.saturating_mul(page.downlinks().len().max(1));
                    let child = page.downlinks().find(|&(_, bound)| item <= bound);
                    child.or_else(|| page.downlinks().last()).map(|(child, _)| child)
                }
                Kind::Data { is_leaf: true } => {
                    self.copy(skip_to(page.data(), item), page.right_bound());
                    // VACUUM may have emptied the first leaf, so it says nothing about the others.
                    return (leaves - 1)
                        .saturating_mul(DATA_CAPACITY)
                        .saturating_add(page.data().len());
                }
                _ => None,
            };
            block = next.unwrap_or_else(|| {
                corrupt(self.index, block, "It is not a page of its posting tree.")
            });
        }
    }

    /// Copies as many segments as there is memory for, and one at least.
    fn copy(&mut self, segments: &[u8], bound: Item) {
        let mut rest = if segments.len() <= self.memory { &[] } else { segments };
        while Segment::take(&mut rest).is_some() && segments.len() - rest.len() < self.memory {}
        segments[..segments.len() - rest.len()].clone_into(&mut self.leaf.bytes);
        self.leaf.at = 0;
        self.bound = Segment::take(&mut rest).map_or(bound, |next| next.first - 1);
    }

    /// Appends the next segment that may have an item from `from` on, if there is one.
    fn read(&mut self, mut from: Item, items: &mut BigVec<Item>) {
        while !(from <= self.bound && self.leaf.read(from, items)) && self.bound != END {
            from = from.max(self.bound + 1);
            self.load(from);
        }
    }
}
