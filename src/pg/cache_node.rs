//! The executor's nodes for the plans of [`super::cache_plan`].

use std::ffi::{CStr, c_void};
use std::ptr::{self, null_mut};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use super::cache_expr::{Condition, OwnTuple};
use super::guard::guard;
use super::list::{self, pointers};
use super::relation::Table;
use super::table_blocks::{BlockReader, ColumnNumber};
use super::value::Value;
use super::{BlockNumber, Oid, memory, sys};

pub(super) const SCAN_NAME: &CStr = c"BriskCacheScan";
pub(super) const AGGREGATE_NAME: &CStr = c"BriskCacheAggregate";
const TALLY_LABELS: [&CStr; 3] = [c"Cache Blocks", c"Heap Blocks", c"Skipped Blocks"];

/// How many blocks a scan took from the cache, read from the heap, and skipped.
pub type Tally = [u64; 3];

/// What the processes of one scan share.
#[derive(Default)]
pub struct Progress {
    pub blocks: AtomicU32,
    pub next_chunk: AtomicU32,
    /// The workers'.
    tally: [AtomicU64; 3],
}

impl Progress {
    fn restart(&self, blocks: BlockNumber) {
        self.blocks.store(blocks, Relaxed);
        self.next_chunk.store(0, Relaxed);
    }
}

pub struct Setup {
    pub reader: BlockReader,
    pub cached: Vec<ColumnNumber>,
    /// Those of the scan's own tuple.
    pub columns: Vec<ColumnNumber>,
    pub conditions: Vec<Condition>,
    pub tuple: OwnTuple,
    pub is_worker: bool,
    pub gives_addresses: bool,
}

/// It is dropped with the query's memory, so its `Drop` must not call the server.
pub trait Scan {
    fn new(setup: Setup) -> Self;
    /// Sets the own tuple to the next row that passes the simple conditions, if there is one.
    fn next_row(&mut self, progress: &Progress) -> bool;
    fn restart(&mut self);
    fn tally(&self) -> Tally;
    fn end(&mut self);
}

pub trait Aggregates<S> {
    /// Takes each aggregate's name, and its argument's type and place in the scans' own tuples.
    fn new<'a>(calls: impl Iterator<Item = (&'a CStr, Option<(Oid, usize)>)>) -> Self;
    /// Takes in all rows of a scan, and returns how many that was.
    fn consume(&mut self, scan: &mut S, progress: &Progress) -> u64;
    /// The results, in the current memory context.
    fn finish<'a>(self) -> Vec<Option<Value<'a>>>;
}

pub trait Executor {
    type Scan: Scan;
    type Aggregates: Aggregates<Self::Scan>;
}

/// # Safety
/// The plan is live.
pub(super) unsafe fn is_ours(plan: *const sys::CustomScan) -> bool {
    // SAFETY: as the caller promises.
    [SCAN_NAME, AGGREGATE_NAME].contains(&unsafe { CStr::from_ptr((*(*plan).methods).CustomName) })
}

pub(super) fn install<E: Executor>() {
    let register = |name: &CStr, create| {
        let methods = sys::CustomScanMethods {
            CustomName: name.as_ptr(),
            CreateCustomScanState: Some(create),
        };
        // SAFETY: the server keeps the pointer, and the name is a constant.
        unsafe { sys::RegisterCustomScanMethods(Box::leak(Box::new(methods))) }
    };
    register(SCAN_NAME, create_scan::<E::Scan>);
    register(AGGREGATE_NAME, create_aggregate::<E>);
}

/// A node in the query's memory, with its own copy of its methods.
#[repr(C)]
struct Node<T> {
    base: sys::CustomScanState,
    methods: sys::CustomExecMethods,
    own: T,
}

