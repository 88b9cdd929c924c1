//! Visits every page that a search can reach, and checks that the pages form a tree. Inserts and
//! VACUUM may go on meanwhile.

use brisk_memory::BigVec;

use crate::pg::BlockNumber;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::error::Error;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::page::ROOT;
use crate::pg::relation::index::Index;
use crate::pg::storage::buffer::Locked;
use crate::pg::storage::page::{Lsn, Page, PageImage};

/// Deeper than any index, and shallow enough for the stack.
const MAX_DEPTH: usize = 200;

/// The downlinks that lead to a page, from its own up to the root's.
#[derive(Clone, Copy)]
pub struct Ancestry<'a> {
    pub block: BlockNumber,
    pub downlink: Tuple<'a>,
    above: Option<&'a Ancestry<'a>>,
}

pub struct Visit<'a> {
    pub block: BlockNumber,
    /// A private copy.
    pub page: Page<'a>,
    parent: Option<&'a Ancestry<'a>>,
}

impl<'a> Visit<'a> {
    pub fn ancestors(&self) -> impl Iterator<Item = &'a Ancestry<'a>> {
        std::iter::successors(self.parent, |ancestry| ancestry.above)
    }
}

pub fn corrupt(index: &Index, block: BlockNumber, detail: impl Into<String>) -> ! {
    Error::corrupt_block(index, block, detail).raise()
}

/// Returns the number of levels.
pub fn walk(index: &Index, visit: impl FnMut(&Visit)) -> usize {
    let mut walker = Walker { index, visit, seen: BigVec::new(), depth: None };
    walker.descend(ROOT, None, None, 1);
    walker.depth.expect("a tree has a leaf")
}

struct Walker<'a, F> {
    index: &'a Index,
    visit: F,
    seen: BigVec<bool>,
    /// Of the leaves.
    depth: Option<usize>,
}

impl<F: FnMut(&Visit)> Walker<'_, F> {
    fn descend(
        &mut self,
        first: BlockNumber,
        parent_lsn: Option<Lsn>,
        parent: Option<&Ancestry>,
        depth: usize,
    ) {
        let (mut next, mut referrer) = (Some(first), parent.map_or(ROOT, |parent| parent.block));
        while let Some(block) = next {
            let (image, lsn) = self.read(block, referrer);
            let page = image.page();
            (next, referrer) = (page.split_since(parent_lsn), block);
            if page.is_deleted() && block != ROOT {
                continue;
            }
            if page.is_leaf() && *self.depth.get_or_insert(depth) != depth {
                corrupt(self.index, block, "It is a leaf on another level than the other leaves.");
            }
            if !page.is_leaf() && (page.len() == 0 || depth == MAX_DEPTH) {
                corrupt(self.index, block, "It is an inner page that leads to no leaf.");
            }
            (self.visit)(&Visit { block, page, parent });
            for downlink in page.tuples().filter(|_| !page.is_leaf()) {
                let ancestry = Ancestry { block, downlink, above: parent };
                self.descend(downlink.tid().block(), Some(lsn), Some(&ancestry), depth + 1);
            }
        }
    }

    fn read(&mut self, block: BlockNumber, referrer: BlockNumber) -> (PageImage, Lsn) {
        if block as usize >= self.seen.len() {
            self.seen.resize(self.index.blocks() as usize, false);
        }
        match self.seen.get_mut(block as usize) {
            None => corrupt(
                self.index,
                referrer,
                format!("It links to block {block}, which does not exist."),
            ),
            Some(true) => corrupt(
                self.index,
                referrer,
                format!("It links to block {block}, as another page does."),
            ),
            Some(seen) => *seen = true,
        }
        check_for_interrupts();
        let buffer = Locked::share_gist(self.index, block);
        if let Some(fault) = buffer.page().fault() {
            corrupt(self.index, block, fault);
        }
        (PageImage::copy_of(buffer.page()), buffer.lsn())
    }
}
