//! Views of the expressions of a query or a plan.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use crate::pg::Oid;
use crate::pg::data::function::{Function, Volatility};
use crate::pg::data::memory::Memory;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys::NodeTag::*;
use crate::pg::ffi::{list, sys};
use crate::pg::relation::table::ColumnNumber;

/// An analysed expression, which lasts for `'a` and does not change.
#[derive(Clone, Copy)]
pub struct Expr<'a>(*mut sys::Node, PhantomData<&'a sys::Node>);

/// The kinds of expression that some feature tells apart.
pub enum View<'a> {
    Column(ColumnRef),
    Constant,
    /// One that the client has given, or else a value that another part of the plan computes.
    Parameter {
        is_from_client: bool,
    },
    /// Such as `CURRENT_DATE` or `CURRENT_USER`.
    SessionValue,
    /// It stands for a value from below an outer join.
    Placeholder,
    /// Of a single value, and not of each field of a row.
    NullTest {
        argument: Expr<'a>,
        is_null: bool,
    },
    Operator(OperatorCall<'a>),
    Aggregate(AggregateCall<'a>),
    Other,
}

#[derive(Clone, Copy)]
pub struct ColumnRef {
    /// In a scan's plan, that of its own tuple's column. From one.
    pub number: ColumnNumber,
    pub type_oid: Oid,
}

/// The call of an operator with two operands.
#[derive(Clone, Copy)]
pub struct OperatorCall<'a> {
    pub(super) raw: *mut sys::OpExpr,
    pub operands: [Expr<'a>; 2],
}

#[derive(Clone, Copy)]
pub struct AggregateCall<'a> {
    pub function: Function,
    /// Whether it has neither DISTINCT, ORDER BY nor FILTER.
    pub takes_all_rows: bool,
    arguments: *mut sys::List,
    tree: PhantomData<Expr<'a>>,
}

/// How a comparison orders its left operand against its right.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Comparison {
    Less,
    LessOrEqual,
    Equal,
    GreaterOrEqual,
    Greater,
    NotEqual,
}

impl<'a> Expr<'a> {
    /// # Safety
    /// As the type says.
    pub(in crate::pg) unsafe fn new<T>(node: *mut T) -> Self {
        Self(node.cast(), PhantomData)
    }

    pub(in crate::pg) fn raw(self) -> *mut sys::Node {
        self.0
    }

    pub fn view(self) -> View<'a> {
        // SAFETY: a node's tag gives its type, and its parts last as long as it does.
        unsafe {
            match (*self.0).type_ {
                T_Var => {
                    let column = &*self.0.cast::<sys::Var>();
                    View::Column(ColumnRef { number: column.varattno, type_oid: column.vartype })
                }
                T_Const => View::Constant,
                T_Param => View::Parameter {
                    is_from_client: (*self.0.cast::<sys::Param>()).paramkind
                        == sys::ParamKind::PARAM_EXTERN,
                },
                T_SQLValueFunction => View::SessionValue,
                T_PlaceHolderVar => View::Placeholder,
                T_NullTest if !(*self.0.cast::<sys::NullTest>()).argisrow => {
                    let test = &*self.0.cast::<sys::NullTest>();
                    View::NullTest {
                        argument: Self::new(test.arg),
                        is_null: test.nulltesttype == sys::NullTestType::IS_NULL,
                    }
                }
                T_OpExpr => {
                    let raw = self.0.cast::<sys::OpExpr>();
                    let mut operands = Exprs::new((*raw).args).iter();
                    let operands = operands.next().zip(operands.next());
                    operands.map_or(View::Other, |(a, b)| {
                        View::Operator(OperatorCall { raw, operands: [a, b] })
                    })
                }
                T_Aggref => {
                    let call = &*self.0.cast::<sys::Aggref>();
                    View::Aggregate(AggregateCall {
                        function: Function(call.aggfnoid),
                        takes_all_rows: call.aggdistinct.is_null()
                            && call.aggorder.is_null()
                            && call.aggfilter.is_null(),
                        arguments: call.args,
                        tree: PhantomData,
                    })
                }
                _ => View::Other,
            }
        }
    }

    /// What it is under any casts that leave its value as it is.
    pub fn without_relabeling(mut self) -> Self {
        // SAFETY: as above.
        unsafe {
            while (*self.0).type_ == T_RelabelType {
                self = Self::new((*self.0.cast::<sys::RelabelType>()).arg);
            }
        }
        self
    }

    /// The column that it is, under whatever type.
    pub fn as_column(self) -> Option<ColumnRef> {
        if let View::Column(column) = self.without_relabeling().view() {
            Some(column)
        } else {
            None
        }
    }

    /// The type of its result, domains resolved.
    pub fn base_type(self) -> Oid {
        // SAFETY: it is an expression.
        unsafe { sys::getBaseType(sys::exprType(self.0)) }
    }

    /// Whether it, or any part of it, passes a test. Subqueries are not looked into.
    pub fn contains<F: FnMut(Self) -> bool>(self, mut test: F) -> bool {
        unsafe extern "C-unwind" fn visit<'a, F: FnMut(Expr<'a>) -> bool>(
            node: *mut sys::Node,
            test: *mut c_void,
        ) -> bool {
            // SAFETY: the server passes a part of the expression, and the test that it was given.
            !node.is_null()
                && unsafe {
                    guard(|| {
                        (*test.cast::<F>())(Expr::new(node))
                            || sys::brisk_walk_expression(node, Some(visit::<F>), test)
                    })
                }
        }
        // SAFETY: the server's walker checks the depth of the stack.
        test(self)
            || unsafe {
                sys::brisk_walk_expression(self.0, Some(visit::<F>), (&raw mut test).cast())
            }
    }

    pub fn has_subquery(self) -> bool {
        // SAFETY: it is an expression.
        unsafe { sys::contain_subplans(self.0) }
    }

    /// Whether it calls a function that is as unpredictable as this, or more.
    pub fn is_at_least(self, volatility: Volatility) -> bool {
        // SAFETY: as above.
        unsafe {
            match volatility {
                Volatility::Immutable => true,
                Volatility::Stable => sys::contain_mutable_functions(self.0),
                Volatility::Volatile => sys::contain_volatile_functions(self.0),
            }
        }
    }
}

