//! The lists of an inverted index: for each key, the rows that have it.

#![forbid(unsafe_code)]

pub mod segment;
mod table;
mod union;

pub use table::{OutOfMemory, Postings};
pub use union::Union;

/// A row, as GIN numbers it: the block, then eleven bits of offset.
pub type Item = u64;
pub const OFFSET_BITS: u32 = 11;

/// Appends a little-endian base-128 number.
#[inline(always)]
fn write_number(mut number: u64, mut push: impl FnMut(u8)) {
    while number >= 0x80 {
        push(number as u8 | 0x80);
        number >>= 7;
    }
    push(number as u8);
}

#[inline(always)]
fn read_numbers(bytes: &[u8], mut visit: impl FnMut(u64)) {
    let (mut number, mut shift) = (0, 0);
    for &byte in bytes {
        number |= u64::from(byte & 0x7F).wrapping_shl(shift);
        shift += 7;
        if byte < 0x80 {
            visit(number);
            (number, shift) = (0, 0);
        }
    }
}

#[cfg(test)]
mod tests;
