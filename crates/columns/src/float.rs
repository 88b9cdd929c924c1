//! Words that order as PostgreSQL's floats do, and give their very bits back.
//!
//! Minus infinity is the lowest word. The NaNs of either sign come after plus infinity, and the two
//! zeros are neighbours, so that the floats equal to any one have an interval of words.

use std::cmp::Ordering;

macro_rules! words {
    ($to:ident, $from:ident, $float:ty, $signed:ty, $negative_nans:expr) => {
        #[inline]
        pub fn $to(value: $float) -> i64 {
            let bits = value.to_bits() as $signed;
            let ordered = if bits < 0 { bits ^ <$signed>::MAX } else { bits };
            ordered.wrapping_sub($negative_nans).into()
        }

        #[inline]
        pub fn $from(word: i64) -> $float {
            let ordered = (word as $signed).wrapping_add($negative_nans);
            <$float>::from_bits(if ordered < 0 { ordered ^ <$signed>::MAX } else { ordered } as _)
        }
    };
}

words!(single_word, single, f32, i32, (1 << 23) - 1);
words!(double_word, double, f64, i64, (1 << 52) - 1);

/// All NaNs are equal, and above any number.
#[inline]
pub fn compare(a: f64, b: f64) -> Ordering {
    a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
}
