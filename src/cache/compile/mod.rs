//! Turns a plan's expressions into those of the evaluator. A part that it has no way for becomes a *call* of the
//! executor, and one that reads no column an *operand*.

mod calls;
mod comparisons;
mod functions;

use brisk_evaluate::{Expr as Vector, Operand};
use brisk_memory::BigVec;

pub use self::calls::sole_bucket;
pub use self::comparisons::{Conversion, bytes_for};
use super::kind::Kind;
use crate::pg::data::function::Volatility;
use crate::pg::plan::expr::{Case, Expr, Exprs, View};

/// Past these, a whole expression is left to the executor.
const MOST_LEVELS: usize = 32;
const MOST_PARTS: usize = 256;

/// One of a scan's conditions or outputs.
pub struct Term {
    pub vector: Vector,
    /// The call of all of it, for rows that are in doubt, and its number. `None` if `vector` is that.
    pub fallback: Option<Vector>,
    pub whole: usize,
    /// Whether `vector` can neither fail nor be noticed, its operands apart.
    pub is_quiet: bool,
}

/// What the executor computes for a scan's terms.
#[derive(Default)]
pub struct Program<'a> {
    pub calls: BigVec<Expr<'a>>,
    pub operands: BigVec<(Expr<'a>, Operand, Conversion)>,
    /// That of the innermost CASE.
    subject: Option<Expr<'a>>,
    levels: usize,
    parts: usize,
}

/// Whether it must run just as often, and in just the order, as in a sequential scan.
pub fn is_opaque(expr: Expr) -> bool {
    expr.has_subquery() || expr.is_at_least(Volatility::Volatile)
}

/// Whether it is the same for all rows.
fn is_fixed(expr: Expr) -> bool {
    !expr
        .contains(|part| matches!(part.view(), View::Column(_) | View::Placeholder | View::Subject))
}

/// Whether it takes no computing.
fn is_given(expr: Expr) -> bool {
    matches!(
        expr.without_relabeling().view(),
        View::Constant(_) | View::SessionValue | View::Parameter { is_from_client: true }
    )
}

impl<'a> Program<'a> {
    /// No condition overtakes one that is opaque.
    pub fn conditions(&mut self, all: impl Iterator<Item = Expr<'a>>) -> BigVec<Term> {
        let mut is_behind = false;
        BigVec::from_iter(all.map(|condition| {
            is_behind |= is_opaque(condition);
            if is_behind { self.in_executor(condition) } else { self.term(condition) }
        }))
    }

    /// For an expression that is not opaque.
    pub fn term(&mut self, expr: Expr<'a>) -> Term {
        self.parts = 0;
        let (vector, fallback) = match self.attempt(expr) {
            Some(vector) => (vector, Some(self.call(expr))),
            None => (self.call(expr), None),
        };
        Term { is_quiet: vector.is_quiet(), vector, fallback, whole: self.calls.len() - 1 }
    }

    fn in_executor(&mut self, expr: Expr<'a>) -> Term {
        let vector = self.call_for_each_row(expr);
        Term { vector, fallback: None, whole: self.calls.len() - 1, is_quiet: false }
    }

    /// `None` if the executor cannot compute it apart from the expression around it.
    fn part(&mut self, expr: Expr<'a>) -> Option<Vector> {
        self.parts += 1;
        (self.parts <= MOST_PARTS && self.levels <= MOST_LEVELS).then_some(())?;
        self.attempt(expr).or_else(|| {
            (!expr.contains(|it| matches!(it.view(), View::Subject))).then(|| self.call(expr))
        })
    }

    fn boxed(&mut self, expr: Expr<'a>) -> Option<Box<Vector>> {
        self.part(expr).map(Box::new)
    }

    fn each(&mut self, exprs: Exprs<'a>) -> Option<Vec<Vector>> {
        exprs.iter().map(|expr| self.part(expr)).collect()
    }

    fn operand(&mut self, expr: Expr<'a>, conversion: Conversion) -> Operand {
        let operand = Operand { number: self.operands.len(), may_fail: !is_given(expr) };
        self.operands.push((expr, operand, conversion));
        operand
    }

    /// `None` if its top is for the executor. That leaves the program as it was.
    fn attempt(&mut self, expr: Expr<'a>) -> Option<Vector> {
        let before = (self.calls.len(), self.operands.len(), self.subject);
        self.levels += 1;
        let vector = self.on_vectors(expr);
        (self.levels, self.subject) = (self.levels - 1, before.2);
        if vector.is_none() {
            self.calls.truncate(before.0);
            self.operands.truncate(before.1);
        }
        vector
    }

    fn on_vectors(&mut self, expr: Expr<'a>) -> Option<Vector> {
        let negated = |is_negated, it| if is_negated { Vector::Not(Box::new(it)) } else { it };
        Some(match expr.view() {
            _ if is_fixed(expr) => Vector::Operand(self.operand(expr, Conversion::None)),
            View::Column(column) => Vector::Column(usize::try_from(column.number - 1).ok()?),
            View::Subject => {
                let subject = self.subject.take()?;
                self.part(subject)?
            }
            View::Relabeling(inner) if Kind::of_result(inner) == Kind::of_result(expr) => {
                self.part(inner)?
            }
            View::NullTest { argument, is_null } => {
                negated(!is_null, Vector::IsNull(self.boxed(argument)?))
            }
            View::BooleanTest { argument, wanted, is_negated } => negated(
                is_negated,
                match wanted {
                    Some(wanted) => Vector::IsTrue(negated(!wanted, self.part(argument)?).into()),
                    None => Vector::IsNull(self.boxed(argument)?),
                },
            ),
            View::Not(argument) => Vector::Not(self.boxed(argument)?),
            View::And(parts) => Vector::And(self.each(parts)?),
            View::Or(parts) => Vector::Or(self.each(parts)?),
            View::Coalesce(values) => Vector::Coalesce(self.each(values)?),
            View::Case(case) => self.case(case)?,
            View::Call(call) if call.function.is_built_in() => {
                self.comparison(call).or_else(|| self.function(call, expr))?
            }
            View::ArrayCall { call, is_any } if call.function.is_built_in() => {
                self.list(call, is_any)?
            }
            _ => return None,
        })
    }

    /// Its subject is computed again for each condition, so that must be cheap and unable to fail.
    fn case(&mut self, case: Case<'a>) -> Option<Vector> {
        case.subject.is_none_or(|subject| subject.as_column().is_some()).then_some(())?;
        self.subject = case.subject.or(self.subject);
        let branches = case
            .branches()
            .map(|[condition, value]| Some([self.part(condition)?, self.part(value)?]));
        let branches = branches.collect::<Option<_>>()?;
        Some(Vector::Case(branches, self.boxed(case.otherwise)?))
    }
}
