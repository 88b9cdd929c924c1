//! Fills the pages of one level of a B-tree from left to right, by core's rules.

use crate::pg::btree::build::Rules;
use crate::pg::btree::page::{self, BtreeImage, INNER_FILLFACTOR};
use crate::pg::data::former::LONGEST;
use crate::pg::data::memory::in_temporary_context;
use crate::pg::data::tuple::Tuple;
use crate::pg::storage::page::PAGE_BYTES;

/// What a leaf's high key may be longer than the tuple that it is made from.
const TIE_BREAKER_BYTES: usize = 8;

pub struct Level<'a> {
    rules: Rules<'a>,
    /// Zero for the leaves.
    number: usize,
    /// The rightmost page so far.
    pub page: BtreeImage,
    /// The free space that the fillfactor asks for.
    reserve: usize,
    /// How much of the last tuple a high key would do without.
    posting_bytes: usize,
}

impl<'a> Level<'a> {
    pub fn new(number: usize, rules: Rules<'a>) -> Self {
        let fillfactor = if number == 0 { rules.fillfactor } else { INNER_FILLFACTOR };
        let reserve = PAGE_BYTES * (100 - fillfactor) / 100;
        Self { rules, number, page: BtreeImage::new(number), reserve, posting_bytes: 0 }
    }

    /// Returns the page that this has filled, if any, with its high key and without its links.
    #[inline(always)]
    pub fn push_leaf_tuple(&mut self, tuple: Tuple) -> Option<BtreeImage> {
        if tuple.0.len() > LONGEST {
            self.rules.refuse_if_too_long(tuple);
        }
        let full = self.push(tuple, TIE_BREAKER_BYTES);
        self.posting_bytes = page::posting_bytes(tuple);
        full
    }

    /// The same for an inner level.
    pub fn push_downlink(&mut self, tuple: Tuple) -> Option<BtreeImage> {
        self.push(tuple, 0)
    }

    /// A page is full once its last tuple, as the high key, would leave less than the reserve.
    #[inline(always)]
    fn push(&mut self, tuple: Tuple, extra_bytes: usize) -> Option<BtreeImage> {
        let room = self.page.room();
        let is_full = room < tuple.0.len() + extra_bytes
            || room + self.posting_bytes < self.reserve && self.page.len() > 1;
        let full = is_full.then(|| self.turn_page());
        self.page.push(tuple);
        full
    }

    /// Moves the last tuple to a new page. The room that it leaves takes the high key.
    #[inline(never)]
    pub fn turn_page(&mut self) -> BtreeImage {
        let mut full = std::mem::replace(&mut self.page, BtreeImage::new(self.number));
        let high_key = match self.number {
            0 => in_temporary_context(|| self.rules.separate_last_tuples(&full)),
            _ => full.last().0.to_vec(),
        };
        self.page.push(full.last());
        full.close(Tuple(&high_key));
        full
    }
}
