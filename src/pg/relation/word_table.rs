//! A table of the extension's that has one column of eight bytes and no index. It is read and written
//! as a catalog is: with no query, no check of rights and no trigger.

use std::ptr;

use super::handle::{Held, Lock};
use super::table::Table;
use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::ffi::sys;

pub struct WordTable<'a>(&'a Table);

pub struct WordRow<'a> {
    pub word: u64,
    table: &'a Table,
    tid: sys::ItemPointerData,
}

impl WordTable<'_> {
    /// `None` if it is gone. A lock to write lasts for the transaction.
    pub fn with<T>(oid: Oid, lock: Lock, work: impl FnOnce(WordTable) -> T) -> Option<T> {
        // SAFETY: the table is locked as it is opened, and its shape is checked.
        unsafe {
            let raw = sys::try_table_open(oid, lock as i32).as_mut()?;
            let table = Held::adopt(raw, matches!(lock, Lock::Select).then_some(lock), Table::new);
            let columns = (*table.0).rd_att;
            assert!(
                table.is_heap() && (*columns).natts == 1 && descriptor::column(columns, 0).attbyval
            );
            Some(work(WordTable(&table)))
        }
    }

    /// Waits until no other transaction has claimed this key in the table.
    pub fn claim(&self, key: Oid) {
        // SAFETY: any numbers will do for a lock.
        unsafe { sys::LockDatabaseObject(self.0.oid(), key, 0, sys::ExclusiveLock as i32) }
    }

    /// Visits the rows that have been committed by now, and our own.
    pub fn for_each(&self, mut visit: impl FnMut(WordRow)) {
        let (table, mut is_null) = (self.0, false);
        // SAFETY: the table is open, and a row lasts until the next is fetched.
        unsafe {
            let scan = sys::systable_beginscan(
                table.0,
                sys::InvalidOid,
                false,
                ptr::null_mut(),
                0,
                ptr::null_mut(),
            );
            while let Some(row) = sys::systable_getnext(scan).as_mut() {
                let word =
                    sys::heap_getattr(row, 1, (*table.0).rd_att, &mut is_null).value() as u64;
                visit(WordRow { word, table, tid: row.t_self });
            }
            sys::systable_endscan(scan);
        }
    }

    pub fn insert(&self, word: u64) {
        let table = self.0.0;
        // SAFETY: the table is open, and this is a value for its one column.
        unsafe {
            sys::simple_heap_insert(
                table,
                sys::heap_form_tuple(
                    (*table).rd_att,
                    [word.into()].as_mut_ptr(),
                    [false].as_mut_ptr(),
                ),
            );
        }
    }

    /// Shows the changes to this transaction now, and to all others once it commits.
    pub fn publish(&self) {
        self.0.announce_change();
        // SAFETY: there is a transaction.
        unsafe { sys::CommandCounterIncrement() }
    }
}

impl WordRow<'_> {
    /// Does nothing if another transaction has deleted it, or is doing so and we are not to wait.
    pub fn delete(mut self, waits: bool) {
        let mut failure = sys::TM_FailureData::default();
        // SAFETY: the table is open, and its scan has just shown this row.
        unsafe {
            let command = sys::GetCurrentCommandId(true);
            sys::heap_delete(
                self.table.0,
                &mut self.tid,
                command,
                ptr::null_mut(),
                waits,
                &mut failure,
                false,
            );
        }
    }
}
