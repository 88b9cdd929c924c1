//! The rows that flow into the top node of an INSERT, UPDATE or MERGE.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr;

use super::acts::Walk;
use super::ahead::{Ahead, Slot, is_empty};
use super::guard::{guard, pg_guard_ffi_boundary};
use super::hooks::Listener;
use super::relation::{Held, Index, Table};
use super::value::Row;
use super::{list, sys};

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

    pub(super) fn is_insert(&self) -> bool {
        self.plan().operation == sys::CmdType::CMD_INSERT
    }

    pub(super) fn is_update(&self) -> bool {
        self.plan().operation == sys::CmdType::CMD_UPDATE
    }

    /// The checks of row security come before a row is stored, and those of a view after.
    pub(super) fn ends_with_indexes(&self) -> bool {
        let sys::ModifyTable { withCheckOptionLists, returningLists, .. } = *self.plan();
        // SAFETY: the plan has a list of each for every target.
        unsafe {
            let mut checks = list::pointers(withCheckOptionLists)
                .flat_map(|checks| list::pointers::<sys::WithCheckOption>(checks));
            let mut returned = list::pointers(returningLists)
                .flat_map(|entries| list::pointers::<sys::TargetEntry>(entries));
            checks.all(|check| (*check).kind != sys::WCOKind::WCO_VIEW_CHECK)
                && returned.all(|entry| (*(*entry).expr).type_ == sys::NodeTag::T_Var)
        }
    }

    pub(super) fn root(&self) -> Held<Table> {
        // SAFETY: the executor's targets last for the run.
        unsafe { Table::new((*(*self.top).rootResultRelInfo).ri_RelationDesc) }.hold()
    }

    /// The executor also has them in an array, but a minor release may change the size of its items.
    fn targets(&self) -> impl Iterator<Item = *mut sys::ResultRelInfo> {
        // SAFETY: the top node is the query's only one that changes rows, and opened these at its start.
        unsafe { list::pointers((*(*self.top).ps.state).es_opened_result_relations) }
    }

    pub(super) fn for_each_target(&self, mut visit: impl FnMut(&Table)) {
        // SAFETY: the executor's targets last for the run.
        self.targets().for_each(|target| visit(&unsafe { Table::new((*target).ri_RelationDesc) }));
    }

    /// The plan of a CTE or of a subquery hangs on the statement, and not on its input.
    pub(super) fn walk(&self, walk: &mut Walk) {
        // SAFETY: all have been started.
        unsafe {
            walk.plan(self.node());
            list::pointers((*(*self.top).ps.state).es_subplanstates).for_each(|it| walk.plan(it));
        }
    }

    pub(super) fn walk_output(&self, walk: &mut Walk) {
        let plan = self.plan();
        let parts = [
            plan.onConflictSet,
            plan.onConflictWhere.cast(),
            plan.returningLists,
            plan.withCheckOptionLists,
            plan.mergeActionLists,
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            plan.mergeJoinConditions,
        ];
        // SAFETY: each is an expression, or a list of those.
        parts.into_iter().for_each(|part| unsafe { walk.expression(part) });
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
            self.targets().for_each(&mut visit);
            let partitions = (*(*self.top).ps.state).es_tuple_routing_result_relations;
            for partition in list::pointers_from(partitions, routed) {
                visit(partition);
                routed += 1;
            }
        }
        self.visited.set(routed);
    }

    fn ahead(&self) -> Option<&RefCell<Ahead>> {
        // SAFETY: the top node is live, and the query's memory is current between rows.
        let open = || unsafe {
            let mut columns = list::pointers::<sys::TargetEntry>((*(*self.node()).plan).targetlist);
            // Only then is a row of the input one of the table, and sure to be asked for.
            (self.is_insert() && !self.has_limit && columns.all(|column| !(*column).resjunk))
                .then(|| RefCell::new(Ahead::new(self.top)))
        };
        self.ahead.get_or_init(open).as_ref()
    }

    /// The memory that the rows taken early fill.
    pub fn bytes_ahead(&self) -> usize {
        self.ahead.get().and_then(Option::as_ref).map_or(0, |ahead| ahead.borrow().bytes())
    }

    /// Takes one more row from the input early, if there is one and it can. Shows it to `preview`,
    /// with its table if that is known among the target's `leaves`.
    pub fn read_ahead(&self, leaves: usize, preview: impl FnOnce(Option<(&Table, Row)>)) {
        let Some(ahead) = self.ahead().filter(|ahead| ahead.borrow().has_room()) else { return };
        // SAFETY: each step takes what the one before has just given.
        let routed = unsafe {
            let slot = pg_guard_ffi_boundary(|| self.pull());
            let mut ahead = ahead.borrow_mut();
            let Some(copy) = ahead.keep(slot) else { return };
            ahead.route(copy, leaves)
        };
        preview(routed.as_ref().map(|(table, row)| (table, *row)));
    }

    #[inline]
    fn take_early_row(&self) -> Option<Slot> {
        self.ahead.get()?.as_ref()?.borrow_mut().take()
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
