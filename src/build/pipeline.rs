//! A build in which each process sorts its own share, and the leader writes all pages.
//!
//! A worker sends the leader its totals, its sorted records block by block, and an empty block. The
//! leader merges those streams with its own, and its caller packs them into pages.

use std::ffi::CStr;

use brisk_memory::BigVec;
use brisk_sort::{Block, Merge, Order, Record, Source as Records, records};

use super::host::{Server, Sorter};
use super::memory::{is_affordable, memory};
use super::progress::{Phase, Totals};
use crate::pg::data::memory::Scratch;
use crate::pg::process::link::Link;
use crate::pg::process::parallel::{self, Crew, Worker};
use crate::pg::process::session::Progress;
use crate::pg::relation::table::Table;
use crate::pg::storage::heap_scan::TableScan;
use crate::pg::storage::source::{Built, Scanned, Source};
use crate::stats::{Reason, Verdict};
use crate::{settings, stats};

/// What one kind of index makes of a row.
pub trait Recipe: Order {
    /// What one process keeps from row to row.
    type Space;

    /// Takes whatever it needs out of the sort's `memory`.
    fn space(&self, memory: &mut usize) -> Self::Space;

    /// Pushes any number of records. `scratch` is for what the server allocates on the way, and the
    /// sorter is used outside it.
    fn encode(
        &self,
        scanned: Scanned,
        space: &mut Self::Space,
        scratch: &mut Scratch,
        sorter: &mut Sorter,
    );

    /// Whether rows have been left out, so that the records must not be written.
    fn has_given_up(&self, _space: &Self::Space) -> bool {
        false
    }

    /// Pushes what has been held back.
    fn finish(&self, _space: Self::Space, _sorter: &mut Sorter) {}

    fn workers(&self, source: &Source) -> usize {
        parallel::planned_workers(source)
    }

    /// What a worker needs beside the index, to make the same recipe.
    fn job(&self) -> &[u8] {
        &[]
    }
}

/// Takes the records of a build, in order.
pub trait Sink {
    fn push(&mut self, record: Record);
    /// Returns how many entries the index has.
    fn finish(self, records: u64) -> u64;
}

/// `None` writes nothing.
impl<S: Sink> Sink for Option<S> {
    #[inline]
    fn push(&mut self, record: Record) {
        self.iter_mut().for_each(|sink| sink.push(record));
    }

    fn finish(self, records: u64) -> u64 {
        self.map_or(0, |sink| sink.finish(records))
    }
}

/// Whether to take the build of an ordinary index from core, as far as its table and the system say.
pub fn may_replace_core(table: &Table) -> Verdict {
    Reason::SystemTable.unless(table.is_user_relation())?;
    Reason::SmallTable.unless(table.blocks() > 0 || settings::EAGER.get())?;
    Reason::Memory.unless(is_affordable())
}

/// Runs a build. `worker_entry` names an exported function that calls [`work`] with the same recipe.
pub fn run<S: Sink>(
    source: &Source,
    recipe: &impl Recipe,
    worker_entry: &CStr,
    open: impl FnOnce(&Totals) -> S,
) -> Built {
    Phase::Scanning.enter();
    let crew = Crew::launch(source, recipe.workers(source), worker_entry, recipe.job());
    let (mut totals, mut streams) = match &crew {
        Some(crew) => {
            sort(source, crew.team().scan(source.table), recipe, crew.team().planned_size())
        }
        None => sort(source, source.scan(), recipe, 1),
    };
    for link in crew.iter().flat_map(|crew| crew.links()) {
        totals += link.receive_one();
        streams.push(Box::new(WorkerStream(Some(link))));
        stats::BUILD_WORKERS.add(1);
    }

    totals.start_writing(source);
    let (mut sink, mut written) = (open(&totals), 0);
    Merge::new(streams, recipe, Server).for_each_block(|block| {
        for record in records(block) {
            sink.push(record);
            written += 1;
        }
        Progress::TuplesDone.set(written);
    });
    crew.into_iter().for_each(Crew::finish);
    totals.built(written, sink.finish(written))
}

/// The same for a recipe that may give up. Nothing is written then.
pub fn try_run<S: Sink>(
    source: &Source,
    recipe: &impl Recipe,
    worker_entry: &CStr,
    open: impl FnOnce(&Totals) -> S,
) -> Option<Built> {
    let mut is_whole = false;
    let built = run(source, recipe, worker_entry, |totals| {
        is_whole = totals.given_up == 0;
        is_whole.then(|| open(totals))
    });
    is_whole.then_some(built)
}

/// A parallel worker's part in [`run`].
pub fn work(Worker { source, team, link, .. }: &Worker, recipe: &impl Recipe) {
    let (totals, streams) = sort(source, team.scan(source.table), recipe, team.planned_size());
    link.send(&[totals]);
    Merge::new(streams, recipe, Server).for_each_block(|block| link.send(block));
    link.send(&Block::new());
}

/// Sorts the rows that one process scans.
fn sort<'a>(
    source: &Source,
    scan: TableScan,
    recipe: &impl Recipe,
    processes: usize,
) -> (Totals, BigVec<Box<dyn Records + 'a>>) {
    let mut memory = memory(processes);
    let (mut space, mut scratch) = (recipe.space(&mut memory), Scratch::new());
    let mut sorter = Sorter::new(memory, Server);
    let scanned = scan.run(source, |row| recipe.encode(row, &mut space, &mut scratch, &mut sorter));
    Phase::Sorting.enter();
    let given_up = recipe.has_given_up(&space).into();
    recipe.finish(space, &mut sorter);
    let (streams, sorted) = sorter.finish(recipe);
    (Totals { scanned, sorted, given_up }, streams)
}

/// `None` once the worker has said that it is done.
struct WorkerStream<'a>(Option<&'a Link>);

impl Records for WorkerStream<'_> {
    fn refill(&mut self, block: &mut Block) {
        block.clear();
        self.0.take_if(|link| {
            link.receive_into(block);
            block.is_empty()
        });
    }
}
