//! The values of particular types.

use std::ffi::{CStr, CString};
use std::{ptr, slice};

use brisk_keys::encode::{Inet, Interval};
use brisk_memory::BigVec;
use bytemuck::pod_read_unaligned as read;

use super::memory::Memory;
use super::value::{Storage, Value, varlena_header};
use crate::pg::Oid;
use crate::pg::ffi::{bare, sys};

pub fn is_integer(oid: Oid) -> bool {
    [sys::INT2OID, sys::INT4OID, sys::INT8OID].contains(&oid)
}

impl<'a> Value<'a> {
    pub fn from_c_string(memory: Memory<'a>, text: &CStr) -> Self {
        Self::from_image(memory, Storage::CString, text.to_bytes_with_nul())
    }

    /// A text, as far as its first kilobyte.
    pub fn start_of_text(self) -> CString {
        self.with_varlena(|text| CString::new(&text[..text.len().min(1024)]))
            .expect("text has no zero byte")
    }

    /// An array of a type whose values are words of eight bytes.
    pub fn from_words(memory: Memory<'a>, element: Oid, words: &[u64]) -> Self {
        let (datums, count) = (words.as_ptr().cast::<sys::Datum>().cast_mut(), words.len() as i32);
        // SAFETY: a datum is a word, and these are only read.
        memory.enter(|| unsafe {
            let array =
                sys::construct_array(datums, count, element, 8, true, sys::TYPALIGN_DOUBLE as _);
            Self::from_datum(array.into(), Storage::Varlena)
        })
    }

    /// A numeric in the binary wire format.
    pub fn numeric_wire(self, memory: Memory<'a>) -> &'a [u8] {
        let number = self.datum_as(Storage::Varlena);
        // SAFETY: the value is a numeric, and the function returns a bytea.
        let wire = memory.enter(|| unsafe {
            let wire =
                sys::DirectFunctionCall1Coll(Some(bare::numeric_send), sys::InvalidOid, number);
            Self::from_datum(wire, Storage::Varlena)
        });
        wire.varlena(memory)
    }

    pub fn from_numeric_wire(memory: Memory<'a>, wire: &[u8]) -> Self {
        let (data, len) = (wire.as_ptr().cast_mut().cast(), wire.len() as i32);
        let mut message = sys::StringInfoData { data, len, maxlen: len, cursor: 0 };
        let (message, element, modifier) =
            ((&raw mut message).into(), sys::InvalidOid.into(), (-1).into());
        // SAFETY: these are a receive function's arguments, and this one only reads the message.
        memory.enter(|| unsafe {
            let number = sys::DirectFunctionCall3Coll(
                Some(bare::numeric_recv),
                sys::InvalidOid,
                message,
                element,
                modifier,
            );
            Self::from_datum(number, Storage::Varlena)
        })
    }

    /// A jsonb.
    pub fn from_json(memory: Memory<'a>, data: impl serde::Serialize) -> Self {
        let mut bytes = BigVec::new();
        serde_json::to_writer(&mut bytes, &data).expect("plain data");
        bytes.push(0);
        let text = CStr::from_bytes_with_nul(&bytes).expect("JSON has no zero byte");
        // SAFETY: the function takes a C string, and returns a jsonb.
        memory.enter(|| unsafe {
            let json = sys::DirectFunctionCall1Coll(
                Some(bare::jsonb_in),
                sys::InvalidOid,
                text.as_ptr().into(),
            );
            Self::from_datum(json, Storage::Varlena)
        })
    }

    pub fn interval(self) -> Interval {
        let interval = self.datum_as(Storage::INTERVAL).cast_mut_ptr::<sys::Interval>();
        // SAFETY: the value has the struct's size, and that is all integers.
        let sys::Interval { time, day, month } = unsafe { interval.read_unaligned() };
        Interval { months: month, days: day, micros: time }
    }

    pub fn from_interval(memory: Memory<'a>, Interval { months, days, micros }: Interval) -> Self {
        Self::from_struct(memory, sys::Interval { time: micros, day: days, month: months })
    }

    pub fn time_tz(self) -> (i64, i32) {
        let (time, zone) = self.stored().expect("a timetz").split_at(size_of::<i64>());
        (read(time), read(zone))
    }

    pub fn from_time_tz(memory: Memory<'a>, (time, zone): (i64, i32)) -> Self {
        Self::stored_in(memory.join(&[&time.to_ne_bytes(), &zone.to_ne_bytes()]), Storage::TIME_TZ)
    }

    /// An inet is stored as its family, the length of its mask, and its address.
    pub fn with_inet<T>(self, work: impl FnOnce(Inet) -> T) -> T {
        self.with_varlena(|stored| {
            let (&[family, bits], address) = stored.split_first_chunk().expect("an inet");
            let length = if u32::from(family) == sys::BRISK_INET4 { 4 } else { 16 };
            work(Inet { address: &address[..length], bits })
        })
    }

    pub fn from_inet(memory: Memory<'a>, Inet { address, bits }: Inet) -> Self {
        assert!(matches!(address.len(), 4 | 16));
        let family = if address.len() == 4 { sys::BRISK_INET4 } else { sys::BRISK_INET6 };
        let parts = [&varlena_header(2 + address.len())[..], &[family as u8, bits], address];
        Self::stored_in(memory.join(&parts), Storage::Varlena)
    }

    /// Lends out the bits of a bit string, and their number.
    pub fn with_bits<T>(self, work: impl FnOnce(&[u8], usize) -> T) -> T {
        self.with_varlena(|stored| {
            let (length, packed) = stored.split_first_chunk().expect("a bit string's length");
            work(packed, u32::from_ne_bytes(*length) as usize)
        })
    }

    pub fn from_bits(memory: Memory<'a>, packed: &[u8], length: usize) -> Self {
        let length = (length as u32).to_ne_bytes();
        let parts = [&varlena_header(length.len() + packed.len())[..], &length, packed];
        Self::stored_in(memory.join(&parts), Storage::Varlena)
    }

    /// The elements of an array, NULLs left out.
    pub fn elements(self, memory: Memory<'a>) -> impl Iterator<Item = Value<'a>> {
        self.all_elements(memory).flatten()
    }

    pub fn all_elements(self, memory: Memory<'a>) -> impl Iterator<Item = Option<Value<'a>>> {
        let array = self.unpacked(memory).datum().cast_mut_ptr::<sys::ArrayType>();
        let (mut length, mut by_value, mut align) = (0, false, 0);
        let (mut values, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the value is an array, and the server allocates `count` of both outputs.
        let (values, nulls) = memory.enter(|| unsafe {
            let element = (*array).elemtype;
            sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut align);
            let (length, outputs) = (length.into(), (&mut values, &mut nulls, &mut count));
            sys::deconstruct_array(
                array, element, length, by_value, align, outputs.0, outputs.1, outputs.2,
            );
            let count = count as usize;
            (slice::from_raw_parts(values, count), slice::from_raw_parts(nulls, count))
        });
        let storage = Storage::new(length, by_value);
        // SAFETY: each datum is one of the element's type, within the array.
        let value = move |datum| unsafe { Self::from_datum(datum, storage) };
        values.iter().zip(nulls).map(move |(&datum, is_null)| (!is_null).then(|| value(datum)))
    }
}
