//! The search of an index with any opclasses, for the conditions that core's scan cannot take.
//!
//! It is one pass however many lists there are, so it finds no row twice and keeps the order of a
//! nearest-first scan. A column of ours gets our own test, and any other its opclass's functions.

use std::cell::Cell;
use std::rc::Rc;

use brisk_keys::distance::Distance;
use brisk_keys::{Domain, Query, Verdict};
use brisk_memory::BigVec;

use super::matches::{Matches, Recheck};
use super::survivors::{Survivors, Table, Tables};
use super::visit::Distances;
use super::walk::Search;
use crate::gist::layout::Own;
use crate::opclass::Column;
use crate::pg::data::memory::{Memory, Scratch};
use crate::pg::exec::index_only::IndexOnly;
use crate::pg::exec::index_scan::{Operand, ScanDesc};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::calls::CoreGist;
use crate::pg::gist::scan::{PageKey, Question, Ranking};
use crate::pg::process::session::work_mem;
use crate::pg::storage::page::Page;
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats::{self, Counter};

/// Beside `work_mem`, the tables of survivors may take this much for each operand. That is enough
/// for the pages from the root to a leaf.
const BYTES_PER_OPERAND: usize = 128;

#[allow(clippy::large_enum_variant, reason = "a scan has few")]
enum Test {
    IsNull,
    IsNotNull,
    Ours(Domain, Query),
    /// The question with this number, for any of so many operands.
    Theirs(usize, usize),
}

/// A tuple that has passed the tests so far.
#[derive(Clone, Copy)]
struct Candidate {
    offset: OffsetNumber,
    recheck: Recheck,
}

pub struct Mixed<'a> {
    /// `None` for a column that is left to its opclass.
    columns: Vec<Option<Column>>,
    opclasses: CoreGist<'a>,
    /// One for each condition, kept with what the opclass remembers from one search to the next.
    questions: BigVec<Question>,
    ranking: Ranking,
    /// For taking the operands apart.
    operand_memory: Scratch,
    /// Holds the keys of one column of a page.
    key_memory: Scratch,
    /// With their columns. Those with fewer operands come first, and spare the others work.
    tests: BigVec<(usize, Test)>,
    table_bytes: Rc<Cell<usize>>,
}

impl Test {
    fn calls(&self) -> usize {
        if let Self::Theirs(_, operands) = self { *operands } else { 0 }
    }
}

impl<'a> Mixed<'a> {
    pub fn new(scan: &ScanDesc<'a>, columns: Vec<Option<Column>>) -> Self {
        let opclasses = CoreGist::new(scan.index);
        Self {
            columns,
            questions: scan.conditions().iter().map(|key| opclasses.question(key)).collect(),
            ranking: opclasses.ranking(scan),
            opclasses,
            operand_memory: Scratch::new(),
            key_memory: Scratch::new(),
            tests: BigVec::new(),
            table_bytes: Rc::default(),
        }
    }

