//! When to have a whole file read into the kernel's cache.
//!
//! A disk gives a file in order ten or more times as fast as block by block. So a load that has had to read a good
//! part of an index, and whose reads are slow, is better off with the rest of it. That needs no key, so it serves
//! every index method, and statements too short to look ahead in.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::{may_delegate, worker};
use crate::pg::ffi::local::backend_local;
use crate::pg::process::session::{blocks_read, effective_cache_blocks, now};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::blocks::BlockFile;
use crate::stats;

/// The files are looked at once for so many reads, and a file needs so many of its own.
const READS_PER_LOOK: i64 = 64;
/// One part in so many of the file must have been read.
const READ_SHARE: i64 = 16;
/// A file may take one part in so many of `effective_cache_size`.
const CACHE_SHARE: i64 = 4;
/// A file is asked for at most once in this time.
const PAUSE_MICROSECONDS: i64 = 60_000_000;

thread_local! {
    static NEXT_LOOK: Cell<i64> = const { Cell::new(0) };
}

backend_local! {
    /// When each relation was asked for, by its OID.
    static ASKED: BTreeMap<u32, i64> = BTreeMap::new();
}

#[inline]
fn is_due() -> bool {
    let reads = blocks_read();
    reads >= NEXT_LOOK.get() && {
        NEXT_LOOK.set(reads + READS_PER_LOOK);
        may_delegate()
    }
}

/// For a table that takes rows while reads are slow. `finds_rows` says whether the load looks for old ones too.
#[inline]
pub fn consider_target(table: &Table, finds_rows: bool) {
    if is_due() {
        table.open_indexes().iter().for_each(|index| consider(BlockFile::of_index(index)));
        finds_rows.then(|| consider(BlockFile::of_table(table)));
    }
}

/// For a table whose rows are looked up by this index while reads are slow.
#[inline]
pub fn consider_parent((table, index): (&Table, &Index)) {
    if is_due() {
        consider(BlockFile::of_index(index));
        consider(BlockFile::of_table(table));
    }
}

#[cold]
fn consider(file: BlockFile) {
    let (relation, reads, now) = (file.relation().to_u32(), file.recent_reads(), now());
    let was_asked = ASKED.with_borrow_mut(|asked| {
        asked.retain(|_, time| now - *time < PAUSE_MICROSECONDS);
        asked.contains_key(&relation)
    });
    if reads >= READS_PER_LOOK
        && !was_asked
        && i64::from(file.blocks())
            <= (reads * READ_SHARE).min(effective_cache_blocks() / CACHE_SHARE)
        && file.address().is_some_and(|address| worker::read_whole(address, READS_PER_LOOK as u32))
    {
        ASKED.with_borrow_mut(|asked| asked.insert(relation, now));
        stats::FILES_PREFETCHED.add(1);
    }
}
