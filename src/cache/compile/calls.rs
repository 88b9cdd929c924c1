//! The parts that the executor computes: what their results depend on, and which can neither fail nor be noticed.

use brisk_evaluate::{Bucket, Call as VectorCall, DAY, Expr as Vector};
use pgrx::pg_sys as sys;

use super::{Program, is_given};
use crate::cache::kind::Kind;
use crate::pg::plan::expr::{Call, Expr, View};
use crate::pg::relation::table::ColumnNumber;

/// With more, few rows agree in all.
const MOST_KEYS: usize = 2;
/// The units of `date_trunc` and `extract` that do not change within a day.
const UNITS_OF_DAYS: [&str; 12] = [
    "day",
    "week",
    "month",
    "quarter",
    "year",
    "decade",
    "century",
    "millennium",
    "dow",
    "isodow",
    "doy",
    "isoyear",
];

/// A column, or the bucket that it lies in.
type Key = (usize, Option<Bucket>);

pub fn constant_text(expr: Expr<'_>) -> Option<&[u8]> {
    let View::Constant(value) = expr.view() else { return None };
    value?.plain_varlena()
}

/// For a function of the calendar on a column of timestamps.
fn bucket_of(call: Call) -> Option<Key> {
    let symbol = call.function.is_built_in().then(|| call.function.symbol())??;
    let (time, length) = match &*symbol.replace("timestamptz", "timestamp") {
        "timestamp_date" => (call.arguments.exactly::<1>()?[0], DAY),
        "timestamp_trunc" | "timestamp_part" | "extract_timestamp" => {
            let [unit, time] = call.arguments.exactly()?;
            let is = |name: &&str| {
                constant_text(unit).is_some_and(|it| it.eq_ignore_ascii_case(name.as_bytes()))
            };
            let shorter =
                [("hour", DAY / 24), ("minute", DAY / 24 / 60)].into_iter().find(|it| is(&it.0));
            (time, UNITS_OF_DAYS.iter().any(is).then_some(DAY).or(shorter.map(|it| it.1))?)
        }
        _ => return None,
    };
    let is_local = time.base_type() == sys::TIMESTAMPTZOID;
    let bucket = Bucket { length, is_local, parts_repeats: is_local && length < DAY };
    let column =
        time.as_column().filter(|_| time.without_relabeling().base_type() == time.base_type())?;
    Some((usize::try_from(column.number - 1).ok()?, Some(bucket)))
}

fn keys_of(expr: Expr) -> Vec<Vector> {
    let mut keys = Vec::<Key>::new();
    expr.walk(|part| {
        let key = match part.view() {
            View::Column(column) => Some((column.number.max(1) as usize - 1, None)),
            View::Call(call) => bucket_of(call),
            _ => None,
        };
        keys.extend(key.filter(|key| keys.len() <= MOST_KEYS && !keys.contains(key)));
        key.is_none()
    });
    let lane = |(column, bucket): Key| match bucket {
        Some(bucket) => Vector::Bucket(bucket, Vector::Column(column).into()),
        None => Vector::Column(column),
    };
    if keys.len() <= MOST_KEYS { keys.into_iter().map(lane).collect() } else { vec![] }
}

/// The number of a column of timestamps and a length of time, if the expression has one result for each such stretch.
pub fn sole_bucket(expr: Expr) -> Option<(ColumnNumber, i64)> {
    let [Vector::Bucket(bucket, time)] = &keys_of(expr)[..] else { return None };
    let Vector::Column(column) = **time else { return None };
    Some((column as ColumnNumber + 1, bucket.length))
}

/// Beside the functions that say so, these hold no error for any row: the comparisons of types that we know, and
/// LIKE with a pattern that has no escape.
fn is_quiet(call: Call) -> bool {
    let is_known = |[left, right]: [Expr; 2]| {
        let is_like = || {
            matches!(
                call.function.symbol().as_deref(),
                Some("textlike" | "textnlike" | "texticlike" | "texticnlike")
            ) && call.collation.is_some_and(|it| it.is_deterministic())
                && constant_text(right).is_some_and(|pattern| !pattern.contains(&b'\\'))
        };
        Kind::of_known(left.base_type()).is_some()
            && call.comparison_for(left.base_type()).is_some()
            || is_like()
    };
    call.function.is_leakproof()
        || call.function.is_built_in() && call.arguments.exactly().is_some_and(is_known)
}

impl<'a> Program<'a> {
    /// The expression is not opaque.
    pub(super) fn call(&mut self, expr: Expr<'a>) -> Vector {
        let may_show = |part: Expr| match part.view() {
            View::Call(call) | View::ArrayCall { call, .. } => !is_quiet(call),
            View::Column(_) | View::Relabeling(_) | View::NullTest { .. } => false,
            View::And(_) | View::Or(_) | View::Not(_) => false,
            _ => !is_given(part),
        };
        self.add_call(expr, keys_of(expr), !expr.contains(may_show))
    }

    pub(super) fn call_for_each_row(&mut self, expr: Expr<'a>) -> Vector {
        self.add_call(expr, vec![], false)
    }

    fn add_call(&mut self, expr: Expr<'a>, keys: Vec<Vector>, is_quiet: bool) -> Vector {
        self.calls.push(expr);
        Vector::Call(VectorCall { number: self.calls.len() - 1, keys, is_quiet })
    }
}
