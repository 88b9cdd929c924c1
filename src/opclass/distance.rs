//! The `<->` operators.

use brisk_keys::Element;
use brisk_keys::distance::{Distance, FloatRule};
use brisk_keys::encode::{Interval, MICROS_PER_DAY};
use pgrx::pg_sys::{InvalidOid, TIMEOID};

use super::Column;
use crate::pg::data::value::Value;
use crate::pg::ffi::call::{Call, export};
use crate::pg::ffi::error::{Code, Error};

export! {
    fn brisk_distance(call, a: Value<'a>, b: Value<'a>) {
        distance(call, a, b)
    }
}

/// Measures as an index does, so that the two cannot disagree on the order.
fn distance<'a>(call: &'a Call, a: Value, b: Value) -> Value<'a> {
    let describe =
        || Column::of_scalar(call.argument_type(0), InvalidOid).expect("a type with a distance");
    let column = call.with_state(describe, |column| *column);
    let (element, interval) = (column.domain.element, |it| Value::from_interval(call.memory(), it));
    let origin = column.origin_by(FloatRule::Arithmetic, a);
    let distance = origin.to_value(element.ordered(&column.element_of(b)));

    let up_to = |limit: u64| (distance.0 <= limit.into()).then_some(Value::Word(distance.0 as u64));
    let micros =
        |days: u128, micros: u128| Interval { months: 0, days: days as i32, micros: micros as i64 };
    let result = match element {
        Element::Date if distance == Distance::INFINITE => Some(Value::Word(i32::MAX as u64)),
        _ if distance == Distance::INFINITE => Some(interval(Interval::INFINITY)),
        Element::Int64 if column.oid == TIMEOID => Some(interval(micros(0, distance.0))),
        Element::Timestamp => {
            let day = MICROS_PER_DAY as u128;
            Some(interval(micros(distance.0 / day, distance.0 % day)))
        }
        Element::Interval => difference(a.interval(), b.interval()).map(interval),
        Element::Float32 | Element::Float64 => float(element, origin.as_double(distance), [a, b]),
        Element::Int16 => up_to(i16::MAX as u64),
        Element::Int32 | Element::Date => up_to(i32::MAX as u64),
        _ => up_to(i64::MAX as u64),
    };
    result.unwrap_or_else(|| {
        Error::new(
            Code::ERRCODE_NUMERIC_VALUE_OUT_OF_RANGE,
            "distance is out of range for its type",
        )
        .hint("Cast the operands to a wider type, or filter out the extreme values.")
        .raise()
    })
}

/// Field by field, which keeps months as months.
fn difference(a: Interval, b: Interval) -> Option<Interval> {
    let (a, b) = if a.length() >= b.length() { (a, b) } else { (b, a) };
    Some(Interval {
        months: a.months.checked_sub(b.months)?,
        days: a.days.checked_sub(b.days)?,
        micros: a.micros.checked_sub(b.micros)?,
    })
}

/// `None` if finite operands overflow.
fn float(element: Element, distance: f64, operands: [Value; 2]) -> Option<Value<'static>> {
    let (bits, are_finite) = match element {
        Element::Float32 => (
            (distance as f32).to_bits().into(),
            operands.iter().all(|operand| f32::from_bits(operand.word() as u32).is_finite()),
        ),
        _ => (
            distance.to_bits(),
            operands.iter().all(|operand| f64::from_bits(operand.word()).is_finite()),
        ),
    };
    (distance.is_finite() || !are_finite).then_some(Value::Word(bits))
}
