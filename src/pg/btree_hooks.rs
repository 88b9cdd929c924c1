//! Puts our build in front of core's, in the relation cache's entry of a B-tree about to be built.
//!
//! No hook comes right before a build, so each command is met at a place of its own. The index is
//! open from there until it is built, which keeps its entry. A build that none of them meets is
//! simply core's.

use std::ffi::{c_int, c_void};
use std::ptr;

use once_cell::sync::OnceCell;

use super::am::Built;
use super::guard::guard;
use super::heap::Source;
use super::relation::{Index, Table, is_system};
use super::{Oid, list, sys};

pub trait Builds {
    /// `None` leaves the build to core.
    fn build(source: &Source) -> Option<Built>;
}

struct Previous {
    access: sys::object_access_hook_type,
    planning: sys::get_relation_info_hook_type,
}

static PREVIOUS: OnceCell<Previous> = OnceCell::new();

fn previous() -> &'static Previous {
    PREVIOUS.get().expect("the hooks are installed")
}

pub fn install<B: Builds>() {
    // SAFETY: only this thread reads the hooks, and the library is never unloaded.
    unsafe {
        PREVIOUS.get_or_init(|| {
            sys::CacheRegisterRelcacheCallback(Some(on_new_file::<B>), sys::Datum::null());
            Previous {
                access: (&raw mut sys::object_access_hook).replace(Some(on_creation::<B>)),
                planning: (&raw mut sys::get_relation_info_hook).replace(Some(on_planning::<B>)),
            }
        });
    }
}

/// Takes over the relation's build, if it is a user's B-tree. `prepare` runs first in that case.
///
/// # Safety
/// There is a transaction, which has made or locked the relation.
unsafe fn take_over<B: Builds>(oid: Oid, prepare: impl FnOnce()) {
    // SAFETY: the entry is held while it is used, and the routine is its own.
    unsafe {
        let relation = sys::RelationIdGetRelation(oid);
        let Some(class) = relation.as_ref().map(|relation| &*relation.rd_rel) else { return };
        if class.relkind as u8 == sys::RELKIND_INDEX
            && class.relam == sys::BTREE_AM_OID
            && !sys::IsSystemRelation(relation)
        {
            prepare();
            let is_core = |build| ptr::fn_addr_eq(build, sys::bare::btbuild as BuildFunction);
            if let Some(routine) = (*relation).rd_indam.as_mut()
                && routine.ambuild.is_some_and(is_core)
            {
                routine.ambuild = Some(build::<B>);
            }
        }
        sys::RelationClose(relation);
    }
}

type BuildFunction = unsafe extern "C-unwind" fn(
    sys::Relation,
    sys::Relation,
    *mut sys::IndexInfo,
) -> *mut sys::IndexBuildResult;

unsafe extern "C-unwind" fn build<B: Builds>(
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
        built.unwrap_or_else(|| sys::bare::btbuild(table, index, info))
    }
}

/// CREATE INDEX, and constraints. The entry gets its routine when the command counter next
/// advances, which is what the server does next in any case.
unsafe extern "C-unwind" fn on_creation<B: Builds>(
    access: sys::ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    details: *mut c_void,
) {
    // SAFETY: the server is the caller. The arguments go on as they came.
    unsafe {
        if let Some(previous) = previous().access {
            previous(access, catalog, object, column, details);
        }
        if access == sys::ObjectAccessType::OAT_POST_CREATE
            && catalog == sys::RelationRelationId
            && column == 0
            && !is_system(object)
        {
            guard(|| take_over::<B>(object, || sys::CommandCounterIncrement()));
        }
    }
}

/// REINDEX, and commands that rewrite a table. Each gives the index a new file, which invalidates
/// its entry. The server has reloaded that by now, as it does for any open index.
unsafe extern "C-unwind" fn on_new_file<B: Builds>(_: sys::Datum, oid: Oid) {
    // SAFETY: the server is the caller. The tests only read the backend's own state.
    unsafe {
        if !is_system(oid) && sys::bare::brisk_is_being_reindexed(oid) {
            guard(|| take_over::<B>(oid, || {}));
        }
    }
}

/// CONCURRENTLY, which builds in a later transaction than the one that made the index. Choosing the
/// number of workers plans a query that has no FROM clause.
unsafe extern "C-unwind" fn on_planning<B: Builds>(
    planner: *mut sys::PlannerInfo,
    oid: Oid,
    has_children: bool,
    relation: *mut sys::RelOptInfo,
) {
    // SAFETY: the server is the caller, and has locked the table. The arguments go on as they came.
    unsafe {
        if let Some(previous) = previous().planning {
            previous(planner, oid, has_children, relation);
        }
        if has_children && (*(*planner).parse).jointree.is_null() && !is_system(oid) {
            guard(|| {
                let indexes = sys::RelationGetIndexList(Table::open_locked(oid).0);
                for index in list::oids(indexes)
                    .filter(|&it| sys::brisk_is_locked(it, sys::RowExclusiveLock as i32))
                {
                    take_over::<B>(index, || {});
                }
            });
        }
    }
}
