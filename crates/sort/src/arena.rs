//! A few megabytes of records, and their sorting.

use brisk_keys::Bytes;
use prefetch_index::prefetch_index;

use crate::key::{self, Limit};
use crate::radix::Entry;
use crate::record::{self, LONGEST_RECORD, Record};
use crate::rounds::{LOOKAHEAD, MOST_WORDS, Place, Rounds, sort_by_comparator};
use crate::{BLOCK_WORDS, Block, Host, Order, natural, reserve};

/// For fewer records, learning to guess takes more comparisons than sorting does.
const FEW_RECORDS: usize = 256;
/// The pairs of records by which a guess is judged, and how many of them it may get wrong.
const SAMPLE_PAIRS: (usize, usize) = (64, 8);
/// At most one record in this many may tie with another for want of a longer key.
const TOLERANCE: usize = 16;
/// The room for keys, however few the records are.
const LEAST_KEY_WORDS: usize = 4096;

pub(crate) struct Portion<'a> {
    pub lowest: Record<'a>,
    pub highest: Record<'a>,
    pub bytes: usize,
}

/// Takes records, and gives them back as sorted portions. There is one portion, unless keys are much
/// longer than their records, as those of compressed values are.
#[derive(Default)]
pub(crate) struct Arena {
    /// Zeros or old records follow the `used` words.
    words: Vec<u64>,
    used: usize,
    count: usize,
    /// Where the next portion starts.
    sorted: usize,
    entries: Vec<Entry>,
    scratch: Vec<Entry>,
    keys: Vec<u64>,
    limit: Limit,
    /// The largest footprint whose memory is still held.
    pub retained: usize,
    /// How often the comparator has found a guess out of order.
    pub strays: u64,
}

impl Arena {
    /// The records' number and bytes.
    pub fn size(&self) -> (usize, usize) {
        (self.count, 8 * self.used)
    }

    /// The memory that sorting the records will take, theirs included.
    #[inline(always)]
    pub fn footprint(&self) -> usize {
        8 * (self.used + self.key_room()) + self.count * 2 * size_of::<Entry>()
    }

    #[inline(always)]
    fn key_room(&self) -> usize {
        self.used + self.used / 2
    }

    /// Where the next record goes.
    #[inline(always)]
    pub fn room(&mut self) -> &mut [u8; LONGEST_RECORD] {
        if self.used + LONGEST_RECORD / 8 > self.words.len() {
            self.grow();
        }
        bytemuck::cast_slice_mut(&mut self.words[self.used..]).first_chunk_mut().expect("room")
    }

    /// Keeps the record that has been written there.
    #[inline(always)]
    pub fn keep(&mut self) {
        let length = record::length(self.words[self.used]);
        assert!(length > 0, "a record has a header");
        (self.used, self.count) = (self.used + length, self.count + 1);
    }

    #[cold]
    fn grow(&mut self) {
        let length = self.used + LONGEST_RECORD / 8 + self.used.clamp(64, BLOCK_WORDS);
        reserve(&mut self.words, length);
        self.words.resize(length, 0);
    }

    /// Keeps its memory, if that suits a footprint of `bytes`.
    pub fn clear(&mut self, bytes: usize) {
        self.retained = self.retained.max(self.footprint());
        if self.retained > bytes + bytes / 16 {
            *self = Self { limit: self.limit, strays: self.strays, ..Self::default() };
        }
        (self.used, self.count, self.sorted) = (0, 0, 0);
    }

