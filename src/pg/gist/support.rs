//! The arguments that core's GiST passes to an opclass's support functions.

use std::cmp::Ordering;
use std::ffi::c_int;
use std::marker::PhantomData;
use std::{ptr, slice};

use crate::pg::Oid;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{self, Memory};
use crate::pg::data::value::{COMPRESSED, Storage, Value};
use crate::pg::ffi::call::{Argument, Call};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::{PAGE_BYTES, Page};

/// A key of a class that stores varlenas.
#[repr(transparent)]
pub struct Entry(sys::GISTENTRY);

impl<'a> Argument<'a> for &'a Entry {
    #[inline]
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        // SAFETY: as the caller promises.
        unsafe { &*call.datum(number).cast_mut_ptr() }
    }
}

impl Entry {
    #[inline]
    pub fn key<'a>(&'a self, memory: Memory<'a>) -> &'a [u8] {
        // SAFETY: the key is a varlena, which core keeps during the call.
        unsafe { Value::from_datum(self.0.key, Storage::Varlena) }.varlena(memory)
    }

    pub fn index(&self) -> Option<&Index> {
        // SAFETY: core keeps the index open during the call.
        (!self.0.rel.is_null()).then(|| unsafe { Index::in_field(&self.0.rel) })
    }

    #[inline]
    pub fn page(&self) -> Option<Page<'_>> {
        // SAFETY: core keeps the page locked during the call.
        (!self.0.page.is_null()).then(|| unsafe { Page::from_raw(self.0.page) })
    }

    /// For a class that passes its keys by reference.
    pub(in crate::pg) fn is_null(&self) -> bool {
        self.0.key.is_null()
    }

    pub(in crate::pg) fn offset(&self) -> sys::OffsetNumber {
        self.0.offset
    }

    /// The result of a compress or fetch function.
    pub fn replaced<'a>(&self, value: Value<'a>, memory: Memory<'a>) -> Value<'a> {
        Value::from_struct(memory, sys::GISTENTRY { key: value.datum(), leafkey: false, ..self.0 })
    }
}

/// The argument of a compress function, in a class for the type with this OID.
pub struct Uncompressed<'a, const TYPE: u32>(&'a Entry);

pub enum Compressible<'a> {
    /// A row's value.
    Value(Value<'a>),
    /// What the class's union function has made.
    Union(&'a Entry),
}

impl<'a, const TYPE: u32> Argument<'a> for Uncompressed<'a, TYPE> {
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        // SAFETY: as the caller promises.
        Self(unsafe { Argument::take(call, number) })
    }
}

impl<'a, const TYPE: u32> Uncompressed<'a, TYPE> {
    #[inline]
    pub fn open(self) -> Compression<'a> {
        let storage = || Storage::of_type(TYPE.into()).expect("the type says how it is passed");
        // SAFETY: a row's value is one of the class's type, which core keeps during the call.
        let value = || unsafe { Value::from_datum(self.0.0.key, storage()) };
        let input = if self.0.0.leafkey {
            Compressible::Value(value())
        } else {
            Compressible::Union(self.0)
        };
        Compression { input, entry: self.0 }
    }
}

/// The work of a compress function.
pub struct Compression<'a> {
    pub input: Compressible<'a>,
    entry: &'a Entry,
}

impl Compression<'_> {
    pub fn result<'m>(&self, key: &[u8], memory: Memory<'m>) -> Value<'m> {
        self.entry.replaced(Value::from_varlena(memory, key), memory)
    }
}

/// A key that core passes by itself, to a class that stores varlenas.
pub struct BareKey<'a>(pub &'a [u8]);

impl<'a> Argument<'a> for BareKey<'a> {
    #[inline]
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        // SAFETY: as the caller promises.
        Self(
            unsafe { Value::from_datum(call.datum(number), Storage::Varlena) }
                .varlena(call.memory()),
        )
    }
}

