//! Offers to group the rows of one table on its vectors.
//!
//! The node's children are the scans of the table's partitions, whose outputs are the keys and the aggregates'
//! arguments. The planner's own steps go on top.

use brisk_evaluate::MOST_KEYS;
use brisk_memory::BigVec;

use super::cost::{self, time};
use super::scans::{self, Scanning};
use super::variety;
use crate::cache::aggregate::Aggregate;
use crate::cache::aggregate_node::{AggregatePlan, Argument, CacheAggregate};
use crate::cache::compile::{bytes_for, is_opaque};
use crate::cache::kind::Kind;
use crate::pg::data::function::Volatility;
use crate::pg::plan::custom_path::{CustomPath, Estimate, Offer};
use crate::pg::plan::expr::{Expr, Exprs, View};
use crate::pg::plan::grouping::Aggregation;
use crate::pg::plan::rel::{Output, Rel, Restriction, unit_costs};
use crate::pg::process::session::hash_mem;
use crate::settings;

const MOST_AGGREGATES: usize = 256;
/// To hand a group on takes as long as PostgreSQL does for so many rows. Up to so many groups, that does not matter.
const ROWS_PER_GROUP: f64 = 4.0;
const FEW_GROUPS: f64 = 200.0;
/// About what a group takes for each key and each aggregate, in tables that may be half empty.
const BYTES_PER_PART: f64 = 32.0;

/// What the node would do.
struct Grouping<'a> {
    plan: AggregatePlan,
    /// The scans' outputs, the keys first.
    lanes: Vec<Expr<'a>>,
    own_tuple: Vec<Expr<'a>>,
    output: Output<'a>,
}

/// The place of an item in a list, to which it is added if it is new.
fn place_of<T: PartialEq>(all: &mut Vec<T>, item: T) -> usize {
    all.iter().position(|it| *it == item).unwrap_or_else(|| {
        all.push(item);
        all.len() - 1
    })
}

/// Whether two of its values are equal only if they are the same.
fn has_one_spelling(key: Expr) -> bool {
    match key.base_type() {
        pgrx::pg_sys::BPCHAROID if !key.has_modifier() => false,
        _ if Kind::of_result(key) == Kind::Numeric => key.has_modifier(),
        own => bytes_for([own; 2], key.collation()).is_some(),
    }
}

pub fn offer(aggregation: Aggregation) {
    let (input, level) = (aggregation.input, aggregation.input.level);
    if input.is_base() && !level.has_constant_conditions() && scans::is_wanted() {
        submit(aggregation);
    }
}

