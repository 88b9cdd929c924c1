//! State of this backend that owns memory.
//!
//! A plain thread-local registers its destructor on first use, and the C library aborts if it has no
//! memory for that. These have none: the process's end frees them.

use std::cell::RefCell;
use std::mem::ManuallyDrop;
use std::thread::LocalKey;

pub struct Local<T: 'static>(pub &'static LocalKey<ManuallyDrop<RefCell<T>>>);

impl<T> Local<T> {
    #[inline]
    pub fn with_borrow<R>(&self, read: impl FnOnce(&T) -> R) -> R {
        self.0.with(|cell| read(&cell.borrow()))
    }

    #[inline]
    pub fn with_borrow_mut<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        self.0.with(|cell| change(&mut cell.borrow_mut()))
    }

    #[inline]
    pub fn replace(&self, value: T) -> T {
        self.0.with(|cell| cell.replace(value))
    }

    #[inline]
    pub fn set(&self, value: T) {
        self.replace(value);
    }
}

macro_rules! backend_local {
    ($(#[$attribute:meta])* static $name:ident: $type:ty = $value:expr;) => {
        $(#[$attribute])*
        const $name: $crate::pg::ffi::local::Local<$type> = {
            use std::{cell::RefCell, mem::ManuallyDrop};
            thread_local! {
                static CELL: ManuallyDrop<RefCell<$type>> =
                    const { ManuallyDrop::new(RefCell::new($value)) };
            }
            $crate::pg::ffi::local::Local(&CELL)
        };
    };
}
pub(crate) use backend_local;
