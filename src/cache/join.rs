//! Drops the rows for which a hash join above the scan has no partner, before their other columns are unpacked.

use std::cell::Cell;

use brisk_evaluate::{Bytes, Sieve};
use pgrx::pg_sys as sys;

use super::compile::{bytes_for, is_opaque};
use super::filter::retain;
use super::kind::Kind;
use super::scan_node::CacheScan;
use super::source::Source;
use crate::luck::Luck;
use crate::pg::exec::hash_join::JoinKey;
use crate::pg::hooks::chain::Wrapper;
use crate::pg::hooks::executor::QUERIES;
use crate::pg::plan::expr::Expr;
use crate::{settings, stats};

/// To add a key to a filter takes about as long as the join does for this part of a row.
const KEYS_PER_ROW: usize = 4;
/// The equalities that hold just if the bytes are the same, by their names in C. Those of integers are not listed.
const EQUALITIES: [&str; 6] =
    ["date_eq", "timestamp_eq", "enum_eq", "uuid_eq", "texteq", "bpchareq"];

thread_local! {
    /// Whether a scan has begun since a query last started to run.
    static HAS_NEW_SCAN: Cell<bool> = const { Cell::new(false) };
}

pub fn install() {
    QUERIES.subscribe(Wrapper {
        before: |query| {
            if HAS_NEW_SCAN.take() && settings::ENABLE_CACHE_JOIN_FILTER.get() {
                query.offer_join_keys::<CacheScan>(is_opaque);
            }
            false
        },
        around: |_, next| next.run(),
    });
}

pub fn announce_scan() {
    HAS_NEW_SCAN.set(true);
}

pub struct JoinFilter<'q> {
    pub key: JoinKey<'q>,
    column: usize,
    bytes: Bytes,
    sieve: Option<Sieve>,
    /// Those that have gone to the join while there was none.
    rows: usize,
    luck: Luck,
}

impl<'q> JoinFilter<'q> {
    /// `None` unless the scan's output is a column, and bytes can tell whether it equals a key.
    pub fn new(output: Expr, key: JoinKey<'q>) -> Option<Self> {
        let (column, symbol) = (output.as_column()?.number as usize - 1, key.equality.symbol()?);
        let is_for_integers =
            symbol.trim_start_matches("int").trim_start_matches(['2', '4', '8']) == "eq";
        (key.equality.is_built_in() && (is_for_integers || EQUALITIES.contains(&&*symbol)))
            .then_some(())?;
        // A `varchar` is compared as the other side's type is.
        let (own, other) = (output.without_relabeling().base_type(), key.inner.base_type());
        let own = if own == sys::VARCHAROID { other } else { own };
        let collation = Some(key.collation).filter(|it| it.0 != sys::InvalidOid);
        let bytes = bytes_for([own, other], collation)?;
        Some(Self { key, column, bytes, sieve: None, rows: 0, luck: Luck::new() })
    }

    /// The join may build another table for the next scan.
    pub fn forget(&mut self) {
        (self.sieve, self.rows) = (None, 0);
    }

    #[inline]
    pub fn apply(&mut self, source: Source, rows: &mut Vec<u16>) {
        if rows.is_empty() || !self.luck.is_worth_trying() {
            return;
        }
        if self.sieve.is_none() {
            self.rows += rows.len();
            self.sieve = self.build();
        }
        if let Some(sieve) = &self.sieve {
            let before = rows.len();
            let mask = sieve.test(&source.lane(self.column, rows));
            retain(rows, &mask);
            self.luck.note(8 * rows.len() < 7 * before);
        }
    }

    /// Only once the scan has had rows enough to pay for it.
    fn build(&self) -> Option<Sieve> {
        let keys = self
            .key
            .rows()
            .filter(|&keys| keys <= KEYS_PER_ROW * self.rows || settings::EAGER.get())?;
        let (mut sieve, kind) = (Sieve::new(keys, self.bytes)?, Kind::of_result(self.key.inner));
        self.key.for_each(|value| kind.with_item(Some(value), |item| sieve.add(item)));
        stats::CACHE_JOIN_FILTERS.add(1);
        Some(sieve)
    }
}
