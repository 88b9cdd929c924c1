//! Inner keys: the hull of other keys, with long bounds cut short.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::domain::shared_prefix;
use crate::{Bytes, Domain, Extent, Point, Span};

/// Bounds up to this long are kept whole.
const SHORT: usize = 64;
/// What a cut bound keeps past the prefix that it shares with its neighbour, so that it still tells
/// its page from the others.
const DISTINCT_BYTES: usize = 16;
/// However well it compresses, a search would take long to read a longer bound.
const LONGEST_BOUND: usize = 30_000;

impl Domain {
    /// Widens `extent` to take in `other`.
    #[inline(always)]
    pub fn widen<'a>(&self, extent: &mut Extent<'a>, other: Extent<'a>) {
        extent.has_empty |= other.has_empty;
        match (&mut extent.span, other.span) {
            (Some(span), Some(other)) => {
                if self.order(other.lo, span.lo).is_lt() {
                    span.lo = other.lo;
                }
                if self.order(other.hi, span.hi).is_gt() {
                    span.hi = other.hi;
                }
            }
            (span @ None, other) => *span = other,
            (_, None) => {}
        }
    }

    pub fn union<'a>(&'a self, keys: impl IntoIterator<Item = &'a [u8]>) -> Extent<'a> {
        let mut extent = Extent::default();
        keys.into_iter().for_each(|key| self.widen(&mut extent, self.key(key).extent()));
        extent
    }

    #[inline]
    pub fn covers(&self, outer: Extent, inner: Extent) -> bool {
        (outer.has_empty || !inner.has_empty)
            && inner.span.is_none_or(|inner| outer.span.is_some_and(|o| self.encloses(o, inner)))
    }

    /// Appends the hull of `keys`, with bounds that are no longer than they need be.
    ///
    /// The keys on the other side of a bound are likely to resemble it as much as the nearest one
    /// on this side does. A bound that comes from a hull has been cut already.
    pub fn write_union<'a>(
        &'a self,
        out: &mut Bytes,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
    ) {
        let extent = self.union(keys.clone());
        let Some(span) = self.long_span(extent, SHORT) else { return self.write_hull(out, extent) };
        // Core asks whether a downlink covers a key by comparing it with their union.
        let covers_all = |key| self.covers(self.key(key).extent(), extent);
        if keys.clone().next().is_some_and(|first| first.len() < LONGEST_BOUND && covers_all(first))
        {
            return self.write_hull(out, extent);
        }
        let shared = shared_prefix(span.lo.value, span.hi.value);
        let needed = |bound: Point| {
            let telling = keys.clone().map(|key| self.key(key)).flat_map(|key| {
                let ends = key.extent().span.into_iter().flat_map(|span| [span.lo, span.hi]);
                let counts = move |end: &Point| !key.is_exact() || end.value != bound.value;
                ends.filter(counts).map(|end| shared_prefix(end.value, bound.value))
            });
            (telling.fold(shared, usize::max) + DISTINCT_BYTES).min(LONGEST_BOUND)
        };
        self.write_cut(out, extent, [span.lo, span.hi].map(needed), LONGEST_BOUND);
    }

    /// Appends a hull of `extent` whose bounds are cut past the prefix that they share, or else at
    /// `limit`. Bounds of a fixed width are kept whole.
    pub fn write_short_hull(&self, out: &mut Bytes, extent: Extent, limit: usize) {
        let Some(Span { lo, hi }) = self.long_span(extent, SHORT.min(limit)) else {
            return self.write_hull(out, extent);
        };
        let length = (shared_prefix(lo.value, hi.value) + DISTINCT_BYTES).min(limit);
        self.write_cut(out, extent, [length; 2], limit);
    }

    fn long_span<'a>(&self, extent: Extent<'a>, short: usize) -> Option<Span<'a>> {
        let is_long = |span: &Span| span.lo.value.len().max(span.hi.value.len()) > short;
        extent.span.filter(|span| self.packed == 0 && is_long(span))
    }

    /// A bound that cannot be cut stays whole up to `limit`, and is infinite beyond that.
    fn write_cut(&self, out: &mut Bytes, extent: Extent, lengths: [usize; 2], limit: usize) {
        let Span { lo, hi } = extent.span.expect("there are bounds to cut");
        let low = self.cut(lo.value, lengths[0], Ordering::Less);
        let high = self.cut(hi.value, lengths[1], Ordering::Greater);
        let span = Span {
            lo: settle(lo, low.as_deref(), limit, Point::FIRST),
            hi: settle(hi, high.as_deref(), limit, Point::LAST),
        };
        self.write_hull(out, Extent { span: Some(span), ..extent });
    }

    /// A value of about `length` bytes on the given side of a longer one.
    fn cut<'a>(&self, value: &'a [u8], length: usize, side: Ordering) -> Option<Cow<'a, [u8]>> {
        if value.len() <= length {
            return None;
        }
        match self.comparator {
            Some(comparator) => comparator.shorten?(value, length, side)
                .into_iter()
                .find(|guess| self.compare(guess, value) == side)
                .map(Cow::Owned),
            None if side.is_lt() => Some(value[..length].into()),
            None => {
                let last = value[..length].iter().rposition(|&byte| byte < u8::MAX)?;
                Some([&value[..last], &[value[last] + 1]].concat().into())
            }
        }
    }
}

fn settle<'a>(whole: Point<'a>, cut: Option<&'a [u8]>, limit: usize, far: Point<'a>) -> Point<'a> {
    cut.map_or(if whole.value.len() <= limit { whole } else { far }, Point::at)
}
