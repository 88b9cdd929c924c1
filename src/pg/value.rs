//! Datums.

use std::marker::PhantomData;
use std::{ptr, slice};

use brisk_keys::encode::{Inet, Interval};

use brisk_memory::BigVec;

use super::memory::{Aligned, in_temporary_context};
use super::{Oid, sys};

/// A datum that is not NULL.
///
/// A datum does not know its type. As everywhere in the server, the catalog does: a value is only
/// ever read as the type that its operator class or function declares. New and detoasted values
/// live in the current memory context.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Value<'a>(pub(super) sys::Datum, PhantomData<&'a [u8]>);

/// How a type's values are passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Word,
    Fixed(usize),
    Varlena,
}

const VARLENA_HEADER: usize = 4;
/// The two low bits of a varlena's first byte, if it has a long header.
pub(super) const UNCOMPRESSED: u8 = 0;
pub(super) const COMPRESSED: u8 = 2;
/// The first byte of a pointer to a value that is stored elsewhere.
pub(super) const EXTERNAL: u8 = 1;

pub(super) fn varlena_header(payload: usize) -> [u8; VARLENA_HEADER] {
    (((VARLENA_HEADER + payload) as u32) << 2).to_ne_bytes()
}

impl Storage {
    pub const INTERVAL: Self = Self::Fixed(size_of::<sys::Interval>());
    /// Without the padding at the struct's end.
    pub const TIME_TZ: Self = Self::Fixed(std::mem::offset_of!(sys::TimeTzADT, zone) + 4);

    pub(super) fn new(length: i16, by_value: bool) -> Self {
        match usize::try_from(length) {
            _ if by_value => Self::Word,
            Ok(length) => Self::Fixed(length),
            Err(_) => Self::Varlena,
        }
    }

    /// Calls `read` with the value whose [`Value::image`] this is, and leaves nothing allocated.
    pub(super) fn lend<T>(self, image: &[u8], read: impl FnOnce(Value) -> T) -> T {
        let mut copy = match self {
            Self::Word => return read(Value::from_image(self, image)),
            Self::Fixed(_) => Aligned::new(&[image]),
            Self::Varlena => Aligned::new(&[&varlena_header(image.len()), image]),
        };
        read(Value::from_pointer(copy.as_ptr::<u8>()))
    }
}

impl<'a> Value<'a> {
    #[inline]
    pub(super) fn new(datum: sys::Datum) -> Self {
        Self(datum, PhantomData)
    }

    #[inline]
    pub(super) fn from_pointer<T>(pointer: *mut T) -> Self {
        Self::new(pointer.into())
    }

    #[inline]
    pub(super) fn pointer<T>(self) -> *mut T {
        self.0.cast_mut_ptr()
    }

    #[inline]
    pub fn from_word(word: u64) -> Self {
        Self::new(word.into())
    }

    /// A value that is passed by value, in the low bytes.
    #[inline]
    pub fn word(self) -> u64 {
        self.0.value() as u64
    }

    #[inline]
    pub fn from_parts(parts: &[&[u8]]) -> Self {
        // SAFETY: the allocation is as long as the parts together.
        unsafe {
            let start = sys::palloc(parts.iter().map(|part| part.len()).sum()).cast::<u8>();
            parts.iter().fold(start, |to, part| {
                ptr::copy_nonoverlapping(part.as_ptr(), to, part.len());
                to.add(part.len())
            });
            Self::from_pointer(start)
        }
    }

