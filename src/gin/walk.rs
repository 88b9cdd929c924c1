//! Visits every page of an index's trees, level by level along the right links, and checks each.
//!
//! It reads a copy of one page at a time. A split moves items only to a page that the old link
//! skips, so others may write meanwhile. The caller's snapshot keeps deleted pages from reuse.

use std::cell::Cell;

use brisk_memory::BigVec;
use brisk_postings::Item;
use brisk_postings::segment::Segment;

use crate::pg::BlockNumber;
use crate::pg::ffi::error::Error;
use crate::pg::gin::page::{GinPage, Items, Kind, ROOT};
use crate::pg::relation::index::Index;
use crate::pg::storage::buffer::Locked;
use crate::pg::storage::page::PageImage;

#[cold]
pub fn corrupt(index: &Index, block: BlockNumber, detail: impl Into<String>) -> ! {
    Error::corrupt_block(index, block, detail).raise()
}

/// Returns the depth of the tree of keys. Each of its levels is visited from left to right.
pub fn walk(index: &Index, mut visit: impl FnMut(BlockNumber, GinPage)) -> usize {
    let walk = Walk { index, blocks: Cell::new(0) };
    walk.tree((ROOT, ROOT), |is_leaf| Kind::Keys { is_leaf }, &mut |block, page| {
        visit(block, page);
        for entry in page.tuples().filter(|_| page.kind() == Kind::Keys { is_leaf: true }) {
            match Items::checked(entry) {
                None => corrupt(index, block, "An entry's items are damaged."),
                Some(Items::Here(segment)) => {
                    walk.check_order(block, segment.into_iter(), Item::MAX)
                }
                Some(Items::Tree(root)) => {
                    walk.tree((block, root), |is_leaf| Kind::Data { is_leaf }, &mut visit);
                }
            }
        }
    })
}

struct Walk<'a> {
    index: &'a Index,
    /// The index has at least this many.
    blocks: Cell<BlockNumber>,
}

impl Walk<'_> {
    fn is_within(&self, number: BlockNumber) -> bool {
        if number >= self.blocks.get() {
            self.blocks.set(self.index.blocks());
        }
        number < self.blocks.get()
    }

    /// Follows a link from one block to another.
    fn read(&self, (from, block): (BlockNumber, BlockNumber)) -> PageImage {
        if !self.is_within(block) {
            corrupt(
                self.index,
                from,
                format!("It links to block {block}, past the end of the index."),
            );
        }
        let image = PageImage::copy_of(Locked::share(self.index, block).page());
        if let Some(fault) = GinPage(image.page()).fault() {
            corrupt(self.index, block, fault);
        }
        image
    }

    fn tree(
        &self,
        root: (BlockNumber, BlockNumber),
        kind: fn(bool) -> Kind,
        visit: &mut dyn FnMut(BlockNumber, GinPage),
    ) -> usize {
        let (mut first, mut depth, mut pages) = (Some(root), 0, 0);
        while let Some(start) = first.take() {
            let (mut next, mut level) = (Some(start), None);
            depth += 1;
            while let Some(link @ (from, block)) = next {
                pages += 1;
                if !self.is_within(pages) {
                    corrupt(self.index, from, "Its links go round in a circle.");
                }
                let image = self.read(link);
                let page = GinPage(image.page());
                next = page.right().map(|right| (block, right));
                if page.kind() == Kind::Deleted && kind(true) == (Kind::Data { is_leaf: true }) {
                    continue;
                }
                let is_leaf = *level.get_or_insert(page.kind() == kind(true));
                if page.kind() != kind(is_leaf) {
                    corrupt(
                        self.index,
                        from,
                        format!("It links to block {block}, a page of another kind."),
                    );
                }
                if !is_leaf && first.is_none() {
                    let child = page
                        .first_child()
                        .unwrap_or_else(|| corrupt(self.index, block, "It has no downlink."));
                    first = Some((block, child));
                }
                if page.kind() == (Kind::Data { is_leaf: true }) {
                    let mut data = page.data();
                    self.check_order(
                        block,
                        std::iter::from_fn(|| Segment::take(&mut data)),
                        page.right_bound(),
                    );
                    if !data.is_empty() {
                        corrupt(self.index, block, "Its last segment is damaged.");
                    }
                }
                visit(block, page);
            }
        }
        depth
    }

    fn check_order<'a>(
        &self,
        block: BlockNumber,
        segments: impl Iterator<Item = Segment<'a>>,
        bound: Item,
    ) {
        let mut items = BigVec::new();
        segments.for_each(|segment| segment.read(&mut items));
        if !items.is_sorted_by(|a, b| a < b) || items.last().is_some_and(|&last| last > bound) {
            corrupt(self.index, block, "Its rows are out of order.");
        }
    }
}
