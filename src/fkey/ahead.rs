//! Reads the parents of rows that are yet to be checked, while those come from the disk.
//!
//! The queue of triggers is private to core. But it follows the order in which the rows were stored, and they
//! mostly lie in the table in that order.

use std::time::Duration;

use super::key::{Key, Values};
use crate::btree::{Descent, Fetcher, Pace, Residency, consider_parent};
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::exec::triggers::KeyCheck;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::local::backend_local;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::blocks::BlockFile;
use crate::pg::storage::own_rows;
use crate::stats::Path;

/// So many rows are looked at in one go.
const ROWS: usize = 128;

backend_local! {
    /// This transaction's view of the disk. It is taken out while it is in use.
    static PACE: Option<Pace> = None;
}

fn with_pace<T>(work: impl FnOnce(&mut Pace) -> T) -> T {
    let mut pace = PACE.replace(None).unwrap_or_else(Pace::new);
    let result = work(&mut pace);
    PACE.set(Some(pace));
    result
}

pub fn forget() {
    PACE.set(None);
}

/// Runs a probe, and notes whether it had to wait for the disk.
#[inline]
pub fn timed<T>(probe: impl FnOnce() -> T) -> T {
    with_pace(|pace| {
        pace.start();
        let result = probe();
        pace.stop(Duration::ZERO);
        result
    })
}

/// Comes before a probe. A parent with partitions is left alone, since no partition may be locked early.
#[inline]
pub fn look(
    check: &KeyCheck,
    (key, order): (&Key, &[usize]),
    tree: (&Table, &Index),
    memory: Memory,
) {
    let (first, last) = key.foreseen.get();
    if PACE.with_borrow(|pace| pace.as_ref().is_some_and(Pace::is_hot))
        && !(first..=last).contains(&check.tid())
        && check.table().is_user_heap()
        && tree.0.is_heap()
        && let Some(descent) = Descent::of(tree.1)
    {
        consider_parent(tree);
        let keys = later_keys(check, (key, order), memory);
        with_pace(|pace| prefetch(pace, &descent, tree, &keys));
    }
}

/// The values of the rows that come next, in the order of the index's columns.
fn later_keys<'m>(
    check: &KeyCheck,
    (key, order): (&Key, &[usize]),
    memory: Memory<'m>,
) -> Vec<Values<'m>> {
    let (mut keys, mut last) = (Vec::new(), check.tid());
    for _ in 0..ROWS {
        let keep = |row: Row| {
            let value = |&pair: &usize| {
                let value = row.get(key.definition.pairs[pair].child as usize - 1)?;
                key.name_of(&[value]).map(|_| value.copy_to(memory))
            };
            keys.extend(order.iter().map(value).collect::<Option<Values>>());
        };
        let Some(next) = own_rows::next((check.table(), last), keep) else { break };
        last = next;
    }
    key.foreseen.set((check.tid(), last));
    keys
}

/// Asks for all their leaves, and then for the rows that those name.
fn prefetch(
    pace: &mut Pace,
    descent: &Descent,
    tree @ (table, index): (&Table, &Index),
    keys: &[Values],
) {
    let started = |has_started: bool| {
        has_started.then(|| Path::Prefetch.count(index)).map(|()| Fetcher::Backend)
    };
    // The row at hand counts towards the spell, so that one with no rows after it ends too.
    pace.prefetch(&mut Residency::default(), || None);
    let mut residency = Residency::default();
    for values in keys {
        pace.prefetch(&mut residency, || {
            started(BlockFile::of_index(index).prefetch(descent.leaf_for(tree, values)?))
        });
    }
    let mut residency = Residency::default();
    for values in keys {
        check_for_interrupts();
        pace.prefetch(&mut residency, || {
            started(
                BlockFile::of_table(table)
                    .prefetch(descent.rows_with(tree, values, None).first()?.block()),
            )
        });
    }
}
