//! What the executor gives a custom scan that is running.

use std::cell::Cell;
use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::null_mut;

use serde::de::DeserializeOwned;
use smallvec::SmallVec;

use super::expr::{Expr, Exprs, OperatorCall, View};
use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{self, Memory, Scratch};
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

    /// The conditions that it tests itself. Their columns are those of its own tuple.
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

    /// Whether any condition is left to the executor.
    #[inline]
    pub fn has_other_conditions(&self) -> bool {
        // SAFETY: the node is live.
        unsafe { !(*self.raw).ss.ps.qual.is_null() }
    }

    /// Tests a row against those, which `fill` sets.
    pub fn passes<'r>(&self, fill: impl FnOnce(&mut OwnRow<'r>)) -> bool {
        // SAFETY: the node is live, and its row is emptied before the values go.
        unsafe {
            let mut row = OwnRow::new(self.raw.cast());
            fill(&mut row);
            let is_passing = row.is_set() && pg_guard_ffi_boundary(|| passes(self.raw.cast()));
            OwnRow::new(self.raw.cast());
            is_passing
        }
    }

    /// Prepares an expression of the plan that reads no column.
    pub fn prepare(&self, expr: Expr<'q>) -> Computation<'q> {
        assert!(!expr.contains(|part| matches!(part.view(), View::Column(_))));
        // SAFETY: the expression is one of this node's plan.
        let state = self
            .memory()
            .enter(|| unsafe { sys::ExecInitExpr(expr.raw().cast(), self.raw.cast()) });
        Computation { expr, state, query: self.query(), room: None, value: None, copy: None }
    }

    /// Prepares an operator of the plan, which is strict and returns a boolean.
    pub fn prepare_test(&self, call: OperatorCall<'q>) -> OperatorTest<'q> {
        let mut function = sys::FmgrInfo::default();
        // SAFETY: a plan's operators have their functions, and the node lasts for the query.
        unsafe {
            sys::fmgr_info_cxt((*call.raw).opfuncid, &mut function, self.memory().raw());
            function.fn_expr = call.raw.cast();
            OperatorTest { function, collation: (*call.raw).inputcollid, call, storages: None }
        }
    }
}

/// Whether a node's own tuple passes the conditions that are left to the executor.
///
/// # Safety
/// The tuple is set, and an error may jump over this frame.
#[inline]
pub(super) unsafe fn passes(scan: *mut sys::ScanState) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        let (context, conditions) = ((*scan).ps.ps_ExprContext, (*scan).ps.qual);
        bare::brisk_check_for_interrupts();
        if memory::is_in_use((*context).ecxt_per_tuple_memory) {
            bare::MemoryContextReset((*context).ecxt_per_tuple_memory);
        }
        (*context).ecxt_scantuple = (*scan).ss_ScanTupleSlot;
        let is_passing = conditions.is_null() || bare::ExecQual(conditions, context);
        if let Some(counts) = (*scan).ps.instrument.as_mut().filter(|_| !is_passing) {
            counts.nfiltered1 += 1.0;
        }
        is_passing
    }
}

fn storage_of(expr: Expr) -> Storage {
    Storage::of_type(expr.base_type()).expect("a plan's expression has a real type")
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

/// An expression that reads no column, and its latest value.
pub struct Computation<'q> {
    expr: Expr<'q>,
    state: *mut sys::ExprState,
    query: *mut sys::EState,
    /// Made on first use.
    room: Option<(*mut sys::ExprContext, Storage)>,
    value: Option<sys::Datum>,
    /// Holds a copy of what that points to, since a parameter's value may go at any time.
    copy: Option<Scratch>,
}

impl Computation<'_> {
    pub fn compute(&mut self) {
        let mut is_null = false;
        // SAFETY: the query is running, and the result is one of the expression's type.
        unsafe {
            let first = || (sys::CreateExprContext(self.query), storage_of(self.expr));
            let (context, storage) = *self.room.get_or_insert_with(first);
            self.value = None;
            sys::ReScanExprContext(context);
            let datum = sys::ExecEvalExprSwitchContext(self.state, context, &mut is_null);
            let length = match storage {
                _ if is_null => return,
                Storage::Word => None,
                _ if matches!(self.expr.view(), View::Constant) => None,
                Storage::Fixed(length) => Some(length as i32),
                Storage::Varlena => Some(-1),
                Storage::CString => Some(-2),
            };
            let copy = |length| {
                self.copy
                    .get_or_insert_with(Scratch::small)
                    .run(|| sys::datumCopy(datum, false, length))
            };
            self.value = Some(length.map_or(datum, copy));
        }
    }

    /// `None` for NULL, and until it has been computed.
    #[inline]
    pub fn value(&self) -> Option<Value<'_>> {
        let (_, storage) = self.room?;
        // SAFETY: the copy lasts until the next is made.
        self.value.map(|datum| unsafe { Value::from_datum(datum, storage) })
    }
}

/// An operator that is strict and returns a boolean.
pub struct OperatorTest<'q> {
    function: sys::FmgrInfo,
    collation: Oid,
    call: OperatorCall<'q>,
    /// Those of its operands, which are looked up on first use.
    storages: Option<[Storage; 2]>,
}

impl OperatorTest<'_> {
    /// Clears the mask for each value that fails. The values are the operand on that `side`, and those that
    /// the mask lacks are not asked for. May allocate in the current memory context.
    #[inline]
    pub fn keep<'v>(
        &mut self,
        (side, other): (usize, Value),
        mask: &mut [u8],
        mut value_at: impl FnMut(usize) -> Value<'v>,
    ) {
        /// So many calls share a guard.
        const AT_ONCE: usize = 256;
        #[repr(C)]
        struct TwoArguments(sys::FunctionCallInfoBaseData, [sys::NullableDatum; 2]);

        let storages = *self.storages.get_or_insert_with(|| self.call.operands.map(storage_of));
        let other = sys::NullableDatum { value: other.datum_as(storages[1 - side]), isnull: false };
        let function = self.function.fn_addr.expect("a function has an address");
        let header = sys::FunctionCallInfoBaseData {
            flinfo: &mut self.function,
            fncollation: self.collation,
            nargs: 2,
            ..Default::default()
        };
        let (mut call, mut values) =
            (TwoArguments(header, [other; 2]), SmallVec::<[_; AT_ONCE]>::new());
        let call = &raw mut call;
        for (first, mask) in (0..).step_by(AT_ONCE).zip(mask.chunks_mut(AT_ONCE)) {
            let selected = (first..).zip(&*mask).filter(|(_, mask)| **mask != 0);
            values.clear();
            values.extend(selected.map(|(row, _)| value_at(row).datum_as(storages[side])));
            // SAFETY: these are the function's arguments. The loop cannot panic, and holds nothing to drop.
            unsafe {
                pg_guard_ffi_boundary(|| {
                    for (mask, &value) in mask.iter_mut().filter(|mask| **mask != 0).zip(&values) {
                        ((*call).1, (*call).0.isnull) = ([other; 2], false);
                        (*call).1[side & 1].value = value;
                        if function(call.cast()).value() == 0 || (*call).0.isnull {
                            *mask = 0;
                        }
                    }
                });
            }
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

    /// Shows the conditions that the node tests itself, if it has any.
    pub fn own_conditions(&self, label: &CStr) {
        // SAFETY: as above.
        unsafe {
            let (plan, output) = ((*self.node).ss.ps.plan, &*self.output);
            let conditions = (*plan.cast::<sys::CustomScan>()).custom_exprs;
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
