//! What open tables and indexes have in common.

use std::ffi::CStr;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use crate::pg::Oid;
use crate::pg::ffi::error::printable;
use crate::pg::ffi::{bare, sys};

/// The locks that we take or look for, by the commands that take them.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Lock {
    Select = sys::AccessShareLock,
    SelectForShare = sys::RowShareLock,
    Insert = sys::RowExclusiveLock,
    Drop = sys::AccessExclusiveLock,
}

impl Lock {
    /// Whether this transaction has that very lock. Unlike taking it, this cannot wait.
    #[inline]
    pub fn is_held_on(self, relation: Oid) -> bool {
        // SAFETY: both only read the backend's own state.
        unsafe { bare::IsTransactionState() && bare::brisk_is_locked(relation, self as i32) }
    }
}

pub(super) fn is_private(relation: &sys::RelationData) -> bool {
    #[cfg(feature = "pg15")]
    let replaced_in = relation.rd_firstRelfilenodeSubid;
    #[cfg(not(feature = "pg15"))]
    let replaced_in = relation.rd_firstRelfilelocatorSubid;
    relation.rd_islocaltemp || relation.rd_createSubid != 0 || replaced_in != 0
}

/// Whether an object is one of PostgreSQL's own.
pub fn is_system(object: Oid) -> bool {
    object.to_u32() < sys::FirstNormalObjectId
}

pub(super) fn write_name(relation: &sys::RelationData, out: &mut fmt::Formatter) -> fmt::Result {
    // SAFETY: an open relation has its catalog row, and a name ends with a zero byte.
    let name = unsafe { CStr::from_ptr((*relation.rd_rel).relname.data.as_ptr()) };
    write!(out, "\"{}\"", printable(name))
}

pub(super) fn require_owner(relation: &sys::RelationData) {
    // SAFETY: an open relation has its catalog row.
    unsafe {
        #[cfg(feature = "pg15")]
        let is_owner = sys::pg_class_ownercheck(relation.rd_id, sys::GetUserId());
        #[cfg(not(feature = "pg15"))]
        let is_owner =
            sys::object_ownercheck(sys::RelationRelationId, relation.rd_id, sys::GetUserId());
        if !is_owner {
            let kind = sys::get_relkind_objtype((*relation.rd_rel).relkind);
            let name = (*relation.rd_rel).relname.data.as_ptr();
            sys::aclcheck_error(sys::AclResult::ACLCHECK_NOT_OWNER, kind, name);
        }
    }
}

/// A relation that we hold open ourselves. The server's call to us lasts for `'a`, and with it the
/// resource owner that has opened the relation.
pub struct Held<'a, R> {
    relation: R,
    raw: sys::Relation,
    lock: sys::LOCKMODE,
    call: PhantomData<&'a ()>,
}

impl<R> Held<'_, R> {
    /// # Safety
    /// We have opened the relation, which is an `R`, and give `lock` back with it.
    pub(in crate::pg) unsafe fn adopt(
        raw: sys::Relation,
        lock: Option<Lock>,
        wrap: unsafe fn(sys::Relation) -> R,
    ) -> Self {
        let lock = lock.map_or(sys::NoLock, |lock| lock as u32) as sys::LOCKMODE;
        // SAFETY: it stays open until the result is dropped.
        Self { relation: unsafe { wrap(raw) }, raw, lock, call: PhantomData }
    }

    /// # Safety
    /// The relation is locked, and is an `R`.
    pub(in crate::pg) unsafe fn open_locked(oid: Oid, wrap: unsafe fn(sys::Relation) -> R) -> Self {
        // SAFETY: as the caller promises.
        unsafe { Self::adopt(sys::relation_open(oid, sys::NoLock as sys::LOCKMODE), None, wrap) }
    }
}

impl<R> Deref for Held<'_, R> {
    type Target = R;

    #[inline]
    fn deref(&self) -> &R {
        &self.relation
    }
}

impl<R> Drop for Held<'_, R> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we opened it with this lock.
            unsafe { sys::relation_close(self.raw, self.lock) }
        }
    }
}
