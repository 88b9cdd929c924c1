//! What an open index tells.

use std::ffi::CStr;
use std::fmt;

use smallvec::SmallVec;

use super::{Held, Table, is_private, is_system, printable};
use crate::pg::value::Value;
use crate::pg::{BlockNumber, Oid, sys};

/// An index that the server holds open for us. It displays as its quoted name.
pub struct Index(pub(in crate::pg) sys::Relation);

/// The storage parameters of a GiST index.
pub struct GistOptions {
    pub fillfactor: usize,
    pub buffering: bool,
}

const DEFAULT_FILLFACTOR: usize = 90;

impl Index {
    /// # Safety
    /// The relation is an index, and stays open while the result is in use.
    pub(in crate::pg) unsafe fn new(relation: sys::Relation) -> Self {
        Self(relation)
    }

    #[inline]
    pub(super) fn form(&self) -> &sys::FormData_pg_index {
        // SAFETY: an open index has its catalog row. A reload overwrites it in place.
        unsafe { &*(*self.0).rd_index }
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        self.form().indexrelid
    }

    pub fn table(&self) -> Oid {
        self.form().indrelid
    }

    pub fn is_btree(&self) -> bool {
        // SAFETY: the index is open.
        unsafe { (*(*self.0).rd_rel).relam == sys::BTREE_AM_OID }
    }

    /// The bytes of a row's columns, on average, by the table's statistics or else by their types.
    pub fn estimated_width(&self) -> usize {
        let width = |(column, position): (usize, Option<usize>)| {
            // SAFETY: the index has this column, and the lookups only read catalogs.
            unsafe {
                let attribute = &*sys::brisk_attribute_form(self.descriptor(), column as i32);
                let known = position.map(|at| sys::get_attavgwidth(self.table(), at as i16 + 1));
                let by_type = || sys::get_typavgwidth(attribute.atttypid, attribute.atttypmod);
                known.filter(|&width| width > 0).unwrap_or_else(by_type) as usize
            }
        };
        self.table_columns().enumerate().map(width).sum()
    }

    pub fn hold(&self) -> Held<Self> {
        // SAFETY: an open relation is locked.
        unsafe { Held::open_locked(self.oid(), Self) }
    }

    /// Its OID and its file's. The file is another after REINDEX or TRUNCATE.
    pub fn identity(&self) -> (Oid, Oid) {
        // SAFETY: the index is open.
        (self.oid(), unsafe { (*(*self.0).rd_rel).relfilenode })
    }

    /// Whether no other process can use its file: it is temporary, or made in this transaction.
    pub fn is_private(&self) -> bool {
        // SAFETY: the index is open.
        is_private(unsafe { &*self.0 })
    }

    pub(in crate::pg) fn is_system(&self) -> bool {
        is_system(self.form().indrelid)
    }

    pub(in crate::pg) fn is_ready(&self) -> bool {
        self.form().indisready
    }

    pub fn is_unique(&self) -> bool {
        self.form().indisunique
    }

    /// Whether it enforces an exclusion constraint or a deferrable one, and so is searched.
    pub fn is_searched_by_constraint(&self) -> bool {
        self.form().indisexclusion || !self.form().indimmediate
    }

    /// For each column, its position in the table, or `None` for an expression.
    pub(in crate::pg) fn table_columns(&self) -> impl Iterator<Item = Option<usize>> {
        // SAFETY: the catalog row has a number for each column, past the end of the struct.
        let numbers = unsafe {
            let first = (&raw const (*(*self.0).rd_index).indkey.values).cast::<i16>();
            std::slice::from_raw_parts(first, self.columns())
        };
        numbers.iter().map(|&number| usize::try_from(number - 1).ok())
    }

    /// Whether it has neither expressions nor a predicate.
    pub fn is_plain(&self) -> bool {
        // SAFETY: the index is open.
        let has_predicate = unsafe { !sys::RelationGetIndexPredicate(self.0).is_null() };
        !has_predicate && self.table_columns().all(|column| column.is_some())
    }

    #[inline]
    pub fn key_columns(&self) -> usize {
        self.form().indnkeyatts as usize
    }

    /// Key columns and INCLUDE columns.
    #[inline]
    pub fn columns(&self) -> usize {
        self.form().indnatts as usize
    }

    pub fn is_valid(&self) -> bool {
        self.form().indisvalid
    }

