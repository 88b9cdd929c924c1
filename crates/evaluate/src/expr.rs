//! What the evaluator computes.

use brisk_columns::Dictionary;
use brisk_columns::numeric::Decimal;
use brisk_memory::BigVec;

use crate::{Arithmetic, Bucket, Bytes, Cast, Domain, Item, Operation, Orders, Pattern};

pub enum Expr {
    Column(usize),
    Operand(Operand),
    Call(Call),
    Cast(Cast, Box<Expr>),
    Arithmetic(Arithmetic, Operation, Box<[Expr; 2]>),
    Bucket(Bucket, Box<Expr>),
    /// Each condition with its result, and the result for all other rows.
    Case(Vec<[Expr; 2]>, Box<Expr>),
    Coalesce(Vec<Expr>),

    // The rest are booleans.
    Compare(Domain, Orders, Box<[Expr; 2]>),
    /// A comparison whose right side is the same for all rows.
    Bound(Domain, Orders, Box<Expr>, Operand),
    /// Whether a value is in a [`Set`].
    Among {
        value: Box<Expr>,
        set: Operand,
        bytes: Bytes,
    },
    Like(Box<Expr>, Box<Pattern>),
    IsNull(Box<Expr>),
    IsTrue(Box<Expr>),
    Not(Box<Expr>),
    And(Vec<Expr>),
    Or(Vec<Expr>),
}

/// A value that the host computes once.
#[derive(Clone, Copy)]
pub struct Operand {
    pub number: usize,
    /// If so, it is computed only once a row needs it.
    pub may_fail: bool,
}

/// A value that the host computes for a row.
pub struct Call {
    pub number: usize,
    /// Rows that agree in these get the same result. If there are none, each row gets its own.
    pub keys: Vec<Expr>,
    /// Whether it can neither fail nor be noticed.
    pub is_quiet: bool,
}

/// The value of an [`Operand`].
pub enum Scalar {
    Null,
    Word(i64),
    Decimal(Decimal),
    /// As a table would store it.
    Image(BigVec<u8>),
    Set(Set),
    /// One that has no form which its use could take.
    Unfit,
}

/// It has either words or texts.
#[derive(Default)]
pub struct Set {
    /// Ascending.
    pub words: BigVec<i64>,
    pub texts: Dictionary,
    pub has_null: bool,
}

impl Scalar {
    pub(crate) fn item(&self) -> Option<Item<'_>> {
        Some(match self {
            Self::Null => Item::Null,
            &Self::Word(word) => Item::Word(word),
            &Self::Decimal(decimal) => Item::Decimal(decimal),
            Self::Image(image) => Item::Image(image),
            Self::Set(_) | Self::Unfit => return None,
        })
    }
}

impl Expr {
    /// Visits it and all its parts, other than the keys of calls.
    pub fn for_each(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        let parts: &[Self] = match self {
            Self::Column(_) | Self::Operand(_) | Self::Call(_) => &[],
            Self::Cast(_, one)
            | Self::Bucket(_, one)
            | Self::Bound(_, _, one, _)
            | Self::Among { value: one, .. }
            | Self::Like(one, _)
            | Self::IsNull(one)
            | Self::IsTrue(one)
            | Self::Not(one) => std::slice::from_ref(one),
            Self::Arithmetic(_, _, two) | Self::Compare(_, _, two) => &two[..],
            Self::Coalesce(all) | Self::And(all) | Self::Or(all) => all,
            Self::Case(branches, otherwise) => {
                otherwise.for_each(visit);
                branches.as_flattened()
            }
        };
        parts.iter().for_each(|part| part.for_each(visit));
    }

    /// Whether all its calls are.
    pub fn is_quiet(&self) -> bool {
        let mut is_quiet = true;
        self.for_each(&mut |part| is_quiet &= !matches!(part, Self::Call(call) if !call.is_quiet));
        is_quiet
    }
}
