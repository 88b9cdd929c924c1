//! What running an expression or a plan may do, beyond computing a result from its inputs.
//!
//! Every kind of node is listed here by name. One that is not, as a later release may bring, is
//! [`Act::Unknown`].

use std::collections::BTreeSet;
use std::ffi::c_void;

use super::custom_scan;
use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::data::function::Function;
use crate::pg::data::memory::hand_over;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::sys::NodeTag::*;
use crate::pg::ffi::{list, sys};
use crate::pg::relation::handle::{Lock, is_system};
use crate::pg::relation::table::Table;

pub enum Act {
    Call(Function),
    /// It draws from a sequence, which it must lock unless the transaction has.
    NextValue {
        is_locked: bool,
    },
    /// Its plan is walked apart, with the statement's other plans.
    Subquery,
    LockRows,
    ReadForeignTable,
    Unknown,
}

/// Shows each act of what it walks to a visitor, and each function only once. It allocates in the
/// current memory context.
pub struct Walk<'a> {
    visit: &'a mut dyn FnMut(Act),
    functions: BTreeSet<u32>,
    made_types: BTreeSet<u32>,
    read_types: BTreeSet<u32>,
    /// The addresses of the nodes of plans, since several may share one.
    plans: BTreeSet<usize>,
}

impl<'a> Walk<'a> {
    pub fn new(visit: &'a mut dyn FnMut(Act)) -> Self {
        let (functions, made_types, read_types, plans) = Default::default();
        Self { visit, functions, made_types, read_types, plans }
    }

    pub(in crate::pg) fn note(&mut self, act: Act) {
        (self.visit)(act);
    }

    fn call(&mut self, function: Oid) {
        if self.functions.insert(function.to_u32()) {
            self.note(Act::Call(Function(function)));
        }
    }

    fn draw_from(&mut self, sequence: Option<Oid>) {
        let is_locked = |oid| Lock::Insert.is_held_on(oid);
        self.note(Act::NextValue { is_locked: sequence.is_some_and(is_locked) });
    }

    /// Runs `work` for the server, which has been given `walk` by a method below.
    ///
    /// # Safety
    /// As that says.
    unsafe fn resume(walk: *mut c_void, work: impl FnOnce(&mut Walk)) -> bool {
        // SAFETY: the method that lent it is waiting for the server to return.
        unsafe { guard(|| work(&mut *walk.cast())) };
        false
    }

    /// # Safety
    /// `node` is null, an analysed expression or a list of those.
    pub(in crate::pg) unsafe fn expression<T>(&mut self, node: *mut T) {
        unsafe extern "C-unwind" fn child(node: *mut sys::Node, walk: *mut c_void) -> bool {
            // SAFETY: the server passes a part of the expression.
            unsafe { Walk::resume(walk, |walk| walk.expression(node)) }
        }
        unsafe extern "C-unwind" fn call(function: Oid, walk: *mut c_void) -> bool {
            // SAFETY: the server passes on what it was given below.
            unsafe { Walk::resume(walk, |walk| walk.call(function)) }
        }
        let node = node.cast::<sys::Node>();
        // SAFETY: as the caller promises. A node's tag gives its type, and the server's walker checks
        // the depth of the stack.
        unsafe {
            let Some(tag) = node.as_ref().map(|node| node.type_) else { return };
            match tag {
                T_Var | T_Const | T_Param => return self.reading(sys::exprType(node)),
                T_CaseTestExpr | T_CoerceToDomainValue | T_SQLValueFunction => return,
                T_FuncExpr if (*node.cast::<sys::FuncExpr>()).funcid == sys::F_NEXTVAL.into() => {
                    let name =
                        list::pointers::<sys::Const>((*node.cast::<sys::FuncExpr>()).args).next();
                    let name = name.filter(|&name| (*name).xpr.type_ == T_Const);
                    self.draw_from(name.map(|name| ((*name).constvalue.value() as u32).into()));
                }
                T_FuncExpr | T_OpExpr | T_DistinctExpr | T_NullIfExpr | T_ScalarArrayOpExpr
                | T_RowCompareExpr | T_Aggref | T_WindowFunc | T_CoerceViaIO => {
                    sys::check_functions_in_node(node, Some(call), (&raw mut *self).cast());
                    if matches!(tag, T_FuncExpr | T_CoerceViaIO) {
                        self.value_of(sys::exprType(node));
                    }
                }
                T_CoerceToDomain => self.value_of(sys::exprType(node)),
                #[cfg(any(feature = "pg17", feature = "pg18"))]
                T_JsonExpr => self.value_of(sys::exprType(node)),
                T_RangeTblFunction => {
                    let types = (*node.cast::<sys::RangeTblFunction>()).funccoltypes;
                    list::oids(types).for_each(|oid| self.value_of(oid));
                }
                T_TableFunc => {
                    let types = (*node.cast::<sys::TableFunc>()).coltypes;
                    list::oids(types).for_each(|oid| self.value_of(oid));
                }
                T_NextValueExpr => self.draw_from(Some((*node.cast::<sys::NextValueExpr>()).seqid)),
                T_SubPlan => self.note(Act::Subquery),
                T_List | T_TargetEntry | T_WithCheckOption | T_MergeAction | T_NamedArgExpr
                | T_BoolExpr | T_NullTest | T_BooleanTest | T_CaseExpr | T_CoalesceExpr
                | T_MinMaxExpr | T_GroupingFunc | T_RelabelType | T_CollateExpr | T_ArrayExpr
                | T_ArrayCoerceExpr | T_SubscriptingRef | T_RowExpr | T_FieldSelect
                | T_FieldStore | T_ConvertRowtypeExpr | T_XmlExpr => {}
                #[cfg(not(feature = "pg15"))]
                T_JsonValueExpr | T_JsonConstructorExpr | T_JsonIsPredicate => {}
                #[cfg(any(feature = "pg17", feature = "pg18"))]
                T_JsonBehavior | T_MergeSupportFunc => {}
                #[cfg(feature = "pg18")]
                T_ReturningExpr => {}
                _ => return self.note(Act::Unknown),
            }
            sys::brisk_walk_expression(node, Some(child), (&raw mut *self).cast());
        }
    }

