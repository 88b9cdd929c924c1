//! What this backend knows of an index's pending list, by key, so that a search need not read it.
//!
//! The list grows only at its tail and shrinks only at its head, and each change leaves an LSN. So
//! while the first page has the LSN that we saw, all that we have read is still there, and we go on
//! from where we stopped.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};

use brisk_keys::Bytes;
use brisk_postings::Item;

use super::gather::Lists;
use super::keys::Keys;
use crate::pg::buffer::{Locked, Shared};
use crate::pg::gin::Key;
use crate::pg::gin_page::Kind;
use crate::pg::memory::Scratch;
use crate::pg::page::Lsn;
use crate::pg::session::check_for_interrupts;
use crate::pg::tuple::{Tid, Tuple};
use crate::pg::{BlockNumber, Oid};
use crate::{settings, stats};

thread_local! {
    /// The most recently used is last. Together they stay within `brisk.batch_mem`.
    static KEPT: RefCell<VecDeque<Summary>> = const { RefCell::new(VecDeque::new()) };
}

#[derive(Default)]
pub struct Summary {
    /// The index, and its file.
    identity: (Oid, Oid),
    /// The metapage's LSN, if this has the whole list as it was then.
    version: Option<Lsn>,
    head: Option<(BlockNumber, Lsn)>,
    /// The page at which to go on, and how many of its tuples are done.
    next: (BlockNumber, usize),
    lists: Lists,
    table_blocks: BTreeSet<BlockNumber>,
    /// The numbers of the first so many keys, in the opclass's order.
    order: Vec<u32>,
    /// How many comparisons the other keys have cost.
    debt: usize,
}

impl Summary {
    /// Drops the summary of an index whose list is empty.
    pub fn forget(identity: (Oid, Oid)) {
        KEPT.with_borrow_mut(|kept| kept.retain(|summary| summary.identity.0 != identity.0));
    }

    /// The summary of the list that `meta` describes, which is not empty. Rows for which it has no
    /// memory go to `overflow` instead.
    pub fn take(keys: &Keys, meta: Locked<Shared>, overflow: impl FnMut(Tid)) -> Self {
        let identity = keys.gin.index.identity();
        let kept = KEPT.with_borrow_mut(|kept| {
            kept.remove(kept.iter().position(|kept| kept.identity.0 == identity.0)?)
        });
        let mut summary = kept.filter(|kept| kept.identity == identity).unwrap_or_default();
        if summary.version != Some(meta.lsn()) {
            summary.catch_up(keys, meta, overflow);
        }
        summary
    }

    /// Keeps it for the next search. After an error it is simply gone.
    pub fn put_back(self) {
        KEPT.with_borrow_mut(|kept| {
            kept.retain(|other| other.identity.0 != self.identity.0);
            kept.push_back(self);
            while kept.len() > 1
                && kept.iter().map(Self::bytes).sum::<usize>() > settings::batch_mem()
            {
                kept.pop_front();
            }
        });
    }

    fn bytes(&self) -> usize {
        self.lists.postings.footprint() + 8 * (self.lists.postings.len() + self.table_blocks.len())
    }

    /// Locks each page before it lets go of the last, so that no merge can overtake it.
    fn catch_up(&mut self, keys: &Keys, meta: Locked<Shared>, mut overflow: impl FnMut(Tid)) {
        let (index, list, version) = (&keys.gin.index, meta.gin().list(), meta.lsn());
        let head = list.head.expect("the list is not empty");
        let mut buffer = Locked::read_gin(index, head);
        if self.head != Some((head, buffer.lsn())) {
            let (identity, lsn) = (index.identity(), buffer.lsn());
            *self = Self { identity, head: Some((head, lsn)), next: (head, 0), ..Self::default() };
        } else if self.next.0 != head {
            buffer = Locked::read_gin(index, self.next.0);
        }
        drop(meta);

        let (mut scratch, (mut block, mut done)) = (Scratch::new(), self.next);
        self.version = Some(version);
        loop {
            let page = buffer.gin();
            assert_eq!(page.kind(), Kind::List, "block {block} of index {index}");
            if self.bytes() < settings::batch_mem() {
                scratch.run(|| self.add(keys, page.tuples().skip(done)));
                self.next = (block, page.tuples().len());
                stats::GIN_PAGES_SUMMARIZED.add(1);
            } else {
                self.version = None;
                page.tuples().skip(done).for_each(|tuple| overflow(tuple.tid()));
            }
            let Some(right) = page.right().filter(|_| block != list.tail) else { return };
            (block, done, buffer) = (right, 0, Locked::read_gin(index, right));
        }
    }

    fn add<'a>(&mut self, keys: &Keys, tuples: impl Iterator<Item = Tuple<'a>>) {
        let mut last = None;
        for tuple in tuples {
            self.lists.add(keys, keys.gin.key_of(tuple), tuple.tid().item());
            if last.replace(tuple.tid().block()) != last {
                self.table_blocks.insert(tuple.tid().block());
            }
        }
        self.lists.settle();
    }

    /// Whether some row on this block of the table is in the list.
    #[inline]
    pub fn has_block(&self, block: BlockNumber) -> bool {
        self.table_blocks.contains(&block)
    }

    /// The ascending items of one key.
    pub fn items_of(&mut self, keys: &Keys, key: Key) -> Vec<Item> {
        if !keys.has_one_image(key) {
            return self.items_from(keys, key, |other| {
                keys.gin.compare(key, other).is_eq().then_some(true)
            });
        }
        let mut image = Bytes::new();
        keys.images.write(&keys.gin, key, &mut image);
        self.unite(self.lists.postings.find(&image))
    }

    /// The ascending items of those keys from `first` on that `takes` accepts, up to one for which
    /// it returns `None`.
    pub fn items_from(
        &mut self,
        keys: &Keys,
        first: Key,
        takes: impl Fn(Key) -> Option<bool>,
    ) -> Vec<Item> {
        self.sort_if_it_pays(keys);
        let postings = &self.lists.postings;
        let is_early = |number: usize| {
            keys.images.lend(postings.key(number), |key| keys.gin.compare(first, key).is_gt())
        };
        let verdict = |number: usize| {
            check_for_interrupts();
            Some((number, keys.images.lend(postings.key(number), &takes)?))
        };
        let start = self.order.partition_point(|&number| is_early(number as usize));
        let sorted = self.order[start..].iter().map_while(|&number| verdict(number as usize));
        let others = (self.order.len()..postings.len())
            .filter(|&number| !is_early(number))
            .filter_map(verdict);
        self.unite(sorted.chain(others).filter(|&(_, is_taken)| is_taken).map(|(number, _)| number))
    }

    /// Sorts once the searches of the unsorted keys have cost as much as that will.
    fn sort_if_it_pays(&mut self, keys: &Keys) {
        let postings = &self.lists.postings;
        let unsorted = postings.len() - self.order.len();
        self.debt += unsorted;
        if self.debt > 2 * postings.len() + unsorted * (unsorted + 1).ilog2() as usize / 2 {
            self.order.extend(self.order.len() as u32..postings.len() as u32);
            self.order.sort_by(|&a, &b| {
                check_for_interrupts();
                keys.compare_images(postings.key(a as usize), postings.key(b as usize))
            });
            self.debt = 0;
        }
    }

    fn unite(&self, numbers: impl IntoIterator<Item = usize>) -> Vec<Item> {
        let mut items = Vec::new();
        for number in numbers {
            self.lists.postings.for_each_item(number, |item| items.push(item));
        }
        items.sort_unstable();
        items.dedup();
        items
    }
}
