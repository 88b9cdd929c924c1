//! Single values to elements, and back.

use brisk_keys::{Bytes, Element, encode};
use brisk_memory::BigVec;

use crate::pg::data::memory::{Memory, with_temporary_memory};
use crate::pg::data::value::{Storage, Value};

/// How the values of every element but an opaque one are passed.
pub fn storage(element: Element) -> Storage {
    match element {
        Element::Raw(width) => Storage::Fixed(width.into()),
        Element::TimeTz => Storage::TIME_TZ,
        Element::Interval => Storage::INTERVAL,
        _ if element.width().is_some() => Storage::Word,
        _ => Storage::Varlena,
    }
}

#[inline(always)]
pub fn write(element: Element, value: Value, out: &mut Bytes) {
    use Element::*;
    match element {
        Bool => out.push((value.word() != 0).into()),
        Int16 => encode::signed(out, value.word() as i64, 2),
        Int32 | Date => encode::signed(out, value.word() as i64, 4),
        Int64 | Timestamp => encode::signed(out, value.word() as i64, 8),
        Oid | Enum => encode::unsigned(out, value.word(), 4),
        Raw(_) | Text | Bytes | Opaque => value.with_image(|image| out.extend_from_slice(image)),
        _ => write_composed(element, value, out),
    }
}

fn write_composed(element: Element, value: Value, out: &mut Bytes) {
    match element {
        Element::Float32 => encode::float(out, (value.word() as u32).into(), 4),
        Element::Float64 => encode::float(out, value.word(), 8),
        Element::TimeTz => {
            let (micros, zone) = value.time_tz();
            encode::time_tz(out, micros, zone);
        }
        Element::Interval => encode::interval(out, value.interval()),
        // The wire form takes a kilobyte, which would add up over a list or a multirange.
        Element::Numeric => {
            with_temporary_memory(|memory| encode::numeric(out, value.numeric_wire(memory)))
        }
        Element::PaddedText => value.with_varlena(|text| encode::padded(out, text)),
        Element::Bits => value.with_bits(|packed, length| encode::bits(out, packed, length)),
        Element::Inet => value.with_inet(|inet| encode::inet(out, inet)),
        _ => unreachable!("{element:?} is written as it is"),
    }
}

#[inline]
pub fn read<'a>(element: Element, storage: Storage, bytes: &[u8], memory: Memory<'a>) -> Value<'a> {
    use Element::*;
    match element {
        Int16 | Int32 | Date | Int64 | Timestamp => Value::Word(encode::read_signed(bytes) as u64),
        Bool | Oid | Enum => Value::Word(encode::read_unsigned(bytes) as u64),
        Float32 => Value::Word(encode::read_float(bytes, 4) as i32 as u64),
        Float64 => Value::Word(encode::read_float(bytes, 8)),
        Raw(_) | Text | Bytes | Opaque => Value::from_image(memory, storage, bytes),
        TimeTz => Value::from_time_tz(memory, encode::read_time_tz(bytes)),
        Interval => Value::from_interval(memory, encode::read_interval(bytes)),
        Numeric => Value::from_numeric_wire(memory, &encode::read_numeric(bytes)),
        PaddedText => {
            let (text, blanks) = encode::read_padded(bytes);
            let mut padded = BigVec::filled(b' ', text.len() + blanks);
            padded[..text.len()].copy_from_slice(text);
            Value::from_varlena(memory, &padded)
        }
        Bits => {
            let (packed, length) = encode::read_bits(bytes);
            Value::from_bits(memory, &packed, length)
        }
        Inet => Value::from_inet(memory, encode::read_inet(bytes)),
    }
}
