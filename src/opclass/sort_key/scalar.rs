//! Single values other than text, whose bytes are always exact.

use brisk_keys::{Bytes, Element, encode};

use crate::opclass::elements;
use crate::pg::data::value::Value;

pub fn write(element: Element, value: Value, limit: usize, key: &mut Bytes) {
    match (element, element.width()) {
        (_, Some(width)) => {
            let start = key.len();
            elements::write(element, value, key);
            key.truncate(start + width);
        }
        (Element::Numeric, _) => value.with_varlena(|stored| write_numeric(stored, limit, key)),
        (Element::Bytes, _) => value.with_varlena(|bytes| write_groups(bytes, limit, key)),
        (Element::Bits, _) => {
            value.with_bits(|packed, length| write_bits(packed, length, limit, key))
        }
        _ => {
            let mut bytes = Bytes::new();
            elements::write(element, value, &mut bytes);
            write_groups(element.ordered(&bytes), limit, key);
        }
    }
}

/// A byte holds seven bits, and the group that reaches the limit is the last.
fn write_bits(packed: &[u8], length: usize, limit: usize, key: &mut Bytes) {
    let mut bytes = Bytes::new();
    encode::bits(&mut bytes, packed, length.min(limit.saturating_add(16).saturating_mul(7)));
    write_groups(&bytes, limit, key);
}

/// Any bytes, fifteen at a time. Each group is padded with zeros, and ends with how many it has.
fn write_groups(bytes: &[u8], limit: usize, key: &mut Bytes) {
    const GROUP: usize = 15;
    let (whole, rest) = bytes.as_chunks::<GROUP>();
    for bytes in whole.iter().map(|group| &group[..]).chain([rest]) {
        let mut group = [0; GROUP + 1];
        brisk_keys::copy(&mut group[..bytes.len()], bytes);
        group[GROUP] = bytes.len() as u8;
        key.extend_from_slice(&group);
        if key.len() >= limit {
            return;
        }
    }
}

/// Reads a numeric as a table stores it, which pg_upgrade keeps from ever changing. Its first two
/// bits tell a special value, a short header and a long one apart. Digits are in base 10,000, with no
/// zero at either end.
fn write_numeric(stored: &[u8], limit: usize, key: &mut Bytes) {
    const CLASSES: [u8; 6] = [1, 2, 3, 4, 5, 6];
    let [minus_infinity, negative, zero, positive, infinity, nan] = CLASSES;
    let mut words = stored.as_chunks().0.iter().map(|&pair| u16::from_ne_bytes(pair));
    let header = words.next().expect("a numeric has a header");
    let (is_negative, weight) = match header >> 12 {
        0b1111 => return key.push(minus_infinity),
        0b1101 => return key.push(infinity),
        0b1100 | 0b1110 => return key.push(nan),
        0b1000..=0b1011 => (header & 0x2000 != 0, (header << 9) as i16 >> 9),
        _ => (header & 0x4000 != 0, words.next().expect("a long header has a weight") as i16),
    };
    if words.len() == 0 {
        return key.push(zero);
    }
    key.push(if is_negative { negative } else { positive });
    let flip = if is_negative { u16::MAX } else { 0 };
    key.extend_from_slice(&(weight as u16 ^ 0x8000 ^ flip).to_be_bytes());
    // A digit's first byte is above the zero that ends them.
    words
        .take(limit)
        .for_each(|digit| key.extend_from_slice(&((digit + 256) ^ flip).to_be_bytes()));
    key.push(flip as u8);
}
