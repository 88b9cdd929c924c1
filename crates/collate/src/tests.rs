use std::cmp::Ordering;

use brisk_keys::Bytes;

use crate::{Encoding, Guess};

/// A collation of three levels, with each letter's forms in a row: by accent, lower case first.
#[derive(Clone, Copy, Default)]
struct Collation {
    ignores_punctuation: bool,
    ignores_case: bool,
    is_numeric: bool,
}

const LETTERS: [&str; 9] = ["-", " ", "aAáÁàÀ", "bB", "eEéÉ", "zZ", "дД", "яЯ", "あア"];

impl Collation {
    fn levels(self, text: &[u8]) -> [Vec<u64>; 3] {
        let (mut levels, mut rest) = ([vec![], vec![], vec![]], str::from_utf8(text).unwrap());
        while let Some(next) = rest.chars().next() {
            let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
            let length = if self.is_numeric && digits > 0 { digits } else { next.len_utf8() };
            let known = LETTERS.iter().zip(0..).find(|(forms, _)| forms.contains(next));
            let (letter, form) = match known {
                Some((_, rank @ ..2)) => (rank, 0),
                Some((forms, rank)) => {
                    (1 << 60 | rank, forms.chars().position(|it| it == next).unwrap())
                }
                None if digits > 0 => (2 + rest[..length].parse::<u64>().unwrap(), 0),
                None => (1 << 61 | u64::from(next), 0),
            };
            if letter >= 2 || !self.ignores_punctuation {
                let weights =
                    [letter, form as u64 / 2, u64::from(form % 2 == 1 && !self.ignores_case)];
                levels.iter_mut().zip(weights).for_each(|(level, weight)| level.push(weight));
            }
            rest = &rest[length..];
        }
        levels
    }

    fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        self.levels(a).cmp(&self.levels(b))
    }
}

fn texts(alphabet: &[char], count: usize) -> Vec<String> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut text = || (0..rng.usize(..8)).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
    (0..count).map(|_| text()).collect()
}

fn key(guess: &mut Guess, text: &[u8], limit: usize) -> Vec<u8> {
    let mut key = Bytes::new();
    guess.write(text, limit, &mut key);
    key.to_vec()
}

/// Returns the guess that these texts have paid for, and how many comparisons it took.
fn learn(texts: &[String], compare: impl Fn(&[u8], &[u8]) -> Ordering) -> (Guess, usize) {
    let (mut guess, mut asked) = (Guess::new(Encoding::Utf8), 0);
    for text in texts {
        key(&mut guess, text.as_bytes(), usize::MAX);
        if guess.earn(1) {
            guess.learn(|a, b| {
                asked += 1;
                compare(a, b)
            });
        }
    }
    (guess, asked)
}

#[test]
fn keys_order_as_a_collation_without_contractions_does() {
    let texts = texts(&Vec::from_iter((LETTERS.concat() + "0129").chars()), 4000);
    for options in 0..8 {
        let [ignores_punctuation, ignores_case, is_numeric] =
            [1, 2, 4].map(|bit| options & bit != 0);
        let collation = Collation { ignores_punctuation, ignores_case, is_numeric };
        let (mut guess, asked) = learn(&texts, |a, b| collation.compare(a, b));
        assert!(asked < 500, "{asked}");
        let mut keyed =
            Vec::from_iter(texts.iter().map(|it| (key(&mut guess, it.as_bytes(), usize::MAX), it)));
        keyed.sort();
        for pair in keyed.windows(2) {
            let order = collation.compare(pair[0].1.as_bytes(), pair[1].1.as_bytes());
            // Leading zeros are taken to count, as they do in a deterministic collation.
            let has_zero = is_numeric && pair.iter().any(|it| it.1.contains('0'));
            assert!(has_zero || order == pair[0].0.cmp(&pair[1].0), "{options}: {pair:?}");
            assert!(
                collation.levels(pair[0].1.as_bytes())[0]
                    <= collation.levels(pair[1].1.as_bytes())[0]
            );
            assert!(pair[0].0 == pair[1].0 || !pair[1].0.starts_with(&pair[0].0));
        }
    }
}

