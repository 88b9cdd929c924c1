//! A table's partitions.

use std::marker::PhantomData;

use brisk_memory::BigVec;
use smallvec::SmallVec;

use super::handle::{Held, Lock};
use super::index::Index;
use super::table::{ColumnNumber, Table};
use crate::pg::Oid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::syscache::with_row_of;
use crate::pg::ffi::{list, sys};

/// A partition, which we may not have locked.
pub struct Partition<'a>(Oid, PhantomData<&'a Table>);

impl Table {
    /// How many partitions it has at all levels, or some number above `most`.
    pub fn count_partitions(&self, most: usize) -> usize {
        if !self.is_partitioned() {
            return 0;
        }
        // SAFETY: the relation is open. Its descriptor stays until it is closed, even if it is replaced.
        let all = unsafe { *sys::RelationGetPartitionDesc(self.0, true) };
        let mut count = all.nparts as usize;
        for at in 0..all.nparts as usize {
            // SAFETY: both arrays have this many items.
            let (oid, is_leaf) = unsafe { (*all.oids.add(at), *all.is_leaf.add(at)) };
            if count > most {
                break;
            }
            let parent = (!is_leaf).then(|| Partition(oid, PhantomData).open()).flatten();
            count += parent.map_or(0, |parent| parent.count_by_catalog(most - count));
        }
        count
    }

    /// The same, without the descriptor, which the statement may never need.
    fn count_by_catalog(&self, most: usize) -> usize {
        let partitions = self.partitions();
        partitions.iter().fold(partitions.len(), |count, partition| {
            let parent =
                (count <= most && !partition.is_leaf()).then(|| partition.open()).flatten();
            count + parent.map_or(0, |parent| parent.count_by_catalog(most - count))
        })
    }

    /// Those at the next level. It locks none of them.
    pub fn partitions(&self) -> BigVec<Partition<'_>> {
        // SAFETY: the relation is open, and the list is a new one of OIDs.
        let all = self.is_partitioned().then(|| unsafe {
            sys::check_stack_depth();
            list::oids(sys::find_inheritance_children(self.oid(), sys::NoLock as sys::LOCKMODE))
        });
        all.into_iter().flatten().map(|oid| Partition(oid, PhantomData)).collect()
    }

    /// The table itself, or the partitions that hold its rows, with the lock of a SELECT.
    pub fn leaves(&self) -> impl Iterator<Item = Held<'_, Table>> {
        self.with_all_partitions().filter(|table| !table.is_partitioned())
    }

    /// The table itself and its partitions of every level, with the same lock.
    pub fn with_all_partitions(&self) -> impl Iterator<Item = Held<'_, Table>> {
        // SAFETY: the table is open, and the list is a new one of OIDs, each of which it has locked.
        unsafe {
            let all =
                || sys::find_all_inheritors(self.oid(), Lock::Select as i32, std::ptr::null_mut());
            let oids = match self.is_partitioned() {
                true => list::oids(all()).collect(),
                false => BigVec::filled(self.oid(), 1),
            };
            oids.into_iter().map(|oid| Table::open_locked(oid))
        }
    }

    /// The partition at the next level whose bounds hold the values that `value_of` gives for the key's columns.
    /// `None` also if a partition is being detached.
    pub fn partition_for<'v>(
        &self,
        value_of: impl Fn(ColumnNumber) -> Option<Value<'v>>,
    ) -> Option<Oid> {
        assert!(self.is_partitioned());
        // SAFETY: the key and the descriptor of an open table stay until it is closed. The key's arrays have an item
        // for each of its columns, and each search returns a place among the bounds.
        unsafe {
            let key = &*sys::RelationGetPartitionKey(self.0).cast::<sys::PartitionKeyData>();
            let all = &*sys::RelationGetPartitionDesc(self.0, false);
            let bounds =
                all.boundinfo.as_mut().filter(|_| all.nparts > 0 && !all.detached_exist)?;
            let datum = |at: usize| {
                let storage = Storage::new(*key.parttyplen.add(at), *key.parttypbyval.add(at));
                Some(
                    value_of(Some(*key.partattrs.add(at)).filter(|&it| it > 0)?)?.datum_as(storage),
                )
            };
            let mut values: SmallVec<[_; 2]> =
                (0..key.partnatts as usize).map(datum).collect::<Option<_>>()?;
            let (functions, collations, count) =
                (key.partsupfunc, key.partcollation, key.partnatts.into());
            let (mut is_equal, mut nulls) = (false, [false; sys::PARTITION_MAX_KEYS as usize]);
            let place = match key.strategy as u8 {
                b'h' => {
                    let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                    let hash = sys::compute_partition_hash_value(
                        count, functions, collations, values, nulls,
                    );
                    Some((hash % bounds.nindexes as u64) as i32)
                }
                b'l' => {
                    let at = sys::partition_list_bsearch(
                        functions,
                        collations,
                        bounds,
                        values[0],
                        &mut is_equal,
                    );
                    is_equal.then_some(at)
                }
                _ => {
                    let values = values.as_mut_ptr();
                    Some(
                        1 + sys::partition_range_datum_bsearch(
                            functions,
                            collations,
                            bounds,
                            count,
                            values,
                            &mut is_equal,
                        ),
                    )
                }
            };
            let own = place.map(|at| *bounds.indexes.add(at as usize)).filter(|&it| it >= 0);
            Some(*all.oids.add(usize::try_from(own.unwrap_or(bounds.default_index)).ok()?))
        }
    }

    /// This partition's part of an index of its parent.
    pub fn part_of(&self, index: &Index) -> Oid {
        // SAFETY: both are open. The result is invalid if there is none.
        unsafe { sys::index_get_partition(self.0, index.oid()) }
    }

    /// The tables of which it is a partition, nearest first.
    pub fn ancestors(&self) -> Vec<Oid> {
        // SAFETY: the table is open, and the list is a new one of OIDs.
        unsafe {
            let is_partition = (*(*self.0).rd_rel).relispartition;
            let all = is_partition.then(|| list::oids(sys::get_partition_ancestors(self.oid())));
            all.into_iter().flatten().collect()
        }
    }
}

