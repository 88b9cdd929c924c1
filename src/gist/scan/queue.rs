//! The pages and rows that a nearest-first scan has yet to come to.
//!
//! Where the layout does not follow the distance, every leaf is read before the first row is known.
//! So once the waiting rows fill `work_mem`, a leaf leaves only its nearest few here, and a note to
//! read it again when those are gone.

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use brisk_keys::distance::Distance;

use super::matches::Matches;
use super::visit::{Distances, Visit};
use crate::pg::process::session::work_mem;

/// A leaf is read again for no fewer rows than this.
const KEPT_ROWS: usize = 32;

pub enum Work<T> {
    Rows(Box<Matches>),
    Page(Visit<T>),
}

struct Queued<T> {
    distances: Distances,
    /// Orders those at equal distances, so that a LIMIT reads no more pages than it needs: rows
    /// come first, and then the latest page, which is the deepest.
    turn: u64,
    work: Work<T>,
}

#[derive(Default)]
pub struct Queue<T> {
    heap: BinaryHeap<Reverse<Queued<T>>>,
    pages_seen: u64,
    row_bytes: usize,
}

impl<T: Default> Queue<T> {
    pub fn clear(&mut self) {
        self.heap.clear();
        self.row_bytes = 0;
    }

    pub fn nearest(&self) -> Option<&[Distance]> {
        self.heap.peek().map(|Reverse(next)| &next.distances[..])
    }

    pub fn push_page(&mut self, visit: Visit<T>, distances: Distances) {
        self.pages_seen += 1;
        self.push(Queued { distances, turn: u64::MAX - self.pages_seen, work: Work::Page(visit) });
    }

    /// Takes matches that are not spent.
    pub fn push_rows(&mut self, mut matches: Matches, may_reread: bool) {
        let bytes = self.row_bytes + self.heap.len() * size_of::<Queued<T>>();
        if may_reread
            && bytes + matches.footprint() > work_mem()
            && let Some((visit, distances)) = matches.cut(KEPT_ROWS)
        {
            self.push_page(visit, distances);
        }
        self.row_bytes += matches.footprint();
        let distances = matches.next_distances().expect("a match is left").into();
        self.push(Queued { distances, turn: 0, work: Work::Rows(Box::new(matches)) });
    }

    fn push(&mut self, item: Queued<T>) {
        if self.heap.len() == self.heap.capacity() {
            let bytes = 2 * self.heap.len() * size_of::<Queued<T>>();
            brisk_memory::grow(bytes, || self.heap.try_reserve(1));
        }
        self.heap.push(Reverse(item));
    }

    pub fn pop(&mut self) -> Option<(Distances, Work<T>)> {
        let Reverse(Queued { distances, work, .. }) = self.heap.pop()?;
        if let Work::Rows(matches) = &work {
            self.row_bytes -= matches.footprint();
        }
        Some((distances, work))
    }
}

impl<T> Ord for Queued<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.distances.cmp(&other.distances).then(self.turn.cmp(&other.turn))
    }
}

impl<T> PartialOrd for Queued<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> PartialEq for Queued<T> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl<T> Eq for Queued<T> {}
