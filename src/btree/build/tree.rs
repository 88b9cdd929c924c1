//! Fills a B-tree's pages from left to right, all levels at once.

use crate::pg::BlockNumber;
use crate::pg::btree_build::Rules;
use crate::pg::btree_page::{self, BtreeImage, INNER_FILLFACTOR};
use crate::pg::bulk::PageWriter;
use crate::pg::former::LONGEST;
use crate::pg::memory::Scratch;
use crate::pg::page::PAGE_BYTES;
use crate::pg::relation::Index;
use crate::pg::tuple::Tuple;

/// What a leaf's high key may be longer than the tuple that it is made from.
const TIE_BREAKER_BYTES: usize = 8;

/// The rightmost page of a level.
struct Level {
    page: BtreeImage,
    block: BlockNumber,
    /// The high key of the page before, which becomes this page's downlink.
    low_key: Vec<u8>,
    /// The free space that the fillfactor asks for.
    reserve: usize,
    /// How much of the last tuple a high key would do without.
    posting_bytes: usize,
}

impl Level {
    /// A page is full once its last tuple, as the high key, would leave less than the reserve.
    #[inline(always)]
    fn is_full(&self, next_bytes: usize) -> bool {
        let room = self.page.room();
        room < next_bytes || room + self.posting_bytes < self.reserve && self.page.len() > 1
    }
}

pub struct Tree<'a> {
    rules: Rules<'a>,
    writer: PageWriter<'a>,
    /// From the leaves up. An index without entries has none.
    levels: Vec<Level>,
    scratch: Scratch,
}

impl<'a> Tree<'a> {
    pub fn new(index: &'a Index, rules: Rules<'a>) -> Self {
        Self { rules, writer: PageWriter::new(index), levels: vec![], scratch: Scratch::new() }
    }

    #[inline(always)]
    pub fn push(&mut self, tuple: Tuple) {
        if tuple.0.len() > LONGEST {
            self.rules.refuse_if_too_long(tuple);
        }
        let level = self.level_with_room(0, tuple.0.len() + TIE_BREAKER_BYTES);
        level.page.push(tuple);
        level.posting_bytes = btree_page::posting_bytes(tuple);
    }

    #[inline(always)]
    fn level_with_room(&mut self, number: usize, bytes: usize) -> &mut Level {
        match self.levels.get(number) {
            None => self.add_level(),
            Some(level) if level.is_full(bytes) => self.turn_page(number),
            Some(_) => {}
        }
        &mut self.levels[number]
    }

    #[cold]
    fn add_level(&mut self) {
        let fillfactor =
            if self.levels.is_empty() { self.rules.fillfactor } else { INNER_FILLFACTOR };
        self.levels.push(Level {
            page: BtreeImage::new(self.levels.len(), None),
            block: self.writer.allocate(),
            low_key: btree_page::minus_infinity().into(),
            reserve: PAGE_BYTES * (100 - fillfactor) / 100,
            posting_bytes: 0,
        });
    }

    /// Moves a level's last tuple to a new page. The room that it leaves takes the high key.
    #[inline(never)]
    fn turn_page(&mut self, number: usize) {
        let Self { rules, writer, levels, scratch } = self;
        let (level, right) = (&mut levels[number], writer.allocate());
        let mut full =
            std::mem::replace(&mut level.page, BtreeImage::new(number, Some(level.block)));
        let high_key = match number {
            0 => scratch.run(|| rules.separate_last_tuples(&full)),
            _ => full.last().0.to_vec(),
        };
        level.page.push(full.last());
        full.close(Tuple(&high_key), right);
        let block = std::mem::replace(&mut level.block, right);
        writer.write(block, full.page());
        let low_key = std::mem::replace(&mut level.low_key, high_key);
        self.link(number + 1, low_key, block);
    }

    fn link(&mut self, parent: usize, mut low_key: Vec<u8>, child: BlockNumber) {
        btree_page::set_downlink(&mut low_key, child);
        self.level_with_room(parent, low_key.len()).page.push(Tuple(&low_key));
    }

    pub fn finish(mut self) {
        // A downlink may fill its parent, and so add a level.
        let mut number = 0;
        while number + 1 < self.levels.len() {
            let Level { page, block, low_key, .. } = &mut self.levels[number];
            self.writer.write(*block, page.page());
            let (low_key, block) = (std::mem::take(low_key), *block);
            number += 1;
            self.link(number, low_key, block);
        }
        let root = self.levels.last_mut().map(|Level { page, block, .. }| {
            page.make_root();
            self.writer.write(*block, page.page());
            (*block, number)
        });
        self.writer.finish(btree_page::metapage(root, self.rules.is_all_equal_image).page());
    }
}
