//! Views of what the planner is at work on.

use std::marker::PhantomData;
use std::ptr::null_mut;

use super::expr::{Expr, Exprs};
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::ffi::{list, sys};
use crate::pg::relation::handle::Held;
use crate::pg::relation::table::Table;

/// The planner's costs of handling a row, of calling an operator, and of starting workers.
pub struct UnitCosts {
    pub row: f64,
    pub operator: f64,
    pub workers: f64,
}

pub fn unit_costs() -> UnitCosts {
    // SAFETY: settings are only written by this thread.
    unsafe {
        UnitCosts {
            row: sys::cpu_tuple_cost,
            operator: sys::cpu_operator_cost,
            workers: sys::parallel_setup_cost,
        }
    }
}

#[derive(Clone, Copy)]
pub struct RowCost {
    pub startup: f64,
    pub per_row: f64,
}

impl From<sys::QualCost> for RowCost {
    fn from(cost: sys::QualCost) -> Self {
        Self { startup: cost.startup, per_row: cost.per_tuple }
    }
}

/// One level of a query.
#[derive(Clone, Copy)]
pub struct QueryLevel<'a>(pub(super) *mut sys::PlannerInfo, PhantomData<&'a sys::PlannerInfo>);

/// A table, or the result of some step, whose size the planner has estimated.
#[derive(Clone, Copy)]
pub struct Rel<'a> {
    pub level: QueryLevel<'a>,
    pub(super) raw: *mut sys::RelOptInfo,
}

/// The expressions that a path hands on.
#[derive(Clone, Copy)]
pub struct Output<'a>(pub(super) *mut sys::PathTarget, PhantomData<Expr<'a>>);

impl<'a> Output<'a> {
    /// # Safety
    /// The target lasts for `'a`, and does not change.
    pub(super) unsafe fn new(target: *mut sys::PathTarget) -> Self {
        Self(target, PhantomData)
    }

    pub fn exprs(self) -> Exprs<'a> {
        // SAFETY: a target has a list of expressions.
        unsafe { Exprs::new((*self.0).exprs) }
    }

    /// That of computing them.
    pub fn cost(self) -> RowCost {
        // SAFETY: the struct is live.
        unsafe { (*self.0).cost.into() }
    }

    /// In bytes, on average.
    pub fn width(self) -> f64 {
        // SAFETY: as above.
        unsafe { (*self.0).width.into() }
    }
}

/// A condition on one relation.
#[derive(Clone, Copy)]
pub struct Restriction<'a>(pub(super) *mut sys::RestrictInfo, PhantomData<Expr<'a>>);

impl<'a> Restriction<'a> {
    /// # Safety
    /// The list is one of restrictions, which last for `'a`.
    pub(super) unsafe fn all_in(list: *mut sys::List) -> impl Iterator<Item = Self> {
        // SAFETY: as the caller promises.
        unsafe { list::pointers(list) }.map(|raw| Self(raw, PhantomData))
    }

    pub fn expr(self) -> Expr<'a> {
        // SAFETY: the struct is live.
        unsafe { Expr::new((*self.0).clause) }
    }

    /// Whether it is tested once, above the scan.
    pub fn is_constant(self) -> bool {
        // SAFETY: as above.
        unsafe { (*self.0).pseudoconstant }
    }
}

