//! What an open table tells.

use std::ffi::CStr;
use std::fmt;

use brisk_memory::BigVec;

use super::handle::{Held, Lock, is_private, is_system, require_owner, write_name};
use super::index::Index;
use crate::pg::data::descriptor;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::error::printable;
use crate::pg::ffi::syscache::with_row;
use crate::pg::ffi::{list, sys};
use crate::pg::{BlockNumber, Oid};

pub enum Persistence {
    Logged,
    Unlogged,
    Temporary,
}

/// The kinds of trigger that a table has.
#[derive(Default)]
pub struct Triggers {
    pub before_inserted_row: bool,
    /// Before an updated or a deleted one.
    pub before_changed_row: bool,
    /// For rows or for statements, other than the checks of foreign keys.
    pub after_insert: bool,
    pub check_keys: bool,
    pub have_conditions: bool,
}

/// Whether it is an AFTER INSERT trigger, and no check of a foreign key.
pub(in crate::pg) fn follows_inserts(trigger: &sys::Trigger) -> bool {
    let (kind, timing) = (trigger.tgtype as u32, sys::TRIGGER_TYPE_TIMING_MASK);
    kind & (timing | sys::TRIGGER_TYPE_INSERT) == sys::TRIGGER_TYPE_AFTER | sys::TRIGGER_TYPE_INSERT
        && trigger.tgfoid.to_u32() != sys::F_RI_FKEY_CHECK_INS
}

/// A column's number in its table, from one.
pub type ColumnNumber = sys::AttrNumber;

/// A column of a table.
pub struct Attribute {
    pub name: String,
    /// Domains resolved.
    pub base_type: Oid,
    pub storage: Storage,
    pub is_virtual: bool,
}

/// A table that the server holds open for us. It displays as its quoted name.
#[repr(transparent)]
pub struct Table(pub(in crate::pg) sys::Relation);

impl Table {
    /// # Safety
    /// The relation stays open while the result is in use.
    pub(in crate::pg) unsafe fn new(relation: sys::Relation) -> Self {
        Self(relation)
    }

