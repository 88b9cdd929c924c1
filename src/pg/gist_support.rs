//! The arguments that core's GiST passes to an opclass's support functions.

use std::cmp::Ordering;
use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use super::fmgr::Call;
use super::guard::{guard, pg_guard_ffi_boundary};
use super::page::{PAGE_BYTES, Page};
use super::relation::Index;
use super::value::{COMPRESSED, Value};
use super::{Oid, memory, sys};

#[repr(transparent)]
pub struct Entry(sys::GISTENTRY);

impl Entry {
    #[inline]
    pub fn value(&self) -> Value<'_> {
        Value::new(self.0.key)
    }

    /// For the compress function: whether the value is a row's, and not a union.
    pub fn is_from_row(&self) -> bool {
        self.0.leafkey
    }

    pub fn index(&self) -> Option<Index> {
        // SAFETY: core keeps the index open during the call.
        (!self.0.rel.is_null()).then(|| unsafe { Index::new(self.0.rel) })
    }

    #[inline]
    pub fn page(&self) -> Option<Page<'_>> {
        // SAFETY: core keeps the page locked during the call.
        (!self.0.page.is_null()).then(|| unsafe { Page::from_raw(self.0.page) })
    }

    pub(super) fn offset(&self) -> sys::OffsetNumber {
        self.0.offset
    }

    /// The result of a compress or fetch function.
    pub fn replaced<'a>(&self, value: Value) -> Value<'a> {
        Value::from_struct(sys::GISTENTRY { key: value.0, leafkey: false, ..self.0 })
    }
}

/// `TOAST_INDEX_TARGET`, at the most: the server compresses any longer key for a tuple.
const LONGEST_PLAIN_KEY: usize = PAGE_BYTES / 16;

/// The key columns that are stored as byteas, as ours are.
pub fn bytea_columns(index: &Index) -> impl Iterator<Item = &sys::FormData_pg_attribute> {
    // SAFETY: the index is open, and has each of these columns.
    let form = |column| unsafe { &*sys::brisk_attribute_form(index.descriptor(), column as i32) };
    (0..index.key_columns()).map(form).filter(|form| form.atttypid == sys::BYTEAOID)
}

/// At most how many bytes `key` takes after its header, in any bytea key column of `index`.
pub fn stored_length(index: &Index, key: &[u8]) -> usize {
    unsafe extern "C-unwind" {
        fn toast_compress_datum(value: sys::Datum, method: c_char) -> sys::Datum;
    }
    let mut methods = Vec::new();
    for form in bytea_columns(index) {
        if ![sys::TYPSTORAGE_EXTENDED, sys::TYPSTORAGE_MAIN].contains(&(form.attstorage as u8)) {
            return key.len();
        }
        if !methods.contains(&form.attcompression) {
            methods.push(form.attcompression);
        }
    }
    let compressed = |method| {
        let plain = Value::from_varlena(key).0;
        // SAFETY: the value is a plain varlena. The result is null, or one with a long header.
        unsafe {
            let result = pg_guard_ffi_boundary(|| toast_compress_datum(plain, method));
            result.cast_mut_ptr::<u32>().as_ref().map(|&header| (header >> 2) as usize - 4)
        }
    };
    let length = |method| memory::in_temporary_context(|| compressed(method)).unwrap_or(key.len());
    let lengths = methods.into_iter().filter(|_| key.len() > LONGEST_PLAIN_KEY).map(length);
    lengths.max().unwrap_or(key.len())
}

/// One of the two pages of a split.
pub struct Side<'a> {
    /// Positions in [`Call::entries_to_split`].
    pub members: &'a [usize],
    pub union: Value<'a>,
}

impl Call {
    #[inline]
    pub fn entry(&self, number: usize) -> &Entry {
        // SAFETY: the support function's signature has an entry here.
        unsafe { &*self.argument(number).pointer() }
    }

    pub fn entries_to_unite(&self) -> &[Entry] {
        let vector: *const sys::GistEntryVector = self.argument(0).pointer();
        // SAFETY: the first argument is a vector of `n` entries.
        unsafe { slice::from_raw_parts((&raw const (*vector).vector).cast(), (*vector).n as usize) }
    }

    pub fn entries_to_split(&self) -> &[Entry] {
        let vector: *const sys::GistEntryVector = self.argument(0).pointer();
        // SAFETY: as above, but the first entry is not initialised.
        unsafe {
            let first: *const Entry = (&raw const (*vector).vector).cast();
            slice::from_raw_parts(first.add(1), (*vector).n as usize - 1)
        }
    }

    /// Sets an output argument, and returns it.
    #[inline]
    pub fn output<T: Copy>(&self, number: usize, value: T) -> Value<'_> {
        // SAFETY: the support function's signature has a pointer to this type here.
        unsafe { self.argument(number).pointer::<T>().write(value) };
        self.argument(number)
    }

    /// The result of a picksplit function.
    pub fn output_split(&self, left: Side, right: Side) -> Value<'_> {
        // Core may add any of the entries to either list.
        let capacity = left.members.len() + right.members.len() + 1;
        let list = |side: &Side| {
            let mut offsets: Vec<_> = side.members.iter().map(|&at| at as u16 + 1).collect();
            offsets.resize(capacity, 0);
            Value::from_parts(&[bytemuck::cast_slice(&offsets)]).pointer()
        };
        let (left_list, right_list) = (list(&left), list(&right));
        // SAFETY: the second argument is the split vector to fill in.
        let split = unsafe { &mut *self.argument(1).pointer::<sys::GIST_SPLITVEC>() };
        (split.spl_left, split.spl_nleft) = (left_list, left.members.len() as i32);
        (split.spl_right, split.spl_nright) = (right_list, right.members.len() as i32);
        (split.spl_ldatum, split.spl_rdatum) = (left.union.0, right.union.0);
        self.argument(1)
    }

    /// The work of a sort support function.
    pub fn output_sort_support<S: KeyOrder>(&self) -> Value<'_> {
        // SAFETY: the argument is the struct to fill in.
        let support = unsafe { &mut *self.argument(0).pointer::<sys::SortSupportData>() };
        support.ssup_extra = ptr::null_mut();
        support.comparator = Some(compare::<S>);
        if support.abbreviate {
            support.abbrev_full_comparator = support.comparator.replace(super::order::UNSIGNED);
            support.abbrev_converter = Some(abbreviate::<S>);
            support.abbrev_abort = Some(keep_abbreviating);
        }
        Value::from_word(0)
    }
}

/// The order of one column's stored keys.
pub trait KeyOrder {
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
        let run = |support: sys::SortSupport| {
            let keys = keys.map(|key| Value::new(key).varlena());
            if (*support).ssup_extra.is_null() {
                let context = (*support).ssup_cxt;
                let order = memory::within(context, || S::new(keys[0], (*support).ssup_collation));
                (*support).ssup_extra = memory::attach(context, order).cast();
            }
            work(&*(*support).ssup_extra.cast(), keys)
        };
        if keys.iter().any(|key| *key.cast_mut_ptr::<u8>() & 3 == COMPRESSED) {
            memory::in_temporary_context(|| run(support))
        } else {
            run(support)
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
