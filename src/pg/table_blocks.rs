//! Reads a heap block by block: its rows, its LSNs and its visibility map.

use std::ffi::CStr;

use brisk_columns::{Blocks, CHUNK_BLOCKS};
use brisk_memory::BigVec;

use super::heap::Snapshot;
use super::page::Lsn;
use super::relation::{Held, Table, printable};
use super::value::{Storage, Value};
use super::{BlockNumber, OffsetNumber, Oid, sys};

const BLOCK_ROWS: usize = sys::BRISK_BLOCK_ROWS as usize;

/// A column's number in its table, from one.
pub type ColumnNumber = sys::AttrNumber;

/// A column of a table.
pub struct Attribute {
    pub name: String,
    /// Domains resolved.
    pub base_type: Oid,
    /// `None` for a C string.
    pub storage: Option<Storage>,
    pub is_virtual: bool,
}

impl Table {
    /// `None` if it has no such column, or has dropped it.
    pub fn attribute(&self, number: ColumnNumber) -> Option<Attribute> {
        // SAFETY: the table is open, and the number is checked against its descriptor.
        unsafe {
            let descriptor = (*self.0).rd_att;
            (1..=(*descriptor).natts).contains(&number.into()).then_some(())?;
            let column = *sys::brisk_attribute_form(descriptor, i32::from(number) - 1);
            (!column.attisdropped).then(|| Attribute {
                name: printable(CStr::from_ptr(column.attname.data.as_ptr())),
                base_type: sys::getBaseType(column.atttypid),
                storage: (column.attlen >= -1)
                    .then(|| Storage::new(column.attlen, column.attbyval)),
                is_virtual: column.attgenerated as u8 == b'v',
            })
        }
    }

    /// Stands for the table's file, and for all that decides what these columns' values are.
    pub fn layout(&self, columns: &[ColumnNumber]) -> u64 {
        assert!(columns.iter().all(|&number| self.attribute(number).is_some()));
        // SAFETY: the table is open, and has these columns.
        unsafe { sys::brisk_blocks_layout(self.0, columns.as_ptr(), columns.len() as i32) }
    }

    /// Whether this transaction has added the column, or changed its definition.
    pub fn has_altered(&self, number: ColumnNumber) -> bool {
        // SAFETY: a column that the table lacks raises an error.
        unsafe { sys::brisk_is_column_altered(self.oid(), number) }
    }

    /// Its database's OID, and its own.
    pub fn cluster_wide_name(&self) -> [u32; 2] {
        // SAFETY: this is set once, as the backend starts.
        [unsafe { sys::MyDatabaseId }.to_u32(), self.oid().to_u32()]
    }
}

/// Lives in the current memory context, and holds pins until [`Self::close`].
pub struct BlockReader {
    raw: sys::BriskBlocks,
    pub table: Table,
    values: BigVec<sys::Datum>,
    nulls: BigVec<bool>,
    /// Those of the rows of the block that was read last.
    offsets: BigVec<OffsetNumber>,
}

/// Some columns of the rows that a snapshot sees in one block.
pub struct Block<'a> {
    pub rows: usize,
    pub lsn: Lsn,
    values: &'a [sys::Datum],
    nulls: &'a [bool],
}

impl<'a> Block<'a> {
    #[inline]
    pub fn nulls(&self, column: usize) -> &'a [bool] {
        &self.nulls[column * BLOCK_ROWS..][..self.rows]
    }

    /// The datum of each row, whether it is NULL or not.
    #[inline]
    pub fn words(&self, column: usize) -> impl Iterator<Item = u64> + use<'a> {
        self.values[column * BLOCK_ROWS..][..self.rows].iter().map(|datum| datum.value() as u64)
    }

    #[inline]
    pub fn values(&self, column: usize) -> impl Iterator<Item = Option<Value<'a>>> + use<'a> {
        let value = |(word, is_null): (u64, &bool)| (!is_null).then(|| Value::from_word(word));
        self.words(column).zip(self.nulls(column)).map(value)
    }
}

impl BlockReader {
    /// # Safety
    /// The table is a heap. It stays open, and the snapshot registered, until the reader is closed.
    pub(super) unsafe fn open(table: sys::Relation, snapshot: sys::Snapshot) -> Self {
        let mut raw = std::mem::MaybeUninit::uninit();
        // SAFETY: as the caller promises. The call fills the struct.
        unsafe {
            sys::brisk_blocks_open(raw.as_mut_ptr(), table, snapshot);
            let (values, nulls, offsets) = Default::default();
            Self { raw: raw.assume_init(), table: Table::new(table), values, nulls, offsets }
        }
    }

    /// Lends `work` a reader with a snapshot of its own, and closes what it gives back.
    pub fn with(table: &Held<Table>, work: impl FnOnce(Self) -> Self) {
        assert!(table.is_heap());
        let snapshot = Snapshot::take();
        // SAFETY: both outlast the reader.
        work(unsafe { Self::open(table.0, snapshot.0) }).close();
    }

