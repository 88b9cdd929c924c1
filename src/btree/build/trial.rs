//! Whether our sort of an index would beat core's.
//!
//! Core has two strengths. If it can abbreviate the first column, as it can ICU's text, it seldom
//! calls the comparator, whereas we call it up to twice for each row to confirm a guess. That is cheap
//! for Latin, Greek or Cyrillic text, and dear for numeric ordering and for the scripts of Asia, where
//! guesses are poor too. So we try the table's first rows. And if nothing but the comparator orders
//! the first column, core calls that with less ado, and we win only by sharing the merge.

use super::records::Records;
use crate::btree::order::Order;
use crate::build::{Server, Sorter};
use crate::pg::data::memory::Scratch;
use crate::pg::storage::source::Source;
use crate::settings;
use crate::stats::{Reason, Verdict};

/// The trial takes one row in this many, between these numbers of them, from at most so many blocks.
const TRIAL_SHARE: u32 = 16;
const TRIAL_ROWS: (usize, usize) = (32, 1024);
const TRIAL_BLOCKS: u32 = 256;
/// With more ties than one in this many rows, core's abbreviations lose to any right guess.
const RARE_TIES: usize = 4;

pub fn foresee(order: &Order, workers: usize) -> Verdict {
    let first = order.first_column();
    match (first.has_bytes(), first.abbreviation()) {
        _ if settings::EAGER.get() => Ok(()),
        (true, None) | (false, Some(true)) => Ok(()),
        (true, Some(_)) => Err(Reason::Trial),
        (false, Some(false)) => Err(Reason::Abbreviations),
        (false, None) => Reason::NoWorkers.unless(workers > 0),
    }
}

pub fn judge(source: &Source, records: &Records, workers: usize) -> Verdict {
    match foresee(&records.order, workers) {
        Err(Reason::Trial) => Reason::Abbreviations.unless(beats_abbreviations(source, records)),
        verdict => verdict,
    }
}

fn beats_abbreviations(source: &Source, records: &Records) -> bool {
    let (table, order, first) = (source.table, &records.order, records.order.first_column());
    let wanted = TRIAL_ROWS.1.min(table.estimated_rows() as usize / TRIAL_SHARE as usize);
    if wanted < TRIAL_ROWS.0 {
        // Either sort takes less time than the rest of the command.
        return true;
    }
    let (mut sorter, mut scratch) = (Sorter::in_memory(usize::MAX, Server), Scratch::new());
    let (mut words, mut dear, mut rows) = (Vec::new(), 0, 0);
    source.scan_start(TRIAL_BLOCKS.min(table.blocks().div_ceil(TRIAL_SHARE)), |scanned| {
        if let Some(value) = scanned.row.get(0).filter(|&value| first.is_dear(value)) {
            words.push(scratch.run(|| first.abbreviate(value)));
            dear += 1;
        }
        records.push(scanned, &mut scratch, &mut sorter);
        rows += 1;
        rows < wanted
    });
    words.sort_unstable();
    words.dedup();
    if 2 * dear > rows && RARE_TIES * (dear - words.len()) < dear {
        return false;
    }
    sorter.finish(order);
    !first.is_distrusted()
}
