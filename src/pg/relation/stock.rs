//! PostgreSQL's own index methods.

use std::ptr;

use once_cell::sync::OnceCell;

use crate::pg::Oid;
use crate::pg::ffi::sys;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StockMethod {
    Btree,
    Hash,
    Gist,
    Gin,
}

/// Each with its OID and its handler function's.
const METHODS: [(StockMethod, Oid, u32); 4] = [
    (StockMethod::Btree, sys::BTREE_AM_OID, sys::F_BTHANDLER),
    (StockMethod::Hash, sys::HASH_AM_OID, sys::F_HASHHANDLER),
    (StockMethod::Gist, sys::GIST_AM_OID, sys::F_GISTHANDLER),
    (StockMethod::Gin, sys::GIN_AM_OID, sys::F_GINHANDLER),
];

impl StockMethod {
    pub(in crate::pg) fn with_oid(method: Oid) -> Option<Self> {
        METHODS.iter().find(|known| known.1 == method).map(|known| known.0)
    }

    /// Core's functions for it. This reads no catalog.
    #[inline]
    pub(in crate::pg) fn routine(self) -> &'static sys::IndexAmRoutine {
        static ROUTINES: [OnceCell<sys::IndexAmRoutine>; 4] = [const { OnceCell::new() }; 4];
        // SAFETY: a handler takes no arguments, and returns a routine.
        ROUTINES[self as usize].get_or_init(|| unsafe {
            *sys::OidFunctionCall0Coll(METHODS[self as usize].2.into(), sys::InvalidOid)
                .cast_mut_ptr()
        })
    }

    /// Whether a routine is this method's, or one of ours that has its pages, classes and options.
    #[inline]
    pub(in crate::pg) fn underlies(self, routine: &sys::IndexAmRoutine) -> bool {
        routine.amoptions.zip(self.routine().amoptions).is_some_and(|(a, b)| ptr::fn_addr_eq(a, b))
    }
}
