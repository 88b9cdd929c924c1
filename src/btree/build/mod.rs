//! Builds of ordinary B-trees. With one process, the pages are those that core's build would have
//! written. With several, the entries and their order are.

mod leaves;
mod level;
mod records;
pub mod riders;
mod scan;
mod slices;
mod tree;
mod trial;

use std::ffi::CStr;

use brisk_memory::BigVec;
use brisk_sort::{HeldRun, Merge, StoredRun};

use self::leaves::Leaves;
use self::records::Records;
use self::tree::Tree;
use super::order::Order;
use crate::build::{self, Exchange, Phase, Server, Sorter, Totals};
use crate::pg::btree::build::Rules;
use crate::pg::process::parallel::{self, Crew, Worker, export_worker};
use crate::pg::process::session::Progress;
use crate::pg::relation::handle::Held;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::bulk::PageWriter;
use crate::pg::storage::page::PAGE_BYTES;
use crate::pg::storage::source::{Built, Source};
use crate::pg::storage::temp_file::TempFile;
use crate::stats::{Reason, Verdict};
use crate::{settings, stats};

export_worker!(brisk_btree_build_worker => work);
export_worker!(brisk_btree_pack_worker => work_on_sorted);
const BUILD_WORKER: &CStr = c"brisk_btree_build_worker";
const PACK_WORKER: &CStr = c"brisk_btree_pack_worker";

/// With longer tuples, the high keys that processes hand over would add a tenth to the temporary
/// space. The leader then packs alone.
const LONGEST_DIVIDED: u64 = PAGE_BYTES as u64 / 16;
/// The leader packs fewer bytes of a rider than this in the time that workers take to start.
const LEAST_DIVIDED_RIDER: u64 = 4 << 20;

pub fn build(source: &Source) -> Result<Built, Reason> {
    let ridden = riders::take(source.index);
    may_build(source.table)?;
    let workers = parallel::planned_workers(source);
    let records = &Records::new(source.index);
    if ridden.is_none() {
        trial::judge(source, records, workers)?;
    }
    let build = Build { source, records, rules: Rules::new(source) };
    let built = match ridden {
        Some((runs, totals)) => build.of_sorted(runs, totals, workers),
        None => build.of_table(workers),
    };
    stats::BTREE_BUILDS.add(1);
    Ok(built)
}

fn may_build(table: &Table) -> Verdict {
    Reason::BtreeBuildOff.unless(settings::ENABLE_BTREE_BUILD.get())?;
    build::may_replace_core(table)
}

/// What a build would do now, as far as can be told without reading rows.
pub fn foresee(table: &Table, index: &Index) -> Verdict {
    may_build(table)?;
    trial::foresee(&Order::exact(index), parallel::plan_workers(table, index))
}

/// The leader's side.
struct Build<'a> {
    source: &'a Source<'a>,
    records: &'a Records<'a>,
    rules: Rules<'a>,
}

