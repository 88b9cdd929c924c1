//! The executor's node for a scan of a table's cached columns.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use brisk_memory::BigVec;
use serde::{Deserialize, Serialize};

use super::chunks::{Chunks, Purpose};
use super::condition::{self, Test};
use super::scan::{Scan, Selection, Shared, Tally};
use crate::pg::plan::custom_scan::{CustomScan, ScanState, SharedWords};
use crate::pg::plan::expr::Expr;
use crate::pg::plan::node::{Explanation, Node, OwnRow};
use crate::pg::plan::rel::Restriction;
use crate::pg::process::session;
use crate::pg::relation::table::ColumnNumber;

const TALLY_LABELS: [&CStr; 3] = [c"Cache Blocks", c"Heap Blocks", c"Skipped Blocks"];

pub struct CacheScan;

#[derive(Serialize, Deserialize)]
pub struct ScanPlan {
    /// All the table's cached columns, since a chunk is filled with all.
    pub cached: Vec<ColumnNumber>,
}

impl CustomScan for CacheScan {
    const NAME: &'static CStr = c"BriskCacheScan";
    type Plan = ScanPlan;
    type State<'q> = ScanNode<'q>;

    fn divide<'a>(all: impl Iterator<Item = Restriction<'a>>) -> [BigVec<Restriction<'a>>; 2] {
        condition::divide(all)
    }
}

pub struct ScanNode<'q> {
    node: Node<'q, ScanPlan>,
    /// They are prepared at once, under the rights of the user who starts the query.
    tests: Vec<Test<'q>>,
    /// `None` until a row is asked for, which for most partitions under a LIMIT is never.
    scan: Option<Box<Scan<'q>>>,
    /// Stands in for what a parallel scan shares.
    alone: SharedWords,
    has_started: bool,
    /// What the workers have done.
    others: Cell<Tally>,
}

impl<'q> ScanNode<'q> {
    fn prepare(&mut self, gives_addresses: bool) {
        let Self { node, tests, .. } = self;
        let number =
            |column: Expr| column.as_column().expect("a scan's own tuple has only columns").number;
        let purpose = if session::is_parallel_worker() { Purpose::Help } else { Purpose::Scan };
        let chunks = Chunks::new(node.open_reader(), node.data().cached, purpose);
        let columns = node.own_tuple().map(number).collect();
        self.scan =
            Some(Box::new(Scan::new(chunks, columns, std::mem::take(tests), gives_addresses)));
    }

    /// `emits` says whether the node will hand its rows to the executor.
    #[cold]
    fn start(&mut self, emits: bool) {
        if self.scan.is_none() {
            // A declared cursor never has such a plan, but the planner is not told that a portal will get a name.
            self.prepare(emits && self.node.may_be_current());
        }
        self.share(&self.alone);
        self.has_started = true;
    }

    /// The next rows, for a parent that takes whole vectors.
    pub fn next_selection(&mut self) -> Option<Selection<'_>> {
        if !self.has_started {
            self.start(false);
        }
        self.scan.as_mut()?.next_whole_selection(Shared(&self.alone), &self.node)
    }

    fn tally(&self) -> Tally {
        self.scan.as_ref().map_or([0; 3], |scan| scan.tally())
    }
}

impl<'q> ScanState<'q, ScanPlan> for ScanNode<'q> {
    fn begin(node: Node<'q, ScanPlan>) -> Self {
        let tests = node.own_conditions().iter().map(|clause| Test::new(&node, clause)).collect();
        let (alone, others) = Default::default();
        let mut state = Self { node, tests, scan: None, alone, has_started: false, others };
        // Workers rely on their leader to tell the store of the scan, and it may take no part itself.
        if state.node.may_have_workers() {
            state.prepare(false);
        }
        state
    }

    #[inline(always)]
    fn next_row<'s>(&'s mut self, shared: Option<&SharedWords>, row: &mut OwnRow<'s>) -> bool {
        if !self.has_started {
            self.start(true);
        }
        let shared = Shared(shared.unwrap_or(&self.alone));
        self.scan.as_mut().is_some_and(|scan| scan.next_row(shared, row))
    }

    fn restart(&mut self) {
        self.has_started = false;
        self.scan.iter_mut().for_each(|scan| scan.restart());
    }

    fn end(&mut self) {
        self.scan.iter_mut().for_each(|scan| scan.end());
    }

    fn share(&self, shared: &SharedWords) {
        Shared(shared).restart(self.node.table().blocks());
    }

    fn leave(&self, shared: &SharedWords) {
        let totals = Shared(shared).tally();
        if session::is_parallel_worker() {
            totals
                .iter()
                .zip(self.tally())
                .for_each(|(total, own)| _ = total.fetch_add(own, Relaxed));
        } else {
            self.others
                .set(std::array::from_fn(|at| self.others.get()[at] + totals[at].load(Relaxed)));
        }
    }

    fn explain(&self, output: &Explanation) {
        output.own_conditions(c"Vector Filter");
        for (at, label) in TALLY_LABELS.into_iter().enumerate().filter(|_| output.has_run()) {
            output.count(label, self.tally()[at] + self.others.get()[at]);
        }
    }
}
