//! A worker that merges a list gives way to a command that needs its table, index or database to itself.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::pg::process::background;

/// Well within the `lock_timeout` that a migration sets.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// In a worker, exits if such a command is waiting. Elsewhere it does nothing.
#[inline]
pub fn leave_if_in_the_way() {
    thread_local!(static LAST_LOOK: Cell<Option<Instant>> = const { Cell::new(None) });
    if background::has_table_job() && LAST_LOOK.get().is_none_or(|at| at.elapsed() > LOOK_INTERVAL)
    {
        LAST_LOOK.set(Some(Instant::now()));
        background::leave_if_awaited();
    }
}
