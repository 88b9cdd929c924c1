//! Reads of blocks that are started early, by this process or by another.

use bytemuck::{Pod, Zeroable};

use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::{BlockNumber, Oid};

#[cfg(feature = "pg15")]
type File = sys::RelFileNode;
#[cfg(not(feature = "pg15"))]
type File = sys::RelFileLocator;

const FORK: sys::ForkNumber::Type = sys::ForkNumber::MAIN_FORKNUM;

pub(super) fn file_of(index: &Index) -> File {
    // SAFETY: the index is open.
    let relation = unsafe { &*index.0 };
    #[cfg(feature = "pg15")]
    return relation.rd_node;
    #[cfg(not(feature = "pg15"))]
    return relation.rd_locator;
}

/// Starts to read a block unless it is in the server's buffers, and returns whether it did.
#[inline]
pub fn prefetch(index: &Index, block: BlockNumber) -> bool {
    assert_ne!(block, sys::InvalidBlockNumber);
    // SAFETY: the index is open.
    unsafe { sys::PrefetchBuffer(index.0, FORK, block) }.initiated_io
}

/// The same for a block of a table.
pub fn prefetch_rows(table: &Table, block: BlockNumber) -> bool {
    // SAFETY: both are handles of a relation, and only its file is used.
    prefetch(&unsafe { Index::new(table.0) }, block)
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
    /// `None` if another process's read would not help ours: the index is temporary, or the server
    /// bypasses the kernel's cache.
    #[inline]
    pub fn new(index: &Index, block: BlockNumber) -> Option<Self> {
        #[cfg(feature = "pg15")]
        let (is_direct, File { spcNode: space, dbNode: database, relNode: file }) =
            (false, file_of(index));
        #[cfg(not(feature = "pg15"))]
        let (is_direct, File { spcOid: space, dbOid: database, relNumber: file }) =
            // SAFETY: the setting never changes.
            (unsafe { sys::io_direct_flags } as u32 & sys::IO_DIRECT_DATA != 0, file_of(index));
        // SAFETY: the index is open.
        let is_temporary = unsafe { (*index.0).rd_islocaltemp };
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

    /// Asks the kernel for the block. That is an error if its file has gone.
    pub fn start_read(self) {
        const NOT_TEMPORARY: i32 = -1;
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
