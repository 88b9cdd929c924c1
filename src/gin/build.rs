//! Sorted builds.

use brisk_sort::Record;

use super::gather::{Lists, Regrouper};
use super::keys::Keys;
use super::packer::Packer;
use crate::build::{self, Recipe, Sink, Sorter};
use crate::pg::am::Built;
use crate::pg::gin::Gin;
use crate::pg::heap::{Scanned, Source};
use crate::pg::memory::Scratch;
use crate::pg::parallel::{Worker, export_worker};
use crate::stats;

export_worker!(brisk_gin_build_worker => work);

pub fn build(source: &Source) -> Built {
    let keys = Keys::new(Gin::new(source.index));
    let open = |_: &_| Regrouper::new(&keys, Packer::new(&keys.gin));
    let built = build::run(source, &keys, c"brisk_gin_build_worker", open);
    stats::GIN_BUILDS.add(1);
    built
}

fn work(worker: &Worker) {
    build::work(worker, &Keys::new(Gin::new(worker.source.index)));
}

impl Recipe for Keys {
    /// The lists, and how much memory they may take.
    type Space = (Lists, usize);

    fn space(&self, memory: &mut usize) -> Self::Space {
        *memory /= 2;
        (Lists::default(), *memory)
    }

    #[inline]
    fn encode(
        &self,
        Scanned { row, tid, .. }: Scanned,
        space: &mut Self::Space,
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    ) {
        let (lists, memory) = space;
        scratch.run(|| self.gin.extract(row, |key| lists.add(self, key, tid.item())));
        if lists.postings.footprint() >= *memory {
            lists.drain(self, sorter);
        }
    }

    fn finish(&self, (mut lists, _): Self::Space, sorter: &mut Sorter) {
        lists.drain(self, sorter);
    }
}

impl Sink for Regrouper<'_, Packer<'_>> {
    fn push(&mut self, record: Record) {
        Regrouper::push(self, record);
    }

    fn finish(self, _records: u64) -> u64 {
        Regrouper::finish(self).finish()
    }
}
