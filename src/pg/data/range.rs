//! Range and multirange values.

use super::memory::Memory;
use super::value::{Storage, Value, varlena_header};
use crate::pg::Oid;
use crate::pg::ffi::sys;

#[derive(Clone, Copy)]
pub struct Bound<'a> {
    /// `None` if the range is unbounded on this side.
    pub value: Option<Value<'a>>,
    pub inclusive: bool,
}

/// The lower and upper bound of a range that is not empty.
pub type Bounds<'a> = [Bound<'a>; 2];

const INCLUSIVE: [u8; 2] = [sys::RANGE_LB_INC as u8, sys::RANGE_UB_INC as u8];
const INFINITE: [u8; 2] = [sys::RANGE_LB_INF as u8, sys::RANGE_UB_INF as u8];
const OID_BYTES: usize = size_of::<Oid>();

/// The type of a range or multirange value.
pub fn type_of(value: Value) -> Oid {
    value.with_varlena(|stored| bytemuck::pod_read_unaligned::<u32>(&stored[..OID_BYTES]).into())
}

/// Reads a range over integers of `WIDTH` bytes without the type cache. Such a range is stored as
/// its type, its finite bounds and its flags, with no padding.
#[inline(always)]
pub fn read_plain<const WIDTH: usize>(range: Value) -> Option<Bounds<'static>> {
    range.with_varlena(|stored| read_plain_key::<WIDTH>(stored).0)
}

/// The same for the payload of a key of core's GiST class, and whether empty ranges lie under that key.
#[inline(always)]
pub fn read_plain_key<const WIDTH: usize>(payload: &[u8]) -> (Option<Bounds<'static>>, bool) {
    let (&flags, mut bounds) = payload[OID_BYTES..].split_last().expect("range flags");
    let has_empty = u32::from(flags) & (sys::RANGE_EMPTY | sys::RANGE_CONTAIN_EMPTY) != 0;
    (take_plain::<WIDTH>(flags, &mut bounds), has_empty)
}

/// Takes the finite bounds of a range with these flags from the start of `bounds`.
#[inline(always)]
fn take_plain<const WIDTH: usize>(flags: u8, bounds: &mut &[u8]) -> Option<Bounds<'static>> {
    let mut read = |side: usize| {
        let value = (flags & INFINITE[side] == 0).then(|| {
            let mut word = [0; 8];
            word[..WIDTH].copy_from_slice(bounds.split_off(..WIDTH).expect("a range bound"));
            Value::Word(u64::from_le_bytes(word))
        });
        Bound { value, inclusive: flags & INCLUSIVE[side] != 0 }
    };
    (flags & sys::RANGE_EMPTY as u8 == 0).then(|| [read(0), read(1)])
}

/// The reverse of [`read_plain`].
pub fn make_plain<'a>(
    memory: Memory<'a>,
    range_type: Oid,
    width: usize,
    bounds: Option<Bounds>,
) -> Value<'a> {
    let mut flags = if bounds.is_none() { sys::RANGE_EMPTY as u8 } else { 0 };
    let mut words = [None; 2];
    for (side, bound) in bounds.iter().flatten().enumerate() {
        words[side] = bound.value.map(|value| value.word().to_le_bytes());
        flags |= if bound.value.is_none() { INFINITE[side] } else { 0 };
        flags |= if bound.inclusive { INCLUSIVE[side] } else { 0 };
    }
    let images = words.each_ref().map(|word| word.as_ref().map_or(&[][..], |word| &word[..width]));
    let header = varlena_header(OID_BYTES + images[0].len() + images[1].len() + 1);
    let range_type = range_type.to_u32().to_ne_bytes();
    let stored = memory.join(&[&header, &range_type, images[0], images[1], &[flags]]);
    Value::stored_in(stored, Storage::Varlena)
}

/// A range type's entry in the type cache, which is never freed.
#[derive(Clone, Copy)]
pub struct RangeType(*mut sys::TypeCacheEntry);

impl RangeType {
    pub fn of_range(range_type: Oid) -> Self {
        // SAFETY: the lookup raises an error for a type that does not exist.
        Self::checked(unsafe {
            sys::lookup_type_cache(range_type, sys::TYPECACHE_RANGE_INFO as i32)
        })
    }

    pub fn of_multirange(multirange_type: Oid) -> Self {
        let flags = sys::TYPECACHE_MULTIRANGE_INFO as i32;
        // SAFETY: as above.
        Self::checked(unsafe { (*sys::lookup_type_cache(multirange_type, flags)).rngtype })
    }

    fn checked(entry: *mut sys::TypeCacheEntry) -> Self {
        // SAFETY: the pointer is null, or leads into the type cache.
        assert!(unsafe { entry.as_ref() }.is_some_and(|e| !e.rngelemtype.is_null()), "not a range");
        Self(entry)
    }

    fn read<T>(self, field: impl FnOnce(&sys::TypeCacheEntry) -> T) -> T {
        // SAFETY: the entry is never freed, and the server does not run while it is borrowed.
        field(unsafe { &*self.0 })
    }

    pub fn oid(self) -> Oid {
        self.read(|entry| entry.type_id)
    }

    /// The function that orders the bounds.
    pub fn comparator(self) -> Oid {
        self.read(|entry| entry.rng_cmp_proc_finfo.fn_oid)
    }

    pub fn collation(self) -> Oid {
        self.read(|entry| entry.rng_collation)
    }

    /// The type of the bounds, domains resolved.
    pub fn bound_type(self) -> Oid {
        // SAFETY: `checked` saw the subtype's entry, which is never freed either.
        unsafe { sys::getBaseType((*(*self.0).rngelemtype).type_id) }
    }

    pub fn is_discrete(self) -> bool {
        self.read(|entry| entry.rng_canonical_finfo.fn_oid != sys::InvalidOid)
    }

