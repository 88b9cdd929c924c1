//! A Bloom filter on the keys of a join's other side.

use std::hash::BuildHasher;

use brisk_memory::BigVec;
use hashbrown::DefaultHashBuilder;

use crate::kernels::{self, merged};
use crate::{Bytes, Form, Item, Lane};

/// With these, about one stranger in a hundred passes.
const BITS_PER_KEY: usize = 16;

pub struct Sieve {
    /// A power of two of them. A key sets three bits of one.
    words: BigVec<u64>,
    bytes: Bytes,
    hasher: DefaultHashBuilder,
}

/// The word for a key among so many, and its bits there.
#[inline(always)]
fn place(key: i64, words: usize) -> (usize, u64) {
    let hash = (key as u64 ^ key as u64 >> 32).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    let bit = |shift: u32| 1 << (hash >> shift & 63);
    ((hash >> 22) as usize & (words - 1), bit(58) | bit(52) | bit(46))
}

impl Sieve {
    /// For so many keys. `None` if the system is short of memory.
    pub fn new(keys: usize, bytes: Bytes) -> Option<Self> {
        let (mut words, count) = (BigVec::new(), (keys * BITS_PER_KEY / 64).next_power_of_two());
        words.try_reserve(count).ok()?;
        words.resize(count, 0);
        Some(Self { words, bytes, hasher: DefaultHashBuilder::default() })
    }

    /// `None` if it is toasted.
    #[inline]
    fn word_of(&self, image: &[u8]) -> Option<i64> {
        Some(self.hasher.hash_one(self.bytes.of(image)?) as i64)
    }

    /// Takes a word, or an image that is not toasted.
    pub fn add(&mut self, key: Item) {
        let word = match key {
            Item::Word(word) => word,
            Item::Image(image) => self.word_of(image).expect("it is not toasted"),
            _ => return,
        };
        let (at, bits) = place(word, self.words.len());
        self.words[at] |= bits;
    }

    /// A mask of the rows that may have a partner.
    pub fn test(&self, lane: &Lane) -> Vec<u8> {
        let words = &self.words[..];
        let may_have = |word| {
            let (at, bits) = place(word, words.len());
            words[at] & bits == bits
        };
        let mut passes = vec![0; lane.rows()];
        match lane.form {
            Form::Images(_) => {
                passes =
                    lane.map_images(|it| kernels::mask_of(self.word_of(it).is_none_or(may_have)));
            }
            _ => kernels::select(&lane.words, may_have, &mut passes),
        }
        merged(&passes, lane.presence(), |a, b| a & b)
    }
}
