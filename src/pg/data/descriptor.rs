//! The columns of a tuple descriptor.

use super::value::Storage;
use crate::pg::ffi::sys;

/// A column's definition, counted from zero.
///
/// # Safety
/// The descriptor lasts for `'a`.
#[inline]
pub(in crate::pg) unsafe fn column<'a>(
    descriptor: sys::TupleDesc,
    column: usize,
) -> &'a sys::FormData_pg_attribute {
    // SAFETY: as the caller promises, and the number is checked. Neither way can fail.
    unsafe {
        assert!(column < (*descriptor).natts as usize, "there is no such column");
        #[cfg(feature = "pg18")]
        return &*crate::pg::ffi::bare::TupleDescAttr(descriptor, column as i32);
        #[cfg(not(feature = "pg18"))]
        return &*(&raw const (*descriptor).attrs).cast::<sys::FormData_pg_attribute>().add(column);
    }
}

/// # Safety
/// The descriptor is live.
#[inline]
pub(in crate::pg) unsafe fn storage(descriptor: sys::TupleDesc, number: usize) -> Storage {
    // SAFETY: as the caller promises.
    let column = unsafe { column(descriptor, number) };
    Storage::new(column.attlen, column.attbyval)
}

/// The same as a test of [`storage`], for a loop over rows.
///
/// # Safety
/// The descriptor is live, and has this column.
#[inline(always)]
pub(in crate::pg) unsafe fn is_by_value(descriptor: sys::TupleDesc, number: usize) -> bool {
    // SAFETY: as the caller promises.
    unsafe {
        #[cfg(feature = "pg18")]
        return (*(&raw const (*descriptor).compact_attrs)
            .cast::<sys::CompactAttribute>()
            .add(number))
        .attbyval;
        #[cfg(not(feature = "pg18"))]
        return column(descriptor, number).attbyval;
    }
}
