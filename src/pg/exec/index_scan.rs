//! What the executor and an index scan tell each other.

use std::cell::RefCell;
use std::slice;

use smallvec::SmallVec;

use super::insertion::Reader;
use crate::pg::data::tid::Tid;
use crate::pg::data::value::{Storage, Value};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::{BlockNumber, Oid};

/// One condition on a column, or one distance to order by.
#[repr(transparent)]
pub struct ScanKey(pub(in crate::pg) sys::ScanKeyData);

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

    /// The same, never left out.
    #[inline]
    pub fn declared_type(&self, index: &Index) -> Oid {
        let declared = Some(self.operand_type()).filter(|&it| it != sys::InvalidOid);
        declared.unwrap_or_else(|| index.opclass_type(self.column()))
    }

    /// Whether the operand is an array, when it is not NULL.
    pub fn is_list(&self) -> bool {
        self.0.sk_flags as u32 & sys::SK_SEARCHARRAY != 0
    }

    /// How an operand that is no list is passed. One of which nothing is known counts as a word, which
    /// can only be handed on.
    #[inline]
    fn operand_storage(&self, index: &Index) -> Storage {
        let of_bounds = || {
            // SAFETY: each lookup gives an invalid OID for a type of another kind.
            unsafe {
                let column = index.value_type(self.column());
                let range =
                    Some(sys::get_multirange_range(column)).filter(|&it| it != sys::InvalidOid);
                Storage::of_type(sys::get_range_subtype(range.unwrap_or(column)))
            }
        };
        match self.operand_type() {
            sys::InvalidOid => index.value_storage(self.column()),
            known => Storage::of_type(known).or_else(of_bounds).unwrap_or(Storage::Word),
        }
    }
}

/// How the operands of a scan are passed, by their columns and types. To find that out may take several lookups.
#[derive(Default)]
pub(in crate::pg) struct KnownOperands(RefCell<SmallVec<[(usize, Oid, Storage); 2]>>);

/// A scan in progress.
pub struct ScanDesc<'a> {
    pub(in crate::pg) known: Option<&'a KnownOperands>,
    pub(in crate::pg) raw: sys::IndexScanDesc,
    pub index: &'a Index,
}

impl ScanDesc<'_> {
    /// # Safety
    /// The scan lasts while the result, or its index, is in use.
    #[inline]
    pub(in crate::pg) unsafe fn new(raw: sys::IndexScanDesc) -> Self {
        // SAFETY: a scan holds its index open.
        let index = unsafe { Index::in_field(&raw const (*raw).indexRelation) };
        Self { raw, known: None, index }
    }

    #[inline]
    pub(in crate::pg) fn read<T>(&self, field: impl FnOnce(&sys::IndexScanDescData) -> T) -> T {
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

    /// That of one of its conditions or orderings.
    #[inline]
    pub fn operand<'k>(&'k self, key: &'k ScanKey) -> Operand<'k> {
        let is_among = |keys: &[ScanKey]| keys.as_ptr_range().contains(&std::ptr::from_ref(key));
        assert!(is_among(self.conditions()) || is_among(self.orderings()));
        let has = |flag| key.0.sk_flags as u32 & flag != 0;
        // SAFETY: the operand is of the operator's right-hand type, and lasts as long as the key.
        let value = |storage| unsafe { Value::from_datum(key.0.sk_argument, storage) };
        match () {
            () if has(sys::SK_SEARCHNULL) => Operand::IsNull,
            () if has(sys::SK_SEARCHNOTNULL) => Operand::IsNotNull,
            () if has(sys::SK_ISNULL) => Operand::Null,
            () if has(sys::SK_SEARCHARRAY) => Operand::Any(value(Storage::Varlena)),
            () => Operand::One(value(self.storage_for(key))),
        }
    }

    #[inline]
    fn storage_for(&self, key: &ScanKey) -> Storage {
        let Some(KnownOperands(known)) = self.known else { return key.operand_storage(self.index) };
        let (mut known, kind) = (known.borrow_mut(), (key.column(), key.operand_type()));
        known.iter().find(|it| (it.0, it.1) == kind).map(|it| it.2).unwrap_or_else(|| {
            let storage = key.operand_storage(self.index);
            known.push((kind.0, kind.1, storage));
            storage
        })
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
    pub(in crate::pg) raw: *mut sys::TIDBitmap,
    pub(in crate::pg) added: i64,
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
