//! Core's scan, with what the method promises on top of it: arrays, and sound index-only scans.
//!
//! Core searches once for each combination of array elements, and rows that come again are
//! dropped. That would break the order of a nearest-first scan, which instead ignores the arrays
//! and has the executor check them.

use std::collections::HashSet;

use crate::pg::core_scan::{CoreScan, StandIn};
use crate::pg::error::Error;
use crate::pg::index_only::{IndexOnly, Visibility};
use crate::pg::memory::Scratch;
use crate::pg::scan::{Bitmap, Operand, ScanDesc};
use crate::pg::tuple::Tid;
use crate::pg::value::Value;
use crate::stats;

pub struct Fallback {
    core: CoreScan,
    /// Holds the arrays' elements until the next restart.
    scratch: Scratch,
    /// Each array, and the position in it.
    arrays: Vec<(Vec<Value<'static>>, usize)>,
    is_searching: bool,
    seen: HashSet<Tid>,
}

impl Fallback {
    pub fn new(scan: &ScanDesc) -> Self {
        let (core, scratch) = (CoreScan::new(scan), Scratch::new());
        Self { core, scratch, arrays: Vec::new(), is_searching: false, seen: HashSet::new() }
    }

    pub fn restart(&mut self, scan: &ScanDesc) {
        let elements = scan.conditions().iter().filter_map(|key| match key.operand() {
            Operand::Any(array) => Some((array.copied_elements(), 0)),
            _ => None,
        });
        self.arrays = self.scratch.run(|| elements.collect());
        self.seen.clear();
        self.is_searching = self.arrays.iter().all(|(elements, _)| !elements.is_empty());
        if self.is_searching {
            self.start(scan);
        }
    }

    fn start(&mut self, scan: &ScanDesc) {
        stats::GIST_CORE_SCANS.add(1);
        let stand_ins = self.arrays.iter().map(|(elements, at)| match scan.orderings() {
            [] => StandIn::Element(elements[*at]),
            _ => StandIn::NotNull,
        });
        self.core.start(scan, stand_ins);
    }

    /// Starts the search for the next combination, if there is one.
    fn advance(&mut self, scan: &ScanDesc) {
        self.is_searching = scan.orderings().is_empty()
            && self.arrays.iter_mut().any(|(elements, at)| {
                *at = (*at + 1) % elements.len();
                *at > 0
            });
        if self.is_searching {
            self.start(scan);
        }
    }

    pub fn next(&mut self, scan: &mut ScanDesc, mut index_only: Option<&mut IndexOnly>) -> bool {
        let (has_arrays, is_ordered) = (!self.arrays.is_empty(), !scan.orderings().is_empty());
        let mut previous_is_dead = scan.previous_is_dead();
        while self.is_searching {
            let Some((tid, recheck)) = self.core.next(scan, std::mem::take(&mut previous_is_dead))
            else {
                self.advance(scan);
                continue;
            };
            if has_arrays && !is_ordered && !self.is_new(tid) {
                continue;
            }
            // Core's copy of a row may outlive the row, so only the heap is believed.
            if let Some(index_only) = &mut index_only {
                match index_only.fetch(scan, tid) {
                    Visibility::Visible => index_only.return_fetched(scan),
                    invisible => {
                        previous_is_dead = matches!(invisible, Visibility::Dead);
                        continue;
                    }
                }
            }
            scan.return_row(tid, recheck || (has_arrays && is_ordered));
            return true;
        }
        false
    }

    fn is_new(&mut self, tid: Tid) -> bool {
        if self.seen.try_reserve(1).is_err() {
            Error::out_of_memory(2 * self.seen.len() * size_of::<Tid>())
                .hint("Set enable_indexscan to off for this query, so that it uses a bitmap.")
                .raise();
        }
        self.seen.insert(tid)
    }

    pub fn fill(&mut self, scan: &ScanDesc, bitmap: &mut Bitmap) {
        while self.is_searching {
            self.core.fill(bitmap);
            self.advance(scan);
        }
    }
}
