//! What the executor and an index scan tell each other.

use std::slice;

use brisk_memory::BigVec;

use super::buffer::{Locked, Shared};
use super::relation::Index;
use super::statement::Reader;
use super::tuple::Tid;
use super::value::Value;
use super::{BlockNumber, Oid, sys};

/// One condition on a column, or one distance to order by.
#[repr(transparent)]
pub struct ScanKey(pub(super) sys::ScanKeyData);

pub enum Operand<'a> {
    IsNull,
    IsNotNull,
    /// The operand is NULL, so no row satisfies the operator.
    Null,
    One(Value<'a>),
    /// An array, of which any element may satisfy the operator.
    Any(Value<'a>),
}

impl ScanKey {
    #[inline]
    pub fn column(&self) -> usize {
        self.0.sk_attno as usize - 1
    }

    #[inline]
    pub fn strategy(&self) -> u16 {
        self.0.sk_strategy
    }

    /// The operator's right-hand type. A constraint check leaves it out, meaning the column's own.
    #[inline]
    pub fn operand_type(&self) -> Oid {
        self.0.sk_subtype
    }

    /// Whether the operand is an array, when it is not NULL.
    pub fn is_list(&self) -> bool {
        self.0.sk_flags as u32 & sys::SK_SEARCHARRAY != 0
    }

    /// The operand, or the elements of a list. They last until the scan is restarted, or until the
    /// current memory context is reset.
    pub fn lasting_operands(&self) -> BigVec<Value<'static>> {
        match self.operand() {
            Operand::One(value) => [Value::new(value.0)].into_iter().collect(),
            Operand::Any(array) => array.copied_elements().into_iter().collect(),
            _ => BigVec::new(),
        }
    }

    #[inline]
    pub fn operand(&self) -> Operand<'_> {
        let (has, value) =
            (|flag| self.0.sk_flags as u32 & flag != 0, Value::new(self.0.sk_argument));
        match () {
            () if has(sys::SK_SEARCHNULL) => Operand::IsNull,
            () if has(sys::SK_SEARCHNOTNULL) => Operand::IsNotNull,
            () if has(sys::SK_ISNULL) => Operand::Null,
            () if has(sys::SK_SEARCHARRAY) => Operand::Any(value),
            () => Operand::One(value),
        }
    }
}

/// A scan in progress.
pub struct ScanDesc {
    pub(super) raw: sys::IndexScanDesc,
    pub index: Index,
}

impl ScanDesc {
    /// # Safety
    /// The scan lasts while the result is in use.
    #[inline]
    pub(super) unsafe fn new(raw: sys::IndexScanDesc) -> Self {
        // SAFETY: a scan holds its index open.
        Self { raw, index: unsafe { Index::new((*raw).indexRelation) } }
    }

    #[inline]
    pub(super) fn read<T>(&self, field: impl FnOnce(&sys::IndexScanDescData) -> T) -> T {
        // SAFETY: the scan is live, and the server does not run while it is borrowed.
        field(unsafe { &*self.raw })
    }

    #[inline]
    fn key_list(&self, (keys, count): (sys::ScanKey, i32)) -> &[ScanKey] {
        // SAFETY: the scan has this many keys, which change only when it is restarted.
        if count == 0 { &[] } else { unsafe { slice::from_raw_parts(keys.cast(), count as usize) } }
    }

    #[inline]
    pub fn conditions(&self) -> &[ScanKey] {
        self.key_list(self.read(|scan| (scan.keyData, scan.numberOfKeys)))
    }

    #[inline]
    pub fn orderings(&self) -> &[ScanKey] {
        self.key_list(self.read(|scan| (scan.orderByData, scan.numberOfOrderBys)))
    }

    #[inline]
    pub fn is_index_only(&self) -> bool {
        self.read(|scan| scan.xs_want_itup)
    }

    /// False on a standby, where the primary's hints say nothing about our snapshots.
    #[inline]
    pub fn trusts_dead_hints(&self) -> bool {
        self.read(|scan| scan.ignore_killed_tuples)
    }

    /// Whether the executor found the row returned last to be dead to everyone.
    #[inline]
    pub fn previous_is_dead(&self) -> bool {
        self.read(|scan| scan.kill_prior_tuple)
    }

    /// Counts a descent in the statistics and for EXPLAIN.
    #[inline]
    pub fn count_search(&self) {
        // SAFETY: the scan is live.
        unsafe { sys::brisk_count_index_scan(self.raw) }
    }

    /// Locks a page for searching, which under SERIALIZABLE is remembered as a read.
    #[inline]
    pub fn read_page(&self, block: BlockNumber) -> Locked<Shared> {
        // SAFETY: the snapshot is this scan's.
        unsafe { Locked::read_under(&self.index, block, self.read(|scan| scan.xs_snapshot)) }
    }

    /// Under SERIALIZABLE, remembers that the scan has read this page of the index.
    pub fn note_read(&self, block: BlockNumber) {
        // SAFETY: the snapshot is this scan's.
        unsafe { sys::PredicateLockPage(self.index.0, block, self.read(|scan| scan.xs_snapshot)) }
    }

    pub fn reader(&self) -> Reader {
        // SAFETY: the snapshot is this scan's.
        unsafe { Reader::of_snapshot(self.read(|scan| scan.xs_snapshot)) }
    }

    #[inline]
    pub fn return_row(&mut self, tid: Tid, recheck: bool) {
        // SAFETY: the scan is live.
        unsafe { ((*self.raw).xs_heaptid, (*self.raw).xs_recheck) = (tid.raw(), recheck) }
    }
}

/// The result of a bitmap scan.
pub struct Bitmap {
    pub(super) raw: *mut sys::TIDBitmap,
    pub(super) added: i64,
}

impl Bitmap {
    pub fn add(&mut self, tids: impl Iterator<Item = Tid>, recheck: bool) {
        let mut tids: smallvec::SmallVec<[_; 64]> = tids.map(Tid::raw).collect();
        if !tids.is_empty() {
            // SAFETY: the executor's bitmap lasts for the call, and the array has this length.
            unsafe { sys::tbm_add_tuples(self.raw, tids.as_mut_ptr(), tids.len() as i32, recheck) };
            self.added += tids.len() as i64;
        }
    }
}
