//! A column with one of our opclasses: its values to keys, and back.

use brisk_keys::{Bytes, Domain, Element, Family, Key, Place, Point, Span, SpanSet};

use super::types::{FIRST_MULTIRANGE, FIRST_RANGE, RANGES, SCALARS, Scalar, USER_DEFINED};
use super::{comparators, elements};
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::data::range::{self, Bound, Bounds, Multirange, RangeType};
use crate::pg::data::row::Row;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::tuple::TupleBuilder;

/// A multirange whose key would be longer is indexed by its hull, so none is too long to index.
const LONGEST_MULTIRANGE: usize = 1000;
/// The bounds of that hull are cut at this length.
const LONGEST_HULL_BOUND: usize = 550;

#[derive(Clone, Copy)]
pub struct Column {
    pub domain: Domain,
    pub(super) oid: Oid,
    /// Of a scalar, or of a range's bounds.
    pub(super) storage: Storage,
}

impl Column {
    pub(super) fn of_scalar(oid: Oid, collation: Oid) -> Option<Self> {
        let &Scalar { code, element, .. } = SCALARS.iter().find(|scalar| scalar.oid == oid)?;
        let mut domain = Domain::new(code, element, Family::Scalar);
        domain.comparator = comparators::for_element(element, collation);
        Some(Self { domain, oid, storage: elements::storage(element) })
    }

    pub(super) fn of_range(oid: Oid, family: Family) -> Self {
        let first = if family == Family::Range { FIRST_RANGE } else { FIRST_MULTIRANGE };
        if let Some(at) = RANGES.iter().position(|known| known.0 == oid || known.1 == oid) {
            let element = RANGES[at].2;
            let domain = Domain::new(first + at as u8, element, family);
            return Self { domain, oid, storage: elements::storage(element) };
        }
        // The subtype alone does not say how bounds are ordered: the type may name any opclass.
        let range = range_type(oid, family);
        let known = SCALARS.iter().find(|scalar| scalar.comparator == range.comparator().to_u32());
        let element = known.map_or(Element::Opaque, |scalar| scalar.element);
        let mut domain = Domain::new(first + USER_DEFINED, element, family);
        domain.suffix = Some(oid.to_u32());
        domain.unknown_steps = range.is_discrete();
        domain.comparator = match known {
            Some(_) => comparators::for_element(element, range.collation()),
            None => Some(comparators::for_bounds(range)),
        };
        Self { domain, oid, storage: range.bound_storage() }
    }

    /// The column that wrote `key`.
    pub(super) fn of_key(key: &[u8], collation: Oid) -> Self {
        let code = Key::code(key);
        let (family, position) = match code {
            FIRST_MULTIRANGE.. => (Family::Multirange, code - FIRST_MULTIRANGE),
            FIRST_RANGE.. => (Family::Range, code - FIRST_RANGE),
            _ => {
                let scalar = SCALARS.iter().find(|scalar| scalar.code == code);
                let column = scalar.and_then(|scalar| Self::of_scalar(scalar.oid, collation));
                return column.expect("a key has a known type");
            }
        };
        let oid = match (position, family) {
            (USER_DEFINED, _) => Key::suffix(key).into(),
            (_, Family::Range) => RANGES[usize::from(position)].0,
            _ => RANGES[usize::from(position)].1,
        };
        Self::of_range(oid, family)
    }

    /// Starts `tuple` with the keys of `row`.
    #[inline(always)]
    pub fn write_row(columns: &[Self], row: Row, tuple: &mut TupleBuilder) {
        tuple.start();
        for (number, column) in columns.iter().enumerate() {
            match row.get(number) {
                Some(value) => tuple.push_key(|out| column.write_key(value, out)),
                None => tuple.push_null(),
            }
        }
    }

    #[inline(always)]
    pub(super) fn write_key(&self, value: Value, out: &mut Bytes) {
        let domain = &self.domain;
        match domain.family {
            Family::Scalar => {
                domain.start_value(out);
                elements::write(domain.element, value, out);
            }
            Family::Range => self.with_range(value, |span| domain.write_range(out, span)),
            Family::Multirange => Memory::current(|memory| {
                self.write_multirange(self.read_multirange(value, memory), out)
            }),
        }
    }

    fn write_multirange(&self, multirange: Multirange, out: &mut Bytes) {
        let mut parts = SpanSet::default();
        // Each part takes more than a byte, so those in the middle of so many need not be read.
        let is_long = multirange.len() > LONGEST_MULTIRANGE;
        self.for_each_part(multirange, is_long, |part| parts.push(part));
        let mut key = Bytes::new();
        self.domain.write_ranges(&mut key, &parts);
        if !is_long && key.len() <= LONGEST_MULTIRANGE {
            return out.extend_from_slice(&key);
        }
        self.domain.write_short_hull(out, self.domain.key(&key).extent(), LONGEST_HULL_BOUND);
    }

