//! Offers to compute the aggregates of a whole table from its vectors.
//!
//! The node's own tuple has the aggregates, and its children are the scans of the table's partitions.

use brisk_memory::BigVec;

use super::{cost, scans};
use crate::cache::aggregate::Aggregate;
use crate::cache::aggregate_node::{AggregatePlan, CacheAggregate};
use crate::pg::data::function::Volatility;
use crate::pg::hooks::planner::Aggregation;
use crate::pg::plan::custom_path::{CustomPath, Estimate, Offer};
use crate::pg::plan::expr::{Expr, Exprs, View};
use crate::pg::plan::rel::{Rel, Restriction};

pub fn offer(aggregation: Aggregation) {
    let (input, level) = (aggregation.input, aggregation.input.level);
    if input.is_base()
        && !level.has_groups()
        && !level.has_constant_conditions()
        && scans::is_wanted()
    {
        path(aggregation).into_iter().for_each(CustomPath::submit);
    }
}

fn path(Aggregation { input, output, having }: Aggregation<'_>) -> Option<CustomPath<'_>> {
    let (level, (columns, _)) = (input.level, input.output());
    columns.iter().all(|column| matches!(column.view(), View::Column(_))).then_some(())?;
    let needs = Exprs::from_iter(level.memory(), output.output().0.iter().chain(having.iter()));
    let own_tuple = needs.aggregates(level.memory()).distinct(level.memory());
    let place = |call| match Aggregate::of(call)?.1 {
        None => Some(None),
        Some(argument) => columns.iter().position(|column| column == argument).map(Some),
    };
    let places: Vec<_> =
        own_tuple.iter().map(place).collect::<Option<_>>().filter(|it: &Vec<_>| !it.is_empty())?;

    let leaves = leaves_of(input).filter(|leaves| !leaves.is_empty())?;
    let rows: f64 = leaves.iter().map(|leaf| leaf.stored_rows()).sum();
    cost::is_worth_planning(rows / leaves.len() as f64).then_some(())?;
    let children = leaves
        .into_iter()
        .map(|leaf| scans::path(leaf, false, 0))
        .collect::<Option<BigVec<_>>>()?;

    let (per_row, last) = (places.len() as f64 * cost::per_value(), level.cost_of(needs));
    let scanning =
        children.iter().map(CustomPath::estimate).map(|scan| scan.total + per_row * scan.rows);
    let startup = scanning.sum::<f64>() + last.startup;
    let estimate = Estimate { rows: 1.0, startup, total: startup + last.per_row };
    let offer = Offer {
        data: AggregatePlan { places },
        own_tuple,
        conditions: having,
        children,
        estimate,
        workers: 0,
    };
    Some(CustomPath::new::<CacheAggregate>(output, offer))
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
