//! Bytes that order as a comparator of PostgreSQL's does.
//!
//! Most are exact. Those of collated text are a guess. Those of text and of enums are learnt as
//! values are met, so they compare only with others that were written since the last
//! [`SortColumn::learn`] that returned true, and never with those of another process.

mod labels;
mod quick;
mod scalar;
mod text;

use std::cmp::Ordering;

use brisk_keys::{Bytes, Element, encode};
use pgrx::pg_sys as sys;

use self::labels::Labels;
use self::text::without_padding;
use super::types::SCALARS;
use crate::pg::Oid;
use crate::pg::data::memory::with_temporary_memory;
use crate::pg::data::order::{self, Collation, TextComparator};
use crate::pg::data::range::{self, Bounds, RangeType};
use crate::pg::data::value::Value;

pub use self::quick::QuickOrder;
pub use self::text::Text;

pub struct SortColumn(Kind);

enum Kind {
    /// Each of this many bytes.
    Signed(u8),
    Unsigned(u8),
    Scalar(Element),
    Text(Text),
    PaddedText(Text),
    Name(Text),
    Label(Box<Labels>),
    Range(RangeType, Box<SortColumn>),
    Multirange(RangeType, Box<SortColumn>),
    Array(Box<SortColumn>),
}

/// How a value of fixed length becomes its bytes, if that is simple.
#[derive(Clone, Copy)]
pub enum Plainness {
    /// Most significant first, with the sign inverted.
    Signed,
    /// As they are.
    Bytes,
    /// By [`SortColumn::rank`].
    Label,
}

impl SortColumn {
    /// `None` unless we know the comparator. The type alone does not say enough.
    pub fn new(comparator: Oid, collation: Oid) -> Option<Self> {
        let text = || Text::new(Collation(collation));
        Some(Self(match comparator.to_u32() {
            sys::F_BTTEXT_PATTERN_CMP | sys::F_GIN_CMP_TSLEXEME | sys::F_GIN_COMPARE_JSONB => {
                Kind::Text(Text::BYTEWISE)
            }
            sys::F_BTBPCHAR_PATTERN_CMP => Kind::PaddedText(Text::BYTEWISE),
            sys::F_BTNAMECMP => Kind::Name(text()),
            sys::F_BTCHARCMP => Kind::Unsigned(1),
            sys::F_XID8CMP | sys::F_PG_LSN_CMP => Kind::Unsigned(8),
            known => match SCALARS.iter().find(|it| it.comparator == known).map(|it| it.element) {
                Some(Element::Int16) => Kind::Signed(2),
                Some(Element::Int32 | Element::Date) => Kind::Signed(4),
                Some(Element::Int64 | Element::Timestamp) => Kind::Signed(8),
                Some(Element::Text) => Kind::Text(text()),
                Some(Element::PaddedText) => Kind::PaddedText(text()),
                Some(Element::Enum) => Kind::Label(Box::default()),
                Some(element) => Kind::Scalar(element),
                None if known < sys::FirstNormalObjectId => return None,
                None => {
                    let citext = TextComparator::of_citext(comparator)?;
                    Kind::Text(Text::compared_by(citext, Collation(collation)))
                }
            },
        }))
    }

    /// The same for values of a known type, which may then be ranges or arrays of what we know.
    pub fn of_type(comparator: Oid, collation: Oid, value_type: Oid) -> Option<Self> {
        let bounds = |range: RangeType| {
            let bound = Self::of_type(range.comparator(), range.collation(), range.bound_type());
            Some((range, Box::new(bound.filter(Self::is_complete)?)))
        };
        Some(Self(match comparator.to_u32() {
            sys::F_RANGE_CMP => {
                let (range, bound) = bounds(RangeType::of_range(value_type))?;
                Kind::Range(range, bound)
            }
            sys::F_MULTIRANGE_CMP => {
                let (range, bound) = bounds(RangeType::of_multirange(value_type))?;
                Kind::Multirange(range, bound)
            }
            sys::F_BTARRAYCMP => {
                let (element_type, comparator) = order::array_elements(value_type)?;
                let element = Self::of_type(comparator, collation, element_type);
                Kind::Array(Box::new(element.filter(Self::is_complete)?))
            }
            _ => return Self::new(comparator, collation),
        }))
    }

    /// What the values are made of.
    #[inline(always)]
    fn innermost(&self) -> &Kind {
        let mut kind = &self.0;
        while let Kind::Range(_, part) | Kind::Multirange(_, part) | Kind::Array(part) = kind {
            kind = &part.0;
        }
        kind
    }

    #[inline(always)]
    fn text(&self) -> Option<&Text> {
        match self.innermost() {
            Kind::Text(text) | Kind::PaddedText(text) | Kind::Name(text) => Some(text),
            _ => None,
        }
    }

    pub fn is_guess(&self) -> bool {
        self.text().is_some_and(Text::is_guess)
    }

    /// Whether another column's bytes may follow. Arrays with the same elements may differ in shape.
    #[inline(always)]
    pub fn is_complete(&self) -> bool {
        !matches!(self.0, Kind::Array(_))
    }

