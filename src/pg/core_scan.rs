//! Core's GiST scan, run inside one of ours, and the opclasses' functions that it would call.

use std::marker::PhantomData;

use brisk_memory::BigVec;
use smallvec::SmallVec;

use super::memory::{self, Scratch};
use super::page::Page;
use super::relation::Index;
use super::scan::{Bitmap, ScanDesc, ScanKey};
use super::session::check_for_interrupts;
use super::tuple::{self, Tid};
use super::value::Value;
use super::{OffsetNumber, Oid, sys};

/// An opclass may keep what it makes of an operand with its function. This many operands of a list
/// get a copy of the function each, and the rest take turns with one more.
const MOST_COPIES: usize = 1024;

/// Holds nothing but memory, which goes with the context that was current when it was made.
pub struct CoreScan {
    inner: sys::IndexScanDesc,
}

impl CoreScan {
    pub fn new(outer: &ScanDesc) -> Self {
        let (conditions, orderings) =
            (outer.conditions().len() as i32, outer.orderings().len() as i32);
        // SAFETY: the index is open, and has GiST's support functions.
        unsafe { Self { inner: sys::gistbeginscan(outer.index.0, conditions, orderings) } }
    }

    /// Starts a search with the keys of `outer`, none of which is a list.
    pub fn start(&mut self, outer: &ScanDesc) {
        assert!(!outer.conditions().iter().any(ScanKey::is_list));
        // SAFETY: both scans are live, and have the same numbers of keys. Core copies them.
        unsafe {
            sys::brisk_share_scan_state(outer.raw, self.inner);
            let sys::IndexScanDescData {
                keyData, numberOfKeys, orderByData, numberOfOrderBys, ..
            } = *outer.raw;
            sys::gistrescan(self.inner, keyData, numberOfKeys, orderByData, numberOfOrderBys);
            (*outer.raw).xs_orderbyvals = (*self.inner).xs_orderbyvals;
            (*outer.raw).xs_orderbynulls = (*self.inner).xs_orderbynulls;
        }
    }

    /// The next row, and whether it needs a recheck. Its distances go straight to `outer`.
    pub fn next(&mut self, outer: &ScanDesc, previous_is_dead: bool) -> Option<(Tid, bool)> {
        // SAFETY: both scans are live, and `start` has been called.
        unsafe {
            (*self.inner).kill_prior_tuple = previous_is_dead;
            let found = sys::gistgettuple(self.inner, sys::ScanDirection::ForwardScanDirection);
            (*outer.raw).xs_recheckorderby = (*self.inner).xs_recheckorderby;
            found.then(|| (Tid::from_raw((*self.inner).xs_heaptid), (*self.inner).xs_recheck))
        }
    }

    pub fn fill(&mut self, bitmap: &mut Bitmap) {
        // SAFETY: as above, and the executor's bitmap lasts for the call.
        bitmap.added += unsafe { sys::gistgetbitmap(self.inner, bitmap.raw) };
    }
}

/// The support functions of a scan's index. They, and all that is made from them, live in the
/// memory context that was current when they were looked up, which lasts for the scan.
pub struct Opclasses {
    state: *mut sys::GISTSTATE,
    index: Index,
}

/// One column of a tuple on a page, in the form that its opclass takes.
pub struct PageKey<'a> {
    entry: sys::GISTENTRY,
    column: usize,
    page: PhantomData<Page<'a>>,
}

impl PageKey<'_> {
    pub fn value(&self) -> Value<'_> {
        Value::new(self.entry.key)
    }

    pub fn offset(&self) -> OffsetNumber {
        self.entry.offset
    }
}

impl Opclasses {
    pub fn new(scan: &ScanDesc) -> Self {
        // SAFETY: the index is open for the scan, and has GiST's support functions.
        unsafe { Self { state: sys::initGISTstate(scan.index.0), index: Index::new(scan.index.0) } }
    }

    /// `None` for NULL. What the opclass decompresses lives in the current memory context.
    pub fn key<'a>(
        &self,
        page: Page<'a>,
        offset: OffsetNumber,
        column: usize,
    ) -> Option<PageKey<'a>> {
        assert!(column < self.index.key_columns());
        let (tuple, mut entry) = (page.tuple(offset).0.as_ptr(), sys::GISTENTRY::default());
        let raw: sys::Page = page.bytes().as_ptr().cast_mut().cast();
        // SAFETY: the page is one of this index, so the tuple is aligned and has this column.
        // Neither is written to.
        unsafe {
            let key = tuple::attribute(&self.index, tuple.cast_mut().cast(), column)?.0;
            let (state, index) = (self.state, self.index.0);
            sys::gistdentryinit(
                state,
                column as i32,
                &mut entry,
                key,
                index,
                raw,
                offset,
                false,
                false,
            );
        }
        entry.offset = offset;
        Some(PageKey { entry, column, page: PhantomData })
    }

    /// The consistent function for one of the scan's conditions.
    pub fn question(&self, key: &ScanKey) -> Question {
        assert!(key.column() < self.index.key_columns());
        // SAFETY: the state has a function for each key column.
        Question::new(key, unsafe { (*self.state).consistentFn[key.column()] })
    }

    /// The distance functions for all the scan's orderings.
    pub fn ranking(&self, scan: &ScanDesc) -> Ranking {
        let describe = |key: &ScanKey| {
            // SAFETY: as above. The key has its operator's function, which exists.
            let (function, result) = unsafe {
                let operator = key.0.sk_func.fn_oid;
                ((*self.state).distanceFn[key.column()], sys::get_func_rettype(operator))
            };
            assert!(function.fn_oid != sys::InvalidOid, "the opclass has no distance function");
            ((Question::new(key, function), None), result)
        };
        let (orderings, types) = scan.orderings().iter().map(describe).unzip();
        Ranking { orderings, types }
    }
}