impl<'a> Partition<'a> {
    pub fn is_leaf(&self) -> bool {
        // SAFETY: a relation that is gone has no kind.
        unsafe { sys::get_rel_relkind(self.0) as u8 != sys::RELKIND_PARTITIONED_TABLE }
    }

    /// Whether the catalog shows a heap or a partitioned table with no trigger, and with only the checks
    /// that it inherits from its `parent`. That takes far less than opening it.
    pub fn adds_nothing_to(&self, parent: &Table) -> bool {
        // SAFETY: the parent is open.
        let checks = unsafe { (*(*parent.0).rd_rel).relchecks };
        let is_bare = |own: &sys::FormData_pg_class| {
            let is_partitioned = own.relkind as u8 == sys::RELKIND_PARTITIONED_TABLE;
            !own.relhastriggers
                && own.relchecks == checks
                && (is_partitioned || own.relam == sys::HEAP_TABLE_AM_OID)
        };
        // SAFETY: that is the cache of `pg_class`, by OID.
        unsafe { with_row_of(sys::SysCacheIdentifier::RELOID, self.0, is_bare) == Some(true) }
    }

    /// `None` if it is gone, or if that would have to wait. The lock goes when it is closed.
    pub fn open(&self) -> Option<Held<'a, Table>> {
        let (lock, no_lock) = (sys::AccessShareLock as sys::LOCKMODE, sys::NoLock as sys::LOCKMODE);
        // SAFETY: it is locked before it is opened.
        unsafe {
            sys::ConditionalLockRelationOid(self.0, lock).then_some(())?;
            let raw = sys::try_relation_open(self.0, no_lock);
            if raw.is_null() {
                sys::UnlockRelationOid(self.0, lock);
                return None;
            }
            Some(Held::adopt(raw, Some(Lock::Select), Table::new))
        }
    }
}
