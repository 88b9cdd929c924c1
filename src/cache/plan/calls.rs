//! Whether a scan would have the executor compute so much that the heap is faster.
//!
//! A call that its keys do not spare costs more from the vectors than it does in a sequential scan. That is soon
//! more than reading a narrow row of the heap.

use brisk_evaluate::{Expr as Vector, MOST_DISTINCT_KEYS};
use pgrx::pg_sys::NUMERICOID;

use crate::cache::compile::{Program, Term};
use crate::pg::plan::expr::Exprs;
use crate::pg::plan::rel::Rel;
use crate::pg::relation::table::Table;
use crate::pg::storage::page::PAGE_BYTES;

/// In nanoseconds: what a call costs beyond the executor's own work, and what the cache saves for each row.
const OVERHEAD: f64 = 30.0;
const SAVED_ROW: f64 = 15.0;
/// It saves so much more for each byte of a table that stays in shared buffers, and of one that does not.
const SAVED_BYTE: [f64; 2] = [0.1, 0.3];
/// A numeric with more bytes than this has too many digits for a word.
const WIDEST_NUMERIC: usize = 12;

/// How many calls a term is expected to make for so many rows.
pub fn count<'a>(
    rel: Rel<'a>,
    table: &Table,
    (program, term): (&Program<'a>, &Term),
    rows: f64,
) -> f64 {
    let (level, mut calls) = (rel.level, 0.0);
    let columns_of = |call: usize| {
        Exprs::from_iter(level.memory(), [program.calls[call]]).columns(level.memory())
    };
    term.vector.for_each(&mut |part| {
        let Vector::Call(call) = part else { return };
        calls += match &call.keys[..] {
            [] => rows,
            keys if keys.iter().any(|key| matches!(key, Vector::Bucket(..))) => 0.0,
            _ => Some(level.count_distinct(columns_of(call.number), rows))
                .filter(|&distinct| distinct <= MOST_DISTINCT_KEYS as f64)
                .unwrap_or(rows),
        };
    });
    let has_wide_numeric = columns_of(term.whole).iter().any(|it| {
        it.base_type() == NUMERICOID
            && it
                .as_column()
                .is_some_and(|column| table.average_width(column.number) > WIDEST_NUMERIC)
    });
    if has_wide_numeric { rows.max(calls) } else { calls }
}

pub fn outweigh_the_heap(rel: Rel, table: &Table, calls: f64) -> bool {
    calls > 0.0 && {
        let each_byte = SAVED_BYTE[usize::from(!table.stays_in_buffers())];
        calls * OVERHEAD
            > rel.stored_rows() * SAVED_ROW + rel.blocks() * PAGE_BYTES as f64 * each_byte
    }
}
