//! The order in which a build lays keys out. It decides how good the index is, never what it
//! finds.

use std::cmp::Ordering;

use crate::{Bytes, Domain, Element, Extent, Family, Point, Span, encode};

/// More of a value than this does not go into a sort key.
const SORT_KEY_BYTES: usize = 256;

const OPEN_BELOW: u8 = 1;
const OPEN_ABOVE: u8 = 2;
const EMPTY: u8 = 4;

impl Domain {
    /// Starts the sort key of NULL, which comes after every class.
    pub const NULL_CLASS: u8 = 5;

    /// Ranges that are open at the same ends belong together: one of them among bounded ranges
    /// would stretch their page over half the line.
    #[inline]
    pub fn class(&self, extent: Extent) -> u8 {
        let Some(span) = extent.span else { return EMPTY };
        if self.family == Family::Scalar {
            return 0;
        }
        let is_open = |point: Point, extreme: u8| {
            !point.is_finite()
                || matches!(self.element, Element::Date | Element::Timestamp)
                    && point.value.iter().all(|&byte| byte == extreme)
        };
        u8::from(is_open(span.lo, 0)) * OPEN_BELOW + u8::from(is_open(span.hi, 0xFF)) * OPEN_ABOVE
    }

    /// The class of a key, and the point that places it within its class.
    #[inline]
    pub fn position<'a>(&self, extent: Extent<'a>) -> (u8, Point<'a>) {
        let (class, span) = (self.class(extent), extent.span.unwrap_or(Span::ALL));
        (class, if class == OPEN_BELOW { span.hi } else { span.lo })
    }

    pub fn order_keys(&self, a: &[u8], b: &[u8]) -> Ordering {
        let [a, b] = [a, b].map(|key| self.position(self.key(key).extent()));
        a.0.cmp(&b.0).then_with(|| self.order_values(a.1, b.1))
    }

    fn order_values(&self, a: Point, b: Point) -> Ordering {
        self.order(a.moved(crate::Place::At), b.moved(crate::Place::At))
    }

    /// Appends bytes that order as [`Self::order_keys`] does, as far as they go. Returns the value
    /// that they leave unordered, if any: no other column may follow then.
    #[inline(always)]
    pub fn write_sort_key<'a>(&'a self, out: &mut Bytes, key: &'a [u8]) -> Option<&'a [u8]> {
        let (class, point) = self.position(self.key(key).extent());
        out.push(class);
        if class == EMPTY || class == OPEN_BELOW | OPEN_ABOVE {
            return None;
        }
        match self.comparator {
            None if self.element.width().is_some() => out.extend_from_slice(point.value),
            None => {
                let kept = &point.value[..point.value.len().min(SORT_KEY_BYTES)];
                if kept.contains(&0) {
                    kept.iter().for_each(|&byte| match byte {
                        0 => out.extend([0, u8::MAX]),
                        _ => out.push(byte),
                    });
                } else {
                    out.extend_from_slice(kept);
                }
                if kept.len() == SORT_KEY_BYTES {
                    return Some(point.value);
                }
                // Ends the value. What follows is a class, which is below an escaped zero's 0xFF.
                out.push(0);
            }
            Some(comparator) => match comparator.rank {
                Some(rank) => encode::float(out, (rank(point.value) + 0.0).to_bits().into(), 4),
                None => return Some(point.value),
            },
        }
        None
    }
}
