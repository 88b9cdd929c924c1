//! The one layout that records have in the arena, in runs and between processes. It is that of an
//! index tuple: whole words, with the length in the low 13 bits of the first word's last two bytes.

use crate::Block;

pub const HEADER: usize = 8;
pub const LONGEST_RECORD: usize = LENGTH_MASK as usize & !7;

const LENGTH_MASK: u16 = 0x1FFF;

#[derive(Clone, Copy)]
pub struct Record<'a>(&'a [u64]);

impl<'a> Record<'a> {
    /// The record at the start of `words`.
    #[inline(always)]
    pub fn read(words: &'a [u64]) -> Self {
        Self(&words[..length(words[0])])
    }

    #[inline(always)]
    pub fn words(self) -> &'a [u64] {
        self.0
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        bytemuck::cast_slice(self.0)
    }

    /// Without a call for the lengths that most records have.
    #[inline(always)]
    pub fn append_to(self, block: &mut Block) {
        match *self.0 {
            [a, b] => block.extend([a, b]),
            [a, b, c] => block.extend([a, b, c]),
            [a, b, c, d] => block.extend([a, b, c, d]),
            _ => block.extend_from_slice(self.0),
        }
    }
}

/// The words of the record that starts with this one.
#[inline(always)]
pub(crate) fn length(header: u64) -> usize {
    let [.., low, high] = header.to_ne_bytes();
    usize::from(u16::from_ne_bytes([low, high]) & LENGTH_MASK) / 8
}

/// The records of a block.
#[inline(always)]
pub fn records(mut block: &[u64]) -> impl Iterator<Item = Record<'_>> {
    std::iter::from_fn(move || block.split_off(..length(*block.first()?)).map(Record))
}

/// The first word of a record of this many bytes that is no index tuple. Its first six bytes are
/// free for other use.
#[inline]
pub fn header(bytes: usize) -> u64 {
    assert!(bytes <= LONGEST_RECORD && bytes.is_multiple_of(8), "no record has {bytes} bytes");
    let [low, high] = (bytes as u16).to_ne_bytes();
    u64::from_ne_bytes([0, 0, 0, 0, 0, 0, low, high])
}
