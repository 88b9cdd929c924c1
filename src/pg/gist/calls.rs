//! Core's GiST code, for all that is not a hot loop: splits, WAL, and opclasses that are not ours.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ptr;

use super::support::Entry;
use super::tuple::within_limit;
use crate::pg::OffsetNumber;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{Aligned, Arena, Memory};
use crate::pg::data::order::SortSupport;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{AlignedTuple, Tuple};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::relation::table::Table;
use crate::pg::storage::buffer::{Exclusive, Locked};
use crate::pg::storage::page::{Lsn, Page, PageImage};
use crate::pg::storage::source::{Built, Source};

/// Builds the index by inserting row after row. Core refuses to sort for a method other than its
/// own, so this is for indexes that [`TupleOrder::new`] refuses, or that ask for buffering.
pub fn build_by_inserts(source: &Source) -> Built {
    assert!(source.index.is_like(StockMethod::Gist));
    // SAFETY: these are the arguments that the server gave our build.
    let result = unsafe { *sys::gistbuild(source.table.0, source.index.0, source.info) };
    Built { rows: result.heap_tuples, entries: result.index_tuples }
}

/// The support functions of one index.
pub struct CoreGist<'a> {
    pub(super) state: *mut sys::GISTSTATE,
    pub(super) index: &'a Index,
    /// Holds that state, and what the functions remember.
    _memory: Arena,
}

/// A copy in the current memory context.
fn aligned(tuple: Tuple) -> sys::IndexTuple {
    Memory::current(|memory| Tuple(memory.join(&[tuple.0])).raw())
}

impl<'a> CoreGist<'a> {
    pub fn new(index: &'a Index) -> Self {
        assert!(index.is_like(StockMethod::Gist));
        let memory = Arena::small();
        // SAFETY: the index is open, and has GiST's support functions.
        let state = memory.memory().enter(|| unsafe { sys::initGISTstate(index.0) });
        Self { state, index, _memory: memory }
    }

    pub fn leaf_tuple<'m>(&self, row: Row, tid: Tid, memory: Memory<'m>) -> Tuple<'m> {
        let (values, nulls) = row.raw(self.index.0);
        // SAFETY: the row is one of this index, and is only read.
        self.formed(tid, memory, || unsafe {
            sys::gistFormTuple(self.state, self.index.0, values, nulls, true)
        })
    }

    /// The downlink for a page that is not empty.
    pub fn downlink<'m>(&self, page: Page, tid: Tid, memory: Memory<'m>) -> Tuple<'m> {
        let mut tuples: Vec<_> = page.tuples().map(Tuple::raw).collect();
        // SAFETY: the array holds this many tuples of this index, which are only read.
        self.formed(tid, memory, || unsafe {
            sys::gistunion(self.index.0, tuples.as_mut_ptr(), tuples.len() as i32, self.state)
        })
    }

    /// `form` allocates a tuple.
    fn formed<'m>(
        &self,
        tid: Tid,
        memory: Memory<'m>,
        form: impl FnOnce() -> sys::IndexTuple,
    ) -> Tuple<'m> {
        // SAFETY: the tuple is a new one in that context.
        within_limit(self.index, || unsafe {
            let tuple = memory.enter(form);
            (*tuple).t_tid = tid.raw();
            Tuple::from_raw(tuple)
        })
    }

    /// Whether an insert of `tuple` below `downlink` would leave the downlink as it is.
    pub fn covers(&self, downlink: Tuple, tuple: Tuple) -> bool {
        let [downlink, tuple] = [downlink, tuple].map(AlignedTuple::new);
        // SAFETY: both are aligned tuples of this index.
        unsafe {
            sys::gistgetadjusted(self.index.0, downlink.get().raw(), tuple.get().raw(), self.state)
        }
        .is_null()
    }

    /// A hash of one column of a leaf tuple, the same whether or not it is compressed.
    pub fn hash(&self, tuple: Tuple, column: usize) -> u32 {
        // SAFETY: the index is open, and the value is one of this column.
        AlignedTuple::new(tuple).get().attribute(self.index, column).map_or(0, |value| unsafe {
            let column = descriptor::column(self.index.descriptor(), column);
            sys::datum_image_hash(value.datum(), column.attbyval, column.attlen.into())
        })
    }

    /// Divides two or more tuples among pages, as the opclasses see fit.
    pub fn divide<'t>(
        &self,
        tuples: impl Iterator<Item = Tuple<'t>>,
        is_leaf: bool,
    ) -> Vec<PageImage> {
        let mut tuples: Vec<_> = tuples.map(aligned).collect();
        let (mut blank, mut pages) = (PageImage::new(is_leaf), Vec::new());
        // SAFETY: the array holds this many tuples of this index. Each part of the result lists
        // its tuples back to back.
        unsafe {
            let count = tuples.len() as i32;
            let mut next = sys::gistSplit(
                self.index.0,
                blank.as_raw(),
                tuples.as_mut_ptr(),
                count,
                self.state,
            );
            while let Some(part) = next.as_ref() {
                let (mut page, mut at) = (blank.clone(), part.list);
                for _ in 0..part.block.num {
                    let tuple = Tuple::from_raw(at);
                    page.push(tuple);
                    at = at.byte_add(tuple.0.len());
                }
                pages.push(page);
                next = part.next;
            }
        }
        pages
    }

    /// Adds `tuple` to a page, in place of the tuple at `replaced` if that is given, and returns the
    /// page's new LSN. Returns `None`, with nothing changed, if that would take a split.
    pub fn place(
        &self,
        table: &Table,
        target: &mut Locked<Exclusive>,
        tuple: Tuple,
        replaced: Option<OffsetNumber>,
    ) -> Option<Lsn> {
        let (mut copy, replaced) = (Aligned::new(&[tuple.0]), replaced.unwrap_or(0));
        assert!(usize::from(replaced) <= target.page().len() && !target.page().is_deleted());
        let mut tuple: sys::IndexTuple = copy.as_ptr();
        let (page, buffer) = (target.raw, target.buffer);
        // SAFETY: the page is locked exclusively and has room, so core changes and logs it alone.
        unsafe {
            if sys::gistnospace(page, &mut tuple, 1, replaced, 0) {
                return None;
            }
            let (index, no_buffer) = (self.index.0, sys::InvalidBuffer as sys::Buffer);
            sys::CheckForSerializableConflictIn(
                index,
                ptr::null_mut(),
                sys::BufferGetBlockNumber(buffer),
            );
            let (no_block, mut splits) = (ptr::null_mut(), ptr::null_mut());
            sys::gistplacetopage(
                index,
                0,
                self.state,
                buffer,
                &mut tuple,
                1,
                replaced,
                no_block,
                no_buffer,
                &mut splits,
                true,
                table.0,
                false,
            );
            Some(sys::BufferGetLSNAtomic(buffer))
        }
    }

    /// Core's insert, which descends by the opclasses' penalties.
    pub fn insert(&mut self, table: &Table, tuple: Tuple) {
        // SAFETY: it is an aligned leaf tuple of this index.
        unsafe { sys::gistdoinsert(self.index.0, aligned(tuple), 0, self.state, table.0, false) }
    }

    /// Core's insert, which on each inner page takes the downlink that `choose` names. Its splits
    /// follow the picksplit functions alone, with no second thoughts about single tuples.
    pub fn insert_guided(
        &mut self,
        table: &Table,
        tuple: Tuple,
        choose: &dyn Fn(Page) -> OffsetNumber,
    ) {
        let guide = Guide { choose, chosen: Cell::new(0) };
        // SAFETY: the state is ours, and only the copy ever points at `guide`.
        unsafe {
            let mut state = self.state.read();
            for (column, penalty) in
                state.penaltyFn[..self.index.key_columns()].iter_mut().enumerate()
            {
                penalty.fn_addr = Some(guided_penalty);
                penalty.fn_strict = false;
                penalty.fn_extra = if column == 0 {
                    (&raw const guide).cast_mut().cast()
                } else {
                    ptr::null_mut()
                };
            }
            sys::gistdoinsert(self.index.0, aligned(tuple), 0, &mut state, table.0, false);
            // The other functions may have cached something.
            state.penaltyFn = (*self.state).penaltyFn;
            self.state.write(state);
        }
    }
}

