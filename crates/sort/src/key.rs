//! Keys as words, and how much of a key is worth writing.

use brisk_keys::Bytes;

use crate::{Order, Record};

/// The words of a key that count. Most records differ early, and the rest of a long key would be
/// written for nothing. So the limit starts low, and grows when many keys tie there.
#[derive(Clone, Copy)]
pub(crate) struct Limit(usize);

impl Default for Limit {
    fn default() -> Self {
        Self(8)
    }
}

impl Limit {
    pub const HIGHEST: usize = 512;

    /// Whether a higher limit might tell a key of this many words from its equals.
    #[inline]
    pub fn has_cut(self, words: usize) -> bool {
        words == self.0 && self.0 < Self::HIGHEST
    }

    pub fn raise(&mut self) {
        self.0 = Self::HIGHEST.min(4 * self.0);
    }
}

/// A record's key, padded with zeros to at least one word.
#[inline(always)]
pub(crate) fn words<'a>(
    order: &impl Order,
    record: Record,
    Limit(limit): Limit,
    bytes: &'a mut Bytes,
) -> impl ExactSizeIterator<Item = u64> + 'a {
    bytes.clear();
    order.write_key(record, 8 * limit, bytes);
    let count = bytes.len().div_ceil(8).clamp(1, limit);
    bytes.extend_from_word([0; 8], 8);
    bytes.as_chunks().0[..count].iter().map(|&word| u64::from_be_bytes(word))
}
