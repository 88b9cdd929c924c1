//! The hooks of the planner.

use std::ffi::{c_char, c_void};

use super::chain::{Hook, Wrapper};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, sys};
use crate::pg::plan::grouping::Aggregation;
use crate::pg::plan::rel::Rel;

/// The planning of each whole query.
pub static PLANNINGS: Hook<Wrapper<Planning>, sys::planner_hook_type> = Hook::new(|| {
    // SAFETY: only this thread reads the hook, and the library is never unloaded.
    unsafe { (&raw mut sys::planner_hook).replace(Some(plan_query)) }
});

/// Each relation for which the planner has found its own ways to scan it.
pub static SCANS: Hook<fn(Rel), sys::set_rel_pathlist_hook_type> = Hook::new(|| {
    // SAFETY: as above.
    unsafe { (&raw mut sys::set_rel_pathlist_hook).replace(Some(on_relation)) }
});

/// Each grouping or aggregation for which it has found its own ways.
pub static AGGREGATIONS: Hook<fn(Aggregation), sys::create_upper_paths_hook_type> =
    Hook::new(|| {
        // SAFETY: as above.
        unsafe { (&raw mut sys::create_upper_paths_hook).replace(Some(on_stage)) }
    });

/// A query that is about to be planned.
pub struct Planning {
    /// Whether it is that of a declared cursor.
    pub is_for_cursor: bool,
    pub has_aggregates: bool,
}

unsafe extern "C-unwind" fn plan_query(
    query: *mut sys::Query,
    text: *const c_char,
    options: i32,
    parameters: sys::ParamListInfo,
) -> *mut sys::PlannedStmt {
    let plan = PLANNINGS.previous().unwrap_or(bare::standard_planner);
    let is_for_cursor = options as u32 & sys::CURSOR_OPT_FAST_PLAN != 0;
    // SAFETY: the server is the caller. The arguments go on as they came.
    unsafe {
        let planning = Planning { is_for_cursor, has_aggregates: (*query).hasAggs };
        PLANNINGS.subscribers.wrap(&planning, || plan(query, text, options, parameters))
    }
}

unsafe extern "C-unwind" fn on_relation(
    root: *mut sys::PlannerInfo,
    rel: *mut sys::RelOptInfo,
    number: sys::Index,
    entry: *mut sys::RangeTblEntry,
) {
    // SAFETY: the planner is the caller. The arguments go on as they came.
    unsafe {
        if let Some(previous) = SCANS.previous() {
            previous(root, rel, number, entry);
        }
        guard(|| SCANS.subscribers.iter().for_each(|tell| tell(Rel::new(root, rel))));
    }
}

unsafe extern "C-unwind" fn on_stage(
    root: *mut sys::PlannerInfo,
    stage: sys::UpperRelationKind::Type,
    input: *mut sys::RelOptInfo,
    output: *mut sys::RelOptInfo,
    extra: *mut c_void,
) {
    // SAFETY: the planner is the caller, and passes this struct at this stage.
    unsafe {
        if let Some(previous) = AGGREGATIONS.previous() {
            previous(root, stage, input, output, extra);
        }
        if stage == sys::UpperRelationKind::UPPERREL_GROUP_AGG {
            let aggregation =
                Aggregation::new(Rel::new(root, input), Rel::new(root, output), extra.cast());
            guard(|| AGGREGATIONS.subscribers.iter().for_each(|tell| tell(aggregation)));
        }
    }
}
