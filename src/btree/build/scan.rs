//! One process's part in the scan of a B-tree's build.

use std::cell::Cell;

use super::records::Records;
use super::riders::{MEMORY_SHARE, Sorted};
use crate::build::{Phase, Server, Sorter};
use crate::pg::data::memory::Scratch;
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::storage::heap_scan::{RowCounts, TableScan};
use crate::pg::storage::source::Source;

/// How many rows pass between two looks at the riders' memory.
const ROWS_PER_LOOK: u8 = 64;

/// Puts the rows into `sorter`, and sorts those of the riders too, unless they outgrow their part of
/// this process's `memory`.
pub fn run(
    scan: TableScan,
    (source, records, sorter): (&Source, &Records, &mut Sorter),
    riders: &[Held<Index>],
    memory: usize,
) -> (RowCounts, Vec<Sorted>) {
    let beside: Vec<_> = riders.iter().map(|rider| source.beside(rider)).collect();
    let sources: Vec<_> = [source].into_iter().chain(&beside).collect();
    let arena_bytes = memory / 4 / sources.len();
    let mut riders: Vec<_> = (riders.iter())
        .map(|rider| (Records::new(rider), Sorter::in_memory(arena_bytes, Server)))
        .collect();

    let (mut scratch, wanted, mut rows) = (Scratch::new(), Cell::new(sources.len()), 0_u8);
    let counts = scan.run_for_all(
        &sources,
        &wanted,
        #[inline(always)]
        |number, scanned| {
            let (records, target) = match number.checked_sub(1).map(|at| riders.get_mut(at)) {
                None => (records, &mut *sorter),
                Some(Some((records, sorter))) => (&*records, sorter),
                Some(None) => return,
            };
            records.push(scanned, &mut scratch, target);
            rows = rows.wrapping_add(1);
            if rows.is_multiple_of(ROWS_PER_LOOK) && !riders.is_empty() {
                let held = riders.iter().map(|rider| rider.1.held_bytes()).sum::<usize>();
                if held + sorter.footprint() > memory / MEMORY_SHARE {
                    riders.clear();
                    wanted.set(1);
                }
            }
        },
    );
    Phase::Sorting.enter();
    let finish = |(records, sorter): (Records, Sorter)| {
        let (runs, tally) = sorter.finish_in_memory(&records.order);
        Sorted { runs, tally }
    };
    (counts, riders.into_iter().map(finish).collect())
}
