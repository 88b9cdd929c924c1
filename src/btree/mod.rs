//! Ordinary B-trees, reached through hooks. Their pages and their WAL stay PostgreSQL's.
//! `docs/internals-btree.md` describes the paths, and `docs/architecture.md` why no entry is lost.

mod build;
mod insert;
mod lane;
mod order;
mod prefetch;
mod queue;

mod sorted;
mod tree;

use self::insert::Inserts;
use crate::batch::{self, Feeder, Scope};
use crate::build::reach;
use crate::pg::exec::input::Input;
use crate::pg::exec::insertion::{Check, Insertion, Reader};
use crate::pg::hooks::swap::{Builds, Route, Takes};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::source::{Built, Source};

pub struct Btrees;

pub fn install() {
    reach::take_builds::<Btrees>();
    build::riders::install();
}

impl Builds for Btrees {
    const METHOD: StockMethod = StockMethod::Btree;

    fn build(source: &Source) -> Option<Built> {
        build::build(source)
    }
}

impl Takes for Btrees {
    const METHOD: StockMethod = StockMethod::Btree;

    #[inline]
    fn insert(insertion: &Insertion) -> Option<bool> {
        if insertion.check() != Check::None && prefetch::is_napping() {
            return None;
        }
        batch::offer::<Inserts<Self>>(insertion)
    }
}

impl Route for Btrees {
    #[inline]
    fn before_scan(reader: Reader) {
        batch::flush_for(reader);
    }
}

impl Feeder for Btrees {
    fn adopt(index: &Index) {
        lane::adopt::<Self>(index);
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
