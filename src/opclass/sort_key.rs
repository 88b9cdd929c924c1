//! Bytes that order as a comparator of PostgreSQL's does.

use brisk_keys::{Bytes, Element};
use pgrx::pg_sys as sys;

use super::elements;
use super::types::SCALARS;
use crate::pg::Oid;
use crate::pg::order::Collation;
use crate::pg::value::{Storage, Value};

pub struct SortColumn {
    element: Element,
    storage: Storage,
    /// That of text, unless it orders by bytes.
    collation: Option<Collation>,
    is_deterministic: bool,
}

impl SortColumn {
    /// `None` unless we know the comparator. The type alone does not say enough.
    pub fn new(comparator: Oid, collation: Oid) -> Option<Self> {
        let (element, collation) = match comparator.to_u32() {
            sys::F_BTTEXT_PATTERN_CMP | sys::F_GIN_CMP_TSLEXEME | sys::F_GIN_COMPARE_JSONB => {
                (Element::Text, None)
            }
            sys::F_BTBPCHAR_PATTERN_CMP => (Element::PaddedText, None),
            comparator => {
                let element =
                    SCALARS.iter().find(|scalar| scalar.comparator == comparator)?.element;
                let is_text = matches!(element, Element::Text | Element::PaddedText);
                (
                    element,
                    Some(Collation(collation))
                        .filter(|collation| is_text && !collation.is_bytewise()),
                )
            }
        };
        let is_deterministic = collation.is_none_or(Collation::is_deterministic);
        Some(Self { element, storage: elements::storage(element), collation, is_deterministic })
    }

    /// False for a collation or an enum, whose order is only approached: text sorts by its bytes
    /// with ASCII case folded, and labels by their OIDs.
    pub fn is_exact(&self) -> bool {
        self.collation.is_none() && self.element != Element::Enum
    }

    /// Whether two equal values always have the same bytes.
    pub fn equal_means_identical(&self) -> bool {
        self.is_deterministic && !self.element.has_trailer()
    }

    /// No value's bytes are a prefix of another's, so a column may follow, or they may be inverted.
    /// May allocate in the current memory context.
    #[inline(always)]
    pub fn write(&self, value: Value, key: &mut Bytes) {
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
            _ => self.write_escaped(value, key),
        }
        key.push(0);
        if self.collation.is_some() {
            key[start..].make_ascii_lowercase();
        }
    }

    /// A zero byte becomes 0, 1, so that 0, 0 can end the value.
    fn write_escaped(&self, value: Value, key: &mut Bytes) {
        let mut element = Bytes::new();
        elements::write(self.element, self.storage, value, &mut element);
        for part in self.element.ordered(&element).split_inclusive(|&byte| byte == 0) {
            key.extend_from_slice(part);
            key.extend((part.last() == Some(&0)).then_some(1));
        }
        key.push(0);
    }
}
