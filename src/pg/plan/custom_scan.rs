//! A node of a plan whose work a feature does. [`super::custom_path`] offers it to the planner.

use std::ffi::{CStr, c_void};
use std::ptr::{self, null_mut};
use std::sync::atomic::AtomicU64;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::expr::Expr;
use super::node::{Explanation, Node, OwnRow, start_row, without_jit};
use crate::pg::data::memory;
use crate::pg::exec::hash_join::JoinKey;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, list, sys};

/// The name of every such node starts with this.
const PREFIX: &[u8] = b"Brisk";

/// What the processes of one parallel scan share. It starts as zeros.
pub type SharedWords = [AtomicU64; 8];

pub trait CustomScan: 'static {
    /// As EXPLAIN shows it.
    const NAME: &'static CStr;
    /// What the planner tells the executor, beside expressions.
    type Plan: Serialize + DeserializeOwned;
    /// The node while the query `'q` runs.
    type State<'q>: ScanState<'q, Self::Plan>;
}

/// It is dropped with the query's memory, perhaps during an abort, so its `Drop` must not call the server.
pub trait ScanState<'q, Plan>: Sized {
    /// Comes as the query starts, under the rights of the user who starts it.
    fn begin(node: Node<'q, Plan>) -> Self;
    /// Sets the next row, if there is one. The executor then computes the node's output.
    fn next_row<'s>(&'s mut self, shared: Option<&SharedWords>, row: &mut OwnRow<'s>) -> bool;
    fn restart(&mut self);
    fn end(&mut self) {}
    /// Tells it that a row is of no use unless a join has a partner for one of its outputs.
    fn take_join_key(&mut self, _output: Expr<'q>, _key: JoinKey<'q>) {}
    /// In the leader of a parallel scan, before the workers start. That may happen again.
    fn share(&self, _shared: &SharedWords) {}
    /// In each process, before what they share goes.
    fn leave(&self, _shared: &SharedWords) {}
    fn explain(&self, _output: &Explanation) {}
}

/// Makes plans with such nodes readable. It comes as the library is loaded.
pub fn register<S: CustomScan>() {
    assert!(S::NAME.to_bytes().starts_with(PREFIX));
    let methods = sys::CustomScanMethods {
        CustomName: S::NAME.as_ptr(),
        CreateCustomScanState: Some(create::<S>),
    };
    // SAFETY: the server keeps the pointer, and the name is a constant.
    unsafe { sys::RegisterCustomScanMethods(Box::leak(Box::new(methods))) }
}

/// # Safety
/// The plan is live.
pub(super) unsafe fn is_ours(plan: *const sys::CustomScan) -> bool {
    // SAFETY: as the caller promises.
    unsafe { CStr::from_ptr((*(*plan).methods).CustomName) }.to_bytes().starts_with(PREFIX)
}

/// A node in the query's memory, with its own copy of its methods.
#[repr(C)]
struct WholeNode {
    base: sys::CustomScanState,
    methods: sys::CustomExecMethods,
    /// The feature's state, once the node has begun.
    state: *mut c_void,
    /// Null unless the node is part of a parallel query that is running.
    shared: *const SharedWords,
}

/// # Safety
/// [`create`] made the node for `S`, it has begun, and nothing else uses its state meanwhile.
#[inline(always)]
unsafe fn state_of<'a, 'q, S: CustomScan>(
    node: *mut sys::CustomScanState,
) -> (&'a mut S::State<'q>, Option<&'a SharedWords>) {
    // SAFETY: as the caller promises. What is shared is mapped until the node is shut down.
    unsafe {
        let node = node.cast::<WholeNode>();
        (&mut *(*node).state.cast(), (*node).shared.as_ref())
    }
}

/// A node's state, if it is an `S`.
///
/// # Safety
/// The node has begun, its query lasts for `'q`, and nothing else uses its state meanwhile.
pub(in crate::pg) unsafe fn state_if<'a, 'q, S: CustomScan>(
    node: *mut sys::PlanState,
) -> Option<&'a mut S::State<'q>> {
    let custom = node.cast::<sys::CustomScanState>();
    // SAFETY: as the caller promises. The tag gives the node's type, and the name who has made it.
    unsafe {
        ((*node).type_ == sys::NodeTag::T_CustomScanState
            && CStr::from_ptr((*(*custom).methods).CustomName) == S::NAME)
            .then(|| state_of::<S>(custom).0)
    }
}

/// The children of a node, which that drives itself and never asks for a row.
pub struct Children<'q>(*mut sys::List, std::marker::PhantomData<Node<'q, ()>>);

impl<'q> Children<'q> {
    /// Lends out a child, which is a `C`, with what it shares. `None` if there is none with that number. `drive`
    /// returns how many rows it took, for EXPLAIN.
    pub fn drive<C: CustomScan>(
        &mut self,
        number: usize,
        drive: impl FnOnce(&mut C::State<'q>, Option<&SharedWords>) -> u64,
    ) -> Option<()> {
        // SAFETY: each child has begun, and is checked to be of that kind. Only its parent uses it.
        unsafe {
            let child = list::pointers_from::<sys::PlanState>(self.0, number).next()?;
            assert!(state_if::<C>(child).is_some());
            let clock = (*child).instrument.as_mut().map(ptr::from_mut);
            clock.into_iter().for_each(|clock| sys::InstrStartNode(clock));
            let (state, shared) = state_of::<C>(child.cast());
            let rows = drive(state, shared);
            clock.into_iter().for_each(|clock| sys::InstrStopNode(clock, rows as f64));
            Some(())
        }
    }
}

impl<'q, Plan> Node<'q, Plan> {
    /// Takes the node's children. That can be done once.
    pub fn take_children(&mut self) -> Children<'q> {
        Children(std::mem::take(&mut self.children), std::marker::PhantomData)
    }
}

