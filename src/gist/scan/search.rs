//! A scan's conditions and distances, in the form that tests tuples in place.

use brisk_keys::distance::{Distance, Origin};
use brisk_keys::{Query, Verdict};
use smallvec::SmallVec;

use crate::gist::sieve::Sieve;
use crate::opclass::Columns;
use crate::pg::scan::{Operand, ScanDesc};
use crate::pg::tuple::Tuple;

#[allow(clippy::large_enum_variant, reason = "nearly every test is a query")]
enum Test {
    IsNull,
    IsNotNull,
    Query(Query),
}

/// One for each ORDER BY expression.
pub type Distances = SmallVec<[Distance; 1]>;

pub struct Search {
    pub columns: Columns,
    pub sieve: Sieve,
    tests: Vec<(usize, Test)>,
    /// The origin is `None` if it is NULL.
    origins: Vec<(usize, Option<Origin>)>,
}

impl Search {
    pub fn new(columns: Columns) -> Self {
        Self { columns, sieve: Sieve::default(), tests: Vec::new(), origins: Vec::new() }
    }

    /// Takes on the scan's current keys. Returns false if nothing can match them.
    pub fn prepare(&mut self, scan: &ScanDesc) -> bool {
        self.sieve.clear();
        self.tests.clear();
        for key in scan.conditions() {
            let (column, strategy, operand_type) =
                (&self.columns[key.column()], key.strategy(), key.operand_type());
            let test = match key.operand() {
                Operand::IsNull => Test::IsNull,
                Operand::IsNotNull => Test::IsNotNull,
                Operand::Null => return false,
                Operand::One(value) => {
                    Test::Query(column.query(strategy, operand_type, [value].into_iter()))
                }
                Operand::Any(array) => {
                    Test::Query(column.query(strategy, operand_type, array.elements()))
                }
            };
            if let Test::Query(query) = &test {
                if query.is_hopeless() {
                    return false;
                }
                if let Some(window) = query.window(&column.domain) {
                    self.sieve.add(key.column(), window);
                }
            }
            self.tests.push((key.column(), test));
        }

        self.origins.clear();
        self.origins.extend(scan.orderings().iter().map(|key| match key.operand() {
            Operand::One(value) => (
                key.column(),
                Some(self.columns[key.column()].origin(&scan.index, key.strategy(), value)),
            ),
            _ => (key.column(), None),
        }));
        true
    }

    pub fn is_ordered(&self) -> bool {
        !self.origins.is_empty()
    }

    /// Whether a match may lie below `downlink`. Its keys leave NULLs out of account.
    #[inline]
    pub fn reaches(&self, downlink: Tuple) -> bool {
        self.tests.iter().all(|(column, test)| match test {
            Test::IsNull => true,
            Test::IsNotNull => downlink.key(*column).is_some(),
            Test::Query(query) => downlink.key(*column).is_some_and(|key| {
                let domain = &self.columns[*column].domain;
                query.reaches(domain, domain.key(&key).extent())
            }),
        })
    }

    #[inline]
    pub fn test(&self, tuple: Tuple) -> Verdict {
        let mut verdict = Verdict::Yes;
        for (column, test) in &self.tests {
            let domain = &self.columns[*column].domain;
            verdict = verdict.min(match (test, tuple.key(*column)) {
                (Test::IsNull, None) | (Test::IsNotNull, Some(_)) => Verdict::Yes,
                (Test::Query(query), Some(key)) => query.test(domain, domain.key(&key)),
                _ => Verdict::No,
            });
            if verdict == Verdict::No {
                break;
            }
        }
        verdict
    }

    /// A leaf tuple's distances, or at most those of the tuples below a downlink.
    pub fn distances(&self, tuple: Tuple, is_leaf: bool) -> impl Iterator<Item = Distance> {
        self.origins.iter().map(move |(column, origin)| match (origin, tuple.key(*column)) {
            (Some(origin), Some(key)) => {
                origin.to_key(self.columns[*column].domain.key(&key), is_leaf)
            }
            _ => Distance::NULL,
        })
    }
}
