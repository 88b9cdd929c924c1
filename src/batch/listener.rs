//! Arms a scope for each statement that makes index entries.

use std::marker::PhantomData;
use std::rc::Rc;

use super::{INNERMOST, Scope, flush_for, with_scope};
use crate::pg::error::{Code, Error};
use crate::pg::guard::Failure;
use crate::pg::hooks::{self, Listener};
use crate::pg::input::Input;
use crate::pg::relation::Index;
use crate::pg::statement::{Reader, Statement};
use crate::{settings, stats};

/// A client that has to go and get its entries, since its indexes are not ours.
pub trait Feeder {
    /// Sees each index that a statement with many rows has opened.
    fn adopt(index: &Index);
    /// Runs now and then before such a statement takes a row. Returns whether it must run before
    /// the very next one too.
    fn before_row(scope: &Scope, input: &Input) -> bool;
}

pub fn install<F: Feeder>() {
    hooks::install::<Scopes<F>>();
}

const ROWS_PER_LOOK: u32 = 64;

struct Scopes<F>(PhantomData<F>);

/// Puts the outer scope back, also after an error.
struct Restore(Option<Rc<Scope>>);

impl Drop for Restore {
    fn drop(&mut self) {
        INNERMOST.set(self.0.take());
    }
}

impl<F: Feeder> Listener for Scopes<F> {
    #[inline]
    fn is_running() -> bool {
        INNERMOST.with_borrow(Option::is_some)
    }

    #[inline]
    fn wants(is_single_row: bool) -> bool {
        (!is_single_row || settings::EAGER.get())
            && (settings::ENABLE_BATCHING.get() || settings::ENABLE_PREFETCH.get())
    }

    fn run(statement: Statement, execute: impl FnOnce(&Statement) -> Result<(), Failure>) {
        stats::STATEMENTS_WATCHED.add(1);
        let scope = Rc::new(Scope::new(statement));
        let _outer = Restore(INNERMOST.replace(Some(Rc::clone(&scope))));
        match execute(&scope.statement) {
            Ok(()) => scope.finish(),
            Err(failure) => scope.failure.get().unwrap_or(failure).raise(),
        }
    }

    fn with_statement(work: impl FnOnce(&Statement)) {
        with_scope(|scope| work(&scope.statement));
    }

    #[inline(never)]
    fn before_row() -> u32 {
        let rows_until_next = |scope: &Scope| {
            let resting = scope.count_rows();
            if resting > 0 {
                return resting;
            }
            scope.warm_up(ROWS_PER_LOOK);
            if !scope.is_warm() {
                return ROWS_PER_LOOK;
            }
            scope.statement.for_new_indexes(F::adopt);
            // What the statement may do is judged once a row has taken the usual locks.
            if scope.is_eager && scope.warming_rows.replace(1) == 0 {
                return 1;
            }
            let is_watching =
                F::before_row(scope, scope.statement.input().expect("a plan has one"));
            if is_watching || scope.is_eager { 1 } else { ROWS_PER_LOOK }
        };
        with_scope(rows_until_next).expect("a statement has its scope")
    }

    /// Flushing here, and not only when the run returns, shows the work in EXPLAIN ANALYZE and in
    /// pg_stat_statements.
    fn after_last_row() {
        with_scope(Scope::finish);
    }

    fn after_opening() {
        Self::with_statement(|statement| statement.for_new_indexes(F::adopt));
    }

    fn before_nested(reader: Reader) {
        flush_for(reader);
    }

    /// The server itself never ends a transaction inside a statement.
    fn before_commit() {
        let is_unfinished = |scope: &Scope| {
            let clients = scope.clients.try_borrow();
            scope.failure.get().is_some()
                || !clients.is_ok_and(|clients| clients.iter().all(|client| client.is_empty()))
        };
        if with_scope(is_unfinished) == Some(true) {
            let message = "cannot commit while a statement has index entries to make";
            Error::new(Code::ERRCODE_INVALID_TRANSACTION_TERMINATION, message)
                .hint("Set brisk.enable_batching to off.")
                .raise();
        }
    }
}