fn submit<'a>(
    aggregation @ Aggregation { input, output, having, .. }: Aggregation<'a>,
) -> Option<()> {
    let leaves = leaves_of(input).filter(|all| all.iter().all(|leaf| leaf.table().is_some()))?;
    let stored: f64 = leaves.iter().map(|leaf| leaf.stored_rows()).sum();
    (leaves.iter().any(|&leaf| !cost::is_hopeless(leaf))
        && cost::is_worth_planning(stored / leaves.len() as f64))
    .then_some(())?;

    // A column that is outside all keys and aggregates depends on the keys, so it may as well be one.
    let (keys, memory) = (aggregation.keys()?, input.level.memory());
    let (mut all_keys, mut calls) = (keys.clone(), Vec::new());
    for needed in output.output().exprs().iter().chain(having.iter()) {
        needed.walk(|part| {
            match part.view() {
                _ if all_keys.iter().any(|key| key.0 == part) || calls.len() > MOST_AGGREGATES => {}
                View::Aggregate(_) => _ = place_of(&mut calls, part),
                View::Column(_) | View::Placeholder => all_keys.push((part, 0)),
                _ => return true,
            }
            false
        });
    }
    let is_distinct = |call: &Expr| {
        matches!(call.view(), View::Aggregate(it) if it.is_distinct) && !is_opaque(*call)
    };
    let gives_rows = !calls.is_empty() && calls.iter().all(is_distinct);
    let grouping = match gives_rows {
        _ if calls.len() > MOST_AGGREGATES => None,
        // The planner's own step may give a group at its first row, and never see the later ones.
        _ if calls.is_empty() && input.level.may_stop_early() => None,
        true => aggregation.can_sort().then(|| distinct_rows(input)),
        false => aggregation.can_combine().then(|| states(aggregation, &all_keys, &calls))?,
    }?;

    let Grouping { plan, lanes, own_tuple, output: handed } = &grouping;
    let is_unfit = |it: &Expr| {
        is_opaque(*it)
            || it.returns_set()
            || it.contains(|part| matches!(part.view(), View::Placeholder))
    };
    (plan.keys <= MOST_KEYS && !own_tuple.is_empty() && !lanes.iter().any(is_unfit))
        .then_some(())?;
    (!leaves.iter().any(|leaf| leaf.restrictions().map(Restriction::expr).any(is_opaque)))
        .then_some(())?;
    let is_redundant =
        |it: &Expr<'a>| keys.iter().any(|key| key.0 == *it && aggregation.is_redundant(key.1));
    let varying =
        |all: &[Expr<'a>]| Vec::from_iter(all.iter().filter(|it| !is_redundant(it)).copied());
    let planned = |all: &[Expr<'a>]| variety::planned_groups(input, &varying(all), input.rows());
    let (own_keys, is_eager) = (&lanes[..plan.keys], settings::EAGER.get());
    let pays = |groups: f64| {
        let bytes = groups * (handed.width() + BYTES_PER_PART * own_tuple.len() as f64);
        groups <= FEW_GROUPS.max(input.rows() / ROWS_PER_GROUP) && bytes <= hash_mem() as f64
    };
    let may_pay = is_eager
        || pays(planned(own_keys))
        || own_keys.iter().any(|&key| variety::is_by_calendar(key));
    may_pay.then_some(())?;

    let each_row = time::GROUP * plan.keys.min(1) as f64 + time::FOLD * plan.arguments.len() as f64;
    let scan = |&leaf: &Rel<'a>| {
        let output = input.level.output_of(lanes.iter().map(|&it| (leaf.translate(it, input), 0)));
        Scanning::new(leaf, output, Some(each_row))
    };
    let scans = leaves.iter().map(scan).collect::<Option<BigVec<_>>>()?;
    let groups =
        if is_eager { 1.0 } else { variety::count_groups(input, &scans, &varying(own_keys)) };
    pays(groups).then_some(())?;

    let is_safe = output.is_parallel_safe()
        && input.is_parallel_safe()
        && leaves.iter().all(|it| it.is_parallel_safe());
    let workers =
        leaves.iter().map(|leaf| leaf.parallel_workers()).max().filter(|&it| it > 0 && is_safe);
    let final_groups = planned(&Vec::from_iter(keys.iter().map(|key| key.0)));
    for workers in [0].into_iter().chain(workers) {
        let children = BigVec::from_iter(scans.iter().map(|scan| scan.path(workers)));
        let startup = children.iter().map(|child| child.estimate().total).sum();
        let estimate =
            Estimate { rows: groups, startup, total: startup + groups * unit_costs().row };
        let (data, own_tuple) = (plan.clone(), Exprs::from_iter(memory, own_tuple.iter().copied()));
        let offer = Offer { data, own_tuple, output: *handed, children, estimate, workers };
        let path = CustomPath::new::<CacheAggregate>(output, offer);
        if gives_rows {
            aggregation.submit_rows(path, final_groups)
        } else {
            aggregation.submit_states(path, final_groups)
        }
    }
    Some(())
}

/// For aggregates that all have DISTINCT. They give the same for the input's distinct rows as for all.
fn distinct_rows(input: Rel<'_>) -> Grouping<'_> {
    let mut lanes = Vec::new();
    input.output().exprs().iter().for_each(|it| _ = place_of(&mut lanes, it));
    let plan = AggregatePlan { keys: lanes.len(), ..AggregatePlan::default() };
    Grouping { plan, own_tuple: lanes.clone(), lanes, output: input.output() }
}

fn states<'a>(
    aggregation: Aggregation<'a>,
    keys: &[(Expr<'a>, u32)],
    calls: &[Expr<'a>],
) -> Option<Grouping<'a>> {
    let mut lanes = Vec::new();
    keys.iter().for_each(|key| _ = place_of(&mut lanes, key.0));
    let (mut plan, mut own_tuple) =
        (AggregatePlan { keys: lanes.len(), ..AggregatePlan::default() }, lanes.clone());
    for &whole in calls {
        let View::Aggregate(call) = whole.view() else { return None };
        let aggregate = Aggregate::of(call)?;
        // Groups that are merged later would have had their values in another order.
        (!aggregate.fold.needs_order() || keys.iter().all(|key| has_one_spelling(key.0)))
            .then_some(())?;
        let [value, filter] =
            [call.arguments().next(), call.filter].map(|it| Some(place_of(&mut lanes, it?)));
        let argument =
            value.or(filter).map(|_| place_of(&mut plan.arguments, Argument { value, filter }));
        plan.aggregates.push((aggregate, argument));
        own_tuple.push(aggregation.partial(whole));
    }
    let states = own_tuple[plan.keys..].iter().map(|&state| (state, 0));
    let output = aggregation.input.level.output_of(keys.iter().copied().chain(states));
    Some(Grouping { plan, lanes, own_tuple, output })
}

/// The tables that hold a relation's rows, in the order of an Append. `None` if that would read fewer.
fn leaves_of(whole: Rel<'_>) -> Option<BigVec<Rel<'_>>> {
    let (mut rels, mut leaves) = (BigVec::filled(whole, 1), BigVec::new());
    while let Some(rel) = rels.pop() {
        match rel.partitions() {
            None => leaves.push(rel),
            Some(_) if may_prune_later(rel) => return None,
            Some(partitions) => rels.extend(partitions.rev()),
        }
    }
    Some(leaves)
}

/// Whether a condition on a table's partition key has a value that only the executor will know.
fn may_prune_later(table: Rel) -> bool {
    let number = |part: Expr| part.as_column().map(|column| column.number);
    let is_in_key = |part: Expr| {
        number(part).is_some_and(|own| {
            table.partition_key().any(|key| key.contains(|it| number(it) == Some(own)))
        })
    };
    table.restrictions().map(Restriction::expr).any(|clause| {
        clause.contains(is_in_key)
            && (clause.contains(|part| matches!(part.view(), View::Parameter { .. }))
                || clause.is_at_least(Volatility::Stable))
    })
}
