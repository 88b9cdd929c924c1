//! The table of weights, and the keys that it makes.
//!
//! A key is the weights of the text's letters and an end. If the text has accents, capitals or
//! punctuation, those follow, so that equal texts stay together whatever comes after the key.

use std::cmp::Ordering;

use brisk_keys::{Bytes, shared_prefix};
use brisk_memory::BigVec;

use crate::alphabet::{Alphabet, Character, Kind};
use crate::encoding::{CODES, Code, Encoding};
use crate::table::{IS_IGNORABLE, IS_MARKED, IS_UNKNOWN, IS_WANTED, Table, Weights};

/// The ends of the letters: with nothing after them, and with more.
const PLAIN: u8 = 0;
const MARKED: u8 = 1;
/// The one before is for unknown characters that precede all known ones.
const FIRST_WEIGHT: usize = 3;
/// Follows a neighbour's weight, and leads the bytes of a character that has none of its own.
const BETWEEN: u8 = u8::MAX;
/// With more letters than this, each weighs two bytes.
const NARROW_LETTERS: usize = BETWEEN as usize - FIRST_WEIGHT;
/// The first code that takes three bytes of UTF-8.
const FIRST_DISTANT: Code = 0x800;
/// The entries and the characters of a guess that is worth its memory between sorts.
const KEPT: (usize, usize) = (1024, 128);
const MOST_CHARACTERS: usize = 30_000;
/// A guess that only compares is never trimmed, so it asks about no more than a few alphabets.
const COMPARED_CHARACTERS: usize = 400;

/// The comparisons that each text pays for. Stock's sort spends ten to thirty on it.
const CREDIT_PER_TEXT: isize = 4;
/// A script with more characters than this mostly sorts by its codes, so learning more of them
/// seldom pays, and is charged this many times over.
const LARGE_SCRIPT: (usize, isize) = (256, 8);

/// Flags a byte that needs more than a narrow weight: it is not ASCII, is unknown, or may start a number.
const IS_SLOW: u8 = 16;

pub struct Guess {
    encoding: Encoding,
    alphabet: Option<Alphabet>,
    table: Table,
    /// By byte, the narrow weight and the flags.
    quick: Box<[[u8; 2]; 256]>,
    is_wide: bool,
    is_numeric: bool,
    /// The accents and the cases of the text at hand.
    marks: [BigVec<u8>; 2],
    /// Unknown characters: those of ASCII, and then the others as they were met.
    wanted: std::collections::VecDeque<Character>,
    /// The comparisons that learning may spend.
    credit: isize,
}

impl Guess {
    pub fn new(encoding: Encoding) -> Self {
        Self {
            encoding,
            alphabet: None,
            table: Table::default(),
            quick: Box::new([[0, IS_SLOW]; 256]),
            is_wide: false,
            is_numeric: false,
            marks: Default::default(),
            wanted: Default::default(),
            credit: 0,
        }
    }

    /// Appends the key of `text`, or as much of it as makes `key` at least `limit` bytes long. No whole
    /// key is a prefix of another.
    #[inline]
    pub fn write(&mut self, text: &[u8], limit: usize, key: &mut Bytes) {
        const STRIDE: usize = 32;
        let (start, mut flags) = (key.len(), 0);
        for part in text.chunks(STRIDE) {
            let (mut letters, mut length) = ([0; STRIDE], 0);
            for &byte in part {
                let [letter, marks] = self.quick[usize::from(byte)];
                letters[length % STRIDE] = letter;
                length += usize::from(letter != 0);
                flags |= marks;
            }
            if flags & (IS_SLOW | IS_MARKED) != 0 {
                key.truncate(start);
                return self.write_slowly(text, limit, key);
            }
            key.extend_from_slice(&letters[..length]);
            if key.len() >= limit {
                return;
            }
        }
        write_end(text, flags, [&[], &[]], key);
    }

    /// Notes each accent and each case on the way, after a byte that falls as its position rises.
    fn write_slowly(&mut self, text: &[u8], limit: usize, key: &mut Bytes) {
        let (mut rest, mut flags, mut place) = (text, 0, u8::MAX);
        self.marks.iter_mut().for_each(BigVec::clear);
        while !rest.is_empty() {
            if key.len() >= limit {
                return;
            }
            if self.is_numeric && rest[0].is_ascii_digit() {
                flags |= self.write_number(&mut rest, limit, key);
                continue;
            }
            let (code, bytes) = self.encoding.take(&mut rest);
            let Some(weights) = self.table.known(code) else {
                self.write_unknown(code, bytes, key);
                continue;
            };
            self.write_letter(weights.letter, key);
            flags |= weights.flags;
            if weights.variant != 0 {
                let ranks = [weights.variant >> 4, weights.variant & 15];
                for (marks, rank) in self.marks.iter_mut().zip(ranks).filter(|it| it.1 != 0) {
                    marks.extend_from_slice(&[place, rank]);
                }
            }
            place -= u8::from(weights.letter != 0 && place > 1);
        }
        write_end(text, flags, [&self.marks[0], &self.marks[1]], key);
    }

