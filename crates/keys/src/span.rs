//! Points and spans on the line of a domain's values. A scalar is a span of one point.

use std::cmp::Ordering;

use crate::Domain;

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

    /// The last point that lies wholly before a lower bound.
    #[inline]
    pub(crate) fn previous(self) -> Option<Self> {
        let place = if self.place == Place::After { Place::At } else { Place::Before };
        self.is_finite().then_some(Self { place, ..self })
    }

    /// The first point that lies wholly after an upper bound.
    #[inline]
    pub(crate) fn next(self) -> Option<Self> {
        let place = if self.place == Place::Before { Place::At } else { Place::After };
        self.is_finite().then_some(Self { place, ..self })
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
