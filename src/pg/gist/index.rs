//! What an open GiST index tells, beyond any index.

use crate::pg::data::descriptor;
use crate::pg::data::function::Function;
use crate::pg::data::memory::Aligned;
use crate::pg::data::value::Storage;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;

/// The storage parameters of a GiST index.
pub struct GistOptions {
    pub fillfactor: usize,
    pub buffering: bool,
}

const DEFAULT_FILLFACTOR: usize = 90;

/// Support functions of a GiST class.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Support {
    Consistent = sys::GIST_CONSISTENT_PROC,
    Union = sys::GIST_UNION_PROC,
    Compress = sys::GIST_COMPRESS_PROC,
}

impl Index {
    pub fn gist_function(&self, column: usize, which: Support) -> Option<Function> {
        assert!(self.is_like(StockMethod::Gist));
        self.support_function(column, which as u32).map(Function)
    }

    /// Whether a column's class takes a key with these bytes, of the length that it stores, to equal itself.
    pub fn finds_same(&self, column: usize, key: &[u8]) -> bool {
        assert!(self.is_like(StockMethod::Gist) && column < self.key_columns());
        let (mut copy, mut is_same) = (Aligned::new(&[key]), false);
        // SAFETY: the index has this column, and the key is checked to be like its own. These are the
        // function's arguments.
        unsafe {
            assert!(descriptor::storage(self.descriptor(), column) == Storage::Fixed(key.len()));
            let function =
                sys::index_getprocinfo(self.0, column as i16 + 1, sys::GIST_EQUAL_PROC as u16);
            let (key, result) = (copy.as_ptr::<u8>().into(), (&raw mut is_same).into());
            sys::FunctionCall3Coll(function, sys::InvalidOid, key, key, result);
        }
        is_same
    }

    /// Whether the union function of a GiST column is the one exported as `symbol`.
    pub fn unites_with(
        &self,
        column: usize,
        symbol: unsafe extern "C-unwind" fn(sys::FunctionCallInfo) -> sys::Datum,
    ) -> bool {
        assert!(self.is_like(StockMethod::Gist) && column < self.key_columns());
        // SAFETY: the index has this column, and the lookup fails with an error if it must.
        let function = unsafe {
            (*sys::index_getprocinfo(self.0, column as i16 + 1, sys::GIST_UNION_PROC as u16))
                .fn_addr
        };
        function.is_some_and(|function| std::ptr::fn_addr_eq(function, symbol))
    }

    pub fn gist_options(&self) -> GistOptions {
        assert!(self.is_like(StockMethod::Gist));
        // SAFETY: both GiST methods parse their options into this struct.
        match unsafe { (*self.0).rd_options.cast::<sys::GiSTOptions>().as_ref() } {
            None => GistOptions { fillfactor: DEFAULT_FILLFACTOR, buffering: false },
            Some(options) => GistOptions {
                fillfactor: options.fillfactor as usize,
                buffering: options.buffering_mode
                    == sys::GistOptBufferingMode::GIST_OPTION_BUFFERING_ON,
            },
        }
    }
}
