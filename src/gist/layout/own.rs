//! An index whose opclasses are all ours.

use std::borrow::Cow;

use brisk_keys::choose::Gauge;
use brisk_keys::{Domain, Extent, Family, Query, Verdict, Words};

use super::{Layout, Tools};
use crate::gist::sieve::Sieve;
use crate::opclass::{Column, Columns, Room};
use crate::pg::OffsetNumber;
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::ScanKey;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::{Page, Pointer};

/// A search unpacks each compressed key that it passes, which takes longer than another level would. A page
/// holds ten downlinks of this length.
const UNCOMPRESSED_DOWNLINK: usize = 800;

#[derive(Default)]
pub struct Own(Columns);

impl Own {
    #[inline]
    pub fn of_index(index: &Index) -> Option<Self> {
        Column::all_of_index(index).map(Self)
    }

    /// A downlink whose key in each column is the hull of those that `gather` lists.
    fn hull<'t, 'm>(
        &self,
        Tools { core, builder, .. }: Tools<'_, 'm>,
        tid: Tid,
        gather: impl Fn(usize, &mut Vec<Cow<'t, [u8]>>),
    ) -> Tuple<'m> {
        let (mut keys, mut room) = (Vec::new(), Room::default());
        builder.start();
        for (number, Column { domain, .. }) in self.0.iter().enumerate() {
            keys.clear();
            gather(number, &mut keys);
            match keys.is_empty() {
                true => builder.push_null(),
                false => builder.push_key(|out| {
                    room.write_union(
                        (core.index, number),
                        domain,
                        keys.iter().map(|it| &**it),
                        out,
                    );
                }),
            }
        }
        builder.finish_downlink(core.index, tid, UNCOMPRESSED_DOWNLINK);
        builder.tuple()
    }
}

impl Layout for Own {
    type Key<'a> = Cow<'a, [u8]>;

    const SPLITS_BY_PENALTY: bool = false;
    const KEEPS_VALUES_WHOLE: bool = false;
    const MOST_FANOUT: usize = usize::MAX;

    #[inline(always)]
    fn columns(&self) -> &[Column] {
        &self.0
    }

    #[inline(always)]
    fn key<'a>(&self, tuple: Tuple<'a>, column: usize) -> Option<Cow<'a, [u8]>> {
        tuple.key(column)
    }

    #[inline(always)]
    fn with_extent<T>(
        &self,
        tuple: Tuple,
        column: usize,
        read: impl FnOnce(Option<Extent>) -> T,
    ) -> T {
        read(tuple.key(column).as_deref().map(|key| self.0[column].domain.key(key).extent()))
    }

    #[inline(always)]
    fn sift(&self, sieve: &Sieve, page: Page, passed: &mut Vec<OffsetNumber>) {
        sieve.sift(page, passed);
    }

    #[inline(always)]
    fn retain(&self, sieve: &Sieve, page: Page, passed: &mut Vec<OffsetNumber>) {
        sieve.retain(page, passed);
    }

    #[inline(always)]
    fn first_words(&self, gauge: &Gauge, page: Page, pointer: Pointer) -> Option<Words> {
        let (header, key) =
            page.bytes().get(pointer.start()..)?.split_first_chunk::<{ HEADER + 1 }>()?;
        Tuple::short_length(header[HEADER]).filter(|_| !Tuple(header).has_nulls())?;
        gauge.read(key.first_chunk()?)
    }

    #[inline(always)]
    fn query<'a>(&self, key: &ScanKey, operands: impl Iterator<Item = Value<'a>>) -> Query {
        self.0[key.column()].query(key.strategy(), key.operand_type(), operands)
    }

    #[inline(always)]
    fn test(&self, tuple: Tuple, column: usize, query: &Query) -> Verdict {
        let domain = &self.0[column].domain;
        tuple.key(column).map_or(Verdict::No, |key| query.test(domain, domain.key(&key)))
    }

    #[inline]
    fn has_values(&self, tuple: Tuple) -> bool {
        self.0.iter().enumerate().all(|(number, Column { domain, .. })| {
            domain.family != Family::Multirange
                || tuple.key(number).is_none_or(|key| domain.key(&key).is_exact())
        })
    }

    #[inline]
    fn value<'m>(&self, tuple: Tuple, column: usize, memory: Memory<'m>) -> Option<Value<'m>> {
        tuple.key(column).map(|key| self.0[column].read_value(&key, memory))
    }

    #[inline(always)]
    fn leaf<'m>(
        &self,
        Tools { core, builder, .. }: Tools<'_, 'm>,
        row: Row,
        tid: Tid,
    ) -> Tuple<'m> {
        Column::write_row(&self.0, row, builder);
        builder.finish(core.index, tid, Some(row));
        builder.tuple()
    }

    fn downlink<'m>(&self, tools: Tools<'_, 'm>, page: Page, tid: Tid) -> Tuple<'m> {
        self.hull(tools, tid, |number, keys| {
            let mut present = page.tuples().filter_map(|tuple| tuple.key(number));
            let Domain { family, comparator, .. } = self.0[number].domain;
            if page.is_leaf() && number == 0 && family == Family::Scalar && comparator.is_none() {
                // Such keys are in order, so the two at each end give the hull.
                keys.extend(present.by_ref().take(2));
                keys.extend(present.rev().take(2));
            } else {
                keys.reserve(page.len());
                keys.extend(present);
            }
        })
    }

    fn widened<'m>(&self, tools: Tools<'_, 'm>, downlink: Tuple, leaf: Tuple) -> Option<Tuple<'m>> {
        Some(self.hull(tools, downlink.tid(), |number, keys| {
            keys.extend(downlink.key(number));
            keys.extend(leaf.key(number));
        }))
    }

    /// The bounds of our downlinks are cut to fit.
    #[inline(always)]
    fn is_oversized(&self, _: Tuple) -> bool {
        false
    }

    fn may_be_oversized(&self) -> bool {
        false
    }
}
