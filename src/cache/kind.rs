//! How the values of each type go into a vector, and come out again.

use brisk_columns::float;
use brisk_evaluate::Item;
use pgrx::pg_sys as sys;

use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::data::order::is_enum;
use crate::pg::data::value::{Storage, Value};
use crate::pg::plan::expr::Expr;
use crate::pg::relation::table::Attribute;

/// In bytes, of a type whose values all have one length.
const WIDEST_TYPE: usize = 127;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Boolean,
    /// Signed, of so many bits. Dates, times and money are such.
    Integer(u32),
    /// An OID, or the label of an enum.
    Label,
    Single,
    Double,
    /// Another type that is passed by value.
    Word,
    /// Words where that can be, or else images.
    Numeric,
    /// Goes through a dictionary.
    Image(Storage),
}

impl Kind {
    /// `None` for a type of which nothing is known but how it is passed.
    pub fn of_known(base_type: Oid) -> Option<Self> {
        Some(match base_type {
            sys::BOOLOID => Self::Boolean,
            sys::INT2OID => Self::Integer(16),
            sys::INT4OID | sys::DATEOID => Self::Integer(32),
            sys::INT8OID
            | sys::MONEYOID
            | sys::TIMEOID
            | sys::TIMESTAMPOID
            | sys::TIMESTAMPTZOID => Self::Integer(64),
            sys::FLOAT4OID => Self::Single,
            sys::FLOAT8OID => Self::Double,
            sys::NUMERICOID => Self::Numeric,
            sys::TEXTOID | sys::VARCHAROID | sys::BPCHAROID => Self::Image(Storage::Varlena),
            sys::UUIDOID => Self::Image(Storage::Fixed(16)),
            _ if base_type == sys::OIDOID || is_enum(base_type) => Self::Label,
            _ => return None,
        })
    }

    fn by_storage(storage: Storage) -> Self {
        if storage == Storage::Word { Self::Word } else { Self::Image(storage) }
    }

    /// `None` if the column cannot be cached.
    pub fn of(column: &Attribute) -> Option<Self> {
        let is_fixed = matches!(column.storage, Storage::Word | Storage::Fixed(..=WIDEST_TYPE));
        let kind = Self::of_known(column.base_type);
        kind.or(is_fixed.then(|| Self::by_storage(column.storage))).filter(|_| !column.is_virtual)
    }

    pub fn of_result(expr: Expr) -> Self {
        Self::of_known(expr.base_type()).unwrap_or_else(|| Self::by_storage(expr.storage()))
    }

    #[inline(always)]
    pub fn storage(self) -> Storage {
        match self {
            Self::Numeric => Storage::Varlena,
            Self::Image(storage) => storage,
            _ => Storage::Word,
        }
    }

    /// The word for a datum. A function may leave anything in the bits that its type does not use: `hashtext()`
    /// does not extend its sign.
    #[inline(always)]
    pub fn word(self, datum: u64) -> i64 {
        match self {
            Self::Boolean => (datum != 0).into(),
            Self::Integer(bits) => (datum << (64 - bits)) as i64 >> (64 - bits),
            Self::Label => (datum as u32).into(),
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

    /// Lends out a value as a word, or as an image that is not toasted.
    #[inline]
    pub fn with_item<T>(self, value: Option<Value>, read: impl FnOnce(Item) -> T) -> T {
        match value {
            None => read(Item::Null),
            Some(Value::Word(datum)) => read(Item::Word(self.word(datum))),
            Some(value) => value.with_plain(|image| read(image.map_or(Item::Null, Item::Image))),
        }
    }

    /// The reverse.
    pub fn value_in<'m>(self, memory: Memory<'m>, item: Item) -> Option<Value<'m>> {
        let copy = |image: &[u8]| Value::stored_in(memory.join(&[image]), self.storage());
        Some(match item {
            Item::Null => return None,
            Item::Word(word) => self.value(word),
            Item::Decimal(decimal) => copy(decimal.image(&mut [0; _])),
            Item::Image(image) => copy(image),
            Item::Payload(payload) => Value::from_varlena(memory, payload),
        })
    }
}
