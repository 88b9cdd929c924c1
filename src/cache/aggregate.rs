//! The aggregates that run on vectors, and their states as PostgreSQL's own partial aggregation gives them.

use brisk_evaluate::{Digits, Fold, Partial, Total};
use brisk_memory::BigVec;
use pgrx::pg_sys as sys;
use serde::{Deserialize, Serialize};

use super::kind::Kind;
use crate::pg::data::memory::Memory;
use crate::pg::data::value::Value;
use crate::pg::plan::expr::AggregateCall;

/// The sign of a negative numeric in a serialized state.
const NEGATIVE: i32 = 0x4000;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum State {
    Count,
    /// A value of the state's own type.
    Value,
    /// An array of the count and the sum.
    SmallMean,
    /// Of a sum or a mean of `int8`, serialized.
    BigSum,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Aggregate {
    pub fold: Fold,
    state: State,
}

impl Aggregate {
    /// `None` unless we compute this call.
    pub fn of(call: AggregateCall) -> Option<Self> {
        (call.function.is_built_in() && !call.is_distinct && !call.is_ordered).then_some(())?;
        let (name, argument) = (call.function.name()?, call.arguments().next());
        let (name, base_type) = (name.to_bytes(), argument.map(|it| it.base_type()));
        let (kind, is_greatest) =
            (base_type.and_then(Kind::of_known), name == b"max" || name == b"bool_or");
        let is_single = kind == Some(Kind::Single);
        let (fold, state) = match (name, kind, base_type) {
            (b"count", ..) => (Fold::Count, State::Count),
            (b"sum", _, Some(sys::INT2OID | sys::INT4OID)) => (Fold::IntegerSum, State::Value),
            (b"avg", _, Some(sys::INT2OID | sys::INT4OID)) => (Fold::IntegerSum, State::SmallMean),
            (b"sum" | b"avg", _, Some(sys::INT8OID)) => (Fold::IntegerSum, State::BigSum),
            (b"sum" | b"avg", Some(Kind::Numeric), _) => (Fold::NumericSum, State::Value),
            (b"sum", _, Some(sys::MONEYOID)) => (Fold::MoneySum, State::Value),
            (b"sum", Some(Kind::Single | Kind::Double), _) => {
                (Fold::FloatSum { is_single }, State::Value)
            }
            (b"avg", Some(Kind::Single | Kind::Double), _) => {
                (Fold::FloatMean { is_single }, State::Value)
            }
            (b"min" | b"max", Some(Kind::Integer(_)), _)
            | (b"bool_and" | b"every" | b"bool_or", ..) => {
                (Fold::Extreme { is_greatest }, State::Value)
            }
            (b"min" | b"max", Some(Kind::Single | Kind::Double), _) => {
                (Fold::FloatExtreme { is_greatest, is_single }, State::Value)
            }
            (b"min" | b"max", Some(Kind::Numeric), _) => {
                (Fold::NumericExtreme { is_greatest }, State::Value)
            }
            _ => return None,
        };
        Some(Self { fold, state })
    }

    /// For a group with so many values. `kind` is that of the state's type.
    pub fn state<'m>(
        self,
        memory: Memory<'m>,
        kind: Kind,
        (count, partial): (u64, Option<Partial>),
    ) -> Option<Value<'m>> {
        Some(match (self.state, partial) {
            (State::Count, _) => Value::Word(count),
            (_, None) => return None,
            (_, Some(Partial::Item(item))) => return kind.value_in(memory, item),
            // As in PostgreSQL, it would take billions of rows to overflow these two.
            (State::Value, Some(Partial::Integer(sum))) => Value::Word(sum as u64),
            (State::SmallMean, Some(Partial::Integer(sum))) => {
                Value::from_words(memory, sys::INT8OID, &[count, sum as u64])
            }
            (State::BigSum, Some(Partial::Integer(sum))) => {
                Value::from_varlena(memory, &serialized(count, &sum.into()))
            }
            (_, Some(Partial::Mean([sum, squares]))) => Value::from_words(
                memory,
                sys::FLOAT8OID,
                &[count as f64, sum, squares].map(f64::to_bits),
            ),
            (_, Some(Partial::Numeric(total))) => {
                let finite = count - total.specials.iter().sum::<u64>();
                let mut bytes = serialized(finite, &total);
                // The largest scale and how many values have it, which only a window's frame makes use of.
                bytes.extend(i32::from(total.scale).to_be_bytes());
                bytes
                    .extend([finite].iter().chain(&total.specials).flat_map(|it| it.to_be_bytes()));
                Value::from_varlena(memory, &bytes)
            }
        })
    }
}

/// A count and a sum, as PostgreSQL 15 to 18 send them between processes.
fn serialized(count: u64, total: &Total) -> BigVec<u8> {
    let Digits { is_negative, weight, digits } = total.digits();
    let head = [digits.len() as i32, weight, i32::from(is_negative) * NEGATIVE, total.scale.into()];
    let mut bytes = BigVec::from(&count.to_be_bytes()[..]);
    bytes.extend(head.iter().flat_map(|it| it.to_be_bytes()));
    bytes.extend(digits.iter().flat_map(|it| it.to_be_bytes()));
    bytes
}
