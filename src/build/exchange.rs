//! Lets every process of a build merge a part of what all of them have sorted.
//!
//! Each leaves its runs in a temporary file of its own, as core's workers do, and tells the leader
//! which slots they take. The leader samples the runs, cuts the key range into *slices*, and tells
//! everyone. A process then takes the next slice that is free, searches each run for its ends, and
//! merges what lies between them. No record passes through the leader.

use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;

use brisk_memory::BigVec;
use brisk_sort::{Block, Merge, Order, Record, RunFile, StoredRun, records};

use super::memory::memory;
use super::{Server, Sorter};
use crate::pg::process::link::Link;
use crate::pg::process::parallel::Team;
use crate::pg::process::session::Progress;
use crate::settings;

/// While there are fewer runs than this in all, another makes the merge hardly slower.
const FEW_RUNS: usize = 64;
/// Slices come in rounds of one for each process. Those of a round are half as large as those of the
/// one before, so that no process waits long for the last.
const MOST_ROUNDS: usize = 4;
/// Fewer blocks than this are not worth a slice. Finding a slice's ends reads a dozen of each run, so
/// there is a further round only for so many blocks of each run and process.
const SLICE_BLOCKS: usize = 16;
const ROUND_BLOCKS: usize = 6;

pub struct Exchange<'a> {
    team: &'a Team,
    /// This process's part of `maintenance_work_mem`.
    pub memory: usize,
    /// Each process's file, as far as it has been opened.
    files: Vec<Option<Rc<RunFile>>>,
    /// Each process's runs.
    runs: Vec<BigVec<StoredRun>>,
    /// The first record of each slice after the first.
    splitters: Block,
}

impl<'a> Exchange<'a> {
    pub fn new(team: &'a Team) -> Self {
        let mut files = vec![None; team.planned_size()];
        files[team.number] = Some(RunFile::new(team.create_file()));
        Self {
            team,
            memory: memory(team.planned_size()),
            files,
            runs: vec![],
            splitters: Block::new(),
        }
    }

    /// Receives what [`send_runs`] has sent of a process's runs. Only then is its file sure to be there.
    pub fn receive_runs(&mut self, link: &Link, process: usize) -> BigVec<StoredRun> {
        let count: usize = link.receive_one();
        (0..count)
            .map(|_| StoredRun {
                slots: BigVec::from(&link.receive()[..]),
                file: self.file(process),
            })
            .collect()
    }

    fn file(&mut self, process: usize) -> Rc<RunFile> {
        let open = || RunFile::new(self.team.open_file(process));
        Rc::clone(self.files[process].get_or_insert_with(open))
    }

    pub fn own_file(&mut self) -> Rc<RunFile> {
        self.file(self.team.number)
    }

    /// How many runs each process may leave, if any process is to merge them all.
    pub fn most_runs(&self) -> usize {
        brisk_sort::fan_in(self.memory) / self.team.planned_size()
    }

    pub fn sorter(&mut self) -> Sorter {
        let direct_runs = self.most_runs().min(FEW_RUNS / self.team.planned_size());
        Sorter::for_file(self.memory, &self.own_file(), direct_runs, Server)
    }

    /// The leader's part: learns of the workers' runs, and sends them the plan. It makes one slice
    /// unless it `may_divide`.
    pub fn lead(
        &mut self,
        own: BigVec<StoredRun>,
        links: &[Link],
        may_divide: bool,
        order: &impl Order,
    ) {
        self.runs = vec![own];
        for (link, process) in links.iter().zip(1..) {
            let runs = self.receive_runs(link, process);
            self.runs.push(runs);
        }
        let runs = BigVec::from_iter(self.runs.iter().flatten().cloned());
        let blocks: usize = runs.iter().map(|run| run.slots.len()).sum();
        let processes = self.runs.len();
        let slices = match may_divide {
            true if settings::EAGER.get() => processes * MOST_ROUNDS,
            true => {
                let rounds = blocks / (ROUND_BLOCKS * runs.len() * processes).max(1);
                (processes * rounds.clamp(1, MOST_ROUNDS)).min(blocks / SLICE_BLOCKS)
            }
            false => 1,
        };
        if slices > 1 {
            let sizes = Vec::from_iter((0..slices).map(|at| 1 << (MOST_ROUNDS - at / processes)));
            self.splitters = brisk_sort::splitters(&runs, &sizes, order);
        }
        for link in links {
            link.send(&self.splitters);
            if self.slices() > 1 {
                link.send(&[processes]);
                self.runs.iter().for_each(|runs| send_runs(link, runs));
            }
        }
    }

    /// A worker's part. If there is only one slice, it is the leader's.
    pub fn follow(&mut self, own: &[StoredRun], link: &Link) {
        send_runs(link, own);
        self.splitters = link.receive();
        if self.slices() > 1 {
            let processes = 0..link.receive_one();
            self.runs = processes.map(|process| self.receive_runs(link, process)).collect();
        }
    }

    pub fn slices(&self) -> usize {
        1 + records(&self.splitters).count()
    }

    pub fn take_slice(&self) -> Option<usize> {
        Some(self.team.counters()[0].fetch_add(1, Relaxed) as usize)
            .filter(|&it| it < self.slices())
    }

    /// The first record after a slice.
    pub fn end_of(&self, slice: usize) -> Option<Record<'_>> {
        records(&self.splitters).nth(slice)
    }

    pub fn merge<'o, O: Order>(&self, slice: usize, order: &'o O) -> Merge<'o, O, Server> {
        let bounds = [slice.checked_sub(1).and_then(|it| self.end_of(it)), self.end_of(slice)];
        let sources = self.runs.iter().flatten().map(|run| run.slice(bounds, order) as _);
        Merge::new(sources, order, Server)
    }

    /// Counts records that this process has written, for the leader's report of progress.
    pub fn count_written(&self, records: u64) {
        Progress::TuplesDone.set(self.team.counters()[1].fetch_add(records, Relaxed) + records);
    }
}

pub fn send_runs(link: &Link, runs: &[StoredRun]) {
    link.send(&[runs.len()]);
    runs.iter().for_each(|run| link.send(&run.slots));
}
