//! Reads some columns of a heap's rows, with no slot and no call.

use super::heap_page::RowParts;
use crate::pg::data::layout::Layout;
use crate::pg::ffi::sys;
use crate::pg::relation::table::Table;

pub(in crate::pg) struct RowReader {
    /// For each column that is wanted, its position in the table.
    positions: Vec<usize>,
    /// The table's columns, as far as they are needed.
    layouts: Vec<Layout>,
    /// The column to start at in a row without NULLs, and where that is.
    shortcut: (usize, usize),
    values: Vec<(sys::Datum, bool)>,
}

impl RowReader {
    /// `None` if no column is wanted.
    pub fn new(table: &Table, positions: Vec<usize>) -> Option<Self> {
        let (first, last) = (*positions.iter().min()?, *positions.iter().max()?);
        // SAFETY: the table is open.
        let layouts = unsafe { Layout::of_columns((*table.0).rd_att, last + 1) };
        let mut shortcut = (0, 0);
        for layout in &layouts[..first] {
            let Some(length) = layout.length() else { break };
            shortcut = (shortcut.0 + 1, layout.align(shortcut.1) + length);
        }
        Some(Self { positions, layouts, shortcut, values: vec![(0.into(), true); last + 1] })
    }

    /// Returns false for a row that is older than one of the columns.
    ///
    /// # Safety
    /// The row is one of the table's, on a pinned page.
    #[inline(always)]
    pub unsafe fn read(
        &mut self,
        row: &sys::HeapTupleData,
        values: &mut [sys::Datum],
        nulls: &mut [bool],
    ) -> bool {
        // SAFETY: as the caller promises.
        let row @ RowParts { columns, present, data } = unsafe { RowParts::of(row) };
        if columns < self.layouts.len() {
            return false;
        }
        let has_nulls = present.is_some();
        if let ([_], [layout], false) =
            (&self.positions[..], &self.layouts[self.shortcut.0..], has_nulls)
        {
            (values[0], nulls[0]) =
                (layout.take(data, &mut { self.shortcut.1 }).value.datum(), false);
            return true;
        }
        let (first, mut at) = if has_nulls { (0, 0) } else { self.shortcut };
        let columns = self.layouts[first..].iter().zip(&mut self.values[first..]);
        for (number, (layout, value)) in columns.enumerate() {
            *value = match row.is_null(number) {
                true => (sys::Datum::null(), true),
                false => (layout.take(data, &mut at).value.datum(), false),
            };
        }
        for ((&position, value), is_null) in self.positions.iter().zip(values).zip(nulls) {
            (*value, *is_null) = self.values[position];
        }
        true
    }
}
