//! Arms a scope for each statement that makes index entries.

use std::marker::PhantomData;

use super::scope::{self, with_scope};
use super::{Scope, eligible, flush_for};
use crate::pg::exec::input::{Input, RowListener};
use crate::pg::exec::insertion::Reader;
use crate::pg::exec::query::RunningQuery;
use crate::pg::exec::statement::Statement;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::hooks::chain::{Next, Wrapper};
use crate::pg::hooks::command::{COMMANDS, Command, Verb};
use crate::pg::hooks::executor::{ADMISSIONS, Admission, QUERIES};
use crate::pg::hooks::transaction::{ENDINGS, Ending, is_exiting};
use crate::pg::relation::index::Index;
use crate::{adopt, settings};

/// The most comparisons of partition bounds between two looks for the partitions that a COPY has opened.
const LONGEST_WAIT: u32 = 4096;

/// A client that has to go and get its entries, since its indexes are not ours.
pub trait Feeder {
    /// Sees each index that a statement with many rows has opened. Returns whether it takes its inserts.
    fn adopt(index: &Index) -> bool;
    /// Runs now and then before such a statement takes a row. Returns whether it must run before
    /// the very next one too.
    fn before_row(scope: &Scope, input: &Input) -> bool;
}

pub fn install<F: Feeder>() {
    QUERIES.subscribe(Wrapper { before: before_query, around: run_query::<F> });
    COMMANDS.subscribe(Wrapper { before: before_command, around: run_copy::<F> });
    ADMISSIONS.subscribe(learn_target::<F>);
    ENDINGS.subscribe(check_ending);
}

fn adopt_for<F: Feeder>(index: &Index) {
    F::adopt(index);
    adopt::index(index);
}

fn is_enabled() -> bool {
    settings::ENABLE_BATCHING.get() || settings::ENABLE_PREFETCH.get()
}

fn before_query(query: &RunningQuery) -> bool {
    with_scope(|_| flush_for(eligible::reader(query)));
    eligible::may_have_many_rows(query) && is_enabled()
}

fn run_query<F: Feeder>(query: &RunningQuery, next: Next) {
    Statement::of_query(query, |statement| {
        let input = statement.input().expect("a plan has one");
        scope::run(statement, F::adopt, || input.tapped::<Rows<F>, _>(|| next.attempt()));
    });
}

struct Rows<F>(PhantomData<F>);

impl<F: Feeder> RowListener for Rows<F> {
    #[inline(never)]
    fn before_row() -> u32 {
        let rows_until_next = with_scope(|scope| {
            let input = scope.statement.input().expect("a plan has one");
            scope.before_row(adopt_for::<F>, || F::before_row(scope, input))
        });
        rows_until_next.expect("a statement has its scope")
    }

    /// Flushing here, and not only when the run returns, shows the work in EXPLAIN ANALYZE and in
    /// pg_stat_statements.
    fn after_last_row() {
        with_scope(|scope| scope.finish());
    }
}

fn before_command(command: &Command) -> bool {
    flush_for(Reader::ANY);
    command.verb == Verb::CopyFrom && is_enabled()
}

fn run_copy<F: Feeder>(_: &Command, next: Next) {
    Statement::of_copy(|statement| scope::run(statement, F::adopt, || next.attempt()));
}

/// The first check of rights during a COPY is that for its own table.
fn learn_target<F: Feeder>(admission: &Admission) {
    with_scope(|scope| {
        if let Some(copy) = scope.statement.copy().filter(|copy| copy.target().is_none())
            && let Some(table) = admission.target()
        {
            copy.set_target(&table, look_for_partitions::<F>);
            scope.statement.for_new_indexes(adopt_for::<F>);
        }
    });
}

/// Returns after how many comparisons of partition bounds to look again.
fn look_for_partitions<F: Feeder>() -> u32 {
    let wait = with_scope(|scope| {
        scope.statement.for_new_indexes(adopt_for::<F>);
        scope.routing_wait.replace(LONGEST_WAIT.min(2 * scope.routing_wait.get()))
    });
    wait.unwrap_or(LONGEST_WAIT)
}

/// The server itself never ends a transaction inside a statement. But a FATAL error leaves its
/// statement's scope behind, and then drops the temporary tables.
fn check_ending(ending: Ending) {
    if ending != Ending::Abort && !is_exiting() && with_scope(|it| it.is_unfinished()) == Some(true)
    {
        let message = "cannot commit while a statement has index entries to make";
        Error::new(Code::ERRCODE_INVALID_TRANSACTION_TERMINATION, message)
            .hint("Set brisk.enable_batching to off.")
            .raise();
    }
}
