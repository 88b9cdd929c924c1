//! A COPY FROM in progress.

use std::cell::{OnceCell, RefCell};
use std::ffi::{CStr, c_char, c_void};

use brisk_memory::BigVec;

use super::executor::Executor;
use super::routing_tap::RoutingTap;
use super::triggers::TriggerListener;
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::ffi::{bare, list, sys};
use crate::pg::plan::acts::{Act, Walk};
use crate::pg::relation::handle::{Held, Lock};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::own_rows;

pub struct CopyIn {
    /// Its rows have this command id, or a later one.
    command: sys::CommandId,
    /// The error contexts under which it began.
    callers: *mut sys::ErrorContextCallback,
    /// The memory context in which it began.
    memory: sys::MemoryContext,
    /// Dropped before the table.
    tap: OnceCell<Option<RoutingTap>>,
    target: OnceCell<Held<'static, Table>>,
    /// The target and its partitions, as far as they are known and have not been visited.
    unvisited: RefCell<BigVec<Oid>>,
    is_frozen: OnceCell<bool>,
}

impl CopyIn {
    pub(super) fn new(
        command: sys::CommandId,
        callers: *mut sys::ErrorContextCallback,
        memory: sys::MemoryContext,
    ) -> Self {
        let (tap, target, unvisited, is_frozen) = Default::default();
        Self { command, callers, memory, tap, target, unvisited, is_frozen }
    }

    /// Takes the table that it has found. If that is partitioned, `on_routing` is called while it routes
    /// rows, and says after how many comparisons to call it again.
    pub fn set_target(&self, table: &Table, on_routing: fn() -> u32) {
        assert!(self.target.get().is_none());
        // SAFETY: an open relation is locked, and the statement drops this before it ends.
        let target = self.target.get_or_init(|| unsafe { Table::open_locked(table.oid()) });
        // SAFETY: the tap is dropped before the table.
        self.tap.get_or_init(|| unsafe { RoutingTap::new(target, on_routing) });
        self.unvisited.borrow_mut().push(table.oid());
    }

    pub fn target(&self) -> Option<&Table> {
        self.target.get().map(|target| &**target)
    }

    /// The server's state, if this COPY is our direct caller. A nested query has an error context of its
    /// own, so one that runs another COPY lies between the two.
    #[inline]
    fn calling(&self) -> Option<&sys::CopyFromStateData> {
        let own: unsafe extern "C-unwind" fn(*mut c_void) = bare::CopyFromErrorCallback;
        // SAFETY: the innermost context is live, and that callback's argument is a COPY's state.
        let state: &sys::CopyFromStateData = unsafe {
            let context =
                sys::error_context_stack.as_ref().filter(|it| it.previous == self.callers)?;
            context.callback.filter(|&callback| std::ptr::fn_addr_eq(callback, own))?;
            &*context.arg.cast()
        };
        self.is_frozen.get_or_init(|| state.opts.freeze);
        Some(state)
    }

    #[inline]
    pub(super) fn is_calling(&self) -> bool {
        self.calling().is_some()
    }

    /// Whether it has made rows that every snapshot sees.
    pub(super) fn is_frozen(&self) -> bool {
        self.is_frozen.get() == Some(&true)
    }

    /// Walks its condition, the types that it reads and the defaults that it may use.
    pub(super) fn walk(&self, walk: &mut Walk) {
        let Some((copy, table)) = self.calling().zip(self.target()).filter(|it| it.0.rel == it.1.0)
        else {
            return walk.note(Act::Unknown);
        };
        // Whether a line can ask for the default of any column.
        #[cfg(feature = "pg15")]
        let has_default_marker = false;
        #[cfg(not(feature = "pg15"))]
        let has_default_marker = !copy.opts.default_print.is_null();
        // SAFETY: this COPY is the caller, and its expressions last while it is.
        unsafe {
            walk.expression(copy.whereClause);
            for (number, column) in table.columns() {
                let is_read = list::integers(copy.attnumlist).any(|it| it == number);
                if is_read {
                    walk.value_of(column.atttypid);
                }
                if !is_read || has_default_marker {
                    walk.expression(sys::build_column_default(table.0, number));
                }
            }
        }
    }

