//! The executor states in which AFTER triggers fire.
//!
//! COPY and deferred triggers each make a private one, and pass it to no hook. But a state is the first thing in a
//! memory context of its own, and those form a tree. So we make one ourselves to see what that context is called and
//! where in it the state lies, and then look there in others of that name. The state's tag and its pointer to its
//! context confirm each find. Whoever finds none goes without.

use std::marker::PhantomData;

use once_cell::sync::Lazy;

use crate::pg::data::memory::Memory;
use crate::pg::ffi::{list, sys};

/// So many children of a context are looked at. The newest come first.
const NEWEST: usize = 6;
/// A command in a procedure runs two contexts below that of its portal.
const LEVELS: usize = 3;

/// The address of such a context's name, and how far into the context its state lies.
static LAYOUT: Lazy<Option<(usize, usize)>> = Lazy::new(|| {
    // SAFETY: the state is ours, and is not used once it is freed.
    unsafe {
        let state = sys::CreateExecutorState();
        let context = (*state).es_query_cxt;
        let (name, offset) = ((*context).name.addr(), state.addr().wrapping_sub(context.addr()));
        sys::FreeExecutorState(state);
        // The context's first block, of this size, is allocated together with it.
        let last = sys::ALLOCSET_DEFAULT_INITSIZE as usize - size_of::<sys::EState>();
        (offset <= last).then_some((name, offset))
    }
});

/// A state that lasts for `'a`.
#[derive(Clone, Copy)]
pub struct Executor<'a>(pub(super) *mut sys::EState, PhantomData<&'a ()>);

impl Executor<'_> {
    /// # Safety
    /// As the type says.
    #[inline]
    pub(super) unsafe fn new(state: *mut sys::EState) -> Self {
        Self(state, PhantomData)
    }

    /// Visits the newest states below a context.
    pub fn for_each_below(memory: Memory, mut visit: impl FnMut(Executor)) {
        /// # Safety
        /// The context is live, and `visit` deletes none.
        unsafe fn walk(
            parent: sys::MemoryContext,
            levels: usize,
            visit: &mut impl FnMut(Executor),
        ) {
            let Some((name, offset)) = *LAYOUT else { return };
            // SAFETY: as the caller promises. A context with that name has the size of ours, and its state
            // was initialised before any other code ran.
            unsafe {
                let live = |context: sys::MemoryContext| Some(context).filter(|it| !it.is_null());
                let children =
                    std::iter::successors(live((*parent).firstchild), |&it| live((*it).nextchild));
                for context in children.take(NEWEST) {
                    let state = context.wrapping_byte_add(offset).cast::<sys::EState>();
                    if (*context).name.addr() == name
                        && (*state).type_ == sys::NodeTag::T_EState
                        && (*state).es_query_cxt == context
                    {
                        visit(Executor::new(state));
                    } else if levels > 1 {
                        walk(context, levels - 1, visit);
                    }
                }
            }
        }
        // SAFETY: the context is live, and no safe code can delete one that it has not made.
        unsafe { walk(memory.raw(), LEVELS, &mut visit) }
    }

    /// The same below the contexts that are current during a command, and as a transaction commits.
    pub fn for_each_private(mut visit: impl FnMut(Executor)) {
        // SAFETY: each is null or live.
        unsafe {
            let (own, top) = (sys::CurTransactionContext, sys::TopTransactionContext);
            let inner = if own == top { std::ptr::null_mut() } else { own };
            for root in [sys::PortalContext, top, inner, sys::MessageContext] {
                if !root.is_null() {
                    Self::for_each_below(Memory::new(root), &mut visit);
                }
            }
        }
    }

    /// Every table that it has opened to change, or to fire the triggers of.
    #[inline]
    pub(super) fn targets(self) -> impl Iterator<Item = *mut sys::ResultRelInfo> {
        // SAFETY: the state is live, and its lists do not change while we only read them.
        unsafe {
            let state = &*self.0;
            list::pointers(state.es_opened_result_relations)
                .chain(list::pointers(state.es_tuple_routing_result_relations))
                .chain(list::pointers(state.es_trig_target_relations))
        }
    }

    /// The triggers of a partition that has been routed to fire on a target of their own, which core opens with
    /// the first of them. This opens those now.
    pub fn open_partitions_for_triggers(self) {
        // SAFETY: the state is live, and has locked each partition that it has routed to.
        unsafe {
            for routed in
                list::pointers::<sys::ResultRelInfo>((*self.0).es_tuple_routing_result_relations)
            {
                if (*routed).ri_TrigDesc.as_ref().is_some_and(|has| has.trig_insert_after_row) {
                    let table = (*(*routed).ri_RelationDesc).rd_id;
                    sys::ExecGetTriggerResultRel(self.0, table, std::ptr::null_mut());
                }
            }
        }
    }
}