    /// Whether two equal values always have the same bytes.
    #[inline]
    pub fn equal_means_identical(&self) -> bool {
        match &self.0 {
            Kind::Signed(_) | Kind::Unsigned(_) | Kind::Label(_) => true,
            Kind::Scalar(element) => !element.has_trailer(),
            Kind::Text(text) | Kind::Name(text) => text.is_deterministic(),
            _ => false,
        }
    }

    pub fn plainness(&self) -> Option<Plainness> {
        match self.0 {
            Kind::Signed(_) => Some(Plainness::Signed),
            Kind::Scalar(Element::Raw(_) | Element::Bool) => Some(Plainness::Bytes),
            Kind::Label(_) => Some(Plainness::Label),
            _ => None,
        }
    }

    /// The bytes of an enum's label, as the high ones of a word, and how many they are.
    #[inline]
    pub fn rank(&self, label: u32) -> Option<(u64, usize)> {
        let Kind::Label(labels) = &self.0 else { return None };
        labels.rank(label)
    }

    /// Whether this is text that ICU compares slowly.
    pub fn is_dear(&self, value: Value) -> bool {
        let (Kind::Text(text) | Kind::PaddedText(text)) = &self.0 else { return false };
        value.with_varlena(|bytes| text.is_dear(bytes))
    }

    pub fn ever_learns(&self) -> bool {
        self.is_guess() || matches!(self.innermost(), Kind::Label(_))
    }

    /// See [`brisk_sort::Order::learn`].
    #[inline]
    pub fn learn(&self, values: usize) -> bool {
        match self.innermost() {
            Kind::Label(labels) => labels.learn(),
            _ => self.text().is_some_and(|text| text.learn(values)),
        }
    }

    /// Comes between sorts, and frees what would otherwise add up over a statement's indexes.
    pub fn trim(&self) {
        self.text().into_iter().for_each(Text::trim);
    }

    /// The order of two values, if that takes no call.
    #[inline(always)]
    pub fn compare_in_place(&self, a: Value, b: Value) -> Option<Ordering> {
        let Kind::Signed(width) = self.0 else { return None };
        let [a, b] = [a, b].map(|value| (value.word() << (64 - 8 * width)) as i64);
        Some(a.cmp(&b))
    }

    /// Appends at least one byte. No value's bytes are a prefix of another's, so they may be
    /// inverted. It may stop once the key has `limit` bytes.
    #[inline(always)]
    pub fn write(&self, value: Value, limit: usize, key: &mut Bytes) {
        match &self.0 {
            &Kind::Signed(width) => encode::signed(key, value.word() as i64, width.into()),
            Kind::Scalar(Element::Raw(16)) => key.extend_from_slice(value.fixed(16)),
            _ => self.write_other(value, limit, key),
        }
    }

    fn write_other(&self, value: Value, limit: usize, key: &mut Bytes) {
        match &self.0 {
            Kind::Signed(_) => self.write(value, limit, key),
            &Kind::Unsigned(width) => encode::unsigned(key, value.word(), width.into()),
            &Kind::Scalar(element) => scalar::write(element, value, limit, key),
            Kind::Text(text) => value.with_varlena(|bytes| text.write(bytes, limit, key)),
            Kind::PaddedText(text) => {
                value.with_varlena(|bytes| text.write(without_padding(bytes), limit, key));
            }
            Kind::Name(text) => text.write(value.c_string().to_bytes(), limit, key),
            Kind::Label(labels) => labels.write(value.word() as u32, key),
            Kind::Range(range_type, bound) => {
                let mut write = |bounds: Option<Bounds>| bound.write_bounds(bounds, limit, key);
                match bound.0 {
                    Kind::Signed(4) => write(range::read_plain::<4>(value)),
                    Kind::Signed(8) => write(range::read_plain::<8>(value)),
                    _ => {
                        with_temporary_memory(|memory| write(range_type.read_range(value, memory)))
                    }
                }
            }
            Kind::Multirange(range_type, bound) => with_temporary_memory(|memory| {
                for bounds in range_type.open_multirange(value, memory).parts() {
                    if key.len() < limit {
                        bound.write_bounds(Some(bounds), limit, key);
                    }
                }
                bound.write_bounds(None, limit, key);
            }),
            Kind::Array(element) => with_temporary_memory(|memory| {
                for value in value.all_elements(memory) {
                    if key.len() < limit {
                        key.push(if value.is_some() { 2 } else { 3 });
                        value.into_iter().for_each(|value| element.write(value, limit, key));
                    }
                }
                key.push(1);
            }),
        }
    }

    /// Writes a range over this column's values. The empty one comes first.
    fn write_bounds(&self, bounds: Option<Bounds>, limit: usize, key: &mut Bytes) {
        let Some([lower, upper]) = bounds else { return key.push(1) };
        for (bound, infinity, is_later) in
            [(lower, 2, !lower.inclusive), (upper, 4, upper.inclusive)]
        {
            key.push(if bound.value.is_some() { 3 } else { infinity });
            if let Some(value) = bound.value {
                self.write(value, limit, key);
                key.push(is_later.into());
            }
        }
    }
}
