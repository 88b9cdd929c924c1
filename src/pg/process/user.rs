//! The user whose rights the backend has.

use crate::pg::Oid;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::table::Table;

/// Has the session read all domains' checks anew. It keeps them with their SQL functions inlined, and so with
/// the meaning that the search path gave those when they were first read.
struct ForgetDomains;

impl Drop for ForgetDomains {
    fn drop(&mut self) {
        // SAFETY: the callbacks are those of any change to a constraint, and only mark entries as stale.
        unsafe { sys::CallSyscacheCallbacks(sys::SysCacheIdentifier::CONSTROID as i32, 0) }
    }
}

/// Runs `work` as maintenance commands run a table's index expressions: with its owner's
/// privileges and not the caller's, and with no lasting effect on the session.
pub fn as_owner_of<T>(table: &Table, work: impl FnOnce() -> T) -> T {
    let ((user, context), _forget) = (current_user(), ForgetDomains);
    // SAFETY: the calls are paired, and an abort restores both the user and the settings.
    unsafe {
        let restricted = context | sys::SECURITY_RESTRICTED_OPERATION as i32;
        sys::SetUserIdAndSecContext(table.owner(), restricted);
        let level = sys::NewGUCNestLevel();
        // Before 17, index expressions may depend on the caller's search path.
        #[cfg(any(feature = "pg17", feature = "pg18"))]
        sys::RestrictSearchPath();
        let result = work();
        sys::AtEOXact_GUC(false, level);
        sys::SetUserIdAndSecContext(user, context);
        result
    }
}

/// With the restrictions that it is under.
pub(in crate::pg) fn current_user() -> (Oid, i32) {
    let (mut user, mut context) = (sys::InvalidOid, 0);
    // SAFETY: this only reads variables.
    unsafe { bare::GetUserIdAndSecContext(&mut user, &mut context) };
    (user, context)
}