impl<'a> QueryLevel<'a> {
    pub(super) fn root(self) -> &'a sys::PlannerInfo {
        // SAFETY: the planner waits for us. What we have it do changes none of the fields read here.
        unsafe { &*self.0 }
    }

    pub(super) fn query(self) -> &'a sys::Query {
        // SAFETY: as above.
        unsafe { &*self.root().parse }
    }

    /// It lasts until the plan is made.
    pub fn memory(self) -> Memory<'a> {
        // SAFETY: as that says.
        unsafe { Memory::new(self.root().planner_cxt) }
    }

    /// How many rows a LIMIT or an EXISTS is expected to take, if the planner knows.
    pub fn wanted_rows(self) -> Option<f64> {
        Some(self.root().tuple_fraction).filter(|&rows| rows >= 1.0)
    }

    /// Whether a LIMIT, an EXISTS or a cursor may take only some of its rows.
    pub fn may_stop_early(self) -> bool {
        self.root().tuple_fraction > 0.0 || !self.query().limitCount.is_null()
    }

    /// Whether it groups, with GROUP BY or with grouping sets.
    pub fn has_groups(self) -> bool {
        !self.query().groupClause.is_null() || !self.query().groupingSets.is_null()
    }

    /// Whether it aggregates, groups, sorts or removes duplicates.
    pub fn combines_rows(self) -> bool {
        let sys::Query { hasAggs, hasWindowFuncs, sortClause, distinctClause, .. } = *self.query();
        hasAggs
            || hasWindowFuncs
            || self.has_groups()
            || !sortClause.is_null()
            || !distinctClause.is_null()
    }

    /// Whether a row may have to be fetched again, because the query locks or changes rows.
    pub fn marks_rows(self) -> bool {
        !self.root().rowMarks.is_null()
    }

    pub fn has_constant_conditions(self) -> bool {
        self.root().hasPseudoConstantQuals
    }

    /// Its one relation, if it joins none.
    pub fn sole_relation(self) -> Option<Rel<'a>> {
        let mut number = 0;
        // SAFETY: the set is one of relations, whose sizes have all been estimated by now.
        unsafe {
            sys::bms_get_singleton_member(self.root().all_baserels, &mut number)
                .then(|| Rel::new(self.0, *self.root().simple_rel_array.add(number as usize)))
        }
    }

    pub fn cost_of(self, expr: Expr<'a>) -> RowCost {
        let mut cost = sys::QualCost::default();
        // SAFETY: it is an expression.
        unsafe { sys::cost_qual_eval_node(&mut cost, expr.raw(), self.0) };
        cost.into()
    }

    /// An output of these expressions, each with its number in the query's GROUP BY or else zero.
    pub fn output_of(self, exprs: impl IntoIterator<Item = (Expr<'a>, u32)>) -> Output<'a> {
        // SAFETY: the target is new, and lasts until the plan is made.
        self.memory().enter(|| unsafe {
            let target = sys::create_empty_pathtarget();
            for (expr, number) in exprs {
                sys::add_column_to_pathtarget(target, expr.raw().cast(), number);
            }
            Output::new(sys::set_pathtarget_cost_width(self.0, target))
        })
    }

    /// The share of rows that pass them all.
    pub fn selectivity(self, tests: &[Restriction<'a>]) -> f64 {
        let tests = list::of_pointers(tests.iter().map(|test| test.0));
        // SAFETY: the list is one of restrictions.
        unsafe {
            sys::clauselist_selectivity(self.0, tests, 0, sys::JoinType::JOIN_INNER, null_mut())
        }
    }

    /// How many different values they are expected to have in so many rows.
    pub fn count_distinct(self, exprs: Exprs<'a>, rows: f64) -> f64 {
        // SAFETY: they are expressions of this level.
        unsafe { sys::estimate_num_groups(self.0, exprs.0, rows, null_mut(), null_mut()) }
    }
}

impl<'a> Rel<'a> {
    /// # Safety
    /// The planner is at work on both, and waits for us during `'a`.
    pub(in crate::pg) unsafe fn new(
        root: *mut sys::PlannerInfo,
        raw: *mut sys::RelOptInfo,
    ) -> Self {
        Self { level: QueryLevel(root, PhantomData), raw }
    }

    pub(super) fn read<T>(self, field: impl FnOnce(&sys::RelOptInfo) -> T) -> T {
        // SAFETY: the struct is live, and the server does not change it while it is borrowed.
        field(unsafe { &*self.raw })
    }

    /// Whether it is one that the query names, and no partition, join or later step.
    pub fn is_base(self) -> bool {
        self.read(|rel| rel.reloptkind == sys::RelOptKind::RELOPT_BASEREL)
    }

    /// Whether it is a partition, a child table or a branch of a UNION ALL.
    pub fn is_member(self) -> bool {
        self.read(|rel| rel.reloptkind == sys::RelOptKind::RELOPT_OTHER_MEMBER_REL)
    }

    /// Whether the planner has proved that it has no row.
    pub fn is_empty(self) -> bool {
        // SAFETY: the struct is live.
        unsafe { sys::is_dummy_rel(self.raw) }
    }

    /// Whether it needs values from another relation of the query.
    pub fn is_lateral(self) -> bool {
        self.read(|rel| !rel.lateral_relids.is_null())
    }

    /// Whether the query changes its rows.
    pub fn is_target(self) -> bool {
        // SAFETY: that is a set, or null.
        unsafe { sys::bms_is_member((*self.raw).relid as i32, self.level.root().all_result_relids) }
    }

    /// The table that it is, unless it is sampled or stands for that table's children too.
    pub fn table(self) -> Option<TableRef<'a>> {
        (self.is_base() || self.is_member()).then_some(())?;
        // SAFETY: such a relation has an entry in the range table.
        let entry =
            unsafe { &**self.level.root().simple_rte_array.add((*self.raw).relid as usize) };
        (entry.rtekind == sys::RTEKind::RTE_RELATION && !entry.inh && entry.tablesample.is_null())
            .then_some(TableRef { oid: entry.relid, level: PhantomData })
    }

    /// How many rows it stores.
    pub fn stored_rows(self) -> f64 {
        self.read(|rel| rel.tuples)
    }

    /// How many pass its conditions.
    pub fn rows(self) -> f64 {
        self.read(|rel| rel.rows)
    }

    pub fn blocks(self) -> f64 {
        self.read(|rel| rel.pages.into())
    }

    /// Those of a sequential and of a random read in its tablespace.
    pub fn page_costs(self) -> [f64; 2] {
        let (mut sequential, mut random) = (0.0, 0.0);
        // SAFETY: the struct is live.
        unsafe {
            sys::get_tablespace_page_costs((*self.raw).reltablespace, &mut random, &mut sequential)
        };
        [sequential, random]
    }

    /// That of testing a row against its restrictions.
    pub fn restrictions_cost(self) -> RowCost {
        self.read(|rel| rel.baserestrictcost.into())
    }

    /// What the later steps need of it.
    pub fn output(self) -> Output<'a> {
        // SAFETY: a relation has a target.
        unsafe { Output::new((*self.raw).reltarget) }
    }

    /// What an expression on a partitioned table is for this partition of it.
    pub fn translate(self, expr: Expr<'a>, table: Self) -> Expr<'a> {
        if self.raw == table.raw {
            return expr;
        }
        #[cfg(feature = "pg15")]
        let [partition, table] = [self, table].map(|it| it.read(|rel| rel.relids));
        #[cfg(not(feature = "pg15"))]
        let [partition, table] = [self.raw, table.raw];
        // SAFETY: the server raises an error unless the one lies under the other.
        self.level.memory().enter(|| unsafe {
            Expr::new(sys::adjust_appendrel_attrs_multilevel(
                self.level.0,
                expr.raw(),
                partition,
                table,
            ))
        })
    }

    /// That of the cheapest way to all its rows that the planner has found.
    pub fn least_cost(self) -> Option<f64> {
        // SAFETY: the relation has a list of paths, the cheapest first.
        let paths = unsafe { list::pointers::<sys::Path>((*self.raw).pathlist).map(|it| &*it) };
        paths.filter(|path| path.param_info.is_null()).map(|path| path.total_cost).next()
    }

    /// Whether its rows may be made in parallel workers.
    pub fn is_parallel_safe(self) -> bool {
        self.read(|rel| rel.consider_parallel)
    }

    pub fn restrictions(self) -> impl Iterator<Item = Restriction<'a>> {
        // SAFETY: that is the list of them.
        unsafe { Restriction::all_in((*self.raw).baserestrictinfo) }
    }

    /// Those that the planner has not pruned, or `None` if it is not partitioned.
    pub fn partitions(self) -> Option<impl DoubleEndedIterator<Item = Self>> {
        // SAFETY: the array has this many items, each null or a relation.
        unsafe {
            let (all, count) = (
                Some((*self.raw).part_rels).filter(|all| !all.is_null())?,
                (*self.raw).nparts as usize,
            );
            let all = std::slice::from_raw_parts(all, count).iter().filter(|raw| !raw.is_null());
            Some(all.map(move |&raw| Self { raw, ..self }).filter(|part| !part.is_empty()))
        }
    }

    /// The expressions of its partition key, if it has one.
    pub fn partition_key(self) -> impl Iterator<Item = Expr<'a>> {
        // SAFETY: a partitioned relation has a list of expressions for each column of its key.
        unsafe {
            let columns =
                (*self.raw).part_scheme.as_ref().map_or(0, |scheme| scheme.partnatts as usize);
            (0..columns).flat_map(move |at| Exprs::new(*(*self.raw).partexprs.add(at)).iter())
        }
    }

    /// How many workers a parallel sequential scan would get.
    pub fn parallel_workers(self) -> usize {
        // SAFETY: the struct is live, and settings are only written by this thread.
        unsafe {
            let most = sys::max_parallel_workers_per_gather;
            let workers = || sys::compute_parallel_worker(self.raw, self.blocks(), -1.0, most);
            if (*self.raw).consider_parallel { workers() as usize } else { 0 }
        }
    }

    /// Puts a sequential scan among the table's paths, if another has driven it out.
    pub fn keep_sequential_scan(self) {
        assert!(self.table().is_some());
        // SAFETY: the relation is a table, and has a list of paths.
        unsafe {
            let is_sequential = |path: *mut sys::Path| (*path).pathtype == sys::NodeTag::T_SeqScan;
            if !list::pointers((*self.raw).pathlist).any(is_sequential) {
                self.level.memory().enter(|| {
                    let sequential =
                        sys::create_seqscan_path(self.level.0, self.raw, null_mut(), 0);
                    (*self.raw).pathlist = sys::lappend((*self.raw).pathlist, sequential.cast());
                });
            }
        }
    }
}

/// A table that the planner has locked.
#[derive(Clone, Copy)]
pub struct TableRef<'a> {
    oid: Oid,
    level: PhantomData<QueryLevel<'a>>,
}

impl<'a> TableRef<'a> {
    pub fn oid(self) -> Oid {
        self.oid
    }

    pub fn open(self) -> Held<'a, Table> {
        // SAFETY: as the type says.
        unsafe { Table::open_locked(self.oid) }
    }
}

/// Among how many processes the planner divides the rows of a parallel scan.
pub fn processes_for(workers: usize) -> f64 {
    // SAFETY: settings are only written by this thread.
    let leader =
        f64::from(unsafe { sys::parallel_leader_participation }) * (1.0 - 0.3 * workers as f64);
    (workers as f64 + leader.max(0.0)).max(1.0)
}
