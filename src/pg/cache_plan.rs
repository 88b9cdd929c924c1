//! Offers the planner a scan of a table's cached columns, and aggregates over such scans.
//!
//! A scan's own tuple has the columns that the query needs, those of its output first. Its plan keeps
//! the simple conditions in `custom_exprs`, and all the cached columns in `custom_private`. An
//! aggregate's plan has the scans as children, and keeps which of their columns each aggregate takes.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::ptr::null_mut;

use brisk_memory::BigVec;
use once_cell::sync::OnceCell;

use super::cache_node::{self, Executor};
use super::guard::{guard, outcome};
use super::list::{self, pointers};
use super::relation::{Table, is_system};
use super::table_blocks::ColumnNumber;
use super::value::Value;
use super::{Oid, sys};

/// What a scan would do.
pub struct Work {
    pub blocks: f64,
    pub rows: f64,
    pub all_visible: f64,
    pub columns: usize,
    pub conditions: usize,
    /// The rows that pass the simple conditions, and what the others cost for each.
    pub selected: f64,
    pub rest_per_row: f64,
    /// Whether it hands its rows to the executor.
    pub emits: bool,
    pub page_cost: f64,
}

/// The planner's costs of handling a row and of calling an operator.
pub fn unit_costs() -> (f64, f64) {
    // SAFETY: settings are only written by this thread.
    unsafe { (sys::cpu_tuple_cost, sys::cpu_operator_cost) }
}

pub struct Cost {
    pub startup: f64,
    pub disk: f64,
    /// Parallel workers share this.
    pub processor: f64,
}

pub trait Planner: Executor {
    /// Whether any table may have cached columns.
    fn is_wanted() -> bool;
    /// Whether a scan that is expected to read this many rows could gain what planning it costs.
    fn is_worth_planning(rows: f64) -> bool;
    fn cached_columns(table: &Table) -> Vec<ColumnNumber>;
    fn cost(table: &Table, work: &Work) -> Cost;
    /// The cost of one aggregate for each row, if a built-in one of this name can be computed for
    /// an argument of this type, or for none.
    fn aggregate_cost(name: &CStr, argument: Option<Oid>) -> Option<f64>;
}

struct Previous {
    planner: sys::planner_hook_type,
    scan: sys::set_rel_pathlist_hook_type,
    upper: sys::create_upper_paths_hook_type,
}

static PREVIOUS: OnceCell<Previous> = OnceCell::new();

fn previous() -> &'static Previous {
    PREVIOUS.get().expect("the hooks are installed")
}

pub fn install<P: Planner>() {
    // SAFETY: only this thread reads the hooks, and the library is never unloaded.
    unsafe {
        PREVIOUS.get_or_init(|| {
            cache_node::install::<P>();
            Previous {
                planner: (&raw mut sys::planner_hook).replace(Some(on_query)),
                scan: (&raw mut sys::set_rel_pathlist_hook).replace(Some(on_relation::<P>)),
                upper: (&raw mut sys::create_upper_paths_hook).replace(Some(on_stage::<P>)),
            }
        });
    }
}

thread_local! {
    /// Whether the innermost query being planned is a cursor that might move backwards, or be asked for
    /// its row's address. Only a sequential scan is sure to allow both.
    static IS_FOR_CURSOR: Cell<bool> = const { Cell::new(false) };
}

unsafe extern "C-unwind" fn on_query(
    query: *mut sys::Query,
    text: *const c_char,
    options: i32,
    parameters: sys::ParamListInfo,
) -> *mut sys::PlannedStmt {
    // SAFETY: the server is the caller. The arguments go on as they came.
    unsafe {
        let planner = previous().planner.unwrap_or(sys::bare::standard_planner);
        let next = move || planner(query, text, options, parameters);
        let is_for_cursor = options as u32 & sys::CURSOR_OPT_FAST_PLAN != 0 && !(*query).hasAggs;
        if is_for_cursor == IS_FOR_CURSOR.get() {
            return next();
        }
        guard(|| {
            IS_FOR_CURSOR.set(is_for_cursor);
            let plan = outcome(next);
            IS_FOR_CURSOR.set(!is_for_cursor);
            plan.unwrap_or_else(|failure| failure.raise())
        })
    }
}

