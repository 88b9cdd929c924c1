//! The support functions, through which core's GiST code handles our keys.
//!
//! Only a key on a leaf page is known to be a row's: core may copy one into a parent, where it
//! then stands for everything within its extent.

use std::cell::Cell;
use std::cmp::Ordering;

use brisk_keys::distance::Origin;
use brisk_keys::{Bytes, Domain, Element, Family, Query, Verdict, choose, split};
use brisk_memory::BigVec;
use pgrx::pg_sys::{ANYMULTIRANGEOID, ANYRANGEOID};

use super::types::with_scalars;
use super::{Column, Room};
use crate::pg::Oid;
use crate::pg::data::range;
use crate::pg::data::value::Value;
use crate::pg::ffi::call::{Call, Output, export};
use crate::pg::gist::support::{
    BareKey, Compressible, Compression, Entries, Entry, KeyOrder, Side, SortRequest, Split,
    Uncompressed, Untyped,
};
use crate::pg::storage::page::Page;

/// Where a split's last column is NULL throughout, core moves one tuple less than half. Of fewer than
/// this many, that leaves a full page, or moves none and never ends.
const FEW_TUPLES: usize = 6;

/// Core does not tell a compress function its type, so each type has one of its own.
macro_rules! export_compress_functions {
    ($($code:literal $oid:ident $comparator:ident $compress:ident $element:expr;)+) => {
        export! {$(
            fn $compress(call, entry: Uncompressed<'a, { pgrx::pg_sys::$oid.to_u32() }>) {
                compress_scalar(call, entry.open(), pgrx::pg_sys::$oid)
            }
        )+}
    };
}

with_scalars!(export_compress_functions);

export! {
    fn brisk_range_compress(call, entry: Uncompressed<'a, { ANYRANGEOID.to_u32() }>) {
        compress_ranges(call, entry.open(), Family::Range)
    }

    fn brisk_multirange_compress(call, entry: Uncompressed<'a, { ANYMULTIRANGEOID.to_u32() }>) {
        compress_ranges(call, entry.open(), Family::Multirange)
    }

    fn brisk_key_consistent(
        call, entry: &'a Entry, operand: Untyped<'a>, strategy: u16, operand_type: Oid,
        recheck: Output<'a, bool>
    ) {
        let verdict = consistent(&Probe { call, entry, operand, strategy, operand_type });
        recheck.set(verdict == Verdict::Maybe);
        Value::Word((verdict != Verdict::No).into())
    }

    fn brisk_key_distance(
        call, entry: &'a Entry, operand: Untyped<'a>, strategy: u16, operand_type: Oid,
        recheck: Output<'a, bool>
    ) {
        recheck.set(false);
        Value::Word(distance(&Probe { call, entry, operand, strategy, operand_type }).to_bits())
    }

    fn brisk_key_union(call, entries: Entries<'a, 0>) {
        let keys = entries.0.iter().map(|entry| entry.key(call.memory()));
        hull(call, &column(call, keys.clone().next().expect("a key")), keys)
    }

    fn brisk_key_same(call, a: BareKey<'a>, b: BareKey<'a>, result: Output<'a, bool>) {
        let domain = column(call, a.0).domain;
        let [a, b] = [a.0, b.0].map(|key| domain.key(key).extent());
        result.set(domain.covers(a, b) && domain.covers(b, a))
    }

    fn brisk_key_penalty(call, subtree: &'a Entry, new: &'a Entry, result: Output<'a, f32>) {
        let keys = [subtree, new].map(|entry| entry.key(call.memory()));
        let domain = column(call, keys[0]).domain;
        let [subtree, new] = keys.map(|key| domain.key(key).extent());
        result.set(choose::penalty(&domain, subtree, new))
    }

    fn brisk_key_picksplit(call, entries: Entries<'a, 1>, result: Split<'a>) {
        picksplit(call, entries.0, result)
    }

    fn brisk_key_fetch(call, entry: &'a Entry) {
        let (key, memory) = (entry.key(call.memory()), call.memory());
        entry.replaced(column(call, key).read_value(key, memory), memory)
    }

    fn brisk_key_sortsupport(_call, request: SortRequest<'a>) {
        request.answer::<Column>()
    }
}

/// The column that the function serves, learnt from the first key that it sees.
#[inline]
fn column(call: &Call, key: &[u8]) -> Column {
    call.with_state(|| Column::of_key(key, call.collation()), |column| *column)
}

