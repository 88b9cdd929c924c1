//! Scratch space for an element or a key.

use std::ops::{Deref, DerefMut};

use brisk_memory::BigVec;

const INLINE: usize = 96;

/// A byte vector that needs no allocation while it is short. Unlike a general small vector, it
/// appends a slice of known length with one test and a few stores, which is most of what encoding
/// a row costs.
#[derive(Clone)]
pub struct Bytes {
    length: usize,
    inline: [u8; INLINE],
    /// Holds all the bytes while there are more than `INLINE`.
    spilled: BigVec<u8>,
}

impl Bytes {
    #[inline]
    pub const fn new() -> Self {
        Self { length: 0, inline: [0; INLINE], spilled: BigVec::new() }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == 0
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.length = 0;
    }

    /// Keeps the first `length` bytes, of which there are that many.
    #[inline(always)]
    pub fn truncate(&mut self, length: usize) {
        assert!(length <= self.length);
        if self.length > INLINE {
            self.unspill(length);
        }
        self.length = length;
    }

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.extend_from_slice(&[byte]);
    }

    #[inline(always)]
    pub fn extend_from_slice(&mut self, bytes: &[u8]) {
        match self.inline.get_mut(self.length..self.length + bytes.len()) {
            Some(room) => copy(room, bytes),
            None => self.spill(bytes),
        }
        self.length += bytes.len();
    }

    /// Appends the first `count` of `bytes`, in one store.
    #[inline(always)]
    pub fn extend_from_word(&mut self, bytes: [u8; 8], count: usize) {
        match self.inline.get_mut(self.length..self.length + 8) {
            Some(room) => {
                room.copy_from_slice(&bytes);
                self.length += count.min(8);
            }
            None => self.extend_slowly(&bytes[..count]),
        }
    }

    /// Appends zeros up to a multiple of `alignment`, which is at most eight.
    #[inline(always)]
    pub fn align(&mut self, alignment: usize) {
        self.extend_from_word([0; 8], self.length.wrapping_neg() & (alignment - 1));
    }

    #[inline(never)]
    fn extend_slowly(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }

    #[inline(never)]
    fn unspill(&mut self, length: usize) {
        self.spilled.truncate(length);
        if let Some(room) = self.inline.get_mut(..length) {
            room.copy_from_slice(&self.spilled);
        }
    }

    #[inline(never)]
    fn spill(&mut self, bytes: &[u8]) {
        if let Some(held) = self.inline.get(..self.length) {
            self.spilled.clear();
            self.spilled.reserve(held.len() + bytes.len());
            self.spilled.extend_from_slice(held);
        }
        self.spilled.extend_from_slice(bytes);
    }
}

/// `to.copy_from_slice(from)`, without a call for the lengths that most keys have.
#[inline(always)]
pub fn copy(to: &mut [u8], from: &[u8]) {
    #[inline(always)]
    fn ends<const N: usize>(to: &mut [u8], from: &[u8]) {
        let last = from.len() - N;
        to[..N].copy_from_slice(&from[..N]);
        to[last..last + N].copy_from_slice(&from[last..]);
    }
    match from.len() {
        4..8 => ends::<4>(to, from),
        8..=16 => ends::<8>(to, from),
        17..=32 => ends::<16>(to, from),
        33..=64 => ends::<32>(to, from),
        _ => to.copy_from_slice(from),
    }
}

impl Default for Bytes {
    #[inline]
    fn default() -> Self {
        Self::new()
    }
}

impl Extend<u8> for Bytes {
    #[inline]
    fn extend<I: IntoIterator<Item = u8>>(&mut self, bytes: I) {
        bytes.into_iter().for_each(|byte| self.push(byte));
    }
}

impl From<&[u8]> for Bytes {
    fn from(bytes: &[u8]) -> Self {
        let mut copy = Self::new();
        copy.extend_from_slice(bytes);
        copy
    }
}

impl Deref for Bytes {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.inline.get(..self.length).unwrap_or(&self.spilled)
    }
}

impl DerefMut for Bytes {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        self.inline.get_mut(..self.length).unwrap_or(&mut self.spilled)
    }
}
