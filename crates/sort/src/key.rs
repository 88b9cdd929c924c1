//! Keys as words, and how much of a key is worth writing.

use brisk_keys::Bytes;

use crate::{Order, Record};

/// The words of a key that count. Most records differ early, and the rest of a long key would be
/// written for nothing. So the limit starts low, and grows when many keys tie there. If they still do
/// at the highest, it goes back for good.
#[derive(Clone, Copy)]
pub(crate) struct Limit {
    words: usize,
    is_final: bool,
}

impl Default for Limit {
    fn default() -> Self {
        Self { words: 8, is_final: false }
    }
}

impl Limit {
    pub const HIGHEST: usize = 512;

    /// Whether a tie between keys of this many words speaks for another limit.
    #[inline]
    pub fn has_cut(self, words: usize) -> bool {
        words == self.words && !self.is_final
    }

    pub fn revise(&mut self) {
        *self = match 4 * self.words {
            words @ ..=Self::HIGHEST => Self { words, ..*self },
            _ => Self { is_final: true, ..Self::default() },
        };
    }
}

/// A record's key, padded with zeros to at least one word.
#[inline(always)]
pub(crate) fn words<'a>(
    order: &impl Order,
    record: Record,
    Limit { words: limit, .. }: Limit,
    bytes: &'a mut Bytes,
) -> impl ExactSizeIterator<Item = u64> + 'a {
    bytes.clear();
    order.write_key(record, 8 * limit, bytes);
    let count = bytes.len().div_ceil(8).clamp(1, limit);
    bytes.extend_from_word([0; 8], 8);
    bytes.as_chunks().0[..count].iter().map(|&word| u64::from_be_bytes(word))
}
