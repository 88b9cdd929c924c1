//! Views of the expressions of a query or a plan.

use std::ffi::c_void;
use std::marker::PhantomData;
use std::ptr::null_mut;

use crate::pg::Oid;
use crate::pg::data::function::{Function, Volatility};
use crate::pg::data::memory::Memory;
use crate::pg::data::order::Collation;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::guard::{guard, pg_guard_ffi_boundary};
use crate::pg::ffi::sys::NodeTag::*;
use crate::pg::ffi::{bare, list, sys};
use crate::pg::relation::table::ColumnNumber;

/// An analysed expression, which lasts for `'a` and does not change.
#[derive(Clone, Copy)]
pub struct Expr<'a>(*mut sys::Node, PhantomData<&'a sys::Node>);

/// The kinds of expression that some feature tells apart.
pub enum View<'a> {
    Column(ColumnRef),
    /// `None` stands for NULL.
    Constant(Option<Value<'a>>),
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
    /// `IS TRUE` and its kin, which ask for a value that may be NULL.
    BooleanTest {
        argument: Expr<'a>,
        wanted: Option<bool>,
        is_negated: bool,
    },
    /// Of a function or an operator.
    Call(Call<'a>),
    /// Of an operator, with each element of the array that is its second argument.
    ArrayCall {
        call: Call<'a>,
        is_any: bool,
    },
    /// A cast that leaves its value as it is.
    Relabeling(Expr<'a>),
    And(Exprs<'a>),
    Or(Exprs<'a>),
    Not(Expr<'a>),
    Case(Case<'a>),
    /// It stands for the subject of a CASE, or for an element in the cast of an array.
    Subject,
    Coalesce(Exprs<'a>),
    Aggregate(AggregateCall<'a>),
    Other,
}

#[derive(Clone, Copy)]
pub struct ColumnRef {
    /// In a scan's plan, that of its own tuple's column. From one.
    pub number: ColumnNumber,
}

#[derive(Clone, Copy)]
pub struct Call<'a> {
    pub function: Function,
    /// Invalid unless the call is an operator's.
    operator: Oid,
    /// `None` if its arguments have none.
    pub collation: Option<Collation>,
    pub arguments: Exprs<'a>,
}

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub subject: Option<Expr<'a>>,
    branches: *mut sys::List,
    pub otherwise: Expr<'a>,
}

#[derive(Clone, Copy)]
pub struct AggregateCall<'a> {
    pub function: Function,
    pub is_distinct: bool,
    /// Whether it has ORDER BY or WITHIN GROUP.
    pub is_ordered: bool,
    pub filter: Option<Expr<'a>>,
    arguments: *mut sys::List,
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
            let optional = |part: *mut sys::Expr| (!part.is_null()).then(|| Self::new(part));
            let call = |function: Oid, operator, collation: Oid, arguments| Call {
                function: Function(if function == sys::InvalidOid {
                    sys::get_opcode(operator)
                } else {
                    function
                }),
                operator,
                collation: (collation != sys::InvalidOid).then_some(Collation(collation)),
                arguments: Exprs::new(arguments),
            };
            match (*self.0).type_ {
                T_Var => {
                    let column = &*self.0.cast::<sys::Var>();
                    View::Column(ColumnRef { number: column.varattno })
                }
                T_Const => {
                    let it = &*self.0.cast::<sys::Const>();
                    let storage = Storage::new(it.constlen as i16, it.constbyval);
                    View::Constant(
                        (!it.constisnull).then(|| Value::from_datum(it.constvalue, storage)),
                    )
                }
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
                T_BooleanTest => {
                    use sys::BoolTestType::*;
                    let it = &*self.0.cast::<sys::BooleanTest>();
                    let wanted = match it.booltesttype {
                        IS_TRUE | IS_NOT_TRUE => Some(true),
                        IS_FALSE | IS_NOT_FALSE => Some(false),
                        _ => None,
                    };
                    let is_negated =
                        [IS_NOT_TRUE, IS_NOT_FALSE, IS_NOT_UNKNOWN].contains(&it.booltesttype);
                    View::BooleanTest { argument: Self::new(it.arg), wanted, is_negated }
                }
                T_OpExpr => {
                    let it = &*self.0.cast::<sys::OpExpr>();
                    View::Call(call(it.opfuncid, it.opno, it.inputcollid, it.args))
                }
                T_FuncExpr => {
                    let it = &*self.0.cast::<sys::FuncExpr>();
                    View::Call(call(it.funcid, sys::InvalidOid, it.inputcollid, it.args))
                }
                T_ScalarArrayOpExpr => {
                    let it = &*self.0.cast::<sys::ScalarArrayOpExpr>();
                    View::ArrayCall {
                        call: call(it.opfuncid, it.opno, it.inputcollid, it.args),
                        is_any: it.useOr,
                    }
                }
                T_RelabelType => {
                    View::Relabeling(Self::new((*self.0.cast::<sys::RelabelType>()).arg))
                }
                T_BoolExpr => {
                    let it = &*self.0.cast::<sys::BoolExpr>();
                    match (it.boolop, Exprs::new(it.args)) {
                        (sys::BoolExprType::AND_EXPR, parts) => View::And(parts),
                        (sys::BoolExprType::OR_EXPR, parts) => View::Or(parts),
                        (_, parts) => parts.iter().next().map_or(View::Other, View::Not),
                    }
                }
                T_CaseExpr => {
                    let it = &*self.0.cast::<sys::CaseExpr>();
                    optional(it.defresult).map_or(View::Other, |otherwise| {
                        View::Case(Case { subject: optional(it.arg), branches: it.args, otherwise })
                    })
                }
                T_CaseTestExpr => View::Subject,
                T_CoalesceExpr => {
                    View::Coalesce(Exprs::new((*self.0.cast::<sys::CoalesceExpr>()).args))
                }
                T_Aggref => {
                    let it = &*self.0.cast::<sys::Aggref>();
                    View::Aggregate(AggregateCall {
                        function: Function(it.aggfnoid),
                        is_distinct: !it.aggdistinct.is_null(),
                        is_ordered: !it.aggorder.is_null(),
                        filter: optional(it.aggfilter),
                        arguments: it.args,
                    })
                }
                _ => View::Other,
            }
        }
    }

    /// What it is under any casts that leave its value as it is.
    pub fn without_relabeling(mut self) -> Self {
        while let View::Relabeling(inner) = self.view() {
            self = inner;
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

    /// How its result is passed.
    pub fn storage(self) -> Storage {
        Storage::of_type(self.base_type()).expect("an expression has a real type")
    }

    /// Whether its type has one, as `char(5)` and `numeric(9, 2)` do.
    pub fn has_modifier(self) -> bool {
        // SAFETY: it is an expression.
        unsafe { sys::exprTypmod(self.0) >= 0 }
    }

    /// The type of its elements, if it is an array. Domains are resolved.
    pub fn element_type(self) -> Oid {
        // SAFETY: the lookups give an invalid OID for none.
        unsafe {
            Some(sys::get_element_type(self.base_type()))
                .filter(|&it| it != sys::InvalidOid)
                .map_or(sys::InvalidOid, |it| sys::getBaseType(it))
        }
    }

    pub fn collation(self) -> Option<Collation> {
        // SAFETY: it is an expression.
        Some(unsafe { sys::exprCollation(self.0) })
            .filter(|&it| it != sys::InvalidOid)
            .map(Collation)
    }

    /// Shows it to `visit`, and then its parts if that says so, and so on. A part may be a list, which is
    /// [`View::Other`] and has no type. Subqueries are not looked into.
    pub fn walk<F: FnMut(Self) -> bool>(self, mut visit: F) {
        unsafe extern "C-unwind" fn step<'a, F: FnMut(Expr<'a>) -> bool>(
            node: *mut sys::Node,
            visit: *mut c_void,
        ) -> bool {
            // SAFETY: the server passes a part of the expression, and the function that it was given. An error
            // in its walk jumps over this frame, which holds nothing to drop.
            !node.is_null()
                && unsafe {
                    guard(|| (*visit.cast::<F>())(Expr::new(node)))
                        && bare::brisk_walk_expression(node, Some(step::<F>), visit)
                }
        }
        // SAFETY: the server's walker checks the depth of the stack.
        unsafe { pg_guard_ffi_boundary(|| step::<F>(self.0, (&raw mut visit).cast())) };
    }

    /// Whether it, or any part of it, passes a test.
    pub fn contains(self, mut test: impl FnMut(Self) -> bool) -> bool {
        let mut is_found = false;
        self.walk(|part| {
            is_found = is_found || test(part);
            !is_found
        });
        is_found
    }

    pub fn returns_set(self) -> bool {
        // SAFETY: it is an expression.
        unsafe { sys::expression_returns_set(self.0) }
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

impl Call<'_> {
    /// What the operator is in the default B-tree order of a type, if anything.
    pub fn comparison_for(self, type_oid: Oid) -> Option<Comparison> {
        use Comparison::*;
        (self.operator != sys::InvalidOid).then_some(())?;
        // SAFETY: the lookups only read catalogs, and give zero for what they do not find.
        unsafe {
            let entry = sys::lookup_type_cache(
                sys::getBaseType(type_oid),
                sys::TYPECACHE_BTREE_OPFAMILY as i32,
            );
            let strategy =
                |operator| sys::get_op_opfamily_strategy(operator, (*entry).btree_opf) as u32;
            match strategy(self.operator) {
                sys::BTLessStrategyNumber => Some(Less),
                sys::BTLessEqualStrategyNumber => Some(LessOrEqual),
                sys::BTEqualStrategyNumber => Some(Equal),
                sys::BTGreaterEqualStrategyNumber => Some(GreaterOrEqual),
                sys::BTGreaterStrategyNumber => Some(Greater),
                _ => (strategy(sys::get_negator(self.operator)) == sys::BTEqualStrategyNumber)
                    .then_some(NotEqual),
            }
        }
    }
}

impl<'a> Case<'a> {
    /// Each condition, with its result.
    pub fn branches(self) -> impl Iterator<Item = [Expr<'a>; 2]> {
        // SAFETY: that is a list of these structs.
        unsafe {
            list::pointers::<sys::CaseWhen>(self.branches)
                .map(|it| [(*it).expr, (*it).result].map(|it| Expr::new(it)))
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

    /// All of them, if there are just so many.
    pub fn exactly<const N: usize>(self) -> Option<[Expr<'a>; N]> {
        Vec::from_iter(self.iter().take(N + 1)).try_into().ok()
    }

    /// The columns that they need, once for each time that one occurs.
    pub fn columns(self, memory: Memory<'a>) -> Self {
        let flags = sys::PVC_RECURSE_PLACEHOLDERS as i32;
        // SAFETY: the server raises an error for a part that the flags do not provide for.
        Self(memory.enter(|| unsafe { sys::pull_var_clause(self.0.cast(), flags) }), PhantomData)
    }

    /// The first of each that are equal. This takes quadratic time.
    pub fn distinct(self, memory: Memory<'a>) -> Self {
        // SAFETY: this is a list of nodes, and the result is a new one.
        Self(memory.enter(|| unsafe { sys::list_concat_unique(null_mut(), self.0) }), PhantomData)
    }
}
