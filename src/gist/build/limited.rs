//! A build whose sort might not fit in `temp_file_limit`. Core builds most GiST indexes by inserts,
//! with no file, so this one sorts as many rows as fit, packs them, and inserts the rest.

use brisk_sort::{Merge, Tally, records};

use crate::build::{Phase, Recipe, Server, Sink, Sorter, Totals};
use crate::gist::insert::Inserter;
use crate::pg::data::memory::Scratch;
use crate::pg::hooks::method::Inserter as _;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::source::{Built, Source};
use crate::pg::storage::temp_file::TempFile;

/// The entries take at most this many times their table's size, unless an expression makes them, or
/// the default of a column that its rows are older than.
const GROWTH: u64 = 4;
const EXPRESSION_GROWTH: u64 = 64;
/// The share of the limit that entries may take. The rest is for the file's part-filled blocks.
const FILE_SHARE: f64 = 0.7;
/// The share of a sort's memory that it works in, if it has no file.
const ARENA_SHARE: usize = 8;

/// The limit, if the build may come up against it.
pub fn limit_for(table: &Table, index: &Index) -> Option<u64> {
    let is_stored = index.is_plain() && !table.has_missing_values();
    let growth = if is_stored { GROWTH } else { EXPRESSION_GROWTH };
    TempFile::limit().filter(|&limit| limit < growth * table.bytes_with_toast())
}

/// The recipe makes one record of each row.
pub fn run<S: Sink>(
    source: &Source,
    recipe: &impl Recipe,
    limit: u64,
    open: impl Fn(&Totals) -> S,
) -> Built {
    Phase::Scanning.enter();
    let mut memory = crate::build::memory(1);
    let (mut space, mut scratch) = (recipe.space(&mut memory), Scratch::new());
    let (file_bytes, arena_bytes) = ((limit as f64 * FILE_SHARE) as usize, memory / ARENA_SHARE);
    let (sorter, room) = match file_bytes > memory {
        true => (Sorter::new(memory, Server), file_bytes),
        false => (Sorter::in_memory(arena_bytes, Server), memory - 2 * arena_bytes),
    };
    let pack = |sorter: Sorter| -> Tally {
        Phase::Sorting.enter();
        let (streams, sorted) = sorter.finish(recipe);
        Phase::Writing.enter();
        let mut sink = open(&Totals { sorted, ..Totals::default() });
        Merge::new(streams, recipe, Server)
            .for_each_block(|block| records(block).for_each(|record| sink.push(record)));
        sink.finish(sorted.records);
        sorted
    };

    let (mut sorter, mut packed) = (Some(sorter), Tally::default());
    let (mut inserter, mut inserted) = (Inserter::new(source.index), 0);
    let scanned = source.scan().run(source, |scanned| {
        let Some(open) = &mut sorter else {
            inserted += 1;
            return inserter.add(source.table, scanned.row, scanned.tid);
        };
        recipe.encode(scanned, &mut space, &mut scratch, open);
        if let Some(full) = sorter.take_if(|sorter| sorter.pushed_bytes() >= room) {
            packed = pack(full);
            Phase::Scanning.enter();
        }
    });
    let totals = Totals { scanned, sorted: sorter.map_or(packed, pack), given_up: 0 };
    totals.start_writing(source);
    totals.built(totals.sorted.records, totals.sorted.records + inserted)
}
