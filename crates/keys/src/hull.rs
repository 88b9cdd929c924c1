//! Inner keys: the hull of other keys, with long bounds cut short.

use std::borrow::Cow;
use std::cmp::Ordering;

use crate::{Bytes, Domain, Extent, Point, Span};

/// Bounds up to this long are kept whole.
const SHORT: usize = 64;
/// What a cut bound keeps past the prefix that it shares with the other, so that it still tells
/// its page from the neighbours.
const DISTINCT_BYTES: usize = 16;
/// The bounds of all columns together. Three such tuples fit on a page.
const TUPLE_BUDGET: usize = 2200;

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

    /// Appends a hull of `extent` that suits an inner tuple of `columns` keys.
    pub fn write_short_hull(&self, out: &mut Bytes, extent: Extent, columns: usize) {
        let limit = TUPLE_BUDGET / (2 * columns);
        let is_long = |span: &Span| span.lo.value.len().max(span.hi.value.len()) > SHORT.min(limit);
        let Some(Span { lo, hi }) = extent.span.filter(is_long) else {
            return self.write_hull(out, extent);
        };
        let shared = lo.value.iter().zip(hi.value).take_while(|(a, b)| a == b).count();
        let length = (shared + DISTINCT_BYTES).min(limit);
        let low = self.cut(lo.value, length, Ordering::Less);
        let high = self.cut(hi.value, length, Ordering::Greater);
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
