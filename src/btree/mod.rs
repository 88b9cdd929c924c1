//! Ordinary B-trees, reached through hooks. Their pages and their WAL stay PostgreSQL's.
//! `docs/internals-btree.md` describes the paths, and `docs/architecture.md` why no entry is lost.

mod build;
mod descent;
mod insert;
mod lane;
mod order;
mod prefetch;
mod queue;
mod sorted;
mod tree;

pub use self::descent::Descent;
use self::insert::Inserts;
pub use self::prefetch::{Fetcher, Pace, Residency, consider_parent};
use crate::adopt;
use crate::batch::{self, Feeder, Scope};
use crate::build::reach;
use crate::pg::btree::precheck::{Prechecks, take_prechecks};
use crate::pg::data::value::Value;
use crate::pg::exec::input::Input;
use crate::pg::exec::insertion::{Check, Insertion, Reader};
use crate::pg::hooks::swap::{Builds, Route, Takes, take_inserts};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::source::{Built, Source};
use crate::stats::{self, Path, Reason, Verdict};

pub struct Btrees;

pub fn install() {
    reach::take_builds::<Btrees>();
    build::riders::install();
    descent::install();
    adopt::subscribe(StockMethod::Btree, |index| _ = take_inserts::<Btrees>(index));
}

/// `waiting` says whether the table lets entries wait.
pub fn explain(table: &Table, index: &Index, path: Path, waiting: Verdict) -> Verdict {
    match path {
        Path::Build => build::foresee(table, index),
        Path::Insert => Descent::for_inserts(index).map(drop),
        Path::Batch => lane::foresee(table, index, waiting),
        _ => Err(Reason::Method),
    }
}

impl Builds for Btrees {
    const METHOD: StockMethod = StockMethod::Btree;

    fn build(source: &Source) -> Option<Built> {
        stats::note_build(source.index, build::build(source))
    }
}

impl Takes for Btrees {
    const METHOD: StockMethod = StockMethod::Btree;

    #[inline]
    fn insert(insertion: &Insertion) -> Option<bool> {
        let offer = || {
            let is_watched = insertion.check() == Check::None || !prefetch::is_napping();
            is_watched.then(|| batch::offer::<Inserts<Self>>(insertion))?
        };
        match insertion.check() {
            Check::None | Check::Immediate => offer().or_else(|| Descent::insert(insertion)),
            Check::Reported => {
                take_prechecks::<Self>(insertion.index);
                let is_unique = offer().unwrap_or_else(|| tree::insert_now(insertion));
                if !is_unique {
                    batch::note_conflict(insertion);
                }
                Some(is_unique)
            }
            Check::Again => None,
        }
    }
}

impl Prechecks for Btrees {
    fn lacks(table: &Table, index: &Index, key: &[Value]) -> bool {
        Descent::for_inserts(index).is_ok_and(|descent| descent.lacks((table, index), key))
    }
}

impl Route for Btrees {
    /// ON CONFLICT searches a unique index for every row. No entry of such an index waits then.
    #[inline]
    fn before_scan(index: &Index, reader: Reader) {
        if !(index.is_unique() && batch::is_upserting()) {
            batch::flush_for(reader);
        }
    }
}

impl Feeder for Btrees {
    fn adopt(index: &Index) -> bool {
        lane::adopt::<Self>(index)
    }

    /// The input runs with no client borrowed, since it may call for a flush.
    #[inline]
    fn before_row(scope: &Scope, input: &Input) -> bool {
        let mut wanted = scope.with_client::<Inserts<Self>, _>(Inserts::finish_row).flatten();
        while let Some(leaves) = wanted.take()
            && scope.has_room(input.bytes_ahead())
        {
            input.read_ahead(batch::routing(input, leaves), |row| {
                // A partition may have been given a trigger before the statement locked it.
                let row = row.filter(|(table, _)| !table.triggers().before_inserted_row);
                let preview = scope.with_client::<Inserts<Self>, _>(|inserts| {
                    inserts.preview(scope.statement, row)
                });
                wanted = preview.flatten();
                row.is_some()
            });
        }
        scope.with_client::<Inserts<Self>, _>(Inserts::start_row) == Some(true)
    }
}
