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
/// Entries handled between two calls of `poll`.
const POLL_STRIDE: usize = 1 << 16;

/// Sorts by `word`, stably. `scratch` is at least as long as `entries`.
pub fn sort(entries: &mut [Entry], scratch: &mut [Entry], poll: &impl Fn()) {
    if entries.len() <= INSERTION_LIMIT {
        return insertion_sort(entries);
    }
    let (first, mut previous) = (entries[0].word, 0);
    let (mut differing, mut sorted) = (0, true);
    for_each_polling(entries, poll, |entry| {
        differing |= entry.word ^ first;
        sorted &= previous <= entry.word;
        previous = entry.word;
    });
    if sorted {
        return;
    }

    // The digit starts at the first bit that tells any two entries apart.
    let bits = entries.len().ilog2().min(MAX_DIGIT_BITS);
    let shift = (u64::BITS - differing.leading_zeros()).saturating_sub(bits);
    let digit = |entry: &Entry| (entry.word >> shift) as usize & ((1 << bits) - 1);

    let mut next = vec![0usize; 1 << bits];
    for_each_polling(entries, poll, |entry| next[digit(entry)] += 1);
    let mut total = 0;
    for slot in &mut next {
        total += std::mem::replace(slot, total);
    }
    for_each_polling(entries, poll, |entry| {
        let slot = &mut next[digit(entry)];
        scratch[*slot] = *entry;
        *slot += 1;
    });
    for (to, from) in entries.chunks_mut(POLL_STRIDE).zip(scratch[..total].chunks(POLL_STRIDE)) {
        to.copy_from_slice(from);
        poll();
    }

    let mut start = 0;
    for end in next {
        if end - start > 1 {
            sort(&mut entries[start..end], scratch, poll);
        }
        start = end;
    }
}

#[inline]
fn for_each_polling(entries: &[Entry], poll: &impl Fn(), mut visit: impl FnMut(&Entry)) {
    for chunk in entries.chunks(POLL_STRIDE) {
        chunk.iter().for_each(&mut visit);
        poll();
    }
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
