//! The search of an index all of whose keys we can read, which tests tuples in place.

use brisk_keys::distance::{Distance, Origin};
use brisk_keys::{Query, Verdict};
use brisk_memory::BigVec;

use super::matches::{Matches, Recheck};
use super::visit::Distances;
use super::walk::Search;
use crate::gist::layout::Layout;
use crate::gist::sieve::Sieve;
use crate::pg::data::memory::Scratch;
use crate::pg::data::tuple::Tuple;
use crate::pg::exec::index_only::IndexOnly;
use crate::pg::exec::index_scan::{Operand, ScanDesc};
use crate::pg::storage::page::Page;
use crate::pg::{BlockNumber, OffsetNumber};
use crate::stats::{self, Counter};

/// With more conditions than this, a page takes long however quick each one is.
const FEW_TESTS: usize = 64;
/// About how many parts of an operand are read to find the one for a key.
const PARTS_PER_START: usize = 3;

#[allow(clippy::large_enum_variant, reason = "nearly every test is a query")]
enum Test {
    IsNull,
    IsNotNull,
    Query(Query),
}

pub struct Native<L> {
    layout: L,
    scratch: Scratch,
    sieve: Sieve,
    tests: BigVec<(usize, Test)>,
    /// The tests that are made anew for each page, since their operands have many parts: each one's place, and how
    /// many parts it has read so far.
    by_page: BigVec<(usize, usize)>,
    /// The origin is `None` if it is NULL.
    origins: BigVec<(usize, Option<Origin>)>,
    is_slow: bool,
    candidates: Vec<OffsetNumber>,
}

impl<L: Layout> Native<L> {
    pub fn new(layout: L) -> Self {
        let (sieve, tests, by_page, origins) = Default::default();
        let (scratch, candidates) = (Scratch::new(), Vec::with_capacity(64));
        Self { layout, scratch, sieve, tests, by_page, origins, is_slow: false, candidates }
    }

    /// Finds the page's candidates, and readies the tests for them.
    #[inline]
    fn open(&mut self, scan: &ScanDesc, page: Page) {
        self.layout.sift(&self.sieve, page, &mut self.candidates);
        if !self.by_page.is_empty() {
            self.focus(scan, page);
        }
    }

    /// A search that has come to read as many parts as its operand has converts them all after all.
    #[cold]
    fn focus(&mut self, scan: &ScanDesc, page: Page) {
        let Self { layout, scratch, tests, by_page, candidates, .. } = self;
        for at in (0..by_page.len()).rev() {
            let (place, spent) = by_page[at];
            let condition = &scan.conditions()[place];
            let Operand::One(operand) = scan.operand(condition) else {
                unreachable!("a scan's keys change only as it starts")
            };
            let column = &layout.columns()[condition.column()];
            let key = |&offset| layout.key(page.tuple(offset), condition.column());
            let keys = BigVec::from_iter(candidates.iter().filter_map(key));
            let mut starts =
                BigVec::from_iter(keys.iter().flat_map(|it| column.domain.key(it).starts()));
            tests[place].1 = Test::Query(scratch.lend(|memory| {
                let parts = column.read_multirange(operand, memory);
                by_page[at].1 = spent + PARTS_PER_START * starts.len();
                if by_page[at].1 < parts.len() {
                    return column.query_near(condition.strategy(), parts, &mut starts);
                }
                by_page.swap_remove(at);
                layout.query(condition, [operand].into_iter())
            }));
        }
    }

    /// Whether a match may lie below `downlink`. Its keys leave NULLs out of account.
    #[inline]
    fn reaches(&self, downlink: Tuple) -> bool {
        self.tests.iter().all(|(column, test)| match test {
            Test::IsNull => true,
            Test::IsNotNull => !downlink.lacks(*column),
            Test::Query(query) => self.layout.with_extent(downlink, *column, |extent| {
                extent.is_some_and(|it| query.reaches(&self.layout.columns()[*column].domain, it))
            }),
        })
    }

    #[inline]
    fn test(&self, tuple: Tuple) -> Verdict {
        let mut verdict = Verdict::Yes;
        for (column, test) in &self.tests {
            verdict = verdict.min(match test {
                Test::IsNull => tuple.lacks(*column).into(),
                Test::IsNotNull => (!tuple.lacks(*column)).into(),
                Test::Query(query) => self.layout.test(tuple, *column, query),
            });
            if verdict == Verdict::No {
                break;
            }
        }
        verdict
    }

