//! A GIN search, as the opclasses have taken it apart.

use std::slice;

use brisk_memory::BigVec;
use brisk_postings::{Item, OFFSET_BITS};

use super::calls::Gin;
use super::key::Key;
use crate::pg::Oid;
use crate::pg::data::memory::{self, Arena};
use crate::pg::data::tid::Tid;
use crate::pg::data::value::Storage;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::sys;
use crate::pg::process::session::work_mem;
use crate::pg::storage::heap_page::MOST_ROWS;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i8)]
pub enum Truth {
    False = sys::GIN_FALSE as i8,
    True = sys::GIN_TRUE as i8,
    Maybe = sys::GIN_MAYBE as i8,
}

pub struct Query<'a> {
    pub gin: Gin<'a>,
    pub conditions: &'a [Condition],
    memory: sys::MemoryContext,
}

impl<'a> Query<'a> {
    /// `None` if nothing can match.
    ///
    /// # Safety
    /// Core's GIN began the scan.
    pub(in crate::pg) unsafe fn new(scan: &'a ScanDesc) -> Option<Self> {
        // SAFETY: the scan's state is core's, whose keys last until the next search.
        unsafe {
            let state = (*scan.raw).opaque.cast::<sys::GinScanOpaqueData>();
            sys::ginFreeScanKeys(state);
            sys::ginNewScanKey(scan.raw);
            (!(*state).isVoidRes).then(|| Self {
                gin: Gin::from_raw(&raw mut (*state).ginstate, scan.index),
                conditions: slice::from_raw_parts((*state).keys.cast(), (*state).nkeys as usize),
                memory: (*state).tempCtx,
            })
        }
    }

    /// Whether a row meets the condition, given which of its terms the row has.
    #[inline]
    pub fn judge(&self, condition: &Condition, terms: impl Iterator<Item = Truth>) -> Truth {
        let key = condition.0.get();
        // SAFETY: the array has a place for each term, and the context is the scan's for this.
        unsafe {
            let has = slice::from_raw_parts_mut((*key).entryRes, (*key).nentries as usize);
            has.iter_mut().zip(terms).for_each(|(has, truth)| *has = truth as _);
            (*key).recheckCurItem = false;
            let judge = (*key).triConsistentFn.expect("core has set it");
            let verdict = memory::within(self.memory, || pg_guard_ffi_boundary(|| judge(key)));
            memory::reset(self.memory);
            match verdict as u32 {
                sys::GIN_FALSE => Truth::False,
                sys::GIN_TRUE if !(*key).recheckCurItem => Truth::True,
                _ => Truth::Maybe,
            }
        }
    }
}

#[repr(transparent)]
pub struct Condition(std::cell::UnsafeCell<sys::GinScanKeyData>);

impl Condition {
    pub fn terms<'a>(&'a self, gin: &Gin) -> impl ExactSizeIterator<Item = Term<'a>> + use<'a> {
        // SAFETY: the key lists this many entries, which last as long as it does.
        unsafe {
            let key = self.0.get();
            let (storage, _) = gin.columns[usize::from((*key).attnum) - 1];
            (0..self.len()).map(move |at| Term(&**(*key).scanEntry.add(at), storage))
        }
    }

    /// How many terms it has.
    pub fn len(&self) -> usize {
        // SAFETY: the key is live.
        unsafe { (*self.0.get()).nentries as usize }
    }

    /// Whether a row with none of the terms may match. Another condition then finds the rows.
    pub fn only_excludes(&self) -> bool {
        // SAFETY: the key is live.
        unsafe { (*self.0.get()).excludeOnly }
    }

    /// Whether core has added a term that the opclass knows nothing of.
    pub fn has_hidden_term(&self) -> bool {
        // SAFETY: the key is live.
        unsafe { (*self.0.get()).nentries > (*self.0.get()).nuserentries }
    }

    /// Whether rows with none of the opclass's terms may match.
    pub fn considers_all_rows(&self) -> bool {
        // SAFETY: the key is live.
        unsafe { (*self.0.get()).searchMode >= sys::GIN_SEARCH_MODE_ALL as i32 }
    }

    pub fn strategy(&self) -> u16 {
        // SAFETY: the key is live.
        unsafe { (*self.0.get()).strategy }
    }

    /// The function that [`Query::judge`] asks.
    pub fn judge(&self, gin: &Gin) -> Oid {
        // SAFETY: the key is live.
        gin.judge(usize::from(unsafe { (*self.0.get()).attnum }) - 1)
    }

    /// What the operand is made of, if core judges it as a `tsquery`.
    pub fn text_query(&self, gin: &Gin) -> Option<TextQuery> {
        let judge = self.judge(gin).to_u32();
        (judge == sys::F_GIN_TSQUERY_TRICONSISTENT && !self.considers_all_rows()).then(|| {
            // SAFETY: that function takes the operand for a `tsquery` too.
            let parts = unsafe { sys::brisk_tsquery_parts((*self.0.get()).query) } as u32;
            TextQuery {
                has_and: parts & sys::BRISK_TSQUERY_AND != 0,
                has_or: parts & sys::BRISK_TSQUERY_OR != 0,
                has_not: parts & sys::BRISK_TSQUERY_NOT != 0,
                has_weight: parts & sys::BRISK_TSQUERY_WEIGHT != 0,
            }
        })
    }
}

pub struct TextQuery {
    /// Or a phrase.
    pub has_and: bool,
    pub has_or: bool,
    pub has_not: bool,
    pub has_weight: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    OneKey,
    /// Some of the keys from this one on.
    Partial,
    /// Every key of the column.
    Column,
}

