//! A table's chunks in the shared store: which of their blocks can be trusted, and refilling the rest.

use std::hash::{DefaultHasher, Hash, Hasher};

use brisk_columns::store::{Eviction, Key, Usage};
use brisk_columns::{Blob, Blocks, Builder, CHUNK_BLOCKS, Chunk, Header, Shape, each_block};
use brisk_memory::BigVec;

use super::kind::{Kind, LONGEST_VALUE};
use super::store;
use crate::pg::BlockNumber;
use crate::pg::data::value::Value;
use crate::pg::relation::table::{ColumnNumber, Table};
use crate::pg::storage::page::Lsn;
use crate::pg::storage::table_blocks::{BlockColumn, BlockReader, MAP_BLOCKS};
use crate::{settings, stats};

/// How many of the store's pages a scan looks at to make room for a chunk. That takes a few
/// hundredths of the time that reading the chunk's blocks does.
const SCAN_EFFORT: usize = 256;

const _: () = assert!(CHUNK_BLOCKS == MAP_BLOCKS as usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// It may take room from tables that nobody has used since this one's last scan. So a table
    /// earns its place by being scanned twice, and two that do not fit together do not churn.
    Scan,
    /// A parallel worker's part in a scan.
    Help,
    /// It may take room from any other table.
    Fill,
    /// It changes nothing.
    Look,
}

/// The blocks of a chunk that the table has.
pub fn blocks_of(chunk: u32, table_blocks: BlockNumber) -> Blocks {
    let count =
        (table_blocks as usize).saturating_sub(chunk as usize * CHUNK_BLOCKS).min(CHUNK_BLOCKS);
    ((1_u64 << count) - 1) as Blocks
}

pub fn chunks_in(table_blocks: BlockNumber) -> std::ops::Range<u32> {
    0..table_blocks.div_ceil(CHUNK_BLOCKS as u32)
}

/// Takes all that the store has of a table out of it.
pub fn forget(table: &Table) {
    let name = store::name_of(table);
    for chunk in chunks_in(table.blocks()) {
        store::write(|store| store.remove(Key { table: name, chunk }));
    }
    store::write(|store| store.forget_usage(name));
}

pub struct Chunks<'a> {
    pub reader: BlockReader<'a>,
    /// The one at hand. It has vectors unless it `is_excluded`.
    pub chunk: Chunk,
    pub is_excluded: bool,
    /// The memory that it takes in the store.
    pub footprint: usize,
    columns: Vec<ColumnNumber>,
    kinds: Vec<Kind>,
    name: [u32; 2],
    layout: u64,
    purpose: Purpose,
    /// `None` if the cache is not to be used.
    eviction: Option<Eviction>,
    /// What the last chunk took, which the next is likely to.
    expected_bytes: usize,
    /// How many all-visible blocks have been seen, and how many of them the store could not keep.
    seen: u64,
    refused: u64,
}

impl<'a> Chunks<'a> {
    /// The columns can be cached.
    pub fn new(reader: BlockReader<'a>, columns: Vec<ColumnNumber>, purpose: Purpose) -> Self {
        // A file that this transaction made may be filled without WAL, and with frozen rows.
        let is_usable = !reader.has_side_effects() && !reader.table.is_private();
        let (table, name) = (reader.table, store::name_of(reader.table));
        let kind = |&number: &_| table.attribute(number).as_ref().and_then(Kind::of);
        Self {
            kinds: columns
                .iter()
                .map(kind)
                .collect::<Option<_>>()
                .expect("the columns can be cached"),
            layout: layout_of(table, &columns),
            eviction: is_usable.then(|| announce(name, purpose)).flatten(),
            reader,
            chunk: Chunk::default(),
            is_excluded: false,
            footprint: 0,
            columns,
            name,
            purpose,
            expected_bytes: size_of::<Header>(),
            seen: 0,
            refused: 0,
        }
    }

    /// Frees what it can get again.
    pub fn let_go(&mut self) {
        self.reader.let_go();
        self.chunk = Chunk::default();
    }

    /// The place of a cached column, and its kind.
    pub fn find(&self, column: ColumnNumber) -> (usize, Kind) {
        let place = self.columns.binary_search(&column).expect("the column is cached");
        (place, self.kinds[place])
    }

