//! The hooks of the executor.

use super::chain::{Hook, Wrapper};
use crate::pg::Oid;
use crate::pg::exec::query::RunningQuery;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, list, sys};
use crate::pg::relation::handle::{Held, Lock};
use crate::pg::relation::table::Table;

/// Each run of a query's plan.
pub static QUERIES: Hook<Wrapper<RunningQuery>, sys::ExecutorRun_hook_type> = Hook::new(|| {
    // SAFETY: only this thread reads the hook, and the library is never unloaded.
    unsafe { (&raw mut sys::ExecutorRun_hook).replace(Some(run_query)) }
});

/// Each check of a query's rights, once it has passed. This is the only hook that COPY calls once it
/// has found and locked its table.
pub static ADMISSIONS: Hook<fn(&Admission), sys::ExecutorCheckPerms_hook_type> = Hook::new(|| {
    // SAFETY: as above.
    unsafe { (&raw mut sys::ExecutorCheckPerms_hook).replace(Some(check_rights)) }
});

/// The relations of a query, which it has locked.
pub struct Admission(*mut sys::List);

impl Admission {
    /// The tables that it changes, partitions apart to which it only routes rows.
    #[inline]
    pub fn changed_tables(&self) -> impl Iterator<Item = Oid> {
        // SAFETY: the list is a range table, which lasts for the call.
        let entries = unsafe { list::pointers::<sys::RangeTblEntry>(self.0).map(|it| &*it) };
        let is_changed = |entry: &&sys::RangeTblEntry| {
            entry.rellockmode == Lock::Insert as i32 && entry.relkind as u8 == sys::RELKIND_RELATION
        };
        entries.filter(is_changed).map(|entry| entry.relid)
    }

    /// The first that it changes.
    pub fn target(&self) -> Option<Held<'_, Table>> {
        // SAFETY: the list is a range table, which lasts for the call.
        unsafe {
            let mut entries = list::pointers::<sys::RangeTblEntry>(self.0);
            let target = entries.find(|&entry| (*entry).rellockmode == Lock::Insert as i32)?;
            Some(Table::open_locked((*target).relid))
        }
    }
}

unsafe extern "C-unwind" fn run_query(
    query: *mut sys::QueryDesc,
    direction: sys::ScanDirection::Type,
    count: u64,
    #[cfg(not(feature = "pg18"))] once: bool,
) {
    let run = QUERIES.previous().unwrap_or(bare::standard_ExecutorRun);
    // SAFETY: the server is the caller, with a started query. The arguments go on as they came.
    unsafe {
        QUERIES.subscribers.wrap(&RunningQuery::new(query, count), || {
            run(
                query,
                direction,
                count,
                #[cfg(not(feature = "pg18"))]
                once,
            )
        })
    }
}

unsafe extern "C-unwind" fn check_rights(
    relations: *mut sys::List,
    #[cfg(not(feature = "pg15"))] permissions: *mut sys::List,
    raises: bool,
) -> bool {
    // SAFETY: the server is the caller. The arguments go on as they came.
    unsafe {
        let is_allowed = ADMISSIONS.previous().is_none_or(|previous| {
            previous(
                relations,
                #[cfg(not(feature = "pg15"))]
                permissions,
                raises,
            )
        });
        if is_allowed {
            guard(|| ADMISSIONS.subscribers.iter().for_each(|tell| tell(&Admission(relations))));
        }
        is_allowed
    }
}
