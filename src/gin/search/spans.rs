//! Terms that take many keys, such as prefixes. Their rows must be collected before they can be read
//! in order, so this is done a leaf at a time, and may be given up.

use brisk_memory::BigVec;
use brisk_postings::Item;

use crate::gin::cursor::{Cursor, Reading};
use crate::pg::BlockNumber;
use crate::pg::gin::page::{GinPage, Items};
use crate::pg::gin::query::{ItemSet, Term};
use crate::pg::storage::buffer::Locked;
use crate::pg::storage::page::PageImage;

/// To look at a key takes about as long as to collect this many items.
const KEY_COST: usize = 4;

enum Next {
    First,
    Leaf(BlockNumber),
    End,
}

/// The leaves that have a term's keys. Keys never leave the tree and move only to the right, so a
/// copy of a leaf and its link is enough to miss none.
pub struct Span<'a> {
    reading: Reading<'a>,
    term: Term<'a>,
    next: Next,
}

/// What a term takes of one leaf.
#[derive(Default)]
struct Taken {
    keys: usize,
    items: BigVec<Item>,
    trees: Vec<BlockNumber>,
}

impl<'a> Span<'a> {
    pub fn new(reading: Reading<'a>, term: Term<'a>) -> Self {
        Self { reading, term, next: Next::First }
    }

    fn read_leaf(&mut self) -> Option<Taken> {
        let Reading { gin, note_read, .. } = self.reading;
        let (leaf, offset) = match self.next {
            Next::First => {
                let (leaf, offset, _) = gin.find(self.term.key());
                (leaf, offset)
            }
            Next::Leaf(block) => (Locked::share(gin.index, block), 1),
            Next::End => return None,
        };
        note_read(leaf.block());
        let image = PageImage::copy_of(leaf.page());
        drop(leaf);

        let (page, mut taken) = (GinPage(image.page()), Taken::default());
        self.next = page.right().map_or(Next::End, Next::Leaf);
        for entry in page.tuples().skip(usize::from(offset) - 1) {
            taken.keys += 1;
            match (gin.takes(self.term, gin.key_of(entry)), Items::of(entry)) {
                (None, _) => {
                    self.next = Next::End;
                    break;
                }
                (Some(false), _) | (_, Items::Here(None)) => {}
                (_, Items::Here(Some(segment))) => segment.read(&mut taken.items),
                (_, Items::Tree(root)) => taken.trees.push(root),
            }
        }
        Some(taken)
    }

    /// Visits all the items, in no order and perhaps more than once.
    pub fn for_each_part(mut self, mut visit: impl FnMut(&[Item])) {
        while let Some(Taken { items, trees, .. }) = self.read_leaf() {
            visit(&items);
            for root in trees {
                Cursor::of_tree(self.reading, root).for_each_part(&mut visit);
            }
        }
    }
}

pub struct Collector<'a> {
    span: Span<'a>,
    set: ItemSet,
    /// Posting trees are read last, once it is known what they all cost.
    trees: BigVec<BlockNumber>,
    size: usize,
    /// In items: what has been read, and those trees.
    pub cost: usize,
}

impl<'a> Collector<'a> {
    pub fn new(span: Span<'a>) -> Self {
        Self { span, set: ItemSet::new(), trees: BigVec::new(), size: 0, cost: 0 }
    }

    /// Goes on until the cost has reached `most`. Returns whether the whole term costs less.
    pub fn advance(&mut self, most: usize) -> bool {
        while self.cost < most {
            let Some(Taken { keys, items, trees }) = self.span.read_leaf() else { return true };
            self.set.add(&items);
            self.trees.extend_from_slice(&trees);
            let sizes = trees.into_iter().map(|root| Cursor::of_tree(self.span.reading, root).size);
            let size = sizes.fold(items.len(), usize::saturating_add);
            self.size = self.size.saturating_add(size);
            self.cost = self.cost.saturating_add(size).saturating_add(KEY_COST * keys);
        }
        false
    }

    pub fn finish(mut self) -> Cursor<'a> {
        for root in self.trees {
            Cursor::of_tree(self.span.reading, root).for_each_part(|items| self.set.add(items));
        }
        Cursor::of_set(self.set, self.size)
    }
}
