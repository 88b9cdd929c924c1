//! Distances for nearest-first scans, as integers that order the way the operator's results do.

use crate::encode::{self, Interval, read_float, read_signed, read_unsigned};
use crate::{Bytes, Element, Key};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Distance(pub u128);

impl Distance {
    /// To or from an infinite date, timestamp or interval.
    pub const INFINITE: Self = Self(u128::MAX - 1);
    pub const NULL: Self = Self(u128::MAX);

    /// One that another operator class has measured. NaN comes after all numbers.
    pub fn from_double(distance: Option<f64>) -> Self {
        distance.map_or(Self::NULL, |distance| {
            let mut bytes = Bytes::new();
            encode::float(&mut bytes, distance.to_bits(), 8);
            Self(read_unsigned(&bytes[..8]))
        })
    }

    /// The reverse of [`Self::from_double`].
    pub fn to_double(self) -> Option<f64> {
        (self != Self::NULL).then(|| f64::from_bits(read_float(&(self.0 as u64).to_be_bytes(), 8)))
    }
}

/// The two meanings that float distances have been given.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FloatRule {
    /// The absolute difference, so NaN from NaN and between equal infinities.
    Arithmetic,
    /// Equal values are at zero, and NaN is infinitely far from the rest.
    Ordinal,
}

/// Distances from one value.
pub struct Origin {
    element: Element,
    value: Bytes,
    rule: FloatRule,
}

impl Origin {
    pub fn new(element: Element, value: &[u8], rule: FloatRule) -> Self {
        Self { element, value: element.ordered(value).into(), rule }
    }

    /// The distance to a value, given by its ordered bytes.
    #[inline]
    pub fn to_value(&self, value: &[u8]) -> Distance {
        let (a, b) = (&self.value[..], value);
        let float = match self.element {
            Element::Float32 => {
                let read = |bytes| f32::from_bits(read_float(bytes, 4) as u32);
                f64::from(read(a) - read(b))
            }
            Element::Float64 => f64::from_bits(read_float(a, 8)) - f64::from_bits(read_float(b, 8)),
            _ if self.is_infinite(a) || self.is_infinite(b) => return Distance::INFINITE,
            _ => return Distance(read_unsigned(a).abs_diff(read_unsigned(b))),
        };
        let float = match self.rule {
            _ if !float.is_nan() => float.abs(),
            FloatRule::Arithmetic => f64::NAN.abs(),
            FloatRule::Ordinal if a == b => 0.0,
            FloatRule::Ordinal => f64::INFINITY,
        };
        Distance(float.to_bits().into())
    }

    /// The distance to a leaf's key, or at most the distance to any key below an inner one.
    #[inline]
    pub fn to_key(&self, key: Key, is_leaf: bool) -> Distance {
        let span = key.extent().span.expect("a scalar is never empty");
        if is_leaf || span.lo.value > &self.value[..] {
            self.to_value(span.lo.value)
        } else if span.hi.value < &self.value[..] {
            self.to_value(span.hi.value)
        } else {
            Distance(0)
        }
    }

    #[inline]
    fn is_infinite(&self, value: &[u8]) -> bool {
        let (min, max) = match self.element {
            Element::Date => (i32::MIN.into(), i32::MAX.into()),
            Element::Timestamp => (i64::MIN.into(), i64::MAX.into()),
            Element::Interval => (Interval::NEG_INFINITY.length(), Interval::INFINITY.length()),
            _ => return false,
        };
        [min, max].contains(&read_signed(value))
    }

    /// A double that orders as `distance` does, which is all that PostgreSQL's own scan asks.
    /// Integers are laid on the doubles one by one, so that no two become equal by rounding.
    pub fn as_double(&self, Distance(distance): Distance) -> f64 {
        const NEGATIVES: u128 = 0x7FE0 << 48;
        /// Past this, only intervals remain, and neighbouring ones share a double.
        const EXACT: u128 = NEGATIVES + (1 << 62);
        match distance {
            _ if matches!(self.element, Element::Float32 | Element::Float64) => {
                f64::from_bits(distance as u64)
            }
            ..NEGATIVES => -f64::from_bits((NEGATIVES - distance) as u64),
            NEGATIVES..EXACT => f64::from_bits((distance - NEGATIVES) as u64),
            _ if distance == Distance::INFINITE.0 => f64::INFINITY,
            _ => f64::from_bits((1 << 62) + ((distance - EXACT) >> 13) as u64),
        }
    }
}
