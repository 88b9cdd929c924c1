//! The order of keys, where we can tell it without a call into the server.

use std::cmp::Ordering;

use pgrx::pg_sys as sys;

use crate::pg::data::value::Value;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::key::Key;
use crate::pg::gin::query::{Reach, Term};

impl Gin<'_> {
    /// The commonest of core's comparators take less time than a call into the server does.
    #[inline(always)]
    pub fn compare(&self, a: Key, b: Key) -> Ordering {
        let (true, Some(x), Some(y)) = (a.column() == b.column(), a.value(), b.value()) else {
            return a.rank().cmp(&b.rank());
        };
        match self.comparator(a.column()).0.to_u32() {
            sys::F_BTINT4CMP => (x.word() as i32).cmp(&(y.word() as i32)),
            sys::F_BTINT8CMP => (x.word() as i64).cmp(&(y.word() as i64)),
            sys::F_GIN_CMP_TSLEXEME | sys::F_GIN_COMPARE_JSONB => {
                match (x.plain_varlena(), y.plain_varlena()) {
                    (Some(x), Some(y)) => compare_bytes(x, y),
                    _ => self.call_comparator(a, b),
                }
            }
            _ => self.call_comparator(a, b),
        }
    }

    /// Whether the term is a prefix of words, which takes just the keys that start with its bytes.
    #[inline]
    fn is_word_prefix(&self, term: Term) -> bool {
        term.reach() == Reach::Partial
            && self.partial_comparator(term.key().column()).to_u32() == sys::F_GIN_CMP_PREFIX
    }

    /// Whether [`Self::takes`] and [`Self::compare`] need no call to find the term's keys.
    pub fn finds_in_place(&self, term: Term) -> bool {
        self.compares_in_place() && (term.reach() == Reach::OneKey || self.is_word_prefix(term))
    }

    /// The same as [`Term::takes`].
    #[inline]
    pub fn takes(&self, term: Term, key: Key) -> Option<bool> {
        if self.is_word_prefix(term)
            && term.key().column() == key.column()
            && let Some(prefix) = term.key().value().and_then(Value::plain_varlena)
            && let Some(word) = key.value().and_then(Value::plain_varlena)
        {
            return word.starts_with(prefix).then_some(true);
        }
        term.takes(self, key)
    }

    /// Whether a column's keys are ordered as their bytes are.
    #[inline]
    pub fn is_bytewise(&self, column: usize) -> bool {
        matches!(
            self.comparator(column).0.to_u32(),
            sys::F_GIN_CMP_TSLEXEME | sys::F_GIN_COMPARE_JSONB
        )
    }

    /// Whether [`Self::compare`] knows the comparator of every column.
    pub fn compares_in_place(&self) -> bool {
        let known =
            [sys::F_BTINT4CMP, sys::F_BTINT8CMP, sys::F_GIN_CMP_TSLEXEME, sys::F_GIN_COMPARE_JSONB];
        (0..self.index.columns()).all(|column| known.contains(&self.comparator(column).0.to_u32()))
    }
}

/// Most keys differ so early that `memcmp` is not worth its call.
#[inline(always)]
pub fn compare_bytes(a: &[u8], b: &[u8]) -> Ordering {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(&x), Some(&y)) if x != y => u16::from_be_bytes(x).cmp(&u16::from_be_bytes(y)),
        _ => a.cmp(b),
    }
}
