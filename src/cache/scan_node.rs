//! The executor's node for a scan of a table's cached columns.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::chunks::{Chunks, Purpose};
use super::compile::{Program, is_opaque};
use super::filter::Filter;
use super::join::{self, JoinFilter};
use super::machine::Machine;
use super::runs::{Runs, Shared, Tally};
use super::scan::{Outputs, Part, Scan, Work};
use crate::pg::exec::hash_join::JoinKey;
use crate::pg::plan::custom_scan::{CustomScan, ScanState, SharedWords};
use crate::pg::plan::expr::{Expr, View};
use crate::pg::plan::node::{Explanation, Node, OwnRow};
use crate::pg::process::session;
use crate::pg::relation::table::ColumnNumber;

const TALLY_LABELS: [&CStr; 3] = [c"Cache Blocks", c"Heap Blocks", c"Skipped Blocks"];

pub struct CacheScan;

#[derive(Serialize, Deserialize)]
pub struct ScanPlan {
    /// All the table's cached columns, since a chunk is filled with all.
    pub cached: Vec<ColumnNumber>,
    /// Whether its parent takes its outputs in lanes.
    pub gives_lanes: bool,
}

impl CustomScan for CacheScan {
    const NAME: &'static CStr = c"BriskCacheScan";
    type Plan = ScanPlan;
    type State<'q> = ScanNode<'q>;
}

pub struct ScanNode<'q> {
    node: Node<'q, ScanPlan>,
    cached: Vec<ColumnNumber>,
    /// It is prepared at once, under the rights of the user who starts the query.
    work: Work<'q>,
    /// `None` until a row is asked for, which for most partitions under a LIMIT is never.
    scan: Option<Box<Scan<'q>>>,
    /// Stands in for what a parallel scan shares.
    alone: SharedWords,
    has_started: bool,
    has_operands: bool,
    /// What the workers have done.
    others: Cell<Tally>,
}

/// For each column of the node's own tuple, whether its outputs need that.
fn wanted_columns(node: &Node<ScanPlan>) -> Vec<bool> {
    let mut is_wanted = vec![false; node.own_tuple().count()];
    for output in node.outputs() {
        output.walk(|part| {
            if let View::Column(column) = part.view() {
                is_wanted[column.number as usize - 1] = true;
            }
            true
        });
    }
    is_wanted
}

impl<'q> ScanNode<'q> {
    fn prepare(&mut self, gives_addresses: bool) {
        let node = &self.node;
        let number =
            |column: Expr| column.as_column().expect("a scan's own tuple has only columns").number;
        let purpose = if session::is_parallel_worker() { Purpose::Help } else { Purpose::Scan };
        let chunks = Chunks::new(node.open_reader(), std::mem::take(&mut self.cached), purpose);
        let runs = Runs::new(chunks, node.own_tuple().map(number).collect(), gives_addresses);
        self.scan = Some(Box::new(Scan::new(runs, gives_addresses.then(|| node.table().oid()))));
    }

    /// `emits` says whether the node will hand its rows to the executor.
    #[cold]
    fn start(&mut self, emits: bool) {
        if self.scan.is_none() {
            // A declared cursor never has such a plan, but the planner is not told that a portal will get a name.
            self.prepare(emits && self.node.may_be_current());
        }
        if !std::mem::replace(&mut self.has_operands, true) {
            self.work.machine.start();
        }
        self.share(&self.alone);
        self.has_started = true;
    }

    /// The next rows, for a parent that takes lanes.
    pub fn next_part(&mut self, shared: Option<&SharedWords>) -> Option<Part<'_, 'q>> {
        if !self.has_started {
            self.start(false);
        }
        self.scan.as_mut()?.next_part(&mut self.work, Shared(shared.unwrap_or(&self.alone)))
    }

    fn tally(&self) -> Tally {
        self.scan.as_ref().map_or([0; 3], |scan| scan.runs.tally())
    }
}

impl<'q> ScanState<'q, ScanPlan> for ScanNode<'q> {
    fn begin(node: Node<'q, ScanPlan>) -> Self {
        let (ScanPlan { cached, gives_lanes }, mut program) = (node.data(), Program::default());
        let filter = Filter::new(program.conditions(node.own_conditions().iter()));
        let outputs = match gives_lanes {
            true => Outputs::Lanes(node.outputs().map(|output| program.term(output)).collect()),
            false => {
                join::announce_scan();
                Outputs::Columns(wanted_columns(&node))
            }
        };
        let work = Work { machine: Machine::new(&node, program), filter, joins: vec![], outputs };
        let (alone, others, has_started, has_operands) = Default::default();
        let mut state =
            Self { node, cached, work, scan: None, alone, has_started, has_operands, others };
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
        self.scan.as_mut().is_some_and(|scan| scan.next_row(&mut self.work, shared, row))
    }

    fn restart(&mut self) {
        self.has_started = false;
        self.scan.iter_mut().for_each(|scan| scan.restart(&mut self.work));
    }

    fn end(&mut self) {
        self.scan.iter_mut().for_each(|scan| scan.runs.end());
    }

    fn take_join_key(&mut self, output: Expr<'q>, key: JoinKey<'q>) {
        let joins = &mut self.work.joins;
        if !joins.iter().any(|it| it.key == key)
            && !self.node.own_conditions().iter().any(is_opaque)
        {
            joins.extend(JoinFilter::new(output, key));
        }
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
        for (label, is_quiet) in [(c"Vector Filter", true), (c"Filter", false)] {
            let all = self.node.own_conditions().iter().zip(&self.work.filter.terms);
            output.conditions(
                label,
                all.filter(|(_, term)| term.is_quiet == is_quiet).map(|it| it.0),
            );
        }
        for (at, label) in TALLY_LABELS.into_iter().enumerate().filter(|_| output.has_run()) {
            output.count(label, self.tally()[at] + self.others.get()[at]);
        }
    }
}
