//! The operands of the operators that compare whole ranges: order, equality and containment.
//!
//! A range is a multirange of one part or none. The operands are sorted, which settles order and
//! equality. Containment in one part, or of one, is a search in a [`Nest`]. That leaves a key and
//! an operand that both have gaps, for which a second nest names the candidates.

use std::cmp::Ordering;

use brisk_memory::BigVec;
use smallvec::SmallVec;

use super::Operator;
use super::nest::{Member, Nest, Wanted};
use crate::set::{Spans, append, narrow};
use crate::{Domain, Family, Key, Point, Span, SpanSet};

pub(super) struct Ranges {
    operator: Operator,
    /// Those of one operand after another.
    parts: SpanSet,
    /// Where each operand's parts start and end.
    operands: SmallVec<[[u32; 2]; 1]>,
    /// For `ContainedBy` all parts, and otherwise the operands' hulls. One operand needs no nest.
    nest: Nest,
    /// Of the operands with gaps: for `ContainedBy` all parts, and for `Contains` the first ones.
    candidates: Nest,
    poll: fn(),
}

impl Ranges {
    pub fn new(operator: Operator, poll: fn()) -> Self {
        let (parts, operands, nest, candidates) = Default::default();
        Self { operator, parts, operands, nest, candidates, poll }
    }

    #[inline]
    pub fn add(&mut self, fill: impl FnOnce(&mut SpanSet)) {
        let start = narrow(self.parts.len());
        fill(&mut self.parts);
        append(&mut self.operands, [start, narrow(self.parts.len())]);
    }

    pub fn finish(&mut self, domain: &Domain) {
        let Self { parts, operands, poll, .. } = self;
        let order = |a: &[u32; 2], b: &[u32; 2]| {
            poll();
            order_parts(domain, slice(parts, *a).iter(), slice(parts, *b))
        };
        operands.sort_unstable_by(order);
        operands.dedup_by(|a, b| order(a, b).is_eq());
        if operands.len() < 2 {
            return;
        }

        let listed = (0..).zip(&self.operands).filter(|(_, [start, end])| start < end);
        let with_gaps = listed
            .clone()
            .filter(|(_, [start, end])| end - start > 1 && domain.family == Family::Multirange);
        let each_part = |(operand, &[start, end]): (u32, &[u32; 2])| {
            (start..end).map(move |part| Member { first: part, last: part, operand })
        };
        let hulls = listed.clone().map(|(operand, &[start, end])| Member {
            first: start,
            last: end - 1,
            operand,
        });
        let (wanted, members, candidates) = match self.operator {
            Operator::Equal => (Wanted::Between, hulls.collect(), BigVec::new()),
            Operator::Contains => {
                let first_parts = with_gaps.filter_map(|operand| each_part(operand).next());
                (Wanted::Between, hulls.collect(), first_parts.collect())
            }
            Operator::ContainedBy => (
                Wanted::Around,
                listed.flat_map(each_part).collect(),
                with_gaps.flat_map(each_part).collect(),
            ),
            _ => return,
        };
        [self.nest, self.candidates] = [members, candidates]
            .map(|members| Nest::new(domain, &self.parts, wanted, members, self.poll));
    }

    pub fn parts(&self) -> &SpanSet {
        &self.parts
    }

    /// Whether a key may have to be compared with many operands.
    pub fn has_candidates(&self) -> bool {
        !self.candidates.is_empty()
    }