#[test]
fn a_comparison_is_that_of_the_letters_or_else_none() {
    let texts = texts(&Vec::from_iter((LETTERS.concat() + "0129").chars()), 2000);
    for options in 0..4 {
        let [ignores_punctuation, is_numeric] = [1, 2].map(|bit| options & bit != 0);
        let collation = Collation { ignores_punctuation, is_numeric, ..Collation::default() };
        let (mut guess, mut answered) = (Guess::new(Encoding::Utf8), 0);
        for [shared, a, b] in texts.array_windows() {
            let [a, b] = [a, b].map(|rest| [shared.as_bytes(), rest.as_bytes()].concat());
            if let Some(order) = guess.compare(&a, &b) {
                assert_eq!(
                    order,
                    collation.levels(&a)[0].cmp(&collation.levels(&b)[0]),
                    "{options}"
                );
                answered += 1;
            }
            if guess.earn(1) {
                guess.learn(|a, b| collation.compare(a, b));
            }
        }
        assert!(answered > texts.len() / 2, "{answered} for {options}");
    }
}

#[test]
fn texts_that_differ_only_in_punctuation_have_keys_of_their_own() {
    let collation = Collation { ignores_punctuation: true, ..Collation::default() };
    let forms = ["abe", "a-be", "ab-e", "a be", "a-b-e"].map(String::from);
    let (mut guess, _) =
        learn(&vec![forms.concat(); 200], |a, b| collation.compare(a, b).then(a.cmp(b)));
    let mut keys = forms.map(|text| key(&mut guess, text.as_bytes(), usize::MAX));
    keys.sort();
    assert!(keys.windows(2).all(|pair| pair[0] != pair[1] && pair[0][..3] == pair[1][..3]));
}

#[test]
fn a_large_script_is_ordered_by_its_codes_for_few_comparisons() {
    let texts = texts(&Vec::from_iter(('\u{4E00}'..'\u{9000}').chain('a'..='b')), 20_000);
    let (mut guess, asked) = learn(&texts, |a, b| Collation::default().compare(a, b));
    assert!(asked < texts.len(), "{asked}");
    let mut keyed =
        Vec::from_iter(texts.iter().map(|it| (key(&mut guess, it.as_bytes(), usize::MAX), it)));
    keyed.sort();
    assert!(keyed.is_sorted_by_key(|it| it.1));
}

#[test]
fn a_key_that_is_cut_short_starts_as_the_whole_one() {
    let texts = texts(&['a', 'B', 'é', '-', 'z'], 300);
    let (mut guess, _) = learn(&texts, |a, b| Collation::default().compare(a, b));
    for text in [texts.concat(), "abz-".repeat(100)] {
        let whole = key(&mut guess, text.as_bytes(), usize::MAX);
        for limit in [1, 31, 64, 200] {
            let cut = key(&mut guess, text.as_bytes(), limit);
            assert!((limit..limit + 40).contains(&cut.len()) && whole.starts_with(&cut));
        }
    }
}

#[test]
fn any_bytes_and_any_comparator_give_some_key() {
    let mut rng = fastrand::Rng::with_seed(2);
    for encoding in
        [Encoding::Utf8, Encoding::Other(Box::new(std::array::from_fn(|at| at as u8 % 5)))]
    {
        let mut guess = Guess::new(encoding);
        for _ in 0..5000 {
            let text = Vec::from_iter((0..rng.usize(..9)).map(|_| rng.u8(1..)));
            assert!(!key(&mut guess, &text, usize::MAX).is_empty());
            if guess.earn(9) {
                guess.learn(|_, _| rng.i8(-1..=1).cmp(&0));
            }
        }
    }
}
