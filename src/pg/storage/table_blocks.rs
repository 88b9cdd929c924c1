//! Reads a heap block by block: its rows, its LSNs and its visibility map.

use std::cell::LazyCell;
use std::ops::Range;
use std::ptr;

use brisk_memory::BigVec;
use smallvec::SmallVec;

use super::blocks::{BlockAddress, BlockFile};
use super::buffer::page_in;
use super::heap_page::{ALL_OFFSETS, HeapPage, MOST_ROWS, RowParts};
use super::page::{CONTENTS, Lsn, PAGE_BYTES, Page};
use super::snapshot::Snapshot;
use crate::pg::data::descriptor;
use crate::pg::data::layout::Layout;
use crate::pg::data::memory::Arena;
use crate::pg::data::tid::Tid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::table::{ColumnNumber, Table};
use crate::pg::{BlockNumber, OffsetNumber};

/// So many blocks take one word of the map, and so have their bits on one page of it.
pub const MAP_BLOCKS: u32 = u32::BITS;
const NO_BUFFER: sys::Buffer = sys::InvalidBuffer as sys::Buffer;

/// Holds pins until [`Self::let_go`]. After an error the abort releases them, so it has no `Drop`.
pub struct BlockReader<'a> {
    pub table: &'a Table,
    snapshot: sys::Snapshot,
    /// The snapshot's xmin, as a full id.
    pub horizon: u64,
    /// Holds the ring of buffers, if there is one.
    ring: Option<(Arena, sys::BufferAccessStrategy)>,
    buffer: sys::Buffer,
    map: sys::Buffer,
    /// Those of the table's columns, as far as they have been needed.
    layouts: Vec<Layout>,
    /// The rows of the block that was read last: each with its offset, and where its next column starts.
    rows: BigVec<(sys::HeapTupleData, usize)>,
    /// Each column that was read has [`MOST_ROWS`] places here.
    storages: SmallVec<[Storage; 8]>,
    values: BigVec<sys::Datum>,
    nulls: BigVec<bool>,
}

/// What a block was like while it was locked.
#[derive(Clone, Copy, Default)]
pub struct Survey {
    pub lsn: Lsn,
    /// Whether both its own flag and its bit in the map are set.
    pub is_all_visible: bool,
    /// The last transaction that has made or removed a version on it, as a full id. Zero if all are frozen.
    pub newest_writer: u64,
    /// The shared buffer that it was in.
    pub buffer: i32,
    /// The most columns that a row has.
    pub widest: usize,
}

/// One column of the rows that a snapshot sees in one block.
#[derive(Clone, Copy)]
pub struct BlockColumn<'a> {
    datums: &'a [sys::Datum],
    nulls: &'a [bool],
    storage: Storage,
}

impl<'a> BlockColumn<'a> {
    #[inline]
    pub fn has_nulls(self) -> bool {
        self.nulls.contains(&true)
    }

    #[inline(always)]
    pub fn get(self, row: usize) -> Option<Value<'a>> {
        // SAFETY: the value lies in the block, which stays pinned while the reader is borrowed, or else
        // in the table's descriptor.
        (!self.nulls[row]).then(|| unsafe { Value::from_datum(self.datums[row], self.storage) })
    }

    #[inline]
    pub fn values(self) -> impl Iterator<Item = Option<Value<'a>>> + use<'a> {
        (0..self.nulls.len()).map(move |row| self.get(row))
    }
}

impl<'a> BlockReader<'a> {
    /// # Safety
    /// The snapshot stays registered for `'a`.
    pub(in crate::pg) unsafe fn open(table: &'a Table, snapshot: sys::Snapshot) -> Self {
        assert!(table.is_heap());
        // SAFETY: as the caller promises.
        let (next, xmin) = unsafe { (sys::ReadNextFullTransactionId().value, (*snapshot).xmin) };
        // As in a sequential scan, a large table must not push all else out of shared buffers.
        let ring = (!table.stays_in_buffers()).then(|| {
            let (arena, kind) = (Arena::small(), sys::BufferAccessStrategyType::BAS_BULKREAD);
            // SAFETY: this only allocates.
            let ring = arena.memory().enter(|| unsafe { sys::GetAccessStrategy(kind) });
            (arena, ring)
        });
        let horizon = next - u64::from((next as u32).wrapping_sub(xmin.into_inner()));
        let (layouts, rows, storages, values, nulls) = Default::default();
        let (buffer, map) = (NO_BUFFER, NO_BUFFER);
        Self { table, snapshot, horizon, ring, buffer, map, layouts, rows, storages, values, nulls }
    }

