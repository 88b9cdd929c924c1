//! Datums, and how they are passed.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use super::memory::{Aligned, Arena, Memory};
use crate::pg::Oid;
use crate::pg::ffi::sys;

/// A datum that is not NULL.
///
/// It knows how it is passed, so to read a word as a reference, or past a reference's end, is an error
/// and no crash. It does not know its type. As everywhere in the server, the catalog does: a value goes
/// only to the functions that its column or its operator class declares.
#[derive(Clone, Copy)]
pub enum Value<'a> {
    /// In the low bytes.
    Word(u64),
    Reference(Reference<'a>),
}

/// The bytes of a value that is passed by reference, which last for `'a`.
#[derive(Clone, Copy)]
pub struct Reference<'a> {
    address: NonNull<u8>,
    /// As the catalog has it: -1 for a varlena, and -2 for a C string.
    length: isize,
    bytes: PhantomData<&'a [u8]>,
}

/// How a type's values are passed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Storage {
    Word,
    Fixed(usize),
    Varlena,
    CString,
}

const VARLENA_HEADER: usize = 4;
/// The two low bits of a varlena's first byte, if it has a long header.
pub(in crate::pg) const UNCOMPRESSED: u8 = 0;
pub(in crate::pg) const COMPRESSED: u8 = 2;
/// The first byte of a pointer to a value that is stored elsewhere.
pub(in crate::pg) const EXTERNAL: u8 = 1;

/// The second byte of one to a value in a TOAST table, and the length of that.
const ON_DISK: u8 = sys::vartag_external::VARTAG_ONDISK as u8;
pub(in crate::pg) const EXTERNAL_BYTES: usize = 2 + size_of::<sys::varatt_external>();

pub(in crate::pg) fn varlena_header(payload: usize) -> [u8; VARLENA_HEADER] {
    (((VARLENA_HEADER + payload) as u32) << 2).to_ne_bytes()
}

impl Storage {
    pub const INTERVAL: Self = Self::Fixed(size_of::<sys::Interval>());
    /// Without the padding at the struct's end.
    pub const TIME_TZ: Self = Self::Fixed(std::mem::offset_of!(sys::TimeTzADT, zone) + 4);

    #[inline]
    pub(in crate::pg) fn new(length: i16, by_value: bool) -> Self {
        match length {
            _ if by_value => Self::Word,
            0.. => Self::Fixed(length as usize),
            -1 => Self::Varlena,
            _ => Self::CString,
        }
    }

    /// `None` for a type such as `anyelement`, which stands for types of any kind.
    #[inline]
    pub(in crate::pg) fn of_type(oid: Oid) -> Option<Self> {
        Some(match oid {
            // A call for each row would notice a lookup.
            sys::BOOLOID
            | sys::INT2OID
            | sys::INT4OID
            | sys::INT8OID
            | sys::FLOAT4OID
            | sys::FLOAT8OID
            | sys::DATEOID
            | sys::TIMESTAMPOID
            | sys::TIMESTAMPTZOID
            | sys::ANYENUMOID => Self::Word,
            sys::TEXTOID | sys::NUMERICOID | sys::ANYRANGEOID | sys::ANYMULTIRANGEOID => {
                Self::Varlena
            }
            sys::UUIDOID => Self::Fixed(16),
            sys::InvalidOid
            | sys::ANYOID
            | sys::ANYELEMENTOID
            | sys::ANYNONARRAYOID
            | sys::ANYCOMPATIBLEOID
            | sys::ANYCOMPATIBLENONARRAYOID => return None,
            _ => {
                let (mut length, mut by_value) = (0, false);
                // SAFETY: the lookup raises an error for a type that does not exist.
                unsafe { sys::get_typlenbyval(oid, &mut length, &mut by_value) };
                Self::new(length, by_value)
            }
        })
    }

    /// Calls `read` with the value whose [`Value::with_image`] this is, and leaves nothing allocated.
    pub(in crate::pg) fn lend<T>(self, image: &[u8], read: impl FnOnce(Value) -> T) -> T {
        let copy = match self {
            Self::Word => return read(Value::Word(bytemuck::pod_read_unaligned(image))),
            Self::Varlena => Aligned::new(&[&varlena_header(image.len()), image]),
            _ => Aligned::new(&[image]),
        };
        read(Value::stored_in(copy.bytes(), self))
    }
}

impl<'a> Value<'a> {
    /// # Safety
    /// The datum is passed in this way, and what it points to lasts for `'a`.
    #[inline(always)]
    pub(in crate::pg) unsafe fn from_datum(datum: sys::Datum, storage: Storage) -> Self {
        let length = match storage {
            Storage::Word => return Self::Word(datum.value() as u64),
            Storage::Fixed(length) => length as isize,
            Storage::Varlena => -1,
            Storage::CString => -2,
        };
        let address = NonNull::new(datum.cast_mut_ptr()).unwrap_or_else(|| refuse("a reference"));
        Self::Reference(Reference { address, length, bytes: PhantomData })
    }

