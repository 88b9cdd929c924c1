//! Sorted builds.

mod foreign;
mod limited;
mod loader;
mod native;
mod oversized;
mod packer;
mod plane;
mod slab;
mod slab_size;
mod tiler;
mod tiles;

use self::foreign::{Divider, Foreign};
use self::loader::Loader;
use self::native::Native;
use self::oversized::Oversized;
use self::packer::Packer;
use self::plane::Plane;
use self::tiler::Tiler;
use super::layout::{Layout, Own, Stock};
use crate::build::{self, Recipe, Sink, Totals};
use crate::pg::gist::page::CAPACITY;
use crate::pg::process::parallel::{Worker, export_worker};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::page::PAGE_BYTES;
use crate::pg::storage::source::{Built, Source};
use crate::stats::{self, Reason, Verdict};

export_worker!(brisk_gist_build_worker => work);

/// The order in which an index can be built.
#[allow(clippy::large_enum_variant, reason = "a build has one")]
enum Way<'a> {
    Own(Own),
    Stock(Stock),
    Plane(Plane<'a>),
    Foreign(Foreign<'a>),
}

impl<'a> Way<'a> {
    /// Core sorts a stock index by its classes' sort support too, and no slower than we would.
    fn of(index: &'a Index) -> Option<Self> {
        let is_ours = index.stock_method().is_none();
        (Own::of_index(index).map(Self::Own))
            .or_else(|| Stock::of_index(index).map(Self::Stock))
            .or_else(|| Plane::new(index).map(Self::Plane))
            .or_else(|| is_ours.then(|| Foreign::new(index).map(Self::Foreign))?)
    }
}

/// What a build would do, as far as can be told without reading rows.
pub fn foresee(table: &Table, index: &Index) -> Verdict {
    let (way, limit) = (way_for(index)?, limited::limit_for(table, index));
    match way {
        Way::Own(layout) => native(index, &layout, limit).map(drop),
        Way::Stock(layout) => native(index, &layout, limit).map(drop),
        Way::Plane(_) | Way::Foreign(_) => Ok(()),
    }
}

fn way_for(index: &Index) -> Result<Way<'_>, Reason> {
    let way = Way::of(index).ok_or(Reason::GistClass)?;
    Reason::Buffering.unless(!index.gist_options().buffering)?;
    Ok(way)
}

/// An error leaves the build to core.
pub fn build(source: &Source) -> Result<Built, Reason> {
    let (index, options) = (source.index, source.index.gist_options());
    let fill = CAPACITY - PAGE_BYTES * (100 - options.fillfactor) / 100;
    let (way, limit) = (way_for(index)?, limited::limit_for(source.table, index));
    let built = match way {
        Way::Own(layout) => pack(source, &layout, fill, limit),
        Way::Stock(layout) => pack(source, &layout, fill, limit),
        Way::Plane(plane) => run(source, &plane, limit, |totals| {
            Loader::new(index, Tiler::for_leaves(&plane, fill, totals))
        }),
        Way::Foreign(recipe) => {
            run(source, &recipe, limit, |_| Loader::new(index, Divider::new(&recipe, fill, true)))
        }
    }?;
    stats::GIST_BUILDS.add(1);
    Ok(built)
}

fn native<'a, L: Layout>(
    index: &'a Index,
    layout: &'a L,
    limit: Option<u64>,
) -> Result<Native<'a, L>, Reason> {
    let recipe = Native::new(index, layout);
    // The rows that do not fit would be inserted, and it would be too late to give up.
    Reason::TempSpace.unless(!recipe.may_give_up || limit.is_none())?;
    Ok(recipe)
}

fn pack(
    source: &Source,
    layout: &impl Layout,
    fill: usize,
    limit: Option<u64>,
) -> Result<Built, Reason> {
    let recipe = native(source.index, layout, limit)?;
    run(source, &recipe, limit, |totals| {
        let packing = Loader::new(source.index, Packer::for_leaves(&recipe, fill, totals));
        Oversized::after(packing, &recipe, source.table)
    })
}

fn run<S: Sink>(
    source: &Source,
    recipe: &impl Recipe,
    limit: Option<u64>,
    open: impl Fn(&Totals) -> S,
) -> Result<Built, Reason> {
    match limit {
        Some(limit) => Ok(limited::run(source, recipe, limit, open)),
        None => build::try_run(source, recipe, c"brisk_gist_build_worker", open)
            .ok_or(Reason::LongValue),
    }
}

fn work(worker: &Worker) {
    let index = worker.source.index;
    match Way::of(index).expect("the leader has found an order") {
        Way::Own(layout) => build::work(worker, &Native::new(index, &layout)),
        Way::Stock(layout) => build::work(worker, &Native::new(index, &layout)),
        Way::Plane(plane) => build::work(worker, &plane),
        Way::Foreign(recipe) => build::work(worker, &recipe),
    }
}
