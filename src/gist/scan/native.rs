//! The native scan's way through the tree: depth first, or nearest first.
//!
//! It locks one page at a time. A page may split after its parent was read; the scan sees that by
//! comparing the parent's LSN with the page's, as core does, and then visits the right sibling too.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::batch::Batch;
use super::search::{Distances, Search};
use crate::opclass::Columns;
use crate::pg::gist_page::ROOT;
use crate::pg::index_only::IndexOnly;
use crate::pg::memory::Scratch;
use crate::pg::page::Lsn;
use crate::pg::scan::{Bitmap, ScanDesc};
use crate::pg::tuple::Tuple;
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats;

/// A page still to be read.
#[derive(Clone, Copy)]
struct Visit {
    block: BlockNumber,
    parent_lsn: Option<Lsn>,
}

enum Work {
    Rows(Box<Batch>),
    Page(Visit),
}

/// An item in the queue of an ordered scan.
struct Queued {
    distances: Distances,
    work: Work,
}

pub struct Native {
    search: Search,
    scratch: Scratch,
    stack: Vec<Visit>,
    queue: BinaryHeap<Reverse<Queued>>,
    /// The leaf that the last row came from.
    batch: Batch,
    candidates: Vec<OffsetNumber>,
}

impl Native {
    pub fn new(columns: Columns) -> Self {
        Self {
            search: Search::new(columns),
            scratch: Scratch::new(),
            stack: Vec::new(),
            queue: BinaryHeap::new(),
            batch: Batch::default(),
            candidates: Vec::with_capacity(64),
        }
    }

    pub fn restart(&mut self, scan: &ScanDesc) {
        self.end(scan);
        self.batch.clear();
        self.stack.clear();
        self.queue.clear();
        if self.scratch.run(|| self.search.prepare(scan)) {
            self.stack.push(Visit { block: ROOT, parent_lsn: None });
        }
    }

    pub fn end(&mut self, scan: &ScanDesc) {
        self.batch.mark_dead(scan);
    }

    #[inline]
    pub fn next(&mut self, scan: &mut ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        if scan.previous_is_dead() {
            self.batch.note_previous_dead();
        }
        loop {
            let has_row = match self.search.is_ordered() {
                true => self.find_nearest(scan, index_only.as_deref_mut()),
                false => !self.batch.is_spent() || self.find_leaf(scan, index_only.as_deref_mut()),
            };
            if !has_row || self.batch.deliver(scan, &self.search.columns, index_only.as_deref_mut())
            {
                return has_row;
            }
        }
    }

    pub fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap) {
        while self.find_leaf(scan, None) {
            self.batch.add_to(bitmap);
            self.batch.clear();
        }
    }

    /// Goes on to the next leaf that has matches.
    fn find_leaf(&mut self, scan: &ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        self.batch.mark_dead(scan);
        while let Some(visit) = self.stack.pop() {
            let Self { search, stack, batch, candidates, .. } = self;
            read(scan, search, visit, candidates, batch, index_only.as_deref_mut(), |next, _| {
                stack.push(next)
            });
            if !batch.is_spent() {
                return true;
            }
        }
        false
    }

    /// Makes the batch with the nearest remaining row the current one.
    fn find_nearest(&mut self, scan: &ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        let Self { search, stack, queue, batch, candidates, .. } = self;
        if let Some(root) = stack.pop() {
            queue.push(Reverse(Queued { distances: Distances::new(), work: Work::Page(root) }));
        }
        loop {
            if let Some(distances) = batch.next_distances() {
                if queue.peek().is_none_or(|Reverse(next)| distances <= &next.distances[..]) {
                    return true;
                }
                let distances = distances.into();
                queue.push(Reverse(Queued {
                    distances,
                    work: Work::Rows(Box::new(std::mem::take(batch))),
                }));
            }
            batch.mark_dead(scan);
            let Some(Reverse(Queued { distances, work })) = queue.pop() else { return false };
            match work {
                Work::Rows(rows) => *batch = *rows,
                Work::Page(visit) => {
                    read(
                        scan,
                        search,
                        visit,
                        candidates,
                        batch,
                        index_only.as_deref_mut(),
                        |next, downlink| {
                            let measure = |downlink| search.distances(downlink, false).collect();
                            let distances = downlink.map_or_else(|| distances.clone(), measure);
                            queue.push(Reverse(Queued { distances, work: Work::Page(next) }));
                        },
                    );
                    batch.sort_by_distance();
                }
            }
        }
    }
}

/// Reads one page. A leaf's matches replace `batch`. `follow` gets the pages to read later, last
/// first, each with its downlink unless it is a sibling.
#[inline]
fn read(
    scan: &ScanDesc,
    search: &Search,
    Visit { block, parent_lsn }: Visit,
    candidates: &mut Vec<OffsetNumber>,
    batch: &mut Batch,
    index_only: Option<&mut IndexOnly>,
    mut follow: impl FnMut(Visit, Option<Tuple>),
) {
    if parent_lsn.is_none() {
        scan.count_search();
        stats::GIST_SCANS.add(1);
    }
    let buffer = scan.read_page(block);
    let page = buffer.page();
    if let Some(block) = page.split_since(parent_lsn) {
        follow(Visit { block, parent_lsn }, None);
    }
    search.sieve.sift(page, candidates);
    if page.is_leaf() {
        return batch.gather(scan, search, (block, &buffer), candidates, index_only);
    }
    for downlink in candidates.iter().rev().map(|&offset| page.tuple(offset)) {
        if search.reaches(downlink) {
            follow(
                Visit { block: downlink.tid().block(), parent_lsn: Some(buffer.lsn()) },
                Some(downlink),
            );
        }
    }
}

impl Ord for Queued {
    /// Among equals, rows come first, so that a LIMIT reads no more pages than it needs.
    fn cmp(&self, other: &Self) -> Ordering {
        let is_page = |queued: &Self| matches!(queued.work, Work::Page(_));
        self.distances.cmp(&other.distances).then_with(|| is_page(self).cmp(&is_page(other)))
    }
}

impl PartialOrd for Queued {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Queued {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Queued {}
