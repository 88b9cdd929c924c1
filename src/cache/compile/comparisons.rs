//! Comparisons and lists, between the types whose order or equality is that of their words or their bytes.

use std::cmp::Ordering::{Equal, Greater, Less};

use brisk_evaluate::{Bytes, Cast, Domain, Expr as Vector, Orders};
use pgrx::pg_sys::{self as sys, DATEOID, TIMESTAMPOID, TIMESTAMPTZOID};

use super::functions::DATE_TO_TIMESTAMP;
use super::{Program, is_fixed};
use crate::cache::kind::Kind;
use crate::pg::Oid;
use crate::pg::data::order::Collation;
use crate::pg::data::types::is_integer;
use crate::pg::plan::expr::{Call, Comparison, Expr};

/// What becomes of an operand's value.
#[derive(Clone, Copy)]
pub enum Conversion {
    None,
    SingleToDouble,
    /// A date or a timestamp becomes a timestamp, or else one with a time zone.
    ToTimestamp {
        is_date: bool,
        is_local: bool,
    },
    /// One value, or an array of values of that kind.
    ToSet {
        bytes: Bytes,
        elements: Option<Kind>,
    },
}

/// Which bytes of two values are the same just if the values are equal. Words have `Bytes::All`.
pub fn bytes_for([left, right]: [Oid; 2], collation: Option<Collation>) -> Option<Bytes> {
    (left == right || is_integer(left) && is_integer(right)).then_some(())?;
    let is_deterministic = || collation.is_some_and(Collation::is_deterministic);
    match (left, Kind::of_known(left)?) {
        (sys::TEXTOID | sys::VARCHAROID, _) => is_deterministic().then_some(Bytes::Text),
        (sys::BPCHAROID, _) => is_deterministic().then_some(Bytes::Unpadded),
        (_, Kind::Single | Kind::Double | Kind::Numeric) => None,
        _ => Some(Bytes::All),
    }
}

fn orders(comparison: Comparison) -> Orders {
    let (low, high) = match comparison {
        Comparison::Less => (Less, Less),
        Comparison::LessOrEqual => (Less, Equal),
        Comparison::Equal | Comparison::NotEqual => (Equal, Equal),
        Comparison::GreaterOrEqual => (Equal, Greater),
        Comparison::Greater => (Greater, Greater),
    };
    Orders { low, high, is_negated: comparison == Comparison::NotEqual }
}

impl<'a> Program<'a> {
    /// For a built-in function.
    pub(super) fn comparison(&mut self, call: Call<'a>) -> Option<Vector> {
        let mut sides: [Expr; 2] = call.arguments.exactly()?;
        let mut orders = orders(call.comparison_for(sides[0].base_type())?);
        if is_fixed(sides[0]) {
            (sides, orders) = ([sides[1], sides[0]], orders.mirrored());
        }
        let (types, [left, right]) = (sides.map(Expr::base_type), sides);
        let kinds = [Kind::of_known(types[0])?, Kind::of_known(types[1])?];
        let is_equality = orders.low == Equal && orders.high == Equal;
        let bytes = bytes_for(types, call.collation);
        let timestamp =
            |is_date, is_local| (Domain::Words, Conversion::ToTimestamp { is_date, is_local });
        let (domain, conversion) = match (kinds, types) {
            ([Kind::Image(_), _], _) => {
                let bytes = bytes.filter(|_| is_equality && is_fixed(right))?;
                return self.among(left, (right, bytes, None), orders.is_negated);
            }
            ([Kind::Label, _], _) if !is_equality && types[0] != sys::OIDOID => return None,
            _ if bytes.is_some() => (Domain::Words, Conversion::None),
            ([Kind::Numeric, Kind::Numeric], _) => (Domain::Numeric, Conversion::None),
            ([own @ (Kind::Single | Kind::Double), other @ (Kind::Single | Kind::Double)], _) => (
                if own == Kind::Single { Domain::Single } else { Domain::Double },
                if other == Kind::Single { Conversion::SingleToDouble } else { Conversion::None },
            ),
            (_, [DATEOID, TIMESTAMPOID]) => (Domain::Date, Conversion::None),
            (_, [TIMESTAMPOID, DATEOID]) => timestamp(true, false),
            (_, [TIMESTAMPTZOID, DATEOID | TIMESTAMPOID]) if is_fixed(right) => {
                timestamp(types[1] == DATEOID, true)
            }
            _ => return None,
        };
        if is_fixed(right) {
            let value = self.boxed(left)?;
            return Some(Vector::Bound(domain, orders, value, self.operand(right, conversion)));
        }
        let mut widened = |at: usize| {
            let value = self.part(sides[at])?;
            Some(match types[at] {
                sys::FLOAT4OID => Vector::Cast(Cast::SingleToDouble, value.into()),
                DATEOID if types[0] != types[1] => Vector::Cast(DATE_TO_TIMESTAMP, value.into()),
                _ => value,
            })
        };
        let domain = match domain {
            Domain::Single => Domain::Double,
            Domain::Date => Domain::Words,
            same => same,
        };
        Some(Vector::Compare(domain, orders, [widened(0)?, widened(1)?].into()))
    }

    /// `IN` and `NOT IN`, for a built-in function.
    pub(super) fn list(&mut self, call: Call<'a>, is_any: bool) -> Option<Vector> {
        let [value, array] = call.arguments.exactly()?;
        let wanted = if is_any { Comparison::Equal } else { Comparison::NotEqual };
        (call.comparison_for(value.base_type())? == wanted && is_fixed(array)).then_some(())?;
        let bytes = bytes_for([value.base_type(), array.element_type()], call.collation)?;
        self.among(value, (array, bytes, Kind::of_known(array.element_type())), !is_any)
    }

    fn among(
        &mut self,
        value: Expr<'a>,
        (set, bytes, elements): (Expr<'a>, Bytes, Option<Kind>),
        is_negated: bool,
    ) -> Option<Vector> {
        let (value, set) =
            (self.boxed(value)?, self.operand(set, Conversion::ToSet { bytes, elements }));
        let test = Vector::Among { value, set, bytes };
        Some(if is_negated { Vector::Not(test.into()) } else { test })
    }
}
