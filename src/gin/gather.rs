//! From rows to whole lists by key, for builds and for both pending lists.
//!
//! Items gather in a hash table, under the bytes of their keys. When that is full, each list goes
//! into the sort, in pieces. Afterwards neighbours that the opclass finds equal are one key again.

use std::cmp::Ordering;
use std::rc::Rc;

use brisk_keys::Bytes;
use brisk_postings::{Item, OutOfMemory, Postings, Union};
use brisk_sort::{Merge, Record, Sorter};

use super::keys::{Keys, Piece};
use crate::build::{SortHost, TieBreaker};
use crate::pg::error::Error;
use crate::pg::gin::Key;
use crate::pg::memory::{Scratch, in_temporary_context};
use crate::pg::session::check_for_interrupts;

#[derive(Default)]
pub struct Lists {
    pub postings: Postings,
    image: Bytes,
}

impl Lists {
    /// May allocate in the current memory context.
    #[inline(always)]
    pub fn add(&mut self, keys: &Keys, key: Key, item: Item) {
        let outcome = match keys.images.packed(key) {
            Some((image, length)) => self.postings.add_packed(image, length, item),
            None => {
                keys.images.write(&keys.gin, key, &mut self.image);
                self.postings.add(&self.image, item)
            }
        };
        outcome.unwrap_or_else(|refusal| out_of_memory(refusal));
    }

    /// Comes between adding and reading.
    pub fn settle(&mut self) {
        self.postings.settle().unwrap_or_else(|refusal| out_of_memory(refusal));
    }

    /// The memory that they take, and that their records will beside them.
    #[inline]
    pub fn bytes(&self) -> usize {
        2 * self.postings.footprint()
    }

    /// `emit` runs in the caller's memory context.
    pub fn drain(&mut self, keys: &Keys, mut emit: impl FnMut(Record)) {
        const KEYS_AT_ONCE: usize = 256;
        self.settle();
        let (postings, mut items, mut payload) = (self.postings.take(), vec![], vec![]);
        let mut sort_keys = vec![(Bytes::new(), false); KEYS_AT_ONCE.min(postings.len())];
        for first in (0..postings.len()).step_by(KEYS_AT_ONCE) {
            check_for_interrupts();
            in_temporary_context(|| {
                for (number, (out, is_whole)) in (first..postings.len()).zip(&mut sort_keys) {
                    *is_whole = keys.write_sort_key(postings.key(number), out);
                }
            });
            for (number, (key, is_whole)) in (first..postings.len()).zip(&mut sort_keys) {
                let length = key.len();
                let mut write = |items: &mut Vec<Item>| {
                    items.sort();
                    items.dedup();
                    let mut rest = &items[..];
                    while !rest.is_empty() {
                        // The pieces of one key meet in every merge, where a tie would be slow.
                        if *is_whole {
                            key.truncate(length);
                            key.extend_from_word((rest[0] << 16).to_be_bytes(), 6);
                        }
                        rest = &rest[Piece::write(postings.key(number), rest, &mut payload)..];
                        emit(Record { key, payload: &payload });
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
        }
    }
}

#[cold]
fn out_of_memory(OutOfMemory(bytes): OutOfMemory) -> ! {
    Error::out_of_memory(bytes).hint("Lower maintenance_work_mem or brisk.batch_mem.").raise()
}

/// Takes whole lists, by ascending key.
pub trait Receiver {
    /// A long list comes in several parts. Runs in a memory context that lasts for the call.
    fn receive(&mut self, key: Key, items: &[Item], is_last_part: bool);
}

/// Turns sorted records into lists.
pub struct Regrouper<'a, R> {
    keys: &'a Keys,
    receiver: R,
    /// That of the key at hand. It is empty before the first.
    image: Vec<u8>,
    union: Union,
    scratch: Scratch,
}

impl<'a, R: Receiver> Regrouper<'a, R> {
    pub fn new(keys: &'a Keys, receiver: R) -> Self {
        let (union, scratch) = (Union::default(), Scratch::new());
        Self { keys, receiver, image: vec![], union, scratch }
    }

    pub fn push(&mut self, record: Record) {
        let piece = Piece::read(record.payload);
        if self.image.is_empty() || self.keys.compare(piece.image, &self.image).is_ne() {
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

impl TieBreaker for Rc<Keys> {
    #[inline]
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        Keys::break_tie(self, a, b)
    }
}

/// One process's lists, in memory and spilled.
pub struct Gathered {
    pub keys: Rc<Keys>,
    pub lists: Lists,
    sorter: Sorter<SortHost<Rc<Keys>>>,
}

impl Gathered {
    /// `memory` is for the sort. The caller keeps [`Self::lists`] within its own limit.
    pub fn new(keys: Rc<Keys>, memory: usize) -> Self {
        Self {
            sorter: Sorter::new(memory, SortHost(Rc::clone(&keys))),
            keys,
            lists: Lists::default(),
        }
    }

    #[inline(always)]
    pub fn add(&mut self, key: Key, item: Item) {
        self.lists.add(&self.keys, key, item);
    }

    fn drain(&mut self) {
        self.lists.drain(&self.keys, |record| self.sorter.push(record.key, record.payload));
    }

    /// Moves the lists to a file, whose state lives in the current memory context.
    pub fn spill(&mut self) {
        self.drain();
        self.sorter.spill_now();
    }

    pub fn deliver<R: Receiver>(mut self, receiver: R) -> R {
        self.drain();
        let host = SortHost(Rc::clone(&self.keys));
        let mut sorted = Merge::new(self.sorter.finish(), &host);
        let mut regrouper = Regrouper::new(&self.keys, receiver);
        while let Some(record) = sorted.next_record() {
            regrouper.push(record);
        }
        regrouper.finish()
    }
}
