//! The executor's node for aggregates over scans of cached columns. It takes whole vectors from its
//! children, and never asks them for a row.

use std::ffi::CStr;

use serde::{Deserialize, Serialize};

use super::aggregate::{Aggregate, Aggregates};
use super::scan_node::CacheScan;
use crate::pg::data::memory::Scratch;
use crate::pg::plan::custom_scan::{Children, CustomScan, ScanState, SharedWords};
use crate::pg::plan::expr::View;
use crate::pg::plan::node::{Node, OwnRow};
use crate::stats;

pub struct CacheAggregate;

#[derive(Serialize, Deserialize)]
pub struct AggregatePlan {
    /// For each aggregate, the place of its argument in the scans' own tuples.
    pub places: Vec<Option<usize>>,
}

impl CustomScan for CacheAggregate {
    const NAME: &'static CStr = c"BriskCacheAggregate";
    type Plan = AggregatePlan;
    type State<'q> = AggregateNode<'q>;
}

pub struct AggregateNode<'q> {
    node: Node<'q, AggregatePlan>,
    children: Children<'q>,
    /// Holds the results.
    scratch: Scratch,
    is_done: bool,
}

impl<'q> ScanState<'q, AggregatePlan> for AggregateNode<'q> {
    fn begin(mut node: Node<'q, AggregatePlan>) -> Self {
        for call in node.own_tuple() {
            let View::Aggregate(call) = call.view() else {
                panic!("the planner has found only aggregates")
            };
            call.function.admit_aggregate();
        }
        Self { children: node.take_children(), node, scratch: Scratch::new(), is_done: false }
    }

    fn next_row<'s>(&'s mut self, _: Option<&SharedWords>, row: &mut OwnRow<'s>) -> bool {
        let Self { node, children, scratch, is_done } = self;
        if std::mem::replace(is_done, true) {
            return false;
        }
        stats::CACHE_AGGREGATES.add(1);
        let start = |call| Aggregate::of(call).expect("the planner has asked").0;
        let mut aggregates =
            scratch.run(|| Aggregates::new(node.own_tuple().map(start).zip(node.data().places)));
        children.for_each::<CacheScan>(|scan| {
            let mut rows = 0;
            while let Some(selection) = scan.next_selection() {
                rows += aggregates.add(selection);
            }
            rows
        });
        let results = scratch.lend(|memory| aggregates.finish(memory));
        row.set(|at| results[at]);
        true
    }

    fn restart(&mut self) {
        self.is_done = false;
    }
}
