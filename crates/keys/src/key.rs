//! The stored form of a key.
//!
//! The first byte is the domain's code and, in its two low bits, the shape:
//!
//! | shape | holds | then |
//! |---|---|---|
//! | `VALUE` | a scalar | the element |
//! | `HALF_OPEN` | a packed range `[lo, hi)` | lo, hi |
//! | `RANGE` | any other range or multirange | flags, lo, hi; with `PARTS`, each part like that |
//! | `HULL` | bounds on other keys | flags, lo, hi, without trailers |
//!
//! A packed bound has the domain's fixed width, and is all zeros or all ones when it is infinite.
//! Any other bound follows its length, a little-endian base-128 number. A domain's suffix, if it
//! has one, ends the key.

use crate::{Bytes, Domain, Extent, Family, Place, Point, Span, SpanSet};

pub(crate) const SHAPE: u8 = 3;
pub(crate) const VALUE: u8 = 0;
pub(crate) const HALF_OPEN: u8 = 1;
pub(crate) const RANGE: u8 = 2;
pub(crate) const HULL: u8 = 3;

const LO_INFINITE: u8 = 1;
const LO_EXCLUSIVE: u8 = 2;
pub(crate) const HI_INFINITE: u8 = 4;
const HI_EXCLUSIVE: u8 = 8;
/// An empty range is, or may be, among what the key stands for.
pub(crate) const HAS_EMPTY: u8 = 16;
/// Nothing else is, and the bounds mean nothing.
pub(crate) const ONLY_EMPTY: u8 = 32;
const PARTS: u8 = 64;

const SUFFIX_BYTES: usize = size_of::<u32>();

#[derive(Clone, Copy)]
pub struct Key<'a> {
    domain: &'a Domain,
    bytes: &'a [u8],
}

/// The bounds at the start of `bytes` as they are stored, their flags, and what follows.
#[inline]
fn read_span<'a>(domain: &Domain, bytes: &'a [u8]) -> (Span<'a>, u8, &'a [u8]) {
    let (flags, mut rest) = (bytes[0], &bytes[1..]);
    let mut read = |infinite, exclusive, far, beside| {
        let length = if domain.packed > 0 { domain.packed } else { read_length(&mut rest) };
        let value = rest.split_off(..length).expect("a key holds its bounds");
        let place = if flags & exclusive != 0 { beside } else { Place::At };
        Point { value, place: if flags & infinite != 0 { far } else { place } }
    };
    let lo = read(LO_INFINITE, LO_EXCLUSIVE, Place::First, Place::After);
    let hi = read(HI_INFINITE, HI_EXCLUSIVE, Place::Last, Place::Before);
    (Span { lo, hi }, flags, rest)
}

#[inline]
fn read_length(bytes: &mut &[u8]) -> usize {
    let (mut length, mut shift) = (0, 0);
    loop {
        let byte = *bytes.split_off_first().expect("a key holds its lengths");
        length |= usize::from(byte & 0x7F) << shift;
        if byte < 0x80 {
            return length;
        }
        shift += 7;
    }
}

impl<'a> Key<'a> {
    /// The code of the domain that wrote `bytes`.
    pub fn code(bytes: &[u8]) -> u8 {
        bytes[0] >> 2
    }

    /// The suffix of `bytes`, whose code says that it has one.
    pub fn suffix(bytes: &[u8]) -> u32 {
        u32::from_be_bytes(*bytes.last_chunk().expect("a key holds its suffix"))
    }

    /// Whether the key holds a value, and not merely bounds on it.
    #[inline]
    pub fn is_exact(self) -> bool {
        self.bytes[0] & SHAPE != HULL
    }

