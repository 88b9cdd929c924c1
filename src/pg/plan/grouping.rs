//! A query's grouping, and the planner's own steps that finish one which a custom scan has begun.

use std::ptr::null_mut;

use super::custom_path::CustomPath;
use super::expr::{Expr, Exprs, View};
use super::rel::Rel;
use crate::pg::ffi::sys::AggSplit::{
    AGGSPLIT_FINAL_DESERIAL, AGGSPLIT_INITIAL_SERIAL, AGGSPLIT_SIMPLE,
};
use crate::pg::ffi::sys::AggStrategy::{AGG_HASHED, AGG_PLAIN, AGG_SORTED};
use crate::pg::ffi::{list, sys};

/// A grouping or an aggregation for which the planner has found its own ways.
#[derive(Clone, Copy)]
pub struct Aggregation<'a> {
    pub input: Rel<'a>,
    pub output: Rel<'a>,
    pub having: Exprs<'a>,
    flags: u32,
}

impl<'a> Aggregation<'a> {
    /// # Safety
    /// The planner has passed all three to its hook for this stage.
    pub(in crate::pg) unsafe fn new(
        input: Rel<'a>,
        output: Rel<'a>,
        extra: *const sys::GroupPathExtraData,
    ) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            Self {
                input,
                output,
                having: Exprs::new((*extra).havingQual.cast()),
                flags: (*extra).flags as u32,
            }
        }
    }

    fn clauses(self) -> *mut sys::List {
        #[cfg(feature = "pg15")]
        return self.input.level.query().groupClause;
        #[cfg(not(feature = "pg15"))]
        return self.input.level.root().processed_groupClause;
    }

    fn has_group_by(self) -> bool {
        !self.input.level.query().groupClause.is_null()
    }

    /// What it groups by, each with its number, even if the planner has found that redundant. `None` if it has grouping sets.
    pub fn keys(self) -> Option<Vec<(Expr<'a>, u32)>> {
        let level = self.input.level;
        // SAFETY: each clause names an entry of that target list.
        level.query().groupingSets.is_null().then(|| unsafe {
            Vec::from_iter(list::pointers::<sys::SortGroupClause>(level.query().groupClause).map(
                |clause| {
                    let expr = sys::get_sortgroupclause_expr(clause, level.root().processed_tlist);
                    (Expr::new(expr), (*clause).tleSortGroupRef)
                },
            ))
        })
    }

    /// Whether the planner has found that the key with this number parts no groups, as one with a single value does not.
    pub fn is_redundant(self, number: u32) -> bool {
        // SAFETY: that is a list of such clauses.
        unsafe {
            list::pointers::<sys::SortGroupClause>(self.clauses())
                .all(|it| (*it).tleSortGroupRef != number)
        }
    }

    /// Whether the planner can combine partial results of its aggregates, in any order of groups.
    pub fn can_combine(self) -> bool {
        self.flags & sys::GROUPING_CAN_PARTIAL_AGG != 0
            && (self.flags & sys::GROUPING_CAN_USE_HASH != 0 || !self.has_group_by())
    }

    pub fn can_sort(self) -> bool {
        self.flags & sys::GROUPING_CAN_USE_SORT != 0 && !self.input.level.query().hasTargetSRFs
    }

    /// The call that gives an aggregate's state, serialized if its type is `internal`.
    pub fn partial(self, call: Expr<'a>) -> Expr<'a> {
        assert!(matches!(call.view(), View::Aggregate(_)));
        // SAFETY: the copy is ours, and shares its parts with the original, as the planner's own does.
        unsafe {
            let copy = self.input.level.memory().place(*call.raw().cast::<sys::Aggref>());
            sys::mark_partial_aggref(copy, AGGSPLIT_INITIAL_SERIAL);
            Expr::new(copy)
        }
    }

    /// Offers the planner to finish it from a path that gives keys and partial states, some keys perhaps repeatedly.
    pub fn submit_states(self, states: CustomPath<'a>, groups: f64) {
        let strategy = if self.has_group_by() { AGG_HASHED } else { AGG_PLAIN };
        self.submit(self.gathered(states), (strategy, AGGSPLIT_FINAL_DESERIAL), groups);
    }

    /// The same for a path that gives the input's rows.
    pub fn submit_rows(self, rows: CustomPath<'a>, groups: f64) {
        let (level, mut path) = (self.input.level, self.gathered(rows));
        let order = level.root().group_pathkeys;
        if !order.is_null() {
            // SAFETY: the path has the columns of which those keys are made.
            path = unsafe { sys::create_sort_path(level.0, self.output.raw, path, order, -1.0) }
                .cast();
        }
        self.submit(
            path,
            (if self.has_group_by() { AGG_SORTED } else { AGG_PLAIN }, AGGSPLIT_SIMPLE),
            groups,
        );
    }

    fn gathered(self, path: CustomPath<'a>) -> *mut sys::Path {
        let (root, path) = (self.input.level.0, path.into_raw());
        // SAFETY: the path is live, and is checked to be one that workers may run.
        unsafe {
            let mut rows = (*path).rows * f64::from((*path).parallel_workers + 1);
            if (*path).parallel_workers == 0 {
                return path;
            }
            assert!((*path).parallel_safe);
            sys::create_gather_path(
                root,
                self.output.raw,
                path,
                (*path).pathtarget,
                null_mut(),
                &mut rows,
            )
            .cast()
        }
    }

    fn submit(
        self,
        path: *mut sys::Path,
        (strategy, split): (sys::AggStrategy::Type, sys::AggSplit::Type),
        groups: f64,
    ) {
        let (root, rel, mut costs) =
            (self.input.level.0, self.output.raw, sys::AggClauseCosts::default());
        // SAFETY: the path is live. The planner raises an error if it lacks something that this step needs.
        unsafe {
            sys::get_agg_clause_costs(root, split, &mut costs);
            let (target, clauses, having) = ((*rel).reltarget, self.clauses(), self.having.0);
            let whole = sys::create_agg_path(
                root, rel, path, target, strategy, split, clauses, having, &costs, groups,
            );
            sys::add_path(rel, whole.cast());
        }
    }
}
