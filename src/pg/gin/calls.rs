//! Core's GIN code: the opclasses, the forming of entries, and inserts into the tree.

use std::cmp::Ordering;
use std::rc::Rc;
use std::{ptr, slice};

use brisk_memory::BigVec;
use brisk_postings::Item;

use super::key::Key;
use super::page::META;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{Arena, Memory};
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::data::value::{Storage, Value};
use crate::pg::exec::insertion::Insertion;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::buffer::{Locked, Shared};
use crate::pg::{BlockNumber, OffsetNumber, Oid};

/// Stands for a value that is NULL or has no keys.
const NO_KEY: &[sys::Datum] = &[sys::Datum::null()];

/// The storage parameters of a GIN index.
#[derive(Clone, Copy)]
pub struct Options {
    pub has_list: bool,
    /// In bytes.
    pub list_limit: usize,
}

/// Whether `gin_fuzzy_search_limit` has searches drop some of their rows.
pub fn is_search_fuzzy() -> bool {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::GinFuzzySearchLimit > 0 }
}

/// The support functions of one index.
#[derive(Clone)]
pub struct Gin<'a> {
    pub(super) state: *mut sys::GinState,
    pub index: &'a Index,
    /// How each column's keys are stored, and their length.
    pub(super) columns: smallvec::SmallVec<[(Storage, usize); 2]>,
    /// Holds the state, unless that is a scan's.
    _memory: Option<Rc<Arena>>,
}

impl<'a> Gin<'a> {
    pub fn new(index: &'a Index) -> Self {
        assert!(index.is_like(StockMethod::Gin));
        let memory = Arena::small();
        // SAFETY: the index is open, and has GIN's support functions. The state goes with its arena.
        unsafe {
            let state =
                sys::MemoryContextAlloc(memory.memory().raw(), size_of::<sys::GinState>()).cast();
            memory.memory().enter(|| sys::initGinState(state, index.0));
            Self { _memory: Some(Rc::new(memory)), ..Self::from_raw(state, index) }
        }
    }

    /// For an index of the stock method. Core's insert keeps the same state in the same place, so the two
    /// may take turns within a statement.
    pub fn of_insertion(insertion: &'a Insertion) -> Self {
        let (index, info) = (insertion.index, insertion.info);
        assert!(index.stock_method() == Some(StockMethod::Gin) && !info.is_null());
        // SAFETY: `ii_AmCache` is null or that state, and lasts as long as `ii_Context`.
        unsafe {
            if (*info).ii_AmCache.is_null() {
                (*info).ii_AmCache = Memory::new((*info).ii_Context).enter(|| {
                    let state = sys::palloc(size_of::<sys::GinState>());
                    sys::initGinState(state.cast(), index.0);
                    state
                });
            }
            Self::from_raw((*info).ii_AmCache.cast(), index)
        }
    }

    /// # Safety
    /// The state is that of the index, and lasts for `'a`.
    pub(super) unsafe fn from_raw(state: *mut sys::GinState, index: &'a Index) -> Self {
        let layout = |number| {
            // SAFETY: the index is open.
            let column = unsafe { descriptor::column(index.descriptor(), number) };
            (Storage::new(column.attlen, column.attbyval), column.attlen as usize)
        };
        Self { state, index, columns: (0..index.columns()).map(layout).collect(), _memory: None }
    }

