//! What the planner knows about an index path that it wants costed.

use super::expr::Exprs;
use crate::pg::BlockNumber;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::list::pointers;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

pub struct IndexPath {
    pub(in crate::pg) root: *mut sys::PlannerInfo,
    pub(in crate::pg) path: *mut sys::IndexPath,
    pub(in crate::pg) loops: f64,
}

#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub startup: f64,
    pub total: f64,
    pub selectivity: f64,
    pub correlation: f64,
    pub pages: f64,
}

/// The server's method-independent estimate.
pub struct Generic {
    pub costs: Costs,
    /// How many searches the path's arrays would take, element by element.
    pub searches: f64,
}

pub struct Statistics {
    pub distinct: f64,
    pub correlation: f64,
}

impl IndexPath {
    fn info(&self) -> &sys::IndexOptInfo {
        // SAFETY: the planner's structs last for the call, and this one is complete by now.
        unsafe { &*(*self.path).indexinfo }
    }

    pub fn tuples(&self) -> f64 {
        self.info().tuples
    }

    pub fn pages(&self) -> f64 {
        self.info().pages.into()
    }

    /// `None` if the index is hypothetical.
    pub fn with_index<T>(&self, read: impl FnOnce(&Index) -> T) -> Option<T> {
        (!self.info().hypothetical).then_some(())?;
        // SAFETY: the planner holds a lock on the index, which is open until `read` returns.
        unsafe {
            let index = Index::new(sys::index_open(self.info().indexoid, sys::NoLock as i32));
            let result = read(&index);
            sys::index_close(index.0, sys::NoLock as i32);
            Some(result)
        }
    }

    /// Whether the table has a stock GiST index on the same columns.
    pub fn has_stock_twin(&self) -> bool {
        let own = self.info();
        // SAFETY: the table has a list of its indexes, each with a list of expressions.
        unsafe {
            pointers::<sys::IndexOptInfo>((*own.rel).indexlist).any(|other| {
                (*other).relam == sys::GIST_AM_OID
                    && sys::equal((*other).indextlist.cast(), own.indextlist.cast())
            })
        }
    }

    /// The share of rows that pass the column's conditions, if it has any that prune subtrees.
    /// `IS NULL` does not: a downlink does not say whether there are NULLs below it.
    pub fn selectivity(&self, column: usize) -> Option<f64> {
        // SAFETY: the path has a list of index clauses, each with a list of restrictions.
        unsafe {
            let mut conditions = std::ptr::null_mut();
            for clause in pointers::<sys::IndexClause>((*self.path).indexclauses) {
                let clause = &*clause;
                let test = (*clause.rinfo).clause;
                let wants_nulls = (*test).type_ == sys::NodeTag::T_NullTest
                    && (*test.cast::<sys::NullTest>()).nulltesttype == sys::NullTestType::IS_NULL;
                if clause.indexcol as usize == column && !wants_nulls {
                    conditions = sys::list_concat(conditions, clause.indexquals);
                }
            }
            let (table, join) = ((*self.info().rel).relid as i32, sys::JoinType::JOIN_INNER);
            (!conditions.is_null()).then(|| {
                sys::clauselist_selectivity(
                    self.root,
                    conditions,
                    table,
                    join,
                    std::ptr::null_mut(),
                )
            })
        }
    }

    pub fn statistics(&self, column: usize) -> Statistics {
        assert!(column < self.info().nkeycolumns as usize);
        let (mut known, mut slot) =
            (sys::VariableStatData::default(), sys::AttStatsSlot::default());
        // SAFETY: the index has this column. What the lookups hold is released.
        unsafe {
            let key = Exprs::of_targets(self.info().indextlist).nth(column).expect("a key column");
            sys::examine_variable(
                self.root,
                key.raw(),
                (*self.info().rel).relid as i32,
                &mut known,
            );
            let (distinct, mut correlation) =
                (sys::get_variable_numdistinct(&mut known, &mut false), 0.0);
            if !known.statsTuple.is_null() {
                let (kind, parts) =
                    (sys::STATISTIC_KIND_CORRELATION as i32, sys::ATTSTATSSLOT_NUMBERS as i32);
                if sys::get_attstatsslot(&mut slot, known.statsTuple, kind, sys::InvalidOid, parts)
                {
                    if slot.stacoll == *self.info().indexcollations.add(column) {
                        correlation = (*slot.numbers).into();
                    }
                    sys::free_attstatsslot(&mut slot);
                }
                let release = known.freefunc.expect("the row came with this");
                pg_guard_ffi_boundary(|| release(known.statsTuple));
            }
            Statistics { distinct, correlation }
        }
    }

    /// The estimate for reading `tuples` index tuples per search, or only those that match.
    pub fn generic(&self, tuples: Option<f64>) -> Generic {
        let mut result =
            sys::GenericCosts { numIndexTuples: tuples.unwrap_or(0.0), ..Default::default() };
        // SAFETY: these are the arguments that the planner gave us.
        unsafe { sys::genericcostestimate(self.root, self.path, self.loops, &mut result) };
        let costs = Costs {
            startup: result.indexStartupCost,
            total: result.indexTotalCost,
            selectivity: result.indexSelectivity,
            correlation: result.indexCorrelation,
            pages: result.numIndexPages,
        };
        Generic { costs, searches: result.num_sa_scans }
    }

    /// Core's estimate for its own GiST.
    pub fn core_gist(&self) -> Costs {
        // SAFETY: that of GiST reads nothing of the index itself.
        unsafe { self.estimate_by(StockMethod::Gist, self.path) }
    }

    /// Core's estimate for its own GIN, were the index so many pages shorter. If it is to `guess` the
    /// index's shape from its size, it does not read the metapage, and so knows of no pending list.
    pub fn core_gin(&self, fewer_pages: BlockNumber, guess: bool) -> Costs {
        assert!(self.with_index(|index| index.is_like(StockMethod::Gin)) != Some(false));
        // SAFETY: the index is a GIN, and core gets copies of the planner's structs.
        unsafe {
            let (mut path, mut index) = (self.path.read(), (*self.path).indexinfo.read());
            (index.hypothetical, index.pages) =
                (index.hypothetical || guess, index.pages.saturating_sub(fewer_pages));
            path.indexinfo = &raw mut index;
            self.estimate_by(StockMethod::Gin, &mut path)
        }
    }

    /// # Safety
    /// The method's estimate can take this path.
    unsafe fn estimate_by(&self, method: StockMethod, path: *mut sys::IndexPath) -> Costs {
        let (mut costs, estimate) =
            (Costs::default(), method.routine().amcostestimate.expect("each has one"));
        let Costs { startup, total, selectivity, correlation, pages } = &mut costs;
        // SAFETY: as the caller promises.
        unsafe {
            pg_guard_ffi_boundary(|| {
                estimate(
                    self.root,
                    path,
                    self.loops,
                    startup,
                    total,
                    selectivity,
                    correlation,
                    pages,
                )
            });
        }
        costs
    }
}
