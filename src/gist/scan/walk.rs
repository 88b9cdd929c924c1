//! A scan's way through the tree: depth first, or nearest first.
//!
//! It locks one page at a time. A page may split after its parent was read; the scan sees that by
//! comparing the parent's LSN with the page's, as core does, and then visits the right sibling too.

use brisk_memory::BigVec;

use super::matches::Matches;
use super::queue::{Queue, Work};
use super::visit::{Distances, Visit};
use crate::pg::BlockNumber;
use crate::pg::exec::index_only::IndexOnly;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::page::ROOT;
use crate::pg::storage::buffer::Locked;
use crate::pg::storage::page::{Page, PageImage};
use crate::stats::{Counter, Path};

/// What a scan looks for.
pub trait Search {
    /// What the search has learnt on its way to a page. The default is the root's.
    type Trail: Clone + Default;
    /// Whether a leaf is so cheap to test that its matches can be dropped, and found again.
    const REREADS: bool;

    fn counter(&self) -> &'static Counter;
    /// Takes on the scan's current keys. Returns false if nothing can match them.
    fn prepare(&mut self, scan: &ScanDesc) -> bool;
    /// Whether a page may take so long that it must not be locked meanwhile.
    fn is_slow(&self) -> bool;
    /// Passes on the children that may hold a match, last first.
    fn branch(
        &mut self,
        scan: &ScanDesc,
        page: Page,
        trail: &Self::Trail,
        follow: impl FnMut(BlockNumber, Self::Trail, Distances),
    );
    /// Adds the matches on a leaf to `matches`.
    fn gather(&mut self, scan: &ScanDesc, leaf: Page, trail: &Self::Trail, matches: &mut Matches);
    /// Hands the next match to the executor, unless it turns out to be invisible.
    fn deliver(
        &self,
        scan: &mut ScanDesc,
        matches: &mut Matches,
        index_only: Option<&mut IndexOnly>,
    ) -> bool;
}

pub struct Walk<S: Search> {
    search: S,
    stack: BigVec<Visit<S::Trail>>,
    queue: Queue<S::Trail>,
    /// The leaf that the last row came from.
    matches: Matches,
}

impl<S: Search> Walk<S> {
    pub fn new(search: S) -> Self {
        Self { search, stack: BigVec::new(), queue: Queue::default(), matches: Matches::default() }
    }

    pub fn restart(&mut self, scan: &ScanDesc) {
        self.end(scan);
        self.matches.clear();
        self.stack.clear();
        self.queue.clear();
        if self.search.prepare(scan) {
            let root = Visit { block: ROOT, ..Visit::default() };
            match scan.orderings() {
                [] => self.stack.push(root),
                _ => self.queue.push_page(root, Distances::new()),
            }
        }
    }

    pub fn end(&mut self, scan: &ScanDesc) {
        self.matches.mark_dead(scan);
    }

    #[inline]
    pub fn next(&mut self, scan: &mut ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        if scan.previous_is_dead() {
            self.matches.note_previous_dead();
        }
        loop {
            let has_row = match scan.orderings() {
                [] => !self.matches.is_spent() || self.find_leaf(scan, index_only.as_deref_mut()),
                _ => self.find_nearest(scan, index_only.as_deref_mut()),
            };
            if !has_row || self.search.deliver(scan, &mut self.matches, index_only.as_deref_mut()) {
                return has_row;
            }
            check_for_interrupts();
        }
    }

    pub fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap) {
        while self.find_leaf(scan, None) {
            self.matches.add_to(bitmap);
            self.matches.clear();
        }
    }

    /// Goes on to the next leaf that has matches.
    fn find_leaf(&mut self, scan: &ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        let Self { search, stack, matches, .. } = self;
        matches.mark_dead(scan);
        while let Some(visit) = stack.pop() {
            read(scan, search, &visit, matches, index_only.as_deref_mut(), |next, _| {
                stack.push(next)
            });
            if !matches.is_spent() {
                return true;
            }
        }
        false
    }

    /// Makes the matches with the nearest remaining row the current ones.
    fn find_nearest(&mut self, scan: &ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        let Self { search, queue, matches, .. } = self;
        loop {
            if let Some(distances) = matches.next_distances() {
                if queue.nearest().is_none_or(|nearest| distances <= nearest) {
                    return true;
                }
                queue.push_rows(std::mem::take(matches), S::REREADS);
            }
            matches.mark_dead(scan);
            match queue.pop() {
                None => return false,
                Some((_, Work::Rows(rows))) => *matches = *rows,
                Some((distances, Work::Page(visit))) => {
                    read(scan, search, &visit, matches, index_only.as_deref_mut(), |next, own| {
                        queue.push_page(next, own.unwrap_or_else(|| distances.clone()));
                    });
                    matches.sort_by_distance(visit.resumes_at.map(|tid| (&distances[..], tid)));
                }
            }
        }
    }
}

/// Reads one page. A leaf's matches replace `matches`. `follow` gets the pages to read later, last
/// first, each with its distances unless it is a sibling.
#[inline]
fn read<S: Search>(
    scan: &ScanDesc,
    search: &mut S,
    visit: &Visit<S::Trail>,
    matches: &mut Matches,
    index_only: Option<&mut IndexOnly>,
    mut follow: impl FnMut(Visit<S::Trail>, Option<Distances>),
) {
    check_for_interrupts();
    if visit.parent_lsn.is_none() {
        scan.count_search();
        search.counter().add(1);
        Path::Search.count(scan.index);
    }
    let buffer = scan.share_gist(visit.block);
    let (lsn, sibling) = (buffer.lsn(), buffer.page().split_since(visit.parent_lsn));
    if let Some(block) = sibling {
        follow(Visit { block, trail: visit.trail.clone(), ..*visit }, None);
    }
    matches.start(scan, (visit.block, lsn), sibling.is_some());

    let is_slow = search.is_slow();
    let mut examine = |page: Page| match page.is_leaf() {
        true => search.gather(scan, page, &visit.trail, matches),
        false => search.branch(scan, page, &visit.trail, |block, trail, distances| {
            follow(Visit { block, parent_lsn: Some(lsn), trail, resumes_at: None }, Some(distances))
        }),
    };
    let locked = if is_slow {
        let copy = PageImage::copy_of(buffer.page());
        drop(buffer);
        examine(copy.page());
        None
    } else {
        examine(buffer.page());
        Some(buffer)
    };
    if let Some(index_only) = index_only.filter(|_| matches.has_tuples()) {
        let leaf = locked.unwrap_or_else(|| Locked::share_gist(scan.index, visit.block));
        matches.read_map(scan, &leaf, index_only);
    }
}
