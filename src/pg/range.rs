//! Range and multirange values.

use super::value::{Storage, Value, varlena_header};
use super::{Oid, sys};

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
    bytemuck::pod_read_unaligned::<u32>(&value.varlena()[..OID_BYTES]).into()
}

/// Reads a range over integers of `WIDTH` bytes without the type cache. Such a range is stored as
/// its type, its finite bounds and its flags, with no padding.
#[inline(always)]
pub fn read_plain<const WIDTH: usize>(range: Value<'_>) -> Option<Bounds<'_>> {
    let (&flags, mut bounds) = range.varlena()[OID_BYTES..].split_last().expect("range flags");
    take_plain::<WIDTH>(flags, &mut bounds)
}

/// Takes the finite bounds of a range with these flags from the start of `bounds`.
#[inline(always)]
fn take_plain<'a, const WIDTH: usize>(flags: u8, bounds: &mut &[u8]) -> Option<Bounds<'a>> {
    let mut read = |side: usize| {
        let value = (flags & INFINITE[side] == 0).then(|| {
            let mut word = [0; 8];
            word[..WIDTH].copy_from_slice(bounds.split_off(..WIDTH).expect("a range bound"));
            Value::from_word(u64::from_le_bytes(word))
        });
        Bound { value, inclusive: flags & INCLUSIVE[side] != 0 }
    };
    (flags & sys::RANGE_EMPTY as u8 == 0).then(|| [read(0), read(1)])
}

/// The reverse of [`read_plain`].
pub fn make_plain<'a>(range_type: Oid, width: usize, bounds: Option<Bounds>) -> Value<'a> {
    let mut flags = if bounds.is_none() { sys::RANGE_EMPTY as u8 } else { 0 };
    let mut images = [&[][..]; 2];
    for (side, bound) in bounds.iter().flatten().enumerate() {
        match &bound.value {
            Some(value) => images[side] = &value.image(Storage::Word)[..width],
            None => flags |= INFINITE[side],
        }
        flags |= if bound.inclusive { INCLUSIVE[side] } else { 0 };
    }
    let header = varlena_header(OID_BYTES + images[0].len() + images[1].len() + 1);
    let range_type = range_type.to_u32().to_ne_bytes();
    Value::from_parts(&[&header, &range_type, images[0], images[1], &[flags]])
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
                sys::FunctionCall2Coll(&raw mut (*self.0).rng_cmp_proc_finfo, collation, a.0, b.0)
            })
        });
        (result.value() as i32).cmp(&0)
    }

    pub fn read_range(self, range: Value<'_>) -> Option<Bounds<'_>> {
        let ([mut lower, mut upper], mut empty) = ([sys::RangeBound::default(); 2], false);
        // SAFETY: the value is a range of this type, and detoasting aligns it.
        unsafe {
            let range = sys::pg_detoast_datum(range.pointer()).cast();
            sys::range_deserialize(self.0, range, &mut lower, &mut upper, &mut empty);
        }
        (!empty).then(|| [lower, upper].map(from_server))
    }

    pub fn read_multirange(self, multirange: Value<'_>) -> impl Iterator<Item = Bounds<'_>> {
        let multirange = self.open_multirange(multirange);
        (0..multirange.len()).map(move |number| multirange.part(number))
    }

    pub fn open_multirange(self, multirange: Value<'_>) -> Multirange<'_> {
        // SAFETY: the value is a multirange over this type, and detoasting aligns it.
        let whole = Value::from_pointer(unsafe { sys::pg_detoast_datum(multirange.pointer()) });
        Multirange { range_type: self, whole }
    }

    /// Takes the bounds as they are: they come from a range that was canonical.
    pub fn make_range<'a>(self, bounds: Option<Bounds>) -> Value<'a> {
        let unbounded = Bound { value: None, inclusive: false };
        let [mut lower, mut upper] =
            bounds.unwrap_or([unbounded; 2]).map(|bound| sys::RangeBound {
                val: bound.value.map_or(sys::Datum::null(), |value| value.0),
                infinite: bound.value.is_none(),
                inclusive: bound.inclusive,
                lower: false,
            });
        lower.lower = true;
        // SAFETY: the bounds are values of the subtype.
        Value::from_pointer(unsafe {
            sys::brisk_make_range(self.0, &mut lower, &mut upper, bounds.is_none())
        })
    }

    pub fn make_multirange<'a, 'b>(
        self,
        multirange_type: Oid,
        parts: impl Iterator<Item = Bounds<'b>>,
    ) -> Value<'a> {
        let mut ranges: Vec<_> = parts.map(|part| self.make_range(Some(part)).pointer()).collect();
        // SAFETY: the array holds this many ranges of this type.
        Value::from_pointer(unsafe {
            sys::make_multirange(multirange_type, self.0, ranges.len() as i32, ranges.as_mut_ptr())
        })
    }
}

/// A multirange that is not toasted.
#[derive(Clone, Copy)]
pub struct Multirange<'a> {
    range_type: RangeType,
    whole: Value<'a>,
}

impl<'a> Multirange<'a> {
    pub fn len(self) -> usize {
        // SAFETY: the value is an aligned multirange.
        unsafe { (*self.whole.pointer::<sys::MultirangeType>()).rangeCount as usize }
    }

    /// All parts of a multirange over integers of `WIDTH` bytes. It is stored as its header, a word
    /// for each part but the first, the parts' flags, and then their finite bounds, aligned.
    #[inline]
    pub fn plain_parts<const WIDTH: usize>(self) -> impl Iterator<Item = Bounds<'a>> {
        let flags = size_of::<sys::MultirangeType>() + 4 * self.len().saturating_sub(1);
        let from = |offset: usize| &self.whole.varlena()[offset - sys::VARHDRSZ..];
        let mut bounds = from((flags + self.len()).next_multiple_of(WIDTH));
        let flags = from(flags)[..self.len()].iter();
        flags.filter_map(move |&flags| take_plain::<WIDTH>(flags, &mut bounds))
    }

    pub fn part(self, number: usize) -> Bounds<'a> {
        assert!(number < self.len());
        let ([mut lower, mut upper], range) = ([sys::RangeBound::default(); 2], self.range_type.0);
        // SAFETY: the multirange is one over this type, and has this part.
        unsafe {
            let whole = self.whole.pointer();
            sys::multirange_get_bounds(range, whole, number as u32, &mut lower, &mut upper);
        }
        [lower, upper].map(from_server)
    }
}

fn from_server<'a>(bound: sys::RangeBound) -> Bound<'a> {
    Bound { value: (!bound.infinite).then(|| Value::new(bound.val)), inclusive: bound.inclusive }
}
