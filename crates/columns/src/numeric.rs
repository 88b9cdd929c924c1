//! PostgreSQL's `numeric` as tables store it, and the integers that stand for most of its values.

use std::cmp::Ordering;

/// The most digits after the point that an integer stands for.
pub const MOST_SCALE: u8 = 18;
/// Of each digit in the stored form.
pub const BASE: i64 = 10_000;

const SHORT: u16 = 0x8000;
const SHORT_NEGATIVE: u16 = 0x2000;
const LONG_NEGATIVE: u16 = 0x4000;
const NAN: u16 = 0xC000;
const INFINITY: u16 = 0xD000;
const MINUS_INFINITY: u16 = 0xF000;

/// Ten to a power of at most [`MOST_SCALE`].
#[inline(always)]
pub fn power(exponent: u8) -> i64 {
    const POWERS: [i64; MOST_SCALE as usize + 1] = {
        let (mut powers, mut at) = ([1; _], 1);
        while at < powers.len() {
            powers[at] = 10 * powers[at - 1];
            at += 1;
        }
        powers
    };
    POWERS[usize::from(exponent)]
}

/// What a varlena holds after its header, unless it is compressed or stored elsewhere.
#[inline(always)]
pub fn payload(image: &[u8]) -> Option<&[u8]> {
    match image {
        [1, ..] => None,
        [first, rest @ ..] if first & 1 == 1 => Some(rest),
        [first, _, _, _, rest @ ..] if first & 3 == 0 => Some(rest),
        _ => None,
    }
}

/// `units` divided by ten to the power of `scale`, and shown with that many digits after the point.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decimal {
    pub units: i64,
    pub scale: u8,
}

/// Holds the image of any [`Decimal`].
pub type Room = [u8; 16];

impl Decimal {
    #[inline]
    pub fn of_image(image: &[u8]) -> Option<Self> {
        match Numeric::read(payload(image)?) {
            Numeric::Finite(number) => number.decimal(),
            _ => None,
        }
    }

    /// The value as a table would store it, with a header of one byte.
    #[inline]
    pub fn image(self, room: &mut Room) -> &[u8] {
        let padding = self.scale.wrapping_neg() % 4;
        let (mut rest, mut start, mut end) = (self.units.unsigned_abs(), room.len(), room.len());
        let mut weight = -i32::from((self.scale + padding) / 4) - 1;
        let mut put = |digit: u64| {
            (start, weight) = (start - 2, weight + 1);
            room[start..start + 2].copy_from_slice(&(digit as u16).to_ne_bytes());
            if digit == 0 && end == start + 2 {
                end = start;
            }
        };
        let mut split = |divisor: u64, factor: u64| {
            put(rest % divisor * factor);
            rest /= divisor;
            rest > 0
        };
        let mut has_more = match padding {
            0 => split(10_000, 1),
            1 => split(1000, 10),
            2 => split(100, 100),
            _ => split(10, 1000),
        };
        while has_more {
            has_more = split(10_000, 1);
        }
        let sign = if self.units < 0 { SHORT_NEGATIVE } else { 0 };
        let weight = if self.units == 0 { 0 } else { weight as u16 & 0x7F };
        let header = SHORT | sign | u16::from(self.scale) << 7 | weight;
        room[start - 2..start].copy_from_slice(&header.to_ne_bytes());
        room[start - 3] = ((end - start + 3) as u8) << 1 | 1;
        &room[start - 3..end]
    }
}

/// In their order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Numeric<'a> {
    MinusInfinity,
    Finite(Finite<'a>),
    Infinity,
    Nan,
}

/// Neither its first digit nor its last is zero. Two are equal if only their scales differ.
#[derive(Clone, Copy)]
pub struct Finite<'a> {
    pub is_negative: bool,
    /// The power of [`BASE`] that the first digit stands for.
    pub weight: i32,
    pub scale: u16,
    digits: &'a [[u8; 2]],
}

impl<'a> Numeric<'a> {
    #[inline]
    pub fn read(payload: &'a [u8]) -> Self {
        let (&header, rest) = payload.as_chunks().0.split_first().expect("a numeric has a header");
        let (is_negative, weight, scale, digits) = match u16::from_ne_bytes(header) {
            INFINITY => return Self::Infinity,
            MINUS_INFINITY => return Self::MinusInfinity,
            NAN.. => return Self::Nan,
            header @ SHORT.. => {
                (header & SHORT_NEGATIVE != 0, (header << 9) as i16 >> 9, header >> 7 & 0x3F, rest)
            }
            header => {
                let weight = i16::from_ne_bytes(rest[0]);
                (header & LONG_NEGATIVE != 0, weight, header & !LONG_NEGATIVE, &rest[1..])
            }
        };
        Self::Finite(Finite { is_negative, weight: weight.into(), scale, digits })
    }
}

impl Finite<'_> {
    /// The highest first.
    #[inline]
    pub fn digits(self) -> impl ExactSizeIterator<Item = i64> + DoubleEndedIterator {
        self.digits.iter().map(|&digit| i16::from_ne_bytes(digit).into())
    }

    #[inline]
    pub fn decimal(self) -> Option<Decimal> {
        let scale = u8::try_from(self.scale).ok().filter(|&scale| scale <= MOST_SCALE)?;
        let units =
            self.digits().try_fold(0_i64, |all, it| all.checked_mul(BASE)?.checked_add(it))?;
        // The last digit may have up to three zeros past the scale.
        let units = match 4 * (self.weight + 1 - self.digits.len() as i32) + i32::from(scale) {
            _ if units == 0 => 0,
            -3 => units / 1000,
            -2 => units / 100,
            -1 => units / 10,
            exponent @ 0..=18 => units.checked_mul(power(exponent as u8))?,
            _ => return None,
        };
        Some(Decimal { units: if self.is_negative { -units } else { units }, scale })
    }
}

impl Ord for Finite<'_> {
    fn cmp(&self, other: &Self) -> Ordering {
        let sign =
            |it: &Self| i8::from(!it.digits.is_empty()) * if it.is_negative { -1 } else { 1 };
        let size = self.weight.cmp(&other.weight).then_with(|| self.digits().cmp(other.digits()));
        sign(self).cmp(&sign(other)).then(match sign(self) {
            0 => Ordering::Equal,
            1 => size,
            _ => size.reverse(),
        })
    }
}

impl PartialOrd for Finite<'_> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Finite<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Finite<'_> {}
