//! The support functions, through which core's GiST code handles our keys.
//!
//! Only a key on a leaf page is known to be a row's: core may copy one into a parent, where it
//! then stands for everything within its extent.

use std::cell::Cell;
use std::cmp::Ordering;

use brisk_keys::distance::Origin;
use brisk_keys::{Bytes, Domain, Element, Family, Query, Verdict, choose, split};
use brisk_memory::BigVec;

use super::{Column, Room};
use crate::pg::fmgr::{Call, export};
use crate::pg::gist_support::{Entry, KeyOrder, Side};
use crate::pg::page::Page;
use crate::pg::value::{Storage, Value};
use crate::pg::{Oid, range};

/// Where a split's last column is NULL throughout, core moves one tuple less than half. Of fewer than
/// this many, that leaves a full page, or moves none and never ends.
const FEW_TUPLES: usize = 6;

export! {
    brisk_range_compress => |call| compress_ranges(call, Family::Range),
    brisk_multirange_compress => |call| compress_ranges(call, Family::Multirange),
    brisk_key_consistent => consistent,
    brisk_key_distance => distance,
    brisk_key_union => union,
    brisk_key_same => same,
    brisk_key_penalty => penalty,
    brisk_key_picksplit => picksplit,
    brisk_key_fetch => fetch,
    brisk_key_sortsupport => Call::output_sort_support::<Column>,
}

/// The column that the function serves, learnt from the first key that it sees.
#[inline]
fn column(call: &Call, key: &[u8]) -> Column {
    call.with_state(|| Column::of_key(key, call.collation()), |column| *column)
}

fn hull<'a, 'k>(column: &'k Column, keys: impl Iterator<Item = &'k [u8]> + Clone) -> Value<'a> {
    let mut key = Bytes::new();
    column.domain.write_union(&mut key, keys);
    Value::from_varlena(&key)
}

pub fn compress_scalar(call: &Call, oid: Oid) -> Value<'_> {
    compress(call, |_| Column::of_scalar(oid, call.collation()).expect("a listed type"))
}

fn compress_ranges(call: &Call, family: Family) -> Value<'_> {
    compress(call, |value| Column::of_range(range::type_of(value), family))
}

thread_local! {
    /// That of the index whose downlink core made last. It makes one at a time, column by column.
    static ROOM: Cell<(Oid, Room)> = Cell::default();
}

/// Makes the key of a row's value, or the stored form of a union.
fn compress(call: &Call, describe: impl FnOnce(Value) -> Column) -> Value<'_> {
    let (entry, mut key) = (call.entry(0), Bytes::new());
    if entry.is_from_row() {
        call.with_state(
            || describe(entry.value()),
            |column| column.write_key(entry.value(), &mut key),
        );
    } else {
        let (union, index) = (entry.value().varlena(), entry.index().expect("an index"));
        // Each column of an index has a state of its own.
        let place = |column: &mut Column| (column.domain, std::ptr::from_mut(column).addr());
        let (domain, column) = call.with_state(|| Column::of_key(union, call.collation()), place);
        let (known, mut room) = ROOM.take();
        if known != index.oid() {
            room = Room::default();
        }
        domain.write_hull(&mut key, domain.key(union).extent());
        room.fit((&index, column), &domain, &mut key, 0);
        ROOM.set((index.oid(), room));
    }
    entry.replaced(Value::from_varlena(&key))
}

fn fetch(call: &Call) -> Value<'_> {
    let key = call.entry(0).value().varlena();
    call.entry(0).replaced(column(call, key).read_value(key))
}

fn union(call: &Call) -> Value<'_> {
    let keys = call.entries_to_unite().iter().map(|entry| entry.value().varlena());
    let column = column(call, keys.clone().next().expect("a key"));
    hull(&column, keys)
}

fn same(call: &Call) -> Value<'_> {
    let keys = [0, 1].map(|number| call.argument(number).varlena());
    let domain = column(call, keys[0]).domain;
    let [a, b] = keys.map(|key| domain.key(key).extent());
    call.output(2, domain.covers(a, b) && domain.covers(b, a))
}

fn penalty(call: &Call) -> Value<'_> {
    let keys = [0, 1].map(|number| call.entry(number).value().varlena());
    let domain = column(call, keys[0]).domain;
    let [subtree, key] = keys.map(|key| domain.key(key).extent());
    call.output(2, choose::penalty(&domain, subtree, key))
}

