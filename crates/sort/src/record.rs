//! The one layout that records have in the arena, in runs and between processes:
//! two 16-bit lengths, the key, the payload.

use std::cmp::Ordering;

use crate::Host;

const HEADER: usize = 4;

#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub key: &'a [u8],
    pub payload: &'a [u8],
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`.
    #[inline]
    pub(crate) fn read(bytes: &'a [u8]) -> Self {
        let (header, rest) = bytes.split_at(HEADER);
        let (key, rest) = rest.split_at(u16::from_ne_bytes([header[0], header[1]]).into());
        Self { key, payload: &rest[..u16::from_ne_bytes([header[2], header[3]]).into()] }
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        HEADER + self.key.len() + self.payload.len()
    }

    #[inline]
    pub(crate) fn write(self, out: &mut [u8]) {
        let length = |part: &[u8]| u16::try_from(part.len()).expect("record part is under 64kB");
        let (header, rest) = out.split_at_mut(HEADER);
        header[..2].copy_from_slice(&length(self.key).to_ne_bytes());
        header[2..].copy_from_slice(&length(self.payload).to_ne_bytes());
        let (key, payload) = rest.split_at_mut(self.key.len());
        key.copy_from_slice(self.key);
        payload.copy_from_slice(self.payload);
    }

    #[inline]
    pub(crate) fn compare(self, other: Record, host: &impl Host) -> Ordering {
        self.key.cmp(other.key).then_with(|| host.break_tie(self.payload, other.payload))
    }
}

/// The stored form of the record at the start of `bytes`.
#[inline]
pub(crate) fn stored(bytes: &[u8]) -> &[u8] {
    &bytes[..Record::read(bytes).size()]
}

/// Eight key bytes, from `depth` on and padded with zeros, of the record at the start of `bytes`.
#[inline(always)]
pub(crate) fn word(bytes: &[u8], depth: usize) -> u64 {
    let rest = Record::read(bytes).key.get(depth..).unwrap_or_default();
    if let Some(whole) = rest.first_chunk() {
        return u64::from_be_bytes(*whole);
    }
    if rest.is_empty() {
        return 0;
    }
    // Reading on into the payload and masking it off is cheaper than a copy of varying length.
    match bytes.get(HEADER + depth..).and_then(<[u8]>::first_chunk) {
        Some(chunk) => u64::from_be_bytes(*chunk) & !(u64::MAX >> (8 * rest.len())),
        None => {
            rest.iter().enumerate().fold(0, |word, (i, &b)| word | u64::from(b) << (56 - 8 * i))
        }
    }
}
