//! The choice of the downlink that an insert follows.

use std::cell::OnceCell;

use brisk_keys::choose::{self, Gauge, Likeness, Round};
use brisk_keys::{Extent, Window};
use smallvec::{SmallVec, smallvec};

use super::layout::Layout;
use super::sieve::Sieve;
use crate::opclass::Column;
use crate::pg::OffsetNumber;
use crate::pg::data::tuple::Tuple;
use crate::pg::storage::page::Page;

/// More candidates than this are thinned out before they are compared.
const CROWD: usize = 16;
/// A sample of a crowd has this many downlinks, and starts with the page's newest.
const SAMPLE: (usize, usize) = (5, 2);
/// A prime above the number of tuples on any page, so that its multiples visit them all.
const STRIDE: usize = 2053;
/// Multiplying by this spreads neighbouring numbers over the high bits.
const SCATTER: u64 = 0x9E37_79B9_7F4A_7C15;

/// So many neighbouring rows share their draws, and so mostly their leaf, which stays in the processor's cache.
const RUN: u64 = 32;

type Sample = SmallVec<[OffsetNumber; CROWD]>;

/// What the entry is like, which decides how a page's downlinks are narrowed down.
enum Kind {
    /// Words say all about the entry, which has one column.
    Exact(Gauge),
    /// It has only NULLs and empty ranges.
    Blank,
    Other,
}

pub struct Chooser<'a, L: Layout> {
    layout: &'a L,
    columns: &'a [Column],
    /// Those of the new entry.
    keys: SmallVec<[Option<L::Key<'a>>; 2]>,
    /// Stands in for a random number. It comes from the row's address.
    chance: usize,
    /// Passes the downlinks that the entry may touch in the first column.
    sieve: OnceCell<Sieve>,
    kind: Kind,
    /// Whether the entry is one range with an open end. It touches all others of its kind, so none can be sifted out.
    is_open: bool,
}

impl<'a, L: Layout> Chooser<'a, L> {
    pub fn new(layout: &'a L, entry: Tuple<'a>) -> Self {
        let columns = layout.columns();
        let chance = ((entry.tid().0 / RUN).wrapping_mul(SCATTER) >> 40) as usize;
        let keys: SmallVec<[_; 2]> =
            (0..columns.len()).map(|column| layout.key(entry, column)).collect();
        let only_key = keys[0].as_deref().filter(|_| columns.len() == 1);
        let gauge = only_key.and_then(|key| Gauge::new(&columns[0].domain, key));
        let span = (columns.iter().zip(&keys))
            .find_map(|(column, key)| column.domain.key(key.as_deref()?).extent().span);
        let kind = match (gauge.filter(Gauge::is_exact), span) {
            (Some(gauge), _) => Kind::Exact(gauge),
            (None, None) => Kind::Blank,
            (None, Some(_)) => Kind::Other,
        };
        let is_open = only_key.and(span).is_some_and(|it| !it.lo.is_finite() || !it.hi.is_finite());
        Self { layout, columns, keys, chance, sieve: OnceCell::new(), kind, is_open }
    }

    #[inline(always)]
    fn key(&self, column: usize) -> Option<&[u8]> {
        self.keys[column].as_deref()
    }

