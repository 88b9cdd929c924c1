//! The loops over a vector's codes. Each is compiled for several instruction sets, and the processor
//! picks one at run time.

use bytemuck::Pod;

use crate::SELECTED;

/// How far a word lies above its vector's lowest.
pub trait Code: Pod + Ord + Into<u64> {
    fn truncate(wide: u64) -> Self;
    fn minus(self, other: Self) -> Self;
}

macro_rules! codes {
    ($($code:ty),+) => {$(
        impl Code for $code {
            #[inline(always)]
            fn truncate(wide: u64) -> Self {
                wide as Self
            }

            #[inline(always)]
            fn minus(self, other: Self) -> Self {
                self.wrapping_sub(other)
            }
        }
    )+};
}
codes!(u8, u16, u32, u64);

/// Compiles each function for several instruction sets.
#[macro_export]
macro_rules! kernels {
    ($($kernel:item)+) => {$(
        #[multiversion::multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
        $kernel
    )+};
}

kernels! {
    /// Keeps the rows whose codes lie from `low` to `low + span`, or else those whose codes do not.
    pub fn keep<C: Code>(codes: &[C], low: C, span: C, is_inside: bool, mask: &mut [u8]) {
        for (mask, &code) in mask.iter_mut().zip(codes) {
            *mask &= u8::from((code.minus(low) <= span) == is_inside).wrapping_neg();
        }
    }

    /// Keeps the rows that `other` selects.
    pub fn intersect(other: &[u8], mask: &mut [u8]) {
        for (mask, &other) in mask.iter_mut().zip(other) {
            *mask &= other;
        }
    }

    /// The words of some ascending rows.
    pub fn unpack<C: Code>(codes: &[C], lowest: i64, rows: &[u16]) -> Vec<i64> {
        let word = |code: C| lowest.wrapping_add(Into::<u64>::into(code) as i64);
        let mut words = Vec::with_capacity(rows.len());
        match rows {
            &[first, .., last] if usize::from(last - first) == rows.len() - 1 => {
                words.extend(codes[first.into()..][..rows.len()].iter().map(|&code| word(code)));
            }
            _ => words.extend(rows.iter().map(|&row| word(codes[usize::from(row)]))),
        }
        words
    }
}

/// Replaces `rows` with the numbers of the selected rows, which count from `first`.
pub fn selected_rows(mask: &[u8], first: usize, rows: &mut Vec<u16>) {
    const GROUP: usize = 32;
    rows.resize(mask.len() + 1, 0);
    let mut count = 0;
    for (start, group) in (first..).step_by(GROUP).zip(mask.chunks(GROUP)) {
        if group.as_array() == Some(&[SELECTED; GROUP]) {
            rows[count..count + GROUP]
                .iter_mut()
                .zip(0..)
                .for_each(|(to, at)| *to = start as u16 + at);
            count += GROUP;
        } else if group.as_array() != Some(&[0; GROUP]) {
            for (row, &mask) in (start..).zip(group) {
                rows[count] = row as u16;
                count += usize::from(mask & 1);
            }
        }
    }
    rows.truncate(count);
}