    #[inline(always)]
    fn write_letter(&self, letter: u16, key: &mut Bytes) {
        let width = usize::from(letter != 0) << u8::from(self.is_wide);
        key.extend_from_word((u64::from(letter) << 48).to_be_bytes(), width);
    }

    fn write_unknown(&mut self, code: Code, bytes: &[u8], key: &mut Bytes) {
        let letter = self.want(code, bytes);
        self.write_letter(letter, key);
        key.push(BETWEEN);
        key.extend_from_slice(bytes);
    }

    /// Notes an unknown character for [`Self::learn`], and returns the letter of a known one before it.
    fn want(&mut self, code: Code, bytes: &[u8]) -> u16 {
        let weights = self.table.entry(code);
        let letter = weights.letter;
        if weights.flags & IS_WANTED == 0 && code < CODES - 1 {
            weights.flags |= IS_WANTED;
            let (character, wanted) = (Character { code, bytes: bytes.into() }, &mut self.wanted);
            brisk_memory::grow(wanted.len() * size_of::<Character>(), || wanted.try_reserve(1));
            match code < 128 {
                true => wanted.push_front(character),
                false => wanted.push_back(character),
            }
        }
        letter
    }

    /// The order of two texts by their letters. They are `Equal` only if their bytes are. `None` if their letters
    /// are the same otherwise, or are not known.
    #[inline(always)]
    pub fn compare(&mut self, a: &[u8], b: &[u8]) -> Option<Ordering> {
        let shared = shared_prefix(a, b);
        let quick = |text: &[u8]| text.get(shared).map(|&byte| self.quick[usize::from(byte)]);
        match (quick(a), quick(b)) {
            (None, None) => Some(Ordering::Equal),
            (Some([own @ (1..), flags]), Some([other @ (1..), more]))
                if own != other && (flags | more) & IS_SLOW == 0 =>
            {
                Some(own.cmp(&other))
            }
            _ => self.compare_slowly(a, b, shared),
        }
    }

    #[inline(never)]
    fn compare_slowly(&mut self, a: &[u8], b: &[u8], shared: usize) -> Option<Ordering> {
        // Only an ASCII byte is sure to end a character.
        let start = a[..shared].iter().rposition(u8::is_ascii).map_or(0, |at| at + 1);
        let (mut a, mut b) = (&a[start..], &b[start..]);
        loop {
            match (self.take_letter(&mut a)?, self.take_letter(&mut b)?) {
                (0, 0) => return None,
                (own, other) if own != other => return Some(own.cmp(&other)),
                _ => {}
            }
        }
    }

    /// Zero at the text's end.
    #[inline(always)]
    fn take_letter(&mut self, text: &mut &[u8]) -> Option<u16> {
        while !text.is_empty() {
            let (code, bytes) = self.encoding.take(text);
            match self.table.known(code) {
                _ if self.is_numeric && bytes[0].is_ascii_digit() => return None,
                Some(Weights { letter: 0, .. }) => {}
                Some(weights) => return Some(weights.letter),
                None => {
                    if code < 128 || self.characters() < COMPARED_CHARACTERS {
                        self.want(code, bytes);
                    }
                    return None;
                }
            }
        }
        Some(0)
    }

    /// Those that are known or wanted.
    fn characters(&self) -> usize {
        self.alphabet.as_ref().map_or(0, |alphabet| alphabet.characters) + self.wanted.len()
    }

    /// Takes a row of digits off `text`. Leading zeros count only between otherwise equal texts.
    fn write_number(&mut self, text: &mut &[u8], limit: usize, key: &mut Bytes) -> u8 {
        let length = text.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let zeros = text[..length].iter().take_while(|&&byte| byte == b'0').count();
        let letter = self.table.entry(b'0'.into()).letter;
        self.write_letter(letter, key);
        key.push((length - zeros).min(u8::MAX.into()) as u8);
        key.extend_from_slice(&text[zeros..length.min(zeros.saturating_add(limit))]);
        *text = &text[length..];
        if zeros > 0 { IS_IGNORABLE } else { 0 }
    }

    /// Forgets all, unless that is little. Earlier keys no longer compare with later ones.
    pub fn trim(&mut self) {
        if self.table.entries > KEPT.0 || self.characters() > KEPT.1 {
            *self = Self::new(self.encoding.clone());
        }
    }

    /// Whether [`Self::learn`] has run, so that we know how the collation orders numbers.
    pub fn has_asked(&self) -> bool {
        self.alphabet.is_some()
    }