/// The operand of a search. Core does not always say what its type is.
#[derive(Clone, Copy)]
pub struct Untyped<'a>(sys::Datum, PhantomData<&'a Call>);

impl<'a> Argument<'a> for Untyped<'a> {
    #[inline]
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        Self(call.datum(number), PhantomData)
    }
}

impl<'a> Untyped<'a> {
    /// # Safety
    /// The operand is passed in this way.
    #[inline]
    pub unsafe fn assume(self, storage: Storage) -> Value<'a> {
        // SAFETY: as the caller promises.
        unsafe { Value::from_datum(self.0, storage) }
    }
}

/// The vector of a union function, whose `FIRST` entry is the one at 0, or of a picksplit function, at 1.
pub struct Entries<'a, const FIRST: usize>(pub &'a [Entry]);

impl<'a, const FIRST: usize> Argument<'a> for Entries<'a, FIRST> {
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        let vector: *const sys::GistEntryVector = call.datum(number).cast_mut_ptr();
        // SAFETY: as the caller promises. The vector has `n` entries.
        unsafe {
            let all: *const Entry = (&raw const (*vector).vector).cast();
            Self(slice::from_raw_parts(all.add(FIRST), (*vector).n as usize - FIRST))
        }
    }
}

/// `TOAST_INDEX_TARGET`, at the most: the server compresses any longer key for a tuple.
const LONGEST_PLAIN_KEY: usize = PAGE_BYTES / 16;

/// The key columns that are stored as byteas, as ours are.
pub fn bytea_columns(index: &Index) -> impl Iterator<Item = &sys::FormData_pg_attribute> {
    // SAFETY: the index is open.
    let form = |column| unsafe { descriptor::column(index.descriptor(), column) };
    (0..index.key_columns()).map(form).filter(|form| form.atttypid == sys::BYTEAOID)
}

/// At most how many bytes `key` takes after its header, in any bytea key column of `index`.
pub fn stored_length(index: &Index, key: &[u8]) -> usize {
    let mut methods = Vec::new();
    for form in bytea_columns(index) {
        if ![sys::TYPSTORAGE_EXTENDED, sys::TYPSTORAGE_MAIN].contains(&(form.attstorage as u8)) {
            return key.len();
        }
        if !methods.contains(&form.attcompression) {
            methods.push(form.attcompression);
        }
    }
    let compressed = |method, memory: Memory| {
        let plain = Value::from_varlena(memory, key).datum();
        // SAFETY: the value is a plain varlena. The result is null, or one with a long header.
        unsafe {
            let result = sys::toast_compress_datum(plain, method);
            result.cast_mut_ptr::<u32>().as_ref().map(|&header| (header >> 2) as usize - 4)
        }
    };
    let length =
        |method| memory::with_temporary_memory(|it| compressed(method, it)).unwrap_or(key.len());
    let lengths = methods.into_iter().filter(|_| key.len() > LONGEST_PLAIN_KEY).map(length);
    lengths.max().unwrap_or(key.len())
}

/// One of the two pages of a split.
pub struct Side<'a, 'm> {
    /// Positions among the [`Entries`].
    pub members: &'m [usize],
    pub union: Value<'a>,
}

/// The place for the result of a picksplit function.
pub struct Split<'a>(&'a Call, *mut sys::GIST_SPLITVEC);

impl<'a> Argument<'a> for Split<'a> {
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        Self(call, call.datum(number).cast_mut_ptr())
    }
}

