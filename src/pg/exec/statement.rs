//! An INSERT, UPDATE, MERGE or COPY FROM, while it makes its rows.

use std::cell::RefCell;
use std::ptr;

use brisk_memory::BigVec;

use super::copy::{CopyIn, Line};
use super::input::Input;
use super::insertion::{Insertion, Reader};
use super::query::{Operation, RunningQuery};
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::ffi::guard::{Failure, attempt};
use crate::pg::ffi::sys;
use crate::pg::plan::acts::Walk;
use crate::pg::process::user::current_user;
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;

enum Origin {
    Plan(Input),
    Copy(CopyIn),
}

pub struct Statement {
    origin: Origin,
    /// Its rows have this command id, or a later one.
    command: sys::CommandId,
    memory: sys::MemoryContext,
    user: (Oid, i32),
    callers: *mut sys::ErrorContextCallback,
    /// The relations that it keeps open. Each stays where it is.
    kept: RefCell<BigVec<Box<Held<'static, Table>>>>,
}

impl Statement {
    /// Lends out the statement of a query that has a [`RunningQuery::supply`].
    pub fn of_query<T>(query: &RunningQuery, work: impl FnOnce(&Self) -> T) -> T {
        let top = query.top().expect("the query changes rows");
        // SAFETY: the query, with its state, outlasts the call.
        let (input, state) = unsafe { (Input::new(top, query.has_limit), &*(*query.raw).estate) };
        work(&Self::new(Origin::Plan(input), state.es_output_cid, state.es_query_cxt))
    }

    /// Lends out that of a COPY which is about to begin.
    pub fn of_copy<T>(work: impl FnOnce(&Self) -> T) -> T {
        // SAFETY: there is a transaction, and the command's caller keeps its memory context.
        let (command, memory, callers) = unsafe {
            (sys::GetCurrentCommandId(false), sys::CurrentMemoryContext, sys::error_context_stack)
        };
        work(&Self::new(Origin::Copy(CopyIn::new(command, callers, memory)), command, memory))
    }

    fn new(origin: Origin, command: sys::CommandId, memory: sys::MemoryContext) -> Self {
        // SAFETY: this only reads a variable.
        let callers = unsafe { sys::error_context_stack };
        Self { origin, command, memory, user: current_user(), callers, kept: RefCell::default() }
    }

    /// Keeps a table open for as long as the statement lasts.
    pub fn keep_table(&self, table: &Table) -> &Table {
        // SAFETY: an open relation is locked. The box is not moved out of, or dropped, before `self` is.
        unsafe {
            let mut kept = self.kept.borrow_mut();
            kept.push(Box::new(Table::open_locked(table.oid())));
            Table::in_field(&raw const kept[kept.len() - 1].0)
        }
    }

    pub fn keep_index(&self, index: &Index) -> &Index {
        // SAFETY: both are handles of a relation, and only the one that is returned is used.
        unsafe { Index::in_field(&self.keep_table(&Table::new(index.0)).0) }
    }

    #[inline]
    pub fn input(&self) -> Option<&Input> {
        if let Origin::Plan(input) = &self.origin { Some(input) } else { None }
    }

    #[inline]
    pub fn copy(&self) -> Option<&CopyIn> {
        if let Origin::Copy(copy) = &self.origin { Some(copy) } else { None }
    }

    /// Whether the entry is for one of the statement's own rows. TOAST, catalog changes and nested
    /// queries reach `aminsert` too.
    #[inline]
    pub fn makes(&self, insertion: &Insertion) -> bool {
        // SAFETY: the server passes its struct, or null.
        unsafe { insertion.info.as_ref() }.is_some_and(|info| match &self.origin {
            Origin::Plan(_) => info.ii_Context == self.memory,
            Origin::Copy(copy) => copy.is_calling(),
        })
    }

    pub fn is_seen_by(&self, reader: Reader) -> bool {
        reader.command > self.command || self.copy().is_some_and(CopyIn::is_frozen)
    }

    pub fn has_conflict_clause(&self) -> bool {
        self.input().is_some_and(Input::has_conflict_clause)
    }

    /// A COPY inserts.
    pub fn operation(&self) -> Operation {
        self.input().map_or(Operation::Insert, Input::operation)
    }

    /// The table that it names. A COPY may not have found that yet.
    pub fn root(&self) -> Option<&Table> {
        match &self.origin {
            Origin::Plan(input) => Some(input.root()),
            Origin::Copy(copy) => copy.target(),
        }
    }

    /// Visits that, and the tables under it that the statement changes without routing rows.
    pub fn for_each_target(&self, visit: impl FnMut(&Table)) {
        match &self.origin {
            Origin::Plan(input) => input.for_each_target(visit),
            Origin::Copy(copy) => copy.target().into_iter().for_each(visit),
        }
    }

    /// Walks what makes its rows.
    pub fn walk_input(&self, walk: &mut Walk) {
        match &self.origin {
            Origin::Plan(input) => input.walk(walk),
            Origin::Copy(copy) => copy.walk(walk),
        }
    }

    /// Walks what it does with each, apart from what the tables do.
    pub fn walk_output(&self, walk: &mut Walk) {
        self.input().into_iter().for_each(|input| input.walk_output(walk));
    }

    /// Visits the indexes that the statement has opened since the last call, and perhaps others.
    #[inline]
    pub fn for_new_indexes(&self, visit: impl FnMut(&Index)) {
        match &self.origin {
            Origin::Plan(input) => input.for_new_indexes(visit),
            Origin::Copy(copy) => copy.for_new_indexes(visit),
        }
    }

    /// A memory context that lasts for the statement.
    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: the context outlasts `self`.
        unsafe { Memory::new(self.memory) }
    }

    /// Runs `work` with that context current.
    pub fn lasting<T>(&self, work: impl FnOnce() -> T) -> T {
        self.memory().enter(work)
    }

    /// Runs `work` as if the statement had called it, at `line` if it is a COPY, whatever it has
    /// called meanwhile. An error then has the statement's context, and tells its user no secrets.
    pub fn as_itself<T>(&self, mut line: Option<&mut Line>, work: impl FnOnce() -> T) -> T {
        struct Restore(*mut sys::ErrorContextCallback);
        impl Drop for Restore {
            fn drop(&mut self) {
                // SAFETY: that context belongs to a frame below ours.
                unsafe { sys::error_context_stack = self.0 }
            }
        }
        let mut context = line.as_mut().map(|line| line.context(self.callers));
        // SAFETY: the contexts last until the stack is restored. An abort restores the user.
        unsafe {
            let (_restore, user) = (Restore(sys::error_context_stack), current_user());
            sys::error_context_stack = context.as_mut().map_or(self.callers, ptr::from_mut);
            sys::SetUserIdAndSecContext(self.user.0, self.user.1);
            let result = work();
            sys::SetUserIdAndSecContext(user.0, user.1);
            result
        }
    }

    /// Runs `work`, and returns any error in a copy that lasts for the statement. Nothing has been
    /// cleaned up then, so the caller must raise an error.
    pub fn attempt(&self, work: impl FnOnce()) -> Result<(), Failure> {
        self.lasting(|| attempt(work))
    }
}
