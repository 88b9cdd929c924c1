//! The matches on one leaf, copied out so that the scan holds neither lock nor pin between rows.
//!
//! Without a pin, VACUUM may remove a match's row and mark its heap page all-visible while the
//! match waits here, and the executor of an index-only scan would then trust it. So the visibility
//! map is read while the leaf is still locked: the entry is there, so VACUUM has not finished with
//! its row, and a set bit means that the row is visible to all. Every other match is looked up in
//! the heap before it is returned.

use std::ops::Range;

use brisk_keys::distance::Distance;
use brisk_keys::{Family, Verdict};

use super::search::Search;
use crate::opclass::Column;
use crate::pg::buffer::{Locked, Shared};
use crate::pg::index_only::{IndexOnly, Visibility};
use crate::pg::page::Lsn;
use crate::pg::scan::{Bitmap, ScanDesc};
use crate::pg::tuple::{Tid, Tuple};
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats;

struct Match {
    tid: Tid,
    offset: OffsetNumber,
    recheck: bool,
    is_all_visible: bool,
    tuple: Range<usize>,
    distances: Range<usize>,
}

#[derive(Default)]
pub struct Batch {
    block: BlockNumber,
    lsn: Lsn,
    matches: Vec<Match>,
    /// How many of them have been dealt with.
    taken: usize,
    tuples: Vec<u8>,
    distances: Vec<Distance>,
    dead: Vec<OffsetNumber>,
}

impl Batch {
    pub fn clear(&mut self) {
        self.matches.clear();
        self.tuples.clear();
        self.distances.clear();
        self.taken = 0;
    }

    /// Replaces the batch with those of the `candidates` on a leaf that match.
    #[inline]
    pub fn gather(
        &mut self,
        scan: &ScanDesc,
        search: &Search,
        (block, leaf): (BlockNumber, &Locked<Shared>),
        candidates: &[OffsetNumber],
        mut index_only: Option<&mut IndexOnly>,
    ) {
        self.clear();
        (self.block, self.lsn) = (block, leaf.lsn());
        let (page, skips_dead) = (leaf.page(), scan.trusts_dead_hints());
        for &offset in candidates {
            let pointer = page.pointer(offset);
            let tuple = page.tuple_at(pointer);
            let verdict =
                if skips_dead && pointer.is_dead() { Verdict::No } else { search.test(tuple) };
            if verdict == Verdict::No {
                continue;
            }
            let (tid, starts) = (tuple.tid(), (self.tuples.len(), self.distances.len()));
            let is_all_visible = index_only.as_mut().is_some_and(|index_only| {
                self.tuples.extend_from_slice(tuple.0);
                index_only.is_all_visible(scan, tid.block())
            });
            if search.is_ordered() {
                self.distances.extend(search.distances(tuple, true));
            }
            self.matches.push(Match {
                tid,
                offset,
                recheck: verdict == Verdict::Maybe,
                is_all_visible,
                tuple: starts.0..self.tuples.len(),
                distances: starts.1..self.distances.len(),
            });
        }
    }

    pub fn sort_by_distance(&mut self) {
        self.matches.sort_by_key(|found| &self.distances[found.distances.clone()]);
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.taken == self.matches.len()
    }

    /// Those of the next match.
    pub fn next_distances(&self) -> Option<&[Distance]> {
        self.matches.get(self.taken).map(|found| &self.distances[found.distances.clone()])
    }

    /// Hands the next match to the executor, unless it turns out to be invisible.
    #[inline]
    pub fn deliver(
        &mut self,
        scan: &mut ScanDesc,
        columns: &[Column],
        index_only: Option<&mut IndexOnly>,
    ) -> bool {
        let found = &self.matches[self.taken];
        self.taken += 1;
        scan.return_row(found.tid, found.recheck);
        let Some(index_only) = index_only else { return true };

        let tuple = Tuple(&self.tuples[found.tuple.clone()]);
        let has_values = columns.iter().enumerate().all(|(number, Column { domain, .. })| {
            domain.family != Family::Multirange
                || tuple.key(number).is_none_or(|key| domain.key(&key).is_exact())
        });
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
            let value = |(number, column): (usize, &Column)| {
                tuple.key(number).map(|key| column.read_value(&key))
            };
            index_only.return_values(scan, || {
                columns.iter().enumerate().map(value).chain(tuple.included(&scan.index))
            });
        } else {
            index_only.return_fetched(scan);
        }
        true
    }

    pub fn add_to(&self, bitmap: &mut Bitmap) {
        for recheck in [false, true] {
            bitmap.add(
                self.matches.iter().filter(|found| found.recheck == recheck).map(|found| found.tid),
                recheck,
            );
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
        let mut leaf = Locked::read(&scan.index, self.block);
        // After any change, the offsets may be those of other entries.
        if leaf.lsn() == self.lsn {
            leaf.mark_dead(&self.dead);
            stats::GIST_ENTRIES_KILLED.add(self.dead.len() as u64);
        }
        self.dead.clear();
    }
}
