//! What an open table tells.

use std::ffi::CStr;
use std::fmt;

use brisk_memory::BigVec;

use super::{Held, Index, is_private, is_system, printable};
use crate::pg::{BlockNumber, Oid, list, sys};

pub enum Persistence {
    Logged,
    Unlogged,
    Temporary,
}

/// A table that the server holds open for us. It displays as its quoted name.
pub struct Table(pub(in crate::pg) sys::Relation);

impl Table {
    /// # Safety
    /// The relation stays open while the result is in use.
    pub(in crate::pg) unsafe fn new(relation: sys::Relation) -> Self {
        Self(relation)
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

    /// Its indexes, in the order in which they get entries and are rebuilt.
    pub fn index_oids(&self) -> Vec<Oid> {
        // SAFETY: the table is open, and the list is a copy.
        unsafe { list::oids(sys::RelationGetIndexList(self.0)).collect() }
    }

    /// Opens one of them, to read its definition. A leader waits for no lock, and so makes no deadlock
    /// that the command would not have had. Its worker is given any lock that the leader holds.
    pub fn open_index(&self, oid: Oid) -> Option<Held<Index>> {
        let lock = sys::AccessShareLock as sys::LOCKMODE;
        // SAFETY: the index is locked before it is opened, and the lock goes when it is closed.
        unsafe {
            if sys::ParallelWorkerNumber >= 0 {
                sys::LockRelationOid(oid, lock);
            } else if !sys::ConditionalLockRelationOid(oid, lock) {
                return None;
            }
            let raw = sys::index_open(oid, sys::NoLock as sys::LOCKMODE);
            Some(Held { relation: Index(raw), raw, lock })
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

    /// # Safety
    /// The relation is locked.
    pub(in crate::pg) unsafe fn open_locked(oid: Oid) -> Held<Self> {
        // SAFETY: as the caller promises.
        unsafe { Held::open_locked(oid, Self) }
    }

    pub fn hold(&self) -> Held<Self> {
        // SAFETY: an open relation is locked.
        unsafe { Self::open_locked(self.oid()) }
    }

    /// Opens the indexes of a table that is locked for an insert, in the order of its entries.
    pub fn open_indexes(&self) -> BigVec<Held<Index>> {
        let lock = sys::RowExclusiveLock as sys::LOCKMODE;
        // SAFETY: the list is a copy, and the table's lock keeps each index from being dropped.
        unsafe {
            let open = |raw| Held { relation: Index(raw), raw, lock };
            let oids = list::oids(sys::RelationGetIndexList(self.0));
            oids.map(|oid| open(sys::index_open(oid, lock))).collect()
        }
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the relation is open, and a name ends with a zero byte.
        let name = unsafe { CStr::from_ptr((*(*self.0).rd_rel).relname.data.as_ptr()) };
        write!(out, "\"{}\"", printable(name))
    }
}
