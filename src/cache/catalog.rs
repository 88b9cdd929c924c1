//! Which columns of which tables are to be cached: the table `brisk.cached_columns`, and each backend's
//! copy of it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, CString};

use crate::pg::Oid;
use crate::pg::ffi::error::{Code, Error, printable};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::catalog::{INVALIDATIONS, announce_at_commit};
use crate::pg::relation::handle::Lock;
use crate::pg::relation::names;
use crate::pg::relation::table::{ColumnNumber, Table};
use crate::pg::relation::word_table::{WordRow, WordTable};

/// The type of that table's one column. It is a table's OID and a column's number, so it follows renames.
/// Its text is their names, so it survives a dump and a restore, which change both.
#[derive(Clone, Copy)]
pub struct TableColumn(pub u64);

impl TableColumn {
    fn new(table: Oid, column: ColumnNumber) -> Self {
        Self(u64::from(table.to_u32()) << 16 | u64::from(column as u16))
    }

    fn table(self) -> Oid {
        ((self.0 >> 16) as u32).into()
    }

    fn column(self) -> ColumnNumber {
        self.0 as ColumnNumber
    }

    /// A column that a partial restore lacks becomes a dead value, and not an error.
    pub fn parse(name: &CStr) -> Self {
        let parts = names::split(name);
        let Some((column, table)) = parts.split_last().filter(|(_, table)| !table.is_empty())
        else {
            let message = format!("invalid name of a table's column: \"{}\"", printable(name));
            Error::new(Code::ERRCODE_INVALID_TEXT_REPRESENTATION, message)
                .hint("Write it as schema.table.column.")
                .raise()
        };
        let of_table = |table| Self::new(table, names::find_column(table, column).unwrap_or(0));
        names::find_relation(table).map_or(Self(0), of_table)
    }

    pub fn print(self) -> CString {
        let Some(([schema, table], column)) =
            names::of_relation(self.table()).zip(self.column_name())
        else {
            return c"-.-".into();
        };
        let parts = [schema, table, column].map(|name| names::quoted(&name).into_bytes());
        CString::new(parts.join(&b'.')).expect("a name has no zero byte")
    }

    /// `None` if the value is dead.
    fn column_name(self) -> Option<CString> {
        names::of_column(self.table(), self.column())
    }
}

backend_local! {
    static COPY: BTreeMap<u32, Vec<ColumnNumber>> = BTreeMap::new();
}

thread_local! {
    /// While the copy is current: the table that it is of, if there is one.
    static SOURCE: Cell<Option<Option<Oid>>> = const { Cell::new(None) };
    static CHANGES: Cell<u64> = const { Cell::new(0) };
}

pub fn install() {
    INVALIDATIONS.subscribe(|changed| {
        if SOURCE.get().flatten().zip(changed).is_none_or(|(source, changed)| source == changed) {
            SOURCE.set(None);
            CHANGES.set(CHANGES.get() + 1);
        }
    });
}

fn definitions_table() -> Option<Oid> {
    names::find_member(c"pg_brisk", c"brisk", c"cached_columns")
}

#[cold]
fn reload() {
    let (changes, mut copy) = (CHANGES.get(), BTreeMap::<_, Vec<_>>::new());
    let add = |row: WordRow| {
        check_for_interrupts();
        let value = TableColumn(row.word);
        copy.entry(value.table().to_u32()).or_default().push(value.column());
    };
    let source = definitions_table();
    source.and_then(|oid| {
        WordTable::with(oid, Lock::Select, |definitions| definitions.for_each(add))
    });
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

/// The columns that are defined for a table, or else for its nearest ancestor that has a definition, ascending.
/// The table may have dropped some since.
pub fn columns_of(table: &Table) -> Option<Vec<ColumnNumber>> {
    let own = |oid: Oid| COPY.with_borrow(|copy| copy.get(&oid.to_u32()).cloned());
    let inherited = || {
        let (ancestor, columns) =
            table.ancestors().into_iter().find_map(|oid| Some((oid, own(oid)?)))?;
        let namesake =
            |number| names::find_column(table.oid(), &names::of_column(ancestor, number)?);
        Some(columns.into_iter().filter_map(namesake).collect())
    };
    let mut columns: Vec<_> = has_any().then(|| own(table.oid()).or_else(inherited))??;
    columns.sort_unstable();
    columns.dedup();
    Some(columns)
}

/// Deletes the dead rows, and visits the others.
fn clear_dead(definitions: &WordTable, mut visit: impl FnMut(WordRow)) {
    definitions.for_each(|row| match TableColumn(row.word).column_name() {
        Some(_) => visit(row),
        // Another transaction may have got to it first, which is as good.
        None => row.delete(false),
    });
}

/// The trigger that keeps a role from piling up the rows of tables that it has dropped.
pub fn clear_dead_definitions() {
    let clear = |definitions: WordTable| clear_dead(&definitions, |_| {});
    definitions_table().and_then(|oid| WordTable::with(oid, Lock::Insert, clear));
}

/// Replaces the definition of a table that the user owns, and returns whether it had one. This clears out
/// dead values too.
pub fn define(table: &Table, columns: &[ColumnNumber]) -> bool {
    let replace = |definitions: WordTable| {
        let mut had_any = false;
        definitions.claim(table.oid());
        clear_dead(&definitions, |row| {
            if TableColumn(row.word).table() == table.oid() {
                row.delete(true);
                had_any = true;
            }
        });
        columns
            .iter()
            .for_each(|&number| definitions.insert(TableColumn::new(table.oid(), number).0));
        definitions.publish();
        had_any
    };
    table.announce_change();
    let had_any = definitions_table().and_then(|oid| WordTable::with(oid, Lock::Insert, replace));
    had_any.expect("the extension has its table")
}

/// The trigger for changes by other means than ours, such as a restore.
pub fn announce_definitions() {
    definitions_table().into_iter().for_each(announce_at_commit);
}
