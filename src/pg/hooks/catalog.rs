//! The hooks that tell of changes to the catalog.

use std::ffi::{c_int, c_void};

use super::chain::Hook;
use crate::pg::Oid;
use crate::pg::ffi::guard::{guard, guard_quietly};
use crate::pg::ffi::sys;
use crate::pg::relation::handle::{Lock, is_system};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

/// Each index of a user's that has just been entered in the catalog. It stays open until it is built.
pub static NEW_INDEXES: Hook<fn(&NewIndex), sys::object_access_hook_type> = Hook::new(|| {
    // SAFETY: only this thread reads the hook, and the library is never unloaded.
    unsafe { (&raw mut sys::object_access_hook).replace(Some(on_access)) }
});

/// Each relation whose entry in the relation cache is out of date. `None` stands for all: a backend
/// that has missed messages is told so. A subscriber takes no lock, and reads no catalog.
pub static INVALIDATIONS: Hook<fn(Option<Oid>), ()> = Hook::new(|| {
    // SAFETY: the library is never unloaded.
    unsafe { sys::CacheRegisterRelcacheCallback(Some(on_invalidation), sys::Datum::null()) }
});

pub struct NewIndex {
    oid: Oid,
    pub method: Option<StockMethod>,
}

impl NewIndex {
    /// The index can be used once the command counter has advanced, which is what the server does next
    /// in any case.
    pub fn open<T>(&self, work: impl FnOnce(&Index) -> T) -> Option<T> {
        // SAFETY: as that says.
        unsafe { sys::CommandCounterIncrement() };
        Index::if_locked(self.oid, Lock::Drop, work)
    }

    /// # Safety
    /// This transaction has just made the relation.
    unsafe fn of(oid: Oid) -> Option<Self> {
        // SAFETY: the entry is held while it is read.
        unsafe {
            let relation = sys::RelationIdGetRelation(oid).as_mut()?;
            let class = *relation.rd_rel;
            let is_ours =
                class.relkind as u8 == sys::RELKIND_INDEX && !sys::IsSystemRelation(relation);
            sys::RelationClose(relation);
            is_ours.then(|| Self { oid, method: StockMethod::with_oid(class.relam) })
        }
    }
}

/// Has every backend of this database, ours too, load a relation's entry anew. Unlike a change to the
/// catalog, this takes effect at once.
pub fn announce(relation: Oid) {
    let (id, database) =
        (sys::SHAREDINVALRELCACHE_ID as i8, crate::pg::process::session::database());
    let rc = sys::SharedInvalRelcacheMsg { id, dbId: database, relId: relation };
    // SAFETY: such a message may be sent at any time, also while others are being read.
    unsafe { sys::SendSharedInvalidMessages(&sys::SharedInvalidationMessage { rc }, 1) }
}

/// The same once this transaction commits, and for our own backend from its next command.
pub fn announce_at_commit(relation: Oid) {
    // SAFETY: a relation that does not exist raises an error.
    unsafe { sys::CacheInvalidateRelcacheByRelid(relation) }
}

unsafe extern "C-unwind" fn on_access(
    access: sys::ObjectAccessType::Type,
    catalog: Oid,
    object: Oid,
    column: c_int,
    details: *mut c_void,
) {
    // SAFETY: the server is the caller. The arguments go on as they came.
    unsafe {
        if let Some(previous) = NEW_INDEXES.previous() {
            previous(access, catalog, object, column, details);
        }
        if access == sys::ObjectAccessType::OAT_POST_CREATE
            && catalog == sys::RelationRelationId
            && column == 0
            && !is_system(object)
        {
            guard(|| {
                if let Some(index) = NewIndex::of(object) {
                    NEW_INDEXES.subscribers.iter().for_each(|tell| tell(&index));
                }
            });
        }
    }
}

unsafe extern "C-unwind" fn on_invalidation(_: sys::Datum, relation: Oid) {
    let relation = Some(relation).filter(|&oid| oid != sys::InvalidOid);
    // SAFETY: the server is the caller.
    unsafe { guard_quietly(|| INVALIDATIONS.subscribers.iter().for_each(|tell| tell(relation))) }
}
