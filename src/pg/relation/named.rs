//! Opens a relation that a user has named.

use std::ffi::CStr;

use super::handle::{Held, Lock, require_owner};
use super::index::Index;
use super::table::Table;
use crate::pg::Oid;
use crate::pg::ffi::error::{Code, Error, printable};
use crate::pg::ffi::sys;
use crate::pg::process::session;

/// Lends out a relation, with the lock of a SELECT for the rest of the transaction. `None` if it is gone.
pub fn with_table<T>(oid: Oid, work: impl FnOnce(&Table) -> T) -> Option<T> {
    // SAFETY: the lock is taken first.
    unsafe {
        sys::LockRelationOid(oid, Lock::Select as i32);
        (!sys::get_rel_name(oid).is_null()).then(|| work(&Table::open_locked(oid)))
    }
}

/// Lends out any index, for its definition alone: it may be another user's, or have no file. `None` if it is gone.
pub fn with_definition<T>(oid: Oid, work: impl FnOnce(&Index) -> T) -> Option<T> {
    // SAFETY: the relation is locked as it is opened, and is used only if it is an index.
    unsafe {
        let raw = sys::try_relation_open(oid, Lock::Select as i32);
        let index = Held::adopt(raw.as_mut()?, Some(Lock::Select), Index::new);
        (!(*raw).rd_index.is_null()).then(|| work(&index))
    }
}

/// Opens an index that the user names and owns, and its table.
pub fn with_index<T>(oid: Oid, lock: Lock, work: impl FnOnce(&Table, &Index) -> T) -> T {
    let lock = lock as sys::LOCKMODE;
    // SAFETY: both relations are opened, which checks what they are, before they are used.
    unsafe {
        // The table first, as every other command locks them.
        let table = match sys::IndexGetRelation(oid, true) {
            sys::InvalidOid => refuse_non_index(oid),
            table => Table(sys::table_open(table, lock)),
        };
        let index = Index(sys::index_open(oid, lock));
        assert!(table.oid() == index.form().indrelid, "the index was replaced as it was opened");
        require_owner(&*index.0);
        require_storage(&index);
        let result = work(&table, &index);
        sys::index_close(index.0, lock);
        sys::table_close(table.0, lock);
        result
    }
}

/// For an OID for which [`with_table`] has found nothing.
pub fn refuse_missing_table(oid: Oid) -> ! {
    Error::new(Code::ERRCODE_UNDEFINED_TABLE, format!("no table has OID {}", oid.to_u32()))
        .hint("Name the table instead.")
        .raise()
}

fn refuse_non_index(oid: Oid) -> ! {
    // SAFETY: the lookup returns null, or a string.
    let name =
        unsafe { sys::get_rel_name(oid).as_ref().map(|name| printable(CStr::from_ptr(name))) };
    match name {
        Some(name) => {
            Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("\"{name}\" is not an index"))
        }
        None => {
            Error::new(Code::ERRCODE_UNDEFINED_OBJECT, format!("no index has OID {}", oid.to_u32()))
        }
    }
    .hint("The view pg_indexes lists the indexes of each table.")
    .raise()
}

/// Raises an error unless this connection can read its pages.
pub fn require_storage(index: &Index) {
    // SAFETY: the index is open.
    let (kind, persistence, is_own) = unsafe {
        let class = &*(*index.0).rd_rel;
        (class.relkind as u8, class.relpersistence as u8, (*index.0).rd_islocaltemp)
    };
    let (problem, hint) = match persistence {
        _ if kind == sys::RELKIND_PARTITIONED_INDEX => {
            ("is partitioned", "Name the index of each partition; pg_partition_tree() lists them.")
        }
        sys::RELPERSISTENCE_TEMP if !is_own => {
            ("is a temporary index of another connection", "Ask from that connection.")
        }
        sys::RELPERSISTENCE_UNLOGGED if session::is_standby() => {
            ("is unlogged", "Ask on the primary.")
        }
        _ => return,
    };
    Error::new(
        Code::ERRCODE_WRONG_OBJECT_TYPE,
        format!("cannot use index {index}, which {problem}"),
    )
    .hint(hint)
    .raise()
}
