//! Core's GIN code: the opclasses, the forming of entries, and inserts into the tree.

use std::cmp::Ordering;
use std::marker::PhantomData;
use std::{ptr, slice};

use brisk_memory::BigVec;
use brisk_postings::{Item, OFFSET_BITS};

use super::buffer::{Locked, Shared};
use super::relation::{Index, Table};
use super::tuple::{HEADER, Tid, Tuple};
use super::value::{Row, Storage, Value};
use super::{BlockNumber, OffsetNumber, Oid, sys};

impl Tid {
    #[inline]
    pub fn item(self) -> Item {
        Item::from(self.block()) << OFFSET_BITS | Item::from(self.0 as u16)
    }

    #[inline]
    pub fn of_item(item: Item) -> Self {
        Self(item >> OFFSET_BITS << 16 | item & ((1 << OFFSET_BITS) - 1))
    }
}

/// One key of one column. Its category tells a value from a NULL key, an empty row or a NULL row.
#[derive(Clone, Copy)]
pub struct Key<'a>(pub(super) sys::BriskGinKey, PhantomData<Value<'a>>);

// bindgen cannot tell that a datum, which pgrx binds, may be copied.
impl Copy for sys::BriskGinKey {}

impl Clone for sys::BriskGinKey {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a> Key<'a> {
    #[inline]
    pub(super) fn new(column: usize, category: i32, value: sys::Datum) -> Self {
        Self(
            sys::BriskGinKey { value, column: column as u8, category: category as i8 },
            PhantomData,
        )
    }

    #[inline]
    pub fn column(self) -> usize {
        self.0.column.into()
    }

    /// `None` for every other category.
    #[inline]
    pub fn value(self) -> Option<Value<'a>> {
        (i32::from(self.0.category) == sys::GIN_CAT_NORM_KEY as i32)
            .then(|| Value::new(self.0.value))
    }

    pub fn is_null(self) -> bool {
        i32::from(self.0.category) == sys::GIN_CAT_NULL_KEY as i32
    }

    pub fn is_null_row(self) -> bool {
        i32::from(self.0.category) == sys::GIN_CAT_NULL_ITEM as i32
    }

    /// Bytes that order as the key's column and category do.
    #[inline]
    pub fn class(self) -> [u8; 2] {
        [self.0.column, self.0.category as u8]
    }
}

/// Stands for a value that is NULL or has no keys.
const NO_KEY: &[sys::Datum] = &[sys::Datum::null()];

/// The storage parameters of a GIN index.
#[derive(Clone, Copy)]
pub struct Options {
    pub has_list: bool,
    /// In bytes.
    pub list_limit: usize,
}

/// The support functions of one index. They live in the memory context that was current when they
/// were looked up. What they return lives in the current one.
pub struct Gin {
    pub(super) state: *mut sys::GinState,
    pub index: Index,
    /// How the keys are stored, if the index has one column. A key then follows its tuple's header.
    sole_column: Option<(Storage, usize)>,
}

impl Clone for Gin {
    fn clone(&self) -> Self {
        // SAFETY: the copy is bound by the same promise.
        unsafe { Self::from_raw(self.state) }
    }
}

impl Gin {
    /// The index stays open for as long as the result is in use.
    pub fn new(index: &Index) -> Self {
        // SAFETY: the index is open, and has GIN's support functions.
        unsafe {
            let state = sys::palloc(size_of::<sys::GinState>()).cast();
            sys::initGinState(state, index.0);
            Self::from_raw(state)
        }
    }

    /// # Safety
    /// The state and its index last while the result is in use.
    pub(super) unsafe fn from_raw(state: *mut sys::GinState) -> Self {
        // SAFETY: as the caller promises. Every index has a first column.
        let (index, first) = unsafe {
            let index = Index::new((*state).index);
            let first = &*sys::brisk_attribute_form(index.descriptor(), 0);
            (index, (Storage::new(first.attlen, first.attbyval), first.attlen as usize))
        };
        Self { state, sole_column: (index.columns() == 1).then_some(first), index }
    }

