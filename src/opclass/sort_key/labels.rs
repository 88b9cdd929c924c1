//! An enum's labels, by their ranks among those that have been met.
//!
//! The ranks come from the comparator, not from `enumsortorder`. A label that is added meanwhile may
//! renumber that column, but never changes the order of the others.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;

use brisk_keys::Bytes;
use brisk_memory::BigVec;

use crate::pg::data::order::compare_enums;
use crate::pg::ffi::interrupts::check_for_interrupts;

#[derive(Default)]
pub struct Labels {
    /// Each label with its rank, by OID.
    ranks: RefCell<BigVec<(u32, u32)>>,
    width: Cell<usize>,
    unknown: RefCell<BTreeSet<u32>>,
}

impl Labels {
    #[inline]
    pub fn rank(&self, label: u32) -> Option<(u64, usize)> {
        let (ranks, width) = (self.ranks.borrow(), self.width.get());
        let at = ranks.binary_search_by_key(&label, |&(label, _)| label).ok()?;
        Some((u64::from(ranks[at].1) << (64 - 8 * width), width))
    }

    /// The key of an unknown label is of no use, until [`Self::learn`] has run and it is written again.
    #[inline]
    pub fn write(&self, label: u32, key: &mut Bytes) {
        match self.rank(label) {
            Some((word, width)) => key.extend_from_word(word.to_be_bytes(), width),
            None => {
                self.unknown.borrow_mut().insert(label);
                key.push(0);
            }
        }
    }

    #[inline]
    pub fn learn(&self) -> bool {
        let has_work = !self.unknown.borrow().is_empty();
        if has_work {
            self.place_unknown();
        }
        has_work
    }

    #[cold]
    fn place_unknown(&self) {
        let mut ranks = self.ranks.borrow_mut();
        ranks.sort_unstable_by_key(|&(_, rank)| rank);
        for new in self.unknown.take() {
            check_for_interrupts();
            let at = ranks.partition_point(|&(label, _)| compare_enums(label, new).is_lt());
            ranks.insert(at, (new, 0));
        }
        ranks.iter_mut().zip(1..).for_each(|((_, rank), next)| *rank = next);
        ranks.sort_unstable();
        self.width.set(1 + ranks.len().ilog2() as usize / 8);
    }
}
