//! The conditions that run on whole vectors.

use std::cmp::Ordering;

use brisk_columns::{Interval, SELECTED, Shape, Vector, float};

use brisk_memory::BigVec;

use super::kind::{Kind, as_stored};
use crate::pg::Oid;
use crate::pg::cache_expr::{Condition, Test};
use crate::pg::value::Value;

#[derive(Clone, Copy)]
enum Way {
    Null(bool),
    Within(Interval),
    /// The operator is called for each value, or for each image of a dictionary.
    Call(Value<'static>),
}

/// What a strict operator accepts if its operand is NULL.
const NOTHING: Way = Way::Within(Interval { low: 1, high: 0, is_inside: true });

pub struct Filter {
    condition: Condition,
    /// Its column's place among the cached ones, and among the scan's own.
    place: usize,
    pub column: usize,
    kind: Kind,
    base_type: Oid,
    /// `None` until the operand has been computed.
    way: Option<Way>,
    values: BigVec<Value<'static>>,
    verdicts: Vec<u8>,
}

impl Filter {
    pub fn new(condition: Condition, place: usize, kind: Kind, base_type: Oid) -> Self {
        let column = condition.column();
        Self {
            condition,
            place,
            column,
            kind,
            base_type,
            way: None,
            values: BigVec::new(),
            verdicts: vec![],
        }
    }

    /// The operand may be another each time that the scan starts. One that can fail, as a subquery
    /// can, is computed only once a row gets as far as this condition.
    pub fn restart(&mut self) {
        self.way = self.condition.is_constant().then(|| self.find_way());
    }

    pub fn is_ready(&self) -> bool {
        self.way.is_some()
    }

    pub fn let_go(&mut self) {
        (self.values, self.verdicts) = Default::default();
    }

    fn find_way(&mut self) -> Way {
        match self.condition.test() {
            Test::Null(is_null) => Way::Null(is_null),
            test => self.condition.operand().map_or(NOTHING, |operand| {
                self.interval(&test, operand).map_or(Way::Call(operand), Way::Within)
            }),
        }
    }

    /// The words that pass, if words can tell.
    fn interval(&self, test: &Test, operand: Value) -> Option<Interval> {
        let &Test::Order { low, high, is_negated, operand_type } = test else { return None };
        let (kind, other) = (Kind::of_ordered(self.base_type)?, Kind::of_ordered(operand_type)?);
        let operand = other.word(as_stored(operand_type, operand.word()));
        // The first word that is not below the operand, and the first that is above it.
        let (equal, above) = if kind.is_float() && other.is_float() {
            let first = |order| {
                first_float(kind, |value| float::compare(value, other.float(operand)) >= order)
            };
            (first(Ordering::Equal), first(Ordering::Greater))
        } else if kind.is_integer() && other.is_integer() || self.base_type == operand_type {
            (operand.into(), i128::from(operand) + 1)
        } else {
            return None;
        };
        let starts = [i128::MIN, equal, above, i128::MAX];
        let start = |order: Ordering| (order as i8 + 1) as usize;
        Some(Interval {
            low: starts[start(low)],
            high: starts[start(high) + 1] - 1,
            is_inside: !is_negated,
        })
    }

    /// Whether no row of a chunk can pass.
    pub fn excludes(&self, shapes: &[Shape]) -> bool {
        let shape = &shapes[self.place];
        self.way.is_some_and(|way| match way {
            Way::Null(true) => !shape.has_nulls(),
            Way::Within(interval) => !shape.may_have(interval),
            Way::Null(false) | Way::Call(_) => !shape.has_values(),
        })
    }

    /// Keeps the rows that pass. The snapshot sees all that the mask selects, unless the filter is
    /// ready. May allocate in the current memory context.
    #[inline]
    pub fn apply(&mut self, vector: &Vector, mask: &mut [u8]) {
        if !self.is_ready() && mask.contains(&SELECTED) {
            self.way = Some(self.find_way());
        }
        let Some(way) = self.way else { return };
        match way {
            Way::Null(is_null) => vector.keep_nulls(is_null, 0, mask),
            Way::Within(interval) => vector.keep(interval, 0, mask),
            Way::Call(operand) => self.call(operand, vector, mask),
        }
    }

    fn call(&mut self, operand: Value, vector: &Vector, mask: &mut [u8]) {
        let Self { condition, kind, values, verdicts, .. } = self;
        values.clear();
        if vector.images() == 0 {
            vector.keep_nulls(false, 0, mask);
            kind.for_each_value(vector, 0..mask.len(), |value| values.push(value));
            return condition.keep(operand, values, mask);
        }
        values.extend((0..vector.images()).map(|number| Value::at(vector.image(number))));
        verdicts.clear();
        verdicts.resize(values.len(), SELECTED);
        condition.keep(operand, values, verdicts);
        vector.keep_images(verdicts, 0, mask);
    }
}

/// The first word of a float type that passes a test which all later ones do. One past the last if
/// none does.
fn first_float(kind: Kind, passes: impl Fn(f64) -> bool) -> i128 {
    let bits = if kind == Kind::Single { 31 } else { 63 };
    let (mut low, mut high) = (-1_i128 << bits, 1_i128 << bits);
    while low < high {
        let middle = (low + high) >> 1;
        (low, high) =
            if passes(kind.float(middle as i64)) { (low, middle) } else { (middle + 1, high) };
    }
    low
}
