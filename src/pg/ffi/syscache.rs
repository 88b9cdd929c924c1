//! Rows of the catalogs, through the server's caches.

use super::sys;

/// Lends out the row that a lookup has found, with its fixed columns, and releases it.
///
/// # Safety
/// `row` is null or the result of a lookup, in a catalog whose rows start with a `Form`.
pub(in crate::pg) unsafe fn with_row<Form, T>(
    row: sys::HeapTuple,
    read: impl FnOnce(&Form, sys::HeapTupleHeader) -> T,
) -> Option<T> {
    // SAFETY: as the caller promises. After an error, the abort releases the row.
    unsafe {
        let header = row.as_ref()?.t_data;
        let result = read(&*header.byte_add((*header).t_hoff.into()).cast(), header);
        sys::ReleaseSysCache(row);
        Some(result)
    }
}

/// The same for the row that has this OID.
///
/// # Safety
/// The cache has one key, which is an OID, and its rows start with a `Form`.
pub(in crate::pg) unsafe fn with_row_of<Form, T>(
    cache: sys::SysCacheIdentifier::Type,
    oid: sys::Oid,
    read: impl FnOnce(&Form) -> T,
) -> Option<T> {
    // SAFETY: as the caller promises.
    unsafe { with_row(sys::SearchSysCache1(cache as i32, oid.into()), |form, _| read(form)) }
}