    #[inline(always)]
    fn extent(&self, column: usize) -> Option<Extent<'_>> {
        self.key(column).map(|key| self.columns[column].domain.key(key).extent())
    }

    /// Whether the downlink covers the entry in every column.
    pub fn is_within(&self, downlink: Tuple) -> bool {
        self.columns.iter().enumerate().all(|(number, Column { domain, .. })| {
            self.extent(number).is_none_or(|own| {
                let covers = |old: Option<Extent>| old.is_some_and(|old| domain.covers(old, own));
                self.layout.with_extent(downlink, number, covers)
            })
        })
    }

    fn sieve_for(&self, columns: std::ops::Range<usize>) -> Sieve {
        let mut sieve = Sieve::default();
        for column in columns {
            let domain = &self.columns[column].domain;
            let span = self.extent(column).and_then(|extent| extent.span);
            if let Some(window) = span.and_then(|span| Window::around(domain, span, false)) {
                sieve.add(column, window);
            }
        }
        sieve
    }

    pub fn choose(&self, page: Page) -> OffsetNumber {
        let (count, nth) = (page.len(), |at| at as OffsetNumber + 1);
        let likeness = |at| self.likeness(page.tuple(at));
        let sample = match &self.kind {
            Kind::Exact(gauge) => self.best_by_words(page, gauge),
            Kind::Blank => {
                let mut all = (0..count).map(|turn| nth((self.chance + turn * STRIDE) % count));
                all.find(|&at| likeness(at) == Likeness::Same).map(|at| smallvec![at])
            }
            _ => self.sample(count, nth, if self.is_open { CROWD } else { SAMPLE.1 }, likeness),
        };
        let (mut candidates, rounds) = match (sample.as_deref(), &self.kind) {
            (Some(&[only]), _) => return only,
            (Some(equals), Kind::Exact(_)) => return self.draw(page, equals),
            (Some(sample), _) => (sample.to_vec(), &[Round::Tighten][..]),
            (None, _) if self.is_open => ((0..count).map(nth).collect(), &[Round::Tighten][..]),
            (None, _) => (self.nearby(page), &[Round::Locate, Round::Tighten][..]),
        };
        for &round in rounds {
            for (number, column) in self.columns.iter().enumerate() {
                if let [only] = candidates[..] {
                    return only;
                }
                let keys: SmallVec<[_; CROWD]> = candidates
                    .drain(..)
                    .map(|at| (at, self.layout.key(page.tuple(at), number)))
                    .collect();
                let subtrees = keys.iter().map(|(at, key)| (*at, key.as_deref()));
                let key = self.key(number);
                choose::narrow(&column.domain, round, key, subtrees, &mut candidates);
            }
        }
        self.draw(page, &candidates)
    }

    /// Always taking the same one of equals would leave the others half empty for good. The same draw on
    /// every level would send all rows down a few paths.
    #[inline]
    fn draw(&self, page: Page, candidates: &[OffsetNumber]) -> OffsetNumber {
        let draw = (self.chance as u64 ^ page.tuple(1).tid().0 >> 16).wrapping_mul(SCATTER) >> 40;
        candidates[draw as usize % candidates.len()]
    }

    /// The tightest of a sample. To look at a downlink's words is so cheap that it can bear more misses.
    #[inline]
    fn best_by_words(&self, page: Page, gauge: &Gauge) -> Option<Sample> {
        let words = |at| self.layout.first_words(gauge, page, page.pointer(at));
        let likeness = |at| words(at).map_or(Likeness::Other, |it| gauge.likeness(it));
        let (count, nth) = (page.len(), |at| at as OffsetNumber + 1);
        let mut sample = match count {
            ..=CROWD => (0..count).map(nth).filter(|&at| likeness(at) > Likeness::Other).collect(),
            _ => self.sample(count, nth, SAMPLE.0 + SAMPLE.1, likeness)?,
        };
        let rating = |at| words(at).and_then(|it| gauge.rate(Round::Tighten, it));
        let best = sample.iter().map(|&at| rating(at)).min()?;
        sample.retain(|at| rating(*at) == best);
        Some(sample)
    }

    /// The downlinks that the entry touches in the first column, or else the nearest.
    #[inline]
    fn nearby(&self, page: Page) -> Vec<OffsetNumber> {
        let mut candidates = Vec::with_capacity(256);
        self.layout.sift(self.sieve.get_or_init(|| self.sieve_for(0..1)), page, &mut candidates);
        if !candidates.iter().any(|&offset| self.touches(page.tuple(offset), 0)) {
            self.shortlist(page, Round::Locate, 1..page.len() as OffsetNumber + 1, &mut candidates);
        } else if candidates.len() > CROWD {
            self.thin(page, &mut candidates);
        }
        candidates
    }

    /// Whether the entry touches `downlink` in this column, or both have NULL or an empty range.
    #[inline]
    fn touches(&self, downlink: Tuple, column: usize) -> bool {
        let domain = &self.columns[column].domain;
        self.layout.with_extent(downlink, column, |extent| match (self.extent(column), extent) {
            (Some(own), Some(extent)) => match (own.span, extent.span) {
                (Some(own), Some(span)) => domain.overlap(own, span),
                (own, span) => own.is_none() && span.is_none(),
            },
            (own, extent) => own.is_none() && extent.is_none(),
        })
    }

    /// Drops candidates that the first column does not tell apart, which would be most of the work.
    fn thin(&self, page: Page, candidates: &mut Vec<OffsetNumber>) {
        let columns = 0..self.columns.len();
        let touches_all =
            |&offset: &OffsetNumber| columns.clone().all(|at| self.touches(page.tuple(offset), at));
        let mut fewer = candidates.clone();
        self.layout.retain(&self.sieve_for(1..columns.end), page, &mut fewer);
        if !fewer.iter().any(touches_all) {
            return;
        }
        std::mem::swap(candidates, &mut fewer);
        self.shortlist(page, Round::Tighten, candidates.iter().copied(), &mut fewer);
        if fewer.iter().any(touches_all) {
            *candidates = fewer;
        }
        let likeness = |at| self.likeness(page.tuple(at));
        if let Some(sample) = self.sample(candidates.len(), |at| candidates[at], CROWD, likeness) {
            candidates.clear();
            candidates.extend(sample);
        }
    }

    /// Some downlinks that are flush with the entry, out of `count` that `nth` names. It gives up
    /// when the misses outnumber the hits by `patience`.
    ///
    /// A search for the entry must read every such subtree. So if there are many, the best of a few
    /// is nearly as good as the best of all.
    #[inline]
    fn sample(
        &self,
        count: usize,
        nth: impl Fn(usize) -> OffsetNumber,
        mut patience: usize,
        likeness: impl Fn(OffsetNumber) -> Likeness,
    ) -> Option<Sample> {
        let older = (count > CROWD).then(|| count - SAMPLE.1)?;
        let drawn = (0..older).map(|turn| (self.chance + turn * STRIDE) % older);
        let mut sample = SmallVec::new();
        for at in (older..count).chain(drawn) {
            match likeness(nth(at)) {
                // None is better. The newest do not end the search, or they would get every key.
                Likeness::Same if at < older => return Some(smallvec![nth(at)]),
                Likeness::Other => patience = Some(patience - 1).filter(|&left| left > 0)?,
                _ => {
                    patience += 1;
                    sample.push(nth(at));
                }
            }
            if sample.len() == SAMPLE.0 {
                return Some(sample);
            }
        }
        None
    }

    /// The least over all columns.
    #[inline]
    fn likeness(&self, downlink: Tuple) -> Likeness {
        let mut least = Likeness::Same;
        for (at, Column { domain, .. }) in self.columns.iter().enumerate() {
            if least > Likeness::Other {
                let likeness = |old: Option<Extent>| choose::likeness(domain, self.extent(at), old);
                least = least.min(self.layout.with_extent(downlink, at, likeness));
            }
        }
        least
    }

    /// Sets `best` to those of `offsets` that a gauge of the first column rates best, or cannot rate.
    #[inline]
    fn shortlist(
        &self,
        page: Page,
        round: Round,
        offsets: impl Iterator<Item = OffsetNumber>,
        best: &mut Vec<OffsetNumber>,
    ) {
        best.clear();
        let Some(gauge) = self.key(0).and_then(|key| Gauge::new(&self.columns[0].domain, key))
        else {
            return best.extend(offsets);
        };
        let (mut leader, mut unrated) = (u128::MAX, 0);
        for offset in offsets {
            match self
                .layout
                .first_words(&gauge, page, page.pointer(offset))
                .and_then(|it| gauge.rate(round, it))
            {
                Some(rating) if rating > leader => {}
                Some(rating) => {
                    if rating < std::mem::replace(&mut leader, rating) {
                        best.truncate(unrated);
                    }
                    best.push(offset);
                }
                None => {
                    best.insert(unrated, offset);
                    unrated += 1;
                }
            }
        }
    }
}
