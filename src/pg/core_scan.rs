//! Core's GiST scan, run inside one of ours.

use super::scan::{Bitmap, ScanDesc};
use super::sys;
use super::tuple::Tid;
use super::value::Value;

/// What core is told in place of a condition with an array, which it does not understand.
pub enum StandIn<'a> {
    Element(Value<'a>),
    NotNull,
}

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

    /// Starts a search with the keys of `outer`. Each array gets a stand-in, which must last until
    /// the next start.
    pub fn start<'a>(
        &mut self,
        outer: &ScanDesc,
        mut stand_ins: impl Iterator<Item = StandIn<'a>>,
    ) {
        let mut keys: smallvec::SmallVec<[_; 4]> =
            outer.conditions().iter().map(|key| key.0).collect();
        let is_array = |key: &&mut sys::ScanKeyData| {
            key.sk_flags as u32 & (sys::SK_SEARCHARRAY | sys::SK_ISNULL) == sys::SK_SEARCHARRAY
        };
        for key in keys.iter_mut().filter(is_array) {
            (key.sk_flags, key.sk_argument) =
                match stand_ins.next().expect("a stand-in for each array") {
                    StandIn::Element(value) => (0, value.0),
                    StandIn::NotNull => {
                        ((sys::SK_ISNULL | sys::SK_SEARCHNOTNULL) as i32, sys::Datum::null())
                    }
                };
        }
        // SAFETY: both scans are live, and have the same numbers of keys.
        unsafe {
            sys::brisk_share_scan_state(outer.raw, self.inner);
            let (orderings, count) = ((*outer.raw).orderByData, (*outer.raw).numberOfOrderBys);
            sys::gistrescan(self.inner, keys.as_mut_ptr(), keys.len() as i32, orderings, count);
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
