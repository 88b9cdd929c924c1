//! Sort keys: bytes that order as a B-tree's entries do.

use brisk_keys::Bytes;

use crate::opclass::SortColumn;
use crate::pg::btree::ColumnOrder;
use crate::pg::relation::Index;
use crate::pg::value::Row;

/// Where a column's order is only approached, neighbours still come together. That is all that a
/// batch needs, and costs far less than a sort by the comparator.
pub struct Order {
    columns: Vec<(SortColumn, ColumnOrder)>,
    key: Bytes,
}

impl Order {
    /// `None` unless we know each column's comparator.
    pub fn new(index: &Index) -> Option<Self> {
        let column = |number| {
            let order = ColumnOrder::new(index, number);
            Some((SortColumn::new(order.comparator, order.collation)?, order))
        };
        let columns = (0..index.key_columns()).map(column).collect::<Option<_>>()?;
        Some(Self { columns, key: Bytes::new() })
    }

    /// May allocate in the current memory context.
    #[inline(always)]
    pub fn key(&mut self, row: Row) -> &[u8] {
        let Self { columns, key } = self;
        key.clear();
        for (number, (column, order)) in columns.iter().enumerate() {
            let Some(value) = row.get(number) else {
                key.push(if order.has_nulls_first { 0 } else { 2 });
                continue;
            };
            key.push(1);
            let start = key.len();
            column.write(value, key);
            if order.is_descending {
                key[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
        key
    }
}
