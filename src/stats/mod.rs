//! What has been done, and what has been left to PostgreSQL and why: for this connection, and for the server.

mod counters;
mod pending;
mod plans;
mod reasons;
mod shared;

pub use self::counters::*;
pub use self::reasons::{Path, Reason, Verdict};
pub use self::shared::{reset, tallies};
use crate::pg::Oid;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::relation::index::Index;

pub fn install() {
    counters::log_at_exit();
    pending::install();
    plans::install();
}

/// None of these can fail or wait, so a page may be locked meanwhile.
impl Path {
    /// Counts one piece of work that was ours.
    #[inline]
    pub fn count(self, index: &Index) {
        self.add(index, Ok(()), 1);
    }

    /// Temporary indexes are left out, since they come and go and would crowd out the others.
    #[inline]
    pub fn add(self, index: &Index, verdict: Verdict, amount: u64) {
        if !index.is_temporary() {
            pending::add(index.oid(), (self, verdict), amount);
        }
    }

    /// For an index that need not be open.
    #[inline]
    pub fn count_for(self, index: Oid, verdict: Verdict) {
        pending::add(index, (self, verdict), 1);
    }

    /// Counts a piece of work that is left to PostgreSQL, if that is the outcome.
    #[inline]
    pub fn unless_left<T>(self, index: &Index, outcome: Result<T, Reason>) -> Option<T> {
        outcome.map_err(|reason| self.add(index, Err(reason), 1)).ok()
    }
}

/// Counts a build, and says at DEBUG1 why one is left to PostgreSQL.
pub fn note_build<T>(index: &Index, outcome: Result<T, Reason>) -> Option<T> {
    match outcome {
        Ok(_) => Path::Build.count(index),
        Err(reason) => {
            // Nobody has asked for a TOAST table's index, or can do anything about it.
            if reason != Reason::SystemTable {
                Path::Build.add(index, Err(reason), 1);
            }
            let message = format!("pg_brisk leaves the build of index {index} to PostgreSQL");
            let note = Error::new(Code::ERRCODE_SUCCESSFUL_COMPLETION, message);
            reason.hint().into_iter().fold(note.detail(reason.detail()), Error::hint).debug();
        }
    }
    outcome.ok()
}
