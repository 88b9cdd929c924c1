//! The rows that flow into the top node of an INSERT, UPDATE or MERGE.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::ptr;

use super::guard::{guard, pg_guard_ffi_boundary};
use super::hooks::Listener;
use super::relation::{Index, Table};
use super::value::Row;
use super::{list, memory, sys};

type Slot = *mut sys::TupleTableSlot;

thread_local! {
    /// That of the innermost statement.
    static TAPPED: Cell<*const Input> = const { Cell::new(ptr::null()) };
}

pub struct Input {
    top: *mut sys::ModifyTableState,
    /// The input node's own function, while ours stands in for it.
    produce: Cell<sys::ExecProcNodeMtd>,
    /// Whether the caller stops after some rows.
    has_limit: bool,
    /// How many rows later the listener wants to hear of one.
    quiet: Cell<u32>,
    /// How many of the routed partitions have been visited.
    visited: Cell<usize>,
    ahead: OnceCell<Option<RefCell<Ahead>>>,
}

/// Rows that were taken from the input early.
struct Ahead {
    memory: sys::MemoryContext,
    rows: VecDeque<Slot>,
    /// The row that the top node is working on.
    lent: Option<Slot>,
    spare: Vec<Slot>,
    is_open: bool,
}

/// # Safety
/// `slot` is null or live.
#[inline]
unsafe fn is_empty(slot: Slot) -> bool {
    // SAFETY: as the caller promises.
    unsafe { slot.as_ref() }.is_none_or(|slot| u32::from(slot.tts_flags) & sys::TTS_FLAG_EMPTY != 0)
}

impl Input {
    /// # Safety
    /// The node outlasts the result.
    pub(super) unsafe fn new(top: *mut sys::ModifyTableState, limit: u64) -> Self {
        let (produce, quiet, visited) = (Cell::new(None), Cell::new(1), Cell::new(0));
        Self { top, produce, has_limit: limit != 0, quiet, visited, ahead: OnceCell::new() }
    }

    #[inline]
    fn node(&self) -> *mut sys::PlanState {
        // SAFETY: the top node is live.
        unsafe { (*self.top).ps.lefttree }
    }

    fn plan(&self) -> &sys::ModifyTable {
        // SAFETY: the top node is live, and a plan does not change.
        unsafe { &*(*self.top).ps.plan.cast() }
    }

    #[inline]
    pub(super) fn has_conflict_clause(&self) -> bool {
        self.plan().onConflictAction != sys::OnConflictAction::ONCONFLICT_NONE
    }

    fn is_insert(&self) -> bool {
        self.plan().operation == sys::CmdType::CMD_INSERT
    }

    pub(super) fn is_plain_insert(&self) -> bool {
        // SAFETY: the top node is live.
        self.is_insert() && unsafe { sys::brisk_ends_with_indexes(self.top) }
    }

