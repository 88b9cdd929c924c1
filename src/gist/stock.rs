//! Indexes of the stock method, reached through hooks. Those whose keys we cannot read are left to core,
//! unless a build can place them in the plane.

use pgrx::pg_sys::{ANYMULTIRANGEOID, TEXTOID};

use super::insert::{self, Builders};
use super::layout::Stock;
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
use crate::pg::storage::source::{Built, Source};
use crate::settings::{EAGER, ENABLE_GIST_INSERT, ENABLE_GIST_SCAN, ENABLE_STOCK_GIST};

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

impl Builds for StockGist {
    const METHOD: StockMethod = StockMethod::Gist;

    /// A new exclusion constraint goes on to search the index for each row. A table of one page has nothing
    /// to gain, and keeps the order in which core's index returns rows at the same distance.
    fn build(source: &Source) -> Option<Built> {
        (ENABLE_STOCK_GIST.get() && may_replace_core(source)).then_some(())?;
        adopt(source.index);
        (source.table.blocks() > 1).then(|| build::build(source))?
    }
}

impl Takes for StockGist {
    const METHOD: StockMethod = StockMethod::Gist;

    fn insert(insertion @ &Insertion { table, index, row, tid, .. }: &Insertion) -> Option<bool> {
        (ENABLE_STOCK_GIST.get() && ENABLE_GIST_INSERT.get()).then_some(())?;
        // With one column, core stops at the first downlink that covers the entry. Among duplicates or long
        // ranges that is the very first, and only a constraint's search would repay a more careful choice.
        (index.key_columns() > 1 || index.is_searched_by_constraint() || EAGER.get())
            .then_some(())?;
        let (layout, mut core) = (Stock::of_index(index)?, CoreGist::of_insertion(insertion));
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
    /// btree_gist's distances are its own.
    fn takes(index: &Index, orderings: usize) -> bool {
        orderings == 0 && ENABLE_STOCK_GIST.get() && ENABLE_GIST_SCAN.get() && Stock::reads(index)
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
