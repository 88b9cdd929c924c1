//! The loops over a vector's codes. Each is compiled for several instruction sets, and the processor
//! picks one at run time.

use std::ops::{BitAnd, BitOr, Not};

use bytemuck::Pod;
use multiversion::multiversion;

/// How far a word lies above its vector's lowest.
pub trait Code:
    Pod + Ord + Into<u64> + BitAnd<Output = Self> + BitOr<Output = Self> + Not<Output = Self>
{
    fn truncate(wide: u64) -> Self;
    fn minus(self, other: Self) -> Self;

    /// All ones for a selected row, else zero.
    #[inline(always)]
    fn spread(mask: u8) -> Self {
        Self::truncate(mask as i8 as u64)
    }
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

macro_rules! kernels {
    ($($kernel:item)+) => {$(
        #[multiversion(targets("x86_64+avx512f+avx512bw+avx512vl", "x86_64+avx2"))]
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

    /// Keeps the rows that `other` selects, or else those that it does not.
    pub fn intersect(other: &[u8], is_selected: bool, mask: &mut [u8]) {
        let flip = u8::from(!is_selected).wrapping_neg();
        for (mask, &other) in mask.iter_mut().zip(other) {
            *mask &= other ^ flip;
        }
    }

    /// A chunk has fewer than 65,536 rows.
    pub fn count(mask: &[u8]) -> usize {
        mask.iter().fold(0_u16, |count, &mask| count.wrapping_add((mask & 1).into())).into()
    }

    pub fn sum<C: Code>(codes: &[C], mask: &[u8]) -> u128 {
        // Each half has room for a chunk's rows.
        let (mut low, mut high) = (0_u64, 0_u64);
        for (&code, &mask) in codes.iter().zip(mask) {
            let code: u64 = (code & C::spread(mask)).into();
            low = low.wrapping_add(code & 0xFFFF_FFFF);
            high = high.wrapping_add(code >> 32);
        }
        (u128::from(high) << 32) + u128::from(low)
    }

    /// The lowest and the highest code. Some row is selected.
    pub fn extremes<C: Code>(codes: &[C], mask: &[u8]) -> (u64, u64) {
        let (mut low, mut high) = (!C::zeroed(), C::zeroed());
        for (&code, &mask) in codes.iter().zip(mask) {
            low = low.min(code | !C::spread(mask));
            high = high.max(code & C::spread(mask));
        }
        (low.into(), high.into())
    }
}

/// Replaces `rows` with the numbers of the selected rows, which count from `first`.
pub fn selected_rows(mask: &[u8], first: usize, rows: &mut Vec<u16>) {
    const GROUP: usize = 32;
    rows.resize(mask.len() + 1, 0);
    let mut count = 0;
    for (start, group) in (first..).step_by(GROUP).zip(mask.chunks(GROUP)) {
        if group.as_array() != Some(&[0; GROUP]) {
            for (row, &mask) in (start..).zip(group) {
                rows[count] = row as u16;
                count += usize::from(mask & 1);
            }
        }
    }
    rows.truncate(count);
}
