//! Search conditions.
//!
//! Every condition comes down to a set of spans that a matching key must touch. For most operators
//! that is the whole test, or nearly. Those that compare whole ranges keep their operands in order
//! too. Either way, a key is tested against an `ANY` list in logarithmic time.

mod nest;
mod networks;
mod ranges;

use brisk_memory::BigVec;

use self::ranges::Ranges;
use crate::set::narrow;
use crate::{Domain, Extent, Family, Key, Place, Point, Span, SpanSet, Window, encode};

/// A comparator may take as long as its operand is. Up to this length, that is not long.
const QUICK_OPERAND_BYTES: usize = 2048;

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

impl From<bool> for Verdict {
    #[inline]
    fn from(matches: bool) -> Self {
        if matches { Self::Yes } else { Self::No }
    }
}

/// An operator, and operands of which any may satisfy it. With none, nothing matches.
pub struct Query {
    operator: Operator,
    near: SpanSet,
    /// Whether an empty range, which touches nothing, may match.
    empties: bool,
    rule: Rule,
    /// Lets the caller interrupt long work, by unwinding.
    poll: fn(),
}

/// What makes a key match.
enum Rule {
    /// It touches a near span.
    Touches,
    /// It lies within the one near span.
    Within,
    /// It has the bytes of a near point, which spares the comparator. These are their positions,
    /// in the order of their bytes, if there are several.
    SameBytes(BigVec<u32>),
    /// It is a network that touches a near span, or holds the network that starts one.
    Supernet,
    /// It starts at one of the first points, or ends at one of the second.
    Meets(Box<[SpanSet; 2]>),
    /// It may be adjacent, by a rule that only the server knows.
    Unknown,
    Ranges(Box<Ranges>),
}

impl Query {
    /// Takes operands from `fill`.
    #[inline]
    pub fn new(
        domain: &Domain,
        operator: Operator,
        poll: fn(),
        fill: impl FnOnce(&mut Self),
    ) -> Self {
        let mut query =
            Self { operator, near: SpanSet::default(), empties: false, rule: Rule::Touches, poll };
        fill(&mut query);
        query.finish(domain);
        query
    }

