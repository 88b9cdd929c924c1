//! What a table does with each row that it is given, and so its partitions.

use brisk_memory::BigVec;

use super::{Held, Table};
use crate::pg::acts::Walk;
use crate::pg::{Oid, list, sys};

/// The kinds of trigger that a table has.
#[derive(Default)]
pub struct Triggers {
    pub before_inserted_row: bool,
    /// Before an updated or a deleted one.
    pub before_changed_row: bool,
    /// For rows or for statements. Foreign keys are among them.
    pub after_insert: bool,
    pub have_conditions: bool,
}

/// A partition, which we may not have locked.
pub struct Partition(Oid);

impl Table {
    fn each_trigger(&self) -> impl Iterator<Item = sys::Trigger> {
        // SAFETY: the relation is open, and its descriptor lists this many triggers. That is read
        // anew for each, since the server may replace it.
        (0..).map_while(|at| unsafe {
            let all = (*self.0).trigdesc.as_ref()?;
            (at < all.numtriggers as usize).then(|| *all.triggers.add(at))
        })
    }

    pub fn triggers(&self) -> Triggers {
        // SAFETY: the relation is open, and the server does not run while this is borrowed.
        unsafe { (*self.0).trigdesc.as_ref() }.map_or_else(Triggers::default, |has| Triggers {
            before_inserted_row: has.trig_insert_before_row,
            before_changed_row: has.trig_update_before_row || has.trig_delete_before_row,
            after_insert: has.trig_insert_after_row || has.trig_insert_after_statement,
            have_conditions: self.each_trigger().any(|trigger| !trigger.tgqual.is_null()),
        })
    }

    /// Walks its checks, its generated columns and the conditions of its triggers.
    pub fn walk_rules(&self, walk: &mut Walk) {
        // SAFETY: the relation is open and locked, so its rules stay. Each text is that of an
        // expression, and is parsed before the server can replace it.
        unsafe {
            for trigger in self.each_trigger().filter(|trigger| !trigger.tgqual.is_null()) {
                walk.expression(sys::stringToNode(trigger.tgqual));
            }
            let rules = || (*(*self.0).rd_att).constr.as_ref();
            for at in 0..rules().map_or(0, |rules| rules.num_check.into()) {
                let check = *rules().expect("it has checks").check.add(at);
                walk.expression(sys::stringToNode(check.ccbin));
            }
            if rules().is_some_and(|rules| rules.num_defval > 0) {
                let generated = self.columns().filter(|(_, column)| column.attgenerated != 0);
                generated
                    .for_each(|(at, _)| walk.expression(sys::build_column_default(self.0, at)));
            }
        }
    }

    /// Each column's number, from one, and its definition.
    pub(in crate::pg) fn columns(&self) -> impl Iterator<Item = (i32, sys::FormData_pg_attribute)> {
        // SAFETY: the relation is open, and each number is within its descriptor.
        unsafe {
            (0..(*(*self.0).rd_att).natts)
                .map(|at| (at + 1, *sys::brisk_attribute_form((*self.0).rd_att, at)))
                .filter(|(_, column)| !column.attisdropped)
        }
    }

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
            let parent = (!is_leaf).then(|| Partition(oid).open()).flatten();
            count += parent.map_or(0, |parent| parent.count_by_catalog(most - count));
        }
        count
    }

    /// The same, without the descriptor, which the statement may never need.
    fn count_by_catalog(&self, most: usize) -> usize {
        let partitions = BigVec::from_iter(self.partitions());
        partitions.iter().fold(partitions.len(), |count, partition| {
            let parent =
                (count <= most && !partition.is_leaf()).then(|| partition.open()).flatten();
            count + parent.map_or(0, |parent| parent.count_by_catalog(most - count))
        })
    }

    /// Those at the next level, as a list in the current memory context. It locks none of them.
    pub fn partitions(&self) -> impl Iterator<Item = Partition> {
        // SAFETY: the relation is open, and the list is a new one of OIDs.
        let all = self.is_partitioned().then(|| unsafe {
            sys::check_stack_depth();
            list::oids(sys::find_inheritance_children(self.oid(), sys::NoLock as sys::LOCKMODE))
        });
        all.into_iter().flatten().map(Partition)
    }
}

impl Partition {
    pub fn is_leaf(&self) -> bool {
        // SAFETY: a relation that is gone has no kind.
        unsafe { sys::get_rel_relkind(self.0) as u8 != sys::RELKIND_PARTITIONED_TABLE }
    }

    /// Whether the catalog shows a heap or a partitioned table with no trigger, and with only the checks
    /// that it inherits from its `parent`. That takes far less than opening it.
    pub fn adds_nothing_to(&self, parent: &Table) -> bool {
        // SAFETY: the parent is open, and any OID will do.
        unsafe { sys::brisk_is_bare_table(self.0, (*(*parent.0).rd_rel).relchecks.into()) }
    }

    /// `None` if it is gone, or if that would have to wait. The lock goes when it is closed.
    pub fn open(&self) -> Option<Held<Table>> {
        let (lock, no_lock) = (sys::AccessShareLock as sys::LOCKMODE, sys::NoLock as sys::LOCKMODE);
        // SAFETY: it is locked before it is opened.
        unsafe {
            sys::ConditionalLockRelationOid(self.0, lock).then_some(())?;
            let raw = sys::try_relation_open(self.0, no_lock);
            if raw.is_null() {
                sys::UnlockRelationOid(self.0, lock);
                return None;
            }
            Some(Held { relation: Table(raw), raw, lock })
        }
    }
}
