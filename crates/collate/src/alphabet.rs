//! What the comparator has said about single characters.
//!
//! A collation compares letters first, then accents, then case. It tells which of these sets two
//! characters apart when each gets a digit after it, or a capital before it, that pulls the other way.

use std::cmp::Ordering;

use brisk_memory::BigVec;

use crate::encoding::Code;

/// Compares the two texts that these parts make up.
pub(crate) type Ask<'a> = dyn FnMut([&[u8]; 2], [&[u8]; 2]) -> Ordering + 'a;

pub(crate) struct Character {
    pub code: Code,
    pub bytes: Vec<u8>,
}

/// Characters that are one letter, by accent and then by case. Those of a case compare as equal.
type Letter = BigVec<BigVec<BigVec<Character>>>;

pub(crate) enum Kind {
    /// The comparator never notices it.
    Void,
    /// It counts only between texts that are otherwise equal.
    Ignorable,
    /// Its ranks among the letters, its letter's accents, and its accent's cases.
    Ranked([usize; 3]),
}

pub(crate) struct Alphabet {
    letters: BigVec<Letter>,
    /// Each with whether it is ever noticed.
    ignored: BigVec<(Code, bool)>,
    /// `a` and `A`, the lesser first.
    cases: [&'static [u8]; 2],
    /// Whether a row of digits counts as one number.
    pub is_numeric: bool,
    pub characters: usize,
}

impl Alphabet {
    pub fn new(ask: &mut Ask) -> Self {
        let is_lower_first = ask([b"a", b""], [b"A", b""]).is_le();
        Self {
            letters: BigVec::new(),
            ignored: BigVec::new(),
            cases: if is_lower_first { [b"a", b"A"] } else { [b"A", b"a"] },
            is_numeric: ask([b"9", b""], [b"10", b""]).is_lt(),
            characters: 0,
        }
    }

    pub fn letters(&self) -> usize {
        self.letters.len()
    }

    pub fn add(&mut self, character: Character, ask: &mut Ask) {
        self.characters += 1;
        let new = &character.bytes[..];
        if !new[0].is_ascii_digit()
            && ask([new, b"1"], [b"2", b""]).is_lt()
            && ask([new, b"3"], [b"2", b""]).is_gt()
        {
            let is_noticed = ask([b"1", new], [b"1", b""]).is_ne();
            return self.ignored.push((character.code, is_noticed));
        }
        let [lesser, greater] = self.cases;
        let letter = find(&mut self.letters, |letter| {
            let known = &letter[0][0][0].bytes[..];
            outweighs(ask, [[known, b"2"], [new, b"1"]], [[known, b"1"], [new, b"2"]])
        });
        let accent = find(letter, |accent| {
            let known = &accent[0][0].bytes[..];
            outweighs(ask, [[greater, known], [lesser, new]], [[lesser, known], [greater, new]])
        });
        find(accent, |case| ask([&case[0].bytes, b""], [new, b""])).push(character);
    }

    pub fn for_each(&self, mut visit: impl FnMut(Code, Kind)) {
        for &(code, is_noticed) in &self.ignored {
            visit(code, if is_noticed { Kind::Ignorable } else { Kind::Void });
        }
        for (letter, accents) in self.letters.iter().enumerate() {
            for (accent, cases) in accents.iter().enumerate() {
                for (case, equals) in cases.iter().enumerate() {
                    equals
                        .iter()
                        .for_each(|it| visit(it.code, Kind::Ranked([letter, accent, case])));
                }
            }
        }
    }
}

/// The order of two characters, if it holds against a pull upwards or one downwards.
fn outweighs(ask: &mut Ask, up: [[&[u8]; 2]; 2], down: [[&[u8]; 2]; 2]) -> Ordering {
    match () {
        _ if ask(up[0], up[1]).is_lt() => Ordering::Less,
        _ if ask(down[0], down[1]).is_gt() => Ordering::Greater,
        _ => Ordering::Equal,
    }
}

/// The group that `order` finds equal, or else a new one in its place.
fn find<T>(
    groups: &mut BigVec<BigVec<T>>,
    order: impl FnMut(&BigVec<T>) -> Ordering,
) -> &mut BigVec<T> {
    let at = groups.binary_search_by(order).unwrap_or_else(|at| {
        groups.insert(at, BigVec::with_capacity(1));
        at
    });
    &mut groups[at]
}
