//! Who merges a pending list that has passed its limit: a worker if one can, and else the inserter.

use std::thread;
use std::time::Duration;

use pgrx::pg_sys as sys;

use super::list::pending_pages;
use super::merge::merge;
use crate::pg::data::function::Function;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::merger::Merger;
use crate::pg::process::background::{self, OnIndex, export_job};
use crate::pg::process::session::{maintenance_work_mem, work_mem};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::page::PAGE_BYTES;
use crate::pg::{BlockNumber, Oid};
use crate::{settings, stats};

/// At this many times its limit, the list of a `brisk_gin` index is no longer left to a worker that may
/// never come.
const HARD_CAP: BlockNumber = 4;
/// While the list is long enough for a worker, one is asked for each time that it has grown by half of
/// that length, and by at least this many pages.
const LEAST_PAGES_PER_REQUEST: BlockNumber = 16;
/// A shorter list of a stock index is merged in less time than it takes to start a worker.
const LEAST_STOCK_LIMIT: BlockNumber = 128;
/// For each page that it adds beyond the cap, an inserter waits this long for a worker to catch up.
const MOST_MILLISECONDS_OF_WAIT: usize = 10;

export_job! {
    const MERGER: Job<OnIndex> = brisk_gin_merge_worker(c"pg_brisk merger", merge_as_worker);
}

/// Returns whether the list is long enough for another merge.
fn merge_as_worker(index: &Index) -> bool {
    Merger::try_patiently(index).is_some_and(|merger| {
        merger.as_worker(|| merge(index, &merger, maintenance_work_mem()));
        pending_pages(index) > Marks::of(&Gin::new(index)).worker
    })
}

/// The lengths of a list, in pages, past which it is merged.
struct Marks {
    /// A worker is asked.
    worker: BlockNumber,
    /// An inserter merges, if there is no worker to be had.
    limit: BlockNumber,
    /// An inserter merges in any case.
    cap: BlockNumber,
}

impl Marks {
    /// Core's search reads the whole list, so that of a stock index gets no longer than core would let it.
    fn of(gin: &Gin) -> Self {
        let limit = (gin.options().list_limit / PAGE_BYTES) as BlockNumber;
        match gin.index.stock_method() {
            None => Self { worker: limit, limit, cap: HARD_CAP * limit },
            Some(_) => Self { worker: limit / 2, limit, cap: limit },
        }
    }
}

/// Core's search judges a row that is half merged by the keys that have reached the tree. A worker would
/// make such rows common. They do no harm with these classes, for which a missing key never decides a match.
fn may_merge_unseen(gin: &Gin) -> bool {
    const KNOWN: [u32; 3] = [
        sys::F_GINARRAYTRICONSISTENT,
        sys::F_GIN_TRICONSISTENT_JSONB,
        sys::F_GIN_TRICONSISTENT_JSONB_PATH,
    ];
    let is_known = |judge: Oid| {
        KNOWN.contains(&judge.to_u32())
            || Function(judge).symbol_in("pg_trgm").is_some_and(|it| it == "gin_trgm_triconsistent")
    };
    (0..gin.index.columns()).all(|column| is_known(gin.judge(column)))
}

/// To compare values that may hold composites, or in a user's language, can take a lock. A worker could
/// wait for that from the transaction that started it, and deadlock with that one's next command.
fn compares_without_locks(gin: &Gin) -> bool {
    const CONTAINERS: [u32; 4] =
        [sys::F_BTRECORDCMP, sys::F_BTARRAYCMP, sys::F_RANGE_CMP, sys::F_MULTIRANGE_CMP];
    let mut comparators = (0..gin.index.columns()).map(|column| gin.comparator(column).0);
    comparators.all(|it| !CONTAINERS.contains(&it.to_u32()) && Function(it).symbol().is_some())
}

/// Whoever has chosen `brisk_gin` has asked for workers. Under `gin`, one must not be noticed.
pub fn obstacle_to_worker(gin: &Gin) -> Option<&'static str> {
    gin.index.stock_method()?;
    if Marks::of(gin).limit < LEAST_STOCK_LIMIT {
        Some("so low a limit")
    } else if !may_merge_unseen(gin) {
        Some("its operator class")
    } else {
        (!compares_without_locks(gin)).then_some("its type of keys")
    }
}

/// Appends one row to the durable list.
pub fn append<'a>(table: &Table, gin: &Gin, tuples: impl Iterator<Item = Tuple<'a>>) {
    stats::GIN_ROWS_LISTED.add(1);
    tend(table, gin, gin.append_to_list(tuples));
}

/// Sees to it that a list which has just grown from `before` to `after` pages stays bounded.
#[inline]
fn tend(table: &Table, gin: &Gin, (before, after): (BlockNumber, BlockNumber)) {
    if after == before {
        return;
    }
    let (index, Marks { worker, limit, cap }) = (gin.index, Marks::of(gin));
    if after <= worker {
        return;
    }
    let step = LEAST_PAGES_PER_REQUEST.max(worker / 2);
    let is_due = before <= worker || (before - worker) / step != (after - worker) / step;
    if !is_due && after <= limit {
        return;
    }
    if !background::can_reach(table, index) || obstacle_to_worker(gin).is_some() {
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
    if pending_pages(index) > pages
        && let Some(merger) = Merger::try_for(index)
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