impl Build<'_> {
    fn order(&self) -> &Order {
        &self.records.order
    }

    fn of_table(&self, workers: usize) -> Built {
        let Self { source, records, .. } = *self;
        Phase::Scanning.enter();
        let riders = riders::choose(source, workers);
        let job: Vec<_> = riders.iter().map(|rider| rider.oid().to_u32()).collect();
        let Some(crew) = Crew::launch(source, workers, BUILD_WORKER, bytemuck::cast_slice(&job))
        else {
            let memory = build::memory(1);
            let mut sorter = Sorter::new(memory, Server);
            let (scanned, ridden) =
                scan::run(source.scan(), (source, records, &mut sorter), &riders, memory);
            for (index, riders::Sorted { runs, tally }) in riders.iter().zip(ridden) {
                riders::keep(index, runs, Totals { scanned, sorted: tally, given_up: 0 });
            }
            let (runs, sorted) = sorter.finish(self.order());
            let totals = Totals { scanned, sorted, given_up: 0 };
            totals.start_writing(source);
            let written = self.pack_alone(Merge::new(runs, self.order(), Server), self.writer());
            return totals.built(written, written);
        };

        let mut exchange = Exchange::new(crew.team());
        let (runs, mut totals, mut ridden) =
            sort_share(source, records, &riders, crew.team(), &mut exchange);
        for link in crew.links() {
            totals += link.receive_one();
            let kept: usize = link.receive_one();
            ridden.truncate(kept);
            link.send(&[ridden.len()]);
            ridden.iter_mut().for_each(|sorted| sorted.receive_more(link));
        }
        for (index, riders::Sorted { runs, tally }) in riders.iter().zip(ridden) {
            riders::keep(index, runs, Totals { sorted: tally, ..totals });
        }
        let built = self.pack_with(&crew, exchange, runs, totals);
        crew.finish();
        built
    }

    /// The build of a rider.
    fn of_sorted(&self, runs: BigVec<HeldRun>, totals: Totals, workers: usize) -> Built {
        stats::BTREE_SCANS_SPARED.add(1);
        // All of it would go to the leader's file, where stock's workers each write their part.
        let bytes = totals.sorted.bytes;
        let divides = TempFile::limit().is_none_or(|limit| 2 * bytes < limit)
            && (bytes >= LEAST_DIVIDED_RIDER || settings::EAGER.get());
        let Some(crew) =
            Crew::launch(self.source, usize::from(divides) * workers, PACK_WORKER, &[])
        else {
            totals.start_writing(self.source);
            let runs = runs.into_iter().map(|run| Box::new(run) as _);
            let written = self.pack_alone(Merge::new(runs, self.order(), Server), self.writer());
            return totals.built(written, written);
        };
        let mut exchange = Exchange::new(crew.team());
        let file = exchange.own_file();
        let store = |held: HeldRun| {
            let mut run = StoredRun::new(&file);
            run.extend(held);
            run
        };
        let runs = runs.into_iter().map(store).collect();
        drop(file);
        let built = self.pack_with(&crew, exchange, runs, totals);
        crew.finish();
        built
    }

    fn writer(&self) -> PageWriter<'_> {
        PageWriter::new(self.source.index)
    }

    fn pack_with(
        &self,
        crew: &Crew,
        mut exchange: Exchange,
        own: BigVec<StoredRun>,
        totals: Totals,
    ) -> Built {
        stats::BUILD_WORKERS.add(crew.links().len() as u64);
        totals.start_writing(self.source);
        let (order, writer) = (self.order(), self.writer());
        let may_divide = totals.sorted.bytes <= totals.sorted.records * LONGEST_DIVIDED;
        exchange.lead(own, crew.links(), may_divide, order);
        let written = match exchange.slices() {
            1 => self.pack_alone(exchange.merge(0, order), writer),
            count => {
                stats::BTREE_SLICES.add(count as u64);
                slices::lead(&mut exchange, crew.links(), writer, order, self.rules)
            }
        };
        if written != totals.sorted.records {
            self.rules.refuse_disorder();
        }
        totals.built(written, written)
    }

    /// Returns how many records the index has.
    fn pack_alone(&self, merge: Merge<Order, Server>, writer: PageWriter) -> u64 {
        let mut tree = Tree::new(writer, self.rules);
        let mut leaves = Leaves::new(self.order(), self.rules, |leaf| tree.add_page(0, leaf));
        merge.for_each_block(|block| {
            leaves.push(block);
            Progress::TuplesDone.set(leaves.records);
        });
        let (last, written) = (leaves.finish(None), leaves.records);
        tree.finish(last);
        written
    }
}

/// Scans this process's share of the table, and leaves the index's rows in its file.
fn sort_share(
    source: &Source,
    records: &Records,
    riders: &[Held<Index>],
    team: &parallel::Team,
    exchange: &mut Exchange,
) -> (BigVec<StoredRun>, Totals, Vec<riders::Sorted>) {
    let (scan, mut sorter) = (team.scan(source.table), exchange.sorter());
    let (scanned, ridden) =
        scan::run(scan, (source, records, &mut sorter), riders, exchange.memory);
    let (runs, sorted) = sorter.finish_in_file(exchange.most_runs(), &records.order);
    (runs, Totals { scanned, sorted, given_up: 0 }, ridden)
}

fn work(worker: &Worker) {
    let Worker { source, team, link, job } = worker;
    let records = Records::new(source.index);
    let open = |&oid: &u32| source.table.open_index(oid.into()).expect("a worker waits for locks");
    let riders: Vec<_> = bytemuck::cast_slice(job).iter().map(open).collect();
    let mut exchange = Exchange::new(team);
    let (runs, totals, ridden) = sort_share(source, &records, &riders, team, &mut exchange);
    link.send(&[totals]);
    link.send(&[ridden.len()]);
    ridden.into_iter().take(link.receive_one()).for_each(|sorted| sorted.send(link));
    help_to_pack(worker, exchange, &runs, &records.order);
}

fn work_on_sorted(worker: &Worker) {
    help_to_pack(worker, Exchange::new(&worker.team), &[], &Order::exact(worker.source.index));
}

fn help_to_pack(
    Worker { source, link, .. }: &Worker,
    mut exchange: Exchange,
    own: &[StoredRun],
    order: &Order,
) {
    exchange.follow(own, link);
    if exchange.slices() > 1 {
        slices::follow(
            &mut exchange,
            link,
            PageWriter::joining(source.index),
            order,
            Rules::new(source),
        );
    }
}
