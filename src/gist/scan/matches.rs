//! The matches on one leaf, copied out so that the scan holds neither lock nor pin between rows.
//!
//! Without a pin, VACUUM may remove a match's row and mark its heap page all-visible while the
//! match waits here, and the executor of an index-only scan would then trust it. So the visibility
//! map is read while the leaf is locked: the entry is there, so VACUUM has not finished with its
//! row, and a set bit means that the row is visible to all. Every other match is looked up in the
//! heap before it is returned.

use brisk_keys::distance::Distance;
use brisk_memory::BigVec;

use super::visit::{Distances, Visit};
use crate::gist::layout::Layout;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::exec::index_only::{IndexOnly, Visibility};
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::storage::buffer::{Locked, Shared};
use crate::pg::storage::page::Lsn;
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats;

/// What the executor must compute again from the row.
#[derive(Clone, Copy, Default)]
pub struct Recheck {
    pub conditions: bool,
    pub distances: bool,
}

#[derive(Clone, Copy)]
struct Match {
    tid: Tid,
    offset: OffsetNumber,
    /// How many matches were added before it.
    number: u16,
    /// Where the copy of its tuple starts and ends, if there is one.
    tuple: [u16; 2],
    recheck: Recheck,
    is_all_visible: bool,
}

#[derive(Default)]
pub struct Matches {
    block: BlockNumber,
    lsn: Lsn,
    /// Whether the scan went on from the leaf to its right sibling.
    has_split: bool,
    orderings: usize,
    matches: Vec<Match>,
    /// How many of them have been dealt with.
    taken: usize,
    tuples: Vec<u8>,
    distances: BigVec<Distance>,
    dead: Vec<OffsetNumber>,
}

impl Match {
    #[inline]
    fn distances<'a>(&self, all: &'a [Distance], orderings: usize) -> &'a [Distance] {
        &all[usize::from(self.number) * orderings..][..orderings]
    }

    #[inline]
    fn tuple<'a>(&self, all: &'a [u8]) -> Tuple<'a> {
        Tuple(&all[self.tuple[0].into()..self.tuple[1].into()])
    }
}

impl Matches {
    #[inline]
    pub fn clear(&mut self) {
        self.matches.clear();
        self.tuples.clear();
        self.distances.clear();
        self.taken = 0;
    }

    /// Drops all, and makes way for the matches on this page.
    #[inline]
    pub fn start(&mut self, scan: &ScanDesc, page: (BlockNumber, Lsn), has_split: bool) {
        self.clear();
        (self.block, self.lsn) = page;
        (self.has_split, self.orderings) = (has_split, scan.orderings().len());
    }

    /// Adds a match. An index-only scan can return its values if it `keeps` the tuple.
    #[inline]
    pub fn add(
        &mut self,
        (offset, tid): (OffsetNumber, Tid),
        keeps: Option<Tuple>,
        recheck: Recheck,
        distances: impl IntoIterator<Item = Distance>,
    ) {
        let (number, start) = (self.matches.len() as u16, self.tuples.len() as u16);
        if let Some(Tuple(bytes)) = keeps {
            self.tuples.extend_from_slice(bytes);
        }
        if self.orderings > 0 {
            self.distances.extend(distances);
        }
        let tuple = [start, self.tuples.len() as u16];
        self.matches.push(Match { tid, offset, number, tuple, recheck, is_all_visible: false });
    }

    #[inline]
    pub fn has_tuples(&self) -> bool {
        !self.tuples.is_empty()
    }

    /// Notes which matches are visible to all, if the leaf still holds them.
    #[inline]
    pub fn read_map(&mut self, scan: &ScanDesc, leaf: &Locked<Shared>, index_only: &mut IndexOnly) {
        if leaf.lsn() == self.lsn {
            for found in &mut self.matches {
                found.is_all_visible = index_only.is_all_visible(scan, found.tid.block());
            }
        }
    }

    /// Orders the matches by distance and address, and drops those that come before `first`.
    pub fn sort_by_distance(&mut self, first: Option<(&[Distance], Tid)>) {
        let place = |found: &Match| (found.distances(&self.distances, self.orderings), found.tid);
        if let Some(first) = first {
            self.matches.retain(|found| place(found) >= first);
        }
        self.matches.sort_unstable_by_key(place);
    }