impl<T> Node<T> {
    fn create(methods: sys::CustomExecMethods, own: T) -> *mut sys::Node {
        let node =
            Value::from_struct(Self { base: Default::default(), methods, own }).pointer::<Self>();
        // SAFETY: the node has just been allocated.
        unsafe {
            (*node).base.ss.ps.type_ = sys::NodeTag::T_CustomScanState;
            (*node).base.methods = &raw const (*node).methods;
        }
        node.cast()
    }

    /// # Safety
    /// [`Self::create`] made the node, and nothing else uses its own part meanwhile.
    #[inline(always)]
    unsafe fn own<'a>(node: *mut sys::CustomScanState) -> &'a mut T {
        // SAFETY: as the caller promises.
        unsafe { &mut (*node.cast::<Self>()).own }
    }
}

struct Scanning<S> {
    /// Null until a row is asked for, which for most partitions under a LIMIT is never.
    scan: *mut S,
    /// They are prepared at once, under the rights of the user who starts the query.
    conditions: *mut sys::List,
    alone: Progress,
    /// Null unless the node is part of a parallel query that is running.
    shared: *const Progress,
    has_started: bool,
    /// What the workers have done.
    others: Tally,
}

impl<S: Scan> Scanning<S> {
    /// # Safety
    /// The node is a scan that is to run. `emits` says whether it will hand its rows to the executor.
    #[inline(always)]
    unsafe fn of<'a>(node: *mut sys::CustomScanState, emits: bool) -> (&'a mut S, &'a Progress) {
        // SAFETY: as the caller promises. The shared struct is mapped until the node is shut down.
        unsafe {
            let own = Node::<Self>::own(node);
            if !own.has_started {
                own.start(node, emits);
            }
            (&mut *own.scan, own.shared.as_ref().unwrap_or(&own.alone))
        }
    }

    /// # Safety
    /// As for [`Self::of`], and this is the node's own part.
    #[cold]
    unsafe fn start(&mut self, node: *mut sys::CustomScanState, emits: bool) {
        // SAFETY: as the caller promises.
        unsafe {
            if self.scan.is_null() {
                self.prepare(node, emits && may_be_current(node));
            }
            self.alone.restart(blocks(node));
        }
        self.has_started = true;
    }

    /// # Safety
    /// As for [`Self::start`].
    unsafe fn prepare(&mut self, node: *mut sys::CustomScanState, gives_addresses: bool) {
        // SAFETY: the executor keeps the table and the snapshot until the node ends. The planner has
        // seen that the table is a heap.
        unsafe {
            let (plan, state) = ((*node).ss.ps.plan.cast::<sys::CustomScan>(), (*node).ss.ps.state);
            let column =
                |entry: *mut sys::TargetEntry| (*(*entry).expr.cast::<sys::Var>()).varattno;
            let condition = |raw| Condition::new(raw, node.cast());
            let setup = || Setup {
                reader: BlockReader::open((*node).ss.ss_currentRelation, (*state).es_snapshot),
                cached: list::integers((*plan).custom_private)
                    .map(|it| it as ColumnNumber)
                    .collect(),
                columns: pointers((*plan).custom_scan_tlist).map(column).collect(),
                conditions: pointers(self.conditions).map(condition).collect(),
                tuple: OwnTuple(node.cast()),
                is_worker: sys::ParallelWorkerNumber >= 0,
                gives_addresses,
            };
            let context = (*state).es_query_cxt;
            self.scan = memory::attach(context, memory::within(context, || S::new(setup())));
        }
    }
}

/// # Safety
/// The node is a scan that has begun.
unsafe fn blocks(node: *mut sys::CustomScanState) -> BlockNumber {
    // SAFETY: the executor keeps a scan's table open.
    unsafe { Table::new((*node).ss.ss_currentRelation).blocks() }
}

