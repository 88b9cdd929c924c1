//! Writes the pages of a new index, with their WAL, outside shared buffers.
//!
//! Several processes may write one index. The file grows under the relation's extension lock, and
//! each process writes only the blocks that it has been given, each of them once.
//!
//! Every write asks the next checkpoint to sync the file. A checkpoint that starts during the build
//! may come between a page's WAL record and its write, and replay would then start after the
//! record. So if one has started, the leader syncs the file itself, once all pages are written.

use std::ops::Range;

use brisk_memory::BigVec;

use super::blocks::BlockFile;
use super::page::{PAGE_BYTES, Page};
use crate::pg::BlockNumber;
use crate::pg::ffi::sys;
use crate::pg::process::session;
use crate::pg::relation::index::Index;

/// As many pages as one WAL record takes, and one vectored write.
const BATCH: usize = 32;
const BATCHES_PER_NUDGE: usize = 8;
const FORK: sys::ForkNumber::Type = sys::ForkNumber::MAIN_FORKNUM;

/// Aligned for direct I/O.
#[repr(align(4096))]
struct Block([u8; PAGE_BYTES]);

static ZEROS: Block = Block([0; PAGE_BYTES]);

pub struct PageWriter<'a> {
    index: &'a Index,
    needs_wal: bool,
    /// Where replay would have started when the writer was made.
    redo: sys::XLogRecPtr,
    /// The first block that has not been given out.
    next: BlockNumber,
    /// The file is known to have this many blocks.
    length: BlockNumber,
    pages: BigVec<Block>,
    /// The block of each of those pages, and its number among them.
    waiting: Vec<(BlockNumber, usize)>,
    batches: usize,
}

impl<'a> PageWriter<'a> {
    /// The writer of the process that leads the build. It is made before any other.
    pub fn new(index: &'a Index) -> Self {
        assert_eq!(index.blocks(), 0, "index {index} already has pages");
        Self::joining(index)
    }

    /// A worker's, which takes its blocks with [`Self::reserve`].
    pub fn joining(index: &'a Index) -> Self {
        // SAFETY: the index is open, and both calls only read.
        let (needs_wal, redo) = unsafe { (sys::brisk_needs_wal(index.0), sys::GetRedoRecPtr()) };
        let (pages, waiting) = (BigVec::with_capacity(BATCH), vec![]);
        Self { index, needs_wal, redo, next: 1, length: 0, pages, waiting, batches: 0 }
    }

    /// Takes the next block after block 0, for a page that will be written. No other process is
    /// taking any.
    pub fn allocate(&mut self) -> BlockNumber {
        self.next += 1;
        self.next - 1
    }

    /// Takes this many blocks at the end of the file, while other processes may be doing the same.
    pub fn reserve(&mut self, count: BlockNumber) -> Range<BlockNumber> {
        let lock = sys::ExclusiveLock as sys::LOCKMODE;
        // SAFETY: the index is open. This lock excludes the members of a parallel group too.
        unsafe { sys::LockRelationForExtension(self.index.0, lock) };
        self.catch_up();
        let first = self.next;
        self.next = first.saturating_add(count);
        self.extend(self.next);
        // SAFETY: we hold it.
        unsafe { sys::UnlockRelationForExtension(self.index.0, lock) };
        first..self.next
    }

    /// Learns of the blocks that other processes have taken.
    pub fn catch_up(&mut self) {
        self.length = self.index.blocks();
        self.next = self.next.max(self.length);
    }

    /// The blocks before the new last one read as zeros until they are written.
    fn extend(&mut self, length: BlockNumber) {
        if length > self.length {
            // SAFETY: the index is open, and the page is only read. The block is past the file's end.
            unsafe {
                let (file, zeros) =
                    (sys::RelationGetSmgr(self.index.0), ZEROS.0.as_ptr().cast_mut());
                sys::smgrextend(file, FORK, length - 1, zeros.cast(), true);
            }
            self.length = length;
        }
    }

    pub fn write(&mut self, block: BlockNumber, page: Page) {
        assert!(block < self.next);
        self.waiting.push((block, self.pages.len()));
        self.pages.push(Block(*page.bytes()));
        if self.pages.len() == BATCH {
            self.flush();
        }
    }

    pub fn append(&mut self, page: Page) -> BlockNumber {
        let block = self.allocate();
        self.write(block, page);
        block
    }

    /// Writes the pages that are waiting.
    pub fn flush(&mut self) {
        self.waiting.sort_unstable();
        let Some(&(last, _)) = self.waiting.last() else { return };
        self.extend(last + 1);
        let start = self.pages.as_mut_ptr();
        let (mut blocks, mut pages): (Vec<_>, Vec<sys::Page>) = (self.waiting.drain(..))
            .map(|(block, number)| (block, start.wrapping_add(number).cast()))
            .unzip();
        // SAFETY: both lists have the count given, and the pages are ours until they are cleared.
        // Their blocks are in the file, and no other process has been given them.
        unsafe {
            if self.needs_wal {
                let (file, count) =
                    (&mut BlockFile::of_index(self.index).locator(), blocks.len() as i32);
                sys::log_newpages(file, FORK, count, blocks.as_mut_ptr(), pages.as_mut_ptr(), true);
            }
            let mut pages = &mut pages[..];
            for row in blocks.chunk_by(|&a, &b| a + 1 == b && !b.is_multiple_of(sys::RELSEG_SIZE)) {
                self.write_neighbours(
                    row[0],
                    pages.split_off_mut(..row.len()).expect("each has a page"),
                );
            }
        }
        self.pages.clear();
        self.batches += 1;
        if self.batches.is_multiple_of(BATCHES_PER_NUDGE) {
            session::nudge_wal_writer();
        }
    }

    /// Writes blocks of one segment, and then asks the next checkpoint to sync that.
    ///
    /// # Safety
    /// The pages are ours, and so are their blocks, which are in the file.
    unsafe fn write_neighbours(&self, first: BlockNumber, pages: &mut [sys::Page]) {
        // SAFETY: as the caller promises.
        unsafe {
            (first..)
                .zip(&*pages)
                .for_each(|(block, &page)| sys::PageSetChecksumInplace(page, block));
            let (file, count) = (sys::RelationGetSmgr(self.index.0), pages.len() as BlockNumber);
            #[cfg(any(feature = "pg17", feature = "pg18"))]
            sys::smgrwritev(file, FORK, first, pages.as_mut_ptr().cast(), count, false);
            #[cfg(any(feature = "pg15", feature = "pg16"))]
            for (block, &page) in (first..).zip(&*pages) {
                sys::smgrwrite(file, FORK, block, page.cast(), block + 1 < first + count);
            }
        }
    }

    /// Writes block 0, and makes the index as durable as its table. All other writers have flushed.
    pub fn finish(mut self, first: Page) {
        self.write(0, first);
        self.flush();
        // SAFETY: the index is open, and nothing has changed a buffer of it.
        unsafe {
            if self.needs_wal && sys::GetRedoRecPtr() != self.redo {
                sys::smgrimmedsync(sys::RelationGetSmgr(self.index.0), FORK);
            }
            // Under CONCURRENTLY, pg_prewarm and its like may have read blocks that were still zeros.
            if !self.index.is_ready() {
                let file = sys::RelationGetSmgr(self.index.0);
                #[cfg(feature = "pg15")]
                sys::DropRelFileNodeBuffers(file, &mut { FORK }, 1, &mut 0);
                #[cfg(not(feature = "pg15"))]
                sys::DropRelationBuffers(file, &mut { FORK }, 1, &mut 0);
            }
        }
    }
}