    /// # Safety
    /// The field names a table, and stays as it is, with that table open, for `'a`.
    #[inline]
    pub(in crate::pg) unsafe fn in_field<'a>(field: *const sys::Relation) -> &'a Self {
        // SAFETY: as the caller promises.
        unsafe { &*field.cast() }
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_id }
    }

    pub(in crate::pg) fn owner(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*(*self.0).rd_rel).relowner }
    }

    fn kind(&self) -> u8 {
        // SAFETY: the relation is open.
        unsafe { (*(*self.0).rd_rel).relkind as u8 }
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind() == sys::RELKIND_PARTITIONED_TABLE
    }

    /// Whether it is a user's table, and stored in the usual way.
    pub fn is_user_heap(&self) -> bool {
        self.kind() == sys::RELKIND_RELATION && self.is_heap() && !is_system(self.oid())
    }

    pub fn is_heap(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*(*self.0).rd_rel).relam == sys::HEAP_TABLE_AM_OID && !self.is_partitioned() }
    }

    /// Whether its method is the heap's, under whatever name.
    pub fn has_heap_routine(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_tableam == sys::GetHeapamTableAmRoutine() }
    }

    /// Whether a scan leaves it in shared buffers. That of a larger table uses only a few of them.
    pub fn stays_in_buffers(&self) -> bool {
        // SAFETY: the setting never changes.
        self.blocks() <= unsafe { sys::NBuffers } as BlockNumber / 4
    }

    /// Whether some column has a value for the rows that are older than it, which they do not store.
    pub fn has_missing_values(&self) -> bool {
        self.columns().any(|(_, column)| column.atthasmissing)
    }

    /// How many rows the planner would expect.
    pub fn estimated_rows(&self) -> f64 {
        let (mut blocks, mut rows, mut visible) = (0, 0.0, 0.0);
        // SAFETY: the table is open, and no widths are asked for.
        unsafe {
            sys::estimate_rel_size(
                self.0,
                std::ptr::null_mut(),
                &mut blocks,
                &mut rows,
                &mut visible,
            )
        };
        rows
    }

    /// The bytes of a column's values on average, or zero if it has no statistics.
    pub fn average_width(&self, number: ColumnNumber) -> usize {
        // SAFETY: the lookup only reads a catalog.
        unsafe { sys::get_attavgwidth(self.oid(), number) as usize }
    }

    /// Its indexes, in the order in which they get entries and are rebuilt.
    pub fn index_oids(&self) -> Vec<Oid> {
        // SAFETY: the table is open, and the list is a copy.
        unsafe { list::oids(sys::RelationGetIndexList(self.0)).collect() }
    }

    /// Opens one of them, to read its definition. A leader waits for no lock, and so makes no deadlock
    /// that the command would not have had. Its worker is given any lock that the leader holds.
    pub fn open_index(&self, oid: Oid) -> Option<Held<'_, Index>> {
        let lock = sys::AccessShareLock as sys::LOCKMODE;
        // SAFETY: the index is locked before it is opened, and the lock goes when it is closed.
        unsafe {
            if sys::ParallelWorkerNumber >= 0 {
                sys::LockRelationOid(oid, lock);
            } else if !sys::ConditionalLockRelationOid(oid, lock) {
                return None;
            }
            let raw = sys::index_open(oid, sys::NoLock as sys::LOCKMODE);
            Some(Held::adopt(raw, Some(Lock::Select), Index::new))
        }
    }

    pub fn persistence(&self) -> Persistence {
        // SAFETY: the relation is open.
        match unsafe { (*(*self.0).rd_rel).relpersistence } as u8 {
            sys::RELPERSISTENCE_TEMP => Persistence::Temporary,
            sys::RELPERSISTENCE_UNLOGGED => Persistence::Unlogged,
            _ => Persistence::Logged,
        }
    }

    /// Whether it is one of this connection's temporary tables.
    #[inline]
    pub fn is_temporary(&self) -> bool {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_islocaltemp }
    }

    /// Whether no other process can use its file: it is temporary, or made in this transaction.
    pub fn is_private(&self) -> bool {
        // SAFETY: the relation is open.
        is_private(unsafe { &*self.0 })
    }

    /// Whether it is a user's table or materialized view, and not a catalog or a TOAST table.
    pub fn is_user_relation(&self) -> bool {
        matches!(self.kind(), sys::RELKIND_RELATION | sys::RELKIND_MATVIEW)
            && !is_system(self.oid())
    }

    pub fn blocks(&self) -> BlockNumber {
        // SAFETY: the table is open and has storage.
        unsafe { sys::RelationGetNumberOfBlocksInFork(self.0, sys::ForkNumber::MAIN_FORKNUM) }
    }

    /// Its size, with the values that it keeps out of line.
    pub fn bytes_with_toast(&self) -> u64 {
        // SAFETY: the table is open and has storage, and its TOAST table is locked as it is opened.
        unsafe {
            let bytes = |table| sys::table_relation_size(table, sys::ForkNumber::MAIN_FORKNUM);
            let toast = Some((*(*self.0).rd_rel).reltoastrelid).filter(|&it| it != sys::InvalidOid);
            let open = |oid| sys::table_open(oid, Lock::Select as i32);
            let toast = toast.map(|oid| Held::adopt(open(oid), Some(Lock::Select), Self::new));
            bytes(self.0) + toast.map_or(0, |toast| bytes(toast.0))
        }
    }

    /// # Safety
    /// The relation is locked, and the server's call to us lasts for `'a`.
    pub(in crate::pg) unsafe fn open_locked<'a>(oid: Oid) -> Held<'a, Self> {
        // SAFETY: as the caller promises.
        unsafe { Held::open_locked(oid, Self::new) }
    }

    /// Opens the indexes of a table that is locked for an insert, in the order of its entries.
    pub fn open_indexes(&self) -> BigVec<Held<'_, Index>> {
        let lock = sys::RowExclusiveLock as sys::LOCKMODE;
        // SAFETY: the list is a copy, and the table's lock keeps each index from being dropped.
        unsafe {
            let open = |raw| Held::adopt(raw, Some(Lock::Insert), Index::new);
            let oids = list::oids(sys::RelationGetIndexList(self.0));
            oids.map(|oid| open(sys::index_open(oid, lock))).collect()
        }
    }

    /// Visits the indexes of a table that this transaction has locked for changes. It waits for no lock,
    /// and returns false if it has stopped for that reason.
    pub fn try_each_index(table: Oid, mut visit: impl FnMut(&Index)) -> bool {
        let lock = Lock::Insert;
        // SAFETY: the list is a copy, and the table's lock keeps each index from being dropped.
        let mut try_one = |oid| unsafe {
            sys::ConditionalLockRelationOid(oid, lock as i32).then(|| {
                let raw = sys::index_open(oid, sys::NoLock as i32);
                visit(&Held::adopt(raw, Some(lock), Index::new));
            })
        };
        // SAFETY: the table is opened only if it is locked.
        lock.is_held_on(table)
            && unsafe {
                let table = Self::open_locked(table);
                !(*(*table.0).rd_rel).relhasindex
                    || list::oids(sys::RelationGetIndexList(table.0))
                        .all(|oid| try_one(oid).is_some())
            }
    }

    pub(in crate::pg) fn each_trigger(&self) -> impl Iterator<Item = sys::Trigger> {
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
            after_insert: self.each_trigger().any(|trigger| follows_inserts(&trigger)),
            check_keys: self
                .each_trigger()
                .any(|it| it.tgfoid.to_u32() == sys::F_RI_FKEY_CHECK_INS),
            have_conditions: self.each_trigger().any(|trigger| !trigger.tgqual.is_null()),
        })
    }

    /// The foreign keys that its new rows are checked against.
    pub fn checked_keys(&self) -> Vec<Oid> {
        let checks =
            self.each_trigger().filter(|it| it.tgfoid.to_u32() == sys::F_RI_FKEY_CHECK_INS);
        checks.map(|trigger| trigger.tgconstraint).collect()
    }

    /// Each column's number, from one, and its definition.
    pub(in crate::pg) fn columns(&self) -> impl Iterator<Item = (i32, sys::FormData_pg_attribute)> {
        // SAFETY: the relation is open, and each number is within its descriptor.
        unsafe {
            (0..(*(*self.0).rd_att).natts)
                .map(|at| (at + 1, *descriptor::column((*self.0).rd_att, at as usize)))
                .filter(|(_, column)| !column.attisdropped)
        }
    }

    /// `None` if it has no such column, or has dropped it.
    pub fn attribute(&self, number: ColumnNumber) -> Option<Attribute> {
        // SAFETY: the table is open, and the number is checked against its descriptor.
        unsafe {
            let columns = (*self.0).rd_att;
            (1..=(*columns).natts).contains(&number.into()).then_some(())?;
            let column = *descriptor::column(columns, number as usize - 1);
            (!column.attisdropped).then(|| Attribute {
                name: printable(CStr::from_ptr(column.attname.data.as_ptr())),
                base_type: sys::getBaseType(column.atttypid),
                storage: Storage::new(column.attlen, column.attbyval),
                is_virtual: column.attgenerated as u8 == b'v',
            })
        }
    }

    /// Whether this transaction has added the column, or changed its definition.
    pub fn has_altered(&self, number: ColumnNumber) -> bool {
        let cache = sys::SysCacheIdentifier::ATTNUM as i32;
        // SAFETY: that cache has the rows of `pg_attribute`, by these two keys.
        let is_altered = unsafe {
            with_row(
                sys::SearchSysCache2(cache, self.oid().into(), number.into()),
                |(): &(), row| sys::TransactionIdIsCurrentTransactionId(sys::brisk_row_xmin(row)),
            )
        };
        is_altered.expect("the table has this column")
    }

    /// Its tablespace and its file, as the catalog has them.
    pub fn file(&self) -> [u32; 2] {
        // SAFETY: the relation is open.
        let class = unsafe { &*(*self.0).rd_rel };
        [class.reltablespace.to_u32(), class.relfilenode.to_u32()]
    }

    /// Shows a column's type, its modifier and its collation, and the value that it has in older rows.
    pub fn describe_column(
        &self,
        number: ColumnNumber,
        show: impl FnOnce([u32; 3], Option<Value>),
    ) {
        let mut is_null = false;
        // SAFETY: the table is open, and the first call checks that it has the column. The value lasts
        // as long as the descriptor.
        unsafe {
            let column = *descriptor::column((*self.0).rd_att, number as usize - 1);
            let missing = sys::getmissingattr((*self.0).rd_att, number.into(), &mut is_null);
            let storage = Storage::new(column.attlen, column.attbyval);
            let facts =
                [column.atttypid.to_u32(), column.atttypmod as u32, column.attcollation.to_u32()];
            show(facts, (!is_null).then(|| Value::from_datum(missing, storage)));
        }
    }

    /// Whether the user may read any of its columns.
    pub fn is_readable(&self) -> bool {
        let (right, any) = (sys::ACL_SELECT as sys::AclMode, sys::AclMaskHow::ACLMASK_ANY);
        // SAFETY: the table is open.
        unsafe {
            sys::pg_class_aclcheck(self.oid(), sys::GetUserId(), right)
                == sys::AclResult::ACLCHECK_OK
                || sys::pg_attribute_aclcheck_all(self.oid(), sys::GetUserId(), right, any)
                    == sys::AclResult::ACLCHECK_OK
        }
    }

    /// Raises an error unless the user owns it.
    pub fn require_owner(&self) {
        // SAFETY: the relation is open.
        require_owner(unsafe { &*self.0 });
    }

    /// Has every backend read its definition again, and make its plans anew, once we commit.
    pub fn announce_change(&self) {
        // SAFETY: the relation is open.
        unsafe { sys::CacheInvalidateRelcache(self.0) }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the relation is open.
        write_name(unsafe { &*self.0 }, out)
    }
}
