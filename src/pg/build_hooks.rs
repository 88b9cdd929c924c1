//! Puts our build in front of core's, in the relation cache's entry of an index about to be built.
//!
//! No hook comes right before a build, so each command is met at a place of its own. A build that
//! none of them meets, or whose entry is loaded anew in between, is simply core's.

use std::ffi::{c_char, c_int, c_void};
use std::ptr;

use once_cell::sync::OnceCell;

use super::am::Built;
use super::guard::{guard, pg_guard_ffi_boundary};
use super::heap::Source;
use super::relation::{Index, Table, is_system};
use super::{Oid, concurrently, sys};

pub trait Builds {
    /// `None` leaves the build to core.
    fn build(source: &Source) -> Option<Built>;
}

pub trait Commands {
    /// Whether some [`Self::run`] is in progress.
    fn is_running() -> bool;
    /// Runs a command that rebuilds all indexes of each table that it works on, or any other command
    /// within such a one.
    fn run(rebuilds_tables: bool, execute: impl FnOnce());
}

type BuildFunction = unsafe extern "C-unwind" fn(
    sys::Relation,
    sys::Relation,
    *mut sys::IndexInfo,
) -> *mut sys::IndexBuildResult;

struct Hooks {
    access: sys::object_access_hook_type,
    utility: sys::ProcessUtility_hook_type,
    /// A method, with core's build and ours.
    methods: [(Oid, BuildFunction, BuildFunction); 2],
}

static HOOKS: OnceCell<Hooks> = OnceCell::new();

fn hooks() -> &'static Hooks {
    HOOKS.get().expect("the hooks are installed")
}

pub fn install<Btree: Builds + Commands, Hash: Builds>() {
    // SAFETY: only this thread reads the hooks, and the library is never unloaded.
    unsafe {
        HOOKS.get_or_init(|| {
            sys::CacheRegisterRelcacheCallback(Some(on_invalidation), sys::Datum::null());
            sys::RegisterXactCallback(Some(on_transaction_end), ptr::null_mut());
            Hooks {
                access: (&raw mut sys::object_access_hook).replace(Some(on_creation)),
                utility: (&raw mut sys::ProcessUtility_hook).replace(Some(on_command::<Btree>)),
                methods: [
                    (sys::BTREE_AM_OID, sys::bare::btbuild, build::<Btree, 0>),
                    (sys::HASH_AM_OID, sys::bare::hashbuild, build::<Hash, 1>),
                ],
            }
        });
    }
}

/// Takes over the relation's build, if it is a user's index of one of our methods. `prepare` runs
/// first in that case. Returns whether it is such an index, and is not yet taking inserts.
///
/// # Safety
/// There is a transaction, and nobody else can drop the relation.
unsafe fn take_over(oid: Oid, prepare: impl FnOnce()) -> bool {
    // SAFETY: the entry is held while it is used, and the routine is its own.
    unsafe {
        let relation = sys::RelationIdGetRelation(oid);
        let Some(class) = relation.as_ref().map(|relation| &*relation.rd_rel) else { return false };
        let mut is_awaited = false;
        if let Some(&(_, core, ours)) = hooks().methods.iter().find(|it| it.0 == class.relam)
            && class.relkind as u8 == sys::RELKIND_INDEX
            && !sys::IsSystemRelation(relation)
        {
            prepare();
            if let Some(routine) = (*relation).rd_indam.as_mut() {
                is_awaited = !(*(*relation).rd_index).indisready;
                if routine.ambuild.is_some_and(|build| ptr::fn_addr_eq(build, core)) {
                    routine.ambuild = Some(ours);
                }
            }
        }
        sys::RelationClose(relation);
        is_awaited
    }
}

unsafe extern "C-unwind" fn build<B: Builds, const METHOD: usize>(
    table: sys::Relation,
    index: sys::Relation,
    info: *mut sys::IndexInfo,
) -> *mut sys::IndexBuildResult {
    // SAFETY: the server is the caller, and keeps both relations open.
    unsafe {
        let built = guard(|| {
            let (table, index) = (&Table::new(table), &Index::new(index));
            B::build(&Source { table, index, info }).map(Built::into_raw)
        });
        built.unwrap_or_else(|| hooks().methods[METHOD].1(table, index, info))
    }
}

/// CREATE INDEX, and constraints. The entry gets its routine when the command counter next
/// advances, which is what the server does next in any case. It stays open until it is built.
unsafe extern "C-unwind" fn on_creation(
    access: sys::ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    details: *mut c_void,
) {
    // SAFETY: the server is the caller. The arguments go on as they came.
    unsafe {
        if let Some(previous) = hooks().access {
            previous(access, catalog, object, column, details);
        }
        if access == sys::ObjectAccessType::OAT_POST_CREATE
            && catalog == sys::RelationRelationId
            && column == 0
            && !is_system(object)
        {
            guard(|| {
                if take_over(object, || sys::CommandCounterIncrement()) {
                    concurrently::await_build(object);
                }
            });
        }
    }
}

/// REINDEX, and commands that rewrite a table. Each gives the index a new file, which invalidates
/// its entry. The server has reloaded that by now, as it does for any open index.
/// CONCURRENTLY is met here too, by a message of our own.
unsafe extern "C-unwind" fn on_invalidation(_: sys::Datum, oid: Oid) {
    // SAFETY: the server is the caller. Either index is locked, within a transaction.
    unsafe {
        if !is_system(oid) && sys::bare::brisk_is_being_reindexed(oid) {
            guard(|| take_over(oid, || {}));
        } else if concurrently::is_reminder(oid) {
            guard(|| concurrently::find_locked().map(|index| take_over(index, || {})));
        }
    }
}

unsafe extern "C-unwind" fn on_transaction_end(event: sys::XactEvent::Type, _: *mut c_void) {
    match event {
        // SAFETY: the server is the caller.
        sys::XactEvent::XACT_EVENT_PRE_COMMIT => unsafe { guard(concurrently::before_commit) },
        sys::XactEvent::XACT_EVENT_ABORT => concurrently::forget(),
        _ => {}
    }
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn on_command<C: Commands>(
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
            hooks().utility.unwrap_or(sys::bare::standard_ProcessUtility)(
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
        let command = (*plan).utilityStmt;
        let rebuilds_tables = match (*command).type_ {
            sys::NodeTag::T_VacuumStmt | sys::NodeTag::T_ClusterStmt => true,
            sys::NodeTag::T_ReindexStmt => {
                (*command.cast::<sys::ReindexStmt>()).kind
                    != sys::ReindexObjectType::REINDEX_OBJECT_INDEX
            }
            _ => false,
        };
        if rebuilds_tables || C::is_running() {
            guard(|| C::run(rebuilds_tables, || pg_guard_ffi_boundary(next)))
        } else {
            next()
        }
        // A build that never reached us has left its index in the list.
        if context == sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL {
            concurrently::forget();
        }
    }
}
