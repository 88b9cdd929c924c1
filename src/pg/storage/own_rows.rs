//! The rows that this transaction has put in a heap after a given one, which tell what a statement will need next.

use super::heap_page::{ALL_OFFSETS, HeapPage};
use crate::pg::data::row::{Row, RowType};
use crate::pg::data::tid::Tid;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::table::Table;

/// Shows `preview` the row that seems to come after this one, in the current memory context, and returns its TID.
pub fn next(row: (&Table, Tid), preview: impl FnOnce(Row)) -> Option<Tid> {
    next_since(0, row, preview)
}

/// The same among those of this command or later ones.
pub(in crate::pg) fn next_since(
    command: sys::CommandId,
    (table, tid): (&Table, Tid),
    preview: impl FnOnce(Row),
) -> Option<Tid> {
    assert!(table.is_user_heap());
    let next_block = || (tid.block() + 1 < table.blocks()).then(|| Tid::new(tid.block() + 1, 0));
    let row =
        copy_next(command, table, tid).or_else(|| copy_next(command, table, next_block()?))?;
    // SAFETY: the row is a copy of one of this table, and the arrays have room for each column.
    unsafe {
        let (columns, kind) = ((*table.0).rd_att, RowType::of(table.0));
        let count = (*columns).natts as usize;
        let (mut values, mut nulls) = (vec![sys::Datum::null(); count], vec![true; count]);
        sys::heap_deform_tuple(row, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
        preview(Row::new(values.as_ptr(), nulls.as_ptr(), &kind));
        Some(Tid::from_raw((*row).t_self))
    }
}

/// The next such row on the same page.
fn copy_next(command: sys::CommandId, table: &Table, tid: Tid) -> Option<sys::HeapTuple> {
    assert_ne!(tid.block(), sys::InvalidBlockNumber);
    // SAFETY: the table is an open heap, and a block past its end raises an error. The rows are read
    // while their page is locked.
    unsafe {
        let (buffer, own) =
            (sys::ReadBuffer(table.0, tid.block()), bare::GetCurrentTransactionIdIfAny());
        let is_new = |row: &sys::HeapTupleData| {
            let stamps = (*row.t_data).t_choice.t_heap;
            own != sys::InvalidTransactionId
                && stamps.t_xmin == own
                && stamps.t_field3.t_cid >= command
        };
        let copy = HeapPage::locked(table, (buffer, tid.block()), |page| {
            page.rows_at(tid.offset() + 1..ALL_OFFSETS.end)
                .find(is_new)
                .map(|mut row| sys::heap_copytuple(&mut row))
        });
        sys::ReleaseBuffer(buffer);
        copy
    }
}
