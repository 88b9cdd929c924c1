//! Values that borrow from a call in progress, reached from the server's callbacks within that call.

use std::any::TypeId;
use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::thread::LocalKey;

/// Names a type that has a lifetime, without that lifetime.
pub trait Family: 'static {
    type Of<'a>: 'a;
}

/// The value that the innermost [`Self::lend`] in progress has been given.
pub struct Innermost<F: 'static>(&'static LocalKey<Cell<Lent<F>>>);

pub struct Lent<F>(*const (), PhantomData<F>);

impl<F> Lent<F> {
    pub const NOTHING: Self = Self(ptr::null(), PhantomData);
}

impl<F> Copy for Lent<F> {}

impl<F> Clone for Lent<F> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<F: Family> Innermost<F> {
    /// Use [`innermost`], which keeps the cell from anyone else.
    #[doc(hidden)]
    pub const fn new(cell: &'static LocalKey<Cell<Lent<F>>>) -> Self {
        Self(cell)
    }

    /// The outer value comes back afterwards, also after an error.
    pub fn lend<T>(&self, value: &F::Of<'_>, work: impl FnOnce() -> T) -> T {
        struct Restore<'a, F: 'static>(&'a Innermost<F>, Lent<F>);
        impl<F> Drop for Restore<'_, F> {
            fn drop(&mut self) {
                self.0.0.set(self.1);
            }
        }
        let _outer = Restore(self, self.0.replace(Lent(ptr::from_ref(value).cast(), PhantomData)));
        work()
    }

    #[inline]
    pub fn with<T>(&self, work: impl FnOnce(&F::Of<'_>) -> T) -> Option<T> {
        // SAFETY: the `lend` that set the pointer has not returned. `work` must do for any lifetime, so
        // it can take nothing out of the value, and put nothing in that is shorter-lived.
        unsafe { self.0.get().0.cast::<F::Of<'_>>().as_ref() }.map(work)
    }
}

macro_rules! innermost {
    (static $name:ident: $family:ty;) => {
        const $name: $crate::pg::ffi::scoped::Innermost<$family> = {
            use std::cell::Cell;
            use $crate::pg::ffi::scoped::{Innermost, Lent};
    thread_local!(static CELL: Cell<Lent<$family>> = const { Cell::new(Lent::NOTHING) });
            Innermost::new(&CELL)
        };
    };
}
pub(crate) use innermost;

/// The type that a [`Family`] has for the lifetime `'a`.
pub trait Member<'a>: Sized + 'a {
    type Family: Family<Of<'a> = Self>;
}

/// Like `Any`, for types that borrow for `'a`.
///
/// # Safety
/// Only the implementation below is right.
pub unsafe trait AnyMember<'a>: 'a {
    fn family(&self) -> TypeId;
}

// SAFETY: this is that one.
unsafe impl<'a, T: Member<'a>> AnyMember<'a> for T {
    fn family(&self) -> TypeId {
        TypeId::of::<T::Family>()
    }
}

impl<'a> dyn AnyMember<'a> {
    #[inline]
    pub fn downcast_mut<F: Family>(&mut self) -> Option<&mut F::Of<'a>> {
        // SAFETY: a family has one type for `'a`, and the trait's lifetime cannot have been changed.
        (self.family() == TypeId::of::<F>()).then(|| unsafe { &mut *ptr::from_mut(self).cast() })
    }
}
