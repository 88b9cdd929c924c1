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
}

impl Order {
    /// `None` unless we know each column's comparator.
    pub fn new(index: &Index) -> Option<Self> {
        let column = |number| {
            let order = ColumnOrder::new(index, number);
            Some((SortColumn::new(order.comparator, order.collation)?, order))
        };
        Some(Self { columns: (0..index.key_columns()).map(column).collect::<Option<_>>()? })
    }

    /// Whether the keys are in the index's very order, and equal just when the rows' values are.
    pub fn is_exact(&self) -> bool {
        self.columns.iter().all(|(column, _)| column.is_exact())
    }

    /// Replaces `key`. No key is a prefix of another. May allocate in the current memory context.
    ///
    /// A NULL is the extreme byte, twice. The rare value that starts with that byte has another put
    /// after it, so that all other values pay nothing for the NULLs.
    #[inline(always)]
    pub fn write(&self, row: Row, key: &mut Bytes) {
        key.clear();
        for (number, (column, order)) in self.columns.iter().enumerate() {
            let extreme = if order.has_nulls_first { u8::MIN } else { u8::MAX };
            let Some(value) = row.get(number) else {
                key.extend_from_slice(&[extreme; 2]);
                continue;
            };
            let start = key.len();
            column.write(value, key);
            if order.is_descending {
                key[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
            if key[start] == extreme {
                key.push(!extreme);
                key[start + 1..].rotate_right(1);
            }
        }
    }
}
