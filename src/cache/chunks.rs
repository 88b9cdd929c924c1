//! A table's chunks in the shared store: which of their blocks can be trusted, and refilling the rest.

use std::hash::{DefaultHasher, Hash, Hasher};

use brisk_columns::store::{Eviction, Key, Usage};
use brisk_columns::{Blob, Blocks, Builder, CHUNK_BLOCKS, Chunk, Header, Shape, each_block};
use brisk_memory::BigVec;

use super::kind::Kind;
use super::{store, worker};
use crate::pg::BlockNumber;
use crate::pg::data::value::Value;
use crate::pg::relation::table::{ColumnNumber, Table};
use crate::pg::storage::page::Lsn;
use crate::pg::storage::table_blocks::{BlockReader, MAP_BLOCKS};
use crate::{settings, stats};

/// How many of the store's pages the worker looks at to make room for a chunk. That takes a few
/// hundredths of the time that reading the chunk's blocks does.
const SCAN_EFFORT: usize = 256;

const _: () = assert!(CHUNK_BLOCKS == MAP_BLOCKS as usize);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Scan,
    /// A parallel worker's part in a scan.
    Help,
    /// It fills, and may take room from tables that nobody has used since this one's last scan but one. So a table
    /// earns its place by being scanned twice, and two that do not fit together do not churn.
    Refresh,
    /// It fills, and may take room from any other table.
    Fill,
    Look,
    /// A look that waits for no block. One that it would have to read counts as unchanged.
    Estimate,
}