impl PartialEq for Expr<'_> {
    fn eq(&self, other: &Self) -> bool {
        // SAFETY: both are nodes.
        unsafe { sys::equal(self.0.cast(), other.0.cast()) }
    }
}

impl OperatorCall<'_> {
    fn operator(self) -> Oid {
        // SAFETY: the node is live.
        unsafe { (*self.raw).opno }
    }

    pub fn function(self) -> Function {
        // SAFETY: the lookup gives an invalid OID for an operator that is gone.
        Function(unsafe { sys::get_opcode(self.operator()) })
    }

    /// What the operator is in the default B-tree order of a type, if anything.
    pub fn comparison_for(self, type_oid: Oid) -> Option<Comparison> {
        use Comparison::*;
        // SAFETY: the lookups only read catalogs, and give zero for what they do not find.
        unsafe {
            let entry = sys::lookup_type_cache(
                sys::getBaseType(type_oid),
                sys::TYPECACHE_BTREE_OPFAMILY as i32,
            );
            let strategy =
                |operator| sys::get_op_opfamily_strategy(operator, (*entry).btree_opf) as u32;
            match strategy(self.operator()) {
                sys::BTLessStrategyNumber => Some(Less),
                sys::BTLessEqualStrategyNumber => Some(LessOrEqual),
                sys::BTEqualStrategyNumber => Some(Equal),
                sys::BTGreaterEqualStrategyNumber => Some(GreaterOrEqual),
                sys::BTGreaterStrategyNumber => Some(Greater),
                _ => (strategy(sys::get_negator(self.operator())) == sys::BTEqualStrategyNumber)
                    .then_some(NotEqual),
            }
        }
    }
}

impl<'a> AggregateCall<'a> {
    pub fn arguments(self) -> impl Iterator<Item = Expr<'a>> {
        // SAFETY: an aggregate's arguments are a target list.
        unsafe { Exprs::of_targets(self.arguments) }
    }
}

/// A list of expressions.
#[derive(Clone, Copy)]
pub struct Exprs<'a>(pub(super) *mut sys::List, PhantomData<Expr<'a>>);

impl<'a> Exprs<'a> {
    pub const NONE: Self = Self(null_mut(), PhantomData);

    /// # Safety
    /// The list is one of expressions, all of which last for `'a`.
    pub(in crate::pg) unsafe fn new(list: *mut sys::List) -> Self {
        Self(list, PhantomData)
    }

    /// # Safety
    /// The list is a target list, which lasts for `'a`.
    pub(in crate::pg) unsafe fn of_targets(
        targets: *mut sys::List,
    ) -> impl Iterator<Item = Expr<'a>> {
        // SAFETY: as the caller promises.
        unsafe { list::pointers::<sys::TargetEntry>(targets).map(|entry| Expr::new((*entry).expr)) }
    }

    pub fn from_iter(memory: Memory<'a>, items: impl IntoIterator<Item = Expr<'a>>) -> Self {
        Self(memory.enter(|| list::of_pointers(items.into_iter().map(Expr::raw))), PhantomData)
    }

    pub fn iter(self) -> impl Iterator<Item = Expr<'a>> {
        // SAFETY: the list is one of expressions, and does not change.
        unsafe { list::pointers::<sys::Node>(self.0).map(|node| Expr::new(node)) }
    }

    pub fn len(self) -> usize {
        // SAFETY: it is a list.
        unsafe { list::length(self.0) }
    }

    /// The columns that they need, once for each time that one occurs.
    pub fn columns(self, memory: Memory<'a>) -> Self {
        self.parts(memory, sys::PVC_RECURSE_PLACEHOLDERS)
    }

    /// The same for aggregates, and for the columns and placeholders outside any.
    pub fn aggregates(self, memory: Memory<'a>) -> Self {
        self.parts(memory, sys::PVC_INCLUDE_AGGREGATES | sys::PVC_INCLUDE_PLACEHOLDERS)
    }

    fn parts(self, memory: Memory<'a>, flags: u32) -> Self {
        // SAFETY: the server raises an error for a part that the flags do not provide for.
        let parts = memory.enter(|| unsafe { sys::pull_var_clause(self.0.cast(), flags as i32) });
        Self(parts, PhantomData)
    }

    /// The first of each that are equal. This takes quadratic time.
    pub fn distinct(self, memory: Memory<'a>) -> Self {
        // SAFETY: this is a list of nodes, and the result is a new one.
        Self(memory.enter(|| unsafe { sys::list_concat_unique(null_mut(), self.0) }), PhantomData)
    }
}
