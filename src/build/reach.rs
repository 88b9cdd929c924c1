//! Puts our build in front of core's, for an index of a stock method that is about to be built.
//!
//! No hook comes right before a build, so each command is met at a place of its own. A build that
//! none of them meets, or whose entry in the relation cache is loaded anew in between, is simply core's.

use super::concurrently;
use crate::pg::Oid;
use crate::pg::hooks::catalog::{INVALIDATIONS, NEW_INDEXES, NewIndex};
use crate::pg::hooks::chain::Chain;
use crate::pg::hooks::swap::{Builds, take_build};
use crate::pg::relation::handle::{Lock, is_system};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

/// Takes over the build of an index.
type Taker = fn(&Index);

/// The methods that we build.
static METHODS: Chain<(StockMethod, Taker)> = Chain::new();

pub fn install() {
    NEW_INDEXES.subscribe(on_creation);
    INVALIDATIONS.subscribe(on_invalidation);
    concurrently::install();
}

pub fn take_builds<B: Builds>() {
    METHODS.push((B::METHOD, take_build::<B>));
}

fn taker_for(method: Option<StockMethod>) -> Option<Taker> {
    METHODS.iter().find(|known| Some(known.0) == method).map(|known| known.1)
}

fn take_over(index: &Index) {
    taker_for(index.stock_method()).into_iter().for_each(|take| take(index));
}

/// CREATE INDEX, and constraints.
fn on_creation(new: &NewIndex) {
    if let Some(take) = taker_for(new.method) {
        new.open(|index| {
            take(index);
            if !index.is_ready() {
                concurrently::await_build(index.oid());
            }
        });
    }
}

/// REINDEX, and commands that rewrite a table. Each gives the index a new file, which invalidates
/// its entry. The server has reloaded that by now, as it does for any open index.
/// CONCURRENTLY is met here too, by a message of our own.
fn on_invalidation(relation: Option<Oid>) {
    if let Some(index) = relation.filter(|&oid| !is_system(oid) && Index::is_being_reindexed(oid)) {
        Index::if_locked(index, Lock::Drop, take_over);
    } else if let Some(index) = concurrently::locked_by_now(relation) {
        Index::if_locked(index, Lock::Insert, take_over);
    }
}
