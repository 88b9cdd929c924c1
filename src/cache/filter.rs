//! The conditions that run on whole vectors.

use std::cmp::Ordering;

use brisk_columns::{Interval, SELECTED, Shape, Vector, float};
use brisk_memory::BigVec;

use super::condition::{Check, Operator, Orders, Test};
use super::kind::{Kind, as_stored};
use crate::pg::Oid;
use crate::pg::data::value::Value;
use crate::pg::storage::table_blocks::BlockColumn;

#[derive(Clone, Copy)]
enum Way {
    Null(bool),
    Within(Interval),
    /// The operator is called for each value, or for each image of a dictionary.
    Call,
}

/// What a strict operator accepts if its operand is NULL.
const NOTHING: Way = Way::Within(Interval { low: 1, high: 0, is_inside: true });

pub struct Filter<'q> {
    check: Check<'q>,
    /// Its column's place among the cached ones, and among the scan's own.
    place: usize,
    pub column: usize,
    kind: Kind,
    base_type: Oid,
    /// `None` until the operand has been computed.
    way: Option<Way>,
    words: BigVec<i64>,
    verdicts: Vec<u8>,
}

impl<'q> Filter<'q> {
    pub fn new(Test { column, check }: Test<'q>, place: usize, kind: Kind, base_type: Oid) -> Self {
        Self {
            check,
            place,
            column,
            kind,
            base_type,
            way: None,
            words: BigVec::new(),
            verdicts: vec![],
        }
    }

    /// The operand may be another each time that the scan starts. One that can fail, as a subquery
    /// can, is computed only once a row gets as far as this condition.
    pub fn restart(&mut self) {
        let is_constant =
            !matches!(&self.check, Check::Operator(operator) if !operator.is_constant);
        self.way = is_constant.then(|| self.find_way());
    }

    pub fn is_ready(&self) -> bool {
        self.way.is_some()
    }

    pub fn let_go(&mut self) {
        (self.words, self.verdicts) = Default::default();
    }

    fn find_way(&mut self) -> Way {
        let operator = match &mut self.check {
            &mut Check::Null(is_null) => return Way::Null(is_null),
            Check::Operator(operator) => operator,
        };
        operator.operand.compute();
        operator.operand.value().map_or(NOTHING, |operand| {
            Self::interval(self.base_type, operator, operand).map_or(Way::Call, Way::Within)
        })
    }

    /// The words that pass, if words can tell.
    fn interval(base_type: Oid, operator: &Operator, operand: Value) -> Option<Interval> {
        let (Orders { low, high, is_negated }, operand_type) =
            (operator.orders?, operator.operand_type);
        let (kind, other) = (Kind::of_ordered(base_type)?, Kind::of_ordered(operand_type)?);
        let operand = other.word(as_stored(operand_type, operand.word()));
        // The first word that is not below the operand, and the first that is above it.
        let (equal, above) = if kind.is_float() && other.is_float() {
            let first = |order| {
                first_float(kind, |value| float::compare(value, other.float(operand)) >= order)
            };
            (first(Ordering::Equal), first(Ordering::Greater))
        } else if kind.is_integer() && other.is_integer() || base_type == operand_type {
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
            Way::Null(false) | Way::Call => !shape.has_values(),
        })
    }

    /// Keeps the rows that pass. The snapshot sees all that the mask selects, unless the filter is
    /// ready. A vector that was made of a heap block comes with that `column`. May allocate in the current
    /// memory context.
    #[inline]
    pub fn apply(&mut self, (vector, column): (&Vector, Option<BlockColumn>), mask: &mut [u8]) {
        if !self.is_ready() && mask.contains(&SELECTED) {
            self.way = Some(self.find_way());
        }
        let Some(way) = self.way else { return };
        match way {
            Way::Null(is_null) => vector.keep_nulls(is_null, 0, mask),
            Way::Within(interval) => vector.keep(interval, 0, mask),
            Way::Call => self.call(vector, column, mask),
        }
    }

    fn call(&mut self, vector: &Vector, column: Option<BlockColumn>, mask: &mut [u8]) {
        let Self { check: Check::Operator(operator), kind, words, verdicts, .. } = self else {
            unreachable!("only an operator is called")
        };
        let Operator { side, function, operand, .. } = &mut **operator;
        let operand = (*side, operand.value().expect("a NULL lets nothing pass"));
        if vector.images() == 0 {
            vector.keep_nulls(false, 0, mask);
            if let Some(column) = column {
                return function
                    .keep(operand, mask, |row| column.get(row).expect("it is not NULL"));
            }
            words.clear();
            vector.for_each_word(0..mask.len(), |word| words.push(word));
            return function.keep(operand, mask, |row| kind.value(words[row]));
        }
        verdicts.clear();
        verdicts.resize(vector.images(), SELECTED);
        function.keep(operand, verdicts, |number| kind.value_in(vector, number as i64));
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
