//! A COPY FROM in progress.

use std::cell::{Cell, OnceCell, RefCell};

use brisk_memory::BigVec;

use super::acts::{Act, Walk};
use super::guard::guard;
use super::hooks::Listener;
use super::relation::{Held, Index, Table};
use super::statement::Statement;
use super::tuple::Tid;
use super::value::Row;
use super::{Oid, list, sys};

/// The most comparisons of partition bounds between two searches for newly opened partitions.
const LONGEST_WAIT: u32 = 4096;

#[derive(Default)]
pub struct CopyIn {
    /// Dropped before the table.
    tap: OnceCell<Option<RoutingTap>>,
    target: OnceCell<Held<Table>>,
    /// The target and its partitions, as far as they are known and have not been visited.
    unvisited: RefCell<BigVec<Oid>>,
    is_frozen: OnceCell<bool>,
}

impl CopyIn {
    /// Returns whether the target was not known yet.
    ///
    /// # Safety
    /// The relation is locked.
    pub(super) unsafe fn learn_target<L: Listener>(&self, oid: Oid) -> bool {
        if self.target.get().is_some() {
            return false;
        }
        // SAFETY: as the caller promises.
        let target = self.target.get_or_init(|| unsafe { Table::open_locked(oid) });
        self.tap.get_or_init(|| RoutingTap::new::<L>(target));
        self.unvisited.borrow_mut().push(oid);
        true
    }

    pub(super) fn target(&self) -> Option<&Table> {
        self.target.get().map(|target| &**target)
    }

    /// Whether this COPY, which began with the error contexts `callers`, is our direct caller.
    #[inline]
    pub(super) fn is_calling(&self, callers: *const sys::ErrorContextCallback) -> bool {
        // SAFETY: the first call only reads variables, and allows the second.
        unsafe {
            sys::bare::brisk_is_called_by_copy(callers) && {
                self.is_frozen.get_or_init(|| sys::brisk_calling_copy().is_frozen);
                true
            }
        }
    }

    /// Whether it has made rows that every snapshot sees.
    pub(super) fn is_frozen(&self) -> bool {
        self.is_frozen.get() == Some(&true)
    }

    /// Walks its condition, the types that it reads and the defaults that it may use.
    pub(super) fn walk(&self, callers: *const sys::ErrorContextCallback, walk: &mut Walk) {
        // SAFETY: this COPY is the caller, and its expressions last while it is.
        unsafe {
            let copy = self.is_calling(callers).then(|| sys::brisk_calling_copy());
            let Some((copy, table)) = copy.zip(self.target()).filter(|it| it.0.table == it.1.0)
            else {
                return walk.note(Act::Unknown);
            };
            walk.expression(copy.condition);
            for (number, column) in table.columns() {
                let is_read = list::integers(copy.columns).any(|it| it == number);
                if is_read {
                    walk.value_of(column.atttypid);
                }
                if !is_read || copy.has_default_marker {
                    walk.expression(sys::build_column_default(table.0, number));
                }
            }
        }
    }

    /// A partition that COPY has not locked is left alone: its lock might be held by another.
    pub(super) fn for_new_indexes(&self, mut visit: impl FnMut(&Index)) {
        let mut unvisited = self.unvisited.take();
        let mut at = 0;
        while let Some(&oid) = unvisited.get(at) {
            // SAFETY: a relation is opened only if it is locked, and the list is the server's.
            unsafe {
                if !sys::brisk_is_locked(oid, sys::RowExclusiveLock as i32) {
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
    pub fn preview_next(
        statement: &Statement,
        table: &Table,
        tid: Tid,
        preview: impl FnOnce(Row),
    ) -> Option<Tid> {
        assert!(table.is_user_heap());
        let mut tid = tid.raw();
        // SAFETY: the table is an open heap, and the arrays have room for each of its columns.
        unsafe {
            let row = sys::brisk_next_new_row(table.0, &mut tid, statement.command).as_mut()?;
            let columns = (*table.0).rd_att;
            let count = (*columns).natts as usize;
            let (mut values, mut nulls) = (vec![sys::Datum::null(); count], vec![true; count]);
            sys::heap_deform_tuple(row, columns, values.as_mut_ptr(), nulls.as_mut_ptr());
            preview(Row::new(values.as_ptr(), nulls.as_ptr(), count));
        }
        Some(Tid::from_raw(tid))
    }
}

/// The place in COPY's input that an error names.
pub struct Line(sys::BriskCopyLine);

impl Line {
    /// `None` unless the statement is a COPY, and our direct caller.
    pub fn current(statement: &Statement) -> Option<Self> {
        // SAFETY: the struct is all integers, and is filled only while COPY is the caller.
        statement.copy()?.is_calling(statement.callers).then(|| unsafe {
            let mut line = std::mem::zeroed();
            sys::brisk_save_copy_line(&mut line);
            Self(line)
        })
    }

    /// Valid while `self` stays where it is.
    pub(super) fn context(
        &mut self,
        previous: *mut sys::ErrorContextCallback,
    ) -> sys::ErrorContextCallback {
        let (callback, arg) = (sys::bare::brisk_report_copy_line, (&raw mut self.0).cast());
        sys::ErrorContextCallback { previous, callback: Some(callback), arg }
    }
}

thread_local! {
    /// Where the tap is, and the function that it stands in for.
    static TAPPED: Cell<Option<(*mut sys::FmgrInfo, sys::PGFunction)>> = const { Cell::new(None) };
    /// The comparisons so far, and the count at which to tell the listener.
    static COMPARISONS: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// COPY opens a partition when a row needs it, and calls no hook. But it calls the function that
/// compares or hashes the partition key, for which this stands in. There is at most one at a time.
struct RoutingTap;

impl RoutingTap {
    /// The table stays open for as long as the result lasts.
    fn new<L: Listener>(table: &Table) -> Option<Self> {
        if !table.is_partitioned() || TAPPED.get().is_some() {
            return None;
        }
        // SAFETY: the partition key of an open table is never freed, even if its entry is rebuilt.
        unsafe {
            let function = sys::brisk_partition_function(table.0);
            TAPPED.set(Some((function, (*function).fn_addr.replace(compare_bounds::<L>))));
            COMPARISONS.set((0, 1));
            Some(Self)
        }
    }
}

impl Drop for RoutingTap {
    fn drop(&mut self) {
        if let Some((function, original)) = TAPPED.take() {
            // SAFETY: the table is still open, even after an error: the abort comes later.
            unsafe { (*function).fn_addr = original }
        }
    }
}

unsafe extern "C-unwind" fn compare_bounds<L: Listener>(call: sys::FunctionCallInfo) -> sys::Datum {
    let (count, due) = COMPARISONS.get();
    let is_due = count == due;
    let due = if is_due { due.wrapping_add(due.clamp(1, LONGEST_WAIT)) } else { due };
    COMPARISONS.set((count.wrapping_add(1), due));
    // SAFETY: the server is the caller, and the arguments go on as they came.
    unsafe {
        let function = (*call).flinfo;
        let original = guard(|| match TAPPED.get() {
            Some((tapped, original)) if tapped == function => {
                is_due.then(L::after_opening);
                original
            }
            // A nested query made a copy for pruning, which may outlast the tap.
            _ => {
                sys::fmgr_info_cxt((*function).fn_oid, function, (*function).fn_mcxt);
                (*function).fn_addr
            }
        });
        original.unwrap_unchecked()(call)
    }
}
