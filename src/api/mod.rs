//! The SQL interface. `sql/` declares every object, so that an upgrade script can say the same.

use pgrx::iter::TableIterator;
use pgrx::{extension_sql_file, name, pg_extern};

use crate::pg::Oid;
use crate::pg::error::{Code, Error};
use crate::pg::fmgr::{Call, export};
use crate::pg::relation::{self, Index, Table};
use crate::pg::value::Value;
use crate::{gist, stats};

extension_sql_file!("../../sql/functions.sql", name = "functions", bootstrap);
extension_sql_file!("../../sql/opclasses.sql", name = "opclasses");
extension_sql_file!("../../sql/mirror.sql", name = "mirror", requires = ["opclasses"]);

export! {
    brisk_verify => verify,
    brisk_inspect => inspect,
}

fn verify(call: &Call) -> Value<'_> {
    with_our_index(call.argument(0).oid(), gist::verify);
    Value::from_word(0)
}

fn inspect(call: &Call) -> Value<'_> {
    Value::from_json(with_our_index(call.argument(0).oid(), |_, index| gist::inspect(index)))
}

#[pg_extern(sql = false)]
fn brisk_counters() -> TableIterator<'static, (name!(name, &'static str), name!(value, i64))> {
    TableIterator::new(stats::ALL.iter().map(|&(name, counter)| (name, counter.get() as i64)))
}

fn with_our_index<T>(oid: Oid, work: impl FnOnce(&Table, &Index) -> T) -> T {
    relation::with_index(oid, |table, index| {
        if !gist::recognizes(index) {
            Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("{index} is not a pg_brisk index"))
                .detail(format!("Its access method is {}.", index.method_name()))
                .hint(
                    "Name a brisk_gist index, or a gist index with an operator class of pg_brisk.",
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
