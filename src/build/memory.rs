//! How much memory a build may take.

use brisk_memory::is_available;

use crate::pg::process::session::maintenance_work_mem;

/// What a sort takes however little it is given, and what writing pages takes beside it.
const LEAST_SORT: usize = 1 << 20;
const PACKING: usize = 2 << 20;
/// A sort's vectors reserve up to this much more than they fill.
const MOST_SLACK: usize = 32 << 20;

fn fits(sort: usize) -> bool {
    is_available(sort + (2 * sort).min(MOST_SLACK) + PACKING)
}

/// Whether the system has enough for any build of ours. PostgreSQL's may do with less.
pub fn is_affordable() -> bool {
    fits(LEAST_SORT)
}

/// One process's part of `maintenance_work_mem`, or less if the system could not give that now.
pub fn memory(processes: usize) -> usize {
    let mut bytes = maintenance_work_mem() / processes;
    while bytes > LEAST_SORT && !fits(bytes) {
        bytes /= 2;
    }
    bytes
}
