//! A most-significant-digit radix sort on one 64-bit word.

use bytemuck::{Pod, Zeroable};

/// Eight bytes of a record's key, and where the record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    pub word: u64,
    pub at: u64,
}

/// With more buckets than this, the scatter's write positions fall out of the cache.
const MAX_DIGIT_BITS: u32 = 11;
const INSERTION_LIMIT: usize = 24;

/// Sorts by `word`, stably. `scratch` is at least as long as `entries`.
pub fn sort(entries: &mut [Entry], scratch: &mut [Entry], poll: &impl Fn()) {
    if entries.len() <= INSERTION_LIMIT {
        return insertion_sort(entries);
    }
    pass(entries, &mut scratch[..entries.len()], false, &mut Vec::new(), poll);
}

/// Sorts `from`, and leaves the result there, or else in `to` if it `moves`. Each level of the
/// recursion has its buckets' ends at the end of `ends`.
fn pass(from: &mut [Entry], to: &mut [Entry], moves: bool, ends: &mut Vec<u32>, poll: &impl Fn()) {
    poll();
    let (first, mut previous) = (from[0].word, 0);
    let (mut differing, mut sorted) = (0, true);
    for entry in &*from {
        differing |= entry.word ^ first;
        sorted &= previous <= entry.word;
        previous = entry.word;
    }
    if sorted {
        if moves {
            to.copy_from_slice(from);
        }
        return;
    }

    // The digit starts at the first bit that tells any two entries apart. If one pass cannot give
    // each entry a bucket, the first leaves the second as much as it can do.
    let wanted = from.len().ilog2();
    let bits = match wanted.saturating_sub(MAX_DIGIT_BITS) {
        0 => wanted,
        more => (more + 2).min(MAX_DIGIT_BITS),
    };
    let shift = (u64::BITS - differing.leading_zeros()).saturating_sub(bits);
    let digit = |entry: &Entry| (entry.word >> shift) as usize & ((1 << bits) - 1);

    let base = ends.len();
    ends.resize(base + (1 << bits), 0);
    let next = &mut ends[base..];
    from.iter().for_each(|entry| next[digit(entry)] += 1);
    let (mut total, mut largest) = (0, 0);
    for slot in &mut *next {
        largest = largest.max(*slot);
        total += std::mem::replace(slot, total);
    }
    for entry in &*from {
        let slot = &mut next[digit(entry)];
        to[*slot as usize] = *entry;
        *slot += 1;
    }

    // Neighbouring small buckets are sorted together, since no entry leaves its own.
    let finish = |here: &mut [Entry], there: &mut [Entry]| {
        insertion_sort(here);
        if !moves {
            there.copy_from_slice(here);
        }
    };
    let (mut small, mut start) = (0, 0);
    for bucket in (base..ends.len()).take_while(|_| largest as usize > INSERTION_LIMIT) {
        let end = ends[bucket] as usize;
        if end - start > INSERTION_LIMIT {
            finish(&mut to[small..start], &mut from[small..start]);
            pass(&mut to[start..end], &mut from[start..end], !moves, ends, poll);
            small = end;
        }
        start = end;
    }
    finish(&mut to[small..], &mut from[small..]);
    ends.truncate(base);
}

#[inline]
fn insertion_sort(entries: &mut [Entry]) {
    for end in 1..entries.len() {
        let entry = entries[end];
        let mut hole = end;
        while hole > 0 && entries[hole - 1].word > entry.word {
            entries[hole] = entries[hole - 1];
            hole -= 1;
        }
        entries[hole] = entry;
    }
}
