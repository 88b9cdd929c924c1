//! Gives a B-tree's pages their blocks, and builds the levels above its leaves. If it is given the
//! leaves too, the blocks are those that core would have chosen.

use super::level::Level;
use crate::pg::BlockNumber;
use crate::pg::btree::build::Rules;
use crate::pg::btree::page::{self, BtreeImage};
use crate::pg::data::tuple::Tuple;
use crate::pg::storage::bulk::PageWriter;

/// The right edge of a level.
struct Edge {
    /// The rightmost page's block, and that of the page before.
    block: BlockNumber,
    left: BlockNumber,
    /// The high key of the page before, which becomes this page's downlink.
    low_key: Vec<u8>,
}

pub struct Tree<'a> {
    rules: Rules<'a>,
    writer: PageWriter<'a>,
    /// From the leaves up.
    edges: Vec<Edge>,
    /// From the level above the leaves up.
    inner: Vec<Level<'a>>,
}

impl<'a> Tree<'a> {
    pub fn new(writer: PageWriter<'a>, rules: Rules<'a>) -> Self {
        Self { rules, writer, edges: vec![], inner: vec![] }
    }

    fn add_edge(&mut self, block: BlockNumber) {
        self.edges.push(Edge { block, left: 0, low_key: page::minus_infinity().into() });
    }

    fn edge(&mut self, number: usize) -> &mut Edge {
        if number == self.edges.len() {
            let block = self.writer.allocate();
            self.add_edge(block);
        }
        &mut self.edges[number]
    }

    /// Takes the next page of a level, which is not its last.
    pub fn add_page(&mut self, number: usize, mut page: BtreeImage) {
        let Edge { block, left, .. } = *self.edge(number);
        let right = self.writer.allocate();
        page.set_left(left);
        page.set_right(right);
        self.writer.write(block, page.page());
        (self.edges[number].block, self.edges[number].left) = (right, block);
        self.link(number, block, page.high_key());
    }

    /// Takes the next leaf, which another process has made and placed.
    pub fn add_placed_leaf(&mut self, block: BlockNumber, high_key: Tuple) {
        if self.edges.is_empty() {
            self.add_edge(block);
        }
        self.link(0, block, high_key);
    }

    pub fn write(&mut self, block: BlockNumber, page: &BtreeImage) {
        self.writer.write(block, page.page());
    }

    /// Gives a page of a level its downlink.
    fn link(&mut self, number: usize, child: BlockNumber, high_key: Tuple) {
        let mut downlink = std::mem::replace(&mut self.edges[number].low_key, high_key.0.into());
        page::set_downlink(&mut downlink, child);
        if number == self.inner.len() {
            self.inner.push(Level::new(number + 1, self.rules));
            self.edge(number + 1);
        }
        if let Some(full) = self.inner[number].push_downlink(Tuple(&downlink)) {
            self.add_page(number + 1, full);
        }
    }

    /// `last_leaf` is `None` if there are no entries, or if the leaves have all been placed.
    pub fn finish(mut self, last_leaf: Option<BtreeImage>) {
        let mut root = last_leaf.map(|leaf| self.finish_level(0, leaf));
        // A downlink may fill its parent, and so add a level.
        let mut number = 0;
        while let Some(level) = self.inner.get_mut(number) {
            number += 1;
            let last = std::mem::replace(&mut level.page, BtreeImage::new(number));
            root = Some(self.finish_level(number, last));
        }
        self.writer.finish(page::metapage(root, self.rules.is_all_equal_image).page());
    }

    /// Returns the page's block and level.
    fn finish_level(&mut self, number: usize, mut last: BtreeImage) -> (BlockNumber, usize) {
        let Edge { block, left, .. } = *self.edge(number);
        last.set_left(left);
        match number == self.inner.len() {
            true => last.make_root(),
            false => self.link(number, block, Tuple(&[])),
        }
        self.write(block, &last);
        (block, number)
    }
}
