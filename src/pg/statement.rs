//! An INSERT, UPDATE, MERGE or COPY FROM, while it makes its rows.

use std::ptr;

use super::acts::Walk;
use super::copy::{CopyIn, Line};
use super::guard::{Failure, attempt};
use super::input::Input;
use super::relation::{Held, Index, Table};
use super::tuple::Tid;
use super::value::Row;
use super::{Oid, memory, sys};

/// A query or a scan, as far as it matters which of this transaction's rows it can see.
#[derive(Clone, Copy)]
pub struct Reader {
    /// It sees the rows of earlier commands only.
    command: sys::CommandId,
}

impl Reader {
    pub const ANY: Self = Self { command: sys::CommandId::MAX };

    /// # Safety
    /// `snapshot` is null or live.
    pub(super) unsafe fn of_snapshot(snapshot: sys::Snapshot) -> Self {
        // SAFETY: as the caller promises.
        unsafe { snapshot.as_ref() }
            .filter(|snapshot| snapshot.snapshot_type == sys::SnapshotType::SNAPSHOT_MVCC)
            .map_or(Self::ANY, |snapshot| Self { command: snapshot.curcid })
    }

    /// # Safety
    /// The query has been started.
    pub(super) unsafe fn of_query(query: *mut sys::QueryDesc) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            let plan = &*(*query).plannedstmt;
            // What a worker's functions go on to run, our hooks would not see.
            let only_reads = plan.commandType == sys::CmdType::CMD_SELECT
                && plan.rowMarks.is_null()
                && !(plan.hasModifyingCTE || plan.parallelModeNeeded);
            if only_reads { Self::of_snapshot((*query).snapshot) } else { Self::ANY }
        }
    }
}

/// One call of an index's `aminsert`.
pub struct Insertion<'a> {
    pub table: &'a Table,
    pub index: &'a Index,
    pub row: Row<'a>,
    pub tid: Tid,
    /// Whether an UPDATE left the index's columns as they were.
    pub is_unchanged: bool,
    pub(super) check: sys::IndexUniqueCheck::Type,
    pub(super) info: *mut sys::IndexInfo,
}

enum Origin {
    Plan(Input),
    Copy(CopyIn),
}

pub struct Statement {
    origin: Origin,
    /// Its rows have this command id, or a later one.
    pub(super) command: sys::CommandId,
    memory: sys::MemoryContext,
    user: (Oid, i32),
    pub(super) callers: *mut sys::ErrorContextCallback,
}

impl Statement {
    /// Whether the query makes index entries, and all through its top node.
    ///
    /// # Safety
    /// The query has been started.
    #[inline]
    pub(super) unsafe fn makes_entries(query: *mut sys::QueryDesc) -> bool {
        use sys::CmdType::{CMD_INSERT, CMD_MERGE, CMD_UPDATE};
        // SAFETY: as the caller promises.
        unsafe {
            matches!((*query).operation, CMD_INSERT | CMD_UPDATE | CMD_MERGE)
                && (*(*query).planstate).type_ == sys::NodeTag::T_ModifyTableState
                && !(*(*query).plannedstmt).hasModifyingCTE
        }
    }

    /// Whether the input is one row of values, or a search for one whole key of a unique index. The
    /// planner's estimate would not do: it is also one for a table that has just been filled.
    ///
    /// # Safety
    /// [`Self::makes_entries`] holds.
    #[inline]
    pub(super) unsafe fn is_single_row(query: *mut sys::QueryDesc) -> bool {
        // SAFETY: the top node has an input, whose tag gives its type. A scan that is about to run
        // has opened its index, and has this many keys.
        unsafe {
            let input = (*(*query).planstate).lefttree;
            match (*input).type_ {
                sys::NodeTag::T_ResultState => (*input).lefttree.is_null(),
                sys::NodeTag::T_IndexScanState => {
                    let scan = &*input.cast::<sys::IndexScanState>();
                    let index = &*(*scan.iss_RelationDesc).rd_index;
                    let names_one_value = |column: i16| {
                        let key = &*scan.iss_ScanKeys.add(column as usize);
                        key.sk_attno == column + 1
                            && u32::from(key.sk_strategy) == sys::BTEqualStrategyNumber
                            && key.sk_flags as u32 & (sys::SK_SEARCHARRAY | sys::SK_SEARCHNULL) == 0
                    };
                    index.indisunique
                        && scan.iss_NumScanKeys >= index.indnkeyatts.into()
                        && (0..index.indnkeyatts).all(names_one_value)
                }
                _ => false,
            }
        }
    }

    /// # Safety
    /// [`Self::makes_entries`] holds, and the result is dropped before the run returns.
    pub(super) unsafe fn of_plan(query: *mut sys::QueryDesc, limit: u64) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            let (input, state) = (Input::new((*query).planstate.cast(), limit), (*query).estate);
            Self::new(Origin::Plan(input), (*state).es_output_cid, (*state).es_query_cxt)
        }
    }

    /// The result is dropped as soon as the command has run.
    pub(super) fn of_copy() -> Self {
        // SAFETY: there is a transaction, and the command's caller keeps its memory context.
        let (command, memory) =
            unsafe { (sys::GetCurrentCommandId(false), sys::CurrentMemoryContext) };
        Self::new(Origin::Copy(CopyIn::default()), command, memory)
    }

    fn new(origin: Origin, command: sys::CommandId, memory: sys::MemoryContext) -> Self {
        // SAFETY: this only reads a variable.
        let callers = unsafe { sys::error_context_stack };
        Self { origin, command, memory, user: current_user(), callers }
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
            Origin::Copy(copy) => copy.is_calling(self.callers),
        })
    }

    pub fn is_seen_by(&self, reader: Reader) -> bool {
        reader.command > self.command || self.copy().is_some_and(CopyIn::is_frozen)
    }

    pub fn has_conflict_clause(&self) -> bool {
        self.input().is_some_and(Input::has_conflict_clause)
    }

    /// Whether it is an INSERT or a COPY.
    pub fn only_inserts(&self) -> bool {
        self.input().is_none_or(Input::is_insert)
    }

    /// An UPDATE inserts a row that moves to another partition.
    pub fn may_insert(&self) -> bool {
        self.input().is_none_or(|input| !input.is_update())
            || self.root().is_some_and(|root| root.is_partitioned())
    }

    /// Whether it evaluates nothing for a row once that row's entries are made, triggers apart.
    pub fn ends_with_indexes(&self) -> bool {
        self.input().is_none_or(Input::ends_with_indexes)
    }

    /// The table that it names. A COPY may not have found that yet.
    pub fn root(&self) -> Option<Held<Table>> {
        match &self.origin {
            Origin::Plan(input) => Some(input.root()),
            Origin::Copy(copy) => copy.target().map(Table::hold),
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
            Origin::Copy(copy) => copy.walk(self.callers, walk),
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

    /// Runs `work` in a memory context that lasts for the statement.
    pub fn lasting<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context outlasts `self`.
        unsafe { memory::within(self.memory, work) }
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

fn current_user() -> (Oid, i32) {
    let (mut user, mut context) = (sys::InvalidOid, 0);
    // SAFETY: this only reads variables.
    unsafe { sys::bare::GetUserIdAndSecContext(&mut user, &mut context) };
    (user, context)
}
