//! GIN's compressed form of ascending items: the first as a TID, the length of the rest, and then
//! the differences as base-128 numbers, padded to an even length.

use brisk_memory::BigVec;

use crate::numbers::{LONGEST_NUMBER, base_128};
use crate::{Item, OFFSET_BITS};

const HEADER: usize = 8;

/// Appends one segment of at most `limit` bytes, with as many of `items` as fit, and returns how
/// many. There is at least one, and `limit` is even.
pub fn write(items: &[Item], limit: usize, out: &mut Vec<u8>) -> usize {
    let (start, block) = (out.len(), items[0] >> OFFSET_BITS);
    let header = [block >> 16, block, items[0] & ((1 << OFFSET_BITS) - 1), 0];
    out.extend(header.into_iter().flat_map(|half| (half as u16).to_ne_bytes()));
    let room = (limit - HEADER).min((items.len() - 1) * LONGEST_NUMBER);
    out.resize(start + HEADER + room + LONGEST_NUMBER, 0);
    let (differences, mut length, mut count) = (&mut out[start + HEADER..], 0, 1);
    for pair in items.windows(2) {
        let (bytes, used) = base_128(pair[1] - pair[0]);
        if length + used > room {
            break;
        }
        differences[length..][..LONGEST_NUMBER].copy_from_slice(&bytes);
        (length, count) = (length + used, count + 1);
    }
    out[start + 6..start + HEADER].copy_from_slice(&(length as u16).to_ne_bytes());
    out.truncate(start + HEADER + length.next_multiple_of(2));
    count
}

#[derive(Clone, Copy)]
pub struct Segment<'a> {
    pub first: Item,
    differences: &'a [u8],
}

impl<'a> Segment<'a> {
    /// Takes the segment at the start of `bytes`, if a whole one is there.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let (header, rest) = bytes.split_first_chunk::<HEADER>()?;
        let half = |at: usize| Item::from(u16::from_ne_bytes([header[2 * at], header[2 * at + 1]]));
        let length = half(3) as usize;
        let (padded, rest) = rest.split_at_checked(length.next_multiple_of(2))?;
        *bytes = rest;
        let first = (half(0) << 16 | half(1)) << OFFSET_BITS | half(2);
        Some(Self { first, differences: &padded[..length] })
    }

    /// There are no more items than this.
    pub fn most_items(self) -> usize {
        1 + self.differences.len()
    }

    /// Appends the items.
    #[inline]
    pub fn read(self, out: &mut BigVec<Item>) {
        let start = out.len() + 1;
        out.resize(start + self.differences.len(), self.first);
        let (items, mut item, mut count, mut shift) = (&mut out[start..], self.first, 0, 0_u32);
        // Every byte stores the sum so far, and a number's last byte keeps it.
        for &byte in self.differences {
            let goes_on = byte >> 7;
            item = item.wrapping_add(Item::from(byte & 0x7F).wrapping_shl(shift));
            items[count] = item;
            count += usize::from(1 - goes_on);
            shift = (shift + 7) * u32::from(goes_on);
        }
        out.truncate(start + count);
    }
}