/// Something that a row has if it has one of certain keys.
#[derive(Clone, Copy)]
pub struct Term<'a>(&'a sys::GinScanEntryData, Storage);

impl<'a> Term<'a> {
    /// No key that it takes comes before this one.
    pub fn key(self) -> Key<'a> {
        // SAFETY: the key is one of its column, and lasts as long as the entry.
        unsafe {
            Key::from_datum(
                usize::from(self.0.attnum) - 1,
                self.0.queryCategory.into(),
                self.0.queryKey,
                self.1,
            )
        }
    }

    pub fn reach(self) -> Reach {
        match () {
            () if i32::from(self.0.queryCategory) == sys::GIN_CAT_EMPTY_QUERY => Reach::Column,
            () if self.0.isPartialMatch => Reach::Partial,
            () => Reach::OneKey,
        }
    }

    /// Two terms take the same keys if they have the same key, and agree in this.
    pub fn manner(self) -> impl Ord + use<> {
        let details = (self.0.strategy, self.0.searchMode, self.0.extra_data.addr());
        (self.reach(), (self.reach() != Reach::OneKey).then_some(details))
    }

    /// Whether it takes a key that does not come before its own. `None` if it takes neither that
    /// key nor any later one.
    pub fn takes(self, gin: &Gin, key: Key) -> Option<bool> {
        let (own, column) = (self.key(), key.column());
        (own.column() == column).then_some(())?;
        match self.reach() {
            Reach::OneKey => gin.call_comparator(own, key).is_eq().then_some(true),
            Reach::Column => (!key.is_null_row()
                || self.0.searchMode != sys::GIN_SEARCH_MODE_ALL as i32)
                .then_some(true),
            Reach::Partial => {
                let (own, key) = (own.value()?, key.value()?);
                // SAFETY: the column has this function, since the term is partial.
                let side = unsafe {
                    let function = &raw mut (*gin.state).comparePartialFn[column];
                    let (strategy, extra) = (self.0.strategy.into(), self.0.extra_data.into());
                    sys::FunctionCall4Coll(
                        function,
                        gin.comparator(column).1,
                        own.datum(),
                        key.datum_as(self.1),
                        strategy,
                        extra,
                    )
                };
                Some(side.value() as i32).filter(|&side| side <= 0).map(|side| side == 0)
            }
        }
    }
}

impl Bitmap {
    pub fn add_items(&mut self, items: &[Item], recheck: bool) {
        for some in items.chunks(64) {
            self.add(some.iter().map(|&item| Tid::of_item(item)), recheck);
        }
    }

    /// Has every row on the item's page rechecked. Returns where the next page starts.
    pub fn add_page_of(&mut self, item: Item) -> Item {
        // SAFETY: the executor's bitmap lasts for the call.
        unsafe { sys::tbm_add_page(self.raw, Tid::of_item(item).block()) };
        self.added += 1;
        ((item >> OFFSET_BITS) + 1) << OFFSET_BITS
    }
}

/// A set of items. Past `work_mem`, it keeps whole pages instead.
pub struct ItemSet(*mut sys::TIDBitmap, Arena);

impl ItemSet {
    pub fn new() -> Self {
        let (memory, bytes) = (Arena::small(), work_mem());
        // SAFETY: the bitmap allocates in the context in which it was made.
        Self(
            memory.memory().enter(|| unsafe { sys::tbm_create(bytes as _, std::ptr::null_mut()) }),
            memory,
        )
    }

    pub fn add(&mut self, items: &[Item]) {
        Bitmap { raw: self.0, added: 0 }.add_items(items, false);
    }

    pub fn into_pages(self) -> ItemPages {
        #[cfg(feature = "pg18")]
        let begin = sys::tbm_begin_private_iterate;
        #[cfg(not(feature = "pg18"))]
        let begin = sys::tbm_begin_iterate;
        ItemPages {
            // SAFETY: the bitmap is live, and no longer changes.
            iterator: self.1.memory().enter(|| unsafe { begin(self.0) }).cast(),
            _set: self,
        }
    }
}

pub struct ItemPages {
    iterator: *mut std::ffi::c_void,
    _set: ItemSet,
}

impl ItemPages {
    /// Appends the items on the next page, unless the set has ended. Says whether they are exact,
    /// or else all that a page could hold, after one with offset zero that stands for the page.
    pub fn read_next(&mut self, items: &mut BigVec<Item>) -> Option<bool> {
        #[cfg(feature = "pg18")]
        let (mut page, mut offsets) = (sys::TBMIterateResult::default(), [0; MOST_ROWS]);
        // SAFETY: the iterator is live, and the array has the length given.
        #[cfg(feature = "pg18")]
        let (block, offsets) = unsafe {
            sys::tbm_private_iterate(self.iterator.cast(), &mut page).then_some(())?;
            let count = (!page.lossy).then(|| {
                sys::tbm_extract_page_tuple(&mut page, offsets.as_mut_ptr(), MOST_ROWS as u32)
            });
            (page.blockno, count.map(|count| &offsets[..count as usize]))
        };
        // SAFETY: the iterator is live, and its result has this many offsets.
        #[cfg(not(feature = "pg18"))]
        let (block, offsets) = unsafe {
            let page = sys::tbm_iterate(self.iterator.cast()).as_ref()?;
            (
                page.blockno,
                usize::try_from(page.ntuples).ok().map(|count| page.offsets.as_slice(count)),
            )
        };
        let first = Item::from(block) << OFFSET_BITS;
        match offsets {
            Some(offsets) => items.extend(offsets.iter().map(|&offset| first | Item::from(offset))),
            None => items.extend(first..=first + MOST_ROWS as Item),
        }
        Some(offsets.is_some())
    }
}
