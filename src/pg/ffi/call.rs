//! Functions that the server calls through its function manager.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::ffi::CStr;
use std::marker::PhantomData;

use super::guard::guard;
use super::sys;
use crate::pg::Oid;
use crate::pg::data::memory::{self, Memory};
use crate::pg::data::value::{Storage, Value};

/// A call of a strict function.
pub struct Call(sys::FunctionCallInfo, sys::MemoryContext);

/// What a function keeps between calls from one place in a plan or an index.
#[derive(Default)]
struct Kept {
    /// The declared types of its arguments.
    types: OnceCell<Vec<(Oid, Storage)>>,
    own: RefCell<Option<Box<dyn Any>>>,
}

/// What an exported function takes one of its arguments for.
pub trait Argument<'a> {
    /// # Safety
    /// The argument is one of this kind.
    unsafe fn take(call: &'a Call, number: usize) -> Self;
}

impl Call {
    /// # Safety
    /// The server has called our caller with `info`.
    #[inline(always)]
    pub unsafe fn serve(
        info: sys::FunctionCallInfo,
        body: impl FnOnce(&Self) -> Value,
    ) -> sys::Datum {
        // SAFETY: as the caller promises. The result lies in an argument, or in the caller's memory.
        unsafe { guard(|| body(&Self(info, sys::CurrentMemoryContext)).datum()) }
    }

    #[inline]
    pub(in crate::pg) fn datum(&self, number: usize) -> sys::Datum {
        // SAFETY: the call has `nargs` arguments.
        unsafe { (*self.0).args.as_slice((*self.0).nargs as usize)[number].value }
    }

    /// Where the caller expects the result.
    #[inline]
    pub fn memory(&self) -> Memory<'_> {
        // SAFETY: the caller resets it only once we have returned.
        unsafe { Memory::new(self.1) }
    }

    pub fn collation(&self) -> Oid {
        // SAFETY: the call is in progress.
        unsafe { (*self.0).fncollation }
    }

    #[inline]
    fn kept(&self) -> &Kept {
        // SAFETY: `fn_extra` is the called function's alone, and lasts as long as `fn_mcxt`.
        unsafe {
            let function = (*self.0).flinfo;
            if (*function).fn_extra.is_null() {
                (*function).fn_extra = memory::attach((*function).fn_mcxt, Kept::default()).cast();
            }
            &*(*function).fn_extra.cast()
        }
    }

    #[inline]
    fn declared(&self, number: usize) -> (Oid, Storage) {
        self.kept().types.get_or_init(|| {
            let (mut types, mut count) = (std::ptr::null_mut(), 0);
            // SAFETY: the function exists, and the server allocates `count` types.
            let types = unsafe {
                sys::get_func_signature((*(*self.0).flinfo).fn_oid, &mut types, &mut count);
                std::slice::from_raw_parts(types, count as usize)
            };
            types.iter().map(|&oid| (oid, Storage::of_type(oid).unwrap_or(Storage::Word))).collect()
        })[number]
    }

    pub fn argument_type(&self, number: usize) -> Oid {
        self.declared(number).0
    }

    /// Lends `work` what the function keeps between calls. A function keeps a single type.
    #[inline]
    pub fn with_state<S: Any, T>(
        &self,
        first: impl FnOnce() -> S,
        work: impl FnOnce(&mut S) -> T,
    ) -> T {
        let mut state = self.kept().own.borrow_mut();
        let state = state.get_or_insert_with(|| Box::new(first()));
        work(state.downcast_mut().expect("a function keeps a single type"))
    }
}

/// Passed as the function's declaration says.
impl<'a> Argument<'a> for Value<'a> {
    #[inline]
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        // SAFETY: the caller has checked its argument against the same declaration.
        unsafe { Self::from_datum(call.datum(number), call.declared(number).1) }
    }
}

impl<'a> Argument<'a> for &'a CStr {
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        // SAFETY: as the caller promises.
        unsafe { CStr::from_ptr(call.datum(number).cast_mut_ptr()) }
    }
}

impl Argument<'_> for u64 {
    #[inline]
    unsafe fn take(call: &Call, number: usize) -> Self {
        call.datum(number).value() as u64
    }
}

impl Argument<'_> for u16 {
    #[inline]
    unsafe fn take(call: &Call, number: usize) -> Self {
        call.datum(number).value() as u16
    }
}

impl Argument<'_> for Oid {
    #[inline]
    unsafe fn take(call: &Call, number: usize) -> Self {
        (call.datum(number).value() as u32).into()
    }
}

/// An argument of type `internal` that points to a place for a result.
pub struct Output<'a, T>(PhantomData<&'a Call>, *mut T);

impl<'a, T> Argument<'a> for Output<'a, T> {
    #[inline]
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        Self(PhantomData, call.datum(number).cast_mut_ptr())
    }
}

impl<'a, T> Output<'a, T> {
    /// Returns the argument, as such functions do.
    #[inline]
    pub fn set(self, value: T) -> Value<'a> {
        // SAFETY: the place is one for a `T`, and lasts for the call.
        unsafe { self.1.write(value) };
        Value::Word(self.1.expose_provenance() as u64)
    }
}

/// Exports functions under the symbols that their SQL declarations name. The first parameter gets the
/// [`Call`]. The others restate the declaration, and are trusted as that is.
macro_rules! export {
    ($(fn $symbol:ident($call:ident $(, $name:ident: $kind:ty)*) $body:block)+) => {$(
        #[allow(unsafe_code, reason = "the server enters here")]
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $symbol(
            info: pgrx::pg_sys::FunctionCallInfo,
        ) -> pgrx::pg_sys::Datum {
            fn body<'a>(
                $call: &'a $crate::pg::ffi::call::Call,
                $($name: $kind),*
            ) -> $crate::pg::data::value::Value<'a> $body

            // SAFETY: the server calls this through the function manager, with these arguments.
            unsafe {
                $crate::pg::ffi::call::Call::serve(info, |call| {
                    let mut _numbers = 0..;
                    body(call, $({
                        let $name = _numbers.next().unwrap_or_default();
                        $crate::pg::ffi::call::Argument::take(call, $name)
                    }),*)
                })
            }
        }

        #[allow(unsafe_code, reason = "the server asks this first")]
        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn convention() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }
        };
    )+};
}
pub(crate) use export;