    pub fn bound_storage(self) -> Storage {
        // SAFETY: `checked` saw the subtype's entry, which is never freed either.
        let subtype = unsafe { &*(*self.0).rngelemtype };
        Storage::new(subtype.typlen, subtype.typbyval)
    }

    /// Orders two bound values, given as their images.
    pub fn compare(self, a: &[u8], b: &[u8]) -> std::cmp::Ordering {
        let (storage, collation) = (self.bound_storage(), self.collation());
        let result = storage.lend(a, |a| {
            // SAFETY: the images came from values of the subtype, which the function takes.
            storage.lend(b, |b| unsafe {
                sys::FunctionCall2Coll(
                    &raw mut (*self.0).rng_cmp_proc_finfo,
                    collation,
                    a.datum(),
                    b.datum(),
                )
            })
        });
        (result.value() as i32).cmp(&0)
    }

    pub fn read_range<'a>(self, range: Value<'a>, memory: Memory<'a>) -> Option<Bounds<'a>> {
        let ([mut lower, mut upper], mut empty) = ([sys::RangeBound::default(); 2], false);
        let range = range.unpacked(memory).datum().cast_mut_ptr();
        // SAFETY: the value is a range of this type, within which its bounds lie.
        unsafe {
            sys::range_deserialize(self.0, range, &mut lower, &mut upper, &mut empty);
            (!empty).then(|| [lower, upper].map(|bound| self.bound(bound)))
        }
    }

    /// # Safety
    /// The bound is one of this type, and lasts for `'a`.
    unsafe fn bound<'a>(self, bound: sys::RangeBound) -> Bound<'a> {
        // SAFETY: as the caller promises.
        let value = || unsafe { Value::from_datum(bound.val, self.bound_storage()) };
        Bound { value: (!bound.infinite).then(value), inclusive: bound.inclusive }
    }

    pub fn open_multirange<'a>(self, multirange: Value<'a>, memory: Memory<'a>) -> Multirange<'a> {
        let stored = multirange.unpacked(memory).stored().expect("it is detoasted");
        assert!(stored.len() >= size_of::<sys::MultirangeType>());
        Multirange { range_type: self, stored }
    }

    /// Takes the bounds as they are: they come from a range that was canonical.
    pub fn make_range<'a>(self, memory: Memory<'a>, bounds: Option<Bounds>) -> Value<'a> {
        let (unbounded, storage) = (Bound { value: None, inclusive: false }, self.bound_storage());
        let [mut lower, mut upper] =
            bounds.unwrap_or([unbounded; 2]).map(|bound| sys::RangeBound {
                val: bound.value.map_or(sys::Datum::null(), |value| value.datum_as(storage)),
                infinite: bound.value.is_none(),
                inclusive: bound.inclusive,
                lower: false,
            });
        lower.lower = true;
        // SAFETY: the bounds are values of the subtype, and the result is a new range.
        memory.enter(|| unsafe {
            let range = sys::range_serialize(
                self.0,
                &mut lower,
                &mut upper,
                bounds.is_none(),
                #[cfg(not(feature = "pg15"))]
                std::ptr::null_mut(),
            );
            Value::from_datum(range.into(), Storage::Varlena)
        })
    }

    pub fn make_multirange<'a, 'b>(
        self,
        memory: Memory<'a>,
        multirange_type: Oid,
        parts: impl Iterator<Item = Bounds<'b>>,
    ) -> Value<'a> {
        let range = |part| self.make_range(memory, Some(part)).datum().cast_mut_ptr();
        let mut ranges: Vec<_> = parts.map(range).collect();
        // SAFETY: the array holds this many ranges of this type, and the result is a new multirange.
        memory.enter(|| unsafe {
            let whole = sys::make_multirange(
                multirange_type,
                self.0,
                ranges.len() as i32,
                ranges.as_mut_ptr(),
            );
            Value::from_datum(whole.into(), Storage::Varlena)
        })
    }
}

/// A multirange that is not toasted.
#[derive(Clone, Copy)]
pub struct Multirange<'a> {
    range_type: RangeType,
    /// Aligned, and with its header.
    stored: &'a [u8],
}

impl<'a> Multirange<'a> {
    pub fn len(self) -> usize {
        // SAFETY: the bytes are aligned, and start with this struct.
        unsafe { (*self.stored.as_ptr().cast::<sys::MultirangeType>()).rangeCount as usize }
    }

    /// All parts of a multirange over integers of `WIDTH` bytes. It is stored as its header, a word
    /// for each part but the first, the parts' flags, and then their finite bounds, aligned.
    #[inline]
    pub fn plain_parts<const WIDTH: usize>(self) -> impl Iterator<Item = Bounds<'static>> {
        let flags = size_of::<sys::MultirangeType>() + 4 * self.len().saturating_sub(1);
        let mut bounds = &self.stored[(flags + self.len()).next_multiple_of(WIDTH)..];
        let flags = self.stored[flags..][..self.len()].iter();
        flags.filter_map(move |&flags| take_plain::<WIDTH>(flags, &mut bounds))
    }

    pub fn parts(self) -> impl Iterator<Item = Bounds<'a>> {
        (0..self.len()).map(move |number| self.part(number))
    }

    pub fn part(self, number: usize) -> Bounds<'a> {
        assert!(number < self.len());
        let ([mut lower, mut upper], range) = ([sys::RangeBound::default(); 2], self.range_type);
        // SAFETY: the multirange is one over this type, and has this part.
        unsafe {
            let whole = self.stored.as_ptr().cast();
            sys::multirange_get_bounds(range.0, whole, number as u32, &mut lower, &mut upper);
            [lower, upper].map(|bound| range.bound(bound))
        }
    }
}