unsafe extern "C-unwind" fn on_relation<P: Planner>(
    root: *mut sys::PlannerInfo,
    rel: *mut sys::RelOptInfo,
    number: sys::Index,
    entry: *mut sys::RangeTblEntry,
) {
    // SAFETY: the planner is the caller. The arguments go on as they came.
    unsafe {
        if let Some(previous) = previous().scan {
            previous(root, rel, number, entry);
        }
        guard(|| {
            let is_wanted = P::is_worth_planning(rows_to_read(root, rel)) && !IS_FOR_CURSOR.get();
            let Some(path) = is_wanted.then(|| scan_path::<P>(root, rel, true, 0)).flatten() else {
                return;
            };
            sys::add_path(rel, path);
            // A nested loop into a partitioned table needs a path with parameters for each partition,
            // which the planner can make from a sequential scan, and not from ours.
            let is_sequential = |it: *mut sys::Path| (*it).pathtype == sys::NodeTag::T_SeqScan;
            if (*rel).reloptkind == sys::RelOptKind::RELOPT_OTHER_MEMBER_REL
                && !pointers((*rel).pathlist).any(is_sequential)
            {
                let sequential = sys::create_seqscan_path(root, rel, null_mut(), 0);
                (*rel).pathlist = sys::lappend((*rel).pathlist, sequential.cast());
            }
            if (*rel).consider_parallel {
                let most = sys::max_parallel_workers_per_gather;
                let workers = sys::compute_parallel_worker(rel, (*rel).pages.into(), -1.0, most);
                let partial = (workers > 0).then(|| scan_path::<P>(root, rel, true, workers));
                partial.flatten().into_iter().for_each(|path| sys::add_partial_path(rel, path));
            }
        });
    }
}

/// How many of a table's rows a sequential scan is expected to read. That is all, unless the query
/// hands the first few that pass straight to a LIMIT or an EXISTS.
///
/// # Safety
/// The planner is at work on `rel`, whose size it has estimated.
unsafe fn rows_to_read(root: *mut sys::PlannerInfo, rel: *mut sys::RelOptInfo) -> f64 {
    // SAFETY: as the caller promises.
    let (root, query, rel) = unsafe { (&*root, &*(*root).parse, &*rel) };
    let stops_early = root.tuple_fraction >= 1.0
        && !(query.hasAggs || query.hasWindowFuncs)
        && [query.groupClause, query.sortClause, query.distinctClause].iter().all(|it| it.is_null())
        // SAFETY: this is a set, or null.
        && unsafe { sys::bms_num_members(root.all_baserels) } == 1;
    if !stops_early {
        return rel.tuples;
    }
    // Those rows may come from any of a table's partitions.
    // SAFETY: the set has one member, which the planner has estimated too.
    let whole = unsafe {
        &**root.simple_rel_array.add(sys::bms_singleton_member(root.all_baserels) as usize)
    };
    rel.tuples * (root.tuple_fraction / whole.rows).min(1.0)
}

/// # Safety
/// The planner is at work on `rel`, whose size it has estimated.
unsafe fn scan_path<P: Planner>(
    root: *mut sys::PlannerInfo,
    rel: *mut sys::RelOptInfo,
    emits: bool,
    workers: i32,
) -> Option<*mut sys::Path> {
    // SAFETY: as the caller promises. The planner has locked the table.
    unsafe {
        let entry = *(*root).simple_rte_array.add((*rel).relid as usize);
        // A row that may be locked or changed is needed whole, for a recheck.
        let is_plain = (*entry).rtekind == sys::RTEKind::RTE_RELATION
            && !(*entry).inh
            && (*entry).tablesample.is_null()
            && (*root).rowMarks.is_null()
            && (*rel).lateral_relids.is_null()
            && !is_system((*entry).relid)
            && sys::XactIsoLevel != sys::XACT_SERIALIZABLE as i32;
        if !is_plain
            || !P::is_wanted()
            || sys::bms_is_member((*rel).relid as i32, (*root).all_result_relids)
            || sys::is_dummy_rel(rel)
        {
            return None;
        }
        let table = Table::open_locked((*entry).relid);
        // A worker cannot tell that its transaction made the file, so it must never get such a plan.
        (!table.is_private() && sys::ParallelWorkerNumber < 0).then_some(())?;
        let cached = Some(P::cached_columns(&table)).filter(|cached| !cached.is_empty())?;
        let clauses = sys::extract_actual_clauses((*rel).baserestrictinfo, false);
        let needs = sys::list_concat_copy((*(*rel).reltarget).exprs, clauses);
        let columns = sys::pull_var_clause(needs.cast(), sys::PVC_RECURSE_PLACEHOLDERS as i32);
        pointers::<sys::Var>(columns).all(|var| cached.contains(&(*var).varattno)).then_some(())?;
        let own_tuple = sys::add_to_flat_tlist(null_mut(), columns);

        let (simple, rest) = divide((*rel).baserestrictinfo);
        let (mut rest_cost, mut page_cost) = (sys::QualCost::default(), 0.0);
        sys::cost_qual_eval(&mut rest_cost, rest, root);
        sys::get_tablespace_page_costs((*rel).reltablespace, null_mut(), &mut page_cost);
        let share =
            sys::clauselist_selectivity(root, simple, 0, sys::JoinType::JOIN_INNER, null_mut());
        let work = Work {
            blocks: (*rel).pages.into(),
            rows: (*rel).tuples,
            all_visible: (*rel).allvisfrac,
            columns: list::length(own_tuple),
            conditions: list::length(simple),
            selected: (*rel).tuples * share,
            rest_per_row: rest_cost.per_tuple,
            emits,
            page_cost,
        };
        let (cost, output) = (P::cost(&table, &work), (*(*rel).reltarget).cost);
        let leader =
            f64::from(sys::parallel_leader_participation) * (1.0 - 0.3 * f64::from(workers));
        let processes = (f64::from(workers) + leader.max(0.0)).max(1.0);

        let mut path = new_path(rel, &SCAN);
        path.path.parallel_aware = workers > 0;
        path.path.parallel_workers = workers;
        path.path.rows = sys::clamp_row_est((*rel).rows / processes);
        path.path.startup_cost = cost.startup + rest_cost.startup + output.startup;
        path.path.total_cost = path.path.startup_cost
            + cost.disk
            + (cost.processor + output.per_tuple * (*rel).rows) / processes;
        let cached = list::of_integers(cached.into_iter().map(i32::from));
        path.custom_private = list::of_pointers([own_tuple, cached]);
        Some(Value::from_struct(path).pointer())
    }
}

