//! The conditions that a scan tests itself, on whole vectors.

use std::cmp::Ordering;

use brisk_memory::BigVec;

use crate::pg::Oid;
use crate::pg::data::function::Volatility;
use crate::pg::plan::expr::{ColumnRef, Comparison, Expr, OperatorCall, View};
use crate::pg::plan::node::{Computation, Node, OperatorTest};
use crate::pg::plan::rel::Restriction;

/// A test of one column.
pub enum Condition<'a> {
    Null {
        column: ColumnRef,
        is_null: bool,
    },
    /// The column is the operand on this `side`.
    Operator {
        column: ColumnRef,
        side: usize,
        call: OperatorCall<'a>,
    },
}

impl<'a> Condition<'a> {
    /// By the clause's shape alone.
    pub fn of(clause: Expr<'a>) -> Option<Self> {
        match clause.view() {
            View::NullTest { argument, is_null } => {
                Some(Self::Null { column: argument.as_column()?, is_null })
            }
            View::Operator(call) => (0..2).find_map(|side| {
                Some(Self::Operator { column: call.operands[side].as_column()?, side, call })
            }),
            _ => None,
        }
    }

    /// Whether it tests for NULL, or against a value that is the same for the whole scan. These run ahead
    /// of row security, and on rows that have since been deleted, so they must be leakproof.
    fn is_simple(&self, clause: Expr) -> bool {
        let &Self::Operator { side, call, .. } = self else { return true };
        let (operand, function) = (call.operands[1 - side], call.function());
        !operand.contains(|part| matches!(part.view(), View::Column(_) | View::Placeholder))
            && !operand.has_subquery()
            && !clause.is_at_least(Volatility::Volatile)
            && function.is_strict()
            && function.is_leakproof()
    }

    /// Whether its operand takes any computing.
    fn may_fail(&self) -> bool {
        let &Self::Operator { side, call, .. } = self else { return false };
        !matches!(
            call.operands[1 - side].without_relabeling().view(),
            View::Constant | View::SessionValue | View::Parameter { is_from_client: true }
        )
    }
}

/// Divides restrictions into the simple ones, which run first, and the rest. One whose operand may
/// fail does not overtake another, which might have kept every row from it.
pub fn divide<'a>(all: impl Iterator<Item = Restriction<'a>>) -> [BigVec<Restriction<'a>>; 2] {
    let (mut simple, mut rest) = (BigVec::new(), BigVec::new());
    for restriction in all {
        let clause = restriction.expr();
        match Condition::of(clause) {
            Some(it) if it.is_simple(clause) && (rest.is_empty() || !it.may_fail()) => {
                simple.push(restriction)
            }
            _ => rest.push(restriction),
        }
    }
    [simple, rest]
}

/// A simple condition that is ready to run in the query `'q`.
pub struct Test<'q> {
    /// Its place in the scan's own tuple.
    pub column: usize,
    pub check: Check<'q>,
}

pub enum Check<'q> {
    Null(bool),
    Operator(Box<Operator<'q>>),
}

pub struct Operator<'q> {
    /// That of the column.
    pub side: usize,
    pub function: OperatorTest<'q>,
    pub operand: Computation<'q>,
    pub operand_type: Oid,
    /// Whether the operand takes no computing.
    pub is_constant: bool,
    /// If it is an operator of the column type's B-tree family, or the negation of its equality.
    pub orders: Option<Orders>,
}

/// The values whose order against the operand lies from `low` to `high`, or else all others.
#[derive(Clone, Copy)]
pub struct Orders {
    pub low: Ordering,
    pub high: Ordering,
    pub is_negated: bool,
}

impl Orders {
    fn new(comparison: Comparison, side: usize) -> Self {
        use Ordering::{Equal, Greater, Less};
        let (low, high) = match comparison {
            Comparison::Less => (Less, Less),
            Comparison::LessOrEqual => (Less, Equal),
            Comparison::Equal | Comparison::NotEqual => (Equal, Equal),
            Comparison::GreaterOrEqual => (Equal, Greater),
            Comparison::Greater => (Greater, Greater),
        };
        let (low, high) = if side == 0 { (low, high) } else { (high.reverse(), low.reverse()) };
        Self { low, high, is_negated: comparison == Comparison::NotEqual }
    }
}

impl<'q> Test<'q> {
    /// Takes one of the node's own conditions.
    pub fn new<Plan>(node: &Node<'q, Plan>, clause: Expr<'q>) -> Self {
        let (column, check) = match Condition::of(clause).expect("the planner has found it simple")
        {
            Condition::Null { column, is_null } => (column, Check::Null(is_null)),
            Condition::Operator { column, side, call } => {
                let operand = call.operands[1 - side];
                let operator = Operator {
                    side,
                    function: node.prepare_test(call),
                    operand: node.prepare(operand),
                    operand_type: operand.base_type(),
                    is_constant: matches!(operand.view(), View::Constant),
                    orders: call.comparison_for(column.type_oid).map(|it| Orders::new(it, side)),
                };
                (column, Check::Operator(Box::new(operator)))
            }
        };
        Self { column: column.number as usize - 1, check }
    }
}
