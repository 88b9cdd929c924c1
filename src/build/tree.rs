//! Grows a tree bottom up from a sorted stream: that of a GiST, or one of those of a GIN.
//!
//! B-trees have a builder of their own. Their pages must get the very blocks that core would have
//! chosen, and other processes place most of their leaves.

use crate::pg::BlockNumber;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::relation::index::Index;
use crate::pg::storage::bulk::PageWriter;
use crate::pg::storage::page::Page;

/// More than any tree needs whose inner pages hold two downlinks each.
const MOST_LEVELS: usize = 64;

/// Deals the items of one level out to pages.
pub trait Level: Sized {
    type Image;
    /// Gives a page the block of its right sibling, if pages have such links.
    const LINK: Option<fn(&mut Self::Image, BlockNumber)>;

    fn page(image: &Self::Image) -> Page<'_>;
    /// Takes an item, and adds any pages that are complete to `full`.
    fn add(&mut self, item: &[u8], full: &mut Vec<Self::Image>);
    fn finish(&mut self, full: &mut Vec<Self::Image>);
    fn downlink(&mut self, image: &Self::Image, block: BlockNumber) -> Vec<u8>;
    /// The level for this one's downlinks.
    fn above(&self) -> Self;
}

/// The right edge of a level.
struct Edge<L: Level> {
    level: L,
    /// Its latest page, which is held back because it may be the root.
    last: Option<L::Image>,
    /// The block that the page before it has promised to that one.
    block: Option<BlockNumber>,
}

pub struct Tree<'a, L: Level> {
    index: &'a Index,
    /// From the leaves up.
    edges: Vec<Edge<L>>,
    full: Vec<L::Image>,
    written: BlockNumber,
}

impl<'a, L: Level> Tree<'a, L> {
    pub fn new(index: &'a Index, leaves: L) -> Self {
        let edges = vec![Edge { level: leaves, last: None, block: None }];
        Self { index, edges, full: Vec::new(), written: 0 }
    }

    #[inline]
    pub fn push(&mut self, writer: &mut PageWriter, item: &[u8]) {
        self.add(writer, 0, item);
    }

    #[inline]
    fn add(&mut self, writer: &mut PageWriter, height: usize, item: &[u8]) {
        self.edges[height].level.add(item, &mut self.full);
        if !self.full.is_empty() {
            self.take_full(writer, height);
        }
    }

    fn take_full(&mut self, writer: &mut PageWriter, height: usize) {
        for image in std::mem::take(&mut self.full) {
            let edge = &mut self.edges[height];
            let Some(mut left) = edge.last.replace(image) else { continue };
            let block = edge.block.unwrap_or_else(|| writer.allocate());
            if let Some(link) = L::LINK {
                link(&mut left, *edge.block.insert(writer.allocate()));
            }
            self.write(writer, height, &left, block);
        }
    }

    fn write(
        &mut self,
        writer: &mut PageWriter,
        height: usize,
        image: &L::Image,
        block: BlockNumber,
    ) {
        check_for_interrupts();
        writer.write(block, L::page(image));
        self.written += 1;
        let downlink = self.edges[height].level.downlink(image, block);
        if height + 1 == MOST_LEVELS {
            let message = format!("keys are too long for index {}", self.index);
            Error::new(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
                .detail("An inner page cannot hold two of them.")
                .hint("Index fewer or shorter columns.")
                .raise();
        }
        if height + 1 == self.edges.len() {
            self.edges.push(Edge {
                level: self.edges[height].level.above(),
                last: None,
                block: None,
            });
        }
        self.add(writer, height + 1, &downlink);
    }

    /// Writes all pages but the root. Returns that, unless no level has made a page, and how many were written.
    pub fn finish(mut self, writer: &mut PageWriter) -> (Option<L::Image>, BlockNumber) {
        let mut height = 0;
        loop {
            self.edges[height].level.finish(&mut self.full);
            self.take_full(writer, height);
            let is_top = height + 1 == self.edges.len();
            let edge = &mut self.edges[height];
            let Some(last) = edge.last.take_if(|_| !is_top) else {
                return (edge.last.take(), self.written);
            };
            let block = edge.block.unwrap_or_else(|| writer.allocate());
            self.write(writer, height, &last, block);
            height += 1;
        }
    }
}
