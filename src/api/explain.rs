//! `brisk.explain()`: which work on a table's indexes and foreign keys would be ours, and why the rest would not.
//!
//! Each feature answers with the very tests that it makes when the work comes.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use brisk_memory::BigVec;
use serde::Serialize;

use crate::batch::{Obstacle, obstacle_in};
use crate::pg::Oid;
use crate::pg::data::memory::in_temporary_context;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::process::session;
use crate::pg::relation::index::Index;
use crate::pg::relation::named::{
    refuse_missing_table, require_storage, with_definition, with_table,
};
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::stats::{Path, Reason, Verdict};
use crate::{btree, fkey, gin, gist, hash};

static IS_PRELOADED: AtomicBool = AtomicBool::new(false);

/// Comes as the library is loaded.
pub fn note_loading() {
    IS_PRELOADED.store(!session::is_in_command(), Relaxed);
}

/// One row of the result. Objects go by their OIDs, since their names may have any encoding.
#[derive(Serialize)]
pub struct Finding {
    relation: u32,
    /// An index, or for a check a constraint.
    object: u32,
    path: &'static str,
    /// `None` if only the work itself can tell.
    ours: Option<bool>,
    reason: Option<&'static str>,
    detail: Option<&'static str>,
    hint: Option<&'static str>,
    /// What keeps entries from waiting.
    function: Option<u32>,
    has_trigger: bool,
}

pub fn explain(oid: Oid) -> BigVec<Finding> {
    let findings = with_table(oid, |table| {
        if !table.is_user_relation() && !table.is_partitioned() {
            Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("cannot explain relation {table}"))
                .hint("Name a table, a partitioned table or a materialized view, and no catalog.")
                .raise();
        }
        if !table.is_readable() {
            table.require_owner();
        }
        let obstacle = obstacle_in(table);
        let mut findings = BigVec::new();
        for leaf in table.leaves() {
            check_for_interrupts();
            in_temporary_context(|| of_leaf(&leaf, obstacle.as_ref(), &mut findings));
        }
        findings
    });
    let findings = findings.unwrap_or_else(|| refuse_missing_table(oid));
    if !IS_PRELOADED.load(Relaxed) {
        Error::new(Code::ERRCODE_SUCCESSFUL_COMPLETION, "pg_brisk is not preloaded")
            .detail("Indexes of the stock methods and foreign keys gain only in a connection that has loaded it, as this one now has.")
            .hint("Add pg_brisk to shared_preload_libraries or session_preload_libraries.")
            .notify();
    }
    findings
}

fn of_leaf(table: &Table, obstacle: Option<&Obstacle>, findings: &mut BigVec<Finding>) {
    let mut add = |object: Oid, path: Path, verdict: Verdict| {
        let reason = verdict.err();
        let obstacle = obstacle.filter(|_| reason == Some(Reason::OtherCode));
        findings.push(Finding {
            relation: table.oid().to_u32(),
            object: object.to_u32(),
            path: path.name(),
            ours: (reason != Some(Reason::Trial)).then_some(verdict.is_ok()),
            reason: reason.map(Reason::name),
            detail: reason.map(Reason::detail),
            hint: reason.and_then(Reason::hint),
            function: obstacle.and_then(|it| match it {
                Obstacle::Function(function) => Some(function.0.to_u32()),
                _ => None,
            }),
            has_trigger: matches!(obstacle, Some(Obstacle::Trigger)),
        });
    };
    let waiting = match obstacle {
        None => Ok(()),
        Some(Obstacle::TableKind) => Err(Reason::TableKind),
        Some(_) => Err(Reason::OtherCode),
    };
    for oid in table.index_oids() {
        with_definition(oid, |index| {
            require_storage(index);
            for path in [Path::Build, Path::Insert, Path::Batch, Path::Search] {
                add(oid, path, of_index(table, index, path, waiting));
            }
        });
    }
    for constraint in table.checked_keys() {
        if let Some(verdict) = fkey::explain(table, constraint) {
            add(constraint, Path::KeyCheck, verdict);
        }
    }
}

fn of_index(table: &Table, index: &Index, path: Path, waiting: Verdict) -> Verdict {
    // It may have no pages yet.
    Reason::NotValid.unless(index.is_valid() || path == Path::Build)?;
    match index.stock_method() {
        Some(StockMethod::Btree) => btree::explain(table, index, path, waiting),
        Some(StockMethod::Hash) => hash::explain(table, index, path),
        _ if gin::recognizes(index) => gin::explain(table, index, path, waiting),
        _ if gist::recognizes(index) => gist::explain(table, index, path),
        _ => Err(Reason::Method),
    }
}
