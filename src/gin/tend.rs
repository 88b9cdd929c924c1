//! Who merges a pending list that has passed its limit: a worker if one can, and else the inserter.

use std::thread;
use std::time::Duration;

use super::list::pending_pages;
use super::merge::merge;
use crate::pg::BlockNumber;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::merger::Merger;
use crate::pg::process::background::{self, OnIndex, export_job};
use crate::pg::process::session::{maintenance_work_mem, work_mem};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::page::PAGE_BYTES;
use crate::{settings, stats};

/// At this many times its limit, the list is no longer left to a worker that may never come.
const HARD_CAP: BlockNumber = 4;
/// While the list is over its limit, a worker is asked for each time that it has grown by half of
/// that, and by at least this many pages.
const LEAST_PAGES_PER_REQUEST: BlockNumber = 16;
/// For each page that it adds beyond the cap, an inserter waits this long for a worker to catch up.
const MOST_MILLISECONDS_OF_WAIT: usize = 10;

export_job! {
    const MERGER: Job<OnIndex> = brisk_gin_merge_worker(c"pg_brisk merger", merge_as_worker);
}

/// Returns whether the list is over its limit again.
fn merge_as_worker(index: &Index) -> bool {
    Merger::try_patiently(index).is_some_and(|merger| {
        merger.as_worker(|| merge(index, &merger, maintenance_work_mem()));
        pending_pages(index) > limit(&Gin::new(index))
    })
}

fn limit(gin: &Gin) -> BlockNumber {
    (gin.options().list_limit / PAGE_BYTES) as BlockNumber
}

/// Appends one row to the durable list.
pub fn append<'a>(table: &Table, gin: &Gin, tuples: impl Iterator<Item = Tuple<'a>>) {
    stats::GIN_ROWS_LISTED.add(1);
    tend(table, gin, gin.append_to_list(tuples));
}

/// Sees to it that a list which has just grown from `before` to `after` pages stays bounded.
#[inline]
fn tend(table: &Table, gin: &Gin, (before, after): (BlockNumber, BlockNumber)) {
    if after == before || after <= limit(gin) {
        return;
    }
    let (index, limit) = (gin.index, limit(gin));
    let (cap, step) = (HARD_CAP * limit, LEAST_PAGES_PER_REQUEST.max(limit / 2));
    let is_due = before <= limit || (before - limit) / step != (after - limit) / step;
    if !background::can_reach(table, index) {
        merge_if_over(index, limit);
    } else if after > cap {
        wait_for_worker(index, cap);
        merge_if_over(index, cap);
    } else if is_due && Merger::try_for(index).map(drop).is_some() {
        match MERGER.start(table, index) {
            true => stats::GIN_WORKERS_STARTED.add(1),
            false => merge_if_over(index, limit),
        }
    }
}

/// Merges the whole list, unless another process is at it. A part would cost more for each row, and
/// leave searches a long list.
fn merge_if_over(index: &Index, pages: BlockNumber) {
    if let Some(merger) = Merger::try_for(index)
        && pending_pages(index) > pages
    {
        merge(index, &merger, settings::batch_mem().max(work_mem()));
    }
}

/// Appending is quicker than merging, so a worker could fall behind for ever. No other merger is
/// waited for: a VACUUM may be asleep.
fn wait_for_worker(index: &Index, cap: BlockNumber) {
    for _ in 0..MOST_MILLISECONDS_OF_WAIT {
        if !Merger::has_worker(index) || pending_pages(index) <= cap {
            return;
        }
        thread::sleep(Duration::from_millis(1));
        check_for_interrupts();
    }
}