unsafe extern "C-unwind" fn create<S: CustomScan>(_: *mut sys::CustomScan) -> *mut sys::Node {
    let methods = sys::CustomExecMethods {
        CustomName: S::NAME.as_ptr(),
        BeginCustomScan: Some(begin::<S>),
        ExecCustomScan: Some(next_row::<S>),
        ReScanCustomScan: Some(restart::<S>),
        EndCustomScan: Some(end::<S>),
        EstimateDSMCustomScan: Some(shared_bytes),
        InitializeDSMCustomScan: Some(share::<S>),
        ReInitializeDSMCustomScan: Some(share_again::<S>),
        InitializeWorkerCustomScan: Some(join),
        ShutdownCustomScan: Some(shut_down::<S>),
        ExplainCustomScan: Some(explain::<S>),
        ..Default::default()
    };
    // SAFETY: the executor is the caller, and the node has just been allocated.
    unsafe {
        guard(|| {
            let node = memory::hand_over(WholeNode {
                base: Default::default(),
                methods,
                state: null_mut(),
                shared: ptr::null(),
            });
            (*node).base.ss.ps.type_ = sys::NodeTag::T_CustomScanState;
            (*node).base.methods = &raw const (*node).methods;
            node.cast()
        })
    }
}

unsafe extern "C-unwind" fn begin<S: CustomScan>(
    node: *mut sys::CustomScanState,
    query: *mut sys::EState,
    flags: i32,
) {
    // SAFETY: the executor is the caller, and its memory lasts for the query.
    unsafe {
        guard(|| {
            let plan = &*(*node).ss.ps.plan.cast::<sys::CustomScan>();
            let children =
                list::pointers(plan.custom_plans).map(|plan| sys::ExecInitNode(plan, query, flags));
            (*node).custom_ps = without_jit(query, || list::of_pointers(children));
            let state = S::State::begin(Node::new(node));
            (*node.cast::<WholeNode>()).state = memory::attach((*query).es_query_cxt, state).cast();
        })
    }
}

unsafe extern "C-unwind" fn next_row<S: CustomScan>(
    node: *mut sys::CustomScanState,
) -> *mut sys::TupleTableSlot {
    // SAFETY: the executor is the caller, and this frame holds nothing to drop. The row borrows from the
    // state, which is not changed before the executor is done with the row.
    unsafe {
        let scan = &raw mut (*node).ss;
        let advance = || {
            let ((state, shared), mut row) = (state_of::<S>(node), OwnRow::new(scan));
            state.next_row(shared, &mut row) && row.is_set()
        };
        match (guard(advance), (*scan).ps.ps_ProjInfo) {
            (false, _) => null_mut(),
            (true, projection) if projection.is_null() => (*scan).ss_ScanTupleSlot,
            (true, projection) => {
                start_row(scan);
                bare::ExecProject(projection)
            }
        }
    }
}

unsafe extern "C-unwind" fn restart<S: CustomScan>(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller.
    unsafe {
        guard(|| {
            OwnRow::new(node.cast());
            state_of::<S>(node).0.restart();
            for child in list::pointers::<sys::PlanState>((*node).custom_ps) {
                if !(*node).ss.ps.chgParam.is_null() {
                    sys::UpdateChangedParamSet(child, (*node).ss.ps.chgParam);
                }
                sys::ExecReScan(child);
            }
        })
    }
}

unsafe extern "C-unwind" fn end<S: CustomScan>(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller.
    unsafe {
        guard(|| {
            state_of::<S>(node).0.end();
            list::pointers((*node).custom_ps).for_each(|child| sys::ExecEndNode(child));
        })
    }
}

unsafe extern "C-unwind" fn shared_bytes(
    _: *mut sys::CustomScanState,
    _: *mut sys::ParallelContext,
) -> usize {
    size_of::<SharedWords>()
}

unsafe extern "C-unwind" fn share<S: CustomScan>(
    node: *mut sys::CustomScanState,
    context: *mut sys::ParallelContext,
    shared: *mut c_void,
) {
    // SAFETY: the executor is the caller, with the memory that we asked for.
    unsafe {
        shared.cast::<SharedWords>().write(SharedWords::default());
        join(node, null_mut(), shared);
        share_again::<S>(node, context, shared);
    }
}

unsafe extern "C-unwind" fn share_again<S: CustomScan>(
    node: *mut sys::CustomScanState,
    _: *mut sys::ParallelContext,
    shared: *mut c_void,
) {
    // SAFETY: the executor is the caller, with the words that `share` wrote.
    unsafe { guard(|| state_of::<S>(node).0.share(&*shared.cast())) }
}

unsafe extern "C-unwind" fn join(
    node: *mut sys::CustomScanState,
    _: *mut sys::shm_toc,
    shared: *mut c_void,
) {
    // SAFETY: the executor is the caller.
    unsafe { (*node.cast::<WholeNode>()).shared = shared.cast() }
}

unsafe extern "C-unwind" fn shut_down<S: CustomScan>(node: *mut sys::CustomScanState) {
    // SAFETY: the executor is the caller, and the pointer is not used again.
    unsafe {
        if let Some(shared) = std::mem::take(&mut (*node.cast::<WholeNode>()).shared).as_ref() {
            guard(|| state_of::<S>(node).0.leave(shared));
        }
    }
}

unsafe extern "C-unwind" fn explain<S: CustomScan>(
    node: *mut sys::CustomScanState,
    ancestors: *mut sys::List,
    output: *mut sys::ExplainState,
) {
    // SAFETY: EXPLAIN is the caller.
    unsafe { guard(|| state_of::<S>(node).0.explain(&Explanation { node, ancestors, output })) }
}
