//! The hook after each plan that EXPLAIN prints. Only PostgreSQL 18 has it.

use std::ffi::CStr;

use crate::pg::ffi::sys;

/// The end of the output for a plan that has run, unless the user has asked for no summary.
pub struct Summary(*mut sys::ExplainState);

impl Summary {
    pub fn show(&mut self, label: &CStr, value: u64) {
        // SAFETY: the server has lent us the state, and copies the label.
        unsafe {
            sys::ExplainPropertyInteger(label.as_ptr(), std::ptr::null(), value as i64, self.0)
        }
    }
}

/// Returns whether the server has the hook.
#[cfg(not(feature = "pg18"))]
pub fn subscribe(_: fn(&mut Summary)) -> bool {
    false
}

#[cfg(feature = "pg18")]
pub fn subscribe(subscriber: fn(&mut Summary)) -> bool {
    use super::chain::Hook;
    use crate::pg::ffi::guard::guard;

    static SUMMARIES: Hook<fn(&mut Summary), sys::explain_per_plan_hook_type> = Hook::new(|| {
        // SAFETY: only this thread reads the hook, and the library is never unloaded.
        unsafe { (&raw mut sys::explain_per_plan_hook).replace(Some(after_plan)) }
    });

    unsafe extern "C-unwind" fn after_plan(
        plan: *mut sys::PlannedStmt,
        into: *mut sys::IntoClause,
        state: *mut sys::ExplainState,
        text: *const std::ffi::c_char,
        parameters: sys::ParamListInfo,
        environment: *mut sys::QueryEnvironment,
    ) {
        // SAFETY: the server is the caller. The arguments go on as they came.
        unsafe {
            if let Some(previous) = SUMMARIES.previous() {
                previous(plan, into, state, text, parameters, environment);
            }
            if (*state).analyze && (*state).summary {
                guard(|| SUMMARIES.subscribers.iter().for_each(|tell| tell(&mut Summary(state))));
            }
        }
    }

    SUMMARIES.subscribe(subscriber);
    true
}
