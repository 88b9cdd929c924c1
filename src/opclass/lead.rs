//! The first word of a value as PostgreSQL stores it, for the types that are common enough for loops of their own.

use brisk_keys::Element;

use crate::pg::data::value::Value;

pub const SIGN: u64 = 1 << 63;

#[derive(Clone, Copy)]
pub enum Lead {
    Int4,
    Int8,
    Uuid,
}

impl Lead {
    pub fn of(element: Element) -> Option<Self> {
        match element {
            Element::Int32 | Element::Date => Some(Self::Int4),
            Element::Int64 | Element::Timestamp => Some(Self::Int8),
            Element::Raw(16) => Some(Self::Uuid),
            _ => None,
        }
    }

    /// A word that orders as the value at the start of these bytes does, except that uuids may tie.
    #[inline(always)]
    pub fn word(self, bytes: [u8; 8]) -> u64 {
        match self {
            Self::Int4 => u64::from_le_bytes(bytes) << 32 ^ SIGN,
            Self::Int8 => u64::from_le_bytes(bytes) ^ SIGN,
            Self::Uuid => u64::from_be_bytes(bytes),
        }
    }

    #[inline(always)]
    pub fn word_of(self, value: Value) -> u64 {
        self.word(match self {
            Self::Uuid => *value.fixed(16).first_chunk().expect("half of a uuid"),
            _ => value.word().to_le_bytes(),
        })
    }
}
