//! What this backend knows of the start of an index's pending list, by key, so that a search need
//! not read that part.
//!
//! To summarize a page takes many times as long as to search it. So searches pay for the summary bit
//! by bit, each with about the time that it has saved over core's.

use std::collections::VecDeque;

use brisk_keys::Bytes;
use brisk_memory::{BigVec, OutOfMemory};
use brisk_postings::Item;

use super::gather::Lists;
use super::headroom::Headroom;
use super::keys::Keys;
use super::list::{Place, State};
use crate::pg::Oid;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::local::backend_local;
use crate::pg::gin::key::Key;
use crate::pg::gin::page::GinPage;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::Lsn;
use crate::{settings, stats};

/// Credit is counted in tuples whose keys are there already. Fresh memory costs one for so many bytes.
const BYTES_PER_CREDIT: usize = 8;
/// What a tuple with a new key usually costs.
const DEAR_TUPLE: usize = 10;
/// What a comparison costs in place, and through the server.
const COMPARISON: (usize, usize) = (2, 8);
/// What a search saves on each pending row, if it compares keys without calling the server.
const SAVED_PER_ROW: usize = 2;
/// Unspent credit is kept up to this, which pays for any page.
const MOST_SAVINGS: usize = 1024 * DEAR_TUPLE;
/// So many keys may stay unsorted, to be looked at one by one.
const FEW_KEYS: usize = 256;
/// Each search looks through the summaries for its own.
const MOST_KEPT: usize = 256;

backend_local! {
    /// The most recently used is last. Together they stay within `brisk.batch_mem`.
    static KEPT: VecDeque<Box<Summary>> = VecDeque::new();
}

pub struct Summary {
    /// The index, and its file.
    identity: (Oid, Oid),
    pub state: State,
    /// Where the part ends that it has.
    pub end: Place,
    /// The list's version, if that part was then all of it.
    whole_at: Option<Lsn>,
    lists: Lists,
    headroom: Headroom,
    /// What searches have earned and not spent.
    credit: usize,
    /// The numbers of the first so many keys, in the opclass's order.
    order: BigVec<u32>,
    /// The credit that is set aside for sorting the others.
    fund: usize,
}

impl Summary {
    /// An empty one.
    pub fn new(index: &Index, state: State) -> Box<Self> {
        Box::new(Self {
            identity: index.identity(),
            state,
            end: state.start(),
            whole_at: None,
            lists: Lists::default(),
            headroom: Headroom::default(),
            credit: 0,
            order: BigVec::new(),
            fund: 0,
        })
    }

    /// What still holds of the one that was put back last. `None` if the list is empty.
    pub fn take(index: &Index) -> Option<Box<Self>> {
        let identity = index.identity();
        let kept = KEPT.with_borrow_mut(|kept| {
            kept.remove(kept.iter().rposition(|kept| kept.identity.0 == identity.0)?)
        });
        let kept = kept.filter(|kept| kept.identity == identity);
        let state = State::read(index, kept.as_ref().map(|kept| kept.state))?;
        let kept = kept.filter(|kept| kept.state.head == state.head);
        let mut summary = kept.unwrap_or_else(|| Self::new(index, state));
        summary.state = state;
        Some(summary)
    }

    /// Keeps it for the next search, with the credit that this one has earned. That `is_quick` if
    /// it reads the list without calling the server. After an error, the summary is simply gone.
    pub fn put_back(mut self: Box<Self>, is_quick: bool) {
        // Otherwise it has saved nothing, and may add only a small part to core's time.
        let rate = if is_quick { SAVED_PER_ROW } else { 1 };
        self.credit =
            self.credit.min(MOST_SAVINGS) + rate * self.state.rows + self.state.pages as usize;
        KEPT.with_borrow_mut(|kept| {
            kept.retain(|other| other.identity.0 != self.identity.0);
            kept.push_back(self);
            let mut bytes: usize = kept.iter().map(|summary| summary.bytes()).sum();
            while kept.len() > MOST_KEPT || kept.len() > 1 && bytes > settings::batch_mem() {
                bytes -= kept.pop_front().map_or(0, |oldest| oldest.bytes());
            }
        });
    }

    /// Lets it take the whole list now.
    pub fn prepay(&mut self) {
        self.credit = usize::MAX;
    }

    fn bytes(&self) -> usize {
        self.lists.postings.footprint() + 8 * self.lists.postings.len()
    }

    pub fn is_empty(&self) -> bool {
        self.lists.postings.is_empty()
    }

    pub fn is_whole(&self) -> bool {
        self.whole_at == Some(self.state.version)
    }