    /// Makes a chunk the one at hand, with the columns at the `wanted` places unless `excludes`.
    /// Returns those of `blocks` for which it has just the rows that the snapshot sees.
    pub fn open(
        &mut self,
        number: u32,
        blocks: Blocks,
        wanted: &[usize],
        excludes: impl Fn(&[Shape]) -> bool,
    ) -> Blocks {
        let valid = self.find_or_fill(number, blocks, wanted, excludes);
        self.reader.unpin_block();
        valid
    }

    fn find_or_fill(
        &mut self,
        number: u32,
        blocks: Blocks,
        wanted: &[usize],
        excludes: impl Fn(&[Shape]) -> bool,
    ) -> Blocks {
        self.footprint = 0;
        let Some(eviction) = self.eviction else { return 0 };
        let (visible, map_lsn) = self.reader.map(number * CHUNK_BLOCKS as u32);
        // Without an LSN, the map cannot show that it has changed.
        let visible = if map_lsn == 0 { 0 } else { visible & blocks };
        if visible == 0 && self.purpose != Purpose::Look {
            return 0;
        }
        let key = Key { table: self.name, chunk: number };
        let is_stored = store::read(|store| {
            let mut blob = store.get(key)?;
            self.footprint = blob.footprint();
            self.load(&mut blob, wanted, &excludes).then_some(())
        });
        let is_stored = is_stored.flatten().is_some();
        // On a standby, a block may be all-visible before an old snapshot sees its rows.
        let is_too_new = |horizon| self.chunk.header.newest_writer >= horizon;
        if is_stored && self.reader.standby_horizon().is_some_and(is_too_new) {
            return 0;
        }
        let mut valid = if is_stored { self.validate(key, visible, map_lsn) } else { 0 };
        let mut kept = valid;

        if valid != visible && self.purpose != Purpose::Look && self.make_room(eviction) {
            let bytes = self.read_blocks(number, visible, map_lsn);
            self.expected_bytes = bytes.len();
            store::grow_for(bytes.len(), self.purpose == Purpose::Fill);
            let is_kept = store::write(|store| store.put(key, &bytes, eviction)) == Some(true);
            self.load(&mut &bytes[..], wanted, &excludes);
            valid = self.chunk.header.known;
            kept = if is_kept { valid } else { 0 };
            stats::CACHE_BLOCKS_FILLED.add(kept.count_ones().into());
        }
        let unfit = self.chunk.header.unfit;
        self.seen += u64::from(visible.count_ones());
        self.refused += u64::from((visible & (!kept | unfit)).count_ones());
        (if self.purpose == Purpose::Fill { kept } else { valid }) & !unfit
    }

    /// Returns false if the chunk is of another file, or of other columns.
    fn load(
        &mut self,
        blob: &mut impl Blob,
        wanted: &[usize],
        excludes: impl Fn(&[Shape]) -> bool,
    ) -> bool {
        self.chunk.load_header(blob);
        if self.chunk.header.layout != self.layout {
            return false;
        }
        self.is_excluded = excludes(&self.chunk.shapes);
        if !self.is_excluded {
            self.chunk.load_vectors(blob, wanted);
        }
        true
    }

    /// A block's bit cannot be cleared and set again without a new LSN for the map's page. Once that
    /// has moved, each block's own LSN tells, and the next scan is told what we found.
    fn validate(&mut self, key: Key, visible: Blocks, map_lsn: Lsn) -> Blocks {
        let old = &self.chunk.header;
        let verified =
            if old.map_lsn == map_lsn || settings::skips_validation() { old.verified } else { 0 };
        let doubtful = old.known & visible & !verified;
        if doubtful == 0 {
            return verified & visible;
        }
        // The map has shown these all-visible, so a change that is under way is one that our snapshot cannot see.
        let first = key.chunk * CHUNK_BLOCKS as u32;
        let is_unchanged = |&at: &usize| {
            old.lsns[at] != 0 && self.reader.glimpse_lsn(first + at as u32) == old.lsns[at]
        };
        let unchanged =
            each_block(doubtful).filter(is_unchanged).fold(0, |blocks, at| blocks | 1 << at);
        stats::CACHE_BLOCKS_RECHECKED.add(doubtful.count_ones().into());
        let mut new = *old;
        (new.map_lsn, new.verified) = (map_lsn, verified | unchanged);
        store::write(|store| store.swap_start(key, old, &new));
        new.verified & visible
    }

