//! Which columns of an index have one of our opclasses, or another whose keys we can read.

use smallvec::SmallVec;

use super::column::Column;
use super::stock::Storing;
use super::support;
use crate::pg::relation::index::Index;
use brisk_keys::Family;
use pgrx::pg_sys::{ANYMULTIRANGEOID, ANYRANGEOID};

/// The key columns of an index.
pub type Columns = SmallVec<[Column; 2]>;

#[derive(Clone, Copy)]
enum Class {
    Ours(Column),
    Stock(Column, Storing),
    Other,
}

#[inline]
fn classes(index: &Index) -> SmallVec<[Class; 2]> {
    index.cached(|column| {
        if !index.unites_with(column, support::brisk_key_union) {
            let known = index.stock_method().and_then(|_| Storing::of_column(index, column));
            return known.map_or(Class::Other, |(column, storing)| Class::Stock(column, storing));
        }
        let of_range = |family| Class::Ours(Column::of_range(index.value_type(column), family));
        match index.opclass_type(column) {
            ANYRANGEOID => of_range(Family::Range),
            ANYMULTIRANGEOID => of_range(Family::Multirange),
            oid => {
                Column::of_scalar(oid, index.collation(column)).map_or(Class::Other, Class::Ours)
            }
        }
    })
}

impl Column {
    /// `None` if the column has another opclass.
    #[inline]
    pub fn of_index(index: &Index) -> SmallVec<[Option<Self>; 2]> {
        let ours =
            |class: &Class| if let Class::Ours(column) = *class { Some(column) } else { None };
        classes(index).iter().map(ours).collect()
    }

    /// `None` if any column has another opclass.
    #[inline]
    pub fn all_of_index(index: &Index) -> Option<Columns> {
        Self::of_index(index).into_iter().collect()
    }
}

impl Storing {
    /// Whether the index has the stock method, and we can read all its columns.
    #[inline]
    pub fn is_known_for(index: &Index) -> bool {
        classes(index).iter().all(|class| matches!(class, Class::Stock(..)))
    }

    /// `None` unless that is so.
    #[inline]
    pub fn all_of_index(index: &Index) -> Option<(Columns, SmallVec<[Self; 4]>)> {
        let (mut columns, mut storings) = (Columns::new(), SmallVec::new());
        for class in &classes(index) {
            let Class::Stock(column, storing) = class else { return None };
            columns.push(*column);
            storings.push(*storing);
        }
        Some((columns, storings))
    }
}
