//! The keys of hash joins, for the scans whose rows probe them.

use std::ffi::c_void;

use crate::pg::data::function::Function;
use crate::pg::data::order::Collation;
use crate::pg::data::value::{Storage, Value};
use crate::pg::exec::query::RunningQuery;
use crate::pg::ffi::guard::{guard, pg_guard_ffi_boundary};
use crate::pg::ffi::sys::NodeTag::{T_AppendState, T_HashJoinState};
use crate::pg::ffi::{bare, list, sys};
use crate::pg::plan::custom_scan::{self, CustomScan, ScanState};
use crate::pg::plan::expr::{Expr, Exprs};

/// One key of a join that drops each row of its outer side which has no partner.
#[derive(Clone, Copy)]
pub struct JoinKey<'q> {
    join: *mut sys::HashJoinState,
    /// A column of the rows in the join's table.
    pub inner: Expr<'q>,
    pub equality: Function,
    pub collation: Collation,
}

impl PartialEq for JoinKey<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.join == other.join && self.inner.raw() == other.inner.raw()
    }
}

impl JoinKey<'_> {
    /// How many rows the join's table has, if it is complete and all in memory. It is while the join asks for rows,
    /// from the second on, and it stays as it is until the join starts its outer side again.
    pub fn rows(self) -> Option<usize> {
        // SAFETY: the join lasts for the query, and the call only reads it.
        Some(unsafe { bare::brisk_hashed_rows(self.join) })
            .filter(|&it| it >= 0.0)
            .map(|it| it as usize)
    }

    /// Visits the key of each of those rows, unless it is NULL.
    pub fn for_each<F: FnMut(Value)>(self, visit: F) {
        unsafe extern "C-unwind" fn one<F: FnMut(Value)>(datum: sys::Datum, state: *mut c_void) {
            // SAFETY: that is the pair below, and the datum is one of the key's type.
            unsafe {
                let (storage, visit) = &mut *state.cast::<(Storage, F)>();
                guard(|| visit(Value::from_datum(datum, *storage)));
            }
        }
        let column =
            self.inner.as_column().filter(|_| self.rows().is_some()).expect("a table to read");
        let mut state = (self.inner.storage(), visit);
        // SAFETY: the table is complete, and its rows have that column.
        unsafe {
            sys::brisk_visit_hashed(
                self.join,
                column.number.into(),
                Some(one::<F>),
                (&raw mut state).cast(),
            );
        }
    }
}

/// # Safety
/// The node is a live hash join.
unsafe fn kind_of(join: *mut sys::PlanState) -> sys::JoinType::Type {
    // SAFETY: as the caller promises.
    unsafe { (*(*join).plan.cast::<sys::Join>()).jointype }
}

/// Says whether it would show if an expression were computed for fewer rows.
type Shows = fn(Expr) -> bool;

/// Whether that holds for anything that a node computes for its rows.
///
/// # Safety
/// The node is live.
unsafe fn would_show(node: *mut sys::PlanState, shows: Shows) -> bool {
    // SAFETY: as the caller promises. A node's tag gives its plan's type.
    unsafe {
        let plan = (*node).plan;
        let join = ((*node).type_ == T_HashJoinState).then(|| &*plan.cast::<sys::HashJoin>());
        let tests = join.into_iter().flat_map(|it| [it.join.joinqual, it.hashclauses, it.hashkeys]);
        let tests = tests.chain([(*plan).qual]).flat_map(|it| Exprs::new(it).iter());
        Exprs::of_targets((*plan).targetlist).chain(tests).any(shows)
    }
}

/// Follows an expression on a node's output down to the scans that make it. It passes only nodes that keep no
/// rows, and in which one row's fate does not depend on another.
///
/// # Safety
/// The node has begun, and no node of its query is at work.
unsafe fn offer<'q, S: CustomScan>(
    node: *mut sys::PlanState,
    expr: Expr<'q>,
    key: JoinKey<'q>,
    shows: Shows,
) {
    use sys::JoinType::{JOIN_ANTI, JOIN_INNER, JOIN_LEFT, JOIN_SEMI};
    // SAFETY: as the caller promises. A node's tag gives its type.
    unsafe {
        sys::check_stack_depth();
        let is_outer =
            || (*expr.without_relabeling().raw().cast::<sys::Var>()).varno == sys::OUTER_VAR;
        let Some(column) = expr.as_column().filter(|_| is_outer() && !would_show(node, shows))
        else {
            return;
        };
        let output = Exprs::of_targets((*(*node).plan).targetlist).nth(column.number as usize - 1);
        match ((*node).type_, output) {
            (T_HashJoinState, Some(output))
                if [JOIN_INNER, JOIN_SEMI, JOIN_LEFT, JOIN_ANTI].contains(&kind_of(node)) =>
            {
                offer::<S>((*node).lefttree, output, key, shows);
            }
            (T_AppendState, _) => {
                let all = &*node.cast::<sys::AppendState>();
                (0..all.as_nplans as usize)
                    .for_each(|at| offer::<S>(*all.appendplans.add(at), expr, key, shows));
            }
            (_, Some(output)) => {
                custom_scan::state_if::<S>(node)
                    .into_iter()
                    .for_each(|it| it.take_join_key(output, key));
            }
            _ => {}
        }
    }
}

/// # Safety
/// The node is a hash join that has begun, and no node of its query is at work.
unsafe fn offer_keys<S: CustomScan>(node: *mut sys::PlanState, shows: Shows) {
    // SAFETY: as the caller promises. A join's four lists go key by key.
    unsafe {
        let join = &*(*node).plan.cast::<sys::HashJoin>();
        let outer = Exprs::new(join.hashkeys);
        let inner = Exprs::new((*join.join.plan.righttree.cast::<sys::Hash>()).hashkeys);
        let operators = list::oids(join.hashoperators).zip(list::oids(join.hashcollations));
        if outer.iter().any(shows) {
            return;
        }
        for ((outer, inner), (operator, collation)) in outer.iter().zip(inner.iter()).zip(operators)
        {
            let (equality, collation) = (Function(sys::get_opcode(operator)), Collation(collation));
            if inner.as_column().is_some() {
                offer::<S>(
                    (*node).lefttree,
                    outer,
                    JoinKey { join: node.cast(), inner, equality, collation },
                    shows,
                );
            }
        }
    }
}

impl RunningQuery {
    /// Hands the keys of its hash joins to the scans of the kind `S` on their outer sides, unless the lack of some
    /// rows would show on the way.
    pub fn offer_join_keys<S: CustomScan>(&self, shows: Shows) {
        unsafe extern "C-unwind" fn visit<S: CustomScan>(
            node: *mut sys::PlanState,
            shows: *mut c_void,
        ) -> bool {
            use sys::JoinType::{JOIN_ANTI, JOIN_FULL, JOIN_LEFT};
            // SAFETY: the node has begun, and its tag gives its type. The other argument is the one below. An error
            // in the server's walk jumps over this frame, which holds nothing to drop.
            unsafe {
                if (*node).type_ == T_HashJoinState
                    && ![JOIN_LEFT, JOIN_FULL, JOIN_ANTI].contains(&kind_of(node))
                {
                    guard(|| offer_keys::<S>(node, *shows.cast()));
                }
                bare::brisk_walk_plan(node, Some(visit::<S>), shows)
            }
        }
        // SAFETY: the query has been started, and is about to run.
        unsafe {
            pg_guard_ffi_boundary(|| {
                visit::<S>((*self.raw).planstate, (&raw const shows).cast_mut().cast())
            });
        }
    }
}
