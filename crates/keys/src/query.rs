//! Search conditions.
//!
//! Every condition comes down to a set of spans that a matching key must touch. For scalars and
//! for range overlap that is the whole test, however many values an `ANY` list has; the other
//! range operators then compare the few keys that pass.

use std::cmp::Ordering;

use crate::encode::{self, Inet};
use crate::{Bytes, Domain, Extent, Family, Key, Place, Point, Span, SpanSet, Window};

/// With the key on the left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
    Overlaps,
    Contains,
    ContainedBy,
    LeftOf,
    NotRightOf,
    NotLeftOf,
    RightOf,
    Adjacent,
    Subnet,
    SubnetEqual,
    Supernet,
    SupernetEqual,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    No,
    /// The key does not say; the row does.
    Maybe,
    Yes,
}

/// An operator, and operands of which any may satisfy it. With none, nothing matches.
pub struct Query {
    operator: Operator,
    near: SpanSet,
    /// Whether an empty range, which touches nothing, may match.
    empties: bool,
    /// Absent where `near` decides.
    ranges: Vec<SpanSet>,
}

impl Query {
    /// Takes operands from `fill`.
    #[inline]
    pub fn new(domain: &Domain, operator: Operator, fill: impl FnOnce(&mut Self)) -> Self {
        let mut query = Self { operator, near: SpanSet::default(), empties: false, ranges: vec![] };
        fill(&mut query);
        query.near.normalize(domain);
        query
    }

    /// Adds a scalar operand. One that the column's type cannot hold lies beside one that it can.
    #[inline]
    pub fn add_scalar(&mut self, operand: Point) {
        let beside =
            |place| if operand.place == Place::At { operand.moved(place) } else { operand };
        let mut add = |lo, hi| self.near.push(Span { lo, hi });
        match self.operator {
            Operator::Less => add(Point::FIRST, beside(Place::Before)),
            Operator::LessEqual => add(Point::FIRST, operand),
            Operator::Greater => add(beside(Place::After), Point::LAST),
            Operator::GreaterEqual => add(operand, Point::LAST),
            Operator::NotEqual => {
                add(Point::FIRST, beside(Place::Before));
                add(beside(Place::After), Point::LAST);
            }
            // A range contains an element if it overlaps it.
            Operator::Equal | Operator::Contains => add(operand, operand),
            _ => self.add_network(encode::read_inet(operand.value)),
        }
    }

    fn add_network(&mut self, network: Inet) {
        let (subnets_from, supernets_below) = match self.operator {
            Operator::Subnet => (Some(network.bits + 1), 0),
            Operator::SubnetEqual => (Some(network.bits), 0),
            Operator::Supernet => (None, network.bits),
            Operator::SupernetEqual => (None, network.bits + 1),
            Operator::Overlaps => (Some(network.bits), network.bits),
            operator => panic!("{operator:?} does not apply to scalars"),
        };
        let mut add = |network: Inet, from_bits, fill, until_bits| {
            let (mut lo, mut hi) = (Bytes::new(), Bytes::new());
            network.network(&mut lo, 0);
            lo.push(from_bits);
            network.network(&mut hi, fill);
            hi.push(until_bits);
            self.near.push(Span { lo: Point::at(&lo), hi: Point::at(&hi).moved(Place::Before) });
        };
        (0..supernets_below).for_each(|bits| add(Inet { bits, ..network }, bits, 0, bits + 1));
        if let Some(bits) = subnets_from {
            add(network, bits, u8::MAX, u8::MAX);
        }
    }

