//! The rows that flow into the top node of an INSERT, UPDATE or MERGE.

use std::cell::{Cell, OnceCell, RefCell};
use std::ptr;

use super::ahead::{Ahead, Routing, Slot, is_empty};
use super::query::Operation;
use crate::pg::data::row::{Row, RowType};
use crate::pg::ffi::guard::{guard, pg_guard_ffi_boundary};
use crate::pg::ffi::{list, sys};
use crate::pg::plan::acts::Walk;
use crate::pg::plan::expr::{Expr, Exprs};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;

thread_local! {
    /// That of the innermost statement.
    static TAPPED: Cell<*const Input> = const { Cell::new(ptr::null()) };
}

/// Hears of the rows of an input.
pub trait RowListener {
    /// The top node is about to take a row. Returns how many rows later to call this again.
    fn before_row() -> u32;
    fn after_last_row();
}

pub struct Input {
    top: *mut sys::ModifyTableState,
    /// The input node's own function, while ours stands in for it.
    produce: Cell<sys::ExecProcNodeMtd>,
    /// Whether the caller stops after some rows.
    pub has_limit: bool,
    /// How many rows later the listener wants to hear of one.
    quiet: Cell<u32>,
    /// How many of the routed partitions have been visited.
    visited: Cell<usize>,
    ahead: OnceCell<Option<RefCell<Ahead>>>,
}

impl Input {
    /// # Safety
    /// The node outlasts the result.
    pub(in crate::pg) unsafe fn new(top: *mut sys::ModifyTableState, has_limit: bool) -> Self {
        let (produce, quiet, visited) = (Cell::new(None), Cell::new(1), Cell::new(0));
        Self { top, produce, has_limit, quiet, visited, ahead: OnceCell::new() }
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
    pub(in crate::pg) fn has_conflict_clause(&self) -> bool {
        self.plan().onConflictAction != sys::OnConflictAction::ONCONFLICT_NONE
    }

    pub(super) fn operation(&self) -> Operation {
        Operation::of(self.plan().operation)
    }

    /// Whether a view checks each row once that is stored. Row security checks it before.
    pub fn has_view_checks(&self) -> bool {
        // SAFETY: the plan has a list of checks for every target.
        unsafe {
            list::pointers(self.plan().withCheckOptionLists)
                .flat_map(|checks| list::pointers::<sys::WithCheckOption>(checks))
                .any(|check| (*check).kind == sys::WCOKind::WCO_VIEW_CHECK)
        }
    }

    /// The expressions of RETURNING, for every target.
    pub fn returned(&self) -> impl Iterator<Item = Expr<'_>> {
        // SAFETY: the plan has a target list for every target.
        unsafe { list::pointers(self.plan().returningLists).flat_map(|it| Exprs::of_targets(it)) }
    }

    pub(super) fn root(&self) -> &Table {
        // SAFETY: the executor's targets last for the run.
        unsafe { Table::in_field(&raw const (*(*self.top).rootResultRelInfo).ri_RelationDesc) }
    }

    /// The executor also has them in an array, but a minor release may change the size of its items.
    fn targets(&self) -> impl Iterator<Item = *mut sys::ResultRelInfo> {
        // SAFETY: the top node is the query's only one that changes rows, and opened these at its start.
        unsafe { list::pointers((*(*self.top).ps.state).es_opened_result_relations) }
    }

    pub(in crate::pg) fn for_each_target(&self, mut visit: impl FnMut(&Table)) {
        // SAFETY: the executor's targets last for the run.
        self.targets().for_each(|target| visit(&unsafe { Table::new((*target).ri_RelationDesc) }));
    }

    /// The plan of a CTE or of a subquery hangs on the statement, and not on its input.
    pub(in crate::pg) fn walk(&self, walk: &mut Walk) {
        // SAFETY: all have been started.
        unsafe {
            walk.plan(self.node());
            list::pointers((*(*self.top).ps.state).es_subplanstates).for_each(|it| walk.plan(it));
        }
    }

    pub(in crate::pg) fn walk_output(&self, walk: &mut Walk) {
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

    /// Runs `work` while `L` hears of each row. For that, our function stands in for the input node's
    /// `ExecProcNode`.
    pub fn tapped<L: RowListener, T>(&self, work: impl FnOnce() -> T) -> T {
        struct Restore<'a>(&'a Input, *const Input);
        impl Drop for Restore<'_> {
            fn drop(&mut self) {
                // SAFETY: the node is live, even after an error: the abort comes later.
                unsafe { (*self.0.node()).ExecProcNode = self.0.produce.take() };
                TAPPED.set(self.1);
            }
        }
        assert!(self.produce.get().is_none(), "an input has one tap");
        let _restore = Restore(self, TAPPED.replace(self));
        // SAFETY: the node is live, and gets its own function back before `self` goes.
        self.produce.set(unsafe { (*self.node()).ExecProcNode.replace(next_row::<L>) });
        work()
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
    pub(in crate::pg) fn for_new_indexes(&self, mut visit: impl FnMut(&Index)) {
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
            // Only then is a row of the input one of the table.
            (self.operation() == Operation::Insert && columns.all(|column| !(*column).resjunk))
                .then(|| RefCell::new(Ahead::new(self.top)))
        };
        self.ahead.get_or_init(open).as_ref()
    }

    /// The memory that the rows taken early fill.
    pub fn bytes_ahead(&self) -> usize {
        self.ahead.get().and_then(Option::as_ref).map_or(0, |ahead| ahead.borrow().bytes())
    }

    /// Takes one more row from the input early, if there is one and it can. Shows it to `preview`, with
    /// its table if that is found. No more are taken, until those have been stored, if that returns false.
    pub fn read_ahead(
        &self,
        routing: Routing,
        preview: impl FnOnce(Option<(&Table, Row)>) -> bool,
    ) {
        assert!(self.produce.get().is_some(), "the input is tapped");
        let Some(ahead) = self.ahead().filter(|ahead| ahead.borrow().has_room()) else { return };
        // SAFETY: each step takes what the one before has just given. While the rows are borrowed, none
        // can be taken or added.
        unsafe {
            let slot = pg_guard_ffi_boundary(|| self.pull());
            let mut ahead = ahead.borrow_mut();
            let Some(copy) = ahead.keep(slot) else { return };
            let routed =
                ahead.route(copy, routing).map(|(table, row)| (table, row, RowType::of(table.0)));
            let row = routed.as_ref().map(|(table, row, kind)| {
                (*table, Row::new((**row).tts_values, (**row).tts_isnull, kind))
            });
            ahead.is_paused = !preview(row);
        }
    }

    /// How many partitions the statement has opened.
    pub fn opened_partitions(&self) -> usize {
        // SAFETY: the top node is live.
        unsafe { list::length((*(*self.top).ps.state).es_tuple_routing_result_relations) }
    }

    #[inline]
    fn take_early_row(&self) -> Option<Slot> {
        self.ahead.get()?.as_ref()?.borrow_mut().take()
    }
}

unsafe extern "C-unwind" fn next_row<L: RowListener>(_node: *mut sys::PlanState) -> Slot {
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
