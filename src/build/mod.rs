//! The front of every build: scan the table, encode each row once, and sort, with as many
//! processes as the server allows. The caller packs the sorted stream into pages.
//!
//! Each process sorts its own share. A worker then sends the leader its totals, its sorted records
//! block by block, and an empty message; the leader merges those streams with its own.

mod host;

use std::cmp::Ordering;
use std::ffi::CStr;

use brisk_sort::{Merge, Record, Sorter, Source as Records};
use bytemuck::{Pod, Zeroable};

pub use self::host::{SortHost, TieBreaker};
use crate::pg::am::Built;
use crate::pg::heap::{RowCounts, Scanned, Source};
use crate::pg::memory::Scratch;
use crate::pg::parallel::{self, Crew, Inbox, Worker};
use crate::pg::session::{Progress, maintenance_work_mem};
use crate::stats;

/// What one kind of index makes of a row.
pub trait Recipe {
    /// What one process keeps from row to row.
    type Space;

    /// Takes whatever it needs out of the sort's `memory`.
    fn space(&self, memory: &mut usize) -> Self::Space;

    /// Emits any number of records. `scratch` is for what the server allocates on the way, and
    /// `emit` is called outside it.
    fn encode(
        &self,
        scanned: Scanned,
        space: &mut Self::Space,
        scratch: &mut Scratch,
        emit: impl FnMut(Record),
    );

    /// Emits what has been held back.
    fn finish(&self, _space: Self::Space, _emit: impl FnMut(Record)) {}

    /// Orders the payloads of two records whose keys are equal.
    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Totals {
    /// Live rows in the table, in the index or not.
    pub rows: f64,
    pub entries: u64,
    pub payload_bytes: u64,
    rows_by_page: u64,
    runs_spilled: u64,
    broken_hot_chains: u64,
}

/// The numbers are those of a B-tree's build, whose names for them are core's.
#[derive(Clone, Copy)]
enum Phase {
    Scanning = 2,
    Sorting,
    Writing = 5,
}

pub fn phase_name(phase: u64) -> Option<&'static CStr> {
    let names = [
        (1, c"initializing"),
        (Phase::Scanning as u64, c"scanning table"),
        (Phase::Sorting as u64, c"sorting tuples"),
        (Phase::Writing as u64, c"writing pages"),
    ];
    names.into_iter().find(|&(number, _)| number == phase).map(|(_, name)| name)
}

impl Phase {
    fn enter(self) {
        Progress::Subphase.set(self as u64);
    }
}

/// How many entries are written between two reports of progress.
const PROGRESS_STRIDE: u64 = 4096;

/// Takes the records of a build, in order.
pub trait Sink {
    fn push(&mut self, record: Record);
    /// Returns how many entries the index has.
    fn finish(self, records: u64) -> u64;
}

/// Runs a build. `worker_entry` names an exported function that calls [`work`] with the same recipe.
pub fn run<S: Sink>(
    source: &Source,
    recipe: &impl Recipe,
    worker_entry: &CStr,
    open: impl FnOnce(&Totals) -> S,
) -> Built {
    Phase::Scanning.enter();
    let crew = Crew::launch(source, parallel::planned_workers(source), worker_entry);
    let host = SortHost(|a: &[u8], b: &[u8]| recipe.break_tie(a, b));
    let mut share = Share::new(recipe, &host, crew.as_ref().map_or(1, Crew::participants));
    let rows = match &crew {
        Some(crew) => crew.scan(source, |scanned| share.add(scanned)),
        None => source.scan(|scanned| share.add(scanned)),
    };

    Phase::Sorting.enter();
    let (mut totals, mut streams) = share.sort(rows, source);
    for inbox in crew.iter().flat_map(Crew::inboxes) {
        let mut message = Vec::new();
        inbox.receive(&mut message);
        totals.add(bytemuck::pod_read_unaligned(&message));
        streams.push(Box::new(WorkerStream(Some(inbox))));
        stats::BUILD_WORKERS.add(1);
    }
    if totals.broken_hot_chains > 0 {
        source.note_broken_hot_chain();
    }
    stats::BUILD_ROWS_BY_PAGE.add(totals.rows_by_page);
    stats::BUILD_RUNS_SPILLED.add(totals.runs_spilled);

    Phase::Writing.enter();
    Progress::TuplesTotal.set(totals.entries);
    let (mut merge, mut sink, mut written) = (Merge::new(streams, &host), open(&totals), 0);
    while let Some(record) = merge.next_record() {
        sink.push(record);
        written += 1;
        if written % PROGRESS_STRIDE == 0 {
            Progress::TuplesDone.set(written);
        }
    }
    assert_eq!(written, totals.entries, "the sort lost entries");
    drop(merge);
    crew.into_iter().for_each(Crew::finish);
    let entries = sink.finish(written);
    Progress::TuplesDone.set(written);
    Built { rows: totals.rows, entries: entries as f64 }
}

