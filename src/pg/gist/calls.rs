//! Core's GiST code, for all that is not a hot loop: splits, WAL, and opclasses that are not ours.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ptr;

use smallvec::SmallVec;

use super::page::LONGEST_TUPLE;
use super::support::Entry;
use super::tuple::within_limit;
use crate::pg::OffsetNumber;
use crate::pg::data::descriptor;
use crate::pg::data::memory::{Aligned, Arena, Memory};
use crate::pg::data::order::SortSupport;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{AlignedTuple, Tuple};
use crate::pg::exec::insertion::Insertion;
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
    pub index: &'a Index,
    /// Holds that state, and what the functions remember, unless a statement does.
    _memory: Option<Arena>,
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
        Self { state, index, _memory: Some(memory) }
    }

    /// For an index of the stock method. Core's insert keeps the same state in the same place, so the two
    /// may take turns within a statement.
    pub fn of_insertion(insertion: &'a Insertion) -> Self {
        let (index, info) = (insertion.index, insertion.info);
        assert!(index.stock_method() == Some(StockMethod::Gist) && !info.is_null());
        // SAFETY: `ii_AmCache` is null or that state, and lasts as long as `ii_Context`.
        unsafe {
            if (*info).ii_AmCache.is_null() {
                (*info).ii_AmCache = Memory::new((*info).ii_Context).enter(|| {
                    let state = sys::initGISTstate(index.0);
                    (*state).tempCxt = sys::createTempGistContext();
                    state.cast()
                });
            }
            Self { state: (*info).ii_AmCache.cast(), index, _memory: None }
        }
    }

    pub fn leaf_tuple<'m>(&self, row: Row, tid: Tid, memory: Memory<'m>) -> Tuple<'m> {
        let (values, nulls) = row.raw(self.index.0);
        // SAFETY: the row is one of this index, and is only read.
        self.formed(tid, memory, || unsafe {
            sys::gistFormTuple(self.state, self.index.0, values, nulls, true)
        })
    }

    /// The downlink that covers one or more aligned tuples.
    pub fn downlink<'t, 'm>(
        &self,
        tuples: impl Iterator<Item = Tuple<'t>>,
        tid: Tid,
        memory: Memory<'m>,
    ) -> Tuple<'m> {
        let mut tuples: Vec<_> = tuples.map(Tuple::raw).collect();
        assert!(!tuples.is_empty());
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
        let form = || unsafe {
            let tuple = memory.enter(form);
            (*tuple).t_tid = tid.raw();
            Tuple::from_raw(tuple)
        };
        if self.index.stock_method().is_none() {
            return within_limit(self.index, form);
        }
        let tuple = form();
        if tuple.0.len() > LONGEST_TUPLE {
            // This is where core refuses it, in its own words.
            self.divide([tuple].into_iter(), true);
        }
        tuple
    }

    /// What an insert of `tuple` below `downlink` would put in the downlink's place, if anything.
    pub fn widened<'m>(
        &self,
        downlink: Tuple,
        tuple: Tuple,
        memory: Memory<'m>,
    ) -> Option<Tuple<'m>> {
        let [downlink, tuple] = [downlink, tuple].map(AlignedTuple::new);
        let (downlink, tuple) = (downlink.get().raw(), tuple.get().raw());
        // SAFETY: both are aligned tuples of this index. The result is null, or new in that context.
        memory.enter(|| unsafe {
            let wider = sys::gistgetadjusted(self.index.0, downlink, tuple, self.state);
            (!wider.is_null()).then(|| Tuple::from_raw(wider))
        })
    }

    /// Whether such an insert would leave the downlink as it is.
    pub fn covers(&self, downlink: Tuple, tuple: Tuple) -> bool {
        Memory::current(|memory| self.widened(downlink, tuple, memory).is_none())
    }

    /// A hash of one column of a leaf tuple, the same whether or not it is compressed.
    pub fn hash(&self, tuple: Tuple, column: usize) -> u32 {
        // SAFETY: the index is open, and the value is one of this column.
        AlignedTuple::new(tuple).get().attribute(self.index, column).map_or(0, |value| unsafe {
            let column = descriptor::column(self.index.descriptor(), column);
            sys::datum_image_hash(value.datum(), column.attbyval, column.attlen.into())
        })
    }

    /// Divides two or more tuples among pages, as the opclasses see fit. A single one is an error.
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

    /// Core's insert, which on each inner page takes the downlink that `choose` names. A split asks
    /// the penalty functions which tuples could go to either page, if it `has_second_thoughts`.
    pub fn insert_guided(
        &mut self,
        (table, tuple): (&Table, Tuple),
        choose: &dyn Fn(Page) -> OffsetNumber,
        has_second_thoughts: bool,
    ) {
        // SAFETY: the state is ours, and only the copy ever points at a guide.
        unsafe {
            let guide = |column| Guide {
                choose: (column == 0).then_some(choose),
                chosen: Cell::new(0),
                own: has_second_thoughts.then(|| &raw mut (*self.state).penaltyFn[column]),
            };
            let guides: SmallVec<[_; 4]> = (0..self.index.key_columns()).map(guide).collect();
            let mut state = self.state.read();
            for (penalty, guide) in state.penaltyFn.iter_mut().zip(&guides) {
                penalty.fn_addr = Some(guided_penalty);
                penalty.fn_strict = false;
                penalty.fn_extra = ptr::from_ref(guide).cast_mut().cast();
            }
            sys::gistdoinsert(self.index.0, aligned(tuple), 0, &mut state, table.0, false);
            // The other functions may have cached something.
            state.penaltyFn = (*self.state).penaltyFn;
            self.state.write(state);
        }
    }
}

/// Stands in for the penalty function of one column.
struct Guide<'a> {
    /// The first column makes the choice, and the others are indifferent.
    choose: Option<&'a dyn Fn(Page) -> OffsetNumber>,
    chosen: Cell<OffsetNumber>,
    /// The class's function, if a split is to use that. It is strict, and takes keys by reference.
    own: Option<*mut sys::FmgrInfo>,
}

unsafe extern "C-unwind" fn guided_penalty(info: sys::FunctionCallInfo) -> sys::Datum {
    let body = || {
        // SAFETY: core calls this as a penalty function, during `insert_guided`.
        let ([subtree, key, result], guide) = unsafe {
            let arguments = (*info).args.as_slice(3);
            ([0, 1, 2].map(|at| arguments[at].value), &*(*(*info).flinfo).fn_extra.cast::<Guide>())
        };
        // SAFETY: the first two arguments are entries.
        let entries = [subtree, key].map(|entry| unsafe { &*entry.cast_mut_ptr::<Entry>() });
        let (free, dear) = (0.0, f32::INFINITY);
        let penalty = match (entries[0].page(), guide.choose, guide.own) {
            (None, _, None) => dear,
            (None, _, Some(own)) => match entries.map(Entry::is_null) {
                [true, true] => free,
                // SAFETY: the arguments go on as they came.
                [false, false] => unsafe {
                    return sys::FunctionCall3Coll(own, (*info).fncollation, subtree, key, result);
                },
                _ => dear,
            },
            (Some(_), None, _) => free,
            (Some(page), Some(choose), _) => {
                // Core rates a page's downlinks in order, under one lock.
                if entries[0].offset() == 1 {
                    guide.chosen.set(choose(page));
                }
                if entries[0].offset() == guide.chosen.get() { free } else { dear }
            }
        };
        // SAFETY: that argument is the place for the penalty.
        unsafe { result.cast_mut_ptr::<f32>().write(penalty) };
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