    pub fn new(table: &'a Table, snapshot: &'a Snapshot) -> Self {
        // SAFETY: it is registered until it is dropped.
        unsafe { Self::open(table, snapshot.0) }
    }

    fn snapshot(&self) -> &sys::SnapshotData {
        // SAFETY: it is registered while the reader lasts.
        unsafe { &*self.snapshot }
    }

    /// Counts a scan of the whole table, and takes the predicate lock for it.
    pub fn begin_scan(&mut self) {
        // SAFETY: the table is open.
        unsafe {
            sys::PredicateLockRelation(self.table.0, self.snapshot);
            bare::brisk_count_table_scan(self.table.0);
        }
    }

    /// Whether reading a block does more than find its rows. It does under SERIALIZABLE, under
    /// `old_snapshot_threshold`, and for a snapshot of a special kind.
    pub fn has_side_effects(&self) -> bool {
        // SAFETY: settings are only written by this thread.
        unsafe {
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            if sys::old_snapshot_threshold >= 0 {
                return true;
            }
            self.snapshot().snapshot_type != sys::SnapshotType::SNAPSHOT_MVCC
                || sys::XactIsoLevel == sys::XACT_SERIALIZABLE as i32
        }
    }

    /// The all-visible bits of the blocks from a multiple of [`MAP_BLOCKS`] on, and the LSN of the map's
    /// page at the same moment.
    #[inline]
    pub fn map(&mut self, first: BlockNumber) -> (u32, Lsn) {
        assert!(first.is_multiple_of(MAP_BLOCKS));
        let (table, map) = (self.table.0, &raw mut self.map);
        // The map's pages have two bits for each block, of which the lower says that it is all-visible.
        let place = CONTENTS + first as usize / 4 % (PAGE_BYTES - CONTENTS);
        // SAFETY: the table is open, and the buffer is invalid or a pin on its map. The first call pins
        // the right page, which is read under its lock.
        let (pairs, lsn) = unsafe {
            pg_guard_ffi_boundary(|| {
                bare::visibilitymap_get_status(table, first, map);
                if *map == NO_BUFFER {
                    return (0, 0);
                }
                bare::LockBuffer(*map, sys::BUFFER_LOCK_SHARE as _);
                let page = page_in(*map);
                let read = (page.add(place).cast::<u64>().read(), Page::from_raw(page).lsn());
                bare::LockBuffer(*map, sys::BUFFER_LOCK_UNLOCK as _);
                read
            })
        };
        (
            (0..MAP_BLOCKS)
                .fold(0, |bits, at| bits | ((u64::from_le(pairs) >> (2 * at)) as u32 & 1) << at),
            lsn,
        )
    }

    fn pin(&mut self, block: BlockNumber) {
        assert_ne!(block, sys::InvalidBlockNumber);
        self.unpin_block();
        let ring = self.ring.as_ref().map_or(ptr::null_mut(), |ring| ring.1);
        let (fork, mode) = (sys::ForkNumber::MAIN_FORKNUM, sys::ReadBufferMode::RBM_NORMAL);
        // SAFETY: the table is open, and a block past its end raises an error.
        self.buffer = unsafe { sys::ReadBufferExtended(self.table.0, fork, block, mode, ring) };
    }

    /// Readies the processor for a glimpse of a block that was seen in this buffer.
    #[inline]
    pub fn expect(&self, buffer: i32) {
        // SAFETY: the setting never changes, and nothing is read.
        unsafe { (1..=sys::NBuffers).contains(&buffer).then(|| bare::brisk_expect_buffer(buffer)) };
    }

    /// A block's LSN, read with no lock: while a change is under way, it may be anything. `buffer` is where the
    /// block was last seen. `None` if it would have to be read, and may not be.
    #[inline]
    pub fn glimpse_lsn(
        &mut self,
        block: BlockNumber,
        buffer: &mut i32,
        may_read: bool,
    ) -> Option<Lsn> {
        self.unpin_block();
        let (file, fork) = (BlockFile::of_table(self.table), sys::ForkNumber::MAIN_FORKNUM);
        // SAFETY: the call checks the block that a shared buffer has, and pins it if that is ours.
        if unsafe {
            (1..=sys::NBuffers).contains(buffer)
                && sys::ReadRecentBuffer(file.locator(), fork, block, *buffer)
        } {
            self.buffer = *buffer;
        } else {
            (may_read
                || BlockAddress::new(file, block).is_some_and(BlockAddress::is_in_shared_buffers))
            .then_some(())?;
            self.pin(block);
            *buffer = self.buffer;
        }
        // SAFETY: the page is pinned, and starts with the LSN's two halves.
        let [high, low] = unsafe { page_in(self.buffer).cast::<[u32; 2]>().read_volatile() };
        Some(Lsn::from(high) << 32 | Lsn::from(low))
    }

