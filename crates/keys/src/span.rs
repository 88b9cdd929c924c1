//! Points and spans on the line of a domain's values. A scalar is a span of one point.

use std::cmp::Ordering;

use smallvec::SmallVec;

use crate::{Bytes, Domain};

/// Where a point lies in relation to its value. An exclusive bound lies just beside the value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    First,
    Before,
    At,
    After,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Point<'a> {
    /// Meaningless for `First` and `Last`.
    pub value: &'a [u8],
    pub place: Place,
}

impl<'a> Point<'a> {
    pub const FIRST: Self = Self { value: &[], place: Place::First };
    pub const LAST: Self = Self { value: &[], place: Place::Last };

    #[inline]
    pub fn at(value: &'a [u8]) -> Self {
        Self { value, place: Place::At }
    }

    #[inline]
    pub fn is_finite(self) -> bool {
        !matches!(self.place, Place::First | Place::Last)
    }

    /// The point at `place` beside the same value. Infinite points stay.
    #[inline]
    pub(crate) fn moved(self, place: Place) -> Self {
        if self.is_finite() { Self { place, ..self } } else { self }
    }
}

/// The points from `lo` to `hi`, both included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span<'a> {
    pub lo: Point<'a>,
    pub hi: Point<'a>,
}

impl<'a> Span<'a> {
    pub const ALL: Self = Self { lo: Point::FIRST, hi: Point::LAST };

    #[inline]
    pub fn point(point: Point<'a>) -> Self {
        Self { lo: point, hi: point }
    }
}

/// What a key, or a set of keys, covers.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent<'a> {
    /// `None` if there are only empty ranges.
    pub span: Option<Span<'a>>,
    pub has_empty: bool,
}

impl Domain {
    #[inline]
    pub fn order(&self, a: Point, b: Point) -> Ordering {
        if a.is_finite() && b.is_finite() {
            self.compare(a.value, b.value).then(a.place.cmp(&b.place))
        } else {
            a.place.cmp(&b.place)
        }
    }

    #[inline]
    pub fn overlap(&self, a: Span, b: Span) -> bool {
        self.order(a.lo, b.hi).is_le() && self.order(b.lo, a.hi).is_le()
    }

    #[inline]
    pub fn encloses(&self, outer: Span, inner: Span) -> bool {
        self.order(outer.lo, inner.lo).is_le() && self.order(inner.hi, outer.hi).is_le()
    }

    #[inline]
    pub fn order_spans(&self, a: Span, b: Span) -> Ordering {
        self.order(a.lo, b.lo).then_with(|| self.order(a.hi, b.hi))
    }
}

#[derive(Clone, Copy)]
struct StoredPoint {
    start: usize,
    length: u32,
    place: Place,
}

/// Spans that own their values. Searching needs them ascending and disjoint.
#[derive(Default)]
pub struct SpanSet {
    values: Bytes,
    spans: SmallVec<[[StoredPoint; 2]; 2]>,
}

impl SpanSet {
    #[inline]
    pub fn push(&mut self, span: Span) {
        let mut store = |Point { value, place }| {
            let start = self.values.len();
            self.values.extend_from_slice(value);
            StoredPoint { start, length: value.len() as u32, place }
        };
        let lo = store(span.lo);
        let hi = if span.hi == span.lo { lo } else { store(span.hi) };
        self.spans.push([lo, hi]);
    }

    pub fn clear(&mut self) {
        self.values.clear();
        self.spans.clear();
    }

    #[inline]
    fn load(values: &[u8], point: StoredPoint) -> Point<'_> {
        Point { value: &values[point.start..][..point.length as usize], place: point.place }
    }

    #[inline]
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Span<'_>> + Clone {
        let load = |point| Self::load(&self.values, point);
        self.spans.iter().map(move |&[lo, hi]| Span { lo: load(lo), hi: load(hi) })
    }

    #[inline]
    pub fn hull(&self) -> Option<Span<'_>> {
        let load = |point| Self::load(&self.values, point);
        Some(Span { lo: load(self.spans.first()?[0]), hi: load(self.spans.last()?[1]) })
    }

    /// Sorts the spans, and joins those that overlap.
    pub(crate) fn normalize(&mut self, domain: &Domain) {
        if self.spans.len() < 2 {
            return;
        }
        let order = |a, b| domain.order(Self::load(&self.values, a), Self::load(&self.values, b));
        self.spans.sort_unstable_by(|a, b| order(a[0], b[0]));
        self.spans.dedup_by(|next, kept| {
            let joins = order(next[0], kept[1]).is_le();
            if joins && order(next[1], kept[1]).is_gt() {
                kept[1] = next[1];
            }
            joins
        });
    }

    /// The first span that does not end before `point`.
    #[inline]
    fn reaching(&self, domain: &Domain, point: Point) -> Option<Span<'_>> {
        let load = |point| Self::load(&self.values, point);
        let at = self.spans.partition_point(|span| domain.order(load(span[1]), point).is_lt());
        self.spans.get(at).map(|&[lo, hi]| Span { lo: load(lo), hi: load(hi) })
    }

    #[inline]
    pub(crate) fn overlaps(&self, domain: &Domain, span: Span) -> bool {
        self.reaching(domain, span.lo).is_some_and(|own| domain.order(own.lo, span.hi).is_le())
    }

    pub(crate) fn encloses(&self, domain: &Domain, span: Span) -> bool {
        self.reaching(domain, span.hi).is_some_and(|own| domain.order(own.lo, span.lo).is_le())
    }
}