    pub fn options(&self) -> Options {
        // SAFETY: both GIN methods parse their options into this struct.
        let (options, setting) = unsafe {
            (
                (*self.index.0).rd_options.cast::<sys::GinOptions>().as_ref(),
                sys::gin_pending_list_limit,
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

    /// The function that judges a column's keys for a partial match. An invalid OID if there is none.
    #[inline]
    pub fn partial_comparator(&self, column: usize) -> Oid {
        assert!(column < self.index.columns());
        // SAFETY: the state is live, and starts as zeros.
        unsafe { (*self.state).comparePartialFn[column].fn_oid }
    }

    /// The function that says whether a row with certain keys matches.
    pub fn judge(&self, column: usize) -> Oid {
        assert!(column < self.index.columns());
        // SAFETY: the state is live, and starts as zeros.
        let (ternary, binary) = unsafe {
            let state = &*self.state;
            (state.triConsistentFn[column].fn_oid, state.consistentFn[column].fn_oid)
        };
        if ternary == sys::InvalidOid { binary } else { ternary }
    }

    /// The function that takes the keys from a column's values.
    pub fn extractor(&self, column: usize) -> Oid {
        assert!(column < self.index.columns());
        // SAFETY: the state has one for each column.
        unsafe { (*self.state).extractValueFn[column].fn_oid }
    }

    /// Visits the keys of one column of a row. One may come more than once.
    #[inline(always)]
    pub fn extract(&self, row: Row, column: usize, mut visit: impl FnMut(Key)) {
        let ((values, are_null), (storage, _)) = (row.of(self.index.0), self.columns[column]);
        // SAFETY: the value is one of this column, and nobody resets the current context meanwhile.
        let extracted =
            (!are_null[column]).then(|| unsafe { self.keys_in(column, values[column]) });
        let (keys, nulls, category) = match extracted {
            None => (NO_KEY, &[][..], sys::GIN_CAT_NULL_ITEM),
            Some(([], _)) => (NO_KEY, &[][..], sys::GIN_CAT_EMPTY_ITEM),
            Some((keys, nulls)) => (keys, nulls, sys::GIN_CAT_NORM_KEY),
        };
        // With one call, `visit` is inlined, and a key never leaves the registers.
        for (at, &key) in keys.iter().enumerate() {
            let is_null = nulls.get(at) == Some(&true);
            let category = if is_null { sys::GIN_CAT_NULL_KEY } else { category };
            // SAFETY: the key is one of this column.
            visit(unsafe { Key::from_datum(column, category as i32, key, storage) });
        }
    }

    /// The same for a text of our own, in a column whose class takes texts and gives words that are never
    /// NULL. Returns whether it has any.
    pub fn extract_text(&self, column: usize, text: Value, mut visit: impl FnMut(Key)) -> bool {
        assert!(self.index.opclass_type(column) == sys::TEXTOID);
        // SAFETY: the value is a varlena, and nobody resets the current context meanwhile.
        let (keys, _) = unsafe { self.keys_in(column, text.datum_as(Storage::Varlena)) };
        keys.iter().for_each(|key| visit(Key::of_word(column, key.value() as u64)));
        !keys.is_empty()
    }

    /// Visits each key of a row once, which takes a sort. Allocates in the current memory context.
    pub fn extract_distinct(&self, row: Row, mut visit: impl FnMut(Key)) {
        let (values, nulls) = row.of(self.index.0);
        for (column, &(storage, _)) in self.columns.iter().enumerate() {
            let (number, mut count, mut categories) = (column as u16 + 1, 0, ptr::null_mut());
            // SAFETY: the value is one of this column. Both arrays have `count` items for its keys.
            unsafe {
                let (value, is_null) = (values[column], nulls[column]);
                let keys = sys::ginExtractEntries(
                    self.state,
                    number,
                    value,
                    is_null,
                    &mut count,
                    &mut categories,
                );
                for at in 0..count as usize {
                    visit(Key::from_datum(
                        column,
                        (*categories.add(at)).into(),
                        *keys.add(at),
                        storage,
                    ));
                }
            }
        }
    }

    /// A value's keys, in the current memory context, and which of them are NULL if any is.
    ///
    /// # Safety
    /// The value is one of this column, and both it and the current context last for `'k`.
    #[inline]
    unsafe fn keys_in<'k>(
        &self,
        column: usize,
        value: sys::Datum,
    ) -> (&'k [sys::Datum], &'k [bool]) {
        let (mut count, mut nulls) = (0_i32, ptr::null_mut::<bool>());
        // SAFETY: these are an extraction function's arguments. It returns null, or `count` keys
        // and perhaps as many flags.
        unsafe {
            let keys = sys::FunctionCall3Coll(
                &raw mut (*self.state).extractValueFn[column],
                self.comparator(column).1,
                value,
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

    /// For the server, which expects a key of this index.
    #[inline]
    pub(super) fn raw_key(&self, key: Key) -> sys::BriskGinKey {
        let (storage, _) = self.columns[key.column()];
        let value = key.value().filter(|value| !matches!(value, Value::Word(0)));
        sys::BriskGinKey {
            value: value.map_or(sys::Datum::null(), |it| it.datum_as(storage)),
            ..key.raw()
        }
    }

    pub fn call_comparator(&self, a: Key, b: Key) -> Ordering {
        let (a, b) = (self.raw_key(a), self.raw_key(b));
        let number = |key: &sys::BriskGinKey| OffsetNumber::from(key.column) + 1;
        // SAFETY: both are keys of this index.
        unsafe {
            sys::ginCompareAttEntries(
                self.state,
                number(&a),
                a.value,
                a.category,
                number(&b),
                b.value,
                b.category,
            )
        }
        .cmp(&0)
    }

    /// The key of an aligned tuple from the tree or the list.
    #[inline(always)]
    pub fn key_of<'t>(&self, tuple: Tuple<'t>) -> Key<'t> {
        // The key of an index with one column follows its tuple's header.
        let data = &tuple.0[HEADER..];
        let value = match (&self.columns[..], data.first_chunk().filter(|_| !tuple.has_nulls())) {
            (&[(Storage::Word, length)], Some(&word)) => {
                let unused = 64 - 8 * length;
                Value::Word((i64::from_le_bytes(word) << unused >> unused) as u64)
            }
            (&[(storage, _)], Some(_)) if data.as_ptr().addr().is_multiple_of(8) => {
                Value::stored_in(data, storage)
            }
            _ => return self.take_apart(tuple),
        };
        Key::new(0, sys::GIN_CAT_NORM_KEY as i32, value)
    }

    fn take_apart<'t>(&self, tuple: Tuple<'t>) -> Key<'t> {
        let (raw, mut category) = (tuple.raw(), 0);
        // SAFETY: it is a tuple of this index, which these only read. The key lies within it.
        unsafe {
            let column = usize::from(bare::gintuple_get_attrnum(self.state, raw)).wrapping_sub(1);
            assert!(column < self.index.columns(), "a key of index {} has no column", self.index);
            let value = bare::gintuple_get_key(self.state, raw, &mut category);
            Key::from_datum(column, category.into(), value, self.columns[column].0)
        }
    }

    /// An entry with one segment of `count` items, or with none if `segment` is empty. Without room
    /// for the segment that is `None`, and without room for the key an error.
    pub fn entry<'m>(
        &self,
        key: Key,
        (segment, count): (&[u8], usize),
        memory: Memory<'m>,
    ) -> Option<Tuple<'m>> {
        let key = self.raw_key(key);
        let (column, is_bare) = (OffsetNumber::from(key.column) + 1, segment.is_empty());
        let data = if is_bare { ptr::null_mut() } else { segment.as_ptr().cast_mut().cast() };
        // SAFETY: it is a key of this index, and the segment has the length given.
        memory.enter(|| unsafe {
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
        })
    }

    pub fn bare_entry<'m>(&self, key: Key, memory: Memory<'m>) -> Tuple<'m> {
        self.entry(key, (&[], 0), memory).expect("a key that is too long is an error")
    }

    /// Adds ascending items to a key's list in the tree. It may have some of them already.
    pub fn add(&self, key: Key, items: &[Item], loading: Option<&mut Loading>) {
        let key = self.raw_key(key);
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

    /// Inserts the result of [`Self::entry`] if its key comes after all in the tree. A page that this
    /// splits keeps up to `fill` bytes, where core would leave it half empty.
    pub fn append(&self, entry: Tuple, fill: usize, loading: Option<&mut Loading>) -> bool {
        let key = self.raw_key(self.key_of(entry));
        // SAFETY: both belong to this index.
        unsafe {
            sys::brisk_gin_append_entry(self.state, &key, entry.raw(), fill, Loading::raw(loading))
        }
    }

    /// The leaf where the key is or would be, its place there, and whether it is there.
    pub fn find(&self, key: Key) -> (Locked<'a, Shared>, OffsetNumber, bool) {
        let (mut offset, mut is_there) = (0, false);
        // SAFETY: it is a key of this index, and the guard takes over the pin and the lock.
        let leaf = unsafe {
            Locked::adopt(
                sys::brisk_gin_find(self.state, &self.raw_key(key), &mut offset, &mut is_there),
                0,
            )
        };
        (leaf, offset, is_there)
    }

    /// Under SERIALIZABLE, conflicts with every search that an append to the list would.
    pub fn note_write_to_list(&self) {
        // SAFETY: the index is open.
        unsafe { sys::CheckForSerializableConflictIn(self.index.0, ptr::null_mut(), META) }
    }

    /// The tuples that stand for a row in the pending list, sorted as core's scan expects.
    pub fn list_tuples<'m>(
        &self,
        row: Row,
        tid: Tid,
        memory: Memory<'m>,
    ) -> impl Iterator<Item = Tuple<'m>> + use<'m> {
        let (values, nulls) = row.of(self.index.0);
        // SAFETY: the row is one of this index. A zeroed collector is empty, and gets at least one
        // tuple for each column.
        memory.enter(|| unsafe {
            let mut tuples: sys::GinTupleCollector = std::mem::zeroed();
            for column in 0..self.index.columns() {
                let (value, is_null) = (values[column], nulls[column]);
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
        })
    }

    /// Appends one row's [`Self::list_tuples`], or aligned copies. Returns how many pages the list
    /// had, and has.
    pub fn append_to_list<'t>(
        &self,
        tuples: impl Iterator<Item = Tuple<'t>>,
    ) -> (BlockNumber, BlockNumber) {
        let mut tuples: BigVec<sys::IndexTuple> = tuples.map(Tuple::raw).collect();
        let (count, mut pages) = (tuples.len() as i32, 0);
        assert!(count > 0);
        // SAFETY: the array has this many tuples of this index, which are only read.
        let added =
            unsafe { sys::brisk_gin_append(self.index.0, tuples.as_mut_ptr(), count, &mut pages) };
        (pages - added, pages)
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

    /// Stores the index's figures, and logs all its pages.
    pub fn finish(mut self, gin: &Gin) {
        self.0.nTotalPages = gin.index.blocks();
        // SAFETY: the index is an open GIN.
        unsafe {
            sys::ginUpdateStats(gin.index.0, &self.0, true);
            if sys::brisk_needs_wal(gin.index.0) {
                sys::log_newpage_range(
                    gin.index.0,
                    sys::ForkNumber::MAIN_FORKNUM,
                    0,
                    self.0.nTotalPages,
                    true,
                );
            }
        }
    }
}