/// A parallel worker's part in [`run`].
pub fn work(worker: &Worker, recipe: &impl Recipe) {
    let host = SortHost(|a: &[u8], b: &[u8]| recipe.break_tie(a, b));
    let mut share = Share::new(recipe, &host, worker.participants);
    let rows = worker.scan(|scanned| share.add(scanned));
    let (totals, streams) = share.sort(rows, &worker.source);
    worker.send(bytemuck::bytes_of(&totals));

    let (mut merge, mut block) = (Merge::new(streams, &host), Vec::new());
    loop {
        block.clear();
        merge.refill(&mut block);
        worker.send(&block);
        if block.is_empty() {
            return;
        }
    }
}

/// The rows that one process scans.
struct Share<'a, R: Recipe, H> {
    recipe: &'a R,
    space: R::Space,
    scratch: Scratch,
    sorter: Sorter<&'a H>,
    totals: Totals,
}

impl<'a, R: Recipe, H: brisk_sort::Host> Share<'a, R, H> {
    fn new(recipe: &'a R, host: &'a H, participants: usize) -> Self {
        let mut memory = maintenance_work_mem() / participants;
        let space = recipe.space(&mut memory);
        let sorter = Sorter::new(memory, host);
        Self { recipe, space, scratch: Scratch::new(), sorter, totals: Totals::zeroed() }
    }

    #[inline(always)]
    fn add(&mut self, scanned: Scanned) {
        let Self { recipe, space, scratch, sorter, totals } = self;
        recipe.encode(scanned, space, scratch, |record| totals.keep(record, sorter));
    }

    fn sort(mut self, counts: RowCounts, source: &Source) -> (Totals, Vec<Box<dyn Records + 'a>>) {
        self.recipe.finish(self.space, |record| self.totals.keep(record, &mut self.sorter));
        let runs_spilled = self.sorter.runs_spilled() as u64;
        let broken_hot_chains = source.has_broken_hot_chain().into();
        let RowCounts { live_rows: rows, by_page: rows_by_page } = counts;
        let totals = Totals { rows, rows_by_page, runs_spilled, broken_hot_chains, ..self.totals };
        (totals, self.sorter.finish())
    }
}

impl Totals {
    #[inline(always)]
    fn keep(&mut self, record: Record, sorter: &mut Sorter<impl brisk_sort::Host>) {
        self.entries += 1;
        self.payload_bytes += record.payload.len() as u64;
        sorter.push(record.key, record.payload);
    }

    fn add(&mut self, other: Self) {
        self.rows += other.rows;
        self.entries += other.entries;
        self.payload_bytes += other.payload_bytes;
        self.rows_by_page += other.rows_by_page;
        self.runs_spilled += other.runs_spilled;
        self.broken_hot_chains += other.broken_hot_chains;
    }
}

/// `None` once the worker has said that it is done.
struct WorkerStream<'a>(Option<&'a Inbox>);

impl Records for WorkerStream<'_> {
    fn refill(&mut self, block: &mut Vec<u8>) {
        self.0.take_if(|inbox| {
            inbox.receive(block);
            block.is_empty()
        });
    }
}
