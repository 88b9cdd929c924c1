//! Comparisons, of two lanes or of a lane with one value.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use brisk_columns::numeric::power;
use brisk_columns::{Interval, float};

use crate::kernels::{self, merged};
use crate::{DAY, Doubt, Item, Lane, Truth};

/// The values whose order against another lies from `low` to `high`, or else all others.
#[derive(Clone, Copy, Debug)]
pub struct Orders {
    pub low: Ordering,
    pub high: Ordering,
    pub is_negated: bool,
}

impl Orders {
    /// The same test, with its operands swapped.
    pub fn mirrored(self) -> Self {
        Self { low: self.high.reverse(), high: self.low.reverse(), ..self }
    }

    #[inline(always)]
    fn accepts(self, order: Ordering) -> bool {
        (self.low <= order && order <= self.high) != self.is_negated
    }
}

/// What the words on the left of a comparison stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Domain {
    /// Those on both sides are in their values' order.
    Words,
    Numeric,
    /// The right side is a double.
    Single,
    Double,
    /// A date, against one timestamp.
    Date,
}

/// The first word of a float type that passes a test which all later ones do. One past the last if none does.
fn first_float(is_single: bool, passes: impl Fn(f64) -> bool) -> i128 {
    let bits = if is_single { 31 } else { 63 };
    let value = |word| if is_single { float::single(word).into() } else { float::double(word) };
    let (mut low, mut high) = (-1_i128 << bits, 1_i128 << bits);
    while low < high {
        let middle = (low + high) >> 1;
        (low, high) = if passes(value(middle as i64)) { (low, middle) } else { (middle + 1, high) };
    }
    low
}

impl Domain {
    /// The words of this scale that pass against an operand.
    pub(crate) fn interval(self, orders: Orders, operand: Item, scale: u8) -> Option<Interval> {
        let quotient = |dividend: i128, divisor: i64| {
            let divisor = i128::from(divisor);
            [(dividend - 1).div_euclid(divisor) + 1, dividend.div_euclid(divisor) + 1]
        };
        // The first word that is not below the operand, and the first that is above it.
        let [equal, above] = match (self, operand) {
            (Self::Words, Item::Word(word)) => quotient(word.into(), 1),
            (Self::Numeric, Item::Decimal(it)) => {
                quotient(i128::from(it.units) * i128::from(power(scale)), power(it.scale))
            }
            (Self::Single | Self::Double, Item::Word(word)) => [Equal, Greater].map(|order| {
                let passes = |value| float::compare(value, float::double(word)) >= order;
                first_float(self == Self::Single, passes)
            }),
            // The infinities of both types are their extreme words.
            (Self::Date, Item::Word(word @ (i64::MIN | i64::MAX))) => {
                quotient((word >> 32).into(), 1)
            }
            (Self::Date, Item::Word(word)) => quotient(word.into(), DAY),
            _ => return None,
        };
        let starts = [i128::MIN, equal, above, i128::MAX];
        let start = |order: Ordering| starts[(order as i8 + 1) as usize];
        let high = match orders.high {
            Less => start(Equal) - 1,
            Equal => start(Greater) - 1,
            Greater => starts[3],
        };
        Some(Interval { low: start(orders.low), high, is_inside: !orders.is_negated })
    }

    pub(crate) fn compare(self, orders: Orders, [mut a, mut b]: [Lane; 2]) -> Result<Truth, Doubt> {
        let mut passes = vec![0; a.rows()];
        if self == Self::Numeric {
            a.align(&mut b)?;
        }
        let [less, equal, greater] = [Less, Equal, Greater].map(|order| orders.accepts(order));
        match self {
            Self::Words | Self::Numeric => {
                let test = |a, b| less & (a < b) | equal & (a == b) | greater & (a > b);
                kernels::select_pairs(&a.words, &b.words, test, &mut passes);
            }
            Self::Double => {
                let test =
                    |a, b| orders.accepts(float::compare(float::double(a), float::double(b)));
                kernels::select_pairs(&a.words, &b.words, test, &mut passes);
            }
            Self::Single | Self::Date => return Err(Doubt),
        }
        Ok(Truth::new(passes, &merged(a.presence(), b.presence(), |a, b| a & b)))
    }
}

impl Lane<'_> {
    pub(crate) fn within(&self, Interval { low, high, is_inside }: Interval) -> Truth {
        let (low, high) = (low.max(self.bounds[0].into()), high.min(self.bounds[1].into()));
        let mut passes = vec![0; self.rows()];
        if low <= high {
            let (low, span) = (low as i64, (high - low) as u64);
            kernels::select(&self.words, |word| word.wrapping_sub(low) as u64 <= span, &mut passes);
        }
        let truth = Truth::new(passes, self.presence());
        if is_inside { truth } else { truth.negated() }
    }
}