    /// Walks a table's checks, its generated columns and the conditions of its triggers.
    pub fn rules_of(&mut self, table: &Table) {
        // SAFETY: the relation is open and locked, so its rules stay. Each text is that of an
        // expression, and is parsed before the server can replace it.
        unsafe {
            for trigger in table.each_trigger().filter(|trigger| !trigger.tgqual.is_null()) {
                self.expression(sys::stringToNode(trigger.tgqual));
            }
            let rules = || (*(*table.0).rd_att).constr.as_ref();
            for at in 0..rules().map_or(0, |rules| rules.num_check.into()) {
                let check = *rules().expect("it has checks").check.add(at);
                self.expression(sys::stringToNode(check.ccbin));
            }
            if rules().is_some_and(|rules| rules.num_defval > 0) {
                let generated = table.columns().filter(|(_, column)| column.attgenerated != 0);
                generated
                    .for_each(|(at, _)| self.expression(sys::build_column_default(table.0, at)));
            }
        }
    }

    /// Walks what an INSERT runs to make a value for each of a table's columns: its default, and its type's checks.
    pub fn values_for(&mut self, table: &Table) {
        for (at, column) in table.columns() {
            self.value_of(column.atttypid);
            if column.attidentity == 0 {
                // SAFETY: the relation is open and has this column. The result is null or an expression.
                unsafe { self.expression(sys::build_column_default(table.0, at)) }
            }
        }
    }

    /// Making a value of a type runs the checks of each domain within it.
    pub(in crate::pg) fn value_of(&mut self, oid: Oid) {
        if is_system(oid) || !self.made_types.insert(oid.to_u32()) {
            return;
        }
        self.reading(oid);
        // SAFETY: a type that is gone has no kind, and the list is a new one.
        unsafe {
            if sys::get_typtype(oid) as u8 == sys::TYPTYPE_DOMAIN {
                // The current context holds on to the checks through this, until it is reset.
                let checks = hand_over(sys::DomainConstraintRef::default());
                sys::InitDomainConstraintRef(oid, checks, sys::CurrentMemoryContext, false);
                for check in list::pointers::<sys::DomainConstraintState>((*checks).constraints) {
                    self.expression((*check).check_expr);
                }
            }
        }
        for_types_within(oid, |within| self.value_of(within));
    }

