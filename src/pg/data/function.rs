//! What the catalog says of a function.

use std::ffi::CStr;

use crate::pg::Oid;
use crate::pg::ffi::sys;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Volatility {
    Immutable,
    Stable,
    Volatile,
}

/// A function, as the catalog describes it.
#[derive(Clone, Copy)]
pub struct Function(pub Oid);

impl Function {
    pub fn is_built_in(self) -> bool {
        self.0.to_u32() < sys::FirstNormalObjectId
    }

    /// Whether it is an aggregate or a window function, whose label says nothing of its parts.
    pub fn has_parts(self) -> bool {
        // SAFETY: a function that is gone raises an error.
        unsafe { sys::get_func_prokind(self.0) as u8 != sys::PROKIND_FUNCTION }
    }

    pub fn volatility(self) -> Volatility {
        // SAFETY: as above.
        match unsafe { sys::func_volatile(self.0) } as u8 {
            sys::PROVOLATILE_IMMUTABLE => Volatility::Immutable,
            sys::PROVOLATILE_STABLE => Volatility::Stable,
            _ => Volatility::Volatile,
        }
    }

    pub fn is_leakproof(self) -> bool {
        // SAFETY: as above.
        unsafe { sys::get_func_leakproof(self.0) }
    }

    pub fn name(self) -> Option<std::ffi::CString> {
        // SAFETY: the lookup returns null or a string.
        unsafe { sys::get_func_name(self.0).as_ref().map(|name| CStr::from_ptr(name).into()) }
    }

    pub fn returns_xml(self) -> bool {
        // SAFETY: as above.
        unsafe { sys::get_func_rettype(self.0) == sys::XMLOID }
    }

    /// Its name in C, if it is written in that. Only a superuser can declare such a function.
    pub fn symbol(self) -> Option<String> {
        self.origin().map(|(_, symbol)| symbol)
    }

    /// The same if it is in the library with this name. A version after the name does not count.
    pub fn symbol_in(self, library: &str) -> Option<String> {
        let (path, symbol) = self.origin()?;
        (path?.rsplit('/').next()?.split(['-', '.']).next()? == library).then_some(symbol)
    }

    /// Its library, unless it is the server's own, and its name in C.
    fn origin(self) -> Option<(Option<String>, String)> {
        let (mut library, mut symbol) = (std::ptr::null_mut(), std::ptr::null_mut());
        // SAFETY: as above. The call sets both to strings or to null.
        let [library, symbol] = unsafe {
            sys::fmgr_symbol(self.0, &mut library, &mut symbol);
            [library, symbol].map(|it| Some(CStr::from_ptr(it.as_ref()?).to_string_lossy().into()))
        };
        // These run a function with a SET clause or SECURITY DEFINER, and one in SQL.
        let is_own = |symbol: &String| !["fmgr_security_definer", "fmgr_sql"].contains(&&**symbol);
        Some((library, symbol.filter(is_own)?))
    }
}
