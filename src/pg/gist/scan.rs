//! Core's GiST scan, run inside one of ours, and the opclasses' functions that it would call.

use std::marker::PhantomData;

use brisk_memory::BigVec;
use smallvec::SmallVec;

use super::calls::CoreGist;
use crate::pg::data::memory::{Arena, Memory, Scratch};
use crate::pg::data::tid::Tid;
use crate::pg::data::value::Value;
use crate::pg::exec::index_scan::{Bitmap, Operand, ScanDesc, ScanKey};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::page::Page;
use crate::pg::{OffsetNumber, Oid};

/// An opclass may keep what it makes of an operand with its function. This many operands of a list
/// get a copy of the function each, and the rest take turns with one more.
const MOST_COPIES: usize = 1024;

pub struct CoreScan<'a> {
    inner: sys::IndexScanDesc,
    outer: sys::IndexScanDesc,
    /// Core's scan holds nothing but memory.
    memory: Arena,
    index: PhantomData<&'a Index>,
}

impl<'a> CoreScan<'a> {
    pub fn new(outer: &ScanDesc<'a>) -> Self {
        assert!(outer.index.is_like(StockMethod::Gist));
        let (conditions, orderings, memory) =
            (outer.conditions().len() as i32, outer.orderings().len() as i32, Arena::small());
        // SAFETY: the index is open, and has GiST's support functions.
        let inner = memory
            .memory()
            .enter(|| unsafe { sys::gistbeginscan(outer.index.0, conditions, orderings) });
        Self { inner, outer: outer.raw, memory, index: PhantomData }
    }

    /// Starts a search with the keys of `outer`, none of which is a list.
    pub fn start(&mut self, outer: &ScanDesc) {
        assert!(outer.raw == self.outer && !outer.conditions().iter().any(ScanKey::is_list));
        // SAFETY: both scans are live, and have the same numbers of keys. Core copies them.
        self.memory.memory().enter(|| unsafe {
            let (from, to) = (&*outer.raw, &mut *self.inner);
            (to.heapRelation, to.xs_snapshot) = (from.heapRelation, from.xs_snapshot);
            to.ignore_killed_tuples = from.ignore_killed_tuples;
            #[cfg(feature = "pg18")]
            {
                to.instrument = from.instrument;
            }
            let sys::IndexScanDescData {
                keyData, numberOfKeys, orderByData, numberOfOrderBys, ..
            } = *outer.raw;
            sys::gistrescan(self.inner, keyData, numberOfKeys, orderByData, numberOfOrderBys);
            (*outer.raw).xs_orderbyvals = (*self.inner).xs_orderbyvals;
            (*outer.raw).xs_orderbynulls = (*self.inner).xs_orderbynulls;
        });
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

/// One column of a tuple on a page, in the form that its opclass takes.
pub struct PageKey<'a> {
    entry: sys::GISTENTRY,
    column: usize,
    /// As the index stores it.
    pub stored: Value<'a>,
}

impl PageKey<'_> {
    pub fn offset(&self) -> OffsetNumber {
        self.entry.offset
    }
}