    /// Counts a scan of the whole table, and takes the predicate lock for it.
    pub fn begin_scan(&mut self) {
        // SAFETY: the reader is open.
        unsafe { sys::brisk_blocks_begin_scan(self.raw()) }
    }

    fn raw(&mut self) -> *mut sys::BriskBlocks {
        assert!(!self.raw.table.is_null(), "the reader is closed");
        &mut self.raw
    }

    /// Whether it sees all rows of an all-visible block, and need not look at them for its own sake.
    pub fn trusts_map(&mut self) -> bool {
        // SAFETY: the reader is open.
        unsafe { sys::brisk_blocks_trusts_map(self.raw()) }
    }

    /// A chunk's all-visible blocks, and the LSN of the map's page at the same moment.
    #[inline]
    pub fn map(&mut self, chunk: u32) -> (Blocks, Lsn) {
        let mut lsn = 0;
        // SAFETY: the reader is open, and the block is the first of 32.
        (unsafe { sys::brisk_blocks_map(self.raw(), chunk * CHUNK_BLOCKS as u32, &mut lsn) }, lsn)
    }

    /// Those of a chunk's `blocks` that have these LSNs. [`Self::map`] has shown them all-visible.
    pub fn unchanged(&mut self, chunk: u32, blocks: Blocks, lsns: &[Lsn; CHUNK_BLOCKS]) -> Blocks {
        // SAFETY: the reader is open, and a block past the table's end raises an error.
        unsafe {
            sys::brisk_blocks_unchanged(
                self.raw(),
                chunk * CHUNK_BLOCKS as u32,
                blocks,
                lsns.as_ptr(),
            )
        }
    }

    /// The table has these columns. Values that point into the block last until the next call on
    /// the reader.
    #[inline]
    pub fn read(&mut self, block: BlockNumber, columns: &[ColumnNumber]) -> Block<'_> {
        self.read_if(block, None, columns).0
    }

    /// The same for a block that is all-visible, and that the snapshot sees whole. With it comes the
    /// last transaction that made one of its rows, as a full id. No row may be `too_wide` columns long.
    pub fn read_all_visible(
        &mut self,
        block: BlockNumber,
        too_wide: ColumnNumber,
        columns: &[ColumnNumber],
    ) -> Option<(Block<'_>, u64)> {
        let (block, read) = self.read_if(block, Some(too_wide), columns);
        read.is_all_visible.then_some((block, read.newest_writer))
    }

    #[inline]
    fn read_if(
        &mut self,
        block: BlockNumber,
        too_wide: Option<ColumnNumber>,
        columns: &[ColumnNumber],
    ) -> (Block<'_>, sys::BriskBlock) {
        let places = self.values.len().max(columns.len() * BLOCK_ROWS);
        self.values.resize(places, sys::Datum::null());
        self.nulls.resize(places, false);
        self.offsets.resize(BLOCK_ROWS, 0);
        let (values, nulls) = (self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
        // SAFETY: as above. The arrays have room, and a column that the table lacks raises an error.
        let read = unsafe {
            sys::brisk_blocks_read(
                self.raw(),
                block,
                too_wide.unwrap_or(0),
                columns.as_ptr(),
                columns.len() as i32,
                values,
                nulls,
                self.offsets.as_mut_ptr(),
            )
        };
        let (rows, lsn) = (read.rows as usize, read.lsn);
        (Block { rows, lsn, values: &self.values, nulls: &self.nulls }, read)
    }

    /// Where a row of the block that was read last is.
    pub fn offset_of(&self, row: usize) -> OffsetNumber {
        self.offsets[row]
    }

    /// Whether the snapshot is sure to see the rows of an all-visible block, the last of which the
    /// transaction with this full id made. Only on a standby can it fail to.
    pub fn sees_rows_of(&self, writer: u64) -> bool {
        assert!(!self.raw.table.is_null(), "the reader is closed");
        // SAFETY: the snapshot lasts while the reader is open.
        writer < self.raw.horizon || !unsafe { (*self.raw.snapshot).takenDuringRecovery }
    }

    /// Lets go of the block that was read last.
    pub fn unpin_block(&mut self) {
        // SAFETY: the reader is open.
        unsafe { sys::brisk_blocks_unpin(&raw mut (*self.raw()).buffer) }
    }

    /// Lets go of all that it can get again.
    pub fn let_go(&mut self) {
        self.unpin_block();
        // SAFETY: the reader is open.
        unsafe { sys::brisk_blocks_unpin(&raw mut (*self.raw()).map) };
        (self.values, self.nulls, self.offsets) = Default::default();
    }

    pub fn close(&mut self) {
        // SAFETY: the reader is open, and is marked as closed.
        unsafe { sys::brisk_blocks_close(self.raw()) };
        self.raw.table = std::ptr::null_mut();
    }
}
