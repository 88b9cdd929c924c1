//! The loops over a vector's codes. Each is compiled for several instruction sets, and the processor
//! picks one at run time.

use bytemuck::Pod;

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

/// For each set of eight rows, as bits: the places of its members, and how many there are.
static PLACES: [([u16; 8], u8); 256] = {
    let (mut all, mut at) = ([([0; 8], 0); 256], 0);
    while at < 8 * all.len() {
        let (set, place) = (at / 8, at % 8);
        all[set].0[all[set].1 as usize] = place as u16;
        all[set].1 += (set >> place & 1) as u8;
        at += 1;
    }
    all
};

/// Replaces `rows` with the numbers of the selected rows, which count from `first`.
pub fn selected_rows(mask: &[u8], first: usize, rows: &mut Vec<u16>) {
    let ((groups, rest), mut last) = (mask.as_chunks::<8>(), [0; 8]);
    last[..rest.len()].copy_from_slice(rest);
    rows.resize(mask.len() + 8, 0);
    let (room, mut count, mut start) = (&mut rows[..], 0, first as u16);
    let mut add = |group: [u8; 8]| {
        // The product moves the lowest bit of each byte to its place in the highest byte.
        let bits = u64::from_le_bytes(group) & 0x0101_0101_0101_0101;
        let (places, members) = PLACES[(bits.wrapping_mul(0x0102_0408_1020_4080) >> 56) as usize];
        room[count..count + 8].copy_from_slice(&places.map(|place| start.wrapping_add(place)));
        (count, start) = (count + usize::from(members), start.wrapping_add(8));
    };
    groups.iter().for_each(|&group| add(group));
    add(last);
    rows.truncate(count);
}
