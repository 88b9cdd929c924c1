//! Numbers in base 128, and a sequence of them that grows at its end.

use brisk_memory::{OutOfMemory, attempt};
use prefetch_index::prefetch_index;

/// What the allocator adds to each allocation.
const OVERHEAD: usize = 16;
const INLINE: usize = 38;
/// The bytes that hold any number of [`base_128`].
pub const LONGEST_NUMBER: usize = 8;

/// A number below 2^56 in little-endian base 128, padded with zeros, and its length. Lengths vary
/// at random in a list, so this has no branch.
#[inline(always)]
pub fn base_128(number: u64) -> ([u8; LONGEST_NUMBER], usize) {
    debug_assert!(number < 1 << 56);
    let halves = number & 0x0FFF_FFFF | number >> 28 << 32;
    let quarters = halves & 0x0000_3FFF_0000_3FFF | (halves & 0x0FFF_C000_0FFF_C000) << 2;
    let digits = quarters & 0x007F_007F_007F_007F | (quarters & 0x3F80_3F80_3F80_3F80) << 1;
    let last = (digits | 1).ilog2() / 8;
    let marks = 0x8080_8080_8080_8080 & ((1 << (8 * last)) - 1);
    ((digits | marks).to_le_bytes(), last as usize + 1)
}

pub enum Numbers {
    Inline(u8, [u8; INLINE]),
    Outside(Vec<u8>),
}

impl Default for Numbers {
    fn default() -> Self {
        Self::Inline(0, [0; INLINE])
    }
}

impl Numbers {
    #[inline(always)]
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(length, bytes) => &bytes[..usize::from(*length)],
            Self::Outside(bytes) => bytes,
        }
    }

    #[inline(always)]
    pub fn prefetch_end(&self) {
        if let Self::Outside(bytes) = self {
            prefetch_index(bytes, bytes.len());
        }
    }

    /// Returns how much more memory the sequence then takes.
    #[inline(always)]
    pub fn push(&mut self, number: u64) -> Result<usize, OutOfMemory> {
        let (new, used) = base_128(number);
        match self {
            Self::Inline(length, bytes) if usize::from(*length) + LONGEST_NUMBER <= INLINE => {
                bytes[usize::from(*length)..][..LONGEST_NUMBER].copy_from_slice(&new);
                *length += used as u8;
            }
            Self::Outside(bytes) if bytes.capacity() - bytes.len() >= LONGEST_NUMBER => {
                let length = bytes.len();
                bytes.extend_from_slice(&new);
                bytes.truncate(length + used);
            }
            _ => return self.grow_for(&new[..used]),
        }
        Ok(0)
    }

    #[inline(never)]
    fn grow_for(&mut self, new: &[u8]) -> Result<usize, OutOfMemory> {
        let wanted = self.bytes().len() * 3 / 2 + 96;
        match self {
            Self::Inline(..) => {
                let mut bytes = Vec::new();
                attempt(wanted, || bytes.try_reserve_exact(wanted))?;
                bytes.extend_from_slice(self.bytes());
                bytes.extend_from_slice(new);
                *self = Self::Outside(bytes);
                Ok(wanted + OVERHEAD)
            }
            Self::Outside(bytes) => {
                let before = bytes.capacity();
                attempt(wanted, || bytes.try_reserve_exact(wanted - bytes.len()))?;
                bytes.extend_from_slice(new);
                Ok(bytes.capacity() - before)
            }
        }
    }

    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(u64)) {
        let (mut number, mut shift) = (0, 0);
        for &byte in self.bytes() {
            number |= u64::from(byte & 0x7F) << shift;
            shift += 7;
            if byte < 0x80 {
                visit(number);
                (number, shift) = (0, 0);
            }
        }
    }
}
