//! Builds of ordinary hash indexes, reached through hooks. Core writes every bucket empty, and then
//! inserts row by row. We sort the entries by bucket, and write each page once.

mod packer;

use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_sort::{Order, Record, ShortKey};

use self::packer::Packer;
use crate::build::{self, Recipe, Sorter};
use crate::pg::data::memory::Scratch;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::hash::page::{self, Buckets, Rules};
use crate::pg::hooks::swap::Builds;
use crate::pg::process::parallel::{self, Worker, export_worker};
use crate::pg::process::session::maintenance_work_mem;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::heap_page::MOST_ROWS;
use crate::pg::storage::page::PAGE_BYTES;
use crate::pg::storage::source::{Built, Scanned, Source};
use crate::pg::storage::temp_file::TempFile;
use crate::stats::{Path, Reason, Verdict};
use crate::{settings, stats};

export_worker!(brisk_hash_build_worker => work);

pub struct HashIndexes;

impl Builds for HashIndexes {
    const METHOD: StockMethod = StockMethod::Hash;

    fn build(source: &Source) -> Option<Built> {
        stats::note_build(source.index, build(source))
    }
}

pub fn explain(table: &Table, index: &Index, path: Path) -> Verdict {
    Reason::Method.unless(path == Path::Build)?;
    plan(table, index).map(drop)
}

/// The rules, the rows that are expected and the buckets for those, if the build is to be ours.
fn plan<'a>(table: &Table, index: &'a Index) -> Result<(Rules<'a>, f64, Buckets), Reason> {
    Reason::HashBuildOff.unless(settings::ENABLE_HASH_BUILD.get())?;
    build::may_replace_core(table)?;
    let (rules, expected) = (Rules::new(index), table.estimated_rows());
    let planned = rules.buckets_for(expected);
    Reason::TempSpace.unless(!may_fail_alone(table, planned))?;
    Ok((rules, expected, planned))
}

/// The index gets the buckets that core would have started with, or more if the rows need them.
fn build(source: &Source) -> Result<Built, Reason> {
    let (rules, expected, planned) = plan(source.table, source.index)?;
    let entries = Entries { rules, low_bits: planned.low_bits() as u8 };
    let built = build::run(source, &entries, c"brisk_hash_build_worker", |totals| {
        let buckets = rules.buckets_for(expected.max(totals.sorted.records as f64));
        Packer::new(source.index, rules, buckets)
    });
    stats::HASH_BUILDS.add(1);
    Ok(built)
}

/// Core sorts only an index that it expects to outgrow memory. Otherwise it takes no temporary space,
/// however many rows there turn out to be.
fn may_fail_alone(table: &Table, planned: Buckets) -> bool {
    let most_bytes = u64::from(table.blocks()) * (MOST_ROWS * size_of::<page::Entry>()) as u64;
    (planned.0 as usize) < maintenance_work_mem() / PAGE_BYTES
        && most_bytes > build::memory(1) as u64 / 4
        && TempFile::limit().is_some_and(|limit| most_bytes > limit)
}

fn work(worker: &Worker) {
    let rules = Rules::new(worker.source.index);
    build::work(worker, &Entries { rules, low_bits: worker.job[0] });
}

struct Entries<'a> {
    rules: Rules<'a>,
    /// So many bits of a code go into its bucket's number, however many rows there turn out to be.
    low_bits: u8,
}

impl Entries<'_> {
    /// Those bits, and then the others from the lowest up. So each bucket's entries come together
    /// whatever the number of buckets, and if that was foreseen, the buckets come in their order.
    #[inline(always)]
    fn position(&self, entry: Record) -> (u32, Tid) {
        let code = page::code_of(entry.bytes());
        let rest = (code >> self.low_bits).reverse_bits() >> self.low_bits;
        (code << (32 - self.low_bits) | rest, Tuple(entry.bytes()).tid())
    }
}

impl Order for Entries<'_> {
    #[inline(always)]
    fn short_key(&self, entry: Record) -> Option<ShortKey> {
        let (place, Tid(tid)) = self.position(entry);
        Some([u64::from(place) << 32 | tid >> 16, tid << 48, 0])
    }

    fn write_key(&self, _: Record, _: usize, _: &mut Bytes) {
        unreachable!("every key is short")
    }

    fn compare(&self, a: Record, b: Record) -> Ordering {
        self.position(a).cmp(&self.position(b))
    }
}

impl Recipe for Entries<'_> {
    type Space = ();

    fn space(&self, _: &mut usize) {}

    /// A hash index holds no NULL.
    #[inline(always)]
    fn encode(&self, scanned: Scanned, (): &mut (), scratch: &mut Scratch, sorter: &mut Sorter) {
        if let Some(code) = scratch.run(|| self.rules.code(scanned.row)) {
            sorter.push(self, &page::entry(scanned.tid, code));
        }
    }

    fn workers(&self, source: &Source) -> usize {
        if self.rules.is_parallel_safe() { parallel::planned_workers(source) } else { 0 }
    }

    fn job(&self) -> &[u8] {
        std::slice::from_ref(&self.low_bits)
    }
}
