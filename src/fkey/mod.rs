//! Checks of foreign keys without a query: a probe of the parent's index, and a lock on its row.
//!
//! This path only ever says yes. Every failure and every doubt goes to core's trigger, which then raises its
//! error or waits as it always does. `docs/internals-foreign-keys.md` gives the reasons for each rule.

mod ahead;
mod found;
mod key;
mod reach;

use self::key::Key;
use crate::btree::Descent;
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::data::value::Value;
use crate::pg::exec::insertion::Reader;
use crate::pg::exec::triggers::{KeyCheck, KeyChecks};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::hooks::transaction::ENDINGS;
use crate::pg::process::session::{Lull, is_read_only};
use crate::pg::relation::index::Index;
use crate::pg::relation::named::{with_definition, with_table};
use crate::pg::relation::table::Table;
use crate::pg::storage::row_lock::{Locking, lock_key};
use crate::pg::storage::snapshot::Snapshot;
use crate::stats::{Path, Reason, Verdict};
use crate::{batch, settings, stats};

struct Probes;

pub fn install() {
    key::install();
    reach::install::<Probes>();
    ENDINGS.subscribe(|_| {
        found::forget();
        ahead::forget();
    });
}

impl KeyChecks for Probes {
    fn passes(check: &KeyCheck) -> bool {
        // The loop that fires triggers leaves this to them.
        check_for_interrupts();
        let passes = || Memory::current(|memory| passes(check, memory));
        settings::ENABLE_FKEY_PROBE.get() && !is_read_only() && passes().is_some()
    }
}

/// For a row with a NULL, core needs no query either.
#[inline]
fn passes(check: &KeyCheck, memory: Memory) -> Option<()> {
    let key = Key::of(check.constraint())?;
    let verdict = match key.luck.is_worth_trying() {
        true => probe(check, &key, &check.values(key.columns())?, memory),
        false => Err(key.obstacle().unwrap_or(Reason::Resting)),
    };
    if !check.table().is_temporary() {
        Path::KeyCheck.count_for(key.definition.index, verdict);
    }
    verdict.ok()
}

#[inline]
fn probe(check: &KeyCheck, key: &Key, values: &[Value], memory: Memory) -> Verdict {
    // The parent may be a row of the COPY that has made this one.
    batch::flush_for(Reader::ANY);
    let (lull, name) = (Lull::enter(), key.name_of(values).ok_or(Reason::LongValue)?);
    if key.is_understood() && found::has(lull, &name) {
        stats::FOREIGN_KEYS_REMEMBERED.add(1);
        return Ok(());
    }
    if !check.is_live() {
        return Ok(());
    }

    // Taking the lock may bring news of the key.
    let parent = Table::open_to_share_rows(key.definition.parent, memory).ok_or(Reason::Parent)?;
    let key = Key::of(check.constraint()).ok_or(Reason::Parent)?;
    let verdict = key.plan(lull, check.table(), &parent).and_then(|(index, order)| {
        ahead::look(check, (&key, order), (&parent, &index), memory);
        let values = order.iter().map(|&pair| values[pair]).collect::<key::Values>();
        ahead::timed(|| lock(&key, (&parent, &index), &values, memory)).ok_or(Reason::Parent)
    });
    key.luck.note(verdict.is_ok());
    verdict?;
    stats::FOREIGN_KEYS_PROBED.add(1);
    found::add(lull, &name);
    Ok(())
}

/// Whether a probe would check this key of the table. `None` if it is gone.
pub fn explain(child: &Table, constraint: Oid) -> Option<Verdict> {
    let definition = &Key::of(constraint)?.definition;
    let verdict = with_table(definition.parent, |parent| {
        with_definition(definition.index, |index| {
            let key = Key::of(constraint)?;
            Some(key.judge(child, parent, index))
        })
    })???;
    Some(Reason::KeyProbeOff.unless(settings::ENABLE_FKEY_PROBE.get()).and(verdict))
}

/// Finds the row with these values of the index's columns, and locks it. A wrong choice of partition only finds nothing.
fn lock(
    key: &Key,
    tree @ (table, index): (&Table, &Index),
    values: &[Value],
    memory: Memory,
) -> Option<()> {
    if table.is_partitioned() {
        let value_of = |column| Some(values[index.position_of(column)?]);
        let partition = Table::open_to_share_rows(table.partition_for(value_of)?, memory)?;
        let part = partition.open_index_to_share_rows(key.part_of(index, &partition))?;
        return lock(key, (&partition, &part), values, memory);
    }
    let snapshot = Snapshot::take();
    (table.is_heap() && index.is_valid() && snapshot.can_use(index)).then_some(())?;
    let rows = Descent::of(index)?.rows_with(tree, values, Some(&snapshot));
    let mut lockings = rows.into_iter().map(|row| lock_key(tree, row, &snapshot));
    (lockings.find(|&it| it != Locking::Invisible)? == Locking::Locked).then_some(())
}
