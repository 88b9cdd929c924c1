//! Operators and their operands to queries.

use std::cmp::Ordering;
use std::ops::Range;

use brisk_keys::distance::{FloatRule, Origin};
use brisk_keys::{Bytes, Element, Family, Operator, Place, Point, Query, SpanSet};
use pgrx::pg_sys::{self as sys, ANYMULTIRANGEOID, ANYRANGEOID, InvalidOid};

use super::{Column, elements};
use crate::pg::Oid;
use crate::pg::data::memory::Memory;
use crate::pg::data::range::Multirange;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::relation::index::Index;

/// In bytes. To convert a multirange of this length takes about as long as to search it for the keys of two pages.
const LONGEST_CONVERTED: usize = 16 << 10;
const CONTAINS_ELEMENT: u16 = 16;
/// Under this number, `brisk.mirror()` adds btree_gist's `<->`. Ours is 15.
const BTREE_GIST_DISTANCE: u16 = 30;

/// The strategy numbers are core's, from `stratnum.h`. `sql/opclasses.sql` assigns them.
fn operator(strategy: u16) -> Operator {
    match strategy {
        1 => Operator::LeftOf,
        2 => Operator::NotRightOf,
        3 => Operator::Overlaps,
        4 => Operator::NotLeftOf,
        5 => Operator::RightOf,
        6 => Operator::Adjacent,
        7 | CONTAINS_ELEMENT => Operator::Contains,
        8 => Operator::ContainedBy,
        18 => Operator::Equal,
        19 => Operator::NotEqual,
        20 => Operator::Less,
        21 => Operator::LessEqual,
        22 => Operator::Greater,
        23 => Operator::GreaterEqual,
        24 => Operator::Subnet,
        25 => Operator::SubnetEqual,
        26 => Operator::Supernet,
        27 => Operator::SupernetEqual,
        _ => panic!("no operator has strategy number {strategy}"),
    }
}

/// The first place that is not `is_before`, or else the end. It is quick if that is near the start.
fn gallop(mut places: Range<usize>, is_before: impl Fn(usize) -> bool) -> usize {
    let mut step = 0;
    while !places.is_empty() {
        let at = places.start + step.min(places.len() / 2);
        if is_before(at) {
            (places.start, step) = (at + 1, (2 * step + 1).min(places.len()));
        } else {
            places.end = at;
        }
    }
    places.start
}

impl Column {
    fn operand_family(&self, strategy: u16, operand_type: Oid) -> Family {
        match operand_type {
            _ if strategy == CONTAINS_ELEMENT => Family::Scalar,
            ANYRANGEOID => Family::Range,
            ANYMULTIRANGEOID => Family::Multirange,
            _ => self.domain.family,
        }
    }

    /// Whether the operator's operand is a multirange.
    pub fn takes_parts(&self, strategy: u16, operand_type: Oid) -> bool {
        self.operand_family(strategy, operand_type) == Family::Multirange
    }

    pub(super) fn operand_storage(&self, strategy: u16, operand_type: Oid) -> Storage {
        match self.operand_family(strategy, operand_type) {
            Family::Scalar => self.storage,
            _ => Storage::Varlena,
        }
    }

