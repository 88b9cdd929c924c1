//! Finds the indexes of stock methods that a statement is about to use, so that our functions can be put in
//! front of core's.
//!
//! Those stay for as long as the index's entry in the relation cache does. So a table is looked at once, and
//! again only after it or one of its indexes has changed. An index that is missed is simply core's.

use std::collections::BTreeMap;

use crate::pg::Oid;
use crate::pg::exec::query::RunningQuery;
use crate::pg::exec::statement::Statement;
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::catalog::INVALIDATIONS;
use crate::pg::hooks::chain::{Chain, Next, Wrapper};
use crate::pg::hooks::executor::{ADMISSIONS, Admission, QUERIES};
use crate::pg::relation::handle::is_system;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::settings;

type Adopter = fn(&Index);

static METHODS: Chain<(StockMethod, Adopter)> = Chain::new();

backend_local! {
    /// The tables that have been looked at, and their adopted indexes, each with its table.
    static SEEN: BTreeMap<u32, u32> = BTreeMap::new();
}

pub fn install() {
    ADMISSIONS.subscribe(on_admission);
    QUERIES.subscribe(Wrapper { before: before_query, around: with_partitions });
    INVALIDATIONS.subscribe(forget);
}

pub fn subscribe(method: StockMethod, adopter: Adopter) {
    METHODS.push((method, adopter));
}

fn is_enabled() -> bool {
    settings::ENABLE_BTREE_INSERT.get()
        || settings::ENABLE_STOCK_GIN.get()
        || settings::ENABLE_STOCK_GIST.get()
}

fn adopter_for(index: &Index) -> Option<Adopter> {
    let method = index.stock_method().filter(|_| is_enabled() && !index.is_system())?;
    METHODS.iter().find(|known| known.0 == method).map(|known| known.1)
}

/// Adopts an open index, if it is of one of those methods.
pub fn index(index: &Index) {
    adopter_for(index).into_iter().for_each(|adopt| adopt(index));
}

/// The executor opens a target's indexes only when it has a row for them, and calls no hook then.
fn on_admission(admission: &Admission) {
    for table in admission.changed_tables().filter(|&table| is_enabled() && !is_system(table)) {
        if !SEEN.with_borrow(|seen| seen.contains_key(&table.to_u32())) {
            look_at(table);
        }
    }
}

/// Each relation is noted first, since taking a lock may bring news of a change to it.
#[cold]
fn look_at(table: Oid) {
    let note = |own: Oid| SEEN.with_borrow_mut(|seen| seen.insert(own.to_u32(), table.to_u32()));
    note(table);
    let has_seen_all = Table::try_each_index(table, |index| {
        if let Some(adopt) = adopter_for(index) {
            note(index.oid());
            adopt(index);
        }
    });
    if !has_seen_all {
        forget(Some(table));
    }
}

fn forget(relation: Option<Oid>) {
    SEEN.with_borrow_mut(|seen| match relation {
        None => seen.clear(),
        Some(relation) => drop(seen.remove(&relation.to_u32()).map(|table| seen.remove(&table))),
    });
}

#[inline]
fn before_query(query: &RunningQuery) -> bool {
    if !is_enabled() || !query.is_first_run() {
        return false;
    }
    query.for_each_scanned_index(index);
    query.routes_rows()
}

/// Which partitions get rows is known only afterwards. The next statement gains, which to an application
/// that inserts row by row is all that matters. A long statement's scope finds them sooner.
fn with_partitions(query: &RunningQuery, next: Next) {
    next.run();
    Statement::of_query(query, |statement| statement.for_new_indexes(index));
}
