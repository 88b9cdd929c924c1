//! Open tables and indexes.

mod index;
mod named;
mod rows;
mod table;

use std::ffi::CStr;
use std::ops::Deref;

pub use self::index::Index;
pub use self::named::{Access, with_index};
pub use self::rows::Partition;
pub use self::table::{Persistence, Table};
use super::{Oid, sys};

fn is_private(relation: &sys::RelationData) -> bool {
    #[cfg(feature = "pg15")]
    let replaced_in = relation.rd_firstRelfilenodeSubid;
    #[cfg(not(feature = "pg15"))]
    let replaced_in = relation.rd_firstRelfilelocatorSubid;
    relation.rd_islocaltemp || relation.rd_createSubid != 0 || replaced_in != 0
}

pub(super) fn is_system(relation: Oid) -> bool {
    relation.to_u32() < sys::FirstNormalObjectId
}

/// A relation that we hold open ourselves. It is dropped under the resource owner that opened it.
pub struct Held<R> {
    relation: R,
    raw: sys::Relation,
    lock: sys::LOCKMODE,
}

impl<R> Held<R> {
    /// # Safety
    /// The relation is locked, and is an `R`.
    pub(super) unsafe fn open_locked(oid: Oid, wrap: fn(sys::Relation) -> R) -> Self {
        let lock = sys::NoLock as sys::LOCKMODE;
        // SAFETY: as the caller promises.
        let raw = unsafe { sys::relation_open(oid, lock) };
        Self { relation: wrap(raw), raw, lock }
    }
}

impl<R> Deref for Held<R> {
    type Target = R;

    #[inline]
    fn deref(&self) -> &R {
        &self.relation
    }
}

impl<R> Drop for Held<R> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we opened it with this lock.
            unsafe { sys::relation_close(self.raw, self.lock) }
        }
    }
}

/// Messages pass through Rust strings, so a name that is not UTF-8 is shown with escapes.
pub(super) fn printable(name: &CStr) -> String {
    name.to_str().map_or_else(|_| name.to_bytes().escape_ascii().to_string(), String::from)
}