struct Guide<'a> {
    choose: &'a dyn Fn(Page) -> OffsetNumber,
    chosen: Cell<OffsetNumber>,
}

unsafe extern "C-unwind" fn guided_penalty(info: sys::FunctionCallInfo) -> sys::Datum {
    let body = || {
        // SAFETY: core calls this as a penalty function, during `insert_guided`.
        let (subtree, result, guide) = unsafe {
            let arguments = (*info).args.as_slice(3);
            let guide = (*(*info).flinfo).fn_extra.cast::<Guide>().as_ref();
            (&*arguments[0].value.cast_mut_ptr::<Entry>(), arguments[2].value, guide)
        };
        let is_free = match (subtree.page(), guide) {
            // A split asks whether a tuple could go to the other page as well.
            (None, _) => false,
            (Some(_), None) => true,
            (Some(page), Some(guide)) => {
                // Core rates a page's downlinks in order, under one lock.
                if subtree.offset() == 1 {
                    guide.chosen.set((guide.choose)(page));
                }
                subtree.offset() == guide.chosen.get()
            }
        };
        // SAFETY: that argument is the place for the penalty.
        unsafe { result.cast_mut_ptr::<f32>().write(if is_free { 0.0 } else { 1.0 }) };
        result
    };
    // SAFETY: the server is the caller.
    unsafe { guard(body) }
}

/// The order that the opclasses of an index give its leaf tuples.
pub struct TupleOrder<'a> {
    index: &'a Index,
    columns: Vec<SortSupport>,
}

impl<'a> TupleOrder<'a> {
    /// `None` unless every key column has sort support.
    pub fn new(index: &'a Index) -> Option<Self> {
        assert!(index.is_like(StockMethod::Gist));
        let support = |column| SortSupport::for_gist(index, column);
        Some(Self { index, columns: (0..index.key_columns()).map(support).collect::<Option<_>>()? })
    }

    /// A word that orders as the tuple does, except that it may tie.
    pub fn abbreviate(&self, tuple: Tuple) -> u64 {
        let tuple = AlignedTuple::new(tuple);
        let first = tuple.get().attribute(self.index, 0);
        first.map_or(u64::MAX, |value| self.columns[0].abbreviate(value).unwrap_or(0))
    }

    pub fn compare(&self, a: Tuple, b: Tuple) -> Ordering {
        let tuples = [a, b].map(AlignedTuple::new);
        let by_column = |(column, support): (usize, &SortSupport)| match tuples
            .each_ref()
            .map(|tuple| tuple.get().attribute(self.index, column))
        {
            [Some(a), Some(b)] => support.compare(a, b),
            [a, b] => a.is_none().cmp(&b.is_none()),
        };
        self.columns
            .iter()
            .enumerate()
            .map(by_column)
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }
}