    /// The condition that the operator holds for any of `operands`.
    #[inline]
    pub fn query<'a>(
        &self,
        strategy: u16,
        operand_type: Oid,
        operands: impl Iterator<Item = Value<'a>>,
    ) -> Query {
        let (domain, family) = (&self.domain, self.operand_family(strategy, operand_type));
        Query::new(domain, operator(strategy), check_for_interrupts, |query| {
            for operand in operands {
                check_for_interrupts();
                match family {
                    // These are their own elements, and may be too long to copy twice.
                    Family::Scalar if matches!(domain.element, Element::Text | Element::Bytes) => {
                        operand.with_varlena(|text| query.add_scalar(Point::at(text)));
                    }
                    Family::Scalar => {
                        let mut bytes = Bytes::new();
                        let (value, place) = self.convert(operand, operand_type);
                        elements::write(domain.element, value, &mut bytes);
                        query.add_scalar(Point { value: domain.element.ordered(&bytes), place });
                    }
                    Family::Range => query.add_ranges(domain, |add| {
                        self.with_range(operand, |span| span.map_or((), add));
                    }),
                    Family::Multirange => Memory::current(|memory| {
                        let parts = self.read_multirange(operand, memory);
                        let only_ends = query.needs_only_hulls()
                            || (domain.family, operator(strategy))
                                == (Family::Range, Operator::Contains);
                        query.add_ranges(domain, |add| self.for_each_part(parts, only_ends, add));
                    }),
                }
            }
        })
    }

    /// Whether the operand is a multirange so long that [`Self::query_near`] is the quicker way.
    #[inline]
    pub fn has_many_parts(&self, strategy: u16, operand_type: Oid, operand: Value) -> bool {
        self.takes_parts(strategy, operand_type)
            && matches!(operator(strategy), Operator::Overlaps | Operator::ContainedBy)
            && operand.plain_varlena().is_some_and(|it| it.len() > LONGEST_CONVERTED)
    }

    /// A query that judges a span as the whole of such an operand would, if the span has one of these starts. That
    /// takes only the first part that does not end before each.
    pub fn query_near(&self, strategy: u16, parts: Multirange, starts: &mut [Point]) -> Query {
        let domain = &self.domain;
        starts.sort_unstable_by(|&a, &b| domain.order(a, b));
        let ends_before = |number, start| {
            self.with_part(parts, number, |part| {
                domain.order(domain.without_trailers(part).hi, start).is_lt()
            })
        };
        Query::new(domain, operator(strategy), check_for_interrupts, |query| {
            query.add_ranges(domain, |add| {
                let mut next = 0;
                for &start in &*starts {
                    check_for_interrupts();
                    if next > 0 && !ends_before(next - 1, start) {
                        continue;
                    }
                    next = gallop(next..parts.len(), |number| ends_before(number, start));
                    if next == parts.len() {
                        break;
                    }
                    self.with_part(parts, next, &mut *add);
                    next += 1;
                }
            });
        })
    }

    /// The same as [`Self::query`] for a column of multiranges whose keys are only their hulls. A multirange may equal an
    /// operand with gaps, or lie within it, though its hull does neither.
    pub fn query_of_hulls(&self, strategy: u16, operand_type: Oid, operand: Value) -> Query {
        let (domain, operator) = (&self.domain, operator(strategy));
        if !self.takes_parts(strategy, operand_type)
            || !matches!(operator, Operator::Equal | Operator::ContainedBy)
        {
            return self.query(strategy, operand_type, [operand].into_iter());
        }
        let mut ends = SpanSet::default();
        Memory::current(|memory| {
            self.for_each_part(self.read_multirange(operand, memory), true, |part| ends.push(part));
        });
        Query::new(domain, operator, check_for_interrupts, |query| {
            query.add_ranges(domain, |add| ends.hull().map_or((), add));
        })
    }

    /// The column's value that is nearest to a number of another type, and where the number lies.
    #[inline]
    fn convert<'a>(&self, operand: Value<'a>, operand_type: Oid) -> (Value<'a>, Place) {
        let word = match operand {
            Value::Word(word) if operand_type != self.oid && operand_type != InvalidOid => word,
            _ => return (operand, Place::At),
        };
        let integer = |number: i64| {
            let limit =
                i64::MAX >> (64 - 8 * self.domain.element.width().expect("an integer column"));
            let nearest = number.clamp(-limit - 1, limit);
            (nearest as u64, number.cmp(&nearest))
        };
        let (nearest, side) = match operand_type {
            sys::INT2OID => integer((word as i16).into()),
            sys::INT4OID => integer((word as i32).into()),
            sys::INT8OID => integer(word as i64),
            sys::FLOAT4OID => (f64::from(f32::from_bits(word as u32)).to_bits(), Ordering::Equal),
            sys::FLOAT8OID => {
                let (number, nearest) = (f64::from_bits(word), f64::from_bits(word) as f32);
                let side = number.partial_cmp(&nearest.into()).unwrap_or(Ordering::Equal);
                (nearest.to_bits().into(), side)
            }
            _ => (word, Ordering::Equal),
        };
        let place = match side {
            Ordering::Less => Place::Before,
            Ordering::Equal => Place::At,
            Ordering::Greater => Place::After,
        };
        (Value::Word(nearest), place)
    }

    /// Distances from `value`, by the `<->` that `index` has under `strategy`.
    pub fn origin(&self, index: &Index, strategy: u16, value: Value) -> Origin {
        let nan = match self.domain.element {
            Element::Float32 => Some(u64::from(f32::NAN.to_bits())),
            Element::Float64 => Some(f64::NAN.to_bits()),
            _ => None,
        };
        // What btree_gist makes of NaN depends on its minor version, so ask it.
        let nan_is_near_itself = nan
            .filter(|_| strategy == BTREE_GIST_DISTANCE)
            .is_some_and(|nan| index.apply(strategy, self.oid, [nan; 2]) == Some(0));
        self.origin_by(
            if nan_is_near_itself { FloatRule::Ordinal } else { FloatRule::Arithmetic },
            value,
        )
    }

    pub(super) fn origin_by(&self, rule: FloatRule, value: Value) -> Origin {
        Origin::new(self.domain.element, &self.element_of(value), rule)
    }

    pub(super) fn element_of(&self, value: Value) -> Bytes {
        let mut bytes = Bytes::new();
        elements::write(self.domain.element, value, &mut bytes);
        bytes
    }
}