    /// The width of the bounds, if this is a built-in range over integers.
    #[inline]
    pub(super) fn plain_width(&self) -> Option<usize> {
        self.domain.element.width().filter(|_| self.domain.suffix.is_none())
    }

    /// Lends `read` a range over this column's bounds. May allocate in the current memory context.
    #[inline(always)]
    pub(super) fn with_range<T>(&self, range: Value, read: impl FnOnce(Option<Span>) -> T) -> T {
        Memory::current(
            #[inline(always)]
            |memory| {
                let bounds = match self.plain_width() {
                    Some(4) => range::read_plain::<4>(range),
                    Some(8) => range::read_plain::<8>(range),
                    _ => range_type(self.oid, self.domain.family).read_range(range, memory),
                };
                self.with_span(bounds, read)
            },
        )
    }

    pub fn read_multirange<'a>(&self, multirange: Value<'a>, memory: Memory<'a>) -> Multirange<'a> {
        range_type(self.oid, self.domain.family).open_multirange(multirange, memory)
    }

    /// Lends `read` each part as a span of whole elements, or only the first and the last.
    pub(super) fn for_each_part(
        &self,
        multirange: Multirange,
        only_ends: bool,
        mut read: impl FnMut(Span),
    ) {
        let lend = |part: Bounds| {
            check_for_interrupts();
            self.with_span(Some(part), |span| span.into_iter().for_each(&mut read));
        };
        let count = multirange.len();
        match self.plain_width() {
            _ if count < 2 => (0..count).map(|at| multirange.part(at)).for_each(lend),
            _ if only_ends => {
                [0, count - 1].map(|at| multirange.part(at)).into_iter().for_each(lend)
            }
            Some(4) => multirange.plain_parts::<4>().for_each(lend),
            Some(8) => multirange.plain_parts::<8>().for_each(lend),
            _ => (0..count).map(|at| multirange.part(at)).for_each(lend),
        }
    }

    /// The same for one part.
    #[inline]
    pub(super) fn with_part<T>(
        &self,
        multirange: Multirange,
        number: usize,
        read: impl FnOnce(Span) -> T,
    ) -> T {
        self.with_span(Some(multirange.part(number)), |span| read(span.expect("it has bounds")))
    }

    /// Lends `read` a range as a span of whole elements.
    #[inline(always)]
    fn with_span<T>(&self, bounds: Option<Bounds>, read: impl FnOnce(Option<Span>) -> T) -> T {
        let Some([lower, upper]) = bounds else { return read(None) };
        let mut bytes = Bytes::new();
        let mut write = |bound: Bound, far, beside| {
            let Some(value) = bound.value else { return (far, bytes.len()) };
            elements::write(self.domain.element, value, &mut bytes);
            (if bound.inclusive { Place::At } else { beside }, bytes.len())
        };
        let (lo, middle) = write(lower, Place::First, Place::After);
        let (hi, _) = write(upper, Place::Last, Place::Before);
        let (low, high) = bytes.split_at(middle);
        read(Some(Span {
            lo: Point { value: low, place: lo },
            hi: Point { value: high, place: hi },
        }))
    }

    /// The value of an exact key.
    #[inline]
    pub fn read_value<'a>(&self, key: &[u8], memory: Memory<'a>) -> Value<'a> {
        let (key, family) = (self.domain.key(key), self.domain.family);
        assert!(key.is_exact(), "the key does not hold its value");
        let read = |bytes| elements::read(self.domain.element, self.storage, bytes, memory);
        if family == Family::Scalar {
            return read(key.element());
        }
        let bound = |point: Point| Bound {
            value: point
                .is_finite()
                .then(|| elements::read(self.domain.element, self.storage, point.value, memory)),
            inclusive: point.place == Place::At,
        };
        let mut parts = key.stored_parts().map(|span| [bound(span.lo), bound(span.hi)]);
        match (family, self.plain_width()) {
            (Family::Range, Some(width)) => {
                range::make_plain(memory, self.oid, width, parts.next())
            }
            (Family::Range, None) => range_type(self.oid, family).make_range(memory, parts.next()),
            _ => range_type(self.oid, family).make_multirange(memory, self.oid, parts),
        }
    }
}

fn range_type(oid: Oid, family: Family) -> RangeType {
    match family {
        Family::Multirange => RangeType::of_multirange(oid),
        _ => RangeType::of_range(oid),
    }
}