    /// Finds the rows that the snapshot sees at these offsets of a block.
    pub fn find_rows(&mut self, block: BlockNumber, offsets: Range<OffsetNumber>) {
        self.examine::<false>(block, offsets);
    }

    /// The same for a whole block, with what a copy of them would need to know.
    pub fn survey_rows(&mut self, block: BlockNumber) -> Survey {
        // The map is pinned before the block is locked, since that may wait for the disk.
        // SAFETY: the table is open, and the buffer is invalid or a pin on its map.
        unsafe { sys::visibilitymap_get_status(self.table.0, block, &mut self.map) };
        self.examine::<true>(block, ALL_OFFSETS)
    }

    #[inline]
    fn examine<const SURVEYS: bool>(
        &mut self,
        block: BlockNumber,
        offsets: Range<OffsetNumber>,
    ) -> Survey {
        self.pin(block);
        self.rows.reserve(MOST_ROWS);
        let (table, snapshot, buffer) = (self.table, self.snapshot, self.buffer);
        // SAFETY: the block is pinned, and then locked. Its versions are the table's.
        unsafe {
            let is_serializable = sys::CheckForSerializableConflictOutNeeded(table.0, snapshot);
            sys::heap_page_prune_opt(table.0, buffer);
            HeapPage::locked(table, (buffer, block), |page| {
                #[cfg(any(feature = "pg15", feature = "pg16"))]
                sys::TestForOldSnapshot(snapshot, table.0, page.raw);
                page.rows_at(offsets).for_each(|row| self.rows.push((row, 0)));
                let mut survey = Survey { buffer, ..Survey::default() };
                if SURVEYS {
                    self.rows.iter().for_each(|(row, _)| self.note(row, &mut survey));
                }
                // A standby may get the page's own flag before its snapshots allow.
                let sees_all = page.is_all_visible() && !(*snapshot).takenDuringRecovery;
                if !sees_all || is_serializable {
                    self.keep_visible(sees_all, is_serializable);
                }
                bare::brisk_count_scanned_rows(table.0, self.rows.len() as i32);
                if SURVEYS {
                    // Our own hint bits may have moved it.
                    survey.lsn = sys::BufferGetLSNAtomic(buffer);
                }
                if SURVEYS && page.is_all_visible() && self.map != NO_BUFFER {
                    let status = sys::visibilitymap_get_status(table.0, block, &mut self.map);
                    survey.is_all_visible = u32::from(status) & sys::VISIBILITYMAP_ALL_VISIBLE != 0;
                }
                survey
            })
        }
    }

    /// # Safety
    /// The rows' page is locked.
    unsafe fn keep_visible(&mut self, sees_all: bool, is_serializable: bool) {
        let (table, snapshot, buffer, rows) =
            (self.table.0, self.snapshot, self.buffer, &mut self.rows[..]);
        // SAFETY: as the caller promises. One guard serves the loop, whose indexes are within bounds.
        let kept = unsafe {
            pg_guard_ffi_boundary(|| {
                (0..rows.len()).fold(0, |kept, number| {
                    let row = &mut rows[number].0;
                    let is_visible =
                        sees_all || bare::HeapTupleSatisfiesVisibility(row, snapshot, buffer);
                    if is_serializable {
                        bare::HeapCheckForSerializableConflictOut(
                            is_visible, table, row, buffer, snapshot,
                        );
                    }
                    rows[kept] = rows[number];
                    kept + usize::from(is_visible)
                })
            })
        };
        self.rows.truncate(kept);
    }

