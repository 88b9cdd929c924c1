//! Tests the rows of a heap page against the predicate of a partial index.
//!
//! Most predicates test columns for NULL, for truth, or against constants, perhaps after
//! some arithmetic. Those are read straight
//! from the rows, a column at a time. The executor runs any other.

use super::row_reader::RowReader;
use super::source::Source;
use crate::pg::data::memory;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, list, sys};
use crate::pg::plan::expr::Expr;

/// Lasts as long as its executor state.
pub(in crate::pg) struct Predicate {
    state: *mut sys::EState,
    slot: *mut sys::TupleTableSlot,
    expression: *mut sys::ExprState,
    /// `None` unless all conditions are simple.
    conditions: Option<Vec<(RowReader, Condition)>>,
    values: Vec<sys::Datum>,
}

/// A call that has its constant, and the place of the other value among its arguments.
type Call = (sys::FunctionCallInfo, usize);

enum Condition {
    IsNull(bool),
    IsTrue(bool),
    /// The first takes the column's value, each other one the result before, and the last decides.
    Calls(Vec<Call>),
}

impl Predicate {
    /// `None` unless the index is partial.
    ///
    /// # Safety
    /// The state is live, and the slot is one for the table's heap tuples.
    pub unsafe fn new(
        source: &Source,
        state: *mut sys::EState,
        slot: *mut sys::TupleTableSlot,
    ) -> Option<Self> {
        // SAFETY: as the caller promises. The predicate is a list of conditions that must all hold.
        unsafe {
            let clauses = Some((*source.info).ii_Predicate).filter(|list| !list.is_null())?;
            // This also checks the right to run each function.
            let expression = sys::ExecPrepareQual(clauses, state);
            sys::MakePerTupleExprContext(state);
            let simple = |clause| {
                let (position, condition) =
                    memory::within((*state).es_query_cxt, || simplify(clause))?;
                Some((RowReader::new(source.table, vec![position])?, condition))
            };
            let conditions = list::pointers(clauses).map(simple).collect();
            Some(Self { state, slot, expression, conditions, values: vec![] })
        }
    }

    /// # Safety
    /// The rows are the table's, on a pinned page.
    pub unsafe fn test(&mut self, rows: &mut [sys::HeapTupleData], passes: &mut [bool]) {
        assert_eq!(rows.len(), passes.len());
        // SAFETY: as the caller promises. There are this many rows and results.
        unsafe {
            if self.test_simply(rows, passes).is_none() {
                let (slot, context) = (self.slot, (*self.state).es_per_tuple_exprcontext);
                (*context).ecxt_scantuple = slot;
                // One guard serves all the rows.
                pg_guard_ffi_boundary(|| {
                    for (row, passes) in rows.iter_mut().zip(passes) {
                        bare::brisk_check_for_interrupts();
                        bare::ExecStoreHeapTuple(row, slot, false);
                        *passes = bare::ExecQual(self.expression, context);
                        if memory::is_in_use((*context).ecxt_per_tuple_memory) {
                            bare::MemoryContextReset((*context).ecxt_per_tuple_memory);
                        }
                    }
                });
            }
        }
    }

    /// `None` also if a row is older than one of the columns.
    ///
    /// # Safety
    /// As for [`Self::test`].
    unsafe fn test_simply(
        &mut self,
        rows: &[sys::HeapTupleData],
        passes: &mut [bool],
    ) -> Option<()> {
        passes.fill(true);
        self.values.resize(rows.len(), sys::Datum::null());
        for (reader, condition) in self.conditions.as_mut()? {
            for ((row, value), passes) in rows.iter().zip(&mut self.values).zip(&mut *passes) {
                let (mut read, mut is_null) = ([sys::Datum::null()], [true]);
                // SAFETY: as the caller promises.
                unsafe { reader.read(row, &mut read, &mut is_null) }.then_some(())?;
                *value = read[0];
                *passes &= match *condition {
                    Condition::IsNull(wanted) => is_null[0] == wanted,
                    Condition::IsTrue(wanted) => {
                        !is_null[0] && (value.value() as u8 != 0) == wanted
                    }
                    Condition::Calls(_) => !is_null[0],
                };
            }
            if let Condition::Calls(calls) = condition {
                // SAFETY: the values that pass are not NULL, and are what each call takes in its turn.
                calls
                    .iter()
                    .for_each(|&call| unsafe { apply(self.state, call, &mut self.values, passes) });
                passes
                    .iter_mut()
                    .zip(&self.values)
                    .for_each(|(passes, it)| *passes &= it.value() as u8 != 0);
            }
        }
        Some(())
    }
}

