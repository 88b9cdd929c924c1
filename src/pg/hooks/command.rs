//! The hook of utility commands.

use std::ffi::c_char;

use super::chain::{Hook, Wrapper};
use crate::pg::ffi::{bare, sys};

pub static COMMANDS: Hook<Wrapper<Command>, sys::ProcessUtility_hook_type> = Hook::new(|| {
    // SAFETY: only this thread reads the hook, and the library is never unloaded.
    unsafe { (&raw mut sys::ProcessUtility_hook).replace(Some(run_command)) }
});

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    CopyFrom,
    CreateIndex,
    ReindexIndex,
    /// Of a table, a schema or a database.
    ReindexTables,
    /// Or ANALYZE.
    Vacuum,
    Cluster,
    Explain,
    Other,
}

/// A command that is about to run.
pub struct Command {
    pub verb: Verb,
    /// Whether the client has sent it, and no function or other command.
    pub is_top_level: bool,
}

#[allow(clippy::too_many_arguments, reason = "the server's signature")]
unsafe extern "C-unwind" fn run_command(
    plan: *mut sys::PlannedStmt,
    text: *const c_char,
    is_read_only: bool,
    context: sys::ProcessUtilityContext::Type,
    parameters: sys::ParamListInfo,
    environment: *mut sys::QueryEnvironment,
    destination: *mut sys::DestReceiver,
    completion: *mut sys::QueryCompletion,
) {
    use sys::NodeTag::{T_ClusterStmt, T_CopyStmt, T_IndexStmt, T_ReindexStmt, T_VacuumStmt};
    let run = COMMANDS.previous().unwrap_or(bare::standard_ProcessUtility);
    // SAFETY: the server is the caller, with a command whose tag gives its type. The arguments go on
    // as they came.
    unsafe {
        let node = (*plan).utilityStmt;
        let verb = match (*node).type_ {
            T_CopyStmt if (*node.cast::<sys::CopyStmt>()).is_from => Verb::CopyFrom,
            T_IndexStmt => Verb::CreateIndex,
            T_ReindexStmt => match (*node.cast::<sys::ReindexStmt>()).kind {
                sys::ReindexObjectType::REINDEX_OBJECT_INDEX => Verb::ReindexIndex,
                _ => Verb::ReindexTables,
            },
            T_VacuumStmt => Verb::Vacuum,
            T_ClusterStmt => Verb::Cluster,
            sys::NodeTag::T_ExplainStmt => Verb::Explain,
            _ => Verb::Other,
        };
        let is_top_level = context == sys::ProcessUtilityContext::PROCESS_UTILITY_TOPLEVEL;
        COMMANDS.subscribers.wrap(&Command { verb, is_top_level }, || {
            run(plan, text, is_read_only, context, parameters, environment, destination, completion)
        })
    }
}