    pub fn options(&self) -> Options {
        // SAFETY: both GIN methods parse their options into this struct.
        let (options, setting) = unsafe {
            (
                (*self.index.0).rd_options.cast::<sys::GinOptions>().as_ref(),
                sys::brisk_gin_list_limit(),
            )
        };
        let limit =
            options.map(|options| options.pendingListCleanupSize).filter(|&limit| limit >= 0);
        Options {
            has_list: options.is_none_or(|options| options.useFastUpdate),
            list_limit: limit.unwrap_or(setting) as usize * 1024,
        }
    }

    pub fn has_expression(&self) -> bool {
        self.index.table_columns().any(|column| column.is_none())
    }

    /// The function that orders a column's keys, and its collation.
    #[inline]
    pub fn comparator(&self, column: usize) -> (Oid, Oid) {
        assert!(column < self.index.columns());
        // SAFETY: the state has both for each column.
        unsafe { ((*self.state).compareFn[column].fn_oid, (*self.state).supportCollation[column]) }
    }

    /// Visits the keys of a row. One may come more than once.
    #[inline(always)]
    pub fn extract(&self, row: Row, mut visit: impl FnMut(Key)) {
        for column in 0..self.index.columns() {
            let (keys, nulls, category) = match row.get(column).map(|it| self.keys_in(column, it)) {
                None => (NO_KEY, &[][..], sys::GIN_CAT_NULL_ITEM),
                Some(([], _)) => (NO_KEY, &[][..], sys::GIN_CAT_EMPTY_ITEM),
                Some((keys, nulls)) => (keys, nulls, sys::GIN_CAT_NORM_KEY),
            };
            // With one call, `visit` is inlined, and a key never leaves the registers.
            for (at, &key) in keys.iter().enumerate() {
                let is_null = nulls.get(at) == Some(&true);
                let category = if is_null { sys::GIN_CAT_NULL_KEY } else { category };
                visit(Key::new(column, category as i32, key));
            }
        }
    }

