//! Offers the planner a [`CustomScan`], and makes its plan.
//!
//! The plan keeps the feature's data as JSON in `custom_private`, which core only copies. Its expressions
//! are in `custom_exprs` and `custom_scan_tlist`, where core renumbers them and finds their parameters.

use std::ffi::CString;
use std::marker::PhantomData;
use std::ptr::null_mut;

use super::custom_scan::CustomScan;
use super::expr::Exprs;
use super::rel::{Output, Rel};
use crate::pg::data::memory::hand_over;
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{list, sys};

/// One way to produce a relation's rows.
pub struct Offer<'a, S: CustomScan> {
    pub data: S::Plan,
    /// What the node's own tuple holds. The output is computed from those.
    pub own_tuple: Exprs<'a>,
    pub output: Output<'a>,
    pub children: brisk_memory::BigVec<CustomPath<'a>>,
    pub estimate: Estimate,
    /// Above zero if so many workers share its rows: those of its table, or else of its children.
    pub workers: usize,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub rows: f64,
    pub startup: f64,
    pub total: f64,
}

/// Core knows only the first field, and never copies a path that has no parameters.
#[repr(C)]
struct WholePath {
    base: sys::CustomPath,
    methods: sys::CustomPathMethods,
    data: *mut sys::String,
    own_tuple: *mut sys::List,
}

pub struct CustomPath<'a>(*mut WholePath, PhantomData<Rel<'a>>);

impl<'a> CustomPath<'a> {
    pub fn new<S: CustomScan>(rel: Rel<'a>, offer: Offer<'a, S>) -> Self {
        let Offer { data, own_tuple, output, children, estimate, workers } = offer;
        let data = CString::new(serde_json::to_vec(&data).expect("plain data")).expect("JSON");
        // SAFETY: the children are live paths. All that is made here lasts until the plan is made.
        rel.level.memory().enter(|| unsafe {
            let are_children_safe = children.iter().all(|child| (*child.0).base.path.parallel_safe);
            let path = sys::Path {
                type_: sys::NodeTag::T_CustomPath,
                pathtype: sys::NodeTag::T_CustomScan,
                parent: rel.raw,
                pathtarget: output.0,
                parallel_safe: rel.read(|rel| rel.consider_parallel) && are_children_safe,
                parallel_aware: workers > 0 && children.is_empty(),
                parallel_workers: workers as i32,
                rows: sys::clamp_row_est(estimate.rows),
                startup_cost: estimate.startup,
                total_cost: estimate.total,
                ..Default::default()
            };
            let (flags, custom_paths) = (
                sys::CUSTOMPATH_SUPPORT_PROJECTION,
                list::of_pointers(children.iter().map(|it| it.0)),
            );
            let whole = hand_over(WholePath {
                base: sys::CustomPath { path, flags, custom_paths, ..Default::default() },
                methods: sys::CustomPathMethods {
                    CustomName: S::NAME.as_ptr(),
                    PlanCustomPath: Some(make_plan::<S>),
                    ReparameterizeCustomPathByChild: None,
                },
                data: sys::makeString(sys::pstrdup(data.as_ptr())),
                own_tuple: own_tuple.0,
            });
            (*whole).base.methods = &raw const (*whole).methods;
            Self(whole, PhantomData)
        })
    }

    pub fn estimate(&self) -> Estimate {
        // SAFETY: the path is live until it is submitted.
        let path = unsafe { &(*self.0).base.path };
        Estimate { rows: path.rows, startup: path.startup_cost, total: path.total_cost }
    }

    pub(super) fn into_raw(self) -> *mut sys::Path {
        self.0.cast()
    }

    /// Lets it compete with its relation's other paths. The planner frees it if it loses.
    pub fn submit(self) {
        let path = self.into_raw();
        // SAFETY: the path is one for that relation, and is not used again.
        unsafe {
            let add =
                if (*path).parallel_workers > 0 { sys::add_partial_path } else { sys::add_path };
            add((*path).parent, path);
        }
    }
}

unsafe extern "C-unwind" fn make_plan<S: CustomScan>(
    _root: *mut sys::PlannerInfo,
    rel: *mut sys::RelOptInfo,
    path: *mut sys::CustomPath,
    output: *mut sys::List,
    restrictions: *mut sys::List,
    children: *mut sys::List,
) -> *mut sys::Plan {
    // SAFETY: the planner is the caller, with a path that was made above.
    unsafe {
        guard(|| {
            let WholePath { base, data, own_tuple, .. } = &*path.cast::<WholePath>();
            let mut plan = sys::CustomScan {
                flags: base.flags,
                methods: sys::GetCustomScanMethods(S::NAME.as_ptr(), false),
                custom_plans: children,
                custom_scan_tlist: sys::add_to_flat_tlist(null_mut(), *own_tuple),
                custom_private: list::of_pointers([*data]),
                custom_exprs: sys::extract_actual_clauses(restrictions, false),
                ..Default::default()
            };
            plan.scan.scanrelid = (*rel).relid;
            plan.scan.plan.type_ = sys::NodeTag::T_CustomScan;
            plan.scan.plan.targetlist = output;
            hand_over(plan).cast()
        })
    }
}