/// A function that takes a key and an operand, with the rest of its arguments.
pub struct Question {
    key: sys::ScanKeyData,
    /// Has never been called, and so remembers nothing.
    function: sys::FmgrInfo,
    copies: BigVec<sys::FmgrInfo>,
    /// The operand that has the last copy, and the memory of what that remembers.
    last: Option<(usize, Scratch)>,
    memory: sys::MemoryContext,
    scratch: Scratch,
}

impl Question {
    fn new(key: &ScanKey, function: sys::FmgrInfo) -> Self {
        let (copies, memory) = (BigVec::new(), function.fn_mcxt);
        Self { key: key.0, function, copies, last: None, memory, scratch: Scratch::new() }
    }

    /// Whether `key` may match the operand that has this number in its list, and if so whether the
    /// row must be checked.
    #[inline]
    pub fn ask(&mut self, key: &PageKey, operand: (usize, Value)) -> (bool, bool) {
        let (result, recheck) = self.call(key, operand, true);
        (result.value() != 0, recheck)
    }

    /// `recheck` is what a function means if it does not say.
    #[inline]
    fn call(
        &mut self,
        key: &PageKey,
        (number, operand): (usize, Value),
        mut recheck: bool,
    ) -> (sys::Datum, bool) {
        assert_eq!(key.column + 1, self.key.sk_attno as usize);
        check_for_interrupts();
        let copy = number.min(MOST_COPIES);
        if copy >= self.copies.len() {
            self.copies.resize(copy + 1, self.function);
        }
        if copy == MOST_COPIES && self.last.as_ref().is_none_or(|last| last.0 != number) {
            // SAFETY: that context lasts for the scan.
            let first = || (number, unsafe { memory::within(self.memory, Scratch::new) });
            let (last, memory) = self.last.get_or_insert_with(first);
            // SAFETY: this only reads a variable.
            let fn_mcxt = memory.run(|| unsafe { sys::CurrentMemoryContext });
            (*last, self.copies[copy]) = (number, sys::FmgrInfo { fn_mcxt, ..self.function });
        }
        let (function, mut entry) = (&mut self.copies[copy], key.entry);
        let sys::ScanKeyData { sk_collation, sk_strategy, sk_subtype, .. } = self.key;
        // SAFETY: these are the arguments of a consistent or distance function of the key's column.
        let result = self.scratch.run(|| unsafe {
            let (entry, recheck) = ((&raw mut entry).into(), (&raw mut recheck).into());
            let (strategy, subtype) = (sk_strategy.into(), sk_subtype.into());
            sys::FunctionCall5Coll(
                function,
                sk_collation,
                entry,
                operand.0,
                strategy,
                subtype,
                recheck,
            )
        });
        (result, recheck)
    }
}

/// The orderings of a nearest-first scan.
pub struct Ranking {
    /// Each with its origin, unless that is NULL.
    orderings: BigVec<(Question, Option<sys::Datum>)>,
    /// What their operators return.
    types: BigVec<Oid>,
}

impl Ranking {
    /// Takes on the scan's current origins.
    pub fn aim(&mut self, scan: &ScanDesc) {
        for ((_, origin), key) in self.orderings.iter_mut().zip(scan.orderings()) {
            *origin = (key.0.sk_flags as u32 & sys::SK_ISNULL == 0).then_some(key.0.sk_argument);
        }
    }

    pub fn len(&self) -> usize {
        self.orderings.len()
    }

    pub fn column(&self, ordering: usize) -> usize {
        self.orderings[ordering].0.key.sk_attno as usize - 1
    }

    /// The distance unless it is NULL, and whether it is only a lower bound.
    pub fn measure(&mut self, ordering: usize, key: &PageKey) -> Option<(f64, bool)> {
        let (question, origin) = &mut self.orderings[ordering];
        let (distance, recheck) = question.call(key, (0, Value::new((*origin)?)), false);
        Some((f64::from_bits(distance.value() as u64), recheck))
    }

    /// Tells the executor the distances of the next row.
    pub fn report(
        &self,
        scan: &ScanDesc,
        distances: impl Iterator<Item = Option<f64>>,
        recheck: bool,
    ) {
        let as_raw = |distance: Option<f64>| sys::IndexOrderByDistance {
            value: distance.unwrap_or(0.0),
            isnull: distance.is_none(),
        };
        let mut distances: SmallVec<[_; 2]> = distances.map(as_raw).collect();
        assert!([distances.len(), self.len()] == [scan.orderings().len(); 2]);
        // SAFETY: the scan is live, and both arrays, which are only read, have its orderings' count.
        unsafe {
            let types = self.types.as_ptr().cast_mut();
            sys::index_store_float8_orderby_distances(
                scan.raw,
                types,
                distances.as_mut_ptr(),
                recheck,
            );
        }
    }
}
