//! The keys of btree_gist's classes and of core's classes for ranges.
//!
//! We only read these, and turn them into our own. The classes' functions write them.

use brisk_keys::{Bytes, Element, Extent, Family, Place, Point, Span, Words, encode};
use pgrx::pg_sys as sys;

use super::spot::Spot;
use super::{Column, elements};
use crate::pg::Oid;
use crate::pg::data::layout::KeyLayout;
use crate::pg::data::memory::Arena;
use crate::pg::data::range::{Bound, Bounds, read_plain_key};
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::data::value::Value;
use crate::pg::gist::index::Support;
use crate::pg::relation::index::Index;

/// btree_gist's types, with what they are called in the names of its functions.
const BTREE_GIST: [(Oid, &str); 15] = [
    (sys::BOOLOID, "bool"),
    (sys::INT2OID, "int2"),
    (sys::INT4OID, "int4"),
    (sys::INT8OID, "int8"),
    (sys::OIDOID, "oid"),
    (sys::FLOAT4OID, "float4"),
    (sys::FLOAT8OID, "float8"),
    (sys::MONEYOID, "cash"),
    (sys::DATEOID, "date"),
    (sys::TIMEOID, "time"),
    (sys::TIMESTAMPOID, "ts"),
    (sys::TIMESTAMPTZOID, "tstz"),
    (sys::UUIDOID, "uuid"),
    (sys::ANYENUMOID, "enum"),
    (sys::TEXTOID, "text"),
];

/// The header of each text in a key.
const TEXT_HEADER: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// Two values of a fixed width: the least and the greatest.
    Pair,
    /// A varlena that holds one text, or two.
    Texts,
    /// A range over integers of four bytes, or of eight. A multirange is stored as its hull.
    Range4,
    Range8,
}

/// How an index stores one column.
#[derive(Clone, Copy)]
pub struct Storing {
    pub format: Format,
    pub place: KeyLayout,
    pub spot: Option<Spot>,
}

impl Storing {
    pub(super) fn of_column(index: &Index, number: usize) -> Option<(Column, Self)> {
        let (column, format) = Format::of_column(index, number)?;
        let places = Vec::from_iter(KeyLayout::of_index(index));
        let (before, place) = (&places[..number], places[number]);
        let end = before.iter().try_fold(HEADER, |at, it| Some(it.place(at)?.end));
        let start = end.map(|end| place.place(end).map_or(end, |own| own.start));
        let spot =
            start.and_then(|start| Spot::new(format == Format::Pair, column.domain.element, start));
        Some((column, Self { format, place, spot }))
    }
}

impl Format {
    /// A class is known by its functions, whatever it is called.
    fn of_column(index: &Index, number: usize) -> Option<(Column, Self)> {
        let function = |which| index.gist_function(number, which);
        let family = match function(Support::Consistent)?.0.to_u32() {
            sys::F_RANGE_GIST_CONSISTENT => Family::Range,
            sys::F_MULTIRANGE_GIST_CONSISTENT => Family::Multirange,
            _ => return Self::of_btree_gist(index, number),
        };
        let compress = function(Support::Compress).map(|it| it.0.to_u32());
        let is_core = function(Support::Union)?.0.to_u32() == sys::F_RANGE_GIST_UNION
            && compress
                == (family == Family::Multirange).then_some(sys::F_MULTIRANGE_GIST_COMPRESS);
        let column = is_core.then(|| Column::of_range(index.value_type(number), family))?;
        Some((column, if column.plain_width()? == 4 { Self::Range4 } else { Self::Range8 }))
    }

    fn of_btree_gist(index: &Index, number: usize) -> Option<(Column, Self)> {
        let &(oid, name) = BTREE_GIST.iter().find(|known| known.0 == index.opclass_type(number))?;
        let is_named = |which, name: &str, role: &str| {
            let symbol =
                index.gist_function(number, which).and_then(|it| it.symbol_in("btree_gist"));
            symbol == Some(format!("gbt_{name}_{role}"))
        };
        (is_named(Support::Consistent, name, "consistent")
            && is_named(Support::Compress, name, "compress")
            && is_named(Support::Union, if name == "tstz" { "ts" } else { name }, "union"))
        .then_some(())?;
        // Older minor releases leave NaN out of their downlinks, and are lost under one that has it.
        let knows_nan = match oid {
            sys::FLOAT4OID => index.finds_same(number, bytemuck::bytes_of(&[f32::NAN; 2])),
            sys::FLOAT8OID => index.finds_same(number, bytemuck::bytes_of(&[f64::NAN; 2])),
            _ => true,
        };
        let column = Column::of_scalar(oid, index.collation(number)).filter(|_| knows_nan)?;
        Some((column, if oid == sys::TEXTOID { Self::Texts } else { Self::Pair }))
    }

    /// Our number for the operator that the class has under this one.
    #[inline]
    pub fn strategy(self, theirs: u16) -> u16 {
        match (self, theirs) {
            (Self::Range4 | Self::Range8, _) => theirs,
            (_, 1) => 20,
            (_, 2) => 21,
            (_, 3) => 18,
            (_, 4) => 23,
            (_, 5) => 22,
            (_, 6) => 19,
            _ => panic!("btree_gist has no operator with strategy number {theirs}"),
        }
    }

