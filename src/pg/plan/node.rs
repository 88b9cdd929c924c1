//! What the executor gives a custom scan that is running.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;

use serde::de::DeserializeOwned;

use super::expr::{Expr, Exprs, View};
use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{self, Memory};
use crate::pg::data::tid::Tid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, list, sys};
use crate::pg::relation::table::Table;
use crate::pg::storage::table_blocks::BlockReader;

/// A node of the query `'q`, for which the planner has left a `Plan`.
pub struct Node<'q, Plan> {
    raw: *mut sys::CustomScanState,
    pub(super) children: *mut sys::List,
    query: PhantomData<(Cell<&'q ()>, Plan)>,
}

impl<'q, Plan> Node<'q, Plan> {
    /// # Safety
    /// The executor is beginning the node, whose query lasts for `'q`.
    pub(super) unsafe fn new(raw: *mut sys::CustomScanState) -> Self {
        // SAFETY: as the caller promises.
        Self { raw, children: unsafe { (*raw).custom_ps }, query: PhantomData }
    }

    fn plan(&self) -> &'q sys::CustomScan {
        // SAFETY: a plan does not change while it runs.
        unsafe { &*(*self.raw).ss.ps.plan.cast() }
    }

    fn query(&self) -> *mut sys::EState {
        // SAFETY: the node is live.
        unsafe { (*self.raw).ss.ps.state }
    }

    pub fn data(&self) -> Plan
    where
        Plan: DeserializeOwned,
    {
        // SAFETY: that list has one string.
        let text = unsafe {
            list::pointers::<sys::String>(self.plan().custom_private)
                .next()
                .map(|it| CStr::from_ptr((*it).sval))
        };
        serde_json::from_slice(text.unwrap_or_default().to_bytes())
            .expect("the planner has written it")
    }

    /// What its own tuple holds.
    pub fn own_tuple(&self) -> impl Iterator<Item = Expr<'q>> + use<'q, Plan> {
        // SAFETY: that is a target list.
        unsafe { Exprs::of_targets(self.plan().custom_scan_tlist) }
    }

    /// What it hands to its parent. Their columns are those of its own tuple.
    pub fn outputs(&self) -> impl Iterator<Item = Expr<'q>> + use<'q, Plan> {
        // SAFETY: that is a target list.
        unsafe { Exprs::of_targets(self.plan().scan.plan.targetlist) }
    }

    /// Its relation's restrictions, in the order in which a sequential scan would test them. It must do that itself.
    pub fn own_conditions(&self) -> Exprs<'q> {
        // SAFETY: that is a list of expressions.
        unsafe { Exprs::new(self.plan().custom_exprs) }
    }

    pub fn memory(&self) -> Memory<'q> {
        // SAFETY: that context lasts for the query.
        unsafe { Memory::new((*self.query()).es_query_cxt) }
    }

    /// The table of a node that scans one.
    pub fn table(&self) -> &'q Table {
        // SAFETY: the executor keeps a scan's table open.
        unsafe {
            assert!(!(*self.raw).ss.ss_currentRelation.is_null());
            Table::in_field(&raw const (*self.raw).ss.ss_currentRelation)
        }
    }

    /// Reads that, under the query's snapshot.
    pub fn open_reader(&self) -> BlockReader<'q> {
        // SAFETY: the executor keeps the snapshot until the query ends.
        unsafe { BlockReader::open(self.table(), (*self.query()).es_snapshot) }
    }

    /// Whether the query is to run, and may give this node to parallel workers.
    pub fn may_have_workers(&self) -> bool {
        // SAFETY: the query is live.
        let (query, plan) = unsafe { (&*self.query(), &*(*self.query()).es_plannedstmt) };
        plan.parallelModeNeeded
            && self.plan().scan.plan.parallel_safe
            && query.es_top_eflags as u32 & sys::EXEC_FLAG_EXPLAIN_ONLY == 0
    }

    /// Whether `WHERE CURRENT OF` could ask the node for its row's address, through a portal that has a name.
    pub fn may_be_current(&self) -> bool {
        use sys::NodeTag::{T_AppendState, T_LimitState, T_ResultState, T_SubqueryScanState};
        // SAFETY: the active portal and its query are running.
        unsafe {
            let Some(portal) = sys::ActivePortal.as_ref().filter(|portal| *portal.name != 0) else {
                return false;
            };
            let query = portal.queryDesc.as_ref().filter(|query| query.estate == self.query());
            let mut top = query.map_or(null_mut(), |query| query.planstate);
            while top.as_ref().is_some_and(|top| matches!(top.type_, T_LimitState | T_ResultState))
            {
                top = (*top).lefttree;
            }
            top == self.raw.cast()
                || top
                    .as_ref()
                    .is_some_and(|top| matches!(top.type_, T_AppendState | T_SubqueryScanState))
        }
    }

    /// Prepares an expression of the plan, and checks the user's rights to its functions.
    pub fn prepare(&self, expr: Expr<'q>) -> Computation<'q> {
        // SAFETY: the expression is one of this node's plan.
        let state = self.memory().enter(|| unsafe {
            without_jit(self.query(), || sys::ExecInitExpr(expr.raw().cast(), self.raw.cast()))
        });
        let mut columns = Vec::new();
        expr.walk(|part| {
            if let View::Column(column) = part.view() {
                let place = column.number as usize - 1;
                columns.extend((!columns.contains(&place)).then_some(place));
            }
            true
        });
        Computation { node: self.raw, state, storage: expr.storage(), columns, query: PhantomData }
    }
}