/// Whether `WHERE CURRENT OF` could ask the node for its row's address. A declared cursor never has
/// such a plan, but the planner is not told that a portal will get a name.
///
/// # Safety
/// The node is running.
unsafe fn may_be_current(node: *mut sys::CustomScanState) -> bool {
    use sys::NodeTag::{T_AppendState, T_LimitState, T_ResultState, T_SubqueryScanState};
    // SAFETY: the portal and its query are running too.
    unsafe {
        let Some(portal) = sys::ActivePortal.as_ref().filter(|portal| *portal.name != 0) else {
            return false;
        };
        let query = portal.queryDesc.as_ref().filter(|query| query.estate == (*node).ss.ps.state);
        let mut top = query.map_or(null_mut(), |query| query.planstate);
        while top.as_ref().is_some_and(|top| matches!(top.type_, T_LimitState | T_ResultState)) {
            top = (*top).lefttree;
        }
        top == node.cast()
            || top
                .as_ref()
                .is_some_and(|top| matches!(top.type_, T_AppendState | T_SubqueryScanState))
    }
}

unsafe extern "C-unwind" fn create_scan<S: Scan>(_: *mut sys::CustomScan) -> *mut sys::Node {
    let methods = sys::CustomExecMethods {
        CustomName: SCAN_NAME.as_ptr(),
        BeginCustomScan: Some(begin_scan::<S>),
        ExecCustomScan: Some(next_row::<S>),
        ReScanCustomScan: Some(restart_scan::<S>),
        EndCustomScan: Some(end_scan::<S>),
        EstimateDSMCustomScan: Some(shared_bytes),
        InitializeDSMCustomScan: Some(share::<S>),
        ReInitializeDSMCustomScan: Some(share_again),
        InitializeWorkerCustomScan: Some(join::<S>),
        ShutdownCustomScan: Some(shut_down::<S>),
        ExplainCustomScan: Some(explain_scan::<S>),
        ..Default::default()
    };
    let (scan, alone) = (null_mut::<S>(), Progress::default());
    let own = Scanning {
        scan,
        conditions: null_mut(),
        alone,
        shared: ptr::null(),
        has_started: false,
        others: [0; 3],
    };
    // SAFETY: the executor is the caller.
    unsafe { guard(|| Node::create(methods, own)) }
}

unsafe extern "C-unwind" fn begin_scan<S: Scan>(
    node: *mut sys::CustomScanState,
    state: *mut sys::EState,
    flags: i32,
) {
    // SAFETY: the executor is the caller.
    unsafe {
        let plan = &*(*node).ss.ps.plan.cast::<sys::CustomScan>();
        // Workers rely on their leader to tell the store of the scan, and it may take no part itself.
        let may_have_workers =
            (*(*state).es_plannedstmt).parallelModeNeeded && plan.scan.plan.parallel_safe;
        guard(|| {
            // This checks the rights to the operators' functions, as for any other scan.
            sys::ExecInitQual(plan.custom_exprs, node.cast());
            let own = Node::<Scanning<S>>::own(node);
            let prepare = |clause| sys::brisk_prepare_condition(clause, node.cast());
            own.conditions = list::of_pointers(pointers(plan.custom_exprs).map(prepare));
            if may_have_workers && flags as u32 & sys::EXEC_FLAG_EXPLAIN_ONLY == 0 {
                own.prepare(node, false);
            }
        });
    }
}

unsafe extern "C-unwind" fn next_row<S: Scan>(
    node: *mut sys::CustomScanState,
) -> *mut sys::TupleTableSlot {
    // SAFETY: the executor is the caller. This frame holds nothing to drop.
    unsafe {
        let advance = || {
            let (scan, progress) = Scanning::<S>::of(node, true);
            scan.next_row(progress)
        };
        while guard(advance) {
            if (*node).ss.ps.qual.is_null() && (*node).ss.ps.ps_ProjInfo.is_null() {
                return (*node).ss.ss_ScanTupleSlot;
            }
            let output = sys::bare::brisk_output(node.cast());
            if !output.is_null() {
                return output;
            }
        }
        null_mut()
    }
}

unsafe extern "C-unwind" fn restart_scan<S: Scan>(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller.
    unsafe {
        let own = Node::<Scanning<S>>::own(node);
        own.has_started = false;
        guard(|| own.scan.as_mut().into_iter().for_each(S::restart));
    }
}

