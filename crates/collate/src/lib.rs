//! Bytes that order text nearly as a collation does.
//!
//! A library's own sort keys are slow to make and long, and some disagree with its comparator. A
//! [`Guess`] learns each character's weights by asking the comparator, and then makes a key with one
//! table lookup for each character. It knows letters, accents, case, ignored punctuation and numeric
//! ordering. It does not know that two letters may count as one, or one as two. So its order is
//! never to be trusted: whoever needs the true one has the comparator confirm it.

#![forbid(unsafe_code)]

mod alphabet;
mod encoding;
mod guess;
mod table;

pub use encoding::Encoding;
pub use guess::Guess;

#[cfg(test)]
mod tests;
