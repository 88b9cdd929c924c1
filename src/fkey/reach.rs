//! Puts our check in front of core's, in each executor state that may fire one. A state that is missed is core's.

use crate::luck::Luck;
use crate::pg::exec::executor::Executor;
use crate::pg::exec::query::{Operation, RunningQuery};
use crate::pg::exec::triggers::KeyChecks;
use crate::pg::hooks::chain::{Next, Wrapper};
use crate::pg::hooks::executor::QUERIES;
use crate::{settings, stats};

thread_local! {
    /// Core also queries for a parent that is deleted, and for each row that we leave to it.
    static SEARCH_LUCK: Luck = const { Luck::new() };
}

pub fn install<K: KeyChecks>() {
    QUERIES.subscribe(Wrapper { before: before_query::<K>, around: with_partitions::<K> });
}

#[inline]
fn before_query<K: KeyChecks>(query: &RunningQuery) -> bool {
    if query.operation() == Operation::Select && !query.has_modifying_cte() {
        if query.locks_rows() && query.is_for_foreign_key() {
            reach_private_states::<K>();
        }
        return false;
    }
    settings::ENABLE_FKEY_PROBE.get() && {
        query.executor().take_key_checks::<K>();
        query.routes_rows()
    }
}

fn with_partitions<K: KeyChecks>(query: &RunningQuery, next: Next) {
    next.run();
    query.executor().open_partitions_for_triggers();
    query.executor().take_key_checks::<K>();
}

/// COPY and deferred triggers show themselves only by the query for their first check of each table.
#[cold]
fn reach_private_states<K: KeyChecks>() {
    stats::FOREIGN_KEY_QUERIES.add(1);
    SEARCH_LUCK.with(|luck| {
        if settings::ENABLE_FKEY_PROBE.get() && luck.is_worth_trying() {
            let mut has_taken = false;
            Executor::for_each_private(|executor| has_taken |= executor.take_key_checks::<K>());
            luck.note(has_taken);
        }
    });
}
