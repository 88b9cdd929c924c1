//! Arithmetic and casts. Only an *active* row, which SQL would compute, can be in doubt.

use brisk_columns::float;
use brisk_columns::numeric::{self, MOST_SCALE};

use crate::kernels::{self, merged};
use crate::{Doubt, Form, Lane};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

/// The type of a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// Of so many bits.
    Integer(u32),
    /// These are neither divided, nor have a remainder.
    Numeric,
    /// These have no remainder.
    Single,
    Double,
}

#[derive(Clone, Copy, Debug)]
pub enum Cast {
    /// Multiplies the words from `low` to `high`, and doubts all others.
    Integer {
        low: i64,
        high: i64,
        factor: i64,
    },
    IntegerToNumeric,
    IntegerToDouble,
    SingleToDouble,
    NumericToDouble,
}

/// Gives each row that is active and not NULL its result, and all others zero.
#[inline(always)]
fn each_row<'a>(
    mut lane: Lane<'a>,
    active: &[u8],
    result: impl Fn(usize, i64) -> Option<i64>,
) -> Result<Lane<'a>, Doubt> {
    let (counts, mut is_sure) = (merged(lane.presence(), active, |a, b| a & b), true);
    for (row, (word, counts)) in lane.words.iter_mut().zip(counts).enumerate() {
        let result = if counts == 0 { Some(0) } else { result(row, *word) };
        is_sure &= result.is_some();
        *word = result.unwrap_or(0);
    }
    is_sure.then(|| Lane::new(lane.words, lane.present, lane.form)).ok_or(Doubt)
}

fn integers<'a>(
    (operation, bits): (Operation, u32),
    mut lane: Lane<'a>,
    other: &Lane,
    active: &[u8],
) -> Result<Lane<'a>, Doubt> {
    let range = i64::MIN >> (64 - bits)..=i64::MAX >> (64 - bits);
    let exact = |a: i64, b| {
        let result = match operation {
            Operation::Add => a.checked_add(b),
            Operation::Subtract => a.checked_sub(b),
            Operation::Multiply => a.checked_mul(b),
            Operation::Divide => a.checked_div(b),
            Operation::Remainder => a.checked_rem(b),
        };
        result.filter(|result| range.contains(result))
    };
    // If the operands' bounds give results that fit, then so do all rows.
    let corners = lane.bounds.map(|a| other.bounds.map(|b| exact(a, b)));
    let (words, others) = (&mut lane.words, &other.words);
    match (operation, corners) {
        (
            Operation::Add | Operation::Subtract | Operation::Multiply,
            [[Some(a), Some(b)], [Some(c), Some(d)]],
        ) => {
            match operation {
                Operation::Add => kernels::combine(words, others, i64::wrapping_add),
                Operation::Subtract => kernels::combine(words, others, i64::wrapping_sub),
                _ => kernels::combine(words, others, i64::wrapping_mul),
            }
            lane.bounds = [a.min(b).min(c).min(d), a.max(b).max(c).max(d)];
            Ok(lane)
        }
        _ => each_row(lane, active, |row, word| exact(word, others[row])),
    }
}

fn numerics<'a>(
    operation: Operation,
    mut lane: Lane<'a>,
    mut other: Lane<'a>,
    active: &[u8],
) -> Result<Lane<'a>, Doubt> {
    let is_product = operation == Operation::Multiply;
    let scale = match is_product {
        true => lane.make_decimals()? + other.make_decimals()?,
        false => lane.align(&mut other)?,
    };
    (scale <= MOST_SCALE).then_some(()).ok_or(Doubt)?;
    let is_mixed =
        |it: &Lane| matches!(&it.form, Form::Decimals { shown, .. } if !shown.is_empty());
    let shown = match is_mixed(&lane) || is_mixed(&other) {
        true => {
            merged(&lane.shown(), &other.shown(), |a, b| if is_product { a + b } else { a.max(b) })
        }
        false => vec![],
    };
    lane.form = Form::Decimals { scale, shown };
    integers((operation, 64), lane, &other, active)
}

/// `None` where PostgreSQL may report an overflow, an underflow or a division by zero.
#[inline(always)]
fn floats(operation: Operation, [a, b]: [f64; 2], round: impl Fn(f64) -> f64) -> Option<f64> {
    let (result, may_vanish) = match operation {
        Operation::Add => (a + b, true),
        Operation::Subtract => (a - b, true),
        Operation::Multiply => (a * b, a == 0.0 || b == 0.0),
        Operation::Divide => (a / b, a == 0.0),
        Operation::Remainder => return None,
    };
    Some(round(result)).filter(|&result| result.is_finite() && (may_vanish || result != 0.0))
}

impl Arithmetic {
    pub(crate) fn apply<'a>(
        self,
        operation: Operation,
        [mut lane, other]: [Lane<'a>; 2],
        active: &[u8],
    ) -> Result<Lane<'a>, Doubt> {
        if !other.present.is_empty() {
            lane.keep(&other.present);
        }
        match self {
            Self::Integer(bits) => integers((operation, bits), lane, &other, active),
            Self::Numeric => numerics(operation, lane, other, active),
            // A double has digits enough that to round twice does no harm.
            Self::Single => each_row(lane, active, |row, word| {
                let operands = [word, other.words[row]].map(|it| float::single(it).into());
                floats(operation, operands, |it| (it as f32).into())
                    .map(|it| float::single_word(it as f32))
            }),
            Self::Double => each_row(lane, active, |row, word| {
                floats(operation, [word, other.words[row]].map(float::double), |it| it)
                    .map(float::double_word)
            }),
        }
    }
}

impl Cast {
    pub(crate) fn apply<'a>(self, mut lane: Lane<'a>, active: &[u8]) -> Result<Lane<'a>, Doubt> {
        match self {
            Self::Integer { low, high, factor } => {
                if lane.bounds[0] < low || lane.bounds[1] > high {
                    lane =
                        each_row(lane, active, |_, it| (low..=high).contains(&it).then_some(it))?;
                }
                lane.multiply(factor).map(|()| lane)
            }
            Self::IntegerToNumeric => lane.make_decimals().map(|_| lane),
            Self::IntegerToDouble => {
                each_row(lane, active, |_, word| Some(float::double_word(word as f64)))
            }
            Self::SingleToDouble => {
                each_row(lane, active, |_, it| Some(float::double_word(float::single(it).into())))
            }
            // Both terms are exact, so their quotient is rounded as the digits would be.
            Self::NumericToDouble => {
                let divisor = numeric::power(lane.make_decimals()?) as f64;
                lane.form = Form::Words;
                each_row(lane, active, |_, word| {
                    (word.unsigned_abs() >> f64::MANTISSA_DIGITS == 0)
                        .then(|| float::double_word(word as f64 / divisor))
                })
            }
        }
    }
}