    /// A partition that COPY has not locked is left alone: its lock might be held by another.
    pub(in crate::pg) fn for_new_indexes(&self, mut visit: impl FnMut(&Index)) {
        let mut unvisited = self.unvisited.take();
        let mut at = 0;
        while let Some(&oid) = unvisited.get(at) {
            // SAFETY: a relation is opened only if it is locked, and the list is the server's.
            unsafe {
                if !Lock::Insert.is_held_on(oid) {
                    at += 1;
                    continue;
                }
                let table = Table::open_locked(unvisited.swap_remove(at));
                if table.is_partitioned() {
                    let children = sys::find_inheritance_children(oid, sys::NoLock as i32);
                    unvisited.extend(list::oids(children));
                } else if table.is_user_heap() {
                    table.open_indexes().iter().for_each(|index| visit(index));
                }
            }
        }
        self.unvisited.replace(unvisited);
    }

    /// COPY puts up to a thousand rows in the heap before it indexes the first. This shows `preview`
    /// the one that seems to come after `tid`, in the current memory context, and returns its TID.
    pub fn preview_next(&self, table: &Table, tid: Tid, preview: impl FnOnce(Row)) -> Option<Tid> {
        own_rows::next_since(self.command, (table, tid), preview)
    }

    /// Sees to it that `L` hears of each AFTER trigger's first call, foreign keys apart, and returns whether it
    /// could. It cannot for partitions, whose triggers are looked up only as they fire.
    pub fn precede_triggers<L: TriggerListener>(&self) -> bool {
        let Some(table) =
            self.target().filter(|it| !it.is_partitioned() && it.triggers().after_insert)
        else {
            return false;
        };
        let mut has_found = false;
        // SAFETY: that context outlasts the COPY. A state's range table is a list, or null.
        unsafe {
            Executor::for_each_below(Memory::new(self.memory), |executor| {
                let is_own = |copy: &sys::CopyFromStateData| {
                    copy.rel == table.0 && copy.range_table == (*executor.0).es_range_table
                };
                if self.calling().is_some_and(is_own) {
                    executor.precede_triggers::<L>();
                    has_found = true;
                }
            });
        }
        has_found
    }

    /// Where it is in its input, if it is our direct caller.
    pub fn line(&self) -> Option<Line> {
        let copy = self.calling()?;
        let has_text = copy.line_buf_valid && !copy.opts.binary;
        // SAFETY: both are strings while the COPY runs, and the length is the line's.
        unsafe {
            let text = || {
                std::slice::from_raw_parts(copy.line_buf.data.cast(), copy.line_buf.len as usize)
            };
            let table = start_of(CStr::from_ptr(copy.cur_relname).to_bytes());
            Some(Line { table, number: copy.cur_lineno, text: has_text.then(|| start_of(text())) })
        }
    }
}

/// As much of a text as fits, as a C string.
fn start_of<const ROOM: usize>(text: &[u8]) -> [u8; ROOM] {
    let (mut start, length) = ([0; ROOM], text.len().min(ROOM - 1));
    start[..length].copy_from_slice(&text[..length]);
    start
}

/// The place in COPY's input that an error names.
pub struct Line {
    table: [u8; sys::NAMEDATALEN as usize],
    number: u64,
    /// More than an error shows, so that it is cut as the whole line would be.
    text: Option<[u8; 112]>,
}

impl Line {
    /// Valid while `self` stays where it is.
    pub(super) fn context(
        &mut self,
        previous: *mut sys::ErrorContextCallback,
    ) -> sys::ErrorContextCallback {
        /// COPY's own callback words it, so the wording and the language are stock's.
        unsafe extern "C-unwind" fn report(line: *mut c_void) {
            // SAFETY: the argument is the one below. That callback reads only these fields.
            unsafe {
                let (line, mut copy) =
                    (&*line.cast::<Line>(), std::mem::zeroed::<sys::CopyFromStateData>());
                (copy.cur_relname, copy.cur_lineno) = (line.table.as_ptr().cast(), line.number);
                if let Some(text) = &line.text {
                    (copy.line_buf_valid, copy.line_buf.data) =
                        (true, text.as_ptr().cast::<c_char>().cast_mut());
                }
                bare::CopyFromErrorCallback((&raw mut copy).cast());
            }
        }
        sys::ErrorContextCallback {
            previous,
            callback: Some(report),
            arg: std::ptr::from_mut(self).cast(),
        }
    }
}
