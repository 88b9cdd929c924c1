//! How the values of each type go into a vector, and come out again.

use brisk_columns::{Vector, float};
use pgrx::pg_sys as sys;

use crate::pg::Oid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::relation::table::Attribute;

/// A block with a longer value stays in the heap. Up to here, its header is one byte.
pub const LONGEST_VALUE: usize = 127;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// `int2` or `int4`, whose sum is an `int8`.
    SmallInteger,
    BigInteger,
    Money,
    /// Another type that orders as its datum does.
    Ordered,
    Single,
    Double,
    /// Another type that is passed by value.
    Word,
    /// Goes through a dictionary.
    Image(Storage),
}

/// A computed datum, as it would be read from a table. A function may leave anything in the bits
/// that its type does not use: `hashtext()` does not extend its sign.
pub fn as_stored(base_type: Oid, datum: u64) -> u64 {
    match base_type {
        sys::BOOLOID => (datum != 0).into(),
        sys::INT2OID => datum as i16 as u64,
        sys::INT4OID | sys::DATEOID => datum as i32 as u64,
        _ => datum,
    }
}

impl Kind {
    /// For the types whose words are in their order.
    pub fn of_ordered(base_type: Oid) -> Option<Self> {
        Some(match base_type {
            sys::INT2OID | sys::INT4OID => Self::SmallInteger,
            sys::INT8OID => Self::BigInteger,
            sys::MONEYOID => Self::Money,
            sys::BOOLOID
            | sys::DATEOID
            | sys::TIMEOID
            | sys::TIMESTAMPOID
            | sys::TIMESTAMPTZOID => Self::Ordered,
            sys::FLOAT4OID => Self::Single,
            sys::FLOAT8OID => Self::Double,
            _ => return None,
        })
    }

    /// `None` if the column cannot be cached.
    pub fn of(column: &Attribute) -> Option<Self> {
        let is_short = [sys::TEXTOID, sys::VARCHAROID, sys::BPCHAROID, sys::NUMERICOID]
            .contains(&column.base_type);
        match column.storage {
            _ if column.is_virtual => None,
            Storage::CString => None,
            Storage::Word => Some(Self::of_ordered(column.base_type).unwrap_or(Self::Word)),
            Storage::Fixed(length) if length > LONGEST_VALUE => None,
            Storage::Varlena if !is_short => None,
            storage => Some(Self::Image(storage)),
        }
    }

    pub fn is_integer(self) -> bool {
        matches!(self, Self::SmallInteger | Self::BigInteger)
    }

    /// Whether its words are its datums.
    pub fn is_plain(self) -> bool {
        !self.is_float() && !matches!(self, Self::Image(_))
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Single | Self::Double)
    }

    /// The word for a datum. That of an image in the heap means nothing.
    #[inline(always)]
    pub fn word(self, datum: u64) -> i64 {
        match self {
            Self::Single => float::single_word(f32::from_bits(datum as u32)),
            Self::Double => float::double_word(f64::from_bits(datum)),
            _ => datum as i64,
        }
    }

    #[inline(always)]
    pub fn value(self, word: i64) -> Value<'static> {
        Value::Word(match self {
            Self::Single => float::single(word).to_bits() as i32 as u64,
            Self::Double => float::double(word).to_bits(),
            _ => word as u64,
        })
    }

    /// The number that a float's word stands for.
    #[inline(always)]
    pub fn float(self, word: i64) -> f64 {
        if self == Self::Single { float::single(word).into() } else { float::double(word) }
    }

    /// The value that a word of a chunk's vector stands for.
    #[inline(always)]
    pub fn value_in(self, vector: &Vector, word: i64) -> Value<'_> {
        match self {
            Self::Image(storage) => Value::stored_in(vector.image(word as usize), storage),
            _ => self.value(word),
        }
    }
}