    /// Notes that it has taken every page up to the list's end.
    pub fn mark_whole(&mut self) {
        self.whole_at = Some(self.state.version);
    }

    /// Whether it has the credit and the memory for the rest of this page.
    pub fn can_take(&mut self, place: Place, page: GinPage) -> bool {
        let bytes = self.bytes();
        (page.tuples().len() - place.tuple) * DEAR_TUPLE <= self.credit
            && bytes < settings::batch_mem()
            && self.headroom.allows(bytes)
    }

    /// Takes the next page. May allocate in the current memory context. After a refusal, the summary
    /// is only fit to be dropped.
    pub fn add(&mut self, keys: &Keys, place: Place, page: GinPage) -> Result<(), OutOfMemory> {
        let bytes = self.bytes();
        for tuple in page.tuples().skip(place.tuple) {
            self.lists.try_add(keys, keys.gin.key_of(tuple), tuple.tid().item())?;
        }
        self.lists.postings.settle()?;
        self.end = place.after(page);
        let cost =
            self.end.tuple - place.tuple + self.bytes().saturating_sub(bytes) / BYTES_PER_CREDIT;
        self.credit = self.credit.saturating_sub(cost);
        stats::GIN_PAGES_SUMMARIZED.add((self.end.tuple > place.tuple).into());
        Ok(())
    }

    /// Visits the items of a key that [`Keys::has_one_image`].
    pub fn items_of(&self, keys: &Keys, key: Key, visit: impl FnMut(Item)) {
        let mut image = Bytes::new();
        keys.images.write(&keys.gin, key, &mut image);
        if let Some(number) = self.lists.postings.find(&image) {
            self.items_at(number, visit);
        }
    }

    /// Visits the items of the key with this number.
    pub fn items_at(&self, number: usize, visit: impl FnMut(Item)) {
        self.lists.postings.for_each_item(number, visit);
    }

    /// Visits the items of those sorted keys from `first` on that `takes` accepts, up to one for
    /// which it returns `None`.
    pub fn items_from(
        &self,
        keys: &Keys,
        first: Key,
        takes: impl Fn(Key) -> Option<bool>,
        mut visit: impl FnMut(Item),
    ) {
        let image = |number: u32| self.lists.postings.key(number as usize);
        let start = self.order.partition_point(|&number| {
            keys.images.lend(image(number), |key| keys.gin.compare(first, key).is_gt())
        });
        for &number in &self.order[start..] {
            check_for_interrupts();
            match keys.images.lend(image(number), &takes) {
                Some(true) => self.items_at(number as usize, &mut visit),
                Some(false) => {}
                None => return,
            }
        }
    }

    /// Visits the keys that [`Self::items_from`] leaves out, with their numbers.
    pub fn for_each_unsorted(&self, keys: &Keys, mut visit: impl FnMut(usize, Key)) {
        for number in self.order.len()..self.lists.postings.len() {
            check_for_interrupts();
            keys.images.lend(self.lists.postings.key(number), |key| visit(number, key));
        }
    }

    /// Comes before a search that needs the keys' order, and returns whether it can use the summary.
    /// Until the sort is paid for, such searches put their credit aside for it.
    pub fn prepare_order(&mut self, keys: &Keys) -> bool {
        let count = self.lists.postings.len();
        let unsorted = count - self.order.len();
        if unsorted <= FEW_KEYS {
            return true;
        }
        let comparison = if keys.gin.compares_in_place() { COMPARISON.0 } else { COMPARISON.1 };
        let cost = comparison * unsorted * count.ilog2() as usize;
        let paid = self.credit.min(cost.saturating_sub(self.fund));
        (self.credit, self.fund) = (self.credit - paid, self.fund + paid);
        self.fund >= cost && self.sort(keys).is_ok()
    }

    pub fn sort(&mut self, keys: &Keys) -> Result<(), OutOfMemory> {
        let postings = &self.lists.postings;
        let compare = |&a: &u32, &b: &u32| {
            check_for_interrupts();
            keys.compare_images(postings.key(a as usize), postings.key(b as usize))
        };
        let (mut new, mut all, mut old) = (BigVec::new(), BigVec::new(), &self.order[..]);
        new.try_reserve(postings.len() - old.len())?;
        all.try_reserve(postings.len())?;
        new.extend(old.len() as u32..postings.len() as u32);
        new.sort_unstable_by(compare);
        for number in new {
            let (before, after) =
                old.split_at(old.partition_point(|it| compare(it, &number).is_lt()));
            all.extend_from_slice(before);
            all.push(number);
            old = after;
        }
        all.extend_from_slice(old);
        (self.order, self.fund) = (all, 0);
        Ok(())
    }
}