/// Replaces each value that passes with the call's result. One that gives NULL no longer passes.
///
/// # Safety
/// The call is prepared in this state, and the values that pass are of its argument's type.
unsafe fn apply(
    state: *mut sys::EState,
    (call, place): Call,
    values: &mut [sys::Datum],
    passes: &mut [bool],
) {
    // SAFETY: as the caller promises. The loop cannot panic, and holds nothing to drop.
    unsafe {
        let function = (*(*call).flinfo).fn_addr.expect("a function has an address");
        let argument = (&raw mut (*call).args).cast::<sys::NullableDatum>().add(place);
        let context = (*(*state).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
        let test_all = || {
            for (value, passes) in values.iter_mut().zip(passes).filter(|(_, passes)| **passes) {
                ((*argument).value, (*call).isnull) = (*value, false);
                *value = function(call);
                *passes = !(*call).isnull;
            }
        };
        memory::within(context, || pg_guard_ffi_boundary(test_all));
        memory::reset(context);
    }
}

/// The position of the column that a simple condition tests, and the test.
///
/// # Safety
/// `clause` is a condition of an index's predicate, and outlasts the result.
unsafe fn simplify(clause: *mut sys::Node) -> Option<(usize, Condition)> {
    // SAFETY: as the caller promises. Each node is cast to the type that its tag names.
    unsafe {
        match (*clause).type_ {
            sys::NodeTag::T_Var => Some((position(clause)?, Condition::IsTrue(true))),
            sys::NodeTag::T_BoolExpr => {
                let test = &*clause.cast::<sys::BoolExpr>();
                let negated = list::pointers(test.args).next();
                let negated = negated.filter(|_| test.boolop == sys::BoolExprType::NOT_EXPR)?;
                Some((position(negated)?, Condition::IsTrue(false)))
            }
            sys::NodeTag::T_NullTest => {
                let test = Some(&*clause.cast::<sys::NullTest>()).filter(|test| !test.argisrow)?;
                let wanted = test.nulltesttype == sys::NullTestType::IS_NULL;
                Some((position(test.arg.cast())?, Condition::IsNull(wanted)))
            }
            sys::NodeTag::T_OpExpr => {
                prepare_calls(clause).map(|(position, calls)| (position, Condition::Calls(calls)))
            }
            _ => None,
        }
    }
}

/// The column that an expression starts from, and the calls that it makes. They are all of built-in
/// operators, which keep no statistics. Each is a comparison, which frees what it detoasts, or else
/// takes and gives plain words.
///
/// # Safety
/// As for [`simplify`].
unsafe fn prepare_calls(node: *mut sys::Node) -> Option<(usize, Vec<Call>)> {
    // SAFETY: as the caller promises. The call has room for its two arguments.
    unsafe {
        sys::check_stack_depth();
        if let Some(position) = position(node) {
            return Some((position, vec![]));
        }
        let clause =
            ((*node).type_ == sys::NodeTag::T_OpExpr).then_some(node.cast::<sys::OpExpr>())?;
        let arguments: [*mut sys::Node; 2] =
            Vec::from_iter(list::pointers((*clause).args)).try_into().ok()?;
        let place = 1 - arguments.iter().position(|&it| (*it).type_ == sys::NodeTag::T_Const)?;
        let (constant, oid) =
            (&*arguments[1 - place].cast::<sys::Const>(), sys::get_opcode((*clause).opno));
        #[cfg(feature = "pg18")]
        let interpretations = sys::get_op_index_interpretation;
        #[cfg(not(feature = "pg18"))]
        let interpretations = sys::get_op_btree_interpretation;
        let is_word = |node: *mut sys::Node| sys::get_typbyval(sys::exprType(node));
        if constant.constisnull
            || oid.to_u32() >= sys::FirstGenbkiObjectId
            || !sys::func_strict(oid)
            || !(is_word(node) && is_word(arguments[place]))
                && interpretations((*clause).opno).is_null()
        {
            return None;
        }
        let (position, mut calls) = prepare_calls(arguments[place])?;
        let function = sys::palloc0(size_of::<sys::FmgrInfo>()).cast::<sys::FmgrInfo>();
        sys::fmgr_info(oid, function);
        (*function).fn_expr = clause.cast();
        let bytes =
            size_of::<sys::FunctionCallInfoBaseData>() + 2 * size_of::<sys::NullableDatum>();
        let call: sys::FunctionCallInfo = sys::palloc0(bytes).cast();
        ((*call).flinfo, (*call).nargs, (*call).fncollation) = (function, 2, (*clause).inputcollid);
        (*call).args.as_mut_slice(2)[1 - place].value = constant.constvalue;
        calls.push((call, place));
        Some((position, calls))
    }
}

/// That of the table's column which the node is, under whatever type.
///
/// # Safety
/// `node` is an expression.
unsafe fn position(node: *mut sys::Node) -> Option<usize> {
    // SAFETY: as the caller promises.
    usize::try_from(unsafe { Expr::new(node) }.as_column()?.number - 1).ok()
}
