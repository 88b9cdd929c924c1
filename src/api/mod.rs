//! The SQL interface. `sql/` declares every object, so that an upgrade script can say the same.

use pgrx::iter::TableIterator;
use pgrx::{extension_sql_file, name, pg_extern};

use crate::pg::error::{Code, Error};
use crate::pg::fmgr::{Call, export};
use crate::pg::relation::{self, Access, Index, Table};
use crate::pg::session;
use crate::pg::statement::Reader;
use crate::pg::value::Value;
use crate::pg::{Oid, cache_catalog};
use crate::{batch, cache, gin, gist, stats};

extension_sql_file!("../../sql/schema.sql", name = "schema", bootstrap);
extension_sql_file!("../../sql/functions.sql", name = "functions");
extension_sql_file!("../../sql/opclasses.sql", name = "opclasses", requires = ["functions"]);
extension_sql_file!("../../sql/mirror.sql", name = "mirror", requires = ["opclasses"]);
extension_sql_file!("../../sql/cache.sql", name = "cache");
extension_sql_file!("../../sql/advise.sql", name = "advise");

export! {
    brisk_verify => verify,
    brisk_inspect => inspect,
    brisk_flush => flush,
    brisk_cache => |call| {
        let names = brisk_memory::BigVec::from_iter(call.argument(1).all_elements());
        Value::from_word(cache::cache(call.argument(0).oid(), &names))
    },
    brisk_uncache => |call| Value::from_word(cache::uncache(call.argument(0).oid()).into()),
    brisk_cache_status => |call| Value::from_json(cache::status(call.argument(0).oid())),
    brisk_table_column_in => cache_catalog::parse_table_column,
    brisk_table_column_out => cache_catalog::print_table_column,
    brisk_announce_definitions => cache_catalog::announce_change,
}

fn verify(call: &Call) -> Value<'_> {
    with_our_index(call.argument(0).oid(), Access::Read, |table, index| {
        match gin::recognizes(index) {
            true => gin::verify(table, index),
            false => gist::verify(table, index),
        }
    });
    Value::from_word(0)
}

fn inspect(call: &Call) -> Value<'_> {
    with_our_index(call.argument(0).oid(), Access::Read, |_, index| match gin::recognizes(index) {
        true => Value::from_json(gin::inspect(index)),
        false => Value::from_json(gist::inspect(index)),
    })
}

fn flush(call: &Call) -> Value<'_> {
    if session::is_standby() {
        Error::new(
            Code::ERRCODE_READ_ONLY_SQL_TRANSACTION,
            "cannot merge a pending list on a standby",
        )
        .hint("Run brisk.flush() on the primary.")
        .raise();
    }
    let pages =
        with_our_index(
            call.argument(0).oid(),
            Access::Write,
            |table, index| match gin::recognizes(index) {
                true => session::as_owner_of(table, || gin::flush(index)),
                false => 0,
            },
        );
    Value::from_word(pages.into())
}

#[pg_extern(sql = false)]
fn brisk_counters() -> TableIterator<'static, (name!(name, &'static str), name!(value, i64))> {
    TableIterator::new(stats::ALL.iter().map(|&(name, counter)| (name, counter.get() as i64)))
}

fn with_our_index<T>(oid: Oid, access: Access, work: impl FnOnce(&Table, &Index) -> T) -> T {
    batch::flush_for(Reader::ANY);
    relation::with_index(oid, access, |table, index| {
        if !gist::recognizes(index) && !gin::recognizes(index) {
            Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("{index} is not a pg_brisk index"))
                .detail(format!("Its access method is {}.", index.method_name()))
                .hint(
                    "Name a brisk_gist or brisk_gin index, or a gist index with one of our classes.",
                )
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
        work(table, index)
    })
}
