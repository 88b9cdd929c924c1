//! What the planner knows about an index path that it wants costed.

use super::list::pointers;
use super::relation::Index;
use super::sys;

pub struct Path {
    pub(super) root: *mut sys::PlannerInfo,
    pub(super) path: *mut sys::IndexPath,
    pub(super) loops: f64,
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

pub fn operator_cost() -> f64 {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::cpu_operator_cost }
}

impl Path {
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

    pub fn with_index<T>(&self, read: impl FnOnce(&Index) -> T) -> T {
        // SAFETY: the planner holds a lock on the index, which is open until `read` returns.
        unsafe {
            let index = Index::new(sys::index_open(self.info().indexoid, sys::NoLock as i32));
            let result = read(&index);
            sys::index_close(index.0, sys::NoLock as i32);
            result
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
        let (mut distinct, mut correlation) = (0.0, 0.0);
        // SAFETY: the index has this column.
        unsafe {
            let index = (*self.path).indexinfo;
            sys::brisk_column_statistics(
                self.root,
                index,
                column as i32,
                &mut distinct,
                &mut correlation,
            );
        }
        Statistics { distinct, correlation }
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
        let mut costs = Costs::default();
        let Costs { startup, total, selectivity, correlation, pages } = &mut costs;
        // SAFETY: as above.
        unsafe {
            sys::gistcostestimate(
                self.root,
                self.path,
                self.loops,
                startup,
                total,
                selectivity,
                correlation,
                pages,
            )
        };
        costs
    }
}
