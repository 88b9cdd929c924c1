//! Which columns of an index have one of our opclasses.

use smallvec::SmallVec;

use super::column::Column;
use super::support;
use crate::pg::relation::index::Index;
use brisk_keys::Family;
use pgrx::pg_sys::{ANYMULTIRANGEOID, ANYRANGEOID};

/// The key columns of an index.
pub type Columns = SmallVec<[Column; 2]>;

impl Column {
    /// `None` if the column has another opclass.
    pub fn of_index(index: &Index) -> SmallVec<[Option<Self>; 2]> {
        index.cached(|column| {
            if !index.unites_with(column, support::brisk_key_union) {
                return None;
            }
            Some(match index.opclass_type(column) {
                ANYRANGEOID => Self::of_range(index.value_type(column), Family::Range),
                ANYMULTIRANGEOID => Self::of_range(index.value_type(column), Family::Multirange),
                oid => Self::of_scalar(oid, index.collation(column))?,
            })
        })
    }

    /// `None` if any column has another opclass.
    #[inline]
    pub fn all_of_index(index: &Index) -> Option<Columns> {
        Self::of_index(index).into_iter().collect()
    }
}
