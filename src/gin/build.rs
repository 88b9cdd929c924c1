//! Sorted builds.
//!
//! Core's serial build needs no temporary file, so ours must not fail for want of one. Under
//! `temp_file_limit`, it sorts the whole table only if that is likely to fit, and gives up before it
//! would not. Otherwise it goes in stages, each of which fits in memory.

use std::cmp::Ordering;
use std::rc::Rc;

use brisk_keys::Bytes;
use brisk_sort::{Order, Record};

use super::gather::{Gathered, Lists, Regrouper};
use super::keys::Keys;
use super::merge::into_tree;
use super::packer::Packer;
use crate::build::{self, Phase, Recipe, Sink, Sorter, Totals};
use crate::pg::data::memory::{Scratch, in_temporary_context};
use crate::pg::gin::calls::{Gin, Loading};
use crate::pg::process::parallel::{Worker, export_worker};
use crate::pg::process::session::maintenance_work_mem;
use crate::pg::storage::source::{Built, Scanned, Source};
use crate::pg::storage::temp_file::TempFile;
use crate::stats;

/// The records of a table are seldom larger than this many times its own size.
const USUAL_GROWTH: u64 = 8;
/// Growing a larger hash table would keep a cancel waiting.
const MOST_LIST_BYTES: usize = 256 << 20;

export_worker!(brisk_gin_build_worker => work);

pub fn build(source: &Source) -> Built {
    let keys = Rc::new(Keys::new(Gin::new(source.index)));
    let whole = WholeSort::new(&keys);
    let may_fit =
        whole.room == u64::MAX || whole.room > USUAL_GROWTH * source.table.bytes_with_toast();
    let built = may_fit.then(|| whole.run(source)).flatten();
    let built = built.unwrap_or_else(|| build_in_stages(source, &keys));
    stats::GIN_BUILDS.add(1);
    built
}

fn work(worker: &Worker) {
    build::work(worker, &WholeSort::new(&Keys::new(Gin::new(worker.source.index))));
}

/// One sort of all keys, with workers and temporary files.
struct WholeSort<'a> {
    keys: &'a Keys<'a>,
    /// A process stops once its records have this many bytes.
    room: u64,
}

impl<'a> WholeSort<'a> {
    /// Half of the limit is for the gaps in the file. A process may pass the mark by one list.
    fn new(keys: &'a Keys<'a>) -> Self {
        let lists = list_bytes(maintenance_work_mem()) as u64;
        let room = TempFile::limit().map_or(u64::MAX, |limit| (limit / 2).saturating_sub(lists));
        Self { keys, room }
    }

    /// Writes nothing if any process may have stopped.
    fn run(&self, source: &Source) -> Option<Built> {
        let mut is_whole = false;
        let open = |totals: &Totals| {
            is_whole = totals.sorted.bytes < self.room;
            is_whole.then(|| Regrouper::new(self.keys, Packer::new(&self.keys.gin)))
        };
        let built = build::run(source, self, c"brisk_gin_build_worker", open);
        is_whole.then_some(built)
    }
}

fn list_bytes(memory: usize) -> usize {
    MOST_LIST_BYTES.min(memory / 2)
}

struct Space {
    lists: Lists,
    /// What the lists may take.
    memory: usize,
    /// The bytes of the records so far.
    written: u64,
}

impl Recipe for WholeSort<'_> {
    type Space = Space;

    fn space(&self, memory: &mut usize) -> Space {
        let lists = list_bytes(*memory);
        *memory -= lists;
        Space { lists: Lists::default(), memory: lists, written: 0 }
    }

    #[inline]
    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        Space { lists, memory, written }: &mut Space,
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        if *written < self.room {
            let keys = self.keys;
            scratch.run(|| keys.extract(row, |key| lists.add(keys, key, tid.item())));
            if lists.postings.footprint() >= *memory {
                *written += lists.drain_up_to(self.room - *written, keys, sorter);
            }
        }
    }

    fn finish(&self, mut space: Space, sorter: &mut Sorter) {
        space.lists.drain_up_to(self.room.saturating_sub(space.written), self.keys, sorter);
    }
}

impl Order for WholeSort<'_> {
    #[inline]
    fn write_key(&self, record: Record, limit: usize, key: &mut Bytes) {
        self.keys.write_key(record, limit, key);
    }

    #[inline]
    fn compare(&self, a: Record, b: Record) -> Ordering {
        self.keys.compare(a, b)
    }

    fn is_guess(&self) -> bool {
        self.keys.is_guess()
    }

    #[inline]
    fn learn(&self, records: usize) -> bool {
        self.keys.learn(records)
    }
}

impl Sink for Regrouper<'_, Packer<'_>> {
    fn push(&mut self, record: Record) {
        Regrouper::push(self, record);
    }

    fn finish(self, _records: u64) -> u64 {
        Regrouper::finish(self).finish()
    }
}

/// Packs the first stage into pages, and merges each later one into that tree.
fn build_in_stages(source: &Source, keys: &Rc<Keys>) -> Built {
    let (gin, memory) = (&keys.gin, build::memory(1));
    let (mut entries, mut is_packed, mut loading) = (0, false, None);
    let mut write = |gathered: Gathered| {
        entries += in_temporary_context(|| match std::mem::replace(&mut is_packed, true) {
            false => gathered.deliver(Packer::new(gin)).finish(),
            true => into_tree(gathered, Some(loading.get_or_insert_with(|| Loading::start(gin)))),
        });
        stats::GIN_BUILD_STAGES.add(1);
    };

    Phase::Scanning.enter();
    let new_stage = || Gathered::in_memory(Rc::clone(keys), memory);
    let (mut gathered, mut scratch) = (new_stage(), Scratch::new());
    let scanned = source.scan().run(source, |Scanned { row, tid, .. }| {
        scratch.run(|| keys.extract(row, |key| gathered.add(key, tid.item())));
        if gathered.bytes() >= memory || gathered.lists.bytes() >= MOST_LIST_BYTES {
            gathered.sort_lists();
            if gathered.bytes() >= memory / 4 * 3 {
                write(std::mem::replace(&mut gathered, new_stage()));
            }
        }
    });
    Totals { scanned, ..Totals::default() }.start_writing(source);
    write(gathered);
    loading.into_iter().for_each(|loading| loading.finish(gin));
    Built { rows: scanned.live_rows, entries: entries as f64 }
}