    /// A value's keys, in the current memory context, and which of them are NULL if any is.
    #[inline]
    fn keys_in<'a>(&self, column: usize, value: Value<'a>) -> (&'a [sys::Datum], &'a [bool]) {
        let (mut count, mut nulls) = (0_i32, ptr::null_mut::<bool>());
        // SAFETY: these are an extraction function's arguments. It returns null, or `count` keys
        // and perhaps as many flags.
        unsafe {
            let keys = sys::FunctionCall3Coll(
                &raw mut (*self.state).extractValueFn[column],
                self.comparator(column).1,
                value.0,
                (&raw mut count).into(),
                (&raw mut nulls).into(),
            )
            .cast_mut_ptr::<sys::Datum>();
            if keys.is_null() || count <= 0 {
                return (&[], &[]);
            }
            let count = count as usize;
            let nulls = if nulls.is_null() { &[] } else { slice::from_raw_parts(nulls, count) };
            (slice::from_raw_parts(keys, count), nulls)
        }
    }

    /// The commonest of core's comparators take less time than a call into the server does.
    #[inline(always)]
    pub fn compare(&self, a: Key, b: Key) -> Ordering {
        let (true, Some(x), Some(y)) = (a.column() == b.column(), a.value(), b.value()) else {
            return (a.0.column, a.0.category).cmp(&(b.0.column, b.0.category));
        };
        match self.comparator(a.column()).0.to_u32() {
            sys::F_BTINT4CMP => (x.word() as i32).cmp(&(y.word() as i32)),
            sys::F_BTINT8CMP => (x.word() as i64).cmp(&(y.word() as i64)),
            sys::F_GIN_CMP_TSLEXEME | sys::F_GIN_COMPARE_JSONB => {
                match (x.plain_varlena(), y.plain_varlena()) {
                    (Some(x), Some(y)) => compare_bytes(x, y),
                    _ => self.call_comparator(a, b),
                }
            }
            _ => self.call_comparator(a, b),
        }
    }

    /// Whether a column's keys are ordered as their bytes are.
    #[inline]
    pub fn is_bytewise(&self, column: usize) -> bool {
        matches!(
            self.comparator(column).0.to_u32(),
            sys::F_GIN_CMP_TSLEXEME | sys::F_GIN_COMPARE_JSONB
        )
    }

    /// Whether [`Self::compare`] knows the comparator of every column.
    pub fn compares_in_place(&self) -> bool {
        let known =
            [sys::F_BTINT4CMP, sys::F_BTINT8CMP, sys::F_GIN_CMP_TSLEXEME, sys::F_GIN_COMPARE_JSONB];
        (0..self.index.columns()).all(|column| known.contains(&self.comparator(column).0.to_u32()))
    }

    fn call_comparator(&self, Key(a, _): Key, Key(b, _): Key) -> Ordering {
        let number = |key: sys::BriskGinKey| OffsetNumber::from(key.column) + 1;
        // SAFETY: both are keys of this index.
        unsafe {
            sys::ginCompareAttEntries(
                self.state,
                number(a),
                a.value,
                a.category,
                number(b),
                b.value,
                b.category,
            )
        }
        .cmp(&0)
    }

    /// The key of an aligned tuple from the tree or the list.
    #[inline(always)]
    pub fn key_of<'a>(&self, tuple: Tuple<'a>) -> Key<'a> {
        let (data, is_plain) = (&tuple.0[HEADER..], !tuple.has_nulls());
        let value = match (self.sole_column.filter(|_| is_plain), data.first_chunk()) {
            (Some((Storage::Word, length)), Some(&word)) => {
                let unused = 64 - 8 * length;
                Value::from_word((i64::from_le_bytes(word) << unused >> unused) as u64)
            }
            (Some(_), Some(_)) if tuple.is_whole() && data.as_ptr().addr().is_multiple_of(8) => {
                Value::from_pointer(data.as_ptr().cast_mut())
            }
            _ => return self.take_apart(tuple),
        };
        Key::new(0, sys::GIN_CAT_NORM_KEY as i32, value.0)
    }

    fn take_apart<'a>(&self, tuple: Tuple<'a>) -> Key<'a> {
        let (raw, mut category): (sys::IndexTuple, _) = (tuple.0.as_ptr().cast_mut().cast(), 0);
        assert!(tuple.is_whole() && raw.addr().is_multiple_of(8));
        // SAFETY: it is a tuple of this index, which these only read.
        unsafe {
            let column =
                usize::from(sys::bare::gintuple_get_attrnum(self.state, raw)).wrapping_sub(1);
            assert!(column < self.index.columns(), "a key of index {} has no column", self.index);
            let value = sys::bare::gintuple_get_key(self.state, raw, &mut category);
            Key::new(column, category.into(), value)
        }
    }

    /// An entry with one segment of `count` items, or with none if `segment` is empty. Without room
    /// for the segment that is `None`, and without room for the key an error.
    pub fn entry<'a>(&self, Key(key, _): Key, segment: &[u8], count: usize) -> Option<Tuple<'a>> {
        let (column, is_bare) = (OffsetNumber::from(key.column) + 1, segment.is_empty());
        let data = if is_bare { ptr::null_mut() } else { segment.as_ptr().cast_mut().cast() };
        // SAFETY: it is a key of this index, and the segment has the length given.
        unsafe {
            let tuple = sys::GinFormTuple(
                self.state,
                column,
                key.value,
                key.category,
                data,
                segment.len(),
                count as i32,
                is_bare,
            );
            (!tuple.is_null()).then(|| Tuple::from_raw(tuple))
        }
    }

    pub fn bare_entry<'a>(&self, key: Key) -> Tuple<'a> {
        self.entry(key, &[], 0).expect("a key that is too long is an error")
    }

    /// Adds ascending items to a key's list in the tree. It may have some of them already.
    pub fn add(&self, Key(key, _): Key, items: &[Item], loading: Option<&mut Loading>) {
        let mut tids: BigVec<_> = items.iter().map(|&item| Tid::of_item(item).raw()).collect();
        let (column, count) = (OffsetNumber::from(key.column) + 1, tids.len() as u32);
        assert!(count > 0);
        // SAFETY: it is a key of this index, and the array has this length.
        unsafe {
            sys::ginEntryInsert(
                self.state,
                column,
                key.value,
                key.category,
                tids.as_mut_ptr(),
                count,
                Loading::raw(loading),
            );
        }
    }

    /// Inserts the result of [`Self::entry`] if its key comes after all in the tree.
    pub fn append(&self, key: Key, entry: Tuple, loading: Option<&mut Loading>) -> bool {
        let entry = entry.0.as_ptr().cast_mut().cast();
        // SAFETY: both belong to this index, and the tuple is the server's own, so it is aligned.
        unsafe { sys::brisk_gin_append_entry(self.state, &key.0, entry, Loading::raw(loading)) }
    }

    /// The leaf where the key is or would be, its place there, and whether it is there.
    pub fn find(&self, key: Key) -> (Locked<Shared>, OffsetNumber, bool) {
        let (mut offset, mut is_there) = (0, false);
        // SAFETY: it is a key of this index, and the guard takes over the pin and the lock.
        let leaf = unsafe {
            Locked::adopt(sys::brisk_gin_find(self.state, &key.0, &mut offset, &mut is_there))
        };
        (leaf, offset, is_there)
    }

    /// The tuples that stand for a row in the pending list, sorted as core's scan expects.
    pub fn list_tuples<'a>(&self, row: Row, tid: Tid) -> impl Iterator<Item = Tuple<'a>> + use<'a> {
        // SAFETY: the row is one of this index. A zeroed collector is empty, and gets at least one
        // tuple for each column.
        unsafe {
            let mut tuples: sys::GinTupleCollector = std::mem::zeroed();
            for column in 0..self.index.columns() {
                let (value, is_null) = (row.values[column], row.nulls[column]);
                sys::ginHeapTupleFastCollect(
                    self.state,
                    &mut tuples,
                    column as u16 + 1,
                    value,
                    is_null,
                    &mut tid.raw(),
                );
            }
            let tuples = slice::from_raw_parts(tuples.tuples, tuples.ntuples as usize);
            tuples.iter().map(|&tuple| Tuple::from_raw(tuple))
        }
    }

    /// Appends one row's [`Self::list_tuples`], or aligned copies. Returns how many pages the list
    /// had, and has.
    pub fn append_to_list<'a>(
        &self,
        tuples: impl Iterator<Item = Tuple<'a>>,
    ) -> (BlockNumber, BlockNumber) {
        let mut tuples: BigVec<sys::IndexTuple> =
            tuples.map(|tuple| tuple.0.as_ptr().cast_mut().cast()).collect();
        let (count, mut pages) = (tuples.len() as i32, 0);
        assert!(count > 0);
        // SAFETY: the array has this many tuples of this index, which are only read.
        let added =
            unsafe { sys::brisk_gin_append(self.index.0, tuples.as_mut_ptr(), count, &mut pages) };
        (pages - added, pages)
    }
}