    /// # Safety
    /// The row's page is locked.
    #[inline]
    unsafe fn note(&self, row: &sys::HeapTupleData, survey: &mut Survey) {
        // SAFETY: as the caller promises. Only a row that several transactions have claimed takes a lookup,
        // which may fail.
        let (writers, parts) = unsafe {
            let flags = u32::from((*row.t_data).t_infomask);
            if flags & sys::HEAP_XMIN_FROZEN == sys::HEAP_XMIN_INVALID {
                return;
            }
            let remover = match flags & sys::HEAP_XMAX_IS_MULTI {
                0 => bare::brisk_row_remover(row.t_data),
                _ => sys::brisk_row_remover(row.t_data),
            };
            ([bare::brisk_row_xmin(row.t_data), remover], RowParts::of(row))
        };
        for writer in writers.into_iter().filter(|&it| it >= sys::FirstNormalTransactionId) {
            let after_xmin = writer.into_inner().wrapping_sub(self.horizon as u32) as i32;
            let full_id = self.horizon.wrapping_add_signed(after_xmin.into());
            survey.newest_writer = survey.newest_writer.max(full_id);
        }
        survey.widest = survey.widest.max(parts.columns);
    }

    /// Reads these columns of the rows that were found last. Unlike a slot, which goes row by row, this
    /// looks at a column's definition once, and no row's loads wait for another's.
    pub fn read_columns(&mut self, numbers: &[ColumnNumber]) {
        // SAFETY: the table is open.
        let columns = unsafe { (*self.table.0).rd_att };
        let count = numbers.iter().max().map_or(0, |&last| last as usize);
        if self.layouts.len() < count {
            // SAFETY: as above. A column that the table lacks is an error.
            self.layouts = unsafe { Layout::of_columns(columns, count) };
        }
        // SAFETY: as above.
        let storage =
            |&number: &ColumnNumber| unsafe { descriptor::storage(columns, number as usize - 1) };
        self.storages = numbers.iter().map(storage).collect();
        // The columns that are only passed over go to a spare place.
        let places = self.values.len().max((numbers.len() + 1) * MOST_ROWS);
        self.values.resize(places, sys::Datum::null());
        self.nulls.resize(places, false);
        self.rows.iter_mut().for_each(|(_, at)| *at = 0);

        for (column, layout) in self.layouts[..count].iter().enumerate() {
            let mut wanted = (0..numbers.len()).filter(|&at| numbers[at] as usize == column + 1);
            let place = wanted.next().unwrap_or(numbers.len()) * MOST_ROWS;
            let place = place..place + self.rows.len();
            let outputs = self.values[place.clone()].iter_mut().zip(&mut self.nulls[place.clone()]);
            // SAFETY: the table has this column, and its descriptor keeps the value.
            let missing = LazyCell::new(|| unsafe {
                let mut is_null = false;
                (sys::getmissingattr(columns, column as i32 + 1, &mut is_null), is_null)
            });
            for ((row, at), (value, is_null)) in self.rows.iter_mut().zip(outputs) {
                // SAFETY: the rows' block is pinned, and the table has this column.
                let row = unsafe { RowParts::of(row) };
                (*value, *is_null) = match column < row.columns {
                    true if row.is_null(column) => (sys::Datum::null(), true),
                    true => (layout.take(row.data, at).value.datum(), false),
                    false => *missing,
                };
            }
            for again in wanted {
                self.values.copy_within(place.clone(), again * MOST_ROWS);
                self.nulls.copy_within(place.clone(), again * MOST_ROWS);
            }
        }
    }

    /// How many rows were found last.
    #[inline]
    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// One of the columns that have been read since, by its place among them.
    #[inline]
    pub fn column(&self, place: usize) -> BlockColumn<'_> {
        let rows = place * MOST_ROWS..place * MOST_ROWS + self.rows.len();
        let storage = self.storages[place];
        BlockColumn { datums: &self.values[rows.clone()], nulls: &self.nulls[rows], storage }
    }

    pub fn address_of(&self, row: usize) -> Tid {
        Tid::from_raw(self.rows[row].0.t_self)
    }

    /// Lets go of the block that was read last, and of its rows.
    pub fn unpin_block(&mut self) {
        self.rows.clear();
        self.storages.clear();
        unpin(&mut self.buffer);
    }

    /// Lets go of all that it can get again.
    pub fn let_go(&mut self) {
        self.unpin_block();
        unpin(&mut self.map);
        (self.rows, self.values, self.nulls) = Default::default();
    }
}

fn unpin(buffer: &mut sys::Buffer) {
    if *buffer != NO_BUFFER {
        // SAFETY: we hold this pin.
        unsafe { sys::ReleaseBuffer(std::mem::replace(buffer, NO_BUFFER)) }
    }
}
