//! Finds each term's rows in the pending list: in the summary as far as that goes, and then on the pages.

use std::cell::LazyCell;

use brisk_memory::{BigVec, OutOfMemory};
use brisk_postings::Item;

use super::terms::Terms;
use crate::gin::keys::Keys;
use crate::gin::list::{self, Pace};
use crate::gin::summary::Summary;
use crate::pg::data::memory::Scratch;
use crate::pg::exec::index_scan::Bitmap;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::page::GinPage;
use crate::pg::gin::query::{Reach, Term};
use crate::settings;

/// To tell two keys apart by their bytes is many times quicker than a call of the comparator. That
/// beats a binary search for so many terms, in a row of so many keys.
const FEW_TERMS: usize = 4;
const SHORT_ROW: usize = 64;

/// The ascending items of each term. If the list is empty, so is this.
///
/// They stay within `brisk.batch_mem`. A row for which there is no room goes straight to `bitmap`, to
/// be rechecked, which makes up for whatever else is then concluded about it.
pub fn search(gin: &Gin, terms: &Terms, bitmap: &mut Bitmap) -> BigVec<BigVec<Item>> {
    let Some(mut summary) = Summary::take(gin.index) else { return BigVec::new() };
    if settings::EAGER.get() {
        summary.prepay();
    }
    let (items, room) = (BigVec::filled(BigVec::new(), terms.all.len()), settings::batch_mem());
    let keys = LazyCell::new(|| Keys::new(gin.clone()));
    let by_bytes = (!gin.compares_in_place() && terms.all.len() <= FEW_TERMS)
        .then(|| &*keys)
        .filter(|keys| terms.all.iter().all(|term| is_hashed(keys, term)));
    let is_in_place = terms.all.iter().all(|&term| gin.finds_in_place(term));
    // Each prefix is looked for in each row.
    let prefixes = terms.all.iter().filter(|term| term.reach() != Reach::OneKey).count();
    let pace = if is_in_place && prefixes <= FEW_TERMS { Pace::Quick } else { Pace::Slow };
    let mut search = Search { gin, terms, pace, by_bytes, items, room, bitmap };
    let state = summary.state;
    match search.through(&mut summary, &keys) {
        Ok(()) => summary.put_back(is_in_place || by_bytes.is_some()),
        Err(OutOfMemory(_)) => {
            drop(summary);
            search.read_all(state);
        }
    }
    for items in &mut search.items {
        check_for_interrupts();
        items.sort_unstable();
        items.dedup();
    }
    search.items
}

/// Whether the term takes only the key with its own bytes.
fn is_hashed(keys: &Keys, term: &Term) -> bool {
    term.reach() == Reach::OneKey && keys.has_one_image(term.key())
}

struct Search<'a> {
    gin: &'a Gin<'a>,
    terms: &'a Terms<'a>,
    pace: Pace,
    /// Set if short rows are searched by the bytes of their keys.
    by_bytes: Option<&'a Keys<'a>>,
    items: BigVec<BigVec<Item>>,
    /// The bytes that those may still take.
    room: usize,
    bitmap: &'a mut Bitmap,
}

impl Search<'_> {
    #[inline]
    fn keep(&mut self, term: usize, item: Item) {
        let items = &mut self.items[term];
        if items.last() == Some(&item) {
            return;
        }
        if items.len() == items.capacity() {
            let before = items.footprint();
            if before > self.room || items.try_reserve(1).is_err() {
                return self.bitmap.add_items(&[item], true);
            }
            self.room = self.room.saturating_sub(items.footprint() - before);
        }
        items.push(item);
    }

    /// Uses the summary, and lets it grow.
    fn through<'k>(
        &mut self,
        summary: &mut Summary,
        keys: &LazyCell<Keys<'k>, impl FnOnce() -> Keys<'k>>,
    ) -> Result<(), OutOfMemory> {
        let (gin, terms) = (self.gin, self.terms);
        let is_hashed = |term: &Term| is_hashed(keys, term);
        let needs_order = LazyCell::new(|| !terms.all.iter().all(is_hashed));
        if !summary.is_empty() && *needs_order && !summary.prepare_order(keys) {
            self.read_all(summary.state);
            return Ok(());
        }

        if !summary.is_whole() {
            let (mut scratch, mut is_growing, mut outcome) = (Scratch::new(), true, Ok(()));
            list::read(gin.index, summary.state, summary.end, |place, page| {
                is_growing = is_growing && outcome.is_ok() && summary.can_take(place, page);
                if is_growing {
                    let keys: &Keys = keys;
                    outcome = scratch.run(|| summary.add(keys, place, page));
                } else {
                    scratch.run(|| self.read_page(page, place.tuple));
                }
                if is_growing { Pace::Slow } else { self.pace }
            });
            outcome?;
            if is_growing {
                summary.mark_whole();
            }
        }
        if summary.is_empty() {
            return Ok(());
        }

        for (number, term) in terms.all.iter().enumerate() {
            check_for_interrupts();
            let keep = |item| self.keep(number, item);
            match is_hashed(term) {
                true => summary.items_of(keys, term.key(), keep),
                false => summary.items_from(keys, term.key(), |key| gin.takes(*term, key), keep),
            }
        }
        if *needs_order {
            summary.for_each_unsorted(keys, |at, key| {
                terms.taking(
                    0..1,
                    |_| key,
                    |number| {
                        if !is_hashed(&terms.all[number]) {
                            summary.items_at(at, |item| self.keep(number, item));
                        }
                    },
                );
            });
        }
        Ok(())
    }

    fn read_all(&mut self, state: list::State) {
        let mut scratch = Scratch::new();
        list::read(self.gin.index, state, state.start(), |place, page| {
            scratch.run(|| self.read_page(page, place.tuple));
            self.pace
        });
    }

    /// A row's tuples are neighbours, and their keys ascend.
    fn read_page(&mut self, page: GinPage, mut start: usize) {
        let (gin, terms, count) = (self.gin, self.terms, page.tuples().len());
        let mut length = count;
        while start < count {
            let (row, end) = (page.tuple(start).tid().item(), page.end_of_row(start, length));
            let key = |at| gin.key_of(page.tuple(at));
            match self.by_bytes.filter(|_| end - start <= SHORT_ROW) {
                Some(keys) => {
                    for (number, term) in terms.all.iter().enumerate() {
                        let own = term.key();
                        if (start..end).any(|at| keys.images.are_identical(key(at), own)) {
                            self.keep(number, row);
                        }
                    }
                }
                None => terms.taking(start..end, key, |term| self.keep(term, row)),
            }
            (start, length) = (end, end - start);
        }
    }
}
