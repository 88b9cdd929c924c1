//! Whether the cache's own rows show that the statistics understate a query's groups.
//!
//! To hand on a state for nearly every row takes twice as long as PostgreSQL's own grouping. The statistics may be out
//! of date, and autovacuum gathers none for a partitioned table.

use brisk_columns::{CHUNK_BLOCKS, Vector};
use brisk_memory::BigVec;

use crate::cache::chunks::{Chunks, Purpose, blocks_of, chunks_in};
use crate::cache::define::usable_columns;
use crate::pg::plan::expr::{Expr, Exprs};
use crate::pg::plan::rel::Rel;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::table_blocks::BlockReader;

/// A table with no more chunks has too few rows for its groups to matter.
const FEW_CHUNKS: u32 = 8;
/// An estimate stands unless a chunk has this many times its values, among that many times as many rows.
const EXCESS: f64 = 2.0;
const ROWS_PER_VALUE: f64 = 8.0;

/// By what factor the keys of `whole` have more values than the planner expects, judged by a chunk of one of its tables.
pub fn understatement<'a>(whole: Rel<'a>, leaf: Rel<'a>, keys: &[Expr<'a>]) -> Option<f64> {
    let (level, table) = (whole.level, leaf.table().filter(|_| !keys.is_empty())?.open());
    let (blocks, snapshot) = (table.blocks(), Snapshot::active()?);
    let middle = Some(chunks_in(blocks).end).filter(|&count| count > FEW_CHUNKS)? / 2;
    let reader = BlockReader::new(&table, &snapshot);
    let mut chunks = Chunks::new(reader, usable_columns(&table)?, Purpose::Estimate);

    let memory = level.memory();
    let columns = Exprs::from_iter(memory, keys.iter().copied()).columns(memory).distinct(memory);
    let place =
        |column| Some((column, chunks.find(leaf.translate(column, whole).as_column()?.number).0));
    let (columns, places): (Vec<_>, Vec<_>) = columns.iter().filter_map(place).unzip();
    // A copy that is no longer current will do.
    chunks.open(middle, blocks_of(middle, blocks), &places, |_| false);
    let rows = chunks.chunk.rows(0..CHUNK_BLOCKS).end;
    let factor = |(column, vector): (Expr<'a>, &Vector)| {
        let planned = level.count_distinct(Exprs::from_iter(memory, [column]), f64::MAX);
        Some(values_beyond(planned, vector, rows)? / planned)
    };
    let product = columns.into_iter().zip(&chunks.chunk.vectors).filter_map(factor).product();
    chunks.let_go();
    Some(product)
}

/// How many values the column seems to have, if that is certain to be far more than `planned`.
///
/// Neighbouring rows are no random sample: values that come in turns all differ there, however few they are. So only
/// those that have been seen can overrule the statistics.
fn values_beyond(planned: f64, vector: &Vector, rows: usize) -> Option<f64> {
    let [lowest, highest] = vector.shape.has_values().then(|| vector.shape.bounds())?;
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
