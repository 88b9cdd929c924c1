//! Core's GiST code, for all that is not a hot loop: splits, WAL, and opclasses that are not ours.

use std::cell::Cell;
use std::cmp::Ordering;
use std::ptr;

use super::am::Built;
use super::buffer::{Exclusive, Locked};
use super::fmgr::Call;
use super::guard::guard;
use super::heap::Source;
use super::memory::Aligned;
use super::order::SortSupport;
use super::page::{Lsn, Page, PageImage};
use super::relation::{Index, Table};
use super::tuple::{self, Tid, Tuple};
use super::value::{Row, Value};
use super::{OffsetNumber, sys};

/// Builds the index by inserting row after row. Core refuses to sort for a method other than its
/// own, so this is for indexes that [`TupleOrder::new`] refuses, or that ask for buffering.
pub fn build_by_inserts(source: &Source) -> Built {
    // SAFETY: these are the arguments that the server gave our build.
    let result = unsafe { *sys::gistbuild(source.table.0, source.index.0, source.info) };
    Built { rows: result.heap_tuples, entries: result.index_tuples }
}

/// The size of a table's files, with its TOAST table.
pub fn table_bytes(table: &Table) -> u64 {
    let (function, table) = (sys::F_PG_TABLE_SIZE.into(), table.oid().into());
    // SAFETY: the function takes a table's OID, and returns a number if the table exists.
    unsafe { sys::OidFunctionCall1Coll(function, sys::InvalidOid, table) }.value() as u64
}

/// The support functions of one index. They live in the memory context that was current when they
/// were looked up. Tuples that they return live in the current one.
pub struct CoreGist {
    state: *mut sys::GISTSTATE,
    index: Index,
}

fn aligned(tuple: Tuple) -> sys::IndexTuple {
    Value::from_parts(&[tuple.0]).pointer()
}

impl CoreGist {
    /// The index stays open for as long as the current memory context lasts.
    pub fn new(index: &Index) -> Self {
        // SAFETY: the index is open, and has GiST's support functions.
        unsafe { Self { state: sys::initGISTstate(index.0), index: Index::new(index.0) } }
    }

    pub fn leaf_tuple<'a>(&self, row: Row, tid: Tid) -> Tuple<'a> {
        let (values, nulls) = (row.values.as_ptr().cast_mut(), row.nulls.as_ptr().cast_mut());
        // SAFETY: the row is one of this index, and is only read.
        tuple::within_limit(&self.index, || unsafe {
            let tuple = sys::gistFormTuple(self.state, self.index.0, values, nulls, true);
            (*tuple).t_tid = tid.raw();
            tuple
        })
    }

    /// The downlink for a page that is not empty.
    pub fn downlink<'a>(&self, page: Page, tid: Tid) -> Tuple<'a> {
        let mut tuples: Vec<_> = page.tuples().map(aligned).collect();
        // SAFETY: the array holds this many tuples of this index.
        tuple::within_limit(&self.index, || unsafe {
            let union =
                sys::gistunion(self.index.0, tuples.as_mut_ptr(), tuples.len() as i32, self.state);
            (*union).t_tid = tid.raw();
            union
        })
    }

    /// Whether an insert of `tuple` below `downlink` would leave the downlink as it is.
    pub fn covers(&self, downlink: Tuple, tuple: Tuple) -> bool {
        let (mut downlink, mut tuple) = (Aligned::new(&[downlink.0]), Aligned::new(&[tuple.0]));
        // SAFETY: both are aligned tuples of this index.
        unsafe { sys::gistgetadjusted(self.index.0, downlink.as_ptr(), tuple.as_ptr(), self.state) }
            .is_null()
    }

    /// A hash of one column of a leaf tuple, the same whether or not it is compressed.
    pub fn hash(&self, tuple: Tuple, column: usize) -> u32 {
        assert!(column < self.index.columns());
        let mut tuple = Aligned::new(&[tuple.0]);
        // SAFETY: it is an aligned tuple of this index.
        unsafe { sys::brisk_attribute_hash(tuple.as_ptr(), column as i32, self.index.descriptor()) }
    }

    /// Divides two or more tuples among pages, as the opclasses see fit.
    pub fn divide<'a>(
        &self,
        tuples: impl Iterator<Item = Tuple<'a>>,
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
        let sys::BriskLockedPage { page, buffer, .. } = target.held;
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
        let (call, guide) =
            unsafe { (Call::new(info), (*(*info).flinfo).fn_extra.cast::<Guide>().as_ref()) };
        let subtree = call.entry(0);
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
        call.output(2, if is_free { 0.0_f32 } else { 1.0 }).0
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
        let support = |column| {
            let function = index.support_function(column, sys::GIST_SORTSUPPORT_PROC)?;
            Some(SortSupport::new(function, index.collation(column)))
        };
        Some(Self { index, columns: (0..index.key_columns()).map(support).collect::<Option<_>>()? })
    }

    /// A word that orders as the tuple does, except that it may tie.
    pub fn abbreviate(&self, tuple: Tuple) -> u64 {
        let mut tuple = Aligned::new(&[tuple.0]);
        // SAFETY: it is an aligned tuple of this index.
        let first = unsafe { tuple::attribute(self.index, tuple.as_ptr(), 0) };
        first.map_or(u64::MAX, |value| self.columns[0].abbreviate(value).unwrap_or(0))
    }

    pub fn compare(&self, a: Tuple, b: Tuple) -> Ordering {
        let mut tuples = [a, b].map(|tuple| Aligned::new(&[tuple.0]));
        let tuples = tuples.each_mut().map(Aligned::as_ptr);
        let by_column = |(column, support): (usize, &SortSupport)| {
            // SAFETY: both are aligned tuples of this index.
            match tuples.map(|tuple| unsafe { tuple::attribute(self.index, tuple, column) }) {
                [Some(a), Some(b)] => support.compare(a, b),
                [a, b] => a.is_none().cmp(&b.is_none()),
            }
        };
        self.columns
            .iter()
            .enumerate()
            .map(by_column)
            .find(|order| order.is_ne())
            .unwrap_or(Ordering::Equal)
    }
}