    /// Adds a range or multirange operand, whose bounds are whole elements.
    #[inline]
    pub fn add_ranges<'a>(&mut self, domain: &Domain, parts: impl Iterator<Item = Span<'a>>) {
        use Operator::*;
        let parts = parts.map(|part| domain.without_trailers(part));
        if self.operator == Overlaps {
            return parts.for_each(|part| self.near.push(part));
        }
        let mut operand = SpanSet::default();
        parts.for_each(|part| operand.push(part));

        let hull = operand.hull();
        self.empties |= match self.operator {
            ContainedBy | LessEqual => true,
            Equal | Contains | GreaterEqual => hull.is_none(),
            NotEqual | Less => hull.is_some(),
            _ => false,
        };
        let near = match (self.operator, hull) {
            (NotEqual, _) | (Contains | Greater | GreaterEqual, None) => Some(Span::ALL),
            (_, None) => None,
            (Adjacent, _) if domain.unknown_steps => Some(Span::ALL),
            (operator, Some(Span { lo, hi })) => Some(match operator {
                Equal | Contains => Span::point(lo),
                Less | LessEqual | LeftOf => Span { lo: Point::FIRST, hi: lo },
                Greater | GreaterEqual | NotLeftOf => Span { lo, hi: Point::LAST },
                NotRightOf => Span { lo: Point::FIRST, hi },
                RightOf => Span { lo: hi, hi: Point::LAST },
                Adjacent => Span { lo: lo.moved(Place::Before), hi: hi.moved(Place::After) },
                ContainedBy => Span { lo, hi },
                _ => panic!("{operator:?} does not apply to ranges"),
            }),
        };
        near.into_iter().for_each(|span| self.near.push(span));
        self.ranges.push(operand);
    }

    /// Whether no key can match.
    pub fn is_hopeless(&self) -> bool {
        !self.empties && self.near.hull().is_none()
    }

    /// A quick test that every matching key passes, if the domain allows one.
    #[inline]
    pub fn window(&self, domain: &Domain) -> Option<Window> {
        Window::around(domain, self.near.hull()?, self.empties)
    }

    /// Whether a key within `extent` may match.
    #[inline]
    pub fn reaches(&self, domain: &Domain, extent: Extent) -> bool {
        if extent.has_empty && self.empties {
            return true;
        }
        let Some(span) = extent.span else { return false };
        self.near.overlaps(domain, span)
            && match (self.operator, &self.ranges[..]) {
                (Operator::Equal | Operator::Contains, [operand]) => {
                    operand.hull().is_none_or(|hull| domain.encloses(span, hull))
                }
                _ => true,
            }
    }

    /// Tests the key of a leaf.
    #[inline]
    pub fn test(&self, domain: &Domain, key: Key) -> Verdict {
        let verdict = |matches| if matches { Verdict::Yes } else { Verdict::No };
        if domain.comparator.is_some_and(|comparator| comparator.deterministic)
            && (domain.family, self.operator) == (Family::Scalar, Operator::Equal)
            && let Some(Span { lo, hi }) = self.near.hull()
            && lo == hi
        {
            return verdict(domain.element.ordered(key.element()) == lo.value);
        }
        if !self.reaches(domain, key.extent()) {
            Verdict::No
        } else if !key.is_exact() || (self.operator == Operator::Adjacent && domain.unknown_steps) {
            Verdict::Maybe
        } else if self.ranges.is_empty() {
            verdict(!key.has_parts() || key.parts().any(|part| self.near.overlaps(domain, part)))
        } else {
            verdict(self.ranges.iter().any(|operand| self.holds(domain, key, operand)))
        }
    }

    fn holds(&self, domain: &Domain, key: Key, operand: &SpanSet) -> bool {
        let hulls = key.extent().span.zip(operand.hull());
        let by_hulls = |test: &dyn Fn(Span, Span) -> bool| hulls.is_some_and(|(a, b)| test(a, b));
        let meet = |hi: Point, lo: Point| {
            matches!((hi.place, lo.place), (Place::Before, Place::At) | (Place::At, Place::After))
                && domain.compare(hi.value, lo.value).is_eq()
        };
        let order = || order_parts(domain, key, operand);
        match self.operator {
            Operator::Equal => order().is_eq(),
            Operator::NotEqual => order().is_ne(),
            Operator::Less => order().is_lt(),
            Operator::LessEqual => order().is_le(),
            Operator::Greater => order().is_gt(),
            Operator::GreaterEqual => order().is_ge(),
            Operator::ContainedBy => key.parts().all(|part| operand.encloses(domain, part)),
            Operator::Contains => {
                let mut own = key.parts().peekable();
                operand.iter().all(|wanted| {
                    while own.next_if(|part| domain.order(part.hi, wanted.hi).is_lt()).is_some() {}
                    own.peek().is_some_and(|&part| domain.encloses(part, wanted))
                })
            }
            Operator::LeftOf => by_hulls(&|a, b| domain.order(a.hi, b.lo).is_lt()),
            Operator::NotRightOf => by_hulls(&|a, b| domain.order(a.hi, b.hi).is_le()),
            Operator::NotLeftOf => by_hulls(&|a, b| domain.order(a.lo, b.lo).is_ge()),
            Operator::RightOf => by_hulls(&|a, b| domain.order(a.lo, b.hi).is_gt()),
            Operator::Adjacent => by_hulls(&|a, b| meet(a.hi, b.lo) || meet(b.hi, a.lo)),
            operator => unreachable!("{operator:?} keeps no range operands"),
        }
    }
}

/// The order of multiranges: part by part, the one that ends first being the smaller.
fn order_parts(domain: &Domain, key: Key, operand: &SpanSet) -> Ordering {
    let (mut left, mut right) = (key.parts(), operand.iter());
    loop {
        match (left.next(), right.next()) {
            (Some(a), Some(b)) => match domain.order_spans(a, b) {
                Ordering::Equal => {}
                decided => return decided,
            },
            (a, b) => return a.is_some().cmp(&b.is_some()),
        }
    }
}
