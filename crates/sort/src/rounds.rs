//! Sorts on one word of the keys a round, going deeper only among records that are still tied.

use std::ops::Range;

use prefetch_index::prefetch_index;

use crate::key::Limit;
use crate::radix::{self, Entry};
use crate::{Host, Order, Record, natural};

/// Groups this small are compared directly: another radix round would cost more.
const COMPARISON_LIMIT: usize = 12;
/// How many entries ahead of its use a key or a record is fetched into the cache.
pub(crate) const LOOKAHEAD: usize = 16;

/// An arena has fewer words of records than this, and of keys.
pub(crate) const MOST_WORDS: usize = 1 << 27;

/// Where a record is, and the words of its key after the first.
#[derive(Clone, Copy)]
pub(crate) struct Place(pub u64);

impl Place {
    #[inline(always)]
    pub fn new(record: usize, key: Range<usize>) -> Self {
        Self(record as u64 | (key.start as u64) << 27 | (key.len() as u64) << 54)
    }

    #[inline(always)]
    pub fn record(self) -> usize {
        self.0 as usize % MOST_WORDS
    }

    #[inline(always)]
    fn key(self) -> Range<usize> {
        let start = Self(self.0 >> 27).record();
        start..start + (self.0 >> 54) as usize
    }
}

/// Too many keys tie where the limit has cut them.
pub(crate) struct KeysTooShort;

pub(crate) struct Rounds<'a, O, H> {
    pub records: &'a [u64],
    pub keys: &'a [u64],
    pub limit: Limit,
    /// How many more records may tie at the limit.
    pub tolerance: usize,
    pub order: &'a O,
    pub host: H,
}

impl<O: Order, H: Host> Rounds<'_, O, H> {
    #[inline(always)]
    fn key(&self, entry: Entry) -> &[u64] {
        &self.keys[Place(entry.at).key()]
    }

    #[inline(always)]
    fn prefetch(&self, entry: Option<&Entry>) {
        if let Some(entry) = entry {
            prefetch_index(self.keys, Place(entry.at).key().start);
        }
    }

    /// Sorts entries by their words, and then by their keys from `depth` on.
    pub fn sort(
        &mut self,
        entries: &mut [Entry],
        scratch: &mut [Entry],
        depth: usize,
    ) -> Result<(), KeysTooShort> {
        radix::sort(entries, scratch, &|| self.host.poll());
        let (mut start, mut fetched) = (0, 0);
        while let Some(first) = entries.get(start) {
            let end = start + entries[start..].iter().take_while(|e| e.word == first.word).count();
            if end - start > 1 {
                let horizon = start + LOOKAHEAD;
                (fetched.max(start)..horizon).for_each(|i| self.prefetch(entries.get(i)));
                fetched = horizon;
                self.sort_tied(&mut entries[start..end], scratch, depth)?;
            }
            start = end;
        }
        Ok(())
    }

    /// Sorts entries whose keys agree before `depth`.
    #[inline]
    fn sort_tied(
        &mut self,
        entries: &mut [Entry],
        scratch: &mut [Entry],
        mut depth: usize,
    ) -> Result<(), KeysTooShort> {
        if entries.len() <= COMPARISON_LIMIT {
            return self.sort_few(entries, scratch, depth);
        }
        if !self.load_words(entries, depth) {
            let Some(first) = self.first_difference(entries, depth) else {
                return self.sort_equal(entries, scratch);
            };
            depth = first;
            self.load_words(entries, depth);
        }
        self.sort(entries, scratch, depth + 1)
    }

    #[inline]
    fn sort_few(
        &mut self,
        entries: &mut [Entry],
        scratch: &mut [Entry],
        depth: usize,
    ) -> Result<(), KeysTooShort> {
        let mut has_ties = false;
        for end in 1..entries.len() {
            let (entry, mut hole) = (entries[end], end);
            while hole > 0 {
                let order = compare_from(self.key(entries[hole - 1]), self.key(entry), depth);
                has_ties |= order.is_eq();
                if order.is_le() {
                    break;
                }
                entries[hole] = entries[hole - 1];
                hole -= 1;
            }
            entries[hole] = entry;
        }
        if has_ties {
            let keys = self.keys;
            let key = |entry: &Entry| &keys[Place(entry.at).key()];
            for equal in entries.chunk_by_mut(|a, b| compare_from(key(a), key(b), depth).is_eq()) {
                if equal.len() > 1 {
                    self.sort_equal(equal, scratch)?;
                }
            }
        }
        Ok(())
    }

    fn sort_equal(
        &mut self,
        entries: &mut [Entry],
        scratch: &mut [Entry],
    ) -> Result<(), KeysTooShort> {
        if self.limit.has_cut(1 + self.key(entries[0]).len()) {
            self.tolerance = self.tolerance.checked_sub(entries.len()).ok_or(KeysTooShort)?;
        }
        sort_by_comparator(self.records, entries, scratch, self.order, self.host);
        Ok(())
    }

    /// Loads the words at `depth`, and says whether any two differ.
    fn load_words(&self, entries: &mut [Entry], depth: usize) -> bool {
        let mut differing = 0;
        for i in 0..entries.len() {
            self.prefetch(entries.get(i + LOOKAHEAD));
            entries[i].word = word(self.key(entries[i]), depth);
            differing |= entries[i].word ^ entries[0].word;
        }
        differing != 0
    }

    /// Skips a long shared prefix in one pass.
    fn first_difference(&self, entries: &[Entry], depth: usize) -> Option<usize> {
        let (first, mut found) = (self.key(entries[0]), Limit::HIGHEST);
        for &entry in entries {
            let key = self.key(entry);
            let end = found.min(key.len().max(first.len()));
            found = (depth..end).find(|&at| word(key, at) != word(first, at)).unwrap_or(found);
            if found == depth + 1 {
                break;
            }
        }
        (found < Limit::HIGHEST).then_some(found)
    }
}

#[inline(always)]
fn word(key: &[u64], at: usize) -> u64 {
    key.get(at).copied().unwrap_or(0)
}

/// Orders two keys, both padded with zeros, by their words from `depth` on.
#[inline(always)]
pub(crate) fn compare_from(a: &[u64], b: &[u64], depth: usize) -> std::cmp::Ordering {
    let mut orders = (depth..a.len().max(b.len())).map(|at| word(a, at).cmp(&word(b, at)));
    orders.find(|order| order.is_ne()).unwrap_or(std::cmp::Ordering::Equal)
}

pub(crate) fn sort_by_comparator(
    records: &[u64],
    entries: &mut [Entry],
    scratch: &mut [Entry],
    order: &impl Order,
    host: impl Host,
) {
    let record = |entry: Entry| Record::read(&records[Place(entry.at).record()..]);
    natural::sort(entries, scratch, |a, b| {
        host.poll();
        order.compare(record(a), record(b)).is_lt()
    });
}
