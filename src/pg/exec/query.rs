//! A query whose plan is about to run.

use std::ffi::c_void;

use super::executor::Executor;
use super::insertion::Reader;
use crate::pg::ffi::guard::{guard, pg_guard_ffi_boundary};
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Select,
    Insert,
    Update,
    Merge,
    Other,
}

impl Operation {
    #[inline]
    pub(super) fn of(command: sys::CmdType::Type) -> Self {
        match command {
            sys::CmdType::CMD_SELECT => Self::Select,
            sys::CmdType::CMD_INSERT => Self::Insert,
            sys::CmdType::CMD_UPDATE => Self::Update,
            sys::CmdType::CMD_MERGE => Self::Merge,
            _ => Self::Other,
        }
    }
}

/// The node from which a query takes the rows that it stores.
pub enum Supply {
    /// One row, computed from no table.
    Values,
    /// A search of a unique index, which names one value for so many of its first columns.
    UniqueIndex {
        named: usize,
        key_columns: usize,
    },
    Other,
}

pub struct RunningQuery {
    pub(super) raw: *mut sys::QueryDesc,
    /// Whether the caller stops after some rows.
    pub(super) has_limit: bool,
}

impl RunningQuery {
    /// # Safety
    /// The query has been started, and outlasts the result.
    #[inline]
    pub(in crate::pg) unsafe fn new(raw: *mut sys::QueryDesc, count: u64) -> Self {
        Self { raw, has_limit: count != 0 }
    }

    #[inline]
    fn plan(&self) -> &sys::PlannedStmt {
        // SAFETY: the query is live, and a plan does not change.
        unsafe { &*(*self.raw).plannedstmt }
    }

    #[inline]
    pub fn operation(&self) -> Operation {
        Operation::of(self.plan().commandType)
    }

    pub fn locks_rows(&self) -> bool {
        !self.plan().rowMarks.is_null()
    }

    pub fn has_modifying_cte(&self) -> bool {
        self.plan().hasModifyingCTE
    }

    pub fn may_have_workers(&self) -> bool {
        self.plan().parallelModeNeeded
    }

    pub fn snapshot(&self) -> Reader {
        // SAFETY: the query is live.
        unsafe { Reader::of_snapshot((*self.raw).snapshot) }
    }

    /// Whether this is its first run. A cursor has one for each FETCH.
    #[inline]
    pub fn is_first_run(&self) -> bool {
        // SAFETY: the query is live.
        unsafe { !(*self.raw).already_executed }
    }

    #[inline]
    pub fn executor(&self) -> Executor<'_> {
        // SAFETY: the query has been started.
        unsafe { Executor::new((*self.raw).estate) }
    }

    /// Whether one of core's triggers for foreign keys has issued it, or something that such a query runs.
    #[inline]
    pub fn is_for_foreign_key(&self) -> bool {
        // SAFETY: this only reads a variable, which nothing else sets.
        unsafe { bare::InNoForceRLSOperation() }
    }

    /// Whether its top node stores rows in the partitions of a table.
    #[inline]
    pub fn routes_rows(&self) -> bool {
        // SAFETY: the top node has opened its target.
        self.top().is_some_and(|top| unsafe { !(*top).mt_partition_tuple_routing.is_null() })
    }

    /// Visits the indexes that its plan scans, other than B-trees.
    #[inline]
    pub fn for_each_scanned_index(&self, visit: fn(&Index)) {
        unsafe extern "C-unwind" fn node(state: *mut sys::PlanState, visit: *mut c_void) -> bool {
            // SAFETY: the node has been started, and its tag gives its type. The other argument is the one
            // below. An error in the server's walk jumps over this frame, which holds nothing to drop.
            unsafe {
                let index = match (*state).type_ {
                    sys::NodeTag::T_IndexScanState => {
                        (*state.cast::<sys::IndexScanState>()).iss_RelationDesc
                    }
                    sys::NodeTag::T_IndexOnlyScanState => {
                        (*state.cast::<sys::IndexOnlyScanState>()).ioss_RelationDesc
                    }
                    sys::NodeTag::T_BitmapIndexScanState => {
                        (*state.cast::<sys::BitmapIndexScanState>()).biss_RelationDesc
                    }
                    _ => std::ptr::null_mut(),
                };
                if !index.is_null() && (*(*index).rd_rel).relam != sys::BTREE_AM_OID {
                    guard(|| (*visit.cast::<fn(&Index)>())(&Index::new(index)));
                }
                bare::brisk_walk_plan(state, Some(node), visit)
            }
        }
        // SAFETY: the query has been started.
        unsafe {
            let (top, visit) = ((*self.raw).planstate, (&raw const visit).cast_mut().cast());
            pg_guard_ffi_boundary(|| node(top, visit));
        }
    }

    /// Its top node, if that changes rows and no other does.
    #[inline]
    pub(super) fn top(&self) -> Option<*mut sys::ModifyTableState> {
        // SAFETY: the query has been started.
        let top = unsafe { (*self.raw).planstate.as_mut() }?;
        (top.type_ == sys::NodeTag::T_ModifyTableState && !self.has_modifying_cte())
            .then(|| std::ptr::from_mut(top).cast())
    }

    /// `None` unless it changes rows, and all through its top node.
    #[inline]
    pub fn supply(&self) -> Option<Supply> {
        // SAFETY: the top node has an input, whose tag gives its type. A scan that is about to run has
        // opened its index, and has this many keys.
        unsafe {
            let input = (*self.top()?).ps.lefttree;
            Some(match (*input).type_ {
                sys::NodeTag::T_ResultState if (*input).lefttree.is_null() => Supply::Values,
                sys::NodeTag::T_IndexScanState => {
                    let scan = &*input.cast::<sys::IndexScanState>();
                    let index = Index::new(scan.iss_RelationDesc);
                    let names_one_value = |&column: &usize| {
                        let key = &*scan.iss_ScanKeys.add(column);
                        key.sk_attno as usize == column + 1
                            && u32::from(key.sk_strategy) == sys::BTEqualStrategyNumber
                            && key.sk_flags as u32 & (sys::SK_SEARCHARRAY | sys::SK_SEARCHNULL) == 0
                    };
                    let named =
                        (0..scan.iss_NumScanKeys as usize).take_while(names_one_value).count();
                    match index.is_unique() {
                        true => Supply::UniqueIndex { named, key_columns: index.key_columns() },
                        false => Supply::Other,
                    }
                }
                _ => Supply::Other,
            })
        }
    }
}
