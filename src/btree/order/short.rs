//! The keys of a few integers, times, uuids and enums, put together in registers.
//!
//! They are the very keys that [`Column::write`] gives. Bytes that are stored one column at a time and
//! then read as words would stall the processor, for longer than all else that a sort does to a row.

use brisk_sort::{Record, ShortKey};

use super::column::Column;
use crate::opclass::Plainness;
use crate::pg::data::tid::TID_BYTES;
use crate::pg::data::tuple::{HEADER, Tuple};

/// Up to eight bytes of a column, in a tuple without NULLs.
struct Part {
    /// Where they end in the tuple.
    end: usize,
    bytes: usize,
    kind: Kind,
    /// The bits to invert, for the sign and for descending order.
    flip: u64,
    /// The first byte for which the key is longer, if this part starts its column.
    extreme: Option<u8>,
}

enum Kind {
    Integer,
    Bytes,
    /// With its column's number.
    Label(usize),
}

pub struct ShortKeys(Vec<Part>);

impl ShortKeys {
    pub fn new(columns: &[Column]) -> Option<Self> {
        let (mut parts, mut at) = (Vec::new(), HEADER);
        for (number, column) in columns.iter().enumerate() {
            let (place, plainness) =
                (column.layout.place(at)?, column.bytes.as_ref()?.plainness()?);
            at = place.end;
            for start in place.clone().step_by(8) {
                let bytes = 8.min(place.end - start);
                let (kind, sign) = match plainness {
                    Plainness::Signed => (Kind::Integer, 1 << 63),
                    Plainness::Bytes => (Kind::Bytes, 0),
                    Plainness::Label => (Kind::Label(number), 0),
                };
                let flip = if column.is_descending { !sign } else { sign };
                let extreme = (start == place.start).then_some(column.extreme());
                parts.push(Part { end: start + bytes, bytes, kind, flip, extreme });
            }
        }
        // A label mostly takes one byte.
        let least = |part: &Part| if let Kind::Label(_) = part.kind { 1 } else { part.bytes };
        (parts.iter().map(least).sum::<usize>() + TID_BYTES <= size_of::<ShortKey>())
            .then_some(Self(parts))
    }

    #[inline(always)]
    pub fn of(&self, tuple: Record, columns: &[Column]) -> Option<ShortKey> {
        let tuple = Some(Tuple(tuple.bytes())).filter(|tuple| !tuple.has_nulls())?;
        // The key so far is the low `length` bytes of these three.
        let (mut high, mut middle, mut low, mut length) = (0_u64, 0_u64, 0_u64, 0);
        let mut append = |word: u64, bytes: usize| {
            let shift =
                |upper: u64, lower: u64| upper << 1 << (8 * bytes - 1) | lower >> (64 - 8 * bytes);
            (high, middle, low) = (shift(high, middle), shift(middle, low), shift(low, word));
            length += bytes;
        };
        for &Part { end, bytes, ref kind, flip, extreme } in &self.0 {
            // The part is the high bytes of this word.
            let stored =
                u64::from_le_bytes(*tuple.0[..end].last_chunk().expect("it follows a header"));
            let (word, bytes) = match *kind {
                Kind::Integer => (stored, bytes),
                Kind::Bytes => (stored.swap_bytes() << (64 - 8 * bytes), bytes),
                Kind::Label(column) => {
                    columns[column].bytes.as_ref()?.rank((stored >> 32) as u32)?
                }
            };
            if extreme == Some(((word ^ flip) >> 56) as u8) {
                return None;
            }
            append(word ^ flip, bytes);
        }
        append(tuple.tid().0 << 16, TID_BYTES);
        let spare = 8 * size_of::<ShortKey>().checked_sub(length)?;
        let [first, second, third] = match spare / 64 {
            0 => [high, middle, low],
            1 => [middle, low, 0],
            _ => [low, 0, 0],
        };
        let shift =
            |upper: u64, lower: u64| upper << (spare % 64) | lower >> 1 >> (63 - spare % 64);
        Some([shift(first, second), shift(second, third), shift(third, 0)])
    }
}
