//! Which columns of which tables are to be cached. Each backend keeps a copy of all definitions.

use std::cell::Cell;
use std::collections::BTreeMap;

use brisk_memory::BigVec;

use super::error::{Code, Error};
use super::fmgr::Call;
use super::local::backend_local;
use super::relation::{Held, Table};
use super::session::check_for_interrupts;
use super::table_blocks::ColumnNumber;
use super::value::Value;
use super::{Oid, list, sys};

backend_local! {
    static COPY: BTreeMap<u32, Vec<ColumnNumber>> = BTreeMap::new();
}

thread_local! {
    /// The table that the copy is of, while it is current. An invalid OID if there is no such table.
    static SOURCE: Cell<Option<Oid>> = const { Cell::new(None) };
    static CHANGES: Cell<u64> = const { Cell::new(0) };
}

pub fn install() {
    unsafe extern "C-unwind" fn on_change(_: sys::Datum, relation: Oid) {
        if SOURCE.get().is_none_or(|source| [relation, sys::InvalidOid].contains(&source))
            || relation == sys::InvalidOid
        {
            SOURCE.set(None);
            CHANGES.set(CHANGES.get() + 1);
        }
    }
    // SAFETY: the library is never unloaded.
    unsafe { sys::CacheRegisterRelcacheCallback(Some(on_change), sys::Datum::null()) }
}

#[cold]
fn reload() {
    let (changes, mut copy) = (CHANGES.get(), BTreeMap::<_, Vec<_>>::new());
    // SAFETY: there is a transaction, and the list is one of OIDs.
    let (source, pairs) = unsafe {
        let source = sys::brisk_definitions_table();
        let has_table = source != sys::InvalidOid;
        let pairs =
            if has_table { sys::brisk_read_definitions(source) } else { std::ptr::null_mut() };
        (source, BigVec::from_iter(list::oids(pairs)))
    };
    for [table, column] in pairs.as_chunks().0 {
        check_for_interrupts();
        copy.entry(table.to_u32()).or_default().push(column.to_u32() as ColumnNumber);
    }
    COPY.set(copy);
    // Reading may have brought news of a change that it did not see.
    SOURCE.set((CHANGES.get() == changes).then_some(source));
}

/// Whether any table of this database has a definition.
#[inline]
pub fn has_any() -> bool {
    if SOURCE.get().is_none() {
        reload();
    }
    COPY.with_borrow(|copy| !copy.is_empty())
}

/// The columns that are defined for a table, or else for its nearest ancestor that has any, ascending.
/// The table may have dropped some since.
pub fn columns_of(table: &Table) -> Vec<ColumnNumber> {
    let own = |oid: Oid| COPY.with_borrow(|copy| copy.get(&oid.to_u32()).cloned());
    // SAFETY: the table is open, and a lookup of what is gone gives null or an invalid number.
    let inherited = || unsafe {
        (*(*table.0).rd_rel).relispartition.then_some(())?;
        let mut ancestors = list::oids(sys::get_partition_ancestors(table.oid()));
        let (ancestor, columns) = ancestors.find_map(|oid| Some((oid, own(oid)?)))?;
        let names = columns.into_iter().map(|number| sys::get_attname(ancestor, number, true));
        Some(
            names
                .filter(|name| !name.is_null())
                .map(|name| sys::get_attnum(table.oid(), name))
                .collect(),
        )
    };
    let mut columns =
        has_any().then(|| own(table.oid()).or_else(inherited)).flatten().unwrap_or_default();
    columns.sort_unstable();
    columns.dedup();
    columns
}

/// Replaces a table's definition, and returns whether it had one. The user owns the table.
pub fn define(table: &Table, columns: &[ColumnNumber]) -> bool {
    // SAFETY: there is a transaction, and the slice has the length given.
    unsafe {
        let source = sys::brisk_definitions_table();
        assert_ne!(source, sys::InvalidOid, "the extension has its table");
        // Plans of the table are made again.
        sys::CacheInvalidateRelcache(table.0);
        sys::brisk_write_definition(source, table.oid(), columns.as_ptr(), columns.len() as i32)
    }
}

/// Opens a relation that a user has named, with the lock of a SELECT. `None` if it is gone.
pub fn open_named(oid: Oid) -> Option<Held<Table>> {
    // SAFETY: the lock is taken first, and lasts for the transaction.
    unsafe {
        sys::LockRelationOid(oid, sys::AccessShareLock as i32);
        (!sys::get_rel_name(oid).is_null()).then(|| Table::open_locked(oid))
    }
}

/// Opens a relation whose definition the user is about to change.
pub fn open_owned(oid: Oid, command: &std::ffi::CStr) -> Held<Table> {
    let table = open_named(oid).unwrap_or_else(|| {
        Error::new(Code::ERRCODE_UNDEFINED_TABLE, format!("no table has OID {}", oid.to_u32()))
            .hint("Name the table instead.")
            .raise()
    });
    // SAFETY: the relation is open.
    unsafe {
        sys::PreventCommandIfReadOnly(command.as_ptr());
        sys::brisk_require_owner(table.0);
    }
    table
}

impl Table {
    /// The table itself, or the partitions that hold its rows.
    pub fn leaves(&self) -> impl Iterator<Item = Held<Table>> + use<> {
        let lock = sys::AccessShareLock as i32;
        // SAFETY: the table is open, and the list is a new one of OIDs.
        let oids = unsafe {
            match self.is_partitioned() {
                true => {
                    list::oids(sys::find_all_inheritors(self.oid(), lock, std::ptr::null_mut()))
                        .collect()
                }
                false => BigVec::filled(self.oid(), 1),
            }
        };
        oids.into_iter().filter_map(open_named).filter(|table| !table.is_partitioned())
    }

    /// The number of the user's column whose name is this text.
    pub fn column_named(&self, name: Value) -> Option<ColumnNumber> {
        // SAFETY: the value is a text.
        let number = unsafe { sys::get_attnum(self.oid(), sys::text_to_cstring(name.pointer())) };
        (number > 0).then_some(number)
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
}

pub fn parse_table_column(call: &Call) -> Value<'_> {
    // SAFETY: the argument is a C string.
    Value::from_word(unsafe { sys::brisk_parse_table_column(call.argument(0).pointer()) })
}

pub fn print_table_column(call: &Call) -> Value<'_> {
    // SAFETY: any value will do.
    Value::from_pointer(unsafe { sys::brisk_print_table_column(call.argument(0).word()) })
}

/// The trigger for changes by other means than ours, such as a restore.
pub fn announce_change(_: &Call) -> Value<'_> {
    // SAFETY: a table that does not exist raises an error.
    unsafe { sys::CacheInvalidateRelcacheByRelid(sys::brisk_definitions_table()) };
    Value::from_word(0)
}