impl<'a> Split<'a> {
    pub fn set(self, left: Side<'a, '_>, right: Side<'a, '_>) -> Value<'a> {
        // Core may add any of the entries to either list.
        let capacity = left.members.len() + right.members.len() + 1;
        let list = |side: &Side| {
            let mut offsets: Vec<_> = side.members.iter().map(|&at| at as u16 + 1).collect();
            offsets.resize(capacity, 0);
            self.0.memory().join(&[bytemuck::cast_slice(&offsets)]).as_ptr().cast_mut().cast()
        };
        let (left_list, right_list) = (list(&left), list(&right));
        // SAFETY: the argument is the split vector to fill in.
        let split = unsafe { &mut *self.1 };
        (split.spl_left, split.spl_nleft) = (left_list, left.members.len() as i32);
        (split.spl_right, split.spl_nright) = (right_list, right.members.len() as i32);
        (split.spl_ldatum, split.spl_rdatum) = (left.union.datum(), right.union.datum());
        Value::Word(self.1.expose_provenance() as u64)
    }
}

/// The argument of a sort support function, in a class that stores varlenas.
pub struct SortRequest<'a>(&'a mut sys::SortSupportData);

impl<'a> Argument<'a> for SortRequest<'a> {
    unsafe fn take(call: &'a Call, number: usize) -> Self {
        // SAFETY: as the caller promises.
        Self(unsafe { &mut *call.datum(number).cast_mut_ptr() })
    }
}

impl SortRequest<'_> {
    pub fn answer<S: KeyOrder>(self) -> Value<'static> {
        let Self(support) = self;
        support.ssup_extra = ptr::null_mut();
        support.comparator = Some(compare::<S>);
        if support.abbreviate {
            support.abbrev_full_comparator =
                support.comparator.replace(crate::pg::data::order::UNSIGNED);
            support.abbrev_converter = Some(abbreviate::<S>);
            support.abbrev_abort = Some(keep_abbreviating);
        }
        Value::Word(0)
    }
}

/// The order of one column's stored keys.
pub trait KeyOrder: 'static {
    fn new(sample: &[u8], collation: Oid) -> Self;
    fn compare(&self, a: &[u8], b: &[u8]) -> Ordering;
    /// A word that orders as the key does, except that it may tie.
    fn abbreviate(&self, key: &[u8]) -> u64;
}

/// Lends `work` the sort's state and the payloads of `keys`. A sort does not reset its memory
/// between comparisons, so decompressed copies are freed here.
///
/// # Safety
/// `support` was filled in for `S`, and `keys` are varlenas.
unsafe fn with_keys<S: KeyOrder, T, const N: usize>(
    support: sys::SortSupport,
    keys: [sys::Datum; N],
    work: impl FnOnce(&S, [&[u8]; N]) -> T,
) -> T {
    // SAFETY: as the caller promises. The state lasts as long as the sort's context.
    unsafe {
        let run = |memory: Memory| {
            let keys = keys.map(|key| Value::from_datum(key, Storage::Varlena).varlena(memory));
            if (*support).ssup_extra.is_null() {
                let context = (*support).ssup_cxt;
                let order = memory::within(context, || S::new(keys[0], (*support).ssup_collation));
                (*support).ssup_extra = memory::attach(context, order).cast();
            }
            work(&*(*support).ssup_extra.cast(), keys)
        };
        if keys.iter().any(|key| *key.cast_mut_ptr::<u8>() & 3 == COMPRESSED) {
            memory::with_temporary_memory(run)
        } else {
            Memory::current(run)
        }
    }
}

unsafe extern "C-unwind" fn compare<S: KeyOrder>(
    a: sys::Datum,
    b: sys::Datum,
    support: sys::SortSupport,
) -> c_int {
    // SAFETY: the server passes the struct that names this function, and two keys.
    unsafe {
        guard(|| with_keys(support, [a, b], |order: &S, [a, b]| order.compare(a, b) as c_int))
    }
}

unsafe extern "C-unwind" fn abbreviate<S: KeyOrder>(
    key: sys::Datum,
    support: sys::SortSupport,
) -> sys::Datum {
    // SAFETY: as above.
    unsafe { guard(|| with_keys(support, [key], |order: &S, [key]| order.abbreviate(key).into())) }
}

extern "C-unwind" fn keep_abbreviating(_: c_int, _: sys::SortSupport) -> bool {
    false
}
