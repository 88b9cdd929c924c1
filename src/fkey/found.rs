//! The parents that have been found and locked since the transaction last wrote.
//!
//! No other transaction can take such a row away, or change its key. This one can, but only by a write, which ends
//! the lull. So does a change of subtransaction, whose abort gives up its locks.

use std::hash::BuildHasher;
use std::ops::Range;

use brisk_memory::{OutOfMemory, attempt};
use hashbrown::{DefaultHashBuilder, HashTable};

use crate::pg::ffi::local::backend_local;
use crate::pg::process::session::{Lull, work_mem};

/// About what a name takes in the table, which may be half empty.
const BYTES_PER_NAME: usize = 20;

backend_local! {
    static FOUND: Option<Found> = None;
}

struct Found {
    lull: Lull,
    /// Seeded at random, so that nobody can choose keys that collide.
    hasher: DefaultHashBuilder,
    places: HashTable<Range<u32>>,
    names: Vec<u8>,
}

#[inline]
fn name_at<'a>(names: &'a [u8], place: &Range<u32>) -> &'a [u8] {
    &names[place.start as usize..place.end as usize]
}

impl Found {
    fn is_full(&self) -> bool {
        // Each may double as it grows.
        2 * (self.names.len() + self.places.len() * BYTES_PER_NAME)
            >= work_mem().min(u32::MAX as usize)
    }

    fn add(&mut self, name: &[u8]) -> Result<(), OutOfMemory> {
        let Self { hasher, places, names, .. } = self;
        let start = names.len();
        attempt(2 * start, || names.try_reserve(name.len()))?;
        names.extend_from_slice(name);
        let hash = |place: &Range<u32>| hasher.hash_one(name_at(names, place));
        attempt(places.len() * BYTES_PER_NAME, || places.try_reserve(1, hash))?;
        places.insert_unique(hasher.hash_one(name), start as u32..names.len() as u32, hash);
        Ok(())
    }
}

#[inline]
pub fn has(lull: Lull, name: &[u8]) -> bool {
    FOUND.with_borrow(|found| {
        found.as_ref().filter(|found| found.lull == lull).is_some_and(|found| {
            let is_name = |place: &Range<u32>| name_at(&found.names, place) == name;
            found.places.find(found.hasher.hash_one(name), is_name).is_some()
        })
    })
}

/// Starts afresh when `work_mem` is used up, or the system refuses more.
pub fn add(lull: Lull, name: &[u8]) {
    FOUND.with_borrow_mut(|slot| {
        slot.take_if(|found| found.lull != lull || found.is_full());
        let found = slot.get_or_insert_with(|| {
            let (hasher, places, names) = Default::default();
            Found { lull, hasher, places, names }
        });
        if found.add(name).is_err() {
            *slot = None;
        }
    });
}

pub fn forget() {
    FOUND.set(None);
}
