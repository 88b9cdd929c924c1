//! Functions that the server calls through its function manager.

use super::guard::guard;
use super::value::Value;
use super::{Oid, memory, sys};

/// A call of a strict function.
pub struct Call(sys::FunctionCallInfo);

impl Call {
    /// # Safety
    /// `info` is the call in progress, and the result does not outlive it.
    pub(super) unsafe fn new(info: sys::FunctionCallInfo) -> Self {
        Self(info)
    }

    /// # Safety
    /// The server has called our caller with `info`.
    #[inline(always)]
    pub unsafe fn serve(info: sys::FunctionCallInfo, body: fn(&Self) -> Value) -> sys::Datum {
        // SAFETY: as the caller promises.
        unsafe { guard(|| body(&Self(info)).0) }
    }

    #[inline]
    pub fn argument(&self, number: usize) -> Value<'_> {
        // SAFETY: the call has `nargs` arguments.
        unsafe { Value::new((*self.0).args.as_slice((*self.0).nargs as usize)[number].value) }
    }

    pub fn collation(&self) -> Oid {
        // SAFETY: the call is in progress.
        unsafe { (*self.0).fncollation }
    }

    /// The declared type of the first argument.
    pub fn argument_type(&self) -> Oid {
        let (mut types, mut count) = (std::ptr::null_mut(), 0);
        // SAFETY: the function exists, and the server allocates `count` types.
        unsafe {
            sys::get_func_signature((*(*self.0).flinfo).fn_oid, &mut types, &mut count);
            std::slice::from_raw_parts(types, count as usize)[0]
        }
    }

    /// Lends `work` what the function keeps between calls from one place in a plan or an index.
    /// A function keeps a single type.
    #[inline]
    pub fn with_state<S, T>(&self, first: impl FnOnce() -> S, work: impl FnOnce(&mut S) -> T) -> T {
        // SAFETY: `fn_extra` is the called function's alone, and lasts as long as `fn_mcxt`.
        unsafe {
            let function = (*self.0).flinfo;
            if (*function).fn_extra.is_null() {
                (*function).fn_extra = memory::attach((*function).fn_mcxt, first()).cast();
            }
            work(&mut *(*function).fn_extra.cast())
        }
    }
}

/// Exports a function of a [`Call`] under the symbol that its SQL declaration names.
macro_rules! export {
    ($($symbol:ident => $body:expr),+ $(,)?) => {$(
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $symbol(
            info: pgrx::pg_sys::FunctionCallInfo,
        ) -> pgrx::pg_sys::Datum {
            let body: fn(&$crate::pg::fmgr::Call) -> $crate::pg::value::Value = $body;
            // SAFETY: the server calls this through the function manager.
            unsafe { $crate::pg::fmgr::Call::serve(info, body) }
        }

        const _: () = {
            #[unsafe(export_name = concat!("pg_finfo_", stringify!($symbol)))]
            extern "C" fn convention() -> &'static pgrx::pg_sys::Pg_finfo_record {
                &pgrx::pg_sys::Pg_finfo_record { api_version: 1 }
            }
        };
    )+};
}
pub(crate) use export;