    /// Any value may reach a built-in function that makes JSON, which calls its type's cast to that.
    fn reading(&mut self, oid: Oid) {
        if is_system(oid) || !self.read_types.insert(oid.to_u32()) {
            return;
        }
        let (mut cast, explicit) = (sys::InvalidOid, sys::CoercionContext::COERCION_EXPLICIT);
        // SAFETY: a type that is gone raises an error.
        unsafe { sys::find_coercion_pathway(sys::JSONOID, oid, explicit, &mut cast) };
        if cast != sys::InvalidOid {
            self.call(cast);
        }
        for_types_within(oid, |within| self.reading(within));
    }

    /// # Safety
    /// `state` is null, or a node of a plan that has been started.
    pub(in crate::pg) unsafe fn plan(&mut self, state: *mut sys::PlanState) {
        unsafe extern "C-unwind" fn child(state: *mut sys::PlanState, walk: *mut c_void) -> bool {
            // SAFETY: the server passes a part of the plan.
            unsafe { Walk::resume(walk, |walk| walk.plan(state)) }
        }
        // SAFETY: as the caller promises. A node's tag gives its type.
        unsafe {
            let Some(plan) = state.as_ref().map(|state| state.plan) else { return };
            if !self.plans.insert(state.addr()) {
                return;
            }
            check_for_interrupts();
            macro_rules! walk {
                ($node:ident: $($($field:ident).+),+) => {{
                    $(self.expression((*plan.cast::<sys::$node>()).$($field).+);)+
                }};
            }
            match (*plan).type_ {
                T_Result => walk!(Result: resconstantqual),
                T_ValuesScan => walk!(ValuesScan: values_lists),
                T_FunctionScan => walk!(FunctionScan: functions),
                T_TableFuncScan => walk!(TableFuncScan: tablefunc),
                T_TidScan => walk!(TidScan: tidquals),
                T_TidRangeScan => walk!(TidRangeScan: tidrangequals),
                T_IndexScan => walk!(IndexScan: indexqual, indexorderby),
                T_IndexOnlyScan => walk!(IndexOnlyScan: indexqual, indexorderby),
                T_BitmapIndexScan => walk!(BitmapIndexScan: indexqual),
                T_NestLoop => walk!(Join: joinqual),
                T_HashJoin => walk!(HashJoin: join.joinqual, hashclauses),
                T_MergeJoin => walk!(MergeJoin: join.joinqual, mergeclauses),
                T_Memoize => walk!(Memoize: param_exprs),
                T_WindowAgg => walk!(WindowAgg: startOffset, endOffset, runCondition),
                T_Limit => walk!(Limit: limitOffset, limitCount),
                T_LockRows => self.note(Act::LockRows),
                T_ForeignScan => {
                    self.note(Act::ReadForeignTable);
                    walk!(ForeignScan: fdw_exprs, fdw_recheck_quals);
                }
                T_CustomScan if custom_scan::is_ours(plan.cast()) => {
                    walk!(CustomScan: custom_exprs)
                }
                // A condition by which partitions are pruned is also among those of their scans.
                T_Append | T_MergeAppend => {}
                T_Agg
                | T_BitmapAnd
                | T_BitmapHeapScan
                | T_BitmapOr
                | T_CteScan
                | T_Group
                | T_Hash
                | T_IncrementalSort
                | T_Material
                | T_NamedTuplestoreScan
                | T_ProjectSet
                | T_RecursiveUnion
                | T_SeqScan
                | T_SetOp
                | T_Sort
                | T_SubqueryScan
                | T_Unique
                | T_WorkTableScan => {}
                _ => return self.note(Act::Unknown),
            }
            walk!(Plan: targetlist, qual);
            sys::brisk_walk_plan(state, Some(child), (&raw mut *self).cast());
        }
    }
}

/// Visits the types of a type's parts.
fn for_types_within(oid: Oid, mut visit: impl FnMut(Oid)) {
    // SAFETY: a type that is gone raises an error, or has no part. The descriptor is a copy.
    unsafe {
        sys::check_stack_depth();
        match sys::get_typtype(oid) as u8 {
            sys::TYPTYPE_DOMAIN => visit(sys::getBaseType(oid)),
            sys::TYPTYPE_COMPOSITE => {
                let columns = sys::lookup_rowtype_tupdesc_copy(oid, -1);
                let column = |at| descriptor::column(columns, at as usize).atttypid;
                (0..(*columns).natts).map(column).for_each(visit);
            }
            sys::TYPTYPE_RANGE => visit(sys::get_range_subtype(oid)),
            sys::TYPTYPE_MULTIRANGE => visit(sys::get_multirange_range(oid)),
            _ => visit(sys::get_element_type(oid)),
        }
    }
}
