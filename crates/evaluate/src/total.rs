//! An exact sum of numerics of any size.

use brisk_columns::numeric::{self, BASE, Numeric};
use brisk_memory::BigVec;

#[derive(Clone, Default)]
pub struct Total {
    /// For each power of the base from `lowest` up, the sum of the digits that stand for it.
    sums: BigVec<i64>,
    lowest: i32,
    /// The largest of its terms' scales.
    pub scale: u16,
    /// How many terms were NaN, infinity, and minus infinity.
    pub specials: [u64; 3],
}

/// A finite numeric.
pub struct Digits {
    pub is_negative: bool,
    /// The power of the base that the first stands for.
    pub weight: i32,
    /// The highest first.
    pub digits: BigVec<i16>,
}

impl Total {
    /// The digits come lowest first.
    fn add_digits(&mut self, lowest: i32, digits: impl ExactSizeIterator<Item = i64>) {
        if self.sums.is_empty() {
            self.lowest = lowest;
        } else if lowest < self.lowest {
            let more = (std::mem::replace(&mut self.lowest, lowest) - lowest) as usize;
            self.sums.resize(self.sums.len() + more, 0);
            self.sums.rotate_right(more);
        }
        let start = (lowest - self.lowest) as usize;
        self.sums.resize(self.sums.len().max(start + digits.len()), 0);
        self.sums[start..].iter_mut().zip(digits).for_each(|(sum, digit)| *sum += digit);
    }

    pub(crate) fn add(&mut self, term: Numeric) {
        let term = match term {
            Numeric::Finite(term) => term,
            Numeric::Nan => return self.specials[0] += 1,
            Numeric::Infinity => return self.specials[1] += 1,
            Numeric::MinusInfinity => return self.specials[2] += 1,
        };
        self.scale = self.scale.max(term.scale);
        let (sign, digits) = (if term.is_negative { -1 } else { 1 }, term.digits().rev());
        self.add_digits(term.weight + 1 - digits.len() as i32, digits.map(|digit| sign * digit));
    }

    /// This leaves its own scale as it is.
    pub(crate) fn add_units(&mut self, mut units: i128, scale: u8) {
        let padding = scale.wrapping_neg() % 4;
        let count = (128 - units.unsigned_abs().leading_zeros()).div_ceil(13);
        let digits = (0..count).map(|_| {
            let rest = match i64::try_from(units) {
                Ok(small) => (small / BASE).into(),
                Err(_) => units / i128::from(BASE),
            };
            (std::mem::replace(&mut units, rest) - rest * i128::from(BASE)) as i64
                * numeric::power(padding)
        });
        self.add_digits(-i32::from((scale + padding) / 4), digits);
    }

    pub(crate) fn footprint(&self) -> usize {
        self.sums.footprint()
    }

    pub fn digits(&self) -> Digits {
        /// A sum of digits carries into at most so many more.
        const CARRIES: usize = 5;
        let with_sign = |sign: i64| {
            let mut carry = 0;
            let digits = BigVec::from_iter(self.sums.iter().chain(&[0; CARRIES]).map(|sum| {
                let whole = sign * sum + carry;
                carry = whole.div_euclid(BASE);
                whole.rem_euclid(BASE) as i16
            }));
            (carry == 0).then_some((sign < 0, digits))
        };
        let (is_negative, mut digits) =
            with_sign(1).or_else(|| with_sign(-1)).expect("one sign fits");
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        let weight = if digits.is_empty() { 0 } else { self.lowest + digits.len() as i32 - 1 };
        digits.reverse();
        while digits.pop_if(|digit| *digit == 0).is_some() {}
        Digits { is_negative, weight, digits }
    }
}