/// Runs `work` so that the expressions which it prepares are not compiled. Most of ours never run.
///
/// # Safety
/// The query is live. After an error it is not used again.
pub(super) unsafe fn without_jit<T>(query: *mut sys::EState, work: impl FnOnce() -> T) -> T {
    // SAFETY: as the caller promises.
    unsafe {
        let flags = std::mem::take(&mut (*query).es_jit_flags);
        let result = work();
        (*query).es_jit_flags = flags;
        result
    }
}

/// Frees what was computed for a node's last row, and returns the context for its next.
///
/// # Safety
/// The node is live, and an error may jump over this frame.
#[inline]
pub(super) unsafe fn start_row(scan: *mut sys::ScanState) -> *mut sys::ExprContext {
    // SAFETY: as the caller promises.
    unsafe {
        let context = (*scan).ps.ps_ExprContext;
        bare::brisk_check_for_interrupts();
        if memory::is_in_use((*context).ecxt_per_tuple_memory) {
            bare::MemoryContextReset((*context).ecxt_per_tuple_memory);
        }
        (*context).ecxt_scantuple = (*scan).ss_ScanTupleSlot;
        context
    }
}

/// A node's own tuple, whose values last for `'r`.
pub struct OwnRow<'r> {
    slot: *mut sys::TupleTableSlot,
    /// A node that needs no column has a slot for all of its table's, which nothing reads.
    has_columns: bool,
    values: PhantomData<Cell<Value<'r>>>,
}

impl<'r> OwnRow<'r> {
    /// Empties the tuple.
    ///
    /// # Safety
    /// The node is live. Nobody reads the tuple after `'r`.
    #[inline(always)]
    pub(super) unsafe fn new(scan: *mut sys::ScanState) -> Self {
        // SAFETY: as the caller promises. The slot is a virtual one, which may have been given a copy.
        unsafe {
            let slot = (*scan).ss_ScanTupleSlot;
            if u32::from((*slot).tts_flags) & sys::TTS_FLAG_SHOULDFREE != 0 {
                sys::ExecClearTuple(slot);
            }
            (*slot).tts_flags |= sys::TTS_FLAG_EMPTY as u16;
            let has_columns =
                !(*(*scan).ps.plan.cast::<sys::CustomScan>()).custom_scan_tlist.is_null();
            Self { slot, has_columns, values: PhantomData }
        }
    }

    #[inline(always)]
    pub(super) fn is_set(&self) -> bool {
        // SAFETY: the slot is live.
        u32::from(unsafe { (*self.slot).tts_flags }) & sys::TTS_FLAG_EMPTY == 0
    }

