//! Text, in its own bytes or in a guess at its collation.

use std::cell::RefCell;
use std::cmp::Ordering;

use brisk_collate::Guess;
use brisk_keys::Bytes;

use crate::pg::data::memory::in_temporary_context;
use crate::pg::data::order::{self, Collation, TextComparator};
use crate::settings;

/// `None` if the text orders by its bytes.
pub struct Text(Option<Box<Collated>>);

struct Collated {
    guess: RefCell<Guess>,
    comparator: TextComparator,
    collation: Collation,
    is_deterministic: bool,
}

impl Text {
    pub const BYTEWISE: Self = Self(None);

    pub fn new(collation: Collation) -> Self {
        match collation.is_bytewise() {
            true => Self::BYTEWISE,
            false => {
                Self::guessed(TextComparator::of_text(), collation, collation.is_deterministic())
            }
        }
    }

    /// For another comparator than text's own.
    pub fn compared_by(comparator: TextComparator, collation: Collation) -> Self {
        Self::guessed(comparator, collation, false)
    }

    fn guessed(comparator: TextComparator, collation: Collation, is_deterministic: bool) -> Self {
        let guess = RefCell::new(Guess::new(order::database_encoding()));
        Self(Some(Box::new(Collated { guess, comparator, collation, is_deterministic })))
    }

    pub fn is_guess(&self) -> bool {
        self.0.is_some()
    }

    pub fn is_deterministic(&self) -> bool {
        self.0.as_ref().is_none_or(|collated| collated.is_deterministic)
    }

    pub fn is_dear(&self, text: &[u8]) -> bool {
        let Some(collated) = &self.0 else { return false };
        if !collated.guess.borrow().has_asked() {
            collated.learn();
        }
        collated.guess.borrow().is_dear(text)
    }

    #[inline]
    pub fn write(&self, text: &[u8], limit: usize, key: &mut Bytes) {
        match &self.0 {
            Some(collated) => collated.guess.borrow_mut().write(text, limit, key),
            // Text has no zero byte.
            None => {
                key.extend_from_slice(&text[..text.len().min(limit)]);
                key.push(0);
            }
        }
    }

    /// The order of two texts, and whether that is certain. `None` if there is not even a guess.
    #[inline(always)]
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Option<(Ordering, bool)> {
        let Some(collated) = &self.0 else { return Some((a.cmp(b), true)) };
        collated.guess.borrow_mut().compare(a, b).map(|order| (order, order.is_eq()))
    }

    pub fn trim(&self) {
        self.0.iter().for_each(|collated| collated.guess.borrow_mut().trim());
    }

    #[inline]
    pub fn learn(&self, texts: usize) -> bool {
        let Some(collated) = &self.0 else { return false };
        let has_work = collated.guess.borrow_mut().earn(texts);
        if has_work {
            collated.learn();
        }
        has_work
    }
}

impl Collated {
    #[cold]
    fn learn(&self) {
        self.guess.borrow_mut().learn(|a, b| match settings::spoils_guesses() {
            true => a
                .iter()
                .map(|byte| byte.reverse_bits())
                .cmp(b.iter().map(|byte| byte.reverse_bits())),
            false => in_temporary_context(|| self.comparator.compare(a, b, self.collation)),
        });
    }
}

/// That of a `char(n)`.
pub(super) fn without_padding(text: &[u8]) -> &[u8] {
    &text[..text.iter().rposition(|&byte| byte != b' ').map_or(0, |at| at + 1)]
}
