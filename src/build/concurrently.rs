//! Finds the moment at which CONCURRENTLY is about to build an index.
//!
//! It makes the index in one transaction, and builds it in a later one that calls no hook first. But
//! it locks the index right before, and the server reads its invalidation messages with each new
//! lock. So we keep one message of our own on its way, a *reminder*, until it arrives with that lock
//! held. It names no relation that matters, and other backends pass over it.

use std::cell::Cell;

use crate::pg::Oid;
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::catalog::announce;
use crate::pg::hooks::chain::Wrapper;
use crate::pg::hooks::command::{COMMANDS, Verb};
use crate::pg::hooks::transaction::{ENDINGS, Ending};
use crate::pg::process::session;
use crate::pg::relation::handle::Lock;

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
    (u32::MAX - session::pid()).into()
}

fn remind() {
    if !IS_ON_ITS_WAY.get()
        && SENT.get() < MOST_REMINDERS
        && AWAITED.with_borrow(|it| !it.is_empty())
    {
        IS_ON_ITS_WAY.set(true);
        SENT.set(SENT.get() + 1);
        announce(reminder());
    }
}

pub fn install() {
    ENDINGS.subscribe(|ending| match ending {
        Ending::BeforeCommit => {
            SENT.set(0);
            remind();
        }
        Ending::BeforePrepare | Ending::BeforeWorkerEnd => {}
        Ending::Abort => AWAITED.set(Vec::new()),
    });
    COMMANDS.subscribe(Wrapper {
        before: |command| {
            command.is_top_level
                && matches!(
                    command.verb,
                    Verb::CreateIndex | Verb::ReindexIndex | Verb::ReindexTables
                )
        },
        // A build that never reached us has left its index in the list.
        around: |_, next| {
            next.run();
            AWAITED.set(Vec::new());
        },
    });
}

pub fn await_build(index: Oid) {
    AWAITED.with_borrow_mut(|awaited| awaited.push(index));
}

/// Takes an invalidation. If that is the reminder, returns the index whose build is next, if it is locked.
#[inline]
pub fn locked_by_now(invalidated: Option<Oid>) -> Option<Oid> {
    (IS_ON_ITS_WAY.get() && invalidated.is_none_or(|relation| relation == reminder()))
        .then_some(())?;
    IS_ON_ITS_WAY.set(false);
    let is_locked = |&index: &Oid| Lock::Insert.is_held_on(index);
    let found = AWAITED.with_borrow_mut(|it| it.iter().position(is_locked).map(|at| it.remove(at)));
    if found.is_none() {
        remind();
    }
    found
}