    /// Gives each column its value, which has the column's type.
    #[inline(always)]
    pub fn set(&mut self, mut value_of: impl FnMut(usize) -> Option<Value<'r>>) {
        // SAFETY: the slot has a place for each column. A word is never taken for a reference.
        unsafe {
            let sys::TupleTableSlot {
                tts_tupleDescriptor: columns, tts_values, tts_isnull, ..
            } = *self.slot;
            for at in 0..usize::from(self.has_columns) * (*columns).natts as usize {
                let value = value_of(at);
                assert!(
                    descriptor::is_by_value(columns, at) || !matches!(value, Some(Value::Word(_)))
                );
                tts_values.add(at).write(value.map_or(sys::Datum::null(), Value::datum));
                tts_isnull.add(at).write(value.is_none());
            }
            (*self.slot).tts_flags &= !(sys::TTS_FLAG_EMPTY as u16);
            (*self.slot).tts_nvalid = (*columns).natts as i16;
        }
    }

    /// Gives it its row's address, for `WHERE CURRENT OF`.
    pub fn set_address(&mut self, table: Oid, tid: Tid) {
        // SAFETY: the slot is live.
        unsafe { ((*self.slot).tts_tableOid, (*self.slot).tts_tid) = (table, tid.raw()) }
    }
}

/// An expression of a node's plan that is ready to run.
pub struct Computation<'q> {
    node: *mut sys::CustomScanState,
    state: *mut sys::ExprState,
    storage: Storage,
    /// The places in the node's own tuple that it reads.
    pub columns: Vec<usize>,
    query: PhantomData<Cell<&'q ()>>,
}

impl Computation<'_> {
    /// Lends out its result, for a row with these values in its columns. This empties the node's own tuple.
    #[inline]
    pub fn run<'r, T>(
        &self,
        mut value_of: impl FnMut(usize) -> Option<Value<'r>>,
        read: impl FnOnce(Option<Value>) -> T,
    ) -> T {
        let (scan, mut is_null) = (self.node.cast(), false);
        // SAFETY: the node is live, and its row is emptied before the values go. The result is one of the
        // expression's type, and lasts until the node's next row.
        unsafe {
            OwnRow::new(scan)
                .set(|at| if self.columns.contains(&at) { value_of(at) } else { None });
            let datum = pg_guard_ffi_boundary(|| {
                bare::ExecEvalExprSwitchContext(self.state, start_row(scan), &mut is_null)
            });
            OwnRow::new(scan);
            read((!is_null).then(|| Value::from_datum(datum, self.storage)))
        }
    }
}

/// The output of EXPLAIN for one node.
pub struct Explanation {
    pub(super) node: *mut sys::CustomScanState,
    pub(super) ancestors: *mut sys::List,
    pub(super) output: *mut sys::ExplainState,
}

impl Explanation {
    pub fn has_run(&self) -> bool {
        // SAFETY: EXPLAIN is in progress.
        unsafe { (*self.output).analyze }
    }

    /// Shows some of the node's conditions, unless that is none.
    pub fn conditions<'a>(&self, label: &CStr, conditions: impl Iterator<Item = Expr<'a>>) {
        let conditions = list::of_pointers(conditions.map(Expr::raw));
        // SAFETY: as above.
        unsafe {
            let (plan, output) = ((*self.node).ss.ps.plan, &*self.output);
            if !conditions.is_null() {
                let names = sys::set_deparse_context_plan(output.deparse_cxt, plan, self.ancestors);
                let text = sys::deparse_expression(
                    sys::make_ands_explicit(conditions).cast(),
                    names,
                    output.verbose,
                    false,
                );
                sys::ExplainPropertyText(label.as_ptr(), text, self.output);
            }
        }
    }

    pub fn count(&self, label: &CStr, count: u64) {
        // SAFETY: as above.
        unsafe {
            sys::ExplainPropertyUInteger(label.as_ptr(), std::ptr::null(), count, self.output)
        }
    }
}