    /// Keeps only the next `count` of the sorted matches, and returns the visit that finds the rest.
    ///
    /// That visit follows any split since the leaf was read, as if its parent had been read then.
    /// A split that was already under way would be followed twice, so such a leaf is kept whole.
    pub fn cut<T: Default>(&mut self, count: usize) -> Option<(Visit<T>, Distances)> {
        let rest = *self.matches.get(self.taken + count).filter(|_| !self.has_split)?;
        let distances = rest.distances(&self.distances, self.orderings).into();
        let (matches, tuples, all) = (
            std::mem::replace(&mut self.matches, Vec::with_capacity(count)),
            std::mem::take(&mut self.tuples),
            std::mem::replace(&mut self.distances, BigVec::with_capacity(count * self.orderings)),
        );
        let kept = &matches[std::mem::take(&mut self.taken)..][..count];
        self.tuples.reserve_exact(kept.iter().map(|found| found.tuple(&tuples).0.len()).sum());
        for (number, found) in (0..).zip(kept) {
            let start = self.tuples.len() as u16;
            self.tuples.extend_from_slice(found.tuple(&tuples).0);
            self.distances.extend_from_slice(found.distances(&all, self.orderings));
            self.matches.push(Match { number, tuple: [start, self.tuples.len() as u16], ..*found });
        }
        let (block, parent_lsn, resumes_at) = (self.block, Some(self.lsn), Some(rest.tid));
        Some((Visit { block, parent_lsn, trail: T::default(), resumes_at }, distances))
    }

    pub fn footprint(&self) -> usize {
        let matches = self.matches.capacity() * size_of::<Match>();
        size_of::<Self>() + matches + self.tuples.capacity() + self.distances.footprint()
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.taken == self.matches.len()
    }

    /// Those of the next match.
    pub fn next_distances(&self) -> Option<&[Distance]> {
        Some(self.matches.get(self.taken)?.distances(&self.distances, self.orderings))
    }

    pub fn next_recheck(&self) -> Recheck {
        self.matches[self.taken].recheck
    }

    /// Hands the next match to the executor, unless it turns out to be invisible. The layout is
    /// that of the tuples, if they were kept.
    #[inline]
    pub fn deliver(
        &mut self,
        scan: &mut ScanDesc,
        layout: &impl Layout,
        index_only: Option<&mut IndexOnly>,
    ) -> bool {
        let found = &self.matches[self.taken];
        self.taken += 1;
        scan.return_row(found.tid, found.recheck.conditions);
        let Some(index_only) = index_only else { return true };

        let tuple = found.tuple(&self.tuples);
        let has_values = !tuple.0.is_empty() && layout.has_values(tuple);
        if !(found.is_all_visible && has_values) {
            match index_only.fetch(scan, found.tid) {
                Visibility::Visible => {}
                Visibility::Invisible => return false,
                Visibility::Dead => {
                    self.note_previous_dead();
                    return false;
                }
            }
        }
        if has_values {
            index_only.return_values(scan, |memory| {
                let value = move |column| layout.value(tuple, column, memory);
                (0..layout.columns().len()).map(value).chain(tuple.included(scan.index, memory))
            });
        } else {
            index_only.return_fetched(scan);
        }
        true
    }

    pub fn add_to(&self, bitmap: &mut Bitmap) {
        for recheck in [false, true] {
            let alike = self.matches.iter().filter(|found| found.recheck.conditions == recheck);
            bitmap.add(alike.map(|found| found.tid), recheck);
        }
    }

    /// Notes that the row of the match taken last is dead to everyone.
    pub fn note_previous_dead(&mut self) {
        self.dead.extend(self.matches[..self.taken].last().map(|found| found.offset));
    }

    /// Marks the entries noted as dead, so that scans skip them and inserts can reuse their space.
    #[inline]
    pub fn mark_dead(&mut self, scan: &ScanDesc) {
        if self.dead.is_empty() {
            return;
        }
        let mut leaf = Locked::share_gist(scan.index, self.block);
        // After any change, the offsets may be those of other entries.
        if leaf.lsn() == self.lsn {
            leaf.mark_dead(&self.dead);
            stats::GIST_ENTRIES_KILLED.add(self.dead.len() as u64);
        }
        self.dead.clear();
    }
}