/// Divides restrictions into the simple ones, which run first, and the rest. One whose operand may
/// fail does not overtake another, which might have kept every row from it.
///
/// # Safety
/// `restrictions` are those of one table.
unsafe fn divide(restrictions: *mut sys::List) -> (*mut sys::List, *mut sys::List) {
    let (mut simple, mut rest) = (null_mut(), null_mut::<sys::List>());
    // SAFETY: as the caller promises.
    unsafe {
        for restriction in pointers::<sys::RestrictInfo>(restrictions) {
            let clause = (*restriction).clause;
            let is_simple = sys::brisk_is_simple_condition(clause)
                && (rest.is_null() || !sys::brisk_operand_may_fail(clause));
            let list = if is_simple { &mut simple } else { &mut rest };
            *list = sys::lappend(*list, restriction.cast());
        }
    }
    (simple, rest)
}

unsafe extern "C-unwind" fn on_stage<P: Planner>(
    root: *mut sys::PlannerInfo,
    stage: sys::UpperRelationKind::Type,
    input: *mut sys::RelOptInfo,
    output: *mut sys::RelOptInfo,
    extra: *mut std::ffi::c_void,
) {
    // SAFETY: the planner is the caller, and passes this struct at this stage.
    unsafe {
        if let Some(previous) = previous().upper {
            previous(root, stage, input, output, extra);
        }
        let query = (*root).parse;
        if stage == sys::UpperRelationKind::UPPERREL_GROUP_AGG
            && (*input).reloptkind == sys::RelOptKind::RELOPT_BASEREL
            && (*query).groupClause.is_null()
            && (*query).groupingSets.is_null()
            && !(*root).hasPseudoConstantQuals
        {
            let having = (*extra.cast::<sys::GroupPathExtraData>()).havingQual.cast();
            guard(|| {
                let path = P::is_wanted().then(|| aggregate_path::<P>(root, input, output, having));
                path.flatten().into_iter().for_each(|path| sys::add_path(output, path));
            });
        }
    }
}

