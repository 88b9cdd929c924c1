//! Sort keys: bytes that order as a B-tree's entries do.

use brisk_keys::{Bytes, Element};

use crate::opclass::{self, elements};
use crate::pg::btree::ColumnOrder;
use crate::pg::order::Collation;
use crate::pg::relation::Index;
use crate::pg::value::{Row, Storage, Value};

struct Column {
    element: Element,
    storage: Storage,
    /// Text in a linguistic collation.
    is_collated: bool,
    is_descending: bool,
    has_nulls_first: bool,
}

/// The order of a collation or an enum is only approached: text sorts by its bytes with ASCII case
/// folded, and labels by their OIDs. That brings neighbours together, which is all that a batch
/// needs, and costs far less than the comparisons that it saves.
pub struct Order {
    columns: Vec<Column>,
    element: Bytes,
    key: Bytes,
}

impl Order {
    /// `None` unless we know each column's comparator. The type alone does not say enough.
    pub fn new(index: &Index) -> Option<Self> {
        let column = |number| {
            let ColumnOrder { comparator, collation, is_descending, has_nulls_first } =
                ColumnOrder::new(index, number);
            let (element, is_bytewise) = opclass::element_ordered_by(comparator)?;
            let is_collated = !is_bytewise
                && matches!(element, Element::Text | Element::PaddedText)
                && !Collation(collation).is_bytewise();
            let storage = elements::storage(element);
            Some(Column { element, storage, is_collated, is_descending, has_nulls_first })
        };
        let columns = (0..index.key_columns()).map(column).collect::<Option<_>>()?;
        Some(Self { columns, element: Bytes::new(), key: Bytes::new() })
    }

    /// May allocate in the current memory context.
    #[inline(always)]
    pub fn key(&mut self, row: Row) -> &[u8] {
        let Self { columns, element, key } = self;
        key.clear();
        for (number, column) in columns.iter().enumerate() {
            let Some(value) = row.get(number) else {
                key.push(if column.has_nulls_first { 0 } else { 2 });
                continue;
            };
            key.push(1);
            let start = key.len();
            column.write(value, element, key);
            if column.is_descending {
                key[start..].iter_mut().for_each(|byte| *byte = !*byte);
            }
        }
        key
    }
}

impl Column {
    /// No value's bytes are a prefix of another's, so a column may follow, or they may be inverted.
    #[inline(always)]
    fn write(&self, value: Value, element: &mut Bytes, key: &mut Bytes) {
        let start = key.len();
        if let Some(width) = self.element.width() {
            elements::write(self.element, self.storage, value, key);
            return key.truncate(start + width);
        }
        match self.element {
            // Text has no zero byte.
            Element::Text => key.extend_from_slice(value.varlena()),
            Element::PaddedText => {
                let text = value.varlena();
                let length = text.iter().rposition(|&byte| byte != b' ').map_or(0, |last| last + 1);
                key.extend_from_slice(&text[..length]);
            }
            _ => {
                element.clear();
                elements::write(self.element, self.storage, value, element);
                for part in self.element.ordered(element).split_inclusive(|&byte| byte == 0) {
                    key.extend_from_slice(part);
                    key.extend((part.last() == Some(&0)).then_some(1));
                }
                key.push(0);
            }
        }
        key.push(0);
        if self.is_collated {
            key[start..].make_ascii_lowercase();
        }
    }
}
