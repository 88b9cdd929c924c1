//! Indexes of the stock method, reached through hooks.
//!
//! Core's code works on the same index at the same time, in connections without the library, in
//! autovacuum and on a standby. `docs/internals-gin.md` says what that changes.

use super::batch::{Batches, may_gather};
use super::{build, insert, list, search, tend};
use crate::build::{may_replace_core, reach};
use crate::pg::data::memory::with_temporary_memory;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::exec::insertion::Insertion;
use crate::pg::gin::calls::{Gin, is_search_fuzzy};
use crate::pg::gin::images::Images;
use crate::pg::gin::method::{Searches, StockSearches, take_searches};
use crate::pg::gin::query::Query;
use crate::pg::hooks::swap::{Builds, Takes, take_inserts};
use crate::pg::process::session;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::source::{Built, Source};
use crate::settings::ENABLE_STOCK_GIN;
use crate::stats::{self, Path, Reason, Verdict};
use crate::{adopt, batch};

struct StockGin;

pub fn install() {
    reach::take_builds::<StockGin>();
    // Entries may wait only in an index whose searches apply them first.
    adopt::subscribe(StockMethod::Gin, |index| {
        if Images::exist_for(index) && take_searches::<StockGin>(index) {
            take_inserts::<StockGin>(index);
        }
    });
}

fn serves(index: &Index) -> Verdict {
    Reason::StockGinOff.unless(ENABLE_STOCK_GIN.get())?;
    Reason::StringKeys.unless(Images::exist_for(index))
}

fn may_build(table: &Table, index: &Index) -> Verdict {
    serves(index)?;
    may_replace_core(table)
}

/// We follow the pending list by its LSNs, and core leaves none where it logs nothing.
#[inline]
fn may_search(index: &Index) -> Verdict {
    Reason::StockGinOff.unless(ENABLE_STOCK_GIN.get())?;
    Reason::Unlogged.unless(index.is_logged())?;
    Reason::FuzzySearch.unless(!is_search_fuzzy())?;
    Reason::ExpiringSnapshots.unless(!session::may_snapshots_expire())?;
    Reason::OldFormat.unless(list::has_current_format(index))
}

/// For an index of either method. `waiting` says whether the table lets entries wait.
pub fn explain(table: &Table, index: &Index, path: Path, waiting: Verdict) -> Verdict {
    if index.stock_method().is_some() {
        serves(index)?;
        match path {
            Path::Build => may_build(table, index)?,
            Path::Batch => waiting?,
            Path::Search => may_search(index)?,
            _ => {}
        }
    }
    if path == Path::Batch { may_gather(table) } else { Ok(()) }
}

impl Builds for StockGin {
    const METHOD: StockMethod = StockMethod::Gin;

    fn build(source: &Source) -> Option<Built> {
        let built = may_build(source.table, source.index).map(|()| build::build(source));
        stats::note_build(source.index, built)
    }
}

impl Takes for StockGin {
    const METHOD: StockMethod = StockMethod::Gin;

    fn insert(insertion: &Insertion) -> Option<bool> {
        let verdict = Reason::StockGinOff.unless(ENABLE_STOCK_GIN.get());
        Path::Insert.unless_left(insertion.index, verdict)?;
        batch::offer::<Batches>(insertion).or_else(|| {
            let gin = Gin::of_insertion(insertion);
            with_temporary_memory(|memory| insert::at_once(&gin, insertion, memory));
            Some(false)
        })
    }
}

impl Searches for StockGin {
    fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap) {
        search::search(scan, query, bitmap);
    }
}

impl StockSearches for StockGin {
    fn takes(scan: &ScanDesc) -> bool {
        batch::flush_for(scan.reader());
        Path::Search.unless_left(scan.index, may_search(scan.index)).is_some()
    }
}

/// What `brisk_gin` would do for this index that we cannot do in place.
pub fn gain(index: &Index) -> Option<String> {
    let gin = Gin::new(index);
    if index.is_unlogged() {
        let gain =
            "gin leaves the searches of an unlogged index to PostgreSQL. brisk_gin does not.";
        return Some(gain.into());
    }
    let cause = tend::obstacle_to_worker(&gin).filter(|_| gin.options().has_list)?;
    Some(format!(
        "With {cause}, an insert into gin now and then has to merge the pending list. \
         brisk_gin merges it in the background."
    ))
}