/// # Safety
/// The planner is aggregating the table `input` into the one row of `output`.
unsafe fn aggregate_path<P: Planner>(
    root: *mut sys::PlannerInfo,
    input: *mut sys::RelOptInfo,
    output: *mut sys::RelOptInfo,
    having: *mut sys::List,
) -> Option<*mut sys::Path> {
    // SAFETY: as the caller promises.
    unsafe {
        let columns = (*(*input).reltarget).exprs;
        pointers::<sys::Node>(columns).all(|it| (*it).type_ == sys::NodeTag::T_Var).then_some(())?;
        let needs = sys::list_concat_copy((*(*output).reltarget).exprs, having);
        let flags = sys::PVC_INCLUDE_AGGREGATES | sys::PVC_INCLUDE_PLACEHOLDERS;
        let own_tuple =
            sys::add_to_flat_tlist(null_mut(), sys::pull_var_clause(needs.cast(), flags as i32));
        let (mut places, mut per_row) = (Vec::new(), 0.0);
        for entry in pointers::<sys::TargetEntry>(own_tuple) {
            let mut argument = null_mut();
            sys::brisk_is_simple_aggregate((*entry).expr, &mut argument).then_some(())?;
            let (name, argument_type) = cache_node::aggregate_of((*entry).expr.cast());
            per_row += P::aggregate_cost(name, argument_type)?;
            let is_argument = |column: *mut sys::Node| sys::equal(column.cast(), argument.cast());
            places.push(if argument.is_null() {
                -1
            } else {
                pointers(columns).position(is_argument)? as i32
            });
        }

        let (mut rels, mut leaves) = (BigVec::filled(input, 1), BigVec::new());
        while let Some(rel) = rels.pop() {
            if (*rel).part_rels.is_null() {
                leaves.push(rel);
                continue;
            }
            // An Append would read fewer of them.
            (!sys::brisk_may_prune_later(rel)).then_some(())?;
            let parts = (0..(*rel).nparts as usize).rev().map(|at| *(*rel).part_rels.add(at));
            rels.extend(parts.filter(|&part| !part.is_null() && !sys::is_dummy_rel(part)));
        }
        (!leaves.is_empty() && !places.is_empty()).then_some(())?;
        let rows: f64 = leaves.iter().map(|&leaf| (*leaf).tuples).sum();
        P::is_worth_planning(rows / leaves.len() as f64).then_some(())?;
        let scans = leaves.into_iter().map(|leaf| scan_path::<P>(root, leaf, false, 0));
        let scans = scans.collect::<Option<BigVec<_>>>()?;

        let (mut path, mut last) = (new_path(output, &AGGREGATE), sys::QualCost::default());
        sys::cost_qual_eval(&mut last, needs, root);
        let scanning: f64 =
            scans.iter().map(|&scan| (*scan).total_cost + per_row * (*scan).rows).sum();
        path.path.rows = 1.0;
        path.path.startup_cost = scanning + last.startup;
        path.path.total_cost = path.path.startup_cost + last.per_tuple;
        path.path.parallel_safe &= scans.iter().all(|&scan| (*scan).parallel_safe);
        path.custom_paths = list::of_pointers(scans);
        path.custom_private = list::of_pointers([own_tuple, list::of_integers(places), having]);
        Some(Value::from_struct(path).pointer())
    }
}

struct PathMethods(sys::CustomPathMethods);

// SAFETY: it points only to a constant string and to functions.
unsafe impl Sync for PathMethods {}

const fn path_methods(name: &'static CStr) -> PathMethods {
    PathMethods(sys::CustomPathMethods {
        CustomName: name.as_ptr(),
        PlanCustomPath: Some(make_plan),
        ReparameterizeCustomPathByChild: None,
    })
}

static SCAN: PathMethods = path_methods(cache_node::SCAN_NAME);
static AGGREGATE: PathMethods = path_methods(cache_node::AGGREGATE_NAME);

/// # Safety
/// The planner is at work on `rel`.
unsafe fn new_path(rel: *mut sys::RelOptInfo, methods: &'static PathMethods) -> sys::CustomPath {
    // SAFETY: as the caller promises.
    let (pathtarget, parallel_safe) = unsafe { ((*rel).reltarget, (*rel).consider_parallel) };
    let (type_, pathtype) = (sys::NodeTag::T_CustomPath, sys::NodeTag::T_CustomScan);
    sys::CustomPath {
        path: sys::Path {
            type_,
            pathtype,
            parent: rel,
            pathtarget,
            parallel_safe,
            ..Default::default()
        },
        flags: sys::CUSTOMPATH_SUPPORT_PROJECTION,
        methods: &methods.0,
        ..Default::default()
    }
}

unsafe extern "C-unwind" fn make_plan(
    _root: *mut sys::PlannerInfo,
    rel: *mut sys::RelOptInfo,
    path: *mut sys::CustomPath,
    output: *mut sys::List,
    restrictions: *mut sys::List,
    children: *mut sys::List,
) -> *mut sys::Plan {
    // SAFETY: the planner is the caller, with one of the paths made above.
    unsafe {
        guard(|| {
            let private = Vec::from_iter(pointers::<sys::List>((*path).custom_private));
            let (simple, rest) = divide(restrictions);
            let mut plan = sys::CustomScan {
                flags: (*path).flags,
                methods: sys::GetCustomScanMethods((*(*path).methods).CustomName, false),
                custom_plans: children,
                custom_scan_tlist: private[0],
                custom_private: private[1],
                custom_exprs: sys::extract_actual_clauses(simple, false),
                ..Default::default()
            };
            plan.scan.scanrelid = (*rel).relid;
            plan.scan.plan.type_ = sys::NodeTag::T_CustomScan;
            plan.scan.plan.targetlist = output;
            plan.scan.plan.qual =
                private.get(2).copied().unwrap_or_else(|| sys::extract_actual_clauses(rest, false));
            Value::from_struct(plan).pointer()
        })
    }
}
