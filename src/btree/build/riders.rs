//! One scan of a table for several of its B-trees.
//!
//! REINDEX TABLE, VACUUM FULL and CLUSTER rebuild a table's indexes one after the other. The build
//! of one may take the next few along as *riders*, and sort their rows too. Those runs wait in the
//! leader's memory, and each rider's own build packs them, under its own rules. They never go to a
//! file, which would take more temporary space than the command has on stock: if memory runs short,
//! the riders are dropped, and scan for themselves.

use std::collections::VecDeque;

use brisk_memory::BigVec;
use brisk_sort::{HeldRun, Tally};

use super::records::Records;
use super::trial;
use crate::build::{self, Totals};
use crate::pg::Oid;
use crate::pg::data::tuple::HEADER;
use crate::pg::ffi::local::backend_local;
use crate::pg::hooks::chain::{Next, Wrapper};
use crate::pg::hooks::command::{COMMANDS, Command, Verb};
use crate::pg::process::link::Link;
use crate::pg::process::{parallel, session};
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::page::PAGE_BYTES;
use crate::pg::storage::source::Source;
use crate::settings;

/// The rows of all the indexes of one scan may take one part in this many of the memory. The rest is
/// for sorting them, and for the time when they are both in a worker and in the leader.
pub const MEMORY_SHARE: usize = 2;
/// Each takes memory beside its rows.
const MOST_RIDERS: usize = 32;
/// A smaller table is read again in less time than it takes to hand its rows over.
const LEAST_BLOCKS: u32 = 128;

/// To gather a byte of a rider in the leader, and to give it out again, takes as long as to scan this
/// many of the table from the kernel's cache. A scan in shared buffers is cheaper still.
const HAND_OVER_COST: f64 = 2.0;

/// A rider's sorted rows.
pub struct Sorted {
    pub runs: BigVec<HeldRun>,
    pub tally: Tally,
}

impl Sorted {
    /// Frees each block as it goes.
    pub fn send(self, link: &Link) {
        link.send(&[self.tally]);
        let runs = BigVec::from_iter(self.runs.into_iter().map(HeldRun::into_blocks));
        link.send(&BigVec::from_iter(runs.iter().map(|blocks| blocks.len())));
        runs.into_iter().flatten().for_each(|block| link.send(&block));
    }

    pub fn receive_more(&mut self, link: &Link) {
        self.tally += link.receive_one();
        let run = |blocks: usize| (0..blocks).map(|_| link.receive()).collect();
        self.runs.extend(link.receive().into_iter().map(run));
    }
}

struct Waiting {
    index: Oid,
    /// The table's lock has kept its rows as they were only if this is still the transaction.
    transaction: u32,
    runs: BigVec<HeldRun>,
    totals: Totals,
}

backend_local! {
    /// `None` unless the innermost command rebuilds whole tables.
    static WAITING: Option<VecDeque<Waiting>> = None;
}

pub fn install() {
    let before = |command: &Command| rebuilds_tables(command) || is_in_command();
    COMMANDS.subscribe(Wrapper { before, around: run_command });
}

/// Whether it may rebuild all indexes of each table that it works on.
fn rebuilds_tables(command: &Command) -> bool {
    matches!(command.verb, Verb::ReindexTables | Verb::Vacuum | Verb::Cluster)
}

fn is_in_command() -> bool {
    WAITING.with_borrow(Option::is_some)
}

/// Runs a command, and drops what its builds have left, however it ends.
fn run_command(command: &Command, next: Next) {
    struct Outer(Option<VecDeque<Waiting>>);
    impl Drop for Outer {
        fn drop(&mut self) {
            WAITING.set(self.0.take());
        }
    }
    let _outer = Outer(WAITING.replace(rebuilds_tables(command).then(VecDeque::new)));
    next.run();
}

pub fn keep(index: &Index, runs: BigVec<HeldRun>, totals: Totals) {
    let rider = Waiting { index: index.oid(), transaction: session::transaction(), runs, totals };
    WAITING.with_borrow_mut(|waiting| waiting.as_mut().expect("a command runs").push_back(rider));
}

/// The index's rows, if it is the next rider. If it is not, no other's turn will come.
pub fn take(index: &Index) -> Option<(BigVec<HeldRun>, Totals)> {
    let transaction = session::transaction();
    WAITING.with_borrow_mut(|waiting| {
        let waiting = waiting.as_mut()?;
        let next =
            waiting.pop_front_if(|it| it.index == index.oid() && it.transaction == transaction);
        if next.is_none() {
            waiting.clear();
        }
        next.map(|rider| (rider.runs, rider.totals))
    })
}

/// The indexes that are next in line, as far as they are ours to build, are expected to fit, and
/// cost less to take along than a scan of their own would.
pub fn choose<'a>(source: &Source<'a>, workers: usize) -> Vec<Held<'a, Index>> {
    let Source { table, index, .. } = *source;
    if !is_in_command()
        || !settings::ENABLE_SHARED_SCAN.get()
        || source.is_concurrent()
        || !table.has_heap_routine()
        || table.blocks() < LEAST_BLOCKS && !settings::EAGER.get()
    {
        return vec![];
    }
    let rows = table.estimated_rows();
    let bytes =
        |index: &Index| rows * (HEADER + index.estimated_width()).next_multiple_of(8) as f64;
    let table_bytes = f64::from(table.blocks()) * PAGE_BYTES as f64;
    let cost = match (workers, table.stays_in_buffers()) {
        (0, _) => 1.0,
        (_, false) => HAND_OVER_COST,
        (_, true) => f64::INFINITY,
    };
    let mut room = (build::memory(1) / MEMORY_SHARE) as f64 - bytes(index);
    let rides = |rider: &Held<Index>| {
        room -= bytes(rider);
        room > 0.0
            && rider.stock_method() == Some(StockMethod::Btree)
            && (cost * bytes(rider) < table_bytes || settings::EAGER.get())
            // An expression may be one that no worker can run.
            && parallel::plan_workers(table, rider) == workers
            && trial::judge(&source.beside(rider), &Records::new(rider), workers).is_ok()
    };
    let later = table.index_oids().into_iter().skip_while(|&oid| oid != index.oid()).skip(1);
    later.map_while(|oid| table.open_index(oid)).take_while(rides).take(MOST_RIDERS).collect()
}
