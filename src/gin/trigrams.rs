//! The keys of pg_trgm's class, for words in plain ASCII.
//!
//! The class spends most of a build on sorting each row's trigrams and on asking the locale about each
//! character. Ours need no order. We ask the class itself once what it makes of each ASCII character, and
//! leave it every word that has any other.

use brisk_memory::BigVec;

use crate::pg::data::function::Function;
use crate::pg::data::memory::{Memory, with_temporary_memory};
use crate::pg::data::value::Value;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::key::Key;

/// A word starts with two of these, and ends with one.
const PADDING: u8 = b' ';
/// A character that ends a word.
const GAP: u8 = 0;
/// One that only the class can judge: a byte of a wider one, or the Turkish I.
const FOREIGN: u8 = u8::MAX;

pub struct Trigrams {
    column: usize,
    /// What each byte becomes in a trigram, or one of the two marks.
    letters: [u8; 256],
}

/// The trigram that follows `window` with this letter.
#[inline(always)]
fn shift(window: u64, letter: u8) -> u64 {
    (window << 8 | u64::from(letter)) & 0xFF_FFFF
}

/// Visits the trigrams of one word.
#[inline(always)]
fn split(letters: impl Iterator<Item = u8>, mut visit: impl FnMut(u64)) {
    let mut window = shift(PADDING.into(), PADDING);
    for letter in letters.chain([PADDING]) {
        window = shift(window, letter);
        visit(window);
    }
}

impl Trigrams {
    /// `None` unless the column has that class, built as it usually is.
    pub fn learn(gin: &Gin, column: usize) -> Option<Self> {
        let symbol = Function(gin.extractor(column)).symbol_in("pg_trgm")?;
        (symbol == "gin_extract_value_trgm").then_some(())?;
        let mut letters = [FOREIGN; 256];
        with_temporary_memory(|memory| {
            for character in 1..0x80 {
                let (text, mut theirs) = (Value::from_varlena(memory, &[character]), Vec::new());
                gin.extract_text(column, text, |key| theirs.extend(key.value().map(Value::word)));
                theirs.sort_unstable();
                let (letter, mut ours) = (character.to_ascii_lowercase(), Vec::new());
                split([letter].into_iter(), |trigram| ours.push(trigram));
                ours.sort_unstable();
                letters[usize::from(character)] = match &theirs[..] {
                    [] => GAP,
                    _ if theirs == ours => letter,
                    _ => FOREIGN,
                };
            }
        });
        (letters[usize::from(PADDING)] == GAP).then_some(Self { column, letters })
    }

    /// Visits the keys of a text, and returns whether it has any. One may come more than once. Allocates in
    /// the current memory context.
    #[inline(always)]
    pub fn extract(&self, gin: &Gin, text: &[u8], mut visit: impl FnMut(Key)) -> bool {
        let letter = |byte: &u8| self.letters[usize::from(*byte)];
        let (mut has_keys, mut rest) = (false, BigVec::new());
        for word in text.split(|byte| letter(byte) == GAP).filter(|word| !word.is_empty()) {
            if word.iter().any(|byte| letter(byte) == FOREIGN) {
                rest.extend_from_slice(word);
                rest.push(PADDING);
            } else {
                has_keys = true;
                split(word.iter().map(letter), |trigram| visit(Key::of_word(self.column, trigram)));
            }
        }
        if !rest.is_empty() {
            Memory::current(|memory| {
                has_keys |=
                    gin.extract_text(self.column, Value::from_varlena(memory, &rest), visit);
            });
        }
        has_keys
    }
}
