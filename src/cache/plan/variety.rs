//! Corrects the planner's estimate of a query's groups by the cache's own rows.
//!
//! With too many groups, to hand on their states takes up to twice as long as PostgreSQL's own grouping. With few, we
//! are tens of times faster. But the statistics may be out of date, autovacuum gathers none for a partitioned table,
//! and the planner expects a function of a timestamp to have as many values as the timestamp.

use brisk_columns::{CHUNK_BLOCKS, Vector};
use brisk_memory::BigVec;

use super::scans::Scanning;
use crate::cache::chunks::{Chunks, Purpose, blocks_of, chunks_in};
use crate::cache::compile::sole_bucket;
use crate::pg::plan::expr::{Expr, Exprs};
use crate::pg::plan::rel::Rel;
use crate::pg::relation::table::ColumnNumber;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::table_blocks::BlockReader;

/// A table with no more blocks has too few rows for an excess of groups to matter.
const FEW_BLOCKS: f64 = 256.0;
/// An estimate stands unless a chunk has this many times its values, among that many times as many rows.
const EXCESS: f64 = 2.0;
const ROWS_PER_VALUE: f64 = 8.0;
/// About so many partitions are asked for their times.
const PARTITIONS: usize = 4;

/// Visits a column's vector and its number of rows, in the chunks that lie at these shares of a table. A copy that is
/// no longer current will do.
fn sample(
    scan: &Scanning,
    column: ColumnNumber,
    shares: &[f64],
    mut visit: impl FnMut(&Vector, usize),
) {
    let (Some(table), Some(snapshot)) = (scan.rel.table(), Snapshot::active()) else { return };
    let table = table.open();
    let mut chunks =
        Chunks::new(BlockReader::new(&table, &snapshot), scan.cached.clone(), Purpose::Estimate);
    let (blocks, (place, _)) = (table.blocks(), chunks.find(column));
    for share in shares {
        let number = (share * f64::from(chunks_in(blocks).end.saturating_sub(1))) as u32;
        chunks.open(number, blocks_of(number, blocks), &[place], |_| false);
        if let Some(vector) = chunks.chunk.vectors.first().filter(|it| it.shape.has_values()) {
            visit(vector, chunks.chunk.rows(0..CHUNK_BLOCKS).end);
        }
        chunks.let_go();
    }
}

/// Whether the key is a function of the calendar, which may have far fewer values than the planner expects.
pub fn is_by_calendar(key: Expr) -> bool {
    sole_bucket(key).is_some()
}

/// How many groups the keys of `whole` make. `scans` are those of its tables.
pub fn count_groups<'a>(whole: Rel<'a>, scans: &[Scanning<'a>], keys: &[Expr<'a>]) -> f64 {
    let (mut others, mut factor) = (Vec::new(), 1.0);
    let is_large = scans.iter().map(|scan| scan.rel.blocks()).sum::<f64>() > FEW_BLOCKS;
    let largest =
        scans.iter().max_by(|a, b| a.rel.blocks().total_cmp(&b.rel.blocks())).filter(|_| is_large);
    for &key in keys {
        let planned = || planned_groups(whole, &[key], f64::MAX);
        if let Some(buckets) = count_buckets(whole, scans, key).filter(|&it| it < planned()) {
            factor *= buckets;
        } else {
            factor *= largest.and_then(|it| excess_of(whole, it, key, planned)).unwrap_or(1.0);
            others.push(key);
        }
    }
    (factor * planned_groups(whole, &others, whole.rows())).min(whole.rows())
}

/// The planner's own estimate, for so many rows.
pub fn planned_groups<'a>(whole: Rel<'a>, keys: &[Expr<'a>], rows: f64) -> f64 {
    let level = whole.level;
    match keys {
        [] => 1.0,
        _ => level.count_distinct(Exprs::from_iter(level.memory(), keys.iter().copied()), rows),
    }
}

/// The days, hours or minutes between the first and the last time, for a key that is a function of those.
fn count_buckets<'a>(whole: Rel<'a>, scans: &[Scanning<'a>], key: Expr<'a>) -> Option<f64> {
    let ((_, length), mut ends) = (sole_bucket(key)?, Vec::new());
    for scan in scans.iter().step_by(scans.len().div_ceil(PARTITIONS)).chain(scans[1..].last()) {
        let (column, _) = sole_bucket(scan.rel.translate(key, whole))?;
        sample(scan, column, &[0.0, 0.5, 1.0], |vector, _| ends.extend(vector.shape.bounds()));
    }
    Some(ends.iter().max()?.abs_diff(*ends.iter().min()?) as f64 / length as f64 + 1.0)
}

/// The factor by which a key has more values than `planned`, if it is a plain column. An expression may have few values
/// however many its columns have.
fn excess_of<'a>(
    whole: Rel<'a>,
    largest: &Scanning<'a>,
    key: Expr<'a>,
    planned: impl FnOnce() -> f64,
) -> Option<f64> {
    let column = largest.rel.translate(key, whole).as_column()?;
    let (planned, mut factor) = (planned(), 1.0_f64);
    // Each estimate is a lower bound, and that of a chunk which VACUUM has left nearly empty is far too low.
    sample(largest, column.number, &[0.2, 0.5, 0.8], |vector, rows| {
        factor = values_beyond(planned, vector, rows).map_or(factor, |it| factor.max(it / planned));
    });
    Some(factor)
}

/// How many values the column seems to have, if that is certain to be far more than `planned`.
///
/// Neighbouring rows are no random sample: values that come in turns all differ there, however few they are. So only
/// those that have been seen can overrule the statistics.
fn values_beyond(planned: f64, vector: &Vector, rows: usize) -> Option<f64> {
    let [lowest, highest] = vector.shape.bounds();
    let most = EXCESS * planned;
    (rows as f64 > most && highest.abs_diff(lowest) as f64 > most).then_some(())?;
    let census = |rows| {
        let mut words = BigVec::from_iter((0..rows).filter_map(|row| vector.word(row)));
        words.sort_unstable();
        // Of all values, of those that occur once, and of those that occur twice.
        let mut counts = [0.0; 3];
        for equals in words.chunk_by(i64::eq) {
            counts[0] += 1.0;
            counts.get_mut(equals.len()).into_iter().for_each(|count| *count += 1.0);
        }
        counts
    };
    (census(rows.min((ROWS_PER_VALUE * planned) as usize))[0] > most).then_some(())?;
    // This is Chao's estimate.
    let [seen, once, twice] = census(rows);
    Some(seen + once * (once - 1.0) / (2.0 * (twice + 1.0)))
}