    #[inline(always)]
    pub(in crate::pg) fn datum(self) -> sys::Datum {
        match self {
            Self::Word(word) => word.into(),
            Self::Reference(reference) => reference.address.as_ptr().into(),
        }
    }

    /// The datum for a function or a column whose type is passed in this way.
    #[inline(always)]
    pub(in crate::pg) fn datum_as(self, storage: Storage) -> sys::Datum {
        match storage {
            Storage::Word => self.word().into(),
            Storage::Fixed(length) => self.fixed(length).as_ptr().into(),
            Storage::Varlena => self.address(-1).into(),
            Storage::CString => self.c_string().as_ptr().into(),
        }
    }

    /// A struct of the server's, as a result for it.
    pub(in crate::pg) fn from_struct<T>(memory: Memory<'a>, value: T) -> Self {
        // SAFETY: the allocation has the struct's size, and started as zeros.
        unsafe { Self::from_datum(memory.place(value).into(), Storage::Fixed(size_of::<T>())) }
    }

    /// The value that is passed by reference, and whose [`Self::in_row`] bytes these start with.
    #[inline(always)]
    pub fn stored_in(bytes: &'a [u8], storage: Storage) -> Self {
        let length = match (storage, bytes) {
            (Storage::Fixed(length), _) => Some(length),
            (Storage::Varlena, &[EXTERNAL, ON_DISK, ..]) => Some(EXTERNAL_BYTES),
            (Storage::Varlena, &[first, ..]) if first & 1 == 1 => {
                Some(usize::from(first >> 1)).filter(|_| first != EXTERNAL)
            }
            (Storage::Varlena, _) => (bytes.first_chunk())
                .map(|&header| u32::from_ne_bytes(header) as usize >> 2)
                .filter(|&length| length >= VARLENA_HEADER),
            (Storage::CString, _) => bytes.iter().position(|&byte| byte == 0),
            (Storage::Word, _) => None,
        };
        assert!(
            length.is_some_and(|length| length <= bytes.len()),
            "bytes do not hold their value"
        );
        // SAFETY: the whole value lies within the bytes.
        unsafe { Self::from_datum(bytes.as_ptr().into(), storage) }
    }

    #[inline]
    pub fn from_varlena(memory: Memory<'a>, payload: &[u8]) -> Self {
        Self::stored_in(memory.join(&[&varlena_header(payload.len()), payload]), Storage::Varlena)
    }

    /// The reverse of [`Self::with_image`].
    pub fn from_image(memory: Memory<'a>, storage: Storage, image: &[u8]) -> Self {
        match storage {
            Storage::Word => Self::Word(bytemuck::pod_read_unaligned(image)),
            Storage::Varlena => Self::from_varlena(memory, image),
            _ => Self::stored_in(memory.join(&[image]), storage),
        }
    }