    /// Lends `read` what a key in this format covers.
    #[inline(always)]
    pub fn with_extent<T>(
        self,
        element: Element,
        stored: &[u8],
        read: impl FnOnce(Extent) -> T,
    ) -> T {
        let between = |lo, hi| Extent {
            span: Some(Span { lo: Point::at(lo), hi: Point::at(hi) }),
            has_empty: false,
        };
        let (low, high, arena);
        read(match self {
            Self::Pair if matches!(element, Element::Raw(_)) => {
                let (lo, hi) = stored.split_at(stored.len() / 2);
                between(lo, hi)
            }
            Self::Pair => {
                let words = self.words(element, stored).expect("a pair has words");
                (low, high) = (words.lo.to_be_bytes(), words.hi.to_be_bytes());
                between(&low[..stored.len() / 2], &high[..stored.len() / 2])
            }
            Self::Texts => {
                let (lo, hi) = texts(match Tuple::plain_payload(stored) {
                    Some(payload) => payload,
                    None => {
                        arena = Arena::new();
                        Tuple::unpacked_payload(stored, arena.memory())
                    }
                });
                between(lo, hi.unwrap_or(lo))
            }
            Self::Range4 | Self::Range8 => match self.range(stored) {
                (None, has_empty) => Extent { span: None, has_empty },
                (Some([lo, hi]), has_empty) => {
                    let width = if self == Self::Range4 { 4 } else { 8 };
                    let bytes =
                        |it: Bound| it.value.map_or(0, |it| signed(it.word(), width)).to_be_bytes();
                    let point = |value, bound: Bound, far, beside| match bound.value {
                        None => Point { value, place: far },
                        Some(_) if bound.inclusive => Point::at(value),
                        Some(_) => Point { value, place: beside },
                    };
                    (low, high) = (bytes(lo), bytes(hi));
                    let lo = point(&low[..width], lo, Place::First, Place::After);
                    let hi = point(&high[..width], hi, Place::Last, Place::Before);
                    Extent { span: Some(Span { lo, hi }), has_empty }
                }
            },
        })
    }

    /// Appends our key for one that is stored in this format.
    #[inline(always)]
    pub fn write_key(self, column: &Column, stored: &[u8], out: &mut Bytes) {
        let domain = &column.domain;
        let (lo, hi) = stored.split_at(stored.len() / 2);
        // An extent leaves out the sign of a zero.
        if self == Self::Pair && lo.len() <= size_of::<u64>() && word(lo) == word(hi) {
            domain.start_value(out);
            return elements::write(domain.element, Value::Word(word(lo)), out);
        }
        self.with_extent(domain.element, stored, |extent| match (self, extent.span) {
            (Self::Pair | Self::Texts, Some(Span { lo, hi }))
                if lo.value == hi.value && !domain.element.has_trailer() =>
            {
                domain.start_value(out);
                out.extend_from_slice(lo.value);
            }
            (Self::Range4 | Self::Range8, span) if span.is_none() || !extent.has_empty => {
                domain.write_range(out, span);
            }
            _ => domain.write_hull(out, extent),
        });
    }

    /// A range is too short to be compressed.
    #[inline(always)]
    fn range(self, stored: &[u8]) -> (Option<Bounds<'static>>, bool) {
        let payload = &stored[if Tuple::short_length(stored[0]).is_some() { 1 } else { 4 }..];
        if self == Self::Range4 {
            read_plain_key::<4>(payload)
        } else {
            read_plain_key::<8>(payload)
        }
    }

    /// What our key's bounds would start with, unless they are text.
    #[inline(always)]
    pub fn words(self, element: Element, stored: &[u8]) -> Option<Words> {
        let width = match self {
            Self::Texts => return None,
            Self::Range4 => 4,
            Self::Range8 => 8,
            Self::Pair => {
                let (width, (lo, hi)) = (stored.len() / 2, stored.split_at(stored.len() / 2));
                let ordered = |word: u64| match element {
                    Element::Raw(_) => word.swap_bytes(),
                    Element::Bool | Element::Oid | Element::Enum => word << (64 - 8 * width),
                    Element::Float32 => encode::ordered_float(word, 4) << 32,
                    Element::Float64 => encode::ordered_float(word, 8),
                    _ => signed(word, width),
                };
                return Some(Words {
                    lo: ordered(word(lo)),
                    hi: ordered(word(hi)),
                    has_empty: false,
                });
            }
        };
        let (bounds, has_empty) = self.range(stored);
        let end = |bound: Bound, far| bound.value.map_or(far, |value| signed(value.word(), width));
        let last = u64::MAX << (64 - 8 * width);
        let (lo, hi) = bounds.map_or((last, 0), |[lo, hi]| (end(lo, 0), end(hi, last)));
        Some(Words { lo, hi, has_empty })
    }
}

/// The word of an integer of so many bytes.
#[inline(always)]
fn signed(integer: u64, width: usize) -> u64 {
    integer << (64 - 8 * width) ^ 1 << 63
}

/// A value in the server's byte order, or the start of a longer one.
#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    match *bytes {
        [a, b, c, d, e, f, g, h, ..] => u64::from_le_bytes([a, b, c, d, e, f, g, h]),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        _ => bytes[0].into(),
    }
}

/// Each text has a header of four bytes, and is aligned like one. A leaf's key has a single text.
#[inline]
fn texts(payload: &[u8]) -> (&[u8], Option<&[u8]>) {
    let text = |at: usize| {
        let length = word(&payload[at..at + TEXT_HEADER]) as usize >> 2;
        &payload[at + TEXT_HEADER..at + length]
    };
    let end = TEXT_HEADER + text(0).len();
    (text(0), (end < payload.len()).then(|| text(end.next_multiple_of(TEXT_HEADER))))
}
