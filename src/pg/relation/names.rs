//! The names of tables and columns. Nothing here takes a lock, and what is gone has no name.

use std::ffi::{CStr, CString, c_char};

use super::table::ColumnNumber;
use crate::pg::Oid;
use crate::pg::ffi::syscache::with_row;
use crate::pg::ffi::{list, sys};

/// # Safety
/// `text` is null or a string.
unsafe fn owned(text: *const c_char) -> Option<CString> {
    // SAFETY: as the caller promises.
    unsafe { text.as_ref().map(|text| CStr::from_ptr(text).into()) }
}

/// The parts of a name that is written as in SQL, with dots and quotes.
pub fn split(name: &CStr) -> Vec<CString> {
    // SAFETY: the server raises an error for a bad name, or returns a list of strings.
    unsafe {
        let parts = sys::textToQualifiedNameList(sys::cstring_to_text(name.as_ptr()));
        let parts = list::pointers::<sys::String>(parts).filter_map(|part| owned((*part).sval));
        parts.collect::<brisk_memory::BigVec<_>>().into()
    }
}

pub fn quoted(name: &CStr) -> CString {
    // SAFETY: the server returns the string, or a new one.
    unsafe { owned(sys::quote_identifier(name.as_ptr())) }.unwrap_or_default()
}

/// The relation that has this name, found by the search path unless the name says where.
pub fn find_relation(parts: &[CString]) -> Option<Oid> {
    // SAFETY: the strings outlast the list, and a wrong number of them raises an error.
    let oid = unsafe {
        let parts =
            list::of_pointers(parts.iter().map(|part| sys::makeString(part.as_ptr().cast_mut())));
        let (name, options) =
            (sys::makeRangeVarFromNameList(parts), sys::RVROption::RVR_MISSING_OK);
        sys::RangeVarGetRelidExtended(name, sys::NoLock as i32, options, None, std::ptr::null_mut())
    };
    (oid != sys::InvalidOid).then_some(oid)
}

/// A table that belongs to an extension. Without that, anyone might own a table of this name.
pub fn find_member(extension: &CStr, schema: &CStr, name: &CStr) -> Option<Oid> {
    let valid = |oid| Some(oid).filter(|&oid| oid != sys::InvalidOid);
    // SAFETY: each lookup gives an invalid OID for what does not exist.
    unsafe {
        let schema = sys::get_namespace_oid(schema.as_ptr(), true);
        let table = valid(sys::get_relname_relid(name.as_ptr(), schema))?;
        let owner = valid(sys::getExtensionOfObject(sys::RelationRelationId, table))?;
        (owner == sys::get_extension_oid(extension.as_ptr(), true)).then_some(table)
    }
}

/// A relation's schema, and its own name.
pub fn of_relation(relation: Oid) -> Option<[CString; 2]> {
    // SAFETY: each lookup returns null or a string.
    unsafe {
        let name = owned(sys::get_rel_name(relation))?;
        Some([owned(sys::get_namespace_name(sys::get_rel_namespace(relation)))?, name])
    }
}

/// The numbers of system columns are negative.
pub fn find_column(table: Oid, name: &CStr) -> Option<ColumnNumber> {
    // SAFETY: the lookup gives zero for what does not exist.
    Some(unsafe { sys::get_attnum(table, name.as_ptr()) }).filter(|&number| number != 0)
}

pub fn of_column(table: Oid, number: ColumnNumber) -> Option<CString> {
    // SAFETY: the lookup gives a row of `pg_attribute`, or null if the column is gone or dropped.
    unsafe {
        let name = |column: &sys::FormData_pg_attribute, _| owned(column.attname.data.as_ptr());
        with_row(sys::SearchSysCacheAttNum(table, number), name)?
    }
}