    /// Runs `work`, which does not panic, while `L` hears of each row.
    pub(super) fn tapped<L: Listener, T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = TAPPED.replace(self);
        // SAFETY: the node is live, and gets its own function back before `self` goes.
        unsafe {
            self.produce.set((*self.node()).ExecProcNode.replace(next_row::<L>));
            let result = work();
            (*self.node()).ExecProcNode = self.produce.get();
            TAPPED.set(outer);
            result
        }
    }

    /// # Safety
    /// An error may jump over this frame.
    #[inline]
    unsafe fn pull(&self) -> Slot {
        let node = self.node();
        // SAFETY: this is the executor's own call. On the first, the node picks another function.
        unsafe {
            let ours = (&raw mut (*node).ExecProcNode).replace(self.produce.get());
            let slot = self.produce.get().unwrap_unchecked()(node);
            self.produce.set((&raw mut (*node).ExecProcNode).replace(ours));
            slot
        }
    }

    #[inline]
    pub(super) fn for_new_indexes(&self, mut visit: impl FnMut(&Index)) {
        let mut routed = self.visited.get();
        // SAFETY: the executor's targets, and the indexes that it has opened, last for the run.
        unsafe {
            let mut visit = |target: *mut sys::ResultRelInfo| {
                let count = (*target).ri_NumIndices as usize;
                (0..count)
                    .for_each(|at| visit(&Index::new(*(*target).ri_IndexRelationDescs.add(at))));
            };
            // A target's indexes are opened when it gets its first row, which may be any row.
            (0..(*self.top).mt_nrels as usize)
                .for_each(|at| visit((*self.top).resultRelInfo.add(at)));
            let partitions = (*(*self.top).ps.state).es_tuple_routing_result_relations;
            for partition in list::pointers_from(partitions, routed) {
                visit(partition);
                routed += 1;
            }
        }
        self.visited.set(routed);
    }

    fn ahead(&self) -> Option<&RefCell<Ahead>> {
        let open = || {
            // SAFETY: the top node is live, and the query's memory is current between rows.
            let is_safe = unsafe {
                self.is_insert()
                    && !self.has_limit
                    && !Table::new((*(*self.top).resultRelInfo).ri_RelationDesc).acts_on_rows()
                    && sys::brisk_may_read_ahead(self.top)
            };
            is_safe.then(|| {
                let (memory, rows) = (memory::new_context(c"pg_brisk rows"), VecDeque::new());
                RefCell::new(Ahead { memory, rows, lent: None, spare: vec![], is_open: true })
            })
        };
        self.ahead.get_or_init(open).as_ref()
    }

    /// Takes one more row from the input early, unless anything could tell, or the rows so taken
    /// fill `memory`. Shows it to `preview` with the table that it is bound for.
    pub fn read_ahead(&self, memory: usize, preview: impl FnOnce(&Table, Row)) -> bool {
        let Some(ahead) = self.ahead() else { return false };
        // SAFETY: the slots are like the input's own, and the executor drops them at its end.
        unsafe {
            let Ahead { memory: context, is_open, .. } = *ahead.borrow();
            if !is_open || sys::MemoryContextMemAllocated(context, false) > memory {
                return false;
            }
            let slot = pg_guard_ffi_boundary(|| self.pull());
            if is_empty(slot) {
                let mut ahead = ahead.borrow_mut();
                ahead.rows.push_back(ptr::null_mut());
                ahead.is_open = false;
                return false;
            }
            let (state, kind) = ((*self.top).ps.state, (*slot).tts_ops);
            let spare = ahead.borrow_mut().spare.pop_if(|spare| (**spare).tts_ops == kind);
            let mut copy = spare.unwrap_or_else(|| {
                let (slots, columns) =
                    (&raw mut (*state).es_tupleTable, (*slot).tts_tupleDescriptor);
                memory::within(context, || sys::ExecAllocTableSlot(slots, columns, kind))
            });
            sys::brisk_copy_slot(copy, slot);
            ahead.borrow_mut().rows.push_back(copy);

            let table = Table::new(sys::brisk_route(self.top, &mut copy));
            // A partition's trigger must run before the input makes another row.
            ahead.borrow_mut().is_open = !table.acts_on_rows();
            let columns = (*copy).tts_nvalid as usize;
            preview(&table, Row::new((*copy).tts_values, (*copy).tts_isnull, columns));
        }
        true
    }

    #[inline]
    fn take_early_row(&self) -> Option<Slot> {
        let mut ahead = self.ahead.get()?.as_ref()?.borrow_mut();
        let next = ahead.rows.pop_front();
        if let Some(done) = std::mem::replace(&mut ahead.lent, next).filter(|slot| !slot.is_null())
        {
            // SAFETY: the top node is done with that row.
            unsafe { sys::brisk_clear_slot(done) };
            ahead.spare.push(done);
        }
        next
    }
}

unsafe extern "C-unwind" fn next_row<L: Listener>(_node: *mut sys::PlanState) -> Slot {
    // SAFETY: the top node is the caller, during `tapped`, and any nested statement has ended.
    unsafe {
        let input = &*TAPPED.get();
        let early = guard(|| {
            let quiet = input.quiet.get() - 1;
            input.quiet.set(if quiet == 0 { L::before_row() } else { quiet });
            input.take_early_row()
        });
        let slot = early.unwrap_or_else(|| input.pull());
        if is_empty(slot) {
            guard(L::after_last_row);
        }
        slot
    }
}
