//! The ascending items of one term, read as far as a search needs them. No lock or pin is held
//! between two calls.

use brisk_postings::Item;
use brisk_postings::segment::Segment;

use super::walk::corrupt;
use crate::pg::BlockNumber;
use crate::pg::buffer::Locked;
use crate::pg::gin::{Gin, Key};
use crate::pg::gin_page::{GinPage, Items, Kind};
use crate::pg::gin_scan::{ItemPages, ItemSet, Reach, Term};
use crate::pg::page::PageImage;
use crate::pg::relation::Index;
use crate::pg::session::check_for_interrupts;

/// Comes after every item.
pub const END: Item = Item::MAX;

/// Tells SERIALIZABLE that a search has read a page. Inserts look for that on a leaf of keys, and on
/// the root of a posting tree.
pub type NoteRead<'a> = &'a dyn Fn(BlockNumber);

enum Source<'a> {
    Nothing,
    Tree(PostingTree<'a>),
    Set(ItemPages),
}

pub struct Cursor<'a> {
    items: Vec<Item>,
    at: usize,
    /// False if the items at hand are merely all that their page could hold.
    pub is_exact: bool,
    /// Roughly how many items there are.
    pub size: usize,
    source: Source<'a>,
}

impl<'a> Cursor<'a> {
    pub fn over(items: Vec<Item>) -> Self {
        Self { size: items.len(), items, at: 0, is_exact: true, source: Source::Nothing }
    }

    pub fn of_term(gin: &'a Gin, term: Term, note_read: NoteRead) -> Self {
        match term.reach() {
            Reach::OneKey => Self::of_key(gin, term.key(), note_read),
            _ => Self::of_many_keys(gin, term, note_read),
        }
    }

    pub fn of_key(gin: &'a Gin, key: Key, note_read: NoteRead) -> Self {
        let (leaf, offset, is_there) = gin.find(key);
        let items = if is_there { Items::of(leaf.page().tuple(offset)) } else { Items::Here(None) };
        match items {
            Items::Here(segment) => {
                note_read(leaf.block());
                Self::of_segment(segment)
            }
            Items::Tree(root) => {
                drop(leaf);
                Self::of_tree(&gin.index, root, note_read)
            }
        }
    }

    fn of_segment(segment: Option<Segment>) -> Self {
        let mut items = Vec::new();
        segment.into_iter().for_each(|segment| segment.read(&mut items));
        Self::over(items)
    }

    fn of_tree(index: &'a Index, root: BlockNumber, note_read: NoteRead) -> Self {
        note_read(root);
        let mut tree = PostingTree { index, root, leaf: Vec::new(), at: 0, bound: 0 };
        let size = tree.load(0);
        Self { size, source: Source::Tree(tree), ..Self::over(Vec::new()) }
    }

    /// Keys never leave the tree and move only to the right, so a copy of a leaf and its link is
    /// enough to miss none.
    fn of_many_keys(gin: &'a Gin, term: Term, note_read: NoteRead) -> Self {
        let (mut set, mut size) = (ItemSet::new(), 0);
        let (mut leaf, offset, _) = gin.find(term.key());
        let mut skipped = usize::from(offset) - 1;
        'leaves: loop {
            note_read(leaf.block());
            let image = PageImage::copy_of(leaf.page());
            drop(leaf);
            let page = GinPage(image.page());
            for entry in page.tuples().skip(std::mem::take(&mut skipped)) {
                let mut cursor = match (term.takes(gin, gin.key_of(entry)), Items::of(entry)) {
                    (None, _) => break 'leaves,
                    (Some(false), _) => continue,
                    (_, Items::Here(segment)) => Self::of_segment(segment),
                    (_, Items::Tree(root)) => Self::of_tree(&gin.index, root, note_read),
                };
                size += cursor.size;
                cursor.for_each_part(|items, _| set.add(items));
            }
            let Some(right) = page.right() else { break };
            leaf = Locked::read_gin(&gin.index, right);
        }
        Self { size, source: Source::Set(set.into_pages()), ..Self::over(Vec::new()) }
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
        self.items.clear();
        self.at = 0;
        match &mut self.source {
            Source::Nothing => {}
            Source::Tree(tree) => tree.read(from, &mut self.items),
            Source::Set(pages) => self.is_exact = pages.read_next(&mut self.items).unwrap_or(true),
        }
        if self.items.is_empty() {
            self.source = Source::Nothing;
        }
        !self.items.is_empty()
    }

    /// Visits all the items, a part at a time, with whether that part is exact.
    pub fn for_each_part(&mut self, mut visit: impl FnMut(&[Item], bool)) {
        let mut from = 0;
        while self.seek(from) != END {
            check_for_interrupts();
            visit(&self.items[self.at..], self.is_exact);
            from = self.items[self.items.len() - 1] + 1;
        }
    }
}

/// Comes down from the root for each leaf. A link kept from an earlier page could by then lead to
/// one that has been deleted and, on a standby, reused.
struct PostingTree<'a> {
    index: &'a Index,
    root: BlockNumber,
    /// A copy of a leaf's segments, of which those before `at` are done, and its right bound.
    leaf: Vec<u8>,
    at: usize,
    bound: Item,
}

impl PostingTree<'_> {
    /// Copies the leaf for `item`, and returns a guess at the size of the tree.
    fn load(&mut self, item: Item) -> usize {
        let (mut block, mut leaves) = (self.root, 1_usize);
        loop {
            let buffer = Locked::read_gin(self.index, block);
            let page = buffer.gin();
            let next = match page.kind() {
                Kind::Deleted => page.right(),
                Kind::Data { .. } if item > page.right_bound() => page.right(),
                Kind::Data { is_leaf: false } => {
                    leaves = leaves.saturating_mul(page.downlinks().len());
                    let child = page.downlinks().find(|&(_, bound)| item <= bound);
                    child.or_else(|| page.downlinks().last()).map(|(child, _)| child)
                }
                Kind::Data { is_leaf: true } => {
                    page.data().clone_into(&mut self.leaf);
                    (self.at, self.bound) = (0, page.right_bound());
                    return leaves.saturating_mul(self.leaf.len());
                }
                _ => None,
            };
            block = next.unwrap_or_else(|| {
                corrupt(self.index, block, "It is not a page of its posting tree.")
            });
        }
    }

    /// Appends the next segment that may have an item from `from` on, if there is one.
    fn read(&mut self, from: Item, items: &mut Vec<Item>) {
        loop {
            let mut rest = if from <= self.bound { &self.leaf[self.at..] } else { &[] };
            while let Some(segment) = Segment::take(&mut rest) {
                if Segment::take(&mut { rest }).is_none_or(|next| next.first > from) {
                    self.at = self.leaf.len() - rest.len();
                    return segment.read(items);
                }
            }
            if self.bound == END {
                return;
            }
            self.load(from.max(self.bound + 1));
        }
    }
}
