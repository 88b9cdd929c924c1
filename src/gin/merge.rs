//! Moves lists into the tree: those that a statement gathered, and the durable pending list.

use std::rc::Rc;

use brisk_postings::Item;

use super::gather::{Gathered, Receiver};
use super::keys::Keys;
use super::packer::whole_entry;
use super::pending_pages;
use crate::pg::BlockNumber;
use crate::pg::background::{self, export_job};
use crate::pg::buffer::Locked;
use crate::pg::gin::{Gin, Key};
use crate::pg::gin_merger::Merger;
use crate::pg::gin_page::{GinPage, Kind};
use crate::pg::memory::{Scratch, in_temporary_context};
use crate::pg::page::{PAGE_BYTES, PageImage};
use crate::pg::relation::{Index, Table};
use crate::pg::session::{maintenance_work_mem, nudge_wal_writer, pause_point};
use crate::pg::tuple::Tuple;
use crate::stats;

/// At this many times its limit, the list is not left to a worker alone.
const HARD_CAP: BlockNumber = 4;
/// An inserter at the cap then merges this many pages more than it added.
const SLICE: BlockNumber = 4;
/// While the list is over its limit, a worker is asked for each time it has grown this much.
const PAGES_PER_REQUEST: BlockNumber = 16;
const KEYS_PER_APPEND_ATTEMPT: usize = 64;
const KEYS_PER_NUDGE: usize = 1024;

export_job!(brisk_gin_merge_worker => |index| {
    if let Some(merger) = Merger::try_patiently(index) {
        merge(index, &merger, BlockNumber::MAX);
    }
});

pub fn into_tree(gathered: Gathered) {
    let keys = Rc::clone(&gathered.keys);
    gathered.deliver(TreeWriter {
        gin: &keys.gin,
        segment: vec![],
        keys: 0,
        is_at_end: false,
        is_in_key: false,
    });
}

struct TreeWriter<'a> {
    gin: &'a Gin,
    segment: Vec<u8>,
    keys: usize,
    /// Whether the last key came after all in the tree, as the rest then will.
    is_at_end: bool,
    is_in_key: bool,
}

impl Receiver for TreeWriter<'_> {
    fn receive(&mut self, key: Key, items: &[Item], is_last_part: bool) {
        pause_point();
        self.keys += 1;
        if self.keys.is_multiple_of(KEYS_PER_NUDGE) {
            nudge_wal_writer();
        }
        let is_whole = !std::mem::replace(&mut self.is_in_key, !is_last_part) && is_last_part;
        if is_whole
            && (self.is_at_end || self.keys.is_multiple_of(KEYS_PER_APPEND_ATTEMPT))
            && let Some(entry) = whole_entry(self.gin, key, items, &mut self.segment)
        {
            self.is_at_end = self.gin.append(key, Tuple(entry));
            if self.is_at_end {
                return;
            }
        }
        self.gin.add(key, items);
    }
}

/// Merges every row that is in the list now, and returns how many pages that freed.
pub fn merge_all(index: &Index) -> BlockNumber {
    merge(index, &Merger::wait_for(index), BlockNumber::MAX)
}

/// Merges `wanted` pages, or up to the end of the row after them. Pages leave the list only when
/// all their keys are in the tree, and adding an item twice does no harm, so this may stop anywhere.
fn merge(index: &Index, merger: &Merger, wanted: BlockNumber) -> BlockNumber {
    let ((mut block, sealed), mut merged) = (merger.seal(), 0);
    while merged < wanted.min(sealed) {
        let start = merged;
        in_temporary_context(|| {
            let keys = Rc::new(Keys::new(Gin::new(index)));
            let (mut gathered, mut scratch) =
                (Gathered::new(Rc::clone(&keys), usize::MAX), Scratch::new());
            while merged < sealed {
                pause_point();
                let image = PageImage::copy_of(Locked::read_gin(index, block).page());
                let page = GinPage(image.page());
                assert_eq!(page.kind(), Kind::List, "block {block} of index {index}");
                scratch.run(|| {
                    page.tuples()
                        .for_each(|tuple| gathered.add(keys.gin.key_of(tuple), tuple.tid().item()))
                });
                (block, merged) = (page.right().unwrap_or(BlockNumber::MAX), merged + 1);
                if page.ends_a_row()
                    && (merged >= wanted || gathered.lists.bytes() >= maintenance_work_mem())
                {
                    break;
                }
            }
            into_tree(gathered);
        });
        merger.shorten(merged - start);
    }
    stats::GIN_PAGES_MERGED.add(merged.into());
    merged
}

/// Sees to it that a list which has just grown from `before` to `after` pages stays bounded.
#[inline]
pub fn tend(table: &Table, gin: &Gin, (before, after): (BlockNumber, BlockNumber)) {
    if after == before {
        return;
    }
    let (index, limit) = (&gin.index, (gin.options().list_limit / PAGE_BYTES) as BlockNumber);
    if after <= limit {
        return;
    }
    if index.is_private() {
        merge_all(index);
        return;
    }
    // If another process is merging, the attempt itself slows this one down.
    if after > HARD_CAP * limit
        && let Some(merger) = Merger::try_patiently(index)
        && pending_pages(index) > HARD_CAP * limit
    {
        merge(index, &merger, after - before + SLICE);
    }
    // At the cap the length goes up and down, and may never cross another mark.
    let is_due = before <= limit
        || after > HARD_CAP * limit
        || before / PAGES_PER_REQUEST != after / PAGES_PER_REQUEST;
    if is_due && Merger::try_for(index).map(drop).is_some() {
        let has_started =
            background::start(c"brisk_gin_merge_worker", c"pg_brisk merger", table, index);
        stats::GIN_WORKERS_STARTED.add(has_started.into());
    }
}
