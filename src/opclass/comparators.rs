//! The orders that bytes cannot give.

use std::cmp::Ordering;

use brisk_keys::encode::read_unsigned;
use brisk_keys::{Comparator, Element};

use crate::pg::Oid;
use crate::pg::data::order::{self, Collation};
use crate::pg::data::range::RangeType;

pub fn for_element(element: Element, collation: Oid) -> Option<Comparator> {
    let collation = Collation(collation);
    match element {
        Element::Text | Element::PaddedText if !collation.is_bytewise() => Some(Comparator {
            context: collation.0.to_u32(),
            compare: |collation, a, b| Collation(collation.into()).compare(a, b),
            deterministic: collation.is_deterministic(),
            rank: None,
            shorten: Some(shorten_text),
        }),
        Element::Enum => Some(Comparator {
            context: 0,
            compare: |_, a, b| order::compare_enums(label(a), label(b)),
            deterministic: true,
            rank: Some(|element| order::enum_rank(label(element))),
            shorten: None,
        }),
        _ => None,
    }
}

/// For a range type whose bounds are ordered by a function that we do not know.
pub fn for_bounds(range: RangeType) -> Comparator {
    Comparator {
        context: range.oid().to_u32(),
        compare: |range, a, b| RangeType::of_range(range.into()).compare(a, b),
        deterministic: false,
        rank: None,
        shorten: None,
    }
}

fn label(element: &[u8]) -> u32 {
    read_unsigned(element) as u32
}

/// A collation promises nothing about prefixes, so these are only guesses, which the caller checks.
fn shorten_text(text: &[u8], length: usize, side: Ordering) -> Vec<Vec<u8>> {
    let endings: &[&str] = match side {
        Ordering::Less => &[""],
        _ if order::database_is_utf8() => &["zz", "\u{FFFF}"],
        _ => &["zz"],
    };
    let guess = |shorter: usize, ending: &str| {
        [order::clip_text(text, length.saturating_sub(shorter)), ending.as_bytes()].concat()
    };
    [3, 7].iter().flat_map(|&shorter| endings.iter().map(move |end| guess(shorter, end))).collect()
}