    /// Packing a chunk costs more than scanning its blocks, so this comes first.
    fn make_room(&self, eviction: Eviction) -> bool {
        // What the chunk has now goes when it is replaced.
        let has_room = || {
            self.footprint > 0 || {
                store::grow_for(self.expected_bytes, self.purpose == Purpose::Fill);
                store::write(|store| store.make_room(self.expected_bytes, eviction)) == Some(true)
            }
        };
        brisk_memory::is_available(Builder::most_bytes(self.columns.len())) && has_room()
    }

    fn read_blocks(&mut self, number: u32, visible: Blocks, map_lsn: Lsn) -> BigVec<u8> {
        let mut builder = Builder::new(self.layout, map_lsn, self.columns.len());
        // In the midst of ALTER TABLE, a column may have its new type while the rows have the old one.
        // A row that ends before such a column is safe, as all are after ADD COLUMN.
        let last = *self.columns.last().expect("some column is cached");
        let altered = (1..=last).find(|&number| self.reader.table.has_altered(number));
        let too_wide = altered.unwrap_or(ColumnNumber::MAX) as usize;
        for at in each_block(visible) {
            let block = number * CHUNK_BLOCKS as u32 + at as u32;
            let survey = self.reader.survey_rows(block);
            if !(survey.is_all_visible && survey.is_seen_whole && survey.widest < too_wide) {
                continue;
            }
            self.reader.read_columns(&self.columns);
            let columns = || {
                self.kinds
                    .iter()
                    .enumerate()
                    .map(|(place, &kind)| (self.reader.column(place), kind))
            };
            let is_unfit = columns().any(|(values, kind)| has_long_value(values, kind));
            for ((values, kind), column) in
                columns().zip(&mut builder.columns).filter(|_| !is_unfit)
            {
                match kind {
                    Kind::Image(_) => values
                        .values()
                        .for_each(|value| column.push_image(value.and_then(Value::stored))),
                    _ => values
                        .values()
                        .for_each(|value| column.push_word(value.map(|it| kind.word(it.word())))),
                }
            }
            builder.end_block(at, survey.lsn, survey.newest_writer, is_unfit);
        }
        builder.finish()
    }

    /// Adds to what the store knows of the table.
    pub fn report(&self, hits: u64, misses: u64) {
        store::write(|store| {
            let Some(mut usage) = store.usage(self.name) else { return };
            (usage.hits, usage.misses) = (usage.hits + hits, usage.misses + misses);
            if self.seen > 0 {
                usage.refused = self.refused as f64 / self.seen as f64;
            }
            store.set_usage(self.name, usage);
        });
    }
}

fn has_long_value(column: BlockColumn, kind: Kind) -> bool {
    let is_long = |value: Value| value.stored().is_none_or(|image| image.len() > LONGEST_VALUE);
    matches!(kind, Kind::Image(_)) && column.values().flatten().any(is_long)
}

/// Stands for the table's file, and for all that decides what these columns' values are.
fn layout_of(table: &Table, columns: &[ColumnNumber]) -> u64 {
    let mut hasher = DefaultHasher::new();
    table.file().hash(&mut hasher);
    for &number in columns {
        table.describe_column(number, |facts, missing| {
            (number, facts, missing.is_some()).hash(&mut hasher);
            missing.into_iter().for_each(|value| value.with_image(|image| image.hash(&mut hasher)));
        });
    }
    hasher.finish()
}

/// Notes that the table is in use, and returns what may go to make room for it. `None` if there is no
/// store.
fn announce(name: [u32; 2], purpose: Purpose) -> Option<Eviction> {
    let by_scan = |usage: Usage| Eviction { before: usage.previous, effort: SCAN_EFFORT };
    if matches!(purpose, Purpose::Help | Purpose::Look) {
        return store::read(|store| by_scan(store.usage(name).unwrap_or_default()));
    }
    store::configure(settings::cache_size());
    store::grow_for(size_of::<Usage>(), purpose == Purpose::Fill);
    store::write(|store| {
        let old = store.usage(name).unwrap_or_default();
        let usage = Usage { last: store.tick(), previous: old.last, ..old };
        store.set_usage(name, usage);
        match purpose {
            Purpose::Fill => Eviction { before: usage.last, effort: usize::MAX },
            _ => by_scan(usage),
        }
    })
}