    pub fn blocks(&self) -> BlockNumber {
        // SAFETY: the index is open and has storage.
        unsafe { sys::RelationGetNumberOfBlocksInFork(self.0, sys::ForkNumber::MAIN_FORKNUM) }
    }

    #[inline]
    pub(in crate::pg) fn descriptor(&self) -> sys::TupleDesc {
        // SAFETY: the index is open.
        unsafe { (*self.0).rd_att }
    }

    fn per_key(&self, column: usize, array: impl FnOnce(&sys::RelationData) -> *mut Oid) -> Oid {
        assert!(column < self.key_columns());
        // SAFETY: these arrays of an open index have an element for each key column.
        unsafe { *array(&*self.0).add(column) }
    }

    /// The type that the column's opclass is declared for.
    pub fn opclass_type(&self, column: usize) -> Oid {
        self.per_key(column, |index| index.rd_opcintype)
    }

    pub fn collation(&self, column: usize) -> Oid {
        self.per_key(column, |index| index.rd_indcollation)
    }

    /// The type of the column's values, domains resolved.
    pub fn value_type(&self, column: usize) -> Oid {
        assert!(column < self.key_columns());
        // SAFETY: the index has this column.
        unsafe { sys::brisk_key_type(self.0, column as i32) }
    }

    pub(in crate::pg) fn support_function(&self, column: usize, number: u32) -> Option<Oid> {
        assert!(column < self.key_columns());
        // SAFETY: the index has this column, and callers pass a number that its method has.
        Some(unsafe { sys::index_getprocid(self.0, column as i16 + 1, number as u16) })
            .filter(|&function| function != sys::InvalidOid)
    }

    /// Whether the union function of a GiST column is the one exported as `symbol`.
    pub fn unites_with(
        &self,
        column: usize,
        symbol: unsafe extern "C-unwind" fn(sys::FunctionCallInfo) -> sys::Datum,
    ) -> bool {
        assert!(column < self.key_columns());
        // SAFETY: the index has this column, and the lookup fails with an error if it must.
        let function = unsafe {
            (*sys::index_getprocinfo(self.0, column as i16 + 1, sys::GIST_UNION_PROC as u16))
                .fn_addr
        };
        function.is_some_and(|function| std::ptr::fn_addr_eq(function, symbol))
    }

    /// Applies the operator with this strategy number that some column has for two `operand_type`s.
    pub fn apply<'a>(
        &self,
        strategy: u16,
        operand_type: Oid,
        operands: [Value; 2],
    ) -> Option<Value<'a>> {
        (0..self.key_columns()).find_map(|column| {
            let family = self.per_key(column, |index| index.rd_opfamily);
            // SAFETY: the operator, if there is one, is declared for the operands' type.
            unsafe {
                let operator =
                    sys::get_opfamily_member(family, operand_type, operand_type, strategy as i16);
                (operator != sys::InvalidOid).then(|| {
                    let (function, [a, b]) = (sys::get_opcode(operator), operands);
                    Value::new(sys::OidFunctionCall2Coll(function, sys::InvalidOid, a.0, b.0))
                })
            }
        })
    }

    pub fn gist_options(&self) -> GistOptions {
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

    pub fn method_name(&self) -> String {
        // SAFETY: the method of an open index exists, so it has a name.
        printable(unsafe { CStr::from_ptr(sys::get_am_name((*(*self.0).rd_rel).relam)) })
    }

    /// One `T` for each key column, which the relation cache keeps. An index keeps a single type.
    #[inline]
    pub fn cached<T: Copy>(&self, describe: impl Fn(usize) -> T) -> SmallVec<[T; 2]> {
        const { assert!(align_of::<T>() <= sys::MAXIMUM_ALIGNOF as usize) };
        let count = self.key_columns();
        // SAFETY: core's GiST leaves `rd_amcache` to us. Any catalog access may free it, so it is
        // copied at once, and set only when `describe` is done.
        unsafe {
            if !(*self.0).rd_amcache.is_null() {
                return SmallVec::from_slice(std::slice::from_raw_parts(
                    (*self.0).rd_amcache.cast(),
                    count,
                ));
            }
            let columns: SmallVec<[T; 2]> = (0..count).map(describe).collect();
            let cache = sys::MemoryContextAlloc((*self.0).rd_indexcxt, size_of_val(&*columns));
            cache.cast::<T>().copy_from(columns.as_ptr(), count);
            (*self.0).rd_amcache = cache;
            columns
        }
    }
}

impl fmt::Display for Index {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        Table(self.0).fmt(out)
    }
}
