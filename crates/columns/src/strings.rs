//! Byte strings by number, and numbers for byte strings.

use std::hash::BuildHasher;

use brisk_memory::BigVec;
use hashbrown::{DefaultHashBuilder, HashTable};

/// Each string starts at a multiple of eight, so that a value in it is as aligned as the first is.
#[derive(Default)]
pub struct Strings {
    pub(crate) ends: BigVec<u32>,
    pub(crate) bytes: BigVec<u8>,
}

#[inline(always)]
pub(crate) fn string_at<'a>(ends: &[u32], bytes: &'a [u8], number: usize) -> &'a [u8] {
    let start = number.checked_sub(1).map_or(0, |before| ends[before].next_multiple_of(8));
    &bytes[start as usize..ends[number] as usize]
}

impl Strings {
    /// Returns its number.
    #[inline]
    pub fn push(&mut self, string: &[u8]) -> u32 {
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        self.bytes.extend_from_slice(string);
        self.ends.push(self.bytes.len().try_into().expect("strings take less than 4GB"));
        self.ends.len() as u32 - 1
    }

    #[inline]
    pub fn get(&self, number: usize) -> &[u8] {
        string_at(&self.ends, &self.bytes, number)
    }

    #[inline]
    pub fn count(&self) -> usize {
        self.ends.len()
    }
}

/// Holds each string once.
#[derive(Default)]
pub struct Dictionary {
    pub strings: Strings,
    numbers: HashTable<u32>,
    /// Seeded at random, so that nobody can choose strings that collide.
    hasher: DefaultHashBuilder,
}

impl Dictionary {
    #[inline]
    pub fn has(&self, string: &[u8]) -> bool {
        let is_it = |&number: &u32| self.strings.get(number as usize) == string;
        self.numbers.find(self.hasher.hash_one(string), is_it).is_some()
    }

    /// Adds the string if it is new.
    #[inline]
    pub fn number(&mut self, string: &[u8]) -> u32 {
        let Self { strings, numbers, hasher } = self;
        let hash = hasher.hash_one(string);
        if let Some(&number) = numbers.find(hash, |&it| strings.get(it as usize) == string) {
            return number;
        }
        let number = strings.push(string);
        let rehash = |&it: &u32| hasher.hash_one(strings.get(it as usize));
        if numbers.len() == numbers.capacity() {
            brisk_memory::grow(16 * numbers.len(), || numbers.try_reserve(1, rehash));
        }
        numbers.insert_unique(hash, number, rehash);
        number
    }

    pub fn footprint(&self) -> usize {
        self.strings.ends.footprint()
            + self.strings.bytes.footprint()
            + self.numbers.allocation_size()
    }
}