    /// Sorts the next portion, if there is one.
    pub fn sort(&mut self, order: &impl Order, host: impl Host) -> Option<Portion<'_>> {
        if self.sorted == self.used {
            return None;
        }
        reserve(&mut self.entries, self.count);
        let start = self.sorted;
        self.sorted = match order.is_guess() && self.sort_without_keys(order, host) {
            true => self.used,
            false => self.sort_by_keys(order, host),
        };
        let [lowest, highest] = [0, self.entries.len() - 1].map(|at| self.record(at));
        Some(Portion { lowest, highest, bytes: 8 * (self.sorted - start) })
    }

    fn record(&self, number: usize) -> Record<'_> {
        Record::read(&self.words[Place(self.entries[number].at).record()..])
    }

    fn prepare_scratch(&mut self) {
        reserve(&mut self.scratch, self.entries.len());
        self.scratch.resize(self.entries.len().max(self.scratch.len()), Entry { word: 0, at: 0 });
    }

    /// Sorts the rest of the records if they are few, or in order already.
    fn sort_without_keys(&mut self, order: &impl Order, host: impl Host) -> bool {
        let (mut at, mut previous) = (self.sorted, None);
        self.entries.clear();
        for record in record::records(&self.words[at..self.used]) {
            host.poll();
            let descends = |previous| order.compare(previous, record).is_gt();
            if self.count >= FEW_RECORDS && previous.replace(record).is_some_and(descends) {
                return false;
            }
            self.entries.push(Entry { word: 0, at: Place::new(at, 0..0).0 });
            at += record.words().len();
        }
        if self.count < FEW_RECORDS {
            self.prepare_scratch();
            sort_by_comparator(&self.words, &mut self.entries, &mut self.scratch, order, host);
        }
        true
    }

    /// Returns where the portion ends.
    fn sort_by_keys(&mut self, order: &impl Order, host: impl Host) -> usize {
        let mut credited = 0;
        loop {
            let Some(end) = self.write_keys(&mut credited, order, host) else { continue };
            self.prepare_scratch();
            let Self { words: records, entries, scratch, keys, limit, .. } = self;
            let tolerance = entries.len() / TOLERANCE;
            let mut rounds = Rounds { records, keys, limit: *limit, tolerance, order, host };
            if rounds.sort(entries, scratch, 0).is_err() {
                self.limit.revise();
            } else if !order.is_guess() {
                return end;
            } else if !(self.is_guessed_poorly(order) && order.distrust()) {
                self.confirm(order, host);
                return end;
            }
        }
    }

    /// Makes an entry for as many records as there is room for keys, and returns where they end.
    /// `None` if the keys have changed meanwhile. Most of that happens in the first few records, so
    /// the order is asked early, and then ever more rarely.
    fn write_keys(
        &mut self,
        credited: &mut usize,
        order: &impl Order,
        host: impl Host,
    ) -> Option<usize> {
        let room = self.key_room().max(LEAST_KEY_WORDS);
        let Self { words, used, entries, keys, limit, .. } = self;
        entries.clear();
        keys.clear();
        reserve(keys, room + Limit::HIGHEST);
        let (mut at, mut bytes, mut checkpoint) = (self.sorted, Bytes::new(), 32);
        loop {
            while at < *used && keys.len() < room && entries.len() < checkpoint {
                host.poll();
                let (record, start) = (Record::read(&words[at..]), keys.len());
                let word = match order.short_key(record) {
                    Some([first, second, third]) => {
                        keys.extend([second, third]);
                        keys.truncate(start + 1 + usize::from(third != 0));
                        first
                    }
                    None => {
                        let mut key = key::words(order, record, *limit, &mut bytes);
                        let first = key.next().expect("a key has a word");
                        keys.extend(key);
                        first
                    }
                };
                entries.push(Entry { word, at: Place::new(at, start..keys.len()).0 });
                at += record.words().len();
            }
            let fresh = entries.len().saturating_sub(*credited);
            *credited += fresh;
            if order.learn(fresh) {
                return None;
            }
            if entries.len() < checkpoint {
                return Some(at);
            }
            checkpoint *= 8;
        }
    }

    /// The words have done their work, and each now says which record is to be fetched next.
    fn confirm(&mut self, order: &impl Order, host: impl Host) {
        let Self { words, entries, scratch, strays, .. } = self;
        for number in LOOKAHEAD / 2..entries.len() {
            entries[number - LOOKAHEAD / 2].word = Place(entries[number].at).record() as u64;
        }
        let record = |entry: Entry| Record::read(&words[Place(entry.at).record()..]);
        let stretches = natural::sort(entries, scratch, |a, b| {
            host.poll();
            prefetch_index(&words[..], a.word as usize % MOST_WORDS);
            prefetch_index(&words[..], a.word as usize % MOST_WORDS + 7);
            order.compare(record(a), record(b)).is_lt()
        });
        *strays += stretches as u64 - 1;
    }

    /// Tries pairs at all distances, since a whole block of records may be out of place.
    fn is_guessed_poorly(&self, order: &impl Order) -> bool {
        let count = self.entries.len();
        let is_wrong = |&pair: &usize| {
            let distance = 1 << (pair as u32 % count.ilog2());
            let first = (count - distance) * pair / SAMPLE_PAIRS.0;
            order.compare(self.record(first), self.record(first + distance)).is_gt()
        };
        count >= FEW_RECORDS && (0..SAMPLE_PAIRS.0).filter(is_wrong).count() > SAMPLE_PAIRS.1
    }

    /// Gives the sorted portion to `take`, block by block.
    pub fn drain(&self, host: impl Host, mut take: impl FnMut(&mut Block)) {
        let (mut block, mut number) = (Block::new(), 0);
        while number < self.entries.len() {
            host.poll();
            block.clear();
            reserve(&mut block, self.used.min(BLOCK_WORDS + 1));
            while number < self.entries.len() {
                if let Some(entry) = self.entries.get(number + LOOKAHEAD) {
                    prefetch_index(&self.words, Place(entry.at).record());
                    prefetch_index(&self.words, Place(entry.at).record() + 5);
                }
                let record = self.record(number);
                if block.len() + record.words().len() > BLOCK_WORDS {
                    break;
                }
                record.append_to(&mut block);
                number += 1;
            }
            take(&mut block);
        }
    }
}
