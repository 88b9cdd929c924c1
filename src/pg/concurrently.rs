//! Finds the moment at which CONCURRENTLY is about to build an index.
//!
//! It makes the index in one transaction, and builds it in a later one that calls no hook first. But
//! it locks the index right before, and the server reads its invalidation messages with each new
//! lock. So we keep one message of our own on its way, a *reminder*, until it arrives with that lock
//! held. It names no relation that matters, and other backends pass over it.

use std::cell::Cell;

use super::local::backend_local;
use super::{Oid, sys};

/// A transaction takes a dozen locks before that one, or some hundreds if it loads all the table's
/// indexes. The server reads messages for as long as they come in full batches, with no check for
/// interrupts, so we must not keep it fed. This is a quarter of its queue.
const MOST_REMINDERS: u32 = 1024;

backend_local! {
    static AWAITED: Vec<Oid> = Vec::new();
}

thread_local! {
    static IS_ON_ITS_WAY: Cell<bool> = const { Cell::new(false) };
    /// Since the last commit.
    static SENT: Cell<u32> = const { Cell::new(0) };
}

/// Each backend has its own. If a relation has this OID, its cache entry is merely loaded anew.
fn reminder() -> Oid {
    // SAFETY: it is set when the backend starts.
    (u32::MAX - unsafe { sys::MyProcPid } as u32).into()
}

fn remind() {
    if !IS_ON_ITS_WAY.get()
        && SENT.get() < MOST_REMINDERS
        && AWAITED.with_borrow(|it| !it.is_empty())
    {
        IS_ON_ITS_WAY.set(true);
        SENT.set(SENT.get() + 1);
        // SAFETY: such a message may be sent at any time, also while others are being read.
        unsafe { sys::brisk_announce_relation(reminder()) };
    }
}

pub(super) fn await_build(index: Oid) {
    AWAITED.with_borrow_mut(|awaited| awaited.push(index));
}

#[inline]
pub(super) fn before_commit() {
    SENT.set(0);
    remind();
}

pub(super) fn forget() {
    AWAITED.set(Vec::new());
}

/// A backend that has missed messages is told that all relations have changed.
#[inline]
pub(super) fn is_reminder(relation: Oid) -> bool {
    IS_ON_ITS_WAY.get() && (relation == reminder() || relation == sys::InvalidOid)
}

/// Takes the reminder, and returns the index whose build is next if that is locked by now.
pub(super) fn find_locked() -> Option<Oid> {
    // SAFETY: both only read the backend's own state.
    let is_locked = |&index: &Oid| unsafe {
        sys::IsTransactionState() && sys::brisk_is_locked(index, sys::RowExclusiveLock as i32)
    };
    IS_ON_ITS_WAY.set(false);
    let found = AWAITED.with_borrow_mut(|it| it.iter().position(is_locked).map(|at| it.remove(at)));
    if found.is_none() {
        remind();
    }
    found
}
