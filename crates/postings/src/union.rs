//! Unites the pieces of one key's list, without holding all of it.

use brisk_memory::BigVec;

use crate::Item;
use crate::segment::Segment;

/// Fewer items than this are not worth handing on before the list ends.
const STRIDE: usize = 1 << 16;

#[derive(Default)]
pub struct Union {
    items: BigVec<Item>,
    /// Where each ascending run of them but the last ends.
    ends: BigVec<usize>,
    scratch: BigVec<Item>,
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
        if self.items.last().is_some_and(|&last| last >= piece.first) {
            self.ends.push(self.items.len());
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

    /// Merges the runs in pairs, until one is left.
    fn settle(&mut self) {
        let Self { items, ends, scratch, .. } = self;
        while !ends.is_empty() {
            ends.push(items.len());
            scratch.clear();
            let (mut start, pairs) = (0, ends.len().div_ceil(2));
            for pair in 0..pairs {
                let (middle, end) = (ends[2 * pair], ends[(2 * pair + 1).min(ends.len() - 1)]);
                unite(&items[start..middle], &items[middle..end], scratch);
                (start, ends[pair]) = (end, scratch.len());
            }
            ends.truncate(pairs - 1);
            std::mem::swap(items, scratch);
        }
    }
}

/// Appends each item of two ascending runs, once.
fn unite(mut left: &[Item], mut right: &[Item], out: &mut BigVec<Item>) {
    out.reserve(left.len() + right.len());
    while let (Some(&a), Some(&b)) = (left.first(), right.first()) {
        out.push(a.min(b));
        (left, right) = (&left[usize::from(a <= b)..], &right[usize::from(b <= a)..]);
    }
    out.extend_from_slice(left);
    out.extend_from_slice(right);
}