    /// The element of an exact scalar key.
    #[inline]
    pub fn element(self) -> &'a [u8] {
        &self.bytes[1..]
    }

    #[inline(always)]
    pub fn extent(self) -> Extent<'a> {
        let (domain, body) = (self.domain, &self.bytes[1..]);
        let span = match self.bytes[0] & SHAPE {
            VALUE => Span::point(Point::at(domain.element.ordered(body))),
            HALF_OPEN => {
                let (lo, hi) = body[..2 * domain.packed].split_at(domain.packed);
                Span { lo: Point::at(lo), hi: Point { value: hi, place: Place::Before } }
            }
            shape => {
                let (span, flags, _) = read_span(domain, body);
                let span = (flags & ONLY_EMPTY == 0)
                    .then(|| if shape == RANGE { domain.without_trailers(span) } else { span });
                return Extent { span, has_empty: flags & HAS_EMPTY != 0 };
            }
        };
        Extent { span: Some(span), has_empty: false }
    }

    /// Where each of its parts starts, or else its extent.
    pub fn starts(self) -> impl Iterator<Item = Point<'a>> {
        let whole = self.extent().span.filter(|_| !self.has_parts());
        let parts = self.has_parts().then(|| self.parts());
        whole.into_iter().chain(parts.into_iter().flatten()).map(|span| span.lo)
    }

    /// Whether the key has gaps that its extent does not show.
    #[inline]
    pub(crate) fn has_parts(self) -> bool {
        self.bytes[0] & SHAPE == RANGE && self.bytes[1] & PARTS != 0
    }

    /// The ranges of an exact range key, ascending, their bounds with trailers.
    pub fn stored_parts(self) -> impl Iterator<Item = Span<'a>> {
        let (mut only, mut list) = (None, &[][..]);
        if self.bytes[0] & SHAPE == RANGE {
            let (hull, flags, rest) = read_span(self.domain, &self.bytes[1..]);
            if flags & PARTS != 0 {
                list = &rest[..rest.len() - self.domain.suffix.map_or(0, |_| SUFFIX_BYTES)];
            } else if flags & ONLY_EMPTY == 0 {
                only = Some(hull);
            }
        } else {
            only = self.extent().span;
        }
        only.into_iter().chain(std::iter::from_fn(move || {
            let (part, _, rest) = (!list.is_empty()).then(|| read_span(self.domain, list))?;
            list = rest;
            Some(part)
        }))
    }

    pub(crate) fn parts(self) -> impl Iterator<Item = Span<'a>> {
        self.stored_parts().map(|part| self.domain.without_trailers(part))
    }
}

impl Domain {
    #[inline]
    pub fn key<'a>(&'a self, bytes: &'a [u8]) -> Key<'a> {
        Key { domain: self, bytes }
    }

    #[inline]
    pub fn without_trailers<'a>(&self, span: Span<'a>) -> Span<'a> {
        let strip = |point: Point<'a>| match point.is_finite() {
            true => Point { value: self.element.ordered(point.value), ..point },
            false => point,
        };
        Span { lo: strip(span.lo), hi: strip(span.hi) }
    }

    /// Starts the key of a scalar. The caller appends the element.
    #[inline]
    pub fn start_value(&self, out: &mut Bytes) {
        debug_assert_eq!(self.family, Family::Scalar);
        out.push(self.code << 2 | VALUE);
    }

    /// Appends the key of one range, whose bounds are whole elements.
    #[inline]
    pub fn write_range(&self, out: &mut Bytes, range: Option<Span>) {
        match range {
            Some(Span { lo, hi })
                if self.packed > 0 && (lo.place, hi.place) == (Place::At, Place::Before) =>
            {
                out.push(self.code << 2 | HALF_OPEN);
                out.extend_from_slice(lo.value);
                out.extend_from_slice(hi.value);
            }
            _ => {
                out.push(self.code << 2 | RANGE);
                self.write_span(out, range, if range.is_none() { HAS_EMPTY } else { 0 });
            }
        }
        self.write_suffix(out);
    }

    /// Appends the key of a multirange.
    pub fn write_ranges(&self, out: &mut Bytes, parts: &SpanSet) {
        if parts.iter().len() < 2 {
            return self.write_range(out, parts.hull());
        }
        out.push(self.code << 2 | RANGE);
        self.write_span(out, parts.hull(), PARTS);
        parts.iter().for_each(|part| self.write_span(out, Some(part), 0));
        self.write_suffix(out);
    }

    /// Appends a key that stands for anything within `extent`.
    pub fn write_hull(&self, out: &mut Bytes, extent: Extent) {
        out.push(self.code << 2 | HULL);
        self.write_span(out, extent.span, if extent.has_empty { HAS_EMPTY } else { 0 });
        self.write_suffix(out);
    }

    fn write_span(&self, out: &mut Bytes, span: Option<Span>, flags: u8) {
        let Span { lo, hi } = span.unwrap_or(Span::ALL);
        let bits = |point: Point, infinite, exclusive| match point.place {
            Place::First | Place::Last => infinite,
            Place::Before | Place::After => exclusive,
            Place::At => 0,
        };
        let only_empty = if span.is_none() { ONLY_EMPTY } else { 0 };
        let ends = bits(lo, LO_INFINITE, LO_EXCLUSIVE) | bits(hi, HI_INFINITE, HI_EXCLUSIVE);
        out.push(flags | only_empty | ends);
        for (point, filler) in [(lo, 0), (hi, u8::MAX)] {
            let value = if point.is_finite() { point.value } else { &[] };
            if self.packed == 0 {
                let mut length = value.len();
                while length >= 0x80 {
                    out.push(length as u8 | 0x80);
                    length >>= 7;
                }
                out.push(length as u8);
            } else if !point.is_finite() {
                out.extend(std::iter::repeat_n(filler, self.packed));
            }
            out.extend_from_slice(value);
        }
    }

    #[inline]
    fn write_suffix(&self, out: &mut Bytes) {
        if let Some(suffix) = self.suffix {
            out.extend(suffix.to_be_bytes());
        }
    }
}
