//! The server's lists.

use super::sys;

/// # Safety
/// `list` is null or a list of pointers to `T`, and does not change during the iteration.
pub(super) unsafe fn pointers<T>(list: *const sys::List) -> impl Iterator<Item = *mut T> {
    // SAFETY: as the caller promises.
    unsafe {
        let length = list.as_ref().map_or(0, |list| list.length as usize);
        (0..length).map(move |at| (*(*list).elements.add(at)).ptr_value.cast())
    }
}