unsafe extern "C-unwind" fn end_scan<S: Scan>(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller.
    unsafe { guard(|| Node::<Scanning<S>>::own(node).scan.as_mut().into_iter().for_each(S::end)) }
}

unsafe extern "C-unwind" fn shared_bytes(
    _: *mut sys::CustomScanState,
    _: *mut sys::ParallelContext,
) -> usize {
    size_of::<Progress>()
}

unsafe extern "C-unwind" fn share<S: Scan>(
    node: *mut sys::CustomScanState,
    context: *mut sys::ParallelContext,
    shared: *mut c_void,
) {
    // SAFETY: the executor is the caller, with the memory that we asked for.
    unsafe {
        shared.cast::<Progress>().write(Progress::default());
        share_again(node, context, shared);
        Node::<Scanning<S>>::own(node).shared = shared.cast();
    }
}

unsafe extern "C-unwind" fn share_again(
    node: *mut sys::CustomScanState,
    _: *mut sys::ParallelContext,
    shared: *mut c_void,
) {
    // SAFETY: the executor is the caller, with the struct that `share` wrote.
    unsafe { guard(|| (*shared.cast::<Progress>()).restart(blocks(node))) }
}

unsafe extern "C-unwind" fn join<S: Scan>(
    node: *mut sys::CustomScanState,
    _: *mut sys::shm_toc,
    shared: *mut c_void,
) {
    // SAFETY: the executor is the caller.
    unsafe { Node::<Scanning<S>>::own(node).shared = shared.cast() }
}

/// Comes before the shared memory goes.
unsafe extern "C-unwind" fn shut_down<S: Scan>(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller, and the pointer is not used again.
    unsafe {
        let own = Node::<Scanning<S>>::own(node);
        let Some(shared) = std::mem::take(&mut own.shared).as_ref() else { return };
        for (at, total) in shared.tally.iter().enumerate() {
            if sys::ParallelWorkerNumber >= 0 {
                total.fetch_add(own.scan.as_ref().map_or(0, |scan| scan.tally()[at]), Relaxed);
            } else {
                own.others[at] += total.load(Relaxed);
            }
        }
    }
}

unsafe extern "C-unwind" fn explain_scan<S: Scan>(
    node: *mut sys::CustomScanState,
    ancestors: *mut sys::List,
    output: *mut sys::ExplainState,
) {
    // SAFETY: EXPLAIN is the caller.
    unsafe {
        guard(|| {
            let own = Node::<Scanning<S>>::own(node);
            if sys::brisk_explain_conditions(node, ancestors, output.cast()) {
                let tally = own.scan.as_ref().map_or([0; 3], S::tally);
                for (at, label) in TALLY_LABELS.into_iter().enumerate() {
                    sys::brisk_explain_count(
                        label.as_ptr(),
                        tally[at] + own.others[at],
                        output.cast(),
                    );
                }
            }
        })
    }
}

/// The name of an aggregate, and the type of its argument.
///
/// # Safety
/// The call is a simple one.
pub(super) unsafe fn aggregate_of<'a>(call: *const sys::Aggref) -> (&'a CStr, Option<Oid>) {
    // SAFETY: as the caller promises. A built-in function has a name.
    unsafe {
        let name = CStr::from_ptr(sys::get_func_name((*call).aggfnoid));
        (name, list::oids((*call).aggargtypes).next().map(|oid| sys::getBaseType(oid)))
    }
}

/// Whether an aggregate's node has given its row.
struct IsDone(bool);

unsafe extern "C-unwind" fn create_aggregate<E: Executor>(
    _: *mut sys::CustomScan,
) -> *mut sys::Node {
    let methods = sys::CustomExecMethods {
        CustomName: AGGREGATE_NAME.as_ptr(),
        BeginCustomScan: Some(begin_aggregate),
        ExecCustomScan: Some(aggregate::<E>),
        ReScanCustomScan: Some(restart_aggregate),
        EndCustomScan: Some(end_aggregate),
        ..Default::default()
    };
    // SAFETY: the executor is the caller.
    unsafe { guard(|| Node::create(methods, IsDone(false))) }
}

