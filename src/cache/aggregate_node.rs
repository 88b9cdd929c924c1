//! The executor's node that groups the rows of scans of cached columns. It takes lanes from its children, and gives
//! each group's keys and partial states, which PostgreSQL's own node then combines and finishes.
//!
//! So it may give a group more than once. It does when its memory is full, and for keys that are equal but not the
//! same, such as `1.0` and `1.00`.

use std::ffi::CStr;

use brisk_evaluate::{Doubt, Fold, Groups, Input, Item, Lane, MOST_ROWS, Overflow};
use serde::{Deserialize, Serialize};

use super::aggregate::Aggregate;
use super::kind::Kind;
use super::scan::Part;
use super::scan_node::CacheScan;
use crate::pg::data::memory::Scratch;
use crate::pg::data::value::Storage;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::plan::custom_scan::{Children, CustomScan, ScanState, SharedWords};
use crate::pg::plan::node::{Node, OwnRow};
use crate::pg::process::session::hash_mem;
use crate::stats;

/// However much a hash table may take.
const MOST_MEMORY: usize = 1 << 30;

pub struct CacheAggregate;

/// What some aggregates take, as places among the scans' outputs.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Argument {
    pub value: Option<usize>,
    pub filter: Option<usize>,
}

/// The node's own tuple has the keys, which are also the scans' first outputs, and then the aggregates.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct AggregatePlan {
    pub keys: usize,
    pub arguments: Vec<Argument>,
    /// Each with the number of its argument. A plain `count(*)` has none.
    pub aggregates: Vec<(Aggregate, Option<usize>)>,
}

impl CustomScan for CacheAggregate {
    const NAME: &'static CStr = c"BriskCacheAggregate";
    type Plan = AggregatePlan;
    type State<'q> = AggregateNode<'q>;
}

pub struct AggregateNode<'q> {
    plan: AggregatePlan,
    kinds: Vec<Kind>,
    children: Children<'q>,
    /// The child at hand, or `None` after the last.
    child: Option<usize>,
    /// `None` until the first rows are taken.
    groups: Option<Groups>,
    given: usize,
    /// How many rows to take at once. It is less than a part while their results are very long.
    step: usize,
    /// Holds the last row.
    scratch: Scratch,
}

impl AggregatePlan {
    /// To combine sums of floats would change their order. So once some groups have had to go, each later row is
    /// given by itself.
    fn new_groups(&self, kinds: &[Kind], is_first: bool) -> Groups {
        let input = |number| {
            let mut folds = Vec::<Fold>::new();
            for (Aggregate { fold, .. }, _) in
                self.aggregates.iter().filter(|it| it.1 == Some(number))
            {
                folds.extend((!folds.contains(fold)).then_some(fold));
            }
            Input::new(&folds)
        };
        let varlenas =
            Vec::from_iter(kinds[..self.keys].iter().map(|it| it.storage() == Storage::Varlena));
        let is_one_by_one =
            !is_first && self.aggregates.iter().any(|it| it.0.fold.needs_each_value());
        Groups::new(&varlenas, (0..self.arguments.len()).map(input).collect(), is_one_by_one)
    }

    /// Adds nothing if it doubts.
    fn add(&self, groups: &mut Groups, part: &mut Part) -> Result<(), Doubt> {
        let rows = part.rows.len();
        let keys = (0..self.keys).map(|key| part.key(key)).collect::<Result<Vec<_>, _>>()?;
        let argument = |&Argument { value, filter }| {
            let mask = filter.map(|filter| part.mask(filter)).transpose()?;
            let mut lane = match value {
                Some(value) => part.lane(value, mask.as_deref())?,
                None => Lane::repeat(Item::Word(0), rows),
            };
            mask.into_iter().for_each(|mask| lane.keep(&mask));
            Ok(lane)
        };
        let mut inputs = self.arguments.iter().map(argument).collect::<Result<Vec<_>, _>>()?;
        if let Err(overflow) = groups.add(rows, &keys, &mut inputs) {
            let message = match overflow {
                Overflow::Money => "money out of range",
                Overflow::Float => "value out of range: overflow",
            };
            Error::new(Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message).raise();
        }
        Ok(())
    }
}

impl AggregateNode<'_> {
    /// Starts new groups, and takes rows until there are no more, or the memory is full.
    fn gather(&mut self) {
        let Self { plan, kinds, children, child, groups, given, step, .. } = self;
        let is_first = groups.take().is_none();
        stats::CACHE_AGGREGATES.add(is_first.into());
        let (groups, memory) =
            (groups.insert(plan.new_groups(kinds, is_first)), hash_mem().min(MOST_MEMORY));
        let has_room = |groups: &Groups| plan.keys == 0 || groups.footprint() < memory;
        *given = 0;
        while let Some(number) = child.filter(|_| has_room(groups)) {
            let mut has_ended = false;
            let driven = children.drive::<CacheScan>(number, |scan, shared| {
                let mut rows = 0;
                while has_room(groups) {
                    let Some(mut part) = scan.next_part(shared) else {
                        has_ended = true;
                        break;
                    };
                    part.rows = &part.rows[..part.rows.len().min(*step)];
                    if plan.add(groups, &mut part).is_err() {
                        assert!(part.rows.len() > 1, "the executor has no doubt of one row");
                        *step = part.rows.len() / 2;
                        continue;
                    }
                    (rows, *step) = (rows + part.rows.len() as u64, MOST_ROWS.min(*step + 1));
                    part.consume();
                }
                rows
            });
            *child = driven.map(|()| number + usize::from(has_ended));
        }
    }
}

impl<'q> ScanState<'q, AggregatePlan> for AggregateNode<'q> {
    fn begin(mut node: Node<'q, AggregatePlan>) -> Self {
        Self {
            plan: node.data(),
            kinds: node.own_tuple().map(Kind::of_result).collect(),
            children: node.take_children(),
            child: Some(0),
            groups: None,
            given: 0,
            step: MOST_ROWS,
            scratch: Scratch::new(),
        }
    }

    fn next_row<'s>(&'s mut self, _: Option<&SharedWords>, row: &mut OwnRow<'s>) -> bool {
        while self.groups.as_ref().is_none_or(|groups| self.given == groups.count()) {
            if self.child.is_none() {
                self.groups = None;
                return false;
            }
            self.gather();
        }
        let Self { plan, kinds, groups: Some(groups), given, scratch, .. } = self else {
            return false;
        };
        let group = std::mem::replace(given, *given + 1);
        scratch.lend(|memory| {
            row.set(|at| match at.checked_sub(plan.keys).map(|at| plan.aggregates[at]) {
                None => kinds[at].value_in(memory, groups.key(group, at)),
                Some((aggregate, input)) => {
                    let partial =
                        input.and_then(|input| groups.partial(group, input, aggregate.fold));
                    aggregate.state(memory, kinds[at], (groups.count_in(group, input), partial))
                }
            });
        });
        true
    }

    fn restart(&mut self) {
        (self.child, self.groups) = (Some(0), None);
    }
}
