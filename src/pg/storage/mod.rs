//! Buffers and pages, files, the rows of a heap, and shared memory.

pub mod blocks;
pub mod board;
pub mod buffer;
pub mod bulk;
pub(super) mod extractor;
pub mod heap_page;
pub mod heap_scan;
pub(super) mod live_rows;
pub mod own_rows;
pub mod page;
pub mod pool;
pub(super) mod predicate;
pub mod row_lock;
pub(super) mod row_reader;
pub mod segment;
pub mod sighting;
pub mod snapshot;
pub mod source;
pub mod table_blocks;
pub mod temp_file;