    fn operand(&self, number: usize) -> Spans<'_> {
        slice(&self.parts, self.operands[number])
    }

    /// The least operand and the greatest. An empty one is less than any other.
    fn extremes(&self) -> [Spans<'_>; 2] {
        [0, self.operands.len() - 1].map(|number| self.operand(number))
    }

    pub fn may_match_empty(&self) -> bool {
        let [least, greatest] = self.extremes();
        match self.operator {
            Operator::ContainedBy | Operator::LessEqual => true,
            Operator::Equal | Operator::Contains | Operator::GreaterEqual => least.len() == 0,
            Operator::NotEqual | Operator::Less => greatest.len() > 0,
            _ => false,
        }
    }

    /// A span that every matching key touches, unless it is empty.
    pub fn near(&self, domain: &Domain) -> Option<Span<'_>> {
        let [least, greatest] = self.extremes().map(|operand| Some(operand.hull()?.lo));
        let hulls = (0..self.operands.len()).filter_map(|number| self.operand(number).hull());
        let first = hulls.clone().next().map(|hull| hull.lo);
        Some(match self.operator {
            Operator::NotEqual => Span::ALL,
            Operator::Contains if least.is_none() => Span::ALL,
            Operator::Equal | Operator::Contains => Span { lo: first?, hi: greatest? },
            Operator::Less | Operator::LessEqual => Span { lo: Point::FIRST, hi: greatest? },
            Operator::Greater | Operator::GreaterEqual => {
                Span { lo: least.unwrap_or(Point::FIRST), hi: Point::LAST }
            }
            Operator::ContainedBy => {
                let ends = hulls.inspect(|_| (self.poll)()).map(|hull| hull.hi);
                Span { lo: first?, hi: ends.max_by(|a, b| domain.order(*a, *b))? }
            }
            operator => panic!("{operator:?} does not apply to ranges"),
        })
    }

    /// Whether a key within `span`, which touches the near span, may match.
    #[inline]
    pub fn reach(&self, domain: &Domain, span: Span) -> bool {
        match self.operator {
            Operator::Contains if self.operand(0).len() == 0 => true,
            Operator::Equal | Operator::Contains => self.has_hull_within(domain, span),
            Operator::ContainedBy => self.has_part_around(domain, span.hi, span.lo),
            _ => true,
        }
    }

    fn has_hull_within(&self, domain: &Domain, span: Span) -> bool {
        match self.operands.len() {
            1 => self.operand(0).hull().is_some_and(|hull| domain.encloses(span, hull)),
            _ => self.nest.any(domain, &self.parts, (span.lo, span.hi), &|_| true),
        }
    }

    /// Whether a part starts at or before `lo`, and ends at or after `hi`.
    fn has_part_around(&self, domain: &Domain, lo: Point, hi: Point) -> bool {
        match self.operands.len() {
            // All the parts together remember where the last key lay.
            1 if self.operand(0).len() == self.parts.len() => {
                self.parts.reaching(domain, hi).is_some_and(|it| domain.order(it.lo, lo).is_le())
            }
            1 => self.operand(0).stretches(domain, lo, hi),
            _ => self.nest.any(domain, &self.parts, (lo, hi), &|_| true),
        }
    }

    /// Tests an exact key that the operands reach.
    pub fn test(&self, domain: &Domain, key: Key) -> bool {
        let [least, greatest] = self.extremes();
        let order = |operand| order_parts(domain, key.parts(), operand);
        match self.operator {
            Operator::Equal => (self.operands)
                .binary_search_by(|&operand| order(slice(&self.parts, operand)).reverse())
                .is_ok(),
            Operator::NotEqual => order(least).is_ne() || order(greatest).is_ne(),
            Operator::Less => order(greatest).is_lt(),
            Operator::LessEqual => order(greatest).is_le(),
            Operator::Greater => order(least).is_gt(),
            Operator::GreaterEqual => order(least).is_ge(),
            Operator::Contains => {
                least.len() == 0 || !key.has_parts() || self.any_within(domain, key)
            }
            _ => self.any_around(domain, key),
        }
    }

    /// Whether `key`, which has gaps, contains an operand.
    fn any_within(&self, domain: &Domain, key: Key) -> bool {
        let is_within = |number| {
            (self.poll)();
            let mut rest = self.operand(number);
            for part in key.parts() {
                if rest.len() == 0 || domain.order(rest.get(0).lo, part.lo).is_lt() {
                    break;
                }
                rest = rest.skip(rest.count_until(domain, part.hi));
            }
            rest.len() == 0
        };
        if self.operands.len() == 1 {
            return is_within(0);
        }
        key.parts().any(|part| self.has_hull_within(domain, part))
            || (key.parts()).any(|part| {
                self.candidates.any(domain, &self.parts, (part.lo, part.hi), &is_within)
            })
    }

    /// Whether an operand contains `key`.
    fn any_around(&self, domain: &Domain, key: Key) -> bool {
        let Some(hull) = key.extent().span else { return true };
        let is_around = |number| {
            (self.poll)();
            key.parts().all(|part| self.operand(number).stretches(domain, part.lo, part.hi))
        };
        let has_candidate =
            |part: Span| self.candidates.any(domain, &self.parts, (part.lo, part.hi), &is_around);
        self.has_part_around(domain, hull.lo, hull.hi)
            || key.has_parts()
                && match self.operands.len() {
                    1 => is_around(0),
                    _ => key.parts().next().is_some_and(has_candidate),
                }
    }
}

fn slice(parts: &SpanSet, [start, end]: [u32; 2]) -> Spans<'_> {
    parts.slice(start as usize..end as usize)
}

/// The order of multiranges: part by part, the one that ends first being the smaller.
fn order_parts<'a>(
    domain: &Domain,
    mut left: impl Iterator<Item = Span<'a>>,
    right: Spans,
) -> Ordering {
    let mut right = right.iter();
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