impl Purpose {
    /// For tests, a scan does the worker's job itself.
    fn fills(self) -> bool {
        match self {
            Self::Scan | Self::Help => settings::EAGER.get() && settings::ENABLE_CACHE_WORKER.get(),
            Self::Refresh | Self::Fill => true,
            Self::Look | Self::Estimate => false,
        }
    }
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
    /// That of the chunk that was looked for last.
    last_number: u32,
    is_usable: bool,
    /// Those of the chunk at hand that no copy can be trusted for: they have no LSN, and are not all-visible.
    futile: Blocks,
    /// How many other blocks have been asked for in vain, and for how many the map could not vouch.
    pub missed: u64,
    pub checked: u64,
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
            last_number: 0,
            is_usable,
            futile: 0,
            missed: 0,
            checked: 0,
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
        self.missed += u64::from((blocks & !valid & !self.futile).count_ones());
        valid
    }

    fn find_or_fill(
        &mut self,
        number: u32,
        blocks: Blocks,
        wanted: &[usize],
        excludes: impl Fn(&[Shape]) -> bool,
    ) -> Blocks {
        (self.footprint, self.futile) = (0, 0);
        let Some(eviction) = self.eviction else { return 0 };
        let (visible, map_lsn) = self.reader.map(number * CHUNK_BLOCKS as u32);
        // Without an LSN, the map cannot show that it has changed.
        let visible = if map_lsn == 0 { 0 } else { visible & blocks };
        let key = Key { table: self.name, chunk: number };
        // The processes of a scan take turns, so each one's chunks come at about even steps.
        let step = number.wrapping_sub(std::mem::replace(&mut self.last_number, number));
        let is_stored = store::read(|store| {
            let mut blob = store.get(key)?;
            self.footprint = blob.footprint();
            self.load(&mut blob, wanted, &excludes).then_some(())?;
            let wanted = if self.is_excluded { &[] } else { wanted };
            let starts = wanted.iter().map(|&place| self.chunk.shapes[place].start());
            store.expect(Key { chunk: number.wrapping_add(step), ..key }, starts);
            Some(())
        });
        let is_stored = is_stored.flatten().is_some();
        // An old snapshot may not see the rows as the copy has them. On a standby, not even all-visible ones.
        if is_stored && self.chunk.header.newest_writer >= self.reader.horizon {
            return 0;
        }
        let valid = if is_stored { self.validate(key, blocks, (visible, map_lsn)) } else { 0 };
        if valid | self.futile == blocks || !self.purpose.fills() || !self.make_room(eviction) {
            return valid;
        }
        let bytes = self.read_blocks(number, blocks, map_lsn);
        self.expected_bytes = bytes.len();
        store::grow_for(bytes.len(), self.purpose == Purpose::Fill);
        let is_kept = store::write(|store| store.put(key, &bytes, eviction)) == Some(true);
        self.load(&mut &bytes[..], wanted, &excludes);
        let kept = if is_kept { self.chunk.header.known } else { 0 };
        stats::CACHE_BLOCKS_FILLED.add(kept.count_ones().into());
        kept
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

    /// A block's bit cannot be cleared and set again without a new LSN for the map's page. Once that has moved, or
    /// if the bit is not set, the block's own LSN tells. The next scan is told what we found.
    fn validate(&mut self, key: Key, blocks: Blocks, (visible, map_lsn): (Blocks, Lsn)) -> Blocks {
        let old = &self.chunk.header;
        let verified =
            if old.map_lsn == map_lsn || settings::skips_validation() { old.verified } else { 0 };
        let vouched = verified & visible;
        let doubtful = old.known & blocks & !vouched;
        if doubtful == 0 {
            return vouched;
        }
        let (mut new, mut unchanged) = (*old, 0);
        each_block(doubtful).for_each(|at| self.reader.expect(old.buffers[at]));
        // A change that is under way is one that our snapshot cannot see.
        for at in each_block(doubtful) {
            let block = key.chunk * CHUNK_BLOCKS as u32 + at as u32;
            let may_read = self.purpose != Purpose::Estimate;
            match self
                .reader
                .glimpse_lsn(block, &mut new.buffers[at], may_read)
                .unwrap_or(old.lsns[at])
            {
                // A bulk load leaves such blocks at a table's end. A first row would give one an LSN.
                0 if self.chunk.rows(at..at + 1).is_empty() => unchanged |= 1 << at,
                0 => self.futile |= 1 << at & !visible,
                lsn if lsn == old.lsns[at] => unchanged |= 1 << at,
                // A page's LSN never comes back, so no scan need look again.
                _ => new.known &= !(1 << at),
            }
            self.checked += 1;
        }
        if self.purpose != Purpose::Estimate {
            stats::CACHE_BLOCKS_RECHECKED.add(doubtful.count_ones().into());
            (new.map_lsn, new.verified) = (map_lsn, verified | unchanged & visible);
            if new != *old {
                store::write(|store| store.swap_start(key, old, &new));
            }
        }
        vouched | unchanged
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

    fn read_blocks(&mut self, number: u32, blocks: Blocks, map_lsn: Lsn) -> BigVec<u8> {
        let mut builder = Builder::new(self.layout, map_lsn, self.columns.len());
        // In the midst of ALTER TABLE, a column may have its new type while the rows have the old one.
        // A row that ends before such a column is safe, as all are after ADD COLUMN.
        let last = self.columns.last().copied().unwrap_or(0);
        let altered = (1..=last).find(|&number| self.reader.table.has_altered(number));
        let too_wide = altered.unwrap_or(ColumnNumber::MAX) as usize;
        for at in each_block(blocks) {
            let survey = self.reader.survey_rows(number * CHUNK_BLOCKS as u32 + at as u32);
            // A commit does not touch the page, so a copy from before one would stay wrong.
            if survey.newest_writer >= self.reader.horizon || survey.widest >= too_wide {
                continue;
            }
            self.reader.read_columns(&self.columns);
            for (place, (&kind, column)) in self.kinds.iter().zip(&mut builder.columns).enumerate()
            {
                let values = self.reader.column(place).values();
                let image = |it: Option<_>| it.map(|it| Value::in_row(it).expect("it is in a row"));
                match kind {
                    Kind::Numeric => values.for_each(|it| column.push_numeric(image(it))),
                    Kind::Image(_) => values.for_each(|it| column.push_image(image(it))),
                    _ => values.for_each(|it| column.push_word(it.map(|it| kind.word(it.word())))),
                }
            }
            builder.end_block(at, self.reader.rows());
            let header = &mut builder.header;
            (header.lsns[at], header.buffers[at]) = (survey.lsn, survey.buffer);
            header.verified |= Blocks::from(survey.is_all_visible && map_lsn != 0) << at;
            header.newest_writer = header.newest_writer.max(survey.newest_writer);
        }
        self.reader.unpin_block();
        builder.finish()
    }

    /// Adds to what the store knows of the table, and has the blocks that were missed cached.
    pub fn report(&self, hits: u64, misses: u64) {
        store::change_usage(self.name, |usage| {
            (usage.hits, usage.misses) = (usage.hits + hits, usage.misses + misses);
        });
        if self.missed > 0 && self.is_usable && !self.purpose.fills() {
            worker::request(self.reader.table);
        }
    }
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
    if matches!(purpose, Purpose::Help | Purpose::Look | Purpose::Estimate) {
        return store::read(|store| by_scan(store.usage(name).unwrap_or_default()));
    }
    store::configure(settings::cache_size());
    // To make the store takes longer than many a query.
    (purpose.fills() || store::read(|_| ()).is_some()).then_some(())?;
    store::grow_for(size_of::<Usage>(), purpose == Purpose::Fill);
    let now = store::write(|store| store.tick())?;
    let usage = store::change_usage(name, |usage| {
        if purpose != Purpose::Refresh || usage.last == 0 {
            (usage.last, usage.previous) = (now, usage.last);
        }
    })?;
    Some(if purpose == Purpose::Fill {
        Eviction { before: now, effort: usize::MAX }
    } else {
        by_scan(usage)
    })
}
