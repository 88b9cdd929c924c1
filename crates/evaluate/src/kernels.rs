//! The loops over a lane's words. Each is compiled for several instruction sets.

use brisk_columns::kernels;

/// For so many, a pass of vector instructions over each is quicker than a lookup for each row.
const FEW_VALUES: usize = 8;

#[inline(always)]
pub fn mask_of(is_selected: bool) -> u8 {
    u8::from(is_selected).wrapping_neg()
}

/// A choice by `if` would become a masked store, which some processors take ten times as long for.
#[inline(always)]
fn widened(mask: u8) -> i64 {
    (mask as i8).into()
}

kernels! {
    /// The lowest and the highest word.
    pub fn bounds(words: &[i64]) -> [i64; 2] {
        let (mut low, mut high) = (i64::MAX, i64::MIN);
        for &word in words {
            (low, high) = (low.min(word), high.max(word));
        }
        [low, high]
    }

    pub fn map<F: Fn(i64) -> i64>(words: &mut [i64], change: F) {
        for word in words {
            *word = change(*word);
        }
    }

    pub fn combine<F: Fn(i64, i64) -> i64>(words: &mut [i64], others: &[i64], change: F) {
        for (word, &other) in words.iter_mut().zip(others) {
            *word = change(*word, other);
        }
    }

    /// Adds the words that pass to a mask.
    pub fn select<F: Fn(i64) -> bool>(words: &[i64], passes: F, mask: &mut [u8]) {
        for (mask, &word) in mask.iter_mut().zip(words) {
            *mask |= mask_of(passes(word));
        }
    }

    pub fn select_pairs<F: Fn(i64, i64) -> bool>(words: &[i64], others: &[i64], passes: F, mask: &mut [u8]) {
        for ((mask, &word), &other) in mask.iter_mut().zip(words).zip(others) {
            *mask |= mask_of(passes(word, other));
        }
    }

    /// Takes the other word for each selected row.
    pub fn blend(words: &mut [i64], others: &[i64], mask: &[u8]) {
        for ((word, &other), &mask) in words.iter_mut().zip(others).zip(mask) {
            *word ^= (*word ^ other) & widened(mask);
        }
    }

    /// Gives each row that is not selected this word.
    pub fn fill_others(words: &mut [i64], filler: i64, mask: &[u8]) {
        for (word, &mask) in words.iter_mut().zip(mask) {
            *word = filler ^ (*word ^ filler) & widened(mask);
        }
    }

    /// Adds one to the count of each number.
    pub fn count(numbers: &[u32], counts: &mut [u64]) {
        if counts.len() > FEW_VALUES {
            return numbers.iter().for_each(|&number| counts[number as usize] += 1);
        }
        for (own, count) in (0..).zip(counts) {
            *count += u64::from(numbers.iter().fold(0_u32, |sum, &it| sum.wrapping_add((it == own).into())));
        }
    }

    /// None lies outside `bounds`.
    pub fn sum(words: &[i64], bounds: [i64; 2]) -> i128 {
        if bounds.iter().all(|bound| bound.checked_mul(words.len() as i64).is_some()) {
            return words.iter().fold(0_i64, |sum, &word| sum.wrapping_add(word)).into();
        }
        // Each half has room for a lane's rows.
        let (mut low, mut high) = (0_i64, 0_i64);
        for &word in words {
            (low, high) = (low.wrapping_add(word & 0xFFFF_FFFF), high.wrapping_add(word >> 32));
        }
        (i128::from(high) << 32) + i128::from(low)
    }
}

/// Of two masks.
#[inline]
pub fn merged(a: &[u8], b: &[u8], merge: impl Fn(u8, u8) -> u8) -> Vec<u8> {
    a.iter().zip(b).map(|(&a, &b)| merge(a, b)).collect()
}
