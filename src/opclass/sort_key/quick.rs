//! The order of two values under a B-tree's comparator, as far as it can be told without a call.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::rc::Rc;

use brisk_keys::{Element, encode};
use pgrx::pg_sys as sys;

use super::text::{Text, without_padding};
use crate::opclass::Lead;
use crate::opclass::types::SCALARS;
use crate::pg::Oid;
use crate::pg::data::order::Collation;
use crate::pg::data::value::Value;
use crate::pg::ffi::local::backend_local;

backend_local! {
    /// By collation. What one statement learns serves all later ones.
    static GUESSES: BTreeMap<u32, Rc<Text>> = BTreeMap::new();
}

pub struct QuickOrder {
    kind: Kind,
    pub lead: Option<Lead>,
}

enum Kind {
    /// Each of this many bytes.
    Signed(usize),
    Unsigned(usize),
    Float(usize),
    Raw(usize),
    Label,
    Text {
        text: Rc<Text>,
        is_padded: bool,
    },
    Unknown,
}

fn text_in(collation: Collation) -> Rc<Text> {
    if collation.is_bytewise() {
        return Rc::new(Text::BYTEWISE);
    }
    let number = collation.0.to_u32();
    GUESSES.with_borrow(|known| known.get(&number).cloned()).unwrap_or_else(|| {
        let text = Rc::new(Text::new(collation));
        GUESSES.with_borrow_mut(|known| known.insert(number, Rc::clone(&text)));
        text
    })
}

impl QuickOrder {
    pub fn new(comparator: Oid, collation: Oid) -> Self {
        let comparator = comparator.to_u32();
        let element = SCALARS.iter().find(|it| it.comparator == comparator).map(|it| it.element);
        let kind = match element {
            Some(Element::Int16) => Kind::Signed(2),
            Some(Element::Int32 | Element::Date) => Kind::Signed(4),
            Some(Element::Int64 | Element::Timestamp) => Kind::Signed(8),
            Some(Element::Bool) => Kind::Unsigned(1),
            Some(Element::Oid) => Kind::Unsigned(4),
            Some(Element::Float32) => Kind::Float(4),
            Some(Element::Float64) => Kind::Float(8),
            Some(Element::Raw(length)) => Kind::Raw(length.into()),
            Some(Element::Enum) => Kind::Label,
            Some(element @ (Element::Text | Element::PaddedText)) => Kind::Text {
                text: text_in(Collation(collation)),
                is_padded: matches!(element, Element::PaddedText),
            },
            None if comparator == sys::F_BTTEXT_PATTERN_CMP => {
                Kind::Text { text: Rc::new(Text::BYTEWISE), is_padded: false }
            }
            _ => Kind::Unknown,
        };
        Self { kind, lead: element.and_then(Lead::of) }
    }

    /// The order of the values' payloads, if they are text without padding.
    pub fn text(&self) -> Option<&Text> {
        if let Kind::Text { text, is_padded: false } = &self.kind { Some(text) } else { None }
    }

    pub fn is_known(&self) -> bool {
        !matches!(self.kind, Kind::Unknown)
    }

    /// Is told of one more search, which pays for asking the comparator about new characters. No page is locked.
    #[inline]
    pub fn learn(&self) {
        if let Kind::Text { text, .. } = &self.kind {
            text.learn(1);
        }
    }

    /// An integer with its sign carried through the word, as [`Self::compare`] needs it. A function's result
    /// need not be so.
    #[inline]
    pub fn widened<'a>(&self, value: Value<'a>) -> Value<'a> {
        let Kind::Signed(width) = self.kind else { return value };
        let unused = 64 - 8 * width;
        Value::Word(((value.word() << unused) as i64 >> unused) as u64)
    }

    /// The order, and whether that is certain. Equality always is. `None` if only the comparator can tell.
    #[inline(always)]
    pub fn compare(&self, a: Value, b: Value) -> Option<(Ordering, bool)> {
        let low = |value: Value, width: usize| value.word() & u64::MAX >> (64 - 8 * width);
        let order = match self.kind {
            Kind::Signed(_) => (a.word() as i64).cmp(&(b.word() as i64)),
            Kind::Unsigned(width) => low(a, width).cmp(&low(b, width)),
            Kind::Float(width) => {
                let [a, b] = [a, b].map(|it| encode::ordered_float(low(it, width), width));
                a.cmp(&b)
            }
            Kind::Raw(length) => a.fixed(length).cmp(b.fixed(length)),
            // The server gives labels even OIDs only where those are in the labels' order.
            Kind::Label => {
                let (a, b) = (low(a, 4), low(b, 4));
                (a == b || (a | b) & 1 == 0).then(|| a.cmp(&b))?
            }
            Kind::Text { ref text, is_padded } => {
                let (a, b) = (a.plain_varlena()?, b.plain_varlena()?);
                return match is_padded {
                    true => text.compare(without_padding(a), without_padding(b)),
                    false => text.compare(a, b),
                };
            }
            Kind::Unknown => return None,
        };
        Some((order, true))
    }
}
