//! Indexes of the stock method, reached through hooks. Those whose keys we cannot read are left to core,
//! unless a build can place them in the plane.

use pgrx::pg_sys::{ANYMULTIRANGEOID, TEXTOID};

use super::insert::{self, Builders};
use super::layout::{Own, Stock};
use super::{build, scan};
use crate::adopt;
use crate::build::{may_replace_core, reach};
use crate::pg::data::memory::with_temporary_memory;
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::{Operand, ScanDesc, ScanKey};
use crate::pg::exec::insertion::Insertion;
use crate::pg::gist::calls::CoreGist;
use crate::pg::gist::method::Searches;
use crate::pg::gist::swap::{StockSearches, take_scans};
use crate::pg::hooks::swap::{Builds, Takes, take_inserts};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::source::{Built, Source};
use crate::settings::{EAGER, ENABLE_GIST_INSERT, ENABLE_GIST_SCAN, ENABLE_STOCK_GIST};
use crate::stats::{self, Path, Reason, Verdict};

/// In bytes. A multirange of this length has about a hundred parts.
const LONGEST_OPERAND: usize = 2048;

struct StockGist;

pub fn install() {
    reach::take_builds::<StockGist>();
    adopt::subscribe(StockMethod::Gist, adopt);
}

fn adopt(index: &Index) {
    if Stock::reads(index) {
        take_scans::<StockGist>(index);
        take_inserts::<StockGist>(index);
    }
}

fn may_take(table: &Table) -> Verdict {
    Reason::StockGistOff.unless(ENABLE_STOCK_GIST.get())?;
    may_replace_core(table)
}

/// A table of one page has nothing to gain, and keeps the order in which core's index returns rows at the
/// same distance.
fn is_worth_sorting(table: &Table) -> Verdict {
    Reason::SmallTable.unless(table.blocks() > 1)
}

/// With one column, core stops at the first downlink that covers the entry. Among duplicates or long
/// ranges that is the very first, and only a constraint's search would repay a more careful choice.
#[inline]
fn layout_for_inserts(index: &Index) -> Result<Stock, Reason> {
    Reason::StockGistOff.unless(ENABLE_STOCK_GIST.get())?;
    Reason::GistInsertOff.unless(ENABLE_GIST_INSERT.get())?;
    Reason::OneColumn
        .unless(index.key_columns() > 1 || index.is_searched_by_constraint() || EAGER.get())?;
    Stock::of_index(index).ok_or(Reason::GistClass)
}

#[inline]
fn may_search(index: &Index) -> Verdict {
    Reason::StockGistOff.unless(ENABLE_STOCK_GIST.get())?;
    Reason::GistScanOff.unless(ENABLE_GIST_SCAN.get())?;
    Reason::GistClass.unless(Stock::reads(index))
}

/// For an index of either method.
pub fn explain(table: &Table, index: &Index, path: Path) -> Verdict {
    match (path, index.stock_method().is_some()) {
        (Path::Build, true) => {
            may_take(table)?;
            is_worth_sorting(table)?;
            build::foresee(table, index)
        }
        (Path::Build, false) => build::foresee(table, index),
        (Path::Insert, true) => {
            Reason::GistClass.unless(Stock::reads(index))?;
            layout_for_inserts(index).map(drop)
        }
        (Path::Insert, false) => {
            Reason::GistInsertOff.unless(ENABLE_GIST_INSERT.get())?;
            Reason::GistClass.unless(Own::of_index(index).is_some() || Stock::reads(index))
        }
        (Path::Search, true) => may_search(index),
        (Path::Search, false) => scan::foresee(index),
        _ => Err(Reason::Method),
    }
}

impl Builds for StockGist {
    const METHOD: StockMethod = StockMethod::Gist;

    /// A new exclusion constraint goes on to search the index for each row.
    fn build(source: &Source) -> Option<Built> {
        let built = may_take(source.table).and_then(|()| {
            adopt(source.index);
            is_worth_sorting(source.table)?;
            build::build(source)
        });
        stats::note_build(source.index, built)
    }
}

impl Takes for StockGist {
    const METHOD: StockMethod = StockMethod::Gist;

    fn insert(insertion @ &Insertion { table, index, row, tid, .. }: &Insertion) -> Option<bool> {
        let layout = Path::Insert.unless_left(index, layout_for_inserts(index))?;
        let mut core = CoreGist::of_insertion(insertion);
        with_temporary_memory(|memory| {
            insert::add(&layout, &mut core, (table, row, tid), &mut Builders::default(), memory);
        });
        Some(false)
    }
}

impl Searches for StockGist {
    type Scan<'a> = scan::Scan<'a>;
}

impl StockSearches for StockGist {
    /// A scan that core began before we came is not counted, since it has no reason.
    fn note_left(scan: &ScanDesc, orderings: usize) {
        let verdict = may_search(scan.index)
            .and(Reason::Distance.unless(orderings == 0))
            .and_then(|()| Reason::LongValue.unless(Self::takes_operands(scan)));
        Path::Search.unless_left(scan.index, verdict);
    }

    /// btree_gist's distances are its own.
    fn takes(index: &Index, orderings: usize) -> bool {
        orderings == 0 && may_search(index).is_ok()
    }

    /// We copy a whole text and convert every part of a multirange, where core looks at a few. But it unpacks a
    /// multirange that is compressed or stored elsewhere again for each tuple.
    #[inline]
    fn takes_operands(scan: &ScanDesc) -> bool {
        let is_long = |key: &ScanKey| {
            let operand =
                || if let Operand::One(value) = scan.operand(key) { Some(value) } else { None };
            let length = match key.declared_type(scan.index) {
                TEXTOID => operand().map(Value::varlena_length),
                ANYMULTIRANGEOID => operand().and_then(Value::plain_varlena).map(<[u8]>::len),
                _ => None,
            };
            length > Some(LONGEST_OPERAND)
        };
        EAGER.get() || !scan.conditions().iter().any(is_long)
    }
}

/// What `brisk_gist` would do for this index that we cannot do in place.
pub fn gain(index: &Index) -> Option<String> {
    let work =
        if index.is_searched_by_constraint() { "checks each new row" } else { "searches it" };
    (!Stock::reads(index)).then(|| {
        format!(
            "gist leaves one of its columns to PostgreSQL. \
             brisk_gist builds it by sorting, and {work} in less time."
        )
    })
}
