//! `count`, `sum`, `avg`, `min` and `max` over vectors.
//!
//! Integers are summed in any order. Floats and money are taken row by row, in the order of a
//! sequential scan, since rounding, overflow and the choice between two zeros depend on it.

use std::cmp::Ordering;
use std::ffi::CStr;

use brisk_columns::{Vector, float, kernels};

use super::kind::Kind;
use super::scan::Selection;
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::data::value::Value;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::plan::expr::{Expr, View};

enum State {
    Count,
    IntegerSum {
        sum: i128,
        is_mean: bool,
    },
    MoneySum(i64),
    FloatSum(f64),
    /// PostgreSQL keeps the squared deviations for `avg` too, and fails when those overflow.
    FloatMean {
        sum: f64,
        squares: f64,
    },
    /// The word that comes first or last in the order.
    Extreme {
        side: Ordering,
        word: i64,
    },
}

pub struct Aggregate {
    kind: Kind,
    state: State,
    /// Of the values so far.
    count: u64,
}

impl Aggregate {
    /// `None` unless we compute this call: a built-in aggregate of all rows, and of nothing or of a column,
    /// which comes with it.
    pub fn of(call: Expr<'_>) -> Option<(Self, Option<Expr<'_>>)> {
        let View::Aggregate(call) = call.view() else { return None };
        let argument = call.arguments().next();
        let is_simple = call.function.is_built_in()
            && call.takes_all_rows
            && call.arguments().count() <= 1
            && argument.is_none_or(|argument| argument.as_column().is_some());
        is_simple.then_some(())?;
        let aggregate = Self::new(&call.function.name()?, argument.map(Expr::base_type))?;
        Some((aggregate, argument.map(Expr::without_relabeling)))
    }

    fn new(name: &CStr, argument: Option<Oid>) -> Option<Self> {
        let kind = argument.and_then(Kind::of_ordered).unwrap_or(Kind::Word);
        let state = match (name.to_bytes(), kind) {
            (b"count", _) => State::Count,
            (_, Kind::Word) => return None,
            (b"min", _) => State::Extreme { side: Ordering::Less, word: 0 },
            (b"max", _) => State::Extreme { side: Ordering::Greater, word: 0 },
            (name @ (b"sum" | b"avg"), _) if kind.is_integer() => {
                State::IntegerSum { sum: 0, is_mean: name == b"avg" }
            }
            (b"sum", Kind::Money) => State::MoneySum(0),
            // Adding to minus zero changes nothing, not even a zero's sign.
            (b"sum", _) if kind.is_float() => State::FloatSum(-0.0),
            (b"avg", _) if kind.is_float() => State::FloatMean { sum: 0.0, squares: 0.0 },
            _ => return None,
        };
        Some(Self { kind, state, count: 0 })
    }

    /// The mask selects `count` rows, at least one, and no NULL.
    #[inline]
    fn add(&mut self, vector: &Vector, first: usize, mask: &[u8], count: usize) {
        match &mut self.state {
            State::Count => {}
            State::IntegerSum { sum, .. } => *sum += vector.sum(first, mask, count),
            State::Extreme { side, word } if !self.kind.is_float() => {
                let best = vector.extremes(first, mask)[usize::from(side.is_gt())];
                if self.count == 0 || best.cmp(word) == *side {
                    *word = best;
                }
            }
            _ => {
                let rows = (first..).zip(mask).filter(|(_, mask)| **mask != 0).map(|(row, _)| row);
                return vector.for_each_word(rows, |word| self.add_in_order(word));
            }
        }
        self.count += count as u64;
    }

    #[inline(always)]
    fn add_in_order(&mut self, new: i64) {
        let (kind, value) = (self.kind, self.kind.float(new));
        self.count += 1;
        match &mut self.state {
            State::MoneySum(sum) => {
                *sum = sum.checked_add(new).unwrap_or_else(|| overflow("money out of range"));
            }
            State::FloatSum(sum) => {
                let total = if kind == Kind::Single {
                    (*sum as f32 + value as f32).into()
                } else {
                    *sum + value
                };
                check_finite(total.is_infinite(), [*sum, value]);
                *sum = total;
            }
            State::FloatMean { sum, squares } => {
                let (count, total) = (self.count as f64, *sum + value);
                let deviation = value * count - total;
                *squares += if self.count > 1 {
                    deviation * deviation / (count * (count - 1.0))
                } else {
                    0.0
                };
                if total.is_infinite() || squares.is_infinite() {
                    check_finite(true, [*sum, value]);
                    *squares = f64::NAN;
                }
                *sum = total;
            }
            State::Extreme { side, word } => {
                if self.count == 1 || float::compare(kind.float(*word), value) != *side {
                    *word = new;
                }
            }
            State::Count | State::IntegerSum { .. } => unreachable!("these take whole vectors"),
        }
    }

    fn finish(self, memory: Memory<'_>) -> Option<Value<'_>> {
        let Self { kind, state, count } = self;
        Some(match state {
            State::Count => Value::Word(count),
            _ if count == 0 => return None,
            State::IntegerSum { sum, is_mean: true } => Value::from_quotient(memory, sum, count),
            State::IntegerSum { sum, .. } if kind == Kind::BigInteger => {
                Value::from_integer(memory, sum)
            }
            State::IntegerSum { sum, .. } => Value::Word(
                i64::try_from(sum).unwrap_or_else(|_| overflow("bigint out of range")) as u64,
            ),
            State::MoneySum(sum) => Value::Word(sum as u64),
            State::FloatSum(sum) if kind == Kind::Single => {
                kind.value(float::single_word(sum as f32))
            }
            State::FloatSum(sum) => Value::Word(sum.to_bits()),
            State::FloatMean { sum, .. } => Value::Word((sum / count as f64).to_bits()),
            State::Extreme { word, .. } => kind.value(word),
        })
    }
}

/// An infinity that no term brought is an overflow.
#[inline(always)]
fn check_finite(is_infinite: bool, terms: [f64; 2]) {
    if is_infinite && !terms.iter().any(|term| term.is_infinite()) {
        overflow("value out of range: overflow");
    }
}

#[cold]
fn overflow(message: &str) -> ! {
    Error::new(Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE, message).raise()
}

pub struct Aggregates {
    /// Each with the scans' column that it takes.
    all: Vec<(Aggregate, Option<usize>)>,
    /// The selected rows that are not NULL.
    present: Vec<u8>,
}

impl Aggregates {
    pub fn new(all: impl Iterator<Item = (Aggregate, Option<usize>)>) -> Self {
        Self { all: all.collect(), present: Vec::new() }
    }

    /// Returns how many rows that was.
    pub fn add(&mut self, Selection { vectors, first, mask }: Selection) -> u64 {
        let (Self { all, present }, count) = (self, kernels::count(mask));
        for (aggregate, column) in all.iter_mut().filter(|_| count > 0) {
            match column.map(|column| &vectors[column]) {
                None => aggregate.count += count as u64,
                Some(vector) if !vector.has_nulls() => aggregate.add(vector, first, mask, count),
                Some(vector) => {
                    mask.clone_into(present);
                    vector.keep_nulls(false, first, present);
                    if let count @ 1.. = kernels::count(present) {
                        aggregate.add(vector, first, present, count);
                    }
                }
            }
        }
        count as u64
    }

    pub fn finish(self, memory: Memory<'_>) -> Vec<Option<Value<'_>>> {
        self.all.into_iter().map(|(aggregate, _)| aggregate.finish(memory)).collect()
    }
}
