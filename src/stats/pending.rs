//! What this transaction has counted for each index. Other connections learn of it when the transaction ends.
//!
//! A count goes to the slot that its index and event pick. Whatever held that slot moves to a map.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::shared::{self, Event};
use crate::pg::Oid;
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::transaction::{ENDINGS, Ending};

const SLOT_COUNT: usize = 64;

/// A key and its count. No key is zero, since no index has that OID.
static SLOTS: [[AtomicU64; 2]; SLOT_COUNT] = [const { [AtomicU64::new(0), AtomicU64::new(0)] }; _];
/// A bit for each slot that has a key.
static USED: AtomicU64 = AtomicU64::new(0);

backend_local! {
    static DISPLACED: BTreeMap<u64, u64> = BTreeMap::new();
}

pub fn install() {
    ENDINGS.subscribe(|ending| {
        if USED.load(Relaxed) != 0 {
            publish(ending);
        }
    });
}

#[inline]
pub fn add(index: Oid, event: Event, amount: u64) {
    let (index, code) = (index.to_u32(), shared::code_of(event));
    // The indexes of one table mostly have neighbouring OIDs.
    let number = (index as usize + 11 * usize::from(code)) % SLOT_COUNT;
    let (key, [held, count]) = (u64::from(index) << 16 | u64::from(code), &SLOTS[number]);
    if held.load(Relaxed) != key {
        claim(number, key);
    }
    count.store(count.load(Relaxed) + amount, Relaxed);
}

#[inline(never)]
fn claim(number: usize, key: u64) {
    let (old, count) = replace(number, key);
    USED.store(USED.load(Relaxed) | 1 << number, Relaxed);
    if old != 0 {
        DISPLACED.with_borrow_mut(|displaced| *displaced.entry(old).or_default() += count);
    }
}

/// A backend has one thread, so this need not be one atomic step.
fn replace(number: usize, key: u64) -> (u64, u64) {
    let [held, count] = &SLOTS[number];
    let old = (held.load(Relaxed), count.load(Relaxed));
    held.store(key, Relaxed);
    count.store(0, Relaxed);
    old
}

/// An abort is no time to map memory, so the counts may wait for a commit. They are lost if that is refused the memory.
fn publish(ending: Ending) {
    if ending == Ending::Abort && !shared::is_open() {
        return;
    }
    let (mut used, writer) = (USED.load(Relaxed), shared::Writer::new());
    USED.store(0, Relaxed);
    let in_slots = std::iter::from_fn(|| {
        let number = (used != 0).then(|| used.trailing_zeros() as usize)?;
        used &= used - 1;
        Some(replace(number, 0))
    });
    for (key, count) in in_slots.chain(DISPLACED.replace(BTreeMap::new())) {
        if let Some(writer) = &writer {
            writer.add((key >> 16) as u32, key as u16, count);
        }
    }
}
