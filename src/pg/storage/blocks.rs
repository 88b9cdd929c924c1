//! Reads of blocks that are started early, by this process or by another.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::page::PAGE_BYTES;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::{BlockNumber, Oid};

#[cfg(feature = "pg15")]
type File = sys::RelFileNode;
#[cfg(not(feature = "pg15"))]
type File = sys::RelFileLocator;

const FORK: sys::ForkNumber::Type = sys::ForkNumber::MAIN_FORKNUM;
const NOT_TEMPORARY: i32 = -1;

/// The blocks of a table or an index that is open for `'a`.
#[derive(Clone, Copy)]
pub struct BlockFile<'a>(sys::Relation, PhantomData<&'a ()>);

impl<'a> BlockFile<'a> {
    #[inline]
    pub fn of_index(index: &'a Index) -> Self {
        Self(index.0, PhantomData)
    }

    #[inline]
    pub fn of_table(table: &'a Table) -> Self {
        assert!(table.is_heap());
        Self(table.0, PhantomData)
    }

    pub fn relation(self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_id }
    }

    pub(super) fn locator(self) -> File {
        // SAFETY: as above.
        let relation = unsafe { &*self.0 };
        #[cfg(feature = "pg15")]
        return relation.rd_node;
        #[cfg(not(feature = "pg15"))]
        return relation.rd_locator;
    }

    pub fn blocks(self) -> BlockNumber {
        // SAFETY: as above.
        unsafe { sys::RelationGetNumberOfBlocksInFork(self.0, FORK) }
    }

    /// Those of this backend since it last reported its statistics, which it does between transactions, at
    /// most once a second.
    pub fn recent_reads(self) -> i64 {
        // SAFETY: as above, and the call cannot fail.
        unsafe { bare::brisk_recent_reads(self.0) }
    }

    /// Starts to read a block unless it is in the server's buffers, and returns whether it did.
    #[inline]
    pub fn prefetch(self, block: BlockNumber) -> bool {
        assert_ne!(block, sys::InvalidBlockNumber);
        // SAFETY: as above.
        unsafe { sys::PrefetchBuffer(self.0, FORK, block) }.initiated_io
    }

    /// One that names no block, and so the whole file.
    pub fn address(self) -> Option<BlockAddress> {
        BlockAddress::new(self, sys::InvalidBlockNumber)
    }
}

/// Names a block to any process of the server.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct BlockAddress {
    /// A tablespace, a database, and a file there.
    file: [u32; 3],
    block: BlockNumber,
}

impl BlockAddress {
    /// `None` if another process's read would not help ours: the relation is temporary, or the server
    /// bypasses the kernel's cache.
    #[inline]
    pub fn new(of: BlockFile, block: BlockNumber) -> Option<Self> {
        #[cfg(feature = "pg15")]
        let (is_direct, File { spcNode: space, dbNode: database, relNode: file }) =
            (false, of.locator());
        #[cfg(not(feature = "pg15"))]
        let (is_direct, File { spcOid: space, dbOid: database, relNumber: file }) =
            // SAFETY: the setting never changes.
            (unsafe { sys::io_direct_flags } as u32 & sys::IO_DIRECT_DATA != 0, of.locator());
        // SAFETY: the relation is open.
        let is_temporary = unsafe { (*of.0).rd_islocaltemp };
        (!is_direct && !is_temporary)
            .then(|| Self { file: [space, database, file].map(Oid::to_u32), block })
    }

    fn file(self) -> File {
        let [space, database, file] = self.file.map(Oid::from);
        #[cfg(feature = "pg15")]
        return File { spcNode: space, dbNode: database, relNode: file };
        #[cfg(not(feature = "pg15"))]
        return File { spcOid: space, dbOid: database, relNumber: file };
    }

    #[inline]
    pub fn is_in_shared_buffers(self) -> bool {
        let [space, database, file] = self.file.map(Oid::from);
        // SAFETY: any numbers will do. The call takes one lightweight lock, and cannot fail.
        unsafe { bare::brisk_is_in_shared_buffers(space, database, file, self.block) }
    }

    /// All the blocks of its file, if it names the whole of that. It is an error if the file has gone.
    pub fn whole_file(self) -> Option<Range<BlockNumber>> {
        // SAFETY: any numbers will do.
        let count = || unsafe { sys::smgrnblocks(sys::smgropen(self.file(), NOT_TEMPORARY), FORK) };
        (self.block == sys::InvalidBlockNumber).then(|| 0..count())
    }

    /// Reads a block of its file, and drops it. That is an error if the block has gone.
    pub fn touch(self, block: BlockNumber) {
        #[repr(align(4096))]
        struct Room([u8; PAGE_BYTES]);
        let mut room = Room([0; PAGE_BYTES]);
        // SAFETY: any numbers will do, and the room has a block's size and alignment.
        unsafe {
            let file = sys::smgropen(self.file(), NOT_TEMPORARY);
            sys::smgrread(file, FORK, block, room.0.as_mut_ptr().cast());
        }
    }

    /// Asks the kernel for the block. That is an error if its file has gone.
    pub fn start_read(self) {
        // SAFETY: any numbers will do, and no buffer is touched.
        unsafe {
            sys::smgrprefetch(
                sys::smgropen(self.file(), NOT_TEMPORARY),
                FORK,
                self.block,
                #[cfg(any(feature = "pg17", feature = "pg18"))]
                1,
            );
        }
    }
}