    /// Leaves the candidates that pass all tests. With `tables`, it adds one for each test.
    fn filter(
        &mut self,
        page: Page,
        trail: &Survivors,
        candidates: &mut Vec<Candidate>,
        mut tables: Option<&mut Vec<Option<Table>>>,
    ) {
        let Self { opclasses, questions, key_memory, tests, .. } = self;
        for (number, (column, test)) in tests.iter().enumerate() {
            check_for_interrupts();
            let mut table = None;
            let verdicts: Vec<_> = key_memory.lend(|memory| {
                let keys =
                    candidates.iter().map(|it| opclasses.key(page, it.offset, *column, memory));
                match test {
                    // A downlink's keys leave NULLs out of account.
                    Test::IsNull => {
                        keys.map(|key| (key.is_none() || !page.is_leaf()).into()).collect()
                    }
                    Test::IsNotNull => keys.map(|key| key.is_some().into()).collect(),
                    Test::Ours(domain, query) => {
                        let judge = |key: PageKey| {
                            let key = domain.key(key.stored.varlena(memory));
                            match page.is_leaf() {
                                true => query.test(domain, key),
                                false => query.reaches(domain, key.extent()).into(),
                            }
                        };
                        keys.map(|key| key.map_or(Verdict::No, judge)).collect()
                    }
                    Test::Theirs(question, operands) => {
                        let (keys, alive) = (Vec::from_iter(keys), trail.of(number, *operands));
                        let ask = |key: &PageKey, operand: u32| match questions[*question]
                            .ask(key, operand as usize)
                        {
                            (false, _) => Verdict::No,
                            (true, true) => Verdict::Maybe,
                            (true, false) => Verdict::Yes,
                        };
                        match tables.is_some() && *operands > 1 {
                            true => {
                                find_all(&keys, table.insert(Table::new(alive, page.len())), ask)
                            }
                            false => find_any(&keys, &alive, ask),
                        }
                    }
                }
            });
            tables.iter_mut().for_each(|tables| tables.push(table.take()));
            let mut verdicts = verdicts.into_iter();
            candidates.retain_mut(|candidate| {
                let verdict = verdicts.next().expect("one for each candidate");
                candidate.recheck.conditions |= verdict == Verdict::Maybe;
                verdict != Verdict::No
            });
        }
    }

    fn measure(&mut self, page: Page, candidate: &mut Candidate) -> Distances {
        let Self { opclasses, ranking, key_memory, .. } = self;
        let mut distances = Distances::new();
        for ordering in 0..ranking.len() {
            let (distance, recheck) = key_memory.lend(|memory| {
                let key = opclasses.key(page, candidate.offset, ranking.column(ordering), memory);
                key.and_then(|key| ranking.measure(ordering, &key)).unzip()
            });
            candidate.recheck.distances |= recheck == Some(true);
            distances.push(Distance::from_double(distance));
        }
        distances
    }
}

/// For each key, the verdict of the first operand that passes it.
///
/// An opclass may remember what it made of its last operand, so each operand meets all keys in turn.
fn find_any(
    keys: &[Option<PageKey>],
    operands: &[u32],
    mut ask: impl FnMut(&PageKey, u32) -> Verdict,
) -> Vec<Verdict> {
    let mut verdicts = vec![Verdict::No; keys.len()];
    let mut open =
        Vec::from_iter((0..).zip(keys).filter_map(|(at, key)| Some((at, key.as_ref()?))));
    for &operand in operands {
        if open.is_empty() {
            break;
        }
        open.retain(|&(at, key): &(usize, _)| {
            verdicts[at] = ask(key, operand);
            verdicts[at] == Verdict::No
        });
    }
    verdicts
}

/// The same for downlinks, each of which gets all the operands that pass it marked in `table`.
fn find_all(
    keys: &[Option<PageKey>],
    table: &mut Table,
    mut ask: impl FnMut(&PageKey, u32) -> Verdict,
) -> Vec<Verdict> {
    let mut verdicts = vec![Verdict::No; keys.len()];
    for position in 0..table.operands().len() {
        let operand = table.operands()[position];
        for (key, verdict) in keys.iter().zip(&mut verdicts) {
            if let Some(key) = key.as_ref().filter(|key| ask(key, operand) != Verdict::No) {
                table.mark(key.offset(), position);
                *verdict = Verdict::Maybe;
            }
        }
    }
    verdicts
}

fn all_of(page: Page, skips_dead: bool) -> Vec<Candidate> {
    let offsets = (1..).zip(page.pointers()).filter(|(_, it)| !(skips_dead && it.is_dead()));
    offsets.map(|(offset, _)| Candidate { offset, recheck: Recheck::default() }).collect()
}