fn picksplit(call: &Call) -> Value<'_> {
    let entries = call.entries_to_split();
    let keys: BigVec<_> = entries.iter().map(|entry| entry.value().varlena()).collect();
    let column = column(call, keys[0]);
    let extents: BigVec<_> = keys.iter().map(|key| column.domain.key(key).extent()).collect();
    // An insert splits one page and a tuple or two. A sorted build divides several pages.
    let growing = entries[0].page().is_some_and(|page| entries.len() <= page.len() + 2);
    let split = split::split(&column.domain, &extents, growing);

    // Two equal unions make core try the next column. If there is none, it keeps this division,
    // and for an index of several columns it computes the unions again.
    let is_lopsided = |last: usize| {
        let has_null = |page: Page| page.tuples().any(|tuple| tuple.lacks(last));
        entries.len() < FEW_TUPLES && entries[0].page().is_some_and(has_null)
    };
    let columns = entries[0].index().map_or(1, |index| index.key_columns());
    let defers = !split.separates && columns > 1 && !is_lopsided(columns - 1);
    let side = |members| {
        let united: &[usize] = if defers { &split.order } else { members };
        Side { members, union: hull(&column, united.iter().map(|&at| keys[at])) }
    };
    let (left, right) = split.order.split_at(split.left);
    call.output_split(side(left), side(right))
}

/// What a search function has made of its last operand.
struct Prepared<T> {
    column: Column,
    last: Option<(BigVec<u8>, T)>,
}

/// Lends `work` the operand as `prepare` makes it. That is done once, and not for every tuple.
#[inline]
fn with_operand<T, R>(
    call: &Call,
    prepare: impl FnOnce(&Column, u16, Oid) -> T,
    work: impl FnOnce(&Column, &T, &[u8]) -> R,
) -> R {
    let (key, operand) = (call.entry(0).value().varlena(), call.argument(1));
    let strategy = call.argument(2).word() as u16;
    let operand_type = Oid::from(call.argument(3).word() as u32);
    let first = || Prepared { column: Column::of_key(key, call.collation()), last: None };
    call.with_state(first, |Prepared { column, last }| {
        let storage: Storage = column.operand_storage(strategy, operand_type);
        let image = operand.image(storage);
        // Where bytes give the order, a key is never compared with more of them than it has.
        let Domain { element, family, comparator, .. } = column.domain;
        let is_bytewise =
            matches!((element, family), (Element::Text | Element::Bytes, Family::Scalar))
                && comparator.is_none();
        let telling = if is_bytewise { image.len().min(key.len()) } else { image.len() };
        last.take_if(|(known, _)| {
            known.len() != image.len() || known[..telling] != image[..telling]
        });
        let (_, prepared) =
            last.get_or_insert_with(|| (image.into(), prepare(column, strategy, operand_type)));
        work(column, prepared, key)
    })
}

fn is_on_leaf(entry: &Entry) -> bool {
    entry.page().expect("a search passes its page").is_leaf()
}

fn consistent(call: &Call) -> Value<'_> {
    let prepare = |column: &Column, strategy, operand_type| {
        column.query(strategy, operand_type, [call.argument(1)].into_iter())
    };
    let verdict = with_operand(call, prepare, |Column { domain, .. }, query: &Query, key| {
        match is_on_leaf(call.entry(0)) {
            true => query.test(domain, domain.key(key)),
            false if query.reaches(domain, domain.key(key).extent()) => Verdict::Maybe,
            false => Verdict::No,
        }
    });
    call.output(4, verdict == Verdict::Maybe);
    Value::from_word((verdict != Verdict::No).into())
}

fn distance(call: &Call) -> Value<'_> {
    let prepare = |column: &Column, strategy, _| {
        column.origin(&call.entry(0).index().expect("an index"), strategy, call.argument(1))
    };
    let distance = with_operand(call, prepare, |column, origin: &Origin, key| {
        origin.as_double(origin.to_key(column.domain.key(key), is_on_leaf(call.entry(0))))
    });
    call.output(4, false);
    Value::from_word(distance.to_bits())
}

impl KeyOrder for Column {
    fn new(sample: &[u8], collation: Oid) -> Self {
        Self::of_key(sample, collation)
    }

    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        self.domain.order_keys(a, b)
    }

    fn abbreviate(&self, key: &[u8]) -> u64 {
        if self.domain.comparator.is_some() {
            return 0;
        }
        let mut bytes = Bytes::new();
        self.domain.write_sort_key(&mut bytes, key);
        bytes.extend([0; 9]);
        // Scalars all have the same class.
        let start = usize::from(self.domain.family == Family::Scalar);
        u64::from_be_bytes(*bytes[start..].first_chunk().expect("padded"))
    }
}
