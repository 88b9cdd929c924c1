//! Moves lists into the tree: those that a statement gathered, and the durable pending list.

use std::rc::Rc;

use brisk_postings::Item;

use super::courtesy::leave_if_in_the_way;
use super::gather::{Gathered, Receiver};
use super::headroom::Headroom;
use super::keys::Keys;
use super::packer::whole_entry;
use crate::pg::BlockNumber;
use crate::pg::data::memory::{Memory, Scratch, in_temporary_context};
use crate::pg::ffi::interrupts::pause_point;
use crate::pg::gin::calls::{Gin, Loading};
use crate::pg::gin::key::Key;
use crate::pg::gin::merger::Merger;
use crate::pg::gin::page::{GinPage, Kind};
use crate::pg::process::session::{nudge_wal_writer, vacuum_work_mem};
use crate::pg::relation::index::Index;
use crate::pg::storage::buffer::Locked;
use crate::pg::storage::page::{PAGE_BYTES, PageImage};
use crate::stats;

const KEYS_PER_APPEND_ATTEMPT: usize = 64;
/// How full an append leaves the page that it splits. Core would leave it half empty.
const APPEND_FILL: usize = PAGE_BYTES * 90 / 100;
const KEYS_PER_NUDGE: usize = 1024;

/// Returns how many items there were.
pub fn into_tree(gathered: Gathered, loading: Option<&mut Loading>) -> u64 {
    let keys = Rc::clone(&gathered.keys);
    let writer = TreeWriter {
        gin: &keys.gin,
        loading,
        segment: vec![],
        keys: 0,
        items: 0,
        is_at_end: false,
        is_in_key: false,
    };
    gathered.deliver(writer).items
}

fn pause() {
    pause_point();
    leave_if_in_the_way();
}

struct TreeWriter<'a> {
    gin: &'a Gin<'a>,
    loading: Option<&'a mut Loading>,
    segment: Vec<u8>,
    keys: usize,
    items: u64,
    /// Whether the last key came after all in the tree, as the rest then will.
    is_at_end: bool,
    is_in_key: bool,
}

impl TreeWriter<'_> {
    /// Returns whether the key came after all in the tree. `None` if its items do not fit in one entry.
    fn append(&mut self, key: Key, items: &[Item]) -> Option<bool> {
        Memory::current(|memory| {
            let entry = whole_entry(self.gin, (key, items), &mut self.segment, memory)?;
            Some(self.gin.append(entry, APPEND_FILL, self.loading.as_deref_mut()))
        })
    }
}

impl Receiver for TreeWriter<'_> {
    fn receive(&mut self, key: Key, items: &[Item], is_last_part: bool) {
        pause();
        self.keys += 1;
        self.items += items.len() as u64;
        if self.keys.is_multiple_of(KEYS_PER_NUDGE) {
            nudge_wal_writer();
        }
        let is_whole = !std::mem::replace(&mut self.is_in_key, !is_last_part) && is_last_part;
        if is_whole
            && (self.is_at_end || self.keys.is_multiple_of(KEYS_PER_APPEND_ATTEMPT))
            && let Some(is_appended) = self.append(key, items)
        {
            self.is_at_end = is_appended;
            if is_appended {
                return;
            }
        }
        self.gin.add(key, items, self.loading.as_deref_mut());
    }
}

/// Merges every row that is in the list now, and returns how many pages that freed.
pub fn merge_all(index: &Index) -> BlockNumber {
    merge(index, &Merger::wait_for(index), vacuum_work_mem())
}

/// Does so in portions that fit in `memory`. Pages leave the list only when all their keys are in
/// the tree, and adding an item twice does no harm, so this may stop anywhere.
pub fn merge(index: &Index, merger: &Merger, memory: usize) -> BlockNumber {
    let ((mut block, sealed), mut merged) = (merger.seal(), 0);
    while merged < sealed {
        let start = merged;
        in_temporary_context(|| {
            let keys = Rc::new(Keys::new(Gin::new(index)));
            let mut gathered = Gathered::in_memory(Rc::clone(&keys), memory);
            let (mut scratch, mut headroom) = (Scratch::new(), Headroom::default());
            while merged < sealed {
                pause();
                let image = PageImage::copy_of(Locked::share(index, block).page());
                let page = GinPage(image.page());
                assert_eq!(page.kind(), Kind::List, "block {block} of index {index}");
                scratch.run(|| {
                    page.tuples()
                        .for_each(|tuple| gathered.add(keys.gin.key_of(tuple), tuple.tid().item()))
                });
                (block, merged) = (page.right().unwrap_or(BlockNumber::MAX), merged + 1);
                if page.ends_a_row()
                    && (gathered.bytes() >= memory
                        || !headroom.allows(gathered.lists.postings.footprint()))
                {
                    break;
                }
            }
            into_tree(gathered, None);
        });
        merger.shorten(merged - start);
        stats::GIN_PAGES_MERGED.add((merged - start).into());
    }
    merged
}