/// The test of the condition with this number, unless nothing can pass it.
fn test_for(
    scan: &ScanDesc,
    (number, question): (usize, &mut Question),
    column: Option<&Column>,
    memory: Memory,
) -> Option<Test> {
    let key = &scan.conditions()[number];
    let (strategy, operand_type) = (key.strategy(), key.operand_type());
    let query = match (scan.operand(key), column) {
        (Operand::IsNull, _) => return Some(Test::IsNull),
        (Operand::IsNotNull, _) => return Some(Test::IsNotNull),
        (Operand::Null, _) => return None,
        (Operand::One(_) | Operand::Any(_), None) => {
            let operands = question.aim(scan, key);
            return (operands > 0).then_some(Test::Theirs(number, operands));
        }
        (Operand::One(value), Some(column)) => {
            column.query(strategy, operand_type, [value].into_iter())
        }
        (Operand::Any(array), Some(column)) => {
            column.query(strategy, operand_type, array.elements(memory))
        }
    };
    (!query.is_hopeless()).then_some(Test::Ours(column?.domain, query))
}

impl Search for Mixed<'_> {
    type Trail = Survivors;
    const REREADS: bool = false;

    fn counter(&self) -> &'static Counter {
        &stats::GIST_CORE_SCANS
    }

    fn prepare(&mut self, scan: &ScanDesc) -> bool {
        let Self { columns, questions, operand_memory, tests, ranking, .. } = self;
        tests.clear();
        ranking.aim(scan);
        let is_possible = operand_memory.lend(|memory| {
            scan.conditions().iter().enumerate().all(|(number, key)| {
                let test = test_for(
                    scan,
                    (number, &mut questions[number]),
                    columns[key.column()].as_ref(),
                    memory,
                );
                test.map(|test| tests.push((key.column(), test))).is_some()
            })
        });
        tests.sort_unstable_by_key(|(_, test)| test.calls());
        is_possible
    }

    fn is_slow(&self) -> bool {
        true
    }

    fn branch(
        &mut self,
        _: &ScanDesc,
        page: Page,
        trail: &Survivors,
        mut follow: impl FnMut(BlockNumber, Survivors, Distances),
    ) {
        let lists = self.tests.iter().map(|(_, test)| test.calls()).enumerate();
        let (mut bytes, mut limit) = (0, work_mem());
        for (number, count) in lists.filter(|&(_, count)| count > 1) {
            bytes += Table::footprint_for(trail.of(number, count).len(), page.len());
            limit += count * BYTES_PER_OPERAND;
        }
        // Without tables of their own, the children are asked about all that this page was.
        let mut tables = (bytes > 0 && self.table_bytes.get() + bytes <= limit).then(Vec::new);
        let mut candidates = all_of(page, false);
        self.filter(page, trail, &mut candidates, tables.as_mut());
        let tables = tables.map(|tables| Tables::new(tables, bytes, &self.table_bytes));
        for candidate in candidates.iter_mut().rev() {
            let own = tables.clone().map(|tables| Survivors(Some((tables, candidate.offset))));
            let child = page.tuple(candidate.offset).tid().block();
            follow(child, own.unwrap_or_else(|| trail.clone()), self.measure(page, candidate));
        }
    }

    fn gather(&mut self, scan: &ScanDesc, leaf: Page, trail: &Survivors, matches: &mut Matches) {
        let mut candidates = all_of(leaf, scan.trusts_dead_hints());
        self.filter(leaf, trail, &mut candidates, None);
        for mut candidate in candidates {
            let (distances, offset) = (self.measure(leaf, &mut candidate), candidate.offset);
            matches.add((offset, leaf.tuple(offset).tid()), None, candidate.recheck, distances);
        }
    }

    fn deliver(
        &self,
        scan: &mut ScanDesc,
        matches: &mut Matches,
        index_only: Option<&mut IndexOnly>,
    ) -> bool {
        if let Some(distances) = matches.next_distances().filter(|all| !all.is_empty()) {
            let doubles = distances.iter().map(|distance| distance.to_double());
            self.ranking.report(scan, doubles, matches.next_recheck().distances);
        }
        matches.deliver(scan, &Own::default(), index_only)
    }
}
