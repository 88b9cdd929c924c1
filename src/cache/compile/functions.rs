//! The built-in functions that run on vectors, by their names in C.

use brisk_evaluate::{Arithmetic, Cast, DAY, Expr as Vector, Operation, Pattern};

use super::Program;
use super::calls::constant_text;
use crate::cache::kind::Kind;
use crate::pg::data::order::database_matches_bytes;
use crate::pg::plan::expr::{Call, Expr};

/// In days from the year 2000: the first date, the last, and about the last of a timestamp.
const DATES: [i64; 3] = [-2_451_545, 2_145_031_948, 106_751_000];
const FINITE_DATE: Cast = Cast::Integer { low: DATES[0], high: DATES[1], factor: 1 };
pub const DATE_TO_TIMESTAMP: Cast = Cast::Integer { low: DATES[0], high: DATES[2], factor: DAY };

/// `result` is the kind that it casts to.
fn cast(symbol: &str, result: Kind) -> Option<Cast> {
    Some(match (symbol, result) {
        (
            "i2toi4" | "int28" | "int48" | "i4toi2" | "int82" | "int84" | "bool_int4",
            Kind::Integer(bits),
        ) => {
            Cast::Integer { low: i64::MIN >> (64 - bits), high: i64::MAX >> (64 - bits), factor: 1 }
        }
        ("int2_numeric" | "int4_numeric" | "int8_numeric", _) => Cast::IntegerToNumeric,
        ("i2tod" | "i4tod" | "i8tod", _) => Cast::IntegerToDouble,
        ("ftod", _) => Cast::SingleToDouble,
        ("numeric_float8", _) => Cast::NumericToDouble,
        ("date_timestamp", _) => DATE_TO_TIMESTAMP,
        _ => return None,
    })
}

/// Those of integers and floats are named for their operands' widths, as `int48pl` is.
fn operation(symbol: &str) -> Option<Operation> {
    let name = match symbol.strip_prefix("int").or(symbol.strip_prefix("float")) {
        Some(rest) => rest.strip_prefix(['2', '4', '8'])?.trim_start_matches(['2', '4', '8']),
        None => symbol,
    };
    Some(match name {
        "pl" | "numeric_add" | "date_pli" => Operation::Add,
        "mi" | "numeric_sub" | "date_mi" | "date_mii" => Operation::Subtract,
        "mul" | "numeric_mul" => Operation::Multiply,
        "div" => Operation::Divide,
        "mod" => Operation::Remainder,
        _ => return None,
    })
}

impl<'a> Program<'a> {
    pub(super) fn function(&mut self, call: Call<'a>, whole: Expr<'a>) -> Option<Vector> {
        let (symbol, result) = (call.function.symbol()?, Kind::of_known(whole.base_type())?);
        if let Some([value]) = call.arguments.exactly() {
            return Some(Vector::Cast(cast(&symbol, result)?, self.boxed(value)?));
        }
        let sides @ [left, right] = call.arguments.exactly()?;
        if symbol == "textlike" || symbol == "textnlike" {
            (call.collation?.is_deterministic() && database_matches_bytes()).then_some(())?;
            let pattern = Pattern::new(constant_text(right)?)?.into();
            let test = Vector::Like(self.boxed(left)?, pattern);
            return Some(if symbol == "textlike" { test } else { Vector::Not(test.into()) });
        }
        let (operation, arithmetic) = match (operation(&symbol)?, result) {
            (operation, Kind::Integer(bits)) => (operation, Arithmetic::Integer(bits)),
            (operation, Kind::Numeric) => (operation, Arithmetic::Numeric),
            (operation, Kind::Single) => (operation, Arithmetic::Single),
            (operation, Kind::Double) => (operation, Arithmetic::Double),
            _ => return None,
        };
        let checked = |value: Vector, expr: Expr| match expr.base_type() {
            pgrx::pg_sys::DATEOID => Vector::Cast(FINITE_DATE, value.into()),
            pgrx::pg_sys::FLOAT4OID if result == Kind::Double => {
                Vector::Cast(Cast::SingleToDouble, value.into())
            }
            _ => value,
        };
        let [left, right] = sides.map(|side| self.part(side).map(|value| checked(value, side)));
        Some(checked(Vector::Arithmetic(arithmetic, operation, [left?, right?].into()), whole))
    }
}
