//! Unites the pieces of one key's list, without holding all of it.

use crate::Item;
use crate::segment::Segment;

/// Fewer items than this are not worth handing on before the list ends.
const STRIDE: usize = 1 << 16;

#[derive(Default)]
pub struct Union {
    items: Vec<Item>,
    /// How many were left after the last were handed on.
    kept: usize,
}

impl Union {
    /// Takes the next piece, by the order of their first items. May hand on some items that are
    /// now known to be the lowest.
    #[inline]
    pub fn push(&mut self, piece: Segment, take: impl FnOnce(&[Item])) {
        if self.items.len() >= STRIDE + 2 * self.kept {
            self.settle();
            let done = self.items.partition_point(|&item| item < piece.first);
            if done > 0 {
                take(&self.items[..done]);
            }
            self.items.drain(..done);
            self.kept = self.items.len();
        }
        piece.read(&mut self.items);
    }

    /// Hands on the rest, which is not empty, and starts afresh.
    pub fn finish(&mut self, take: impl FnOnce(&[Item])) {
        self.settle();
        take(&self.items);
        self.items.clear();
        self.kept = 0;
    }

    /// The stable sort merges ascending runs, which is what the pieces are.
    fn settle(&mut self) {
        self.items.sort();
        self.items.dedup();
    }
}