    #[inline]
    pub fn fixed(self, length: usize) -> &'a [u8] {
        // SAFETY: the value's type has this length.
        unsafe { slice::from_raw_parts(self.pointer(), length) }
    }

    #[inline]
    pub fn from_varlena(payload: &[u8]) -> Self {
        Self::from_parts(&[&varlena_header(payload.len()), payload])
    }

    /// The payload of a varlena, detoasted.
    #[inline]
    pub fn varlena(self) -> &'a [u8] {
        self.plain_varlena().unwrap_or_else(|| self.detoasted())
    }

    /// Lends out the payload of a varlena, and leaves nothing allocated.
    #[inline(always)]
    pub fn with_varlena<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let copy;
        read(match self.plain_varlena() {
            Some(payload) => payload,
            None => {
                copy = self.detoasted_copy();
                &copy
            }
        })
    }

    #[inline(never)]
    fn detoasted_copy(self) -> BigVec<u8> {
        in_temporary_context(|| BigVec::from(self.detoasted()))
    }

    /// A C string, or a name.
    pub fn c_string(self) -> &'a std::ffi::CStr {
        // SAFETY: the value ends with a zero byte.
        unsafe { std::ffi::CStr::from_ptr(self.pointer()) }
    }

    fn detoasted(self) -> &'a [u8] {
        // SAFETY: the value is a varlena.
        let copy = Self::from_pointer(unsafe { sys::pg_detoast_datum_packed(self.pointer()) });
        copy.plain_varlena().expect("a detoasted value is plain")
    }

    pub fn is_plain_varlena(self) -> bool {
        self.plain_varlena().is_some()
    }

    /// The payload of a varlena that is neither compressed nor stored elsewhere.
    #[inline]
    pub(super) fn plain_varlena(self) -> Option<&'a [u8]> {
        let bytes: *const u8 = self.pointer();
        // SAFETY: the value is a varlena, whose header says how long it is.
        unsafe {
            match (*bytes, *bytes & 3) {
                (EXTERNAL, _) | (_, COMPRESSED) => None,
                (_, UNCOMPRESSED) => {
                    let length = (bytes.cast::<u32>().read_unaligned() >> 2) as usize;
                    Some(slice::from_raw_parts(bytes.add(VARLENA_HEADER), length - VARLENA_HEADER))
                }
                (first, _) => {
                    Some(slice::from_raw_parts(bytes.add(1), usize::from(first >> 1) - 1))
                }
            }
        }
    }

    /// The value that is passed by reference, and whose [`Self::stored`] bytes these start with. It
    /// lasts as long as they do.
    #[inline]
    pub fn at(stored: &[u8]) -> Self {
        Self::from_pointer(stored.as_ptr().cast_mut())
    }

    /// The bytes that a value which is passed by reference points to, any header included. `None`
    /// if it is compressed or stored elsewhere.
    #[inline]
    pub fn stored(self, storage: Storage) -> Option<&'a [u8]> {
        Some(self.fixed(match storage {
            Storage::Word => return None,
            Storage::Fixed(length) => length,
            Storage::Varlena => self.plain_varlena()?.as_ptr_range().end.addr() - self.0.value(),
        }))
    }

    /// The start of a text, for a message.
    pub fn printable_text(self) -> String {
        let text = self.varlena();
        super::relation::printable(
            &std::ffi::CString::new(&text[..text.len().min(1024)]).expect("text has no zero byte"),
        )
    }

    /// A numeric.
    pub fn from_integer(integer: i128) -> Self {
        Self::from_numeric(integer.into())
    }

    /// A numeric, with the scale that the server's division chooses.
    pub fn from_quotient(dividend: i128, divisor: u64) -> Self {
        Self::from_numeric(pgrx::AnyNumeric::from(dividend) / pgrx::AnyNumeric::from(divisor))
    }

    fn from_numeric(number: pgrx::AnyNumeric) -> Self {
        Self::new(pgrx::IntoDatum::into_datum(number).expect("a number is never NULL"))
    }

    /// The bytes that make up the value.
    #[inline]
    pub fn image(&self, storage: Storage) -> &[u8] {
        match storage {
            // SAFETY: a datum is a word with no padding.
            Storage::Word => unsafe { slice::from_raw_parts(ptr::from_ref(self).cast(), 8) },
            Storage::Fixed(length) => self.fixed(length),
            Storage::Varlena => self.varlena(),
        }
    }

    pub fn from_image(storage: Storage, image: &[u8]) -> Self {
        match storage {
            Storage::Word => Self::from_word(bytemuck::pod_read_unaligned(image)),
            Storage::Fixed(_) => Self::from_parts(&[image]),
            Storage::Varlena => Self::from_varlena(image),
        }
    }

    pub(super) fn from_struct<T>(value: T) -> Self {
        // SAFETY: the allocation is large enough, and aligned for any of the server's structs.
        unsafe {
            let pointer = sys::palloc0(size_of::<T>()).cast::<T>();
            pointer.write(value);
            Self::from_pointer(pointer)
        }
    }

    pub fn oid(self) -> Oid {
        (self.word() as u32).into()
    }

    /// A jsonb.
    pub fn from_json(data: impl serde::Serialize) -> Self {
        let json = pgrx::JsonB(serde_json::to_value(data).expect("plain data"));
        Self::new(pgrx::IntoDatum::into_datum(json).expect("JSON is never NULL"))
    }

    pub fn interval(self) -> Interval {
        // SAFETY: the value is an interval.
        let sys::Interval { time, day, month } = unsafe { *self.pointer() };
        Interval { months: month, days: day, micros: time }
    }

    pub fn from_interval(Interval { months, days, micros }: Interval) -> Self {
        Self::from_struct(sys::Interval { time: micros, day: days, month: months })
    }

    pub fn time_tz(self) -> (i64, i32) {
        let pointer: *const sys::TimeTzADT = self.pointer();
        // SAFETY: the value is a timetz. Its padding is not stored, and not read.
        unsafe { ((*pointer).time, (*pointer).zone) }
    }

    pub fn from_time_tz((time, zone): (i64, i32)) -> Self {
        Self::from_struct(sys::TimeTzADT { time, zone })
    }

    pub fn inet(self) -> Inet<'a> {
        let (mut length, mut bits) = (0, 0);
        // SAFETY: the value is an inet, and the shim says how long its address is.
        unsafe {
            let address = sys::brisk_read_inet(self.0, &mut length, &mut bits);
            Inet { address: slice::from_raw_parts(address, length), bits }
        }
    }

    pub fn from_inet(Inet { address, bits }: Inet) -> Self {
        assert!(matches!(address.len(), 4 | 16));
        // SAFETY: the address has one of the two lengths that the shim may copy.
        Self::new(unsafe { sys::brisk_make_inet(address.as_ptr(), address.len(), bits) })
    }

    /// The bits of a bit string, and their number.
    pub fn bits(self) -> (&'a [u8], usize) {
        let (length, packed) = self.varlena().split_first_chunk().expect("a bit string's length");
        (packed, u32::from_ne_bytes(*length) as usize)
    }

    pub fn from_bits(packed: &[u8], length: usize) -> Self {
        let length = (length as u32).to_ne_bytes();
        Self::from_parts(&[&varlena_header(length.len() + packed.len()), &length, packed])
    }

    /// A numeric in the binary wire format.
    pub fn numeric_wire(self) -> &'a [u8] {
        // SAFETY: the value is a numeric, and the function returns a bytea.
        let wire =
            unsafe { pgrx::direct_function_call_as_datum(sys::numeric_send, &[Some(self.0)]) };
        Self::new(wire.expect("numeric_send is strict")).varlena()
    }

    pub fn from_numeric_wire(wire: &[u8]) -> Self {
        let (data, len) = (wire.as_ptr().cast_mut().cast(), wire.len() as i32);
        let mut message = sys::StringInfoData { data, len, maxlen: len, cursor: 0 };
        let arguments = [(&raw mut message).into(), sys::InvalidOid.into(), (-1).into()].map(Some);
        // SAFETY: these are a receive function's arguments, and this one only reads the message.
        let value = unsafe { pgrx::direct_function_call_as_datum(sys::numeric_recv, &arguments) };
        Self::new(value.expect("numeric_recv is strict"))
    }

    /// [`Self::elements`] of a copy, which lasts as long as the current memory context.
    pub fn copied_elements<'b>(self) -> Vec<Value<'b>> {
        Value::from_varlena(self.varlena()).elements().collect::<BigVec<_>>().into()
    }

    /// The elements of an array, NULLs left out.
    pub fn elements(self) -> impl Iterator<Item = Value<'a>> {
        self.all_elements().flatten()
    }

    pub fn all_elements(self) -> impl Iterator<Item = Option<Value<'a>>> {
        let (mut length, mut by_value, mut align) = (0, false, 0);
        let (mut values, mut nulls, mut count) = (ptr::null_mut(), ptr::null_mut(), 0);
        // SAFETY: the value is an array, and the server allocates `count` of both outputs.
        let (values, nulls) = unsafe {
            let array = sys::pg_detoast_datum(self.pointer()).cast::<sys::ArrayType>();
            let element: Oid = (*array).elemtype;
            sys::get_typlenbyvalalign(element, &mut length, &mut by_value, &mut align);
            let (length, outputs) = (length.into(), (&mut values, &mut nulls, &mut count));
            sys::deconstruct_array(
                array, element, length, by_value, align, outputs.0, outputs.1, outputs.2,
            );
            let count = count as usize;
            (slice::from_raw_parts(values, count), slice::from_raw_parts(nulls, count))
        };
        values.iter().zip(nulls).map(|(&datum, is_null)| (!is_null).then(|| Self::new(datum)))
    }
}

/// The columns of one index entry, before any opclass has seen them.
#[derive(Clone, Copy)]
pub struct Row<'a> {
    pub(super) values: &'a [sys::Datum],
    pub(super) nulls: &'a [bool],
}

impl<'a> Row<'a> {
    /// # Safety
    /// Both arrays have `count` elements, and they and the values last for `'a`.
    pub(super) unsafe fn new(values: *const sys::Datum, nulls: *const bool, count: usize) -> Self {
        // SAFETY: as the caller promises.
        unsafe {
            Self {
                values: slice::from_raw_parts(values, count),
                nulls: slice::from_raw_parts(nulls, count),
            }
        }
    }

    #[inline]
    pub fn get(self, column: usize) -> Option<Value<'a>> {
        (!self.nulls[column]).then(|| Value::new(self.values[column]))
    }
}