unsafe extern "C-unwind" fn begin_aggregate(
    node: *mut sys::CustomScanState,
    state: *mut sys::EState,
    flags: i32,
) {
    // SAFETY: the executor is the caller.
    unsafe {
        guard(|| {
            let plan = (*node).ss.ps.plan.cast::<sys::CustomScan>();
            for entry in pointers::<sys::TargetEntry>((*plan).custom_scan_tlist) {
                sys::brisk_require_execute((*(*entry).expr.cast::<sys::Aggref>()).aggfnoid);
            }
            let plans = pointers((*plan).custom_plans);
            (*node).custom_ps =
                list::of_pointers(plans.map(|plan| sys::ExecInitNode(plan, state, flags)));
        })
    }
}

/// Takes whole vectors from its children, and never asks them for a row.
unsafe extern "C-unwind" fn aggregate<E: Executor>(
    node: *mut sys::CustomScanState,
) -> *mut sys::TupleTableSlot {
    // SAFETY: the executor is the caller, and each child is checked to be a scan of ours.
    unsafe {
        if std::mem::replace(&mut Node::<IsDone>::own(node).0, true) {
            return null_mut();
        }
        guard(|| {
            let plan = (*node).ss.ps.plan.cast::<sys::CustomScan>();
            let calls = pointers::<sys::TargetEntry>((*plan).custom_scan_tlist)
                .zip(list::integers((*plan).custom_private))
                .map(|(entry, place)| {
                    let (name, argument) = aggregate_of((*entry).expr.cast());
                    (name, argument.map(|argument| (argument, place as usize)))
                });
            let mut aggregates = memory::in_temporary_context(|| E::Aggregates::new(calls));
            for child in pointers::<sys::CustomScanState>((*node).custom_ps) {
                assert!(
                    (*child).ss.ps.type_ == sys::NodeTag::T_CustomScanState
                        && CStr::from_ptr((*(*child).methods).CustomName) == SCAN_NAME
                );
                let clock = (*child).ss.ps.instrument.as_mut().map(ptr::from_mut);
                clock.into_iter().for_each(|clock| sys::InstrStartNode(clock));
                let (scan, progress) = Scanning::<E::Scan>::of(child, false);
                let rows = aggregates.consume(scan, progress);
                clock.into_iter().for_each(|clock| sys::InstrStopNode(clock, rows as f64));
            }

            // The slot takes a copy, since running the conditions resets this context.
            let results =
                memory::within((*(*node).ss.ps.ps_ExprContext).ecxt_per_tuple_memory, || {
                    aggregates.finish()
                });
            let values = Vec::from_iter(results.iter().map(|it| it.unwrap_or(Value::from_word(0))));
            OwnTuple(node.cast())
                .set(&values, &Vec::from_iter(results.iter().map(Option::is_none)));
            let slot = (*node).ss.ss_ScanTupleSlot;
            sys::brisk_materialize_slot(slot);
        });
        sys::bare::brisk_output(node.cast())
    }
}

unsafe extern "C-unwind" fn restart_aggregate(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller.
    unsafe {
        Node::<IsDone>::own(node).0 = false;
        guard(|| {
            for child in pointers::<sys::PlanState>((*node).custom_ps) {
                if !(*node).ss.ps.chgParam.is_null() {
                    sys::UpdateChangedParamSet(child, (*node).ss.ps.chgParam);
                }
                sys::ExecReScan(child);
            }
        })
    }
}

unsafe extern "C-unwind" fn end_aggregate(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller.
    unsafe { guard(|| pointers((*node).custom_ps).for_each(|child| sys::ExecEndNode(child))) }
}
