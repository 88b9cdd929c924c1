//! GIN's compressed form of ascending items: the first as a TID, the length of the rest, and then
//! the differences as base-128 numbers, padded to an even length.

use crate::{Item, OFFSET_BITS, read_numbers, write_number};

const HEADER: usize = 8;

/// Appends one segment of at most `limit` bytes, with as many of `items` as fit, and returns how
/// many. There is at least one, and `limit` is even.
pub fn write(items: &[Item], limit: usize, out: &mut Vec<u8>) -> usize {
    let (start, block) = (out.len(), items[0] >> OFFSET_BITS);
    let header = [block >> 16, block, items[0] & ((1 << OFFSET_BITS) - 1), 0];
    out.extend(header.into_iter().flat_map(|half| (half as u16).to_ne_bytes()));
    let mut count = 1;
    for pair in items.windows(2) {
        let length = out.len();
        write_number(pair[1] - pair[0], |byte| out.push(byte));
        if out.len() - start > limit {
            out.truncate(length);
            break;
        }
        count += 1;
    }
    let length = out.len() - start - HEADER;
    out[start + 6..start + HEADER].copy_from_slice(&(length as u16).to_ne_bytes());
    out.extend((length % 2 == 1).then_some(0));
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

    /// Appends the items.
    #[inline]
    pub fn read(self, out: &mut Vec<Item>) {
        let mut item = self.first;
        out.reserve(self.differences.len() + 1);
        out.push(item);
        read_numbers(self.differences, |difference| {
            item = item.wrapping_add(difference);
            out.push(item);
        });
    }
}