    /// Whether the text has a number that counts as one, or is mostly in a script beyond the alphabets
    /// of Europe and the Middle East. A library takes much longer to compare such texts.
    pub fn is_dear(&self, text: &[u8]) -> bool {
        let (mut rest, mut distant) = (text, 0);
        while !rest.is_empty() {
            let (code, bytes) = self.encoding.take(&mut rest);
            distant += if code >= FIRST_DISTANT { bytes.len() } else { 0 };
        }
        2 * distant > text.len() || self.is_numeric && text.iter().any(u8::is_ascii_digit)
    }

    /// Is told of `texts` more keys, and returns whether [`Self::learn`] now has work that they pay for.
    #[inline]
    pub fn earn(&mut self, texts: usize) -> bool {
        self.credit += texts as isize * CREDIT_PER_TEXT;
        !self.wanted.is_empty() && self.credit > self.renumbering_cost()
    }

    /// In comparisons.
    fn renumbering_cost(&self) -> isize {
        let characters = self.alphabet.as_ref().map_or(0, |alphabet| alphabet.characters);
        (self.table.entries / 64 + characters / 4) as isize
    }

    /// Asks about unknown characters that keys have had. Earlier keys no longer compare with later ones.
    pub fn learn(&mut self, mut compare: impl FnMut(&[u8], &[u8]) -> Ordering) {
        let asked = std::cell::Cell::new(0);
        let mut ask = |a: [&[u8]; 2], b: [&[u8]; 2]| {
            asked.update(|count| count + 1);
            compare(&a.concat(), &b.concat())
        };
        let alphabet = self.alphabet.get_or_insert_with(|| {
            let mut alphabet = Alphabet::new(&mut ask);
            if alphabet.is_numeric {
                self.wanted.retain(|character| !character.bytes[0].is_ascii_digit());
                alphabet.add(Character { code: b'0'.into(), bytes: vec![b'0'] }, &mut ask);
            }
            alphabet
        });
        while self.credit > 0
            && let Some(character) = self.wanted.pop_front()
        {
            if alphabet.characters < MOST_CHARACTERS {
                alphabet.add(character, &mut ask);
            }
            let rate = if alphabet.characters > LARGE_SCRIPT.0 { LARGE_SCRIPT.1 } else { 1 };
            self.credit -= rate * asked.take();
        }
        self.credit -= self.renumbering_cost();
        self.renumber();
    }

    fn renumber(&mut self) {
        let Self { alphabet: Some(alphabet), table, .. } = self else { return };
        (self.is_wide, self.is_numeric) =
            (alphabet.letters() > NARROW_LETTERS, alphabet.is_numeric);
        let scale = if self.is_wide { 0 } else { 8 };
        alphabet.for_each(|code, kind| {
            *table.entry(code) = match kind {
                Kind::Void => Weights::default(),
                Kind::Ignorable => Weights { flags: IS_IGNORABLE, ..Weights::default() },
                Kind::Ranked([letter, accent, case]) => Weights {
                    letter: ((FIRST_WEIGHT << 8) + (letter << scale)) as u16,
                    variant: (accent.min(15) << 4 | case.min(15)) as u8,
                    flags: if accent + case > 0 { IS_MARKED } else { 0 },
                },
            };
        });
        table.fill_gaps();
        for (byte, quick) in (0..128_u8).zip(self.quick.iter_mut()) {
            let weights = *table.entry(byte.into());
            let is_slow = self.is_wide
                || weights.flags & IS_UNKNOWN != 0
                || self.is_numeric && byte.is_ascii_digit();
            *quick = [(weights.letter >> 8) as u8, weights.flags | (u8::from(is_slow) * IS_SLOW)];
        }
    }
}

/// The order of punctuation is seldom needed and differs between libraries, so a hash stands for it.
/// That leaves out the bit of ASCII's case, which some comparators ignore.
#[inline(always)]
fn write_end(text: &[u8], flags: u8, marks: [&[u8]; 2], key: &mut Bytes) {
    if flags & (IS_MARKED | IS_IGNORABLE) == 0 {
        return key.push(PLAIN);
    }
    key.push(MARKED);
    for marks in marks {
        if !marks.is_empty() {
            key.extend_from_slice(marks);
        }
        key.push(0);
    }
    let mix = |hash: u64, word: u64| {
        (hash ^ word & 0xDFDF_DFDF_DFDF_DFDF).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(23)
    };
    let (words, rest) =
        if flags & IS_IGNORABLE != 0 { text.as_chunks() } else { (&[][..], &[][..]) };
    let hash = words.iter().map(|&word| u64::from_ne_bytes(word)).fold(0, mix);
    let last = rest.iter().fold(0, |word, &byte| word << 8 | u64::from(byte));
    key.extend_from_word(mix(hash, last).to_le_bytes(), 2);
}