fn hull<'a, 'k>(
    call: &'a Call,
    column: &'k Column,
    keys: impl Iterator<Item = &'k [u8]> + Clone,
) -> Value<'a> {
    let mut key = Bytes::new();
    column.domain.write_union(&mut key, keys);
    Value::from_varlena(call.memory(), &key)
}

fn compress_scalar<'a>(call: &'a Call, work: Compression, oid: Oid) -> Value<'a> {
    compress(call, work, |_| Column::of_scalar(oid, call.collation()).expect("a listed type"))
}

fn compress_ranges<'a>(call: &'a Call, work: Compression, family: Family) -> Value<'a> {
    compress(call, work, |value| Column::of_range(range::type_of(value), family))
}

thread_local! {
    /// That of the index whose downlink core made last. It makes one at a time, column by column.
    static ROOM: Cell<(Oid, Room)> = Cell::default();
}

/// Makes the key of a row's value, or the stored form of a union.
fn compress<'a>(
    call: &'a Call,
    work: Compression,
    describe: impl FnOnce(Value) -> Column,
) -> Value<'a> {
    let mut key = Bytes::new();
    match work.input {
        Compressible::Value(value) => {
            call.with_state(|| describe(value), |column| column.write_key(value, &mut key))
        }
        Compressible::Union(entry) => {
            let (union, index) = (entry.key(call.memory()), entry.index().expect("an index"));
            // Each column of an index has a state of its own.
            let place = |column: &mut Column| (column.domain, std::ptr::from_mut(column).addr());
            let (domain, column) =
                call.with_state(|| Column::of_key(union, call.collation()), place);
            let (known, mut room) = ROOM.take();
            if known != index.oid() {
                room = Room::default();
            }
            domain.write_hull(&mut key, domain.key(union).extent());
            room.fit((index, column), &domain, &mut key, 0);
            ROOM.set((index.oid(), room));
        }
    }
    work.result(&key, call.memory())
}

fn picksplit<'a>(call: &'a Call, entries: &[Entry], result: Split<'a>) -> Value<'a> {
    let keys: BigVec<_> = entries.iter().map(|entry| entry.key(call.memory())).collect();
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
        Side { members, union: hull(call, &column, united.iter().map(|&at| keys[at])) }
    };
    let (left, right) = split.order.split_at(split.left);
    result.set(side(left), side(right))
}

/// What a search function has made of its last operand.
struct Prepared<T> {
    column: Column,
    last: Option<(BigVec<u8>, T)>,
}

/// A search's question about one key.
struct Probe<'a> {
    call: &'a Call,
    entry: &'a Entry,
    operand: Untyped<'a>,
    strategy: u16,
    operand_type: Oid,
}

/// Lends `work` the operand as `prepare` makes it. That is done once, and not for every tuple.
#[inline]
fn with_operand<T: 'static, R>(
    &Probe { call, entry, operand, strategy, operand_type }: &Probe,
    prepare: impl FnOnce(&Column, Value) -> T,
    work: impl FnOnce(&Column, &T, &[u8]) -> R,
) -> R {
    let key = entry.key(call.memory());
    let first = || Prepared { column: Column::of_key(key, call.collation()), last: None };
    call.with_state(first, |Prepared { column, last }| {
        #[allow(unsafe_code, reason = "only the class knows what its operators take")]
        // SAFETY: `sql/opclasses.sql` gives each strategy operators that take just such operands.
        let operand = unsafe { operand.assume(column.operand_storage(strategy, operand_type)) };
        operand.with_image(|image| {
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
                last.get_or_insert_with(|| (image.into(), prepare(column, operand)));
            work(column, prepared, key)
        })
    })
}

fn is_on_leaf(entry: &Entry) -> bool {
    entry.page().expect("a search passes its page").is_leaf()
}

fn consistent(probe: &Probe) -> Verdict {
    let prepare = |column: &Column, operand: Value| {
        column.query(probe.strategy, probe.operand_type, [operand].into_iter())
    };
    with_operand(probe, prepare, |Column { domain, .. }, query: &Query, key| {
        match is_on_leaf(probe.entry) {
            true => query.test(domain, domain.key(key)),
            false if query.reaches(domain, domain.key(key).extent()) => Verdict::Maybe,
            false => Verdict::No,
        }
    })
}

fn distance(probe: &Probe) -> f64 {
    let prepare = |column: &Column, operand: Value| {
        column.origin(probe.entry.index().expect("an index"), probe.strategy, operand)
    };
    with_operand(probe, prepare, |column, origin: &Origin, key| {
        origin.as_double(origin.to_key(column.domain.key(key), is_on_leaf(probe.entry)))
    })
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