/// Most keys differ so early that `memcmp` is not worth its call.
#[inline(always)]
pub fn compare_bytes(a: &[u8], b: &[u8]) -> Ordering {
    match (a.first_chunk(), b.first_chunk()) {
        (Some(&x), Some(&y)) if x != y => u16::from_be_bytes(x).cmp(&u16::from_be_bytes(y)),
        _ => a.cmp(b),
    }
}

/// Inserts into an index that is being built. They are not logged one by one.
pub struct Loading(sys::GinStatsData);

impl Loading {
    /// The index has all the pages of a valid one.
    pub fn start(gin: &Gin) -> Self {
        // SAFETY: the struct is all integers, and the index is an open GIN.
        unsafe {
            let mut figures = std::mem::zeroed();
            sys::ginGetStats(gin.index.0, &mut figures);
            Self(figures)
        }
    }

    fn raw(loading: Option<&mut Self>) -> *mut sys::GinStatsData {
        loading.map_or(ptr::null_mut(), |loading| &raw mut loading.0)
    }

    /// Logs the whole index.
    pub fn finish(mut self, gin: &Gin) {
        // SAFETY: the index is an open GIN.
        unsafe { sys::brisk_gin_finish_loading(gin.index.0, &mut self.0) }
    }
}

/// The bytes of a table and of its TOAST table.
pub fn bytes_to_index(table: &Table) -> u64 {
    // SAFETY: the table is open and has storage.
    unsafe { sys::brisk_table_bytes(table.0) }
}