    /// A copy that is not toasted.
    pub fn copy_to<'m>(self, memory: Memory<'m>) -> Value<'m> {
        let storage = match self {
            Self::Word(word) => return Value::Word(word),
            Self::Reference(Reference { length, .. }) if length >= 0 => {
                Storage::Fixed(length as usize)
            }
            Self::Reference(Reference { length, .. }) => Storage::new(length as i16, false),
        };
        self.with_image(|image| Value::from_image(memory, storage, image))
    }

    #[inline(always)]
    pub fn word(self) -> u64 {
        let Self::Word(word) = self else { refuse("a word") };
        word
    }

    #[inline(always)]
    fn address(self, wanted: isize) -> *mut u8 {
        match self {
            Self::Reference(Reference { address, length, .. }) if length == wanted => {
                address.as_ptr()
            }
            _ => refuse("a reference of that kind"),
        }
    }

    /// The bytes of a value whose type has this length.
    #[inline(always)]
    pub fn fixed(self, length: usize) -> &'a [u8] {
        // SAFETY: the reference is one to so many bytes.
        unsafe {
            slice::from_raw_parts(self.address(length.min(isize::MAX as usize) as isize), length)
        }
    }

    /// A C string, or a name.
    pub fn c_string(self) -> &'a CStr {
        match self {
            Self::Reference(Reference { length: length @ 0.., .. }) => {
                CStr::from_bytes_until_nul(self.fixed(length as usize)).expect("a name ends")
            }
            // SAFETY: the reference is one to a C string.
            _ => unsafe { CStr::from_ptr(self.address(-2).cast()) },
        }
    }

    /// The payload of a varlena, which is detoasted into `memory` if it has to be.
    #[inline]
    pub fn varlena(self, memory: Memory<'a>) -> &'a [u8] {
        self.plain_varlena().unwrap_or_else(|| self.detoasted(memory))
    }

    #[inline(never)]
    fn detoasted(self, memory: Memory<'a>) -> &'a [u8] {
        // SAFETY: the value is a varlena, and so is its copy, which lies in `memory`.
        let copy = memory.enter(|| unsafe {
            let copy = sys::pg_detoast_datum_packed(self.address(-1).cast());
            Self::from_datum(copy.into(), Storage::Varlena)
        });
        copy.plain_varlena().expect("a detoasted value is plain")
    }

    /// A varlena as the server's structs describe it: detoasted, with a long header, and aligned.
    pub(in crate::pg) fn unpacked(self, memory: Memory<'a>) -> Self {
        // SAFETY: the value is a varlena. The result is the same, or a copy in `memory`.
        memory.enter(|| unsafe {
            let copy = sys::pg_detoast_datum(self.address(-1).cast());
            Self::from_datum(copy.into(), Storage::Varlena)
        })
    }

    /// Lends out the payload of a varlena, and leaves nothing allocated.
    #[inline(always)]
    pub fn with_varlena<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let arena;
        read(match self.plain_varlena() {
            Some(payload) => payload,
            None => {
                arena = Arena::new();
                Value::detoasted(self, arena.memory())
            }
        })
    }

    /// The payload of a varlena that is neither compressed nor stored elsewhere.
    #[inline(always)]
    pub fn plain_varlena(self) -> Option<&'a [u8]> {
        let stored = self.stored_varlena().filter(|stored| stored[0] & 3 != COMPRESSED)?;
        Some(&stored[if stored[0] & 1 == 1 { 1 } else { VARLENA_HEADER }..])
    }

    /// The length of a varlena's payload, found without fetching or unpacking it.
    #[inline]
    pub fn varlena_length(self) -> usize {
        // SAFETY: the value is a varlena.
        let whole = || unsafe { sys::toast_raw_datum_size(self.address(-1).into()) };
        self.plain_varlena().map_or_else(|| whole() - VARLENA_HEADER, <[u8]>::len)
    }

    /// A varlena with its header, unless it is stored elsewhere.
    #[inline(always)]
    pub(in crate::pg) fn stored_varlena(self) -> Option<&'a [u8]> {
        let start = self.address(-1);
        // SAFETY: the value is a varlena, whose header says how long it is.
        unsafe {
            let length = match *start {
                EXTERNAL => return None,
                first if first & 1 == 1 => usize::from(first >> 1),
                _ => start.cast::<u32>().read_unaligned() as usize >> 2,
            };
            Some(slice::from_raw_parts(start, length))
        }
    }

    /// The bytes that a value points to, any header included. `None` for a word, and for a value that
    /// is compressed or stored elsewhere.
    #[inline]
    pub fn stored(self) -> Option<&'a [u8]> {
        let Self::Reference(Reference { length, .. }) = self else { return None };
        match length {
            0.. => Some(self.fixed(length as usize)),
            -1 => self.stored_varlena().filter(|stored| stored[0] & 3 != COMPRESSED),
            _ => Some(self.c_string().to_bytes_with_nul()),
        }
    }

    /// The same as a row has them, so also for a value that is compressed or in a TOAST table.
    #[inline]
    pub fn in_row(self) -> Option<&'a [u8]> {
        let Self::Reference(Reference { length: -1, address, .. }) = self else {
            return self.stored();
        };
        // SAFETY: the value is a varlena. A pointer to one has a second byte, which gives its length.
        self.stored_varlena().or_else(|| unsafe {
            (address.add(1).read() == ON_DISK)
                .then(|| slice::from_raw_parts(address.as_ptr(), EXTERNAL_BYTES))
        })
    }

    /// Lends out its [`Self::stored`] bytes, or those of a copy that is not toasted. `None` for a word.
    #[inline]
    pub fn with_plain<T>(self, read: impl FnOnce(Option<&[u8]>) -> T) -> T {
        match self.stored() {
            None if !matches!(self, Self::Word(_)) => {
                let arena = Arena::new();
                read(Value::unpacked(self, arena.memory()).stored())
            }
            stored => read(stored),
        }
    }

    /// Lends out the bytes that make up the value: a word's eight, or a varlena's payload.
    #[inline(always)]
    pub fn with_image<T>(self, read: impl FnOnce(&[u8]) -> T) -> T {
        let (word, arena);
        read(match self {
            Self::Word(own) => {
                word = own.to_ne_bytes();
                &word
            }
            Self::Reference(Reference { length: -1, .. }) => match self.plain_varlena() {
                Some(payload) => payload,
                None => {
                    arena = Arena::new();
                    Value::detoasted(self, arena.memory())
                }
            },
            _ => self.stored().unwrap_or_default(),
        })
    }
}

#[cold]
#[track_caller]
fn refuse(wanted: &str) -> ! {
    panic!("a value is not {wanted}")
}
