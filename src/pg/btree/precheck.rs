//! The search for a conflicting row that comes before each insert under ON CONFLICT.

use smallvec::SmallVec;

use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::{Operand, ScanDesc};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, sys};
use crate::pg::hooks::swap::swap;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;

pub trait Prechecks {
    /// Whether the index is certain to have no entry with this key. If not, core searches.
    fn lacks(table: &Table, index: &Index, key: &[Value]) -> bool;
}

#[inline]
pub fn take_prechecks<P: Prechecks>(index: &Index) {
    // SAFETY: ours ends a search that could find nothing, and calls core's for any other.
    unsafe { swap(index, StockMethod::Btree, |it| &mut it.amgettuple, next_row::<P> as _) };
}

/// A value for each key column, if the scan asks for just the entries that equal those. A constraint's
/// search leaves out the type of its operands.
fn whole_key<'a>(scan: &'a ScanDesc) -> Option<SmallVec<[Value<'a>; 4]>> {
    let (index, conditions) = (scan.index, scan.conditions());
    (conditions.len() == index.key_columns()).then_some(())?;
    let values = conditions.iter().enumerate().map(|(column, condition)| {
        let is_equality = condition.column() == column
            && u32::from(condition.strategy()) == sys::BTEqualStrategyNumber
            && condition.operand_type() == sys::InvalidOid
            && condition.0.sk_collation == index.collation(column)
            && condition.0.sk_flags as u32 & sys::SK_ROW_HEADER == 0;
        match is_equality.then(|| scan.operand(condition))? {
            Operand::One(value) => Some(value),
            _ => None,
        }
    });
    values.collect()
}

unsafe extern "C-unwind" fn next_row<P: Prechecks>(
    raw: sys::IndexScanDesc,
    direction: sys::ScanDirection::Type,
) -> bool {
    // SAFETY: the server is the caller, with a live scan of a table. A dirty snapshot takes no predicate
    // locks, so a search that finds nothing leaves only its count behind.
    unsafe {
        let is_precheck = (*(*raw).xs_snapshot).snapshot_type == sys::SnapshotType::SNAPSHOT_DIRTY;
        let finds_nothing = || {
            let (scan, table) = (ScanDesc::new(raw), Table::new((*raw).heapRelation));
            let lacks = whole_key(&scan).is_some_and(|key| P::lacks(&table, scan.index, &key));
            lacks.then(|| scan.count_search()).is_some()
        };
        !(is_precheck && guard(finds_nothing)) && bare::btgettuple(raw, direction)
    }
}
