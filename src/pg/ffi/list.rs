//! The server's lists.

use super::sys;
use crate::pg::Oid;

/// # Safety
/// `list` is null or a list, and does not change during the iteration.
#[inline]
unsafe fn cells(list: *const sys::List, first: usize) -> impl Iterator<Item = sys::ListCell> {
    // SAFETY: as the caller promises.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (first..length).map(move |at| *(*list).elements.add(at))
    }
}

/// # Safety
/// `list` is null or a list of pointers to `T`, and does not change during the iteration.
pub(in crate::pg) unsafe fn pointers<T>(list: *const sys::List) -> impl Iterator<Item = *mut T> {
    // SAFETY: as the caller promises.
    unsafe { pointers_from(list, 0) }
}

/// # Safety
/// As for [`pointers`].
#[inline]
pub(in crate::pg) unsafe fn pointers_from<T>(
    list: *const sys::List,
    first: usize,
) -> impl Iterator<Item = *mut T> {
    // SAFETY: as the caller promises.
    unsafe { cells(list, first).map(|cell| cell.ptr_value.cast()) }
}

/// # Safety
/// `list` is null or a list of OIDs, and does not change during the iteration.
pub(in crate::pg) unsafe fn oids(list: *const sys::List) -> impl Iterator<Item = Oid> {
    // SAFETY: as the caller promises.
    unsafe { cells(list, 0).map(|cell| cell.oid_value) }
}

/// # Safety
/// `list` is null or a list of integers, and does not change during the iteration.
pub(in crate::pg) unsafe fn integers(list: *const sys::List) -> impl Iterator<Item = i32> {
    // SAFETY: as the caller promises.
    unsafe { cells(list, 0).map(|cell| cell.int_value) }
}

/// # Safety
/// `list` is null or a list.
pub(in crate::pg) unsafe fn length(list: *const sys::List) -> usize {
    // SAFETY: as the caller promises.
    unsafe { list.as_ref() }.map_or(0, |list| list.length as usize)
}

/// In the current memory context.
pub(in crate::pg) fn of_pointers<T>(items: impl IntoIterator<Item = *mut T>) -> *mut sys::List {
    // SAFETY: the list is null, or the one that the last call returned.
    items
        .into_iter()
        .fold(std::ptr::null_mut(), |list, item| unsafe { sys::lappend(list, item.cast()) })
}
