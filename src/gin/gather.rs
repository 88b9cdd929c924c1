//! From rows to whole lists by key, for builds and for both pending lists.
//!
//! Items gather in a hash table, under the bytes of their keys. When that is full, each list goes
//! into the sort, in pieces. Afterwards neighbours that the opclass finds equal are one key again.

use std::rc::Rc;

use brisk_keys::Bytes;
use brisk_memory::{BigVec, OutOfMemory};
use brisk_postings::{Item, Postings, Union};
use brisk_sort::{Merge, Record, records};

use super::keys::{Keys, Piece};
use crate::build::{Server, Sorter};
use crate::pg::data::memory::Scratch;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::key::Key;

#[derive(Default)]
pub struct Lists {
    pub postings: Postings,
    image: Bytes,
}

impl Lists {
    /// May allocate in the current memory context.
    #[inline(always)]
    pub fn add(&mut self, keys: &Keys, key: Key, item: Item) {
        self.try_add(keys, key, item).unwrap_or_else(|refusal| refusal.raise());
    }

    #[inline(always)]
    pub fn try_add(&mut self, keys: &Keys, key: Key, item: Item) -> Result<(), OutOfMemory> {
        match keys.images.packed(key) {
            Some((image, length)) => self.postings.add_packed(image, length, item),
            None => {
                keys.images.write(&keys.gin, key, &mut self.image);
                self.postings.add(&self.image, item)
            }
        }
    }

    /// The memory that they take, and that their records will beside them.
    #[inline]
    pub fn bytes(&self) -> usize {
        2 * self.postings.footprint()
    }

    pub fn drain(&mut self, keys: &Keys, sorter: &mut Sorter) {
        self.drain_up_to(u64::MAX, keys, sorter);
    }

    /// Returns the bytes of the records. Once they reach `most`, the other lists are dropped.
    pub fn drain_up_to(&mut self, most: u64, keys: &Keys, sorter: &mut Sorter) -> u64 {
        self.postings.settle().unwrap_or_else(|refusal| refusal.raise());
        let (postings, mut items, mut record) = (self.postings.take(), BigVec::new(), vec![]);
        let mut bytes = 0;
        for number in 0..postings.len() {
            if bytes >= most {
                break;
            }
            let mut write = |items: &mut BigVec<Item>| {
                check_for_interrupts();
                items.sort_unstable();
                items.dedup();
                let mut rest = &items[..];
                while !rest.is_empty() {
                    rest = &rest[Piece::write(postings.key(number), rest, &mut record)..];
                    sorter.push(keys, &record);
                    bytes += record.len() as u64;
                }
                items.clear();
            };
            postings.for_each_item(number, |item| {
                items.push(item);
                if items.len() == 1 << 16 {
                    write(&mut items);
                }
            });
            write(&mut items);
        }
        bytes
    }
}

/// Takes whole lists, by ascending key.
pub trait Receiver {
    /// A long list comes in several parts. Runs in a memory context that lasts for the call.
    fn receive(&mut self, key: Key, items: &[Item], is_last_part: bool);
}

/// Turns sorted records into lists.
pub struct Regrouper<'a, R> {
    keys: &'a Keys<'a>,
    receiver: R,
    /// That of the key at hand. It is empty before the first.
    image: Vec<u8>,
    union: Union,
    scratch: Scratch,
}

impl<'a, R: Receiver> Regrouper<'a, R> {
    pub fn new(keys: &'a Keys<'a>, receiver: R) -> Self {
        let (union, scratch) = (Union::default(), Scratch::new());
        Self { keys, receiver, image: vec![], union, scratch }
    }

    pub fn push(&mut self, record: Record) {
        let piece = Piece::read(record);
        if self.image.is_empty() || self.keys.compare_images(piece.image, &self.image).is_ne() {
            self.finish_key();
            piece.image.clone_into(&mut self.image);
        }
        let Self { keys, receiver, image, union, scratch, .. } = self;
        union.push(piece.items, |items| {
            scratch.run(|| keys.images.lend(image, |key| receiver.receive(key, items, false)));
        });
    }

    fn finish_key(&mut self) {
        let Self { keys, receiver, image, union, scratch, .. } = self;
        if !image.is_empty() {
            union.finish(|items| {
                scratch.run(|| keys.images.lend(image, |key| receiver.receive(key, items, true)))
            });
        }
    }

    pub fn finish(mut self) -> R {
        self.finish_key();
        self.receiver
    }
}

/// One process's lists, in memory and spilled.
pub struct Gathered<'a> {
    pub keys: Rc<Keys<'a>>,
    pub lists: Lists,
    sorter: Sorter,
}

impl<'a> Gathered<'a> {
    /// `memory` is for the sort. The caller keeps [`Self::lists`] within its own limit.
    pub fn new(keys: Rc<Keys<'a>>, memory: usize) -> Self {
        Self { sorter: Sorter::new(memory, Server), keys, lists: Lists::default() }
    }

    /// One that opens no file. The caller keeps [`Self::bytes`] within `memory`.
    pub fn in_memory(keys: Rc<Keys<'a>>, memory: usize) -> Self {
        Self { sorter: Sorter::in_memory(memory / 4, Server), keys, lists: Lists::default() }
    }

    /// The memory that it takes, and that delivering it will.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.lists.bytes() + self.sorter.footprint()
    }

    /// Moves the lists into the sort, where rare keys take less memory.
    pub fn sort_lists(&mut self) {
        self.lists.drain(&self.keys, &mut self.sorter);
    }

    #[inline(always)]
    pub fn add(&mut self, key: Key, item: Item) {
        self.lists.add(&self.keys, key, item);
    }

    /// Moves the lists to a file, which belongs to the current resource owner.
    pub fn spill(&mut self) {
        self.sort_lists();
        self.sorter.spill_now(&*self.keys);
        self.keys.trim();
    }

    pub fn deliver<R: Receiver>(mut self, receiver: R) -> R {
        let keys = &*self.keys;
        self.lists.drain(keys, &mut self.sorter);
        let mut regrouper = Regrouper::new(keys, receiver);
        Merge::new(self.sorter.finish(keys).0, keys, Server)
            .for_each_block(|block| records(block).for_each(|record| regrouper.push(record)));
        keys.trim();
        regrouper.finish()
    }
}
