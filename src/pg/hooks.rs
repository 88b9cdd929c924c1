//! The hooks that show us where each statement begins and ends.
//!
//! They run for every query, so one that is of no interest goes on to the server with no guard:
//! these frames hold nothing to drop.

use std::ffi::{c_char, c_void};

use once_cell::sync::OnceCell;

use super::guard::{Failure, guard, outcome};
use super::statement::{Reader, Statement};
use super::{list, sys};

pub trait Listener {
    /// Whether some [`Self::run`] is in progress.
    fn is_running() -> bool;
    /// Whether to call [`Self::run`] for a statement, which may be known to change a single row.
    fn wants(is_single_row: bool) -> bool;
    /// Calls `execute` with the statement, and raises any error that it returns.
    fn run(statement: Statement, execute: impl FnOnce(&Statement) -> Result<(), Failure>);
    /// Lends out the statement of the innermost [`Self::run`].
    fn with_statement(work: impl FnOnce(&Statement));

    /// The statement is about to take a row from its input. Returns how many rows later to call
    /// this again.
    fn before_row() -> u32;
    fn after_last_row();
    /// The statement may have opened more indexes.
    fn after_opening();
    /// A query or a command is about to run inside the statement.
    fn before_nested(reader: Reader);
    fn before_commit();
}

struct Previous {
    run: sys::ExecutorRun_hook_type,
    utility: sys::ProcessUtility_hook_type,
    permissions: sys::ExecutorCheckPerms_hook_type,
}

static PREVIOUS: OnceCell<Previous> = OnceCell::new();

fn previous() -> &'static Previous {
    PREVIOUS.get().expect("the hooks are installed")
}

pub fn install<L: Listener>() {
    // SAFETY: only this thread reads the hooks, and the library is never unloaded.
    unsafe {
        PREVIOUS.get_or_init(|| {
            sys::RegisterXactCallback(Some(end_transaction::<L>), std::ptr::null_mut());
            Previous {
                run: (&raw mut sys::ExecutorRun_hook).replace(Some(run_plan::<L>)),
                utility: (&raw mut sys::ProcessUtility_hook).replace(Some(run_utility::<L>)),
                permissions: (&raw mut sys::ExecutorCheckPerms_hook)
                    .replace(Some(check_permissions::<L>)),
            }
        });
    }
}

unsafe extern "C-unwind" fn run_plan<L: Listener>(
    query: *mut sys::QueryDesc,
    direction: sys::ScanDirection::Type,
    count: u64,
    #[cfg(not(feature = "pg18"))] once: bool,
) {
    // SAFETY: the server is the caller, with a started query. The arguments go on as they came.
    unsafe {
        let next = move || {
            previous().run.unwrap_or(sys::bare::standard_ExecutorRun)(
                query,
                direction,
                count,
                #[cfg(not(feature = "pg18"))]
                once,
            )
        };
        if L::is_running() {
            guard(|| L::before_nested(Reader::of_query(query)));
        }
        if !Statement::makes_entries(query) || !L::wants(Statement::is_single_row(query)) {
            return next();
        }
        guard(|| {
            L::run(Statement::of_plan(query, count), |statement| {
                statement.input().expect("a plan has one").tapped::<L, _>(|| outcome(next))
            })
        })
    }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn run_utility<L: Listener>(
    plan: *mut sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: sys::ProcessUtilityContext::Type,
    parameters: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    destination: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion,
) {
    // SAFETY: the server is the caller, with a utility command. The arguments go on as they came.
    unsafe {
        let next = move || {
            previous().utility.unwrap_or(sys::bare::standard_ProcessUtility)(
                plan,
                text,
                is_read_only,
                context,
                parameters,
                environment,
                destination,
                completion,
            )
        };
        if L::is_running() {
            guard(|| L::before_nested(Reader::ANY));
        }
        let command = (*plan).utilityStmt;
        let is_copy_from = (*command).type_ == sys::NodeTag::T_CopyStmt
            && (*command.cast::<sys::CopyStmt>()).is_from;
        if !is_copy_from || !L::wants(false) {
            return next();
        }
        guard(|| L::run(Statement::of_copy(), |_| outcome(next)))
    }
}

/// The only hook that COPY calls once it has found and locked its table.
unsafe extern "C-unwind" fn check_permissions<L: Listener>(
    relations: *mut sys::List,
    #[cfg(not(feature = "pg15"))] permissions: *mut sys::List,
    raises: bool,
) -> bool {
    // SAFETY: the server is the caller, with a range table whose relations it has locked.
    unsafe {
        let is_allowed = previous().permissions.is_none_or(|previous| {
            previous(
                relations,
                #[cfg(not(feature = "pg15"))]
                permissions,
                raises,
            )
        });
        if is_allowed && L::is_running() {
            guard(|| {
                let target = list::pointers::<sys::RangeTblEntry>(relations)
                    .find(|&entry| (*entry).rellockmode == sys::RowExclusiveLock as i32);
                let mut is_new = false;
                L::with_statement(|statement| {
                    if let (Some(copy), Some(target)) = (statement.copy(), target) {
                        is_new = copy.learn_target::<L>((*target).relid);
                    }
                });
                if is_new {
                    L::after_opening();
                }
            });
        }
        is_allowed
    }
}

unsafe extern "C-unwind" fn end_transaction<L: Listener>(
    event: sys::XactEvent::Type,
    _: *mut c_void,
) {
    use sys::XactEvent::{XACT_EVENT_PRE_COMMIT, XACT_EVENT_PRE_PREPARE};
    // SAFETY: the server is the caller.
    unsafe {
        // A FATAL error leaves its statement's scope behind, and then drops the temporary tables.
        if matches!(event, XACT_EVENT_PRE_COMMIT | XACT_EVENT_PRE_PREPARE)
            && !sys::proc_exit_inprogress
        {
            guard(L::before_commit)
        }
    }
}
