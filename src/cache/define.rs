//! Which tables and columns can be cached, and the SQL functions that choose among them.

use std::ffi::CStr;

use serde::Serialize;

use super::chunks::{self, Chunks, Purpose, blocks_of, chunks_in};
use super::kind::Kind;
use super::{catalog, store};
use crate::pg::Oid;
use crate::pg::data::memory::in_temporary_context;
use crate::pg::data::value::Value;
use crate::pg::ffi::error::{Code, Error, printable};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::process::session;
use crate::pg::relation::named::{refuse_missing_table, with_table};
use crate::pg::relation::names;
use crate::pg::relation::table::{ColumnNumber, Persistence, Table};
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::table_blocks::BlockReader;

/// Packing a chunk holds all its columns unpacked, which this keeps to ten megabytes.
const MOST_COLUMNS: usize = 64;
/// A definition with no column names this one, `ctid`. The cache then knows only how many rows each block has.
const NO_COLUMN: ColumnNumber = -1;

fn obstacle(table: &Table) -> Option<Error> {
    let refuse = |what: &str| {
        Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("cannot cache {what} {table}"))
    };
    let no_log = "The cache detects changes through WAL positions, which such tables lack.";
    Some(match table.persistence() {
        Persistence::Temporary => {
            refuse("temporary table").detail(no_log).hint("Use an ordinary table.")
        }
        _ if table.is_partitioned() => return None,
        _ if !table.is_user_relation() || !table.is_heap() => refuse("relation")
            .detail("It is a catalog, or its rows are not stored in a heap of its own.")
            .hint("Name a table, a partitioned table or a materialized view."),
        Persistence::Unlogged => {
            refuse("unlogged table").detail(no_log).hint("Use ALTER TABLE ... SET LOGGED first.")
        }
        Persistence::Logged => return None,
    })
}

/// The table's defined columns, without those that it has since dropped or changed for the worse.
/// `None` if it is not cached.
pub fn usable_columns(table: &Table) -> Option<Vec<ColumnNumber>> {
    let mut columns = catalog::columns_of(table)?;
    let needs_none = columns.contains(&NO_COLUMN);
    (!table.is_partitioned() && obstacle(table).is_none()).then_some(())?;
    columns.retain(|&number| table.attribute(number).as_ref().and_then(Kind::of).is_some());
    columns.truncate(MOST_COLUMNS);
    (needs_none || !columns.is_empty()).then_some(columns)
}

fn find_column(table: &Table, name: Option<Value>) -> ColumnNumber {
    let Some(name) = name else {
        Error::new(Code::ERRCODE_NULL_VALUE_NOT_ALLOWED, "a column's name cannot be NULL")
            .hint("Leave it out of the array.")
            .raise()
    };
    let name = name.start_of_text();
    let Some(number) = names::find_column(table.oid(), &name).filter(|&number| number > 0) else {
        let name = printable(&name);
        Error::new(
            Code::ERRCODE_UNDEFINED_COLUMN,
            format!("table {table} has no column \"{name}\" to cache"),
        )
        .hint(
            "Write the name as it is stored: in its own case, and with no quotes. \
                   System columns cannot be cached.",
        )
        .raise()
    };
    let column = table.attribute(number).expect("the table has it");
    if Kind::of(&column).is_none() {
        let message = format!("cannot cache column \"{}\" of table {table}", column.name);
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message)
            .detail("The cache takes stored columns of fixed-width types, text, varchar, char and numeric.")
            .hint("Leave it out, or cache a stored generated column that has the part you need.")
            .raise();
    }
    number
}

/// Lends out a table whose definition the user is about to change.
fn with_owned<T>(oid: Oid, command: &CStr, change: impl FnOnce(&Table) -> T) -> T {
    let changed = with_table(oid, |table| {
        session::refuse_if_read_only(command);
        table.require_owner();
        change(table)
    });
    changed.unwrap_or_else(|| refuse_missing_table(oid))
}

/// Defines the table's cached columns, fills them, and returns how many blocks the cache then has.
pub fn cache(oid: Oid, names: &[Option<Value>]) -> u64 {
    with_owned(oid, c"brisk.cache()", |table| define_and_fill(table, names))
}

fn define_and_fill(table: &Table, names: &[Option<Value>]) -> u64 {
    if let Some(error) = obstacle(table) {
        error.raise();
    }
    if names.len() > MOST_COLUMNS {
        Error::new(
            Code::ERRCODE_INVALID_PARAMETER_VALUE,
            format!("cannot cache {} columns", names.len()),
        )
        .hint(format!("Name at most {MOST_COLUMNS} columns."))
        .raise();
    }
    let mut columns: Vec<_> = names.iter().map(|&name| find_column(table, name)).collect();
    columns.sort_unstable();
    columns.dedup();
    catalog::define(table, if columns.is_empty() { &[NO_COLUMN] } else { &columns });
    table
        .leaves()
        .map(|leaf| survey(&leaf, Purpose::Fill).map_or(0, |status| status.valid_blocks))
        .sum()
}

/// Returns whether the table had a definition.
pub fn uncache(oid: Oid) -> bool {
    with_owned(oid, c"brisk.uncache()", |table| {
        let had_definition = catalog::define(table, &[]);
        for leaf in table.leaves().filter(|leaf| leaf.is_heap() && usable_columns(leaf).is_none()) {
            chunks::forget(&leaf);
        }
        had_definition
    })
}

/// A row of the view `brisk.caches`.
#[derive(Default, Serialize)]
pub struct Status {
    columns: Vec<ColumnNumber>,
    bytes: usize,
    blocks: u32,
    valid_blocks: u64,
    hits: u64,
    misses: u64,
}

/// `None` if the table is not cached, or the user may read none of it.
pub fn status(oid: Oid) -> Option<Status> {
    with_table(oid, |table| table.is_readable().then(|| survey(table, Purpose::Look)))??
}

fn survey(table: &Table, purpose: Purpose) -> Option<Status> {
    let columns = usable_columns(table)?;
    let usage =
        store::read(|store| store.usage(store::name_of(table))).flatten().unwrap_or_default();
    let (blocks, hits, misses) = (table.blocks(), usage.hits, usage.misses);
    let mut status = Status { columns: columns.clone(), blocks, hits, misses, ..Status::default() };
    in_temporary_context(|| {
        let snapshot = Snapshot::take();
        let mut chunks = Chunks::new(BlockReader::new(table, &snapshot), columns, purpose);
        for number in chunks_in(blocks) {
            check_for_interrupts();
            let valid = chunks.open(number, blocks_of(number, blocks), &[], |_| true);
            status.valid_blocks += u64::from(valid.count_ones());
            status.bytes += chunks.footprint;
        }
        chunks.let_go();
    });
    Some(status)
}
