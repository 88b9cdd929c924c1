//! Puts our scan in front of core's, for one index of the stock method.
//!
//! A scan that core began can meet our functions: it may have begun before they were put in, or we may
//! have left it to core. So each function recognises our scans, and passes the others on. Ours never meet
//! core's functions, since an open index keeps its routine.

use std::ffi::c_int;

use super::method::{self, Scan, Searches, is_ours};
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::guard::guard;
use crate::pg::ffi::{bare, sys};
use crate::pg::hooks::swap::swap;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod::Gist;

/// Our scan for indexes of the stock method.
pub trait StockSearches: Searches {
    /// Whether a scan that has so many distances to order by is to be ours.
    fn takes(index: &Index, orderings: usize) -> bool;

    /// Whether its current operands are ours too. If not, the scan is core's from then on.
    fn takes_operands(scan: &ScanDesc) -> bool;

    /// Sees each search of a scan that is core's, once that has its conditions.
    fn note_left(scan: &ScanDesc, orderings: usize);
}

/// No scan is ours unless all of these are.
pub fn take_scans<S: StockSearches>(index: &Index) {
    // SAFETY: each of ours does the work for a scan of ours, and calls core's for any other.
    let _ = unsafe {
        swap(index, Gist, |it| &mut it.amendscan, end_scan::<S> as _)
            && swap(index, Gist, |it| &mut it.amgetbitmap, fill_bitmap::<S> as _)
            && swap(index, Gist, |it| &mut it.amgettuple, next_row::<S> as _)
            && swap(index, Gist, |it| &mut it.amrescan, restart_scan::<S> as _)
            && swap(index, Gist, |it| &mut it.ambeginscan, begin_scan::<S> as _)
    };
}

unsafe extern "C-unwind" fn begin_scan<S: StockSearches>(
    index: sys::Relation,
    conditions: c_int,
    orderings: c_int,
) -> sys::IndexScanDesc {
    // SAFETY: the server is the caller, with an open index. The arguments go on as they came.
    unsafe {
        match guard(|| S::takes(&Index::new(index), orderings as usize)) {
            true => method::begin_scan::<S>(index, conditions, orderings),
            false => bare::gistbeginscan(index, conditions, orderings),
        }
    }
}

unsafe extern "C-unwind" fn restart_scan<S: StockSearches>(
    raw: sys::IndexScanDesc,
    conditions: sys::ScanKey,
    condition_count: c_int,
    orderings: sys::ScanKey,
    ordering_count: c_int,
) {
    // SAFETY: the server is the caller, with a live scan. The arguments go on as they came.
    unsafe {
        if is_ours(raw) && !conditions.is_null() && (*raw).numberOfKeys > 0 {
            guard(|| {
                (*raw).keyData.copy_from(conditions, (*raw).numberOfKeys as usize);
                if !S::takes_operands(&method::open::<S>(raw).1) {
                    method::hand_to_core::<S>(raw);
                }
            });
        }
        let restart = if is_ours(raw) { method::restart_scan::<S> } else { bare::gistrescan };
        restart(raw, conditions, condition_count, orderings, ordering_count);
        if !is_ours(raw) {
            guard(|| S::note_left(&ScanDesc::new(raw), (*raw).numberOfOrderBys as usize));
        }
    }
}

unsafe extern "C-unwind" fn next_row<S: StockSearches>(
    raw: sys::IndexScanDesc,
    direction: sys::ScanDirection::Type,
) -> bool {
    // SAFETY: as above.
    unsafe {
        match is_ours(raw) {
            true => method::next_row::<S>(raw, direction),
            false => bare::gistgettuple(raw, direction),
        }
    }
}

/// A bitmap scan begins with its query, which for a parallel worker is always before the swap. But it
/// keeps nothing from one search to the next, so we can run the search of one that core began.
unsafe extern "C-unwind" fn fill_bitmap<S: StockSearches>(
    raw: sys::IndexScanDesc,
    bitmap: *mut sys::TIDBitmap,
) -> i64 {
    // SAFETY: as above. Core has stored the conditions in the scan, where ours expects them.
    unsafe {
        if is_ours(raw) {
            return method::fill_bitmap::<S>(raw, bitmap);
        }
        let added = guard(|| {
            let (mut scan, mut bitmap) = (ScanDesc::new(raw), Bitmap { raw: bitmap, added: 0 });
            (S::takes(scan.index, 0) && S::takes_operands(&scan)).then(|| {
                let mut state = S::Scan::begin(&scan);
                state.restart(&mut scan);
                state.fill(&scan, &mut bitmap);
                state.end(&scan);
                bitmap.added
            })
        });
        added.unwrap_or_else(|| bare::gistgetbitmap(raw, bitmap))
    }
}

unsafe extern "C-unwind" fn end_scan<S: StockSearches>(raw: sys::IndexScanDesc) {
    // SAFETY: as above.
    unsafe { if is_ours(raw) { method::end_scan::<S>(raw) } else { bare::gistendscan(raw) } }
}