    #[inline]
    fn finish(&mut self, domain: &Domain) {
        let Self { operator, near, empties, rule, poll } = self;
        near.normalize(domain, *poll);
        match rule {
            Rule::Meets(points) => points.iter_mut().for_each(|set| set.normalize(domain, *poll)),
            Rule::Ranges(ranges) => {
                ranges.finish(domain);
                *empties = ranges.may_match_empty();
                ranges.near(domain).into_iter().for_each(|span| near.push(span));
            }
            _ if domain.comparator.is_some_and(|comparator| comparator.deterministic)
                && (domain.family, *operator) == (Family::Scalar, Operator::Equal) =>
            {
                let count = if near.len() > 1 { narrow(near.len()) } else { 0 };
                let mut order: BigVec<_> = (0..count).collect();
                order.sort_unstable_by_key(|&at| {
                    poll();
                    near.get(at as usize).lo.value
                });
                *rule = Rule::SameBytes(order);
            }
            _ => {}
        }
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
            operator => {
                if !matches!(operator, Operator::Subnet | Operator::SubnetEqual) {
                    self.rule = Rule::Supernet;
                }
                networks::add(&mut self.near, operator, encode::read_inet(operand.value));
            }
        }
    }

    /// Whether an operand's first and last part are all that count.
    pub fn needs_only_hulls(&self) -> bool {
        use Operator::*;
        matches!(self.operator, LeftOf | NotRightOf | NotLeftOf | RightOf | Adjacent)
    }

    /// Adds a range or multirange operand. `fill` passes on its parts, ascending, with whole
    /// elements for bounds.
    #[inline]
    pub fn add_ranges(&mut self, domain: &Domain, fill: impl FnOnce(&mut dyn FnMut(Span))) {
        if self.operator == Operator::Overlaps {
            return fill(&mut |part| self.near.push(domain.without_trailers(part)));
        }
        if self.needs_only_hulls() {
            let mut parts = SpanSet::default();
            fill(&mut |part| parts.push(domain.without_trailers(part)));
            return parts.hull().into_iter().for_each(|hull| self.add_hull(domain, hull));
        }
        if !matches!(self.rule, Rule::Ranges(_)) {
            self.rule = Rule::Ranges(Box::new(Ranges::new(self.operator, self.poll)));
        }
        if let Rule::Ranges(ranges) = &mut self.rule {
            ranges.add(|parts| fill(&mut |part| parts.push(domain.without_trailers(part))));
        }
    }

    fn add_hull(&mut self, domain: &Domain, Span { lo, hi }: Span) {
        let (until, from) = (|hi| Span { lo: Point::FIRST, hi }, |lo| Span { lo, hi: Point::LAST });
        let (rule, near) = match self.operator {
            Operator::LeftOf => (Rule::Within, lo.previous().map(until)),
            Operator::NotRightOf => (Rule::Within, Some(until(hi))),
            Operator::NotLeftOf => (Rule::Within, Some(from(lo))),
            Operator::RightOf => (Rule::Within, hi.next().map(from)),
            _ if domain.unknown_steps => (Rule::Unknown, Some(Span::ALL)),
            _ => return self.add_neighbours([hi.next(), lo.previous()]),
        };
        self.rule = rule;
        near.into_iter().for_each(|span| self.near.push(span));
    }

    fn add_neighbours(&mut self, points: [Option<Point>; 2]) {
        if !matches!(self.rule, Rule::Meets(_)) {
            self.rule = Rule::Meets(Box::default());
        }
        if let Rule::Meets(sets) = &mut self.rule {
            for (set, point) in sets.iter_mut().zip(points) {
                let Some(span) = point.map(Span::point) else { continue };
                set.push(span);
                self.near.push(span);
            }
        }
    }

    /// Whether no key can match.
    pub fn is_hopeless(&self) -> bool {
        !self.empties && self.near.len() == 0
    }

    /// Whether testing a page of keys may take long.
    pub fn is_slow(&self, domain: &Domain) -> bool {
        let is_long = |spans: &SpanSet| {
            domain.comparator.is_some() && spans.longest_value() > QUICK_OPERAND_BYTES
        };
        is_long(&self.near)
            || matches!(&self.rule, Rule::Ranges(ranges)
                if ranges.has_candidates() || is_long(ranges.parts()))
    }

    /// A quick test that every matching key passes, if the domain allows one.
    #[inline]
    pub fn window(&self, domain: &Domain) -> Option<Window> {
        let mut hull = self.near.hull()?;
        if matches!(self.rule, Rule::Supernet) {
            hull.lo = Point::FIRST;
        }
        Window::around(domain, hull, self.empties)
    }

    /// Whether a key within `extent` may match.
    #[inline]
    pub fn reaches(&self, domain: &Domain, extent: Extent) -> bool {
        if extent.has_empty && self.empties {
            return true;
        }
        let Some(span) = extent.span else { return false };
        match &self.rule {
            Rule::Supernet => networks::reaches(domain, &self.near, span),
            Rule::Ranges(ranges) => self.near.overlaps(domain, span) && ranges.reach(domain, span),
            _ => self.near.overlaps(domain, span),
        }
    }

    /// Tests the key of a leaf.
    #[inline]
    pub fn test(&self, domain: &Domain, key: Key) -> Verdict {
        let extent = key.extent();
        if !key.is_exact() {
            return Verdict::from(self.reaches(domain, extent)).min(Verdict::Maybe);
        }
        match (self.test_extent(domain, extent), &self.rule) {
            (Some(Verdict::Yes), Rule::Touches) if key.has_parts() => {
                key.parts().any(|part| self.near.overlaps(domain, part)).into()
            }
            (Some(verdict), _) => verdict,
            (None, Rule::Ranges(ranges)) => ranges.test(domain, key).into(),
            (None, _) => Verdict::Maybe,
        }
    }

    /// The same for a value or a range, by its extent alone. `None` if that does not tell.
    #[inline]
    pub fn test_extent(&self, domain: &Domain, extent: Extent) -> Option<Verdict> {
        Some(Verdict::from(match (&self.rule, extent.span) {
            (Rule::SameBytes(order), Some(Span { lo: Point { value, .. }, .. })) => {
                let operand = |at: u32| self.near.get(at as usize).lo.value;
                match self.near.len() {
                    1 => operand(0) == value,
                    _ => order.binary_search_by_key(&value, |&at| operand(at)).is_ok(),
                }
            }
            _ if !self.reaches(domain, extent) => false,
            (Rule::Unknown | Rule::Ranges(_), _) => return None,
            (Rule::Within, Some(span)) => domain.encloses(self.near.get(0), span),
            (Rule::Meets(sets), Some(Span { lo, hi })) => {
                sets[0].overlaps(domain, Span::point(lo))
                    || sets[1].overlaps(domain, Span::point(hi))
            }
            _ => true,
        }))
    }
}