    /// A leaf tuple's distances, or at most those of the tuples below a downlink.
    fn distances(&self, tuple: Tuple, is_leaf: bool) -> impl Iterator<Item = Distance> {
        self.origins.iter().map(move |(column, origin)| {
            match (origin, self.layout.key(tuple, *column)) {
                (Some(origin), Some(key)) => {
                    origin.to_key(self.layout.columns()[*column].domain.key(&key), is_leaf)
                }
                _ => Distance::NULL,
            }
        })
    }
}

impl<L: Layout> Search for Native<L> {
    type Trail = ();
    const REREADS: bool = true;

    fn counter(&self) -> &'static Counter {
        &stats::GIST_SCANS
    }

    fn prepare(&mut self, scan: &ScanDesc) -> bool {
        let Self { layout, scratch, sieve, tests, by_page, origins, is_slow, .. } = self;
        let columns = layout.columns();
        sieve.clear();
        tests.clear();
        by_page.clear();
        origins.clear();
        *is_slow = scan.conditions().len() > FEW_TESTS;
        scratch.lend(|memory| {
            for key in scan.conditions() {
                let column = &columns[key.column()];
                let test = match scan.operand(key) {
                    Operand::IsNull => Test::IsNull,
                    Operand::IsNotNull => Test::IsNotNull,
                    Operand::Null => return false,
                    Operand::One(value)
                        if column.has_many_parts(key.strategy(), key.operand_type(), value)
                            && scan.index.stock_method().is_none() =>
                    {
                        by_page.push((tests.len(), 0));
                        *is_slow = true;
                        Test::IsNotNull
                    }
                    Operand::One(value) => Test::Query(layout.query(key, [value].into_iter())),
                    Operand::Any(array) => Test::Query(layout.query(key, array.elements(memory))),
                };
                if let Test::Query(query) = &test {
                    if query.is_hopeless() {
                        // Core counts a search for anything but NULL.
                        scan.count_search();
                        return false;
                    }
                    if let Some(window) = query.window(&column.domain) {
                        sieve.add(key.column(), window);
                    }
                    *is_slow |= query.is_slow(&column.domain);
                }
                tests.push((key.column(), test));
            }
            origins.extend(scan.orderings().iter().map(|key| match scan.operand(key) {
                Operand::One(value) => (
                    key.column(),
                    Some(columns[key.column()].origin(scan.index, key.strategy(), value)),
                ),
                _ => (key.column(), None),
            }));
            true
        })
    }

    #[inline]
    fn is_slow(&self) -> bool {
        self.is_slow
    }

    #[inline]
    fn branch(
        &mut self,
        scan: &ScanDesc,
        page: Page,
        (): &(),
        mut follow: impl FnMut(BlockNumber, (), Distances),
    ) {
        self.open(scan, page);
        for downlink in self.candidates.iter().rev().map(|&offset| page.tuple(offset)) {
            if self.reaches(downlink) {
                follow(downlink.tid().block(), (), self.distances(downlink, false).collect());
            }
        }
    }

    #[inline]
    fn gather(&mut self, scan: &ScanDesc, leaf: Page, (): &(), matches: &mut Matches) {
        self.open(scan, leaf);
        let (skips_dead, keeps_tuples) = (scan.trusts_dead_hints(), scan.is_index_only());
        for &offset in &self.candidates {
            let pointer = leaf.pointer(offset);
            let tuple = leaf.tuple_at(pointer);
            let verdict =
                if skips_dead && pointer.is_dead() { Verdict::No } else { self.test(tuple) };
            if verdict != Verdict::No {
                let recheck = Recheck { conditions: verdict == Verdict::Maybe, distances: false };
                let kept = keeps_tuples.then_some(tuple);
                matches.add((offset, tuple.tid()), kept, recheck, self.distances(tuple, true));
            }
        }
    }

    #[inline]
    fn deliver(
        &self,
        scan: &mut ScanDesc,
        matches: &mut Matches,
        index_only: Option<&mut IndexOnly>,
    ) -> bool {
        matches.deliver(scan, &self.layout, index_only)
    }
}
