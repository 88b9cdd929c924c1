//! The SQL interface. `sql/` declares every object, so that an upgrade script can say the same.

mod explain;

use std::ffi::CStr;

use brisk_memory::BigVec;
use pgrx::iter::TableIterator;
use pgrx::{extension_sql_file, name, pg_extern};

pub use self::explain::note_loading;
use crate::pg::data::value::Value;
use crate::pg::exec::insertion::Reader;
use crate::pg::ffi::call::export;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::process::session;
use crate::pg::process::user::as_owner_of;
use crate::pg::relation::handle::Lock;
use crate::pg::relation::index::Index;
use crate::pg::relation::named::{with_definition, with_index};
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::{BlockNumber, Oid};
use crate::stats::Reason;
use crate::{batch, cache, gin, gist, stats};

// `make install` joins these files in this order.
extension_sql_file!("../../sql/schema.sql", name = "schema", bootstrap);
extension_sql_file!("../../sql/functions.sql", name = "functions");
extension_sql_file!("../../sql/opclasses.sql", name = "opclasses", requires = ["functions"]);
extension_sql_file!("../../sql/mirror.sql", name = "mirror", requires = ["opclasses"]);
extension_sql_file!("../../sql/cache.sql", name = "cache");
extension_sql_file!("../../sql/advise.sql", name = "advise");
extension_sql_file!("../../sql/reports.sql", name = "reports");

export! {
    fn brisk_verify(_call, index: Oid) {
        with_our_index(index, Lock::Select, |table, index| match gin::recognizes(index) {
            true => gin::verify(table, index),
            false => gist::verify(table, index),
        });
        Value::Word(0)
    }

    fn brisk_inspect(call, index: Oid) {
        with_our_index(index, Lock::Select, |_, index| match gin::recognizes(index) {
            true => Value::from_json(call.memory(), gin::inspect(index)),
            false => Value::from_json(call.memory(), gist::inspect(index)),
        })
    }

    fn brisk_flush(_call, index: Oid) {
        Value::Word(flush(index).into())
    }

    fn brisk_gain(call, index: Oid) {
        let gain = with_definition(index, |index| match index.stock_method()? {
            StockMethod::Gin => gin::gain(index),
            StockMethod::Gist => gist::gain(index),
            _ => None,
        });
        Value::from_varlena(call.memory(), gain.flatten().unwrap_or_default().as_bytes())
    }

    fn brisk_findings(call, table: Oid) {
        Value::from_json(call.memory(), &explain::explain(table)[..])
    }

    fn brisk_stat_reset(_call) {
        stats::reset();
        Value::Word(0)
    }

    fn brisk_cache(call, table: Oid, names: Value<'a>) {
        Value::Word(cache::cache(table, &BigVec::from_iter(names.all_elements(call.memory()))))
    }

    fn brisk_uncache(_call, table: Oid) {
        Value::Word(cache::uncache(table).into())
    }

    fn brisk_cache_status(call, table: Oid) {
        Value::from_json(call.memory(), cache::status(table))
    }

    fn brisk_table_column_in(_call, name: &'a CStr) {
        Value::Word(cache::TableColumn::parse(name).0)
    }

    fn brisk_table_column_out(call, word: u64) {
        Value::from_c_string(call.memory(), &cache::TableColumn(word).print())
    }

    fn brisk_announce_definitions(_call) {
        cache::announce_definitions();
        Value::Word(0)
    }

    fn brisk_clear_dead_definitions(_call) {
        cache::clear_dead_definitions();
        Value::Word(0)
    }
}

fn flush(index: Oid) -> BlockNumber {
    if session::is_standby() {
        Error::new(
            Code::ERRCODE_READ_ONLY_SQL_TRANSACTION,
            "cannot merge a pending list on a standby",
        )
        .hint("Run brisk.flush() on the primary.")
        .raise();
    }
    with_our_index(index, Lock::Insert, |table, index| match gin::recognizes(index) {
        true => as_owner_of(table, || gin::flush(index)),
        false => 0,
    })
}

#[pg_extern(sql = false)]
fn brisk_counters() -> TableIterator<'static, (name!(name, &'static str), name!(value, i64))> {
    TableIterator::new(stats::ALL.iter().map(|&(name, counter)| (name, counter.get() as i64)))
}

#[pg_extern(sql = false)]
#[allow(clippy::type_complexity, reason = "pgrx reads the columns from the signature")]
fn brisk_tallies() -> TableIterator<
    'static,
    (
        name!(datid, Oid),
        name!(indexrelid, Oid),
        name!(path, &'static str),
        name!(reason, Option<&'static str>),
        name!(detail, Option<&'static str>),
        name!(hint, Option<&'static str>),
        name!(count, i64),
        name!(since, i64),
    ),
> {
    TableIterator::new(stats::tallies().map(|tally| {
        let (path, reason) = (tally.event.0.name(), tally.event.1.err());
        let (name, detail) = (reason.map(Reason::name), reason.map(Reason::detail));
        let hint = reason.and_then(Reason::hint);
        (tally.database, tally.index, path, name, detail, hint, tally.count as i64, tally.since)
    }))
}

fn with_our_index<T>(oid: Oid, lock: Lock, work: impl FnOnce(&Table, &Index) -> T) -> T {
    batch::flush_for(Reader::ANY);
    with_index(oid, lock, |table, index| {
        if !gist::recognizes(index) && !gin::recognizes(index) {
            let message = format!("{index} is not a GiST or GIN index");
            Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, message)
                .detail(format!("Its access method is {}.", index.method_name()))
                .hint("Name an index that uses gist, gin, brisk_gist or brisk_gin.")
                .raise();
        }
        if !index.is_valid() {
            Error::new(
                Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
                format!("index {index} is not valid"),
            )
            .detail("It is still being built, or its build failed.")
            .hint("Wait for the build, or use REINDEX.")
            .raise();
        }
        if gin::recognizes(index) {
            gin::require_current_format(index);
        }
        work(table, index)
    })
}