impl CoreGist<'_> {
    /// `None` for NULL.
    pub fn key<'a>(
        &self,
        page: Page<'a>,
        offset: OffsetNumber,
        column: usize,
        memory: Memory<'a>,
    ) -> Option<PageKey<'a>> {
        assert!(column < self.index.key_columns());
        let (stored, mut entry) =
            (page.tuple(offset).attribute(self.index, column)?, sys::GISTENTRY::default());
        let (index, page) = (self.index.0, page.bytes().as_ptr().cast_mut().cast());
        // SAFETY: the key is one of this column, on that page. Neither is written to.
        memory.enter(|| unsafe {
            sys::gistdentryinit(
                self.state,
                column as i32,
                &mut entry,
                stored.datum(),
                index,
                page,
                offset,
                false,
                false,
            );
        });
        entry.offset = offset;
        Some(PageKey { entry, column, stored })
    }

    /// The consistent function for one of a scan's conditions.
    pub fn question(&self, key: &ScanKey) -> Question {
        assert!(key.column() < self.index.key_columns());
        // SAFETY: the state has a function for each key column.
        unsafe { Question::new(key, &raw mut (*self.state).consistentFn[key.column()]) }
    }

    /// The distance functions for all the scan's orderings.
    pub fn ranking(&self, scan: &ScanDesc) -> Ranking {
        let describe = |key: &ScanKey| {
            // SAFETY: as above. The key has its operator's function, which exists.
            unsafe {
                let operator = key.0.sk_func.fn_oid;
                let function = &raw mut (*self.state).distanceFn[key.column()];
                assert!(
                    (*function).fn_oid != sys::InvalidOid,
                    "the opclass has no distance function"
                );
                (Question::new(key, function), sys::get_func_rettype(operator))
            }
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
    /// Holds what those remember.
    _state: Arena,
    /// The operand that has the last copy, and the memory of what that remembers.
    last: Option<(usize, Scratch)>,
    operands: BigVec<sys::Datum>,
    operand_memory: Scratch,
    scratch: Scratch,
}

impl Question {
    /// # Safety
    /// The function is live, and takes the key's column.
    unsafe fn new(key: &ScanKey, original: *mut sys::FmgrInfo) -> Self {
        let (state, mut function) = (Arena::small(), sys::FmgrInfo::default());
        // SAFETY: as the caller promises. A class's options hang on its function, and are copied too.
        unsafe {
            sys::fmgr_info_copy(&mut function, original, state.memory().raw());
            function.fn_expr =
                state.memory().enter(|| sys::copyObjectImpl(function.fn_expr.cast())).cast();
        }
        let (copies, operands, operand_memory, scratch) =
            (BigVec::new(), BigVec::new(), Scratch::new(), Scratch::new());
        Self {
            key: key.0,
            function,
            copies,
            _state: state,
            last: None,
            operands,
            operand_memory,
            scratch,
        }
    }

    /// Takes copies of the key's present operands, NULLs left out, and returns how many they are.
    pub fn aim(&mut self, scan: &ScanDesc, key: &ScanKey) -> usize {
        assert!((key.0.sk_attno, key.0.sk_subtype) == (self.key.sk_attno, self.key.sk_subtype));
        let Self { operands, operand_memory, last, .. } = self;
        operands.clear();
        *last = None;
        operand_memory.lend(|memory| match scan.operand(key) {
            Operand::One(value) => operands.push(value.copy_to(memory).datum()),
            Operand::Any(array) => {
                operands.extend(array.copy_to(memory).elements(memory).map(Value::datum))
            }
            _ => {}
        });
        operands.len()
    }

    /// Whether `key` may match the operand that has this number, and if so whether the row must be
    /// checked.
    #[inline]
    pub fn ask(&mut self, key: &PageKey, operand: usize) -> (bool, bool) {
        let (result, recheck) = self.call(key, operand, true);
        (result.value() != 0, recheck)
    }

    /// `recheck` is what a function means if it does not say.
    #[inline]
    fn call(&mut self, key: &PageKey, number: usize, mut recheck: bool) -> (sys::Datum, bool) {
        assert_eq!(key.column + 1, self.key.sk_attno as usize);
        check_for_interrupts();
        let (operand, copy) = (self.operands[number], number.min(MOST_COPIES));
        if copy >= self.copies.len() {
            self.copies.resize(copy + 1, self.function);
        }
        if copy == MOST_COPIES && self.last.as_ref().is_none_or(|last| last.0 != number) {
            let (last, memory) = self.last.get_or_insert_with(|| (number, Scratch::new()));
            let fn_mcxt = memory.lend(Memory::raw);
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
                operand,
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
    orderings: BigVec<Question>,
    /// What their operators return.
    types: BigVec<Oid>,
}

impl Ranking {
    /// Takes on the scan's current origins.
    pub fn aim(&mut self, scan: &ScanDesc) {
        for (question, key) in self.orderings.iter_mut().zip(scan.orderings()) {
            question.aim(scan, key);
        }
    }

    pub fn len(&self) -> usize {
        self.orderings.len()
    }

    pub fn column(&self, ordering: usize) -> usize {
        self.orderings[ordering].key.sk_attno as usize - 1
    }

    /// The distance unless it is NULL, and whether it is only a lower bound.
    pub fn measure(&mut self, ordering: usize, key: &PageKey) -> Option<(f64, bool)> {
        let question = Some(&mut self.orderings[ordering]).filter(|it| !it.operands.is_empty())?;
        let (distance, recheck) = question.call(key, 0, false);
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
