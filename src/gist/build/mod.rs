//! Sorted builds.

mod foreign;
mod limited;
mod loader;
mod native;
mod packer;
mod slab;
mod slab_size;

use self::foreign::{Divider, Foreign};
use self::limited::Measured;
use self::loader::Loader;
use self::native::Native;
use self::packer::Packer;
use crate::build::{self, Sink, Totals};
use crate::opclass::Column;
use crate::pg::gist::calls::build_by_inserts;
use crate::pg::gist::page::CAPACITY;
use crate::pg::process::parallel::{Worker, export_worker};
use crate::pg::storage::page::PAGE_BYTES;
use crate::pg::storage::source::{Built, Source};
use crate::stats;

export_worker!(brisk_gist_build_worker => work);

pub fn build(source: &Source) -> Built {
    let index = source.index;
    let options = index.gist_options();
    let fill = CAPACITY - PAGE_BYTES * (100 - options.fillfactor) / 100;
    let built = if options.buffering {
        None
    } else if let Some(columns) = Column::all_of_index(index) {
        let recipe = Native::new(index, &columns);
        Some(run(source, &recipe, |totals| {
            Loader::new(index, Packer::for_leaves(&recipe, fill, totals))
        }))
    } else {
        Foreign::new(index).map(|recipe| {
            run(source, &recipe, |_| Loader::new(index, Divider::new(&recipe, fill, true)))
        })
    };
    match built {
        Some(built) => {
            stats::GIST_BUILDS.add(1);
            built
        }
        None => {
            stats::GIST_CORE_BUILDS.add(1);
            build_by_inserts(source)
        }
    }
}

fn run<S: Sink>(source: &Source, recipe: &impl Measured, open: impl Fn(&Totals) -> S) -> Built {
    match limited::limit_for(source) {
        Some(limit) => limited::run(source, recipe, limit, open),
        None => build::run(source, recipe, c"brisk_gist_build_worker", open),
    }
}

fn work(worker: &Worker) {
    let index = worker.source.index;
    match Column::all_of_index(index) {
        Some(columns) => build::work(worker, &Native::new(index, &columns)),
        None => build::work(worker, &Foreign::new(index).expect("the leader found sort support")),
    }
}
