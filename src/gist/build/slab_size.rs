//! How large a slab may be.

use crate::pg::process::session::maintenance_work_mem;

/// A slab has at most four times the square root of the number of leaves, within these limits:
/// even if all ranges overlap, their order keeps some say, and the slab fits in memory.
const MAX_PAGES: (usize, usize) = (64, 512);
/// What a page of a slab takes: itself, its sorted copy, and a sort item for each tuple.
const BYTES_PER_PAGE: usize = 22 << 10;

/// The part of a build's memory that is left to its slab.
pub fn share_of(memory: usize) -> usize {
    (memory / 4).min(MAX_PAGES.1 * BYTES_PER_PAGE)
}

/// For an index with so many leaves.
pub fn max_pages(leaves: f64) -> usize {
    let affordable = share_of(maintenance_work_mem()) / BYTES_PER_PAGE;
    ((4.0 * leaves.sqrt()) as usize).min(affordable).max(MAX_PAGES.0)
}
