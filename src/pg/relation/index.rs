//! What an open index tells.

use std::ffi::CStr;
use std::fmt;

use super::handle::{Held, Lock, is_private, is_system, write_name};
use super::stock::StockMethod;
use crate::pg::data::descriptor;
use crate::pg::data::tid::Tid;
use crate::pg::data::value::Storage;
use crate::pg::ffi::error::{Code, Error, printable};
use crate::pg::ffi::{bare, list, sys};
use crate::pg::{BlockNumber, Oid};

/// An index that the server holds open for us. It displays as its quoted name.
#[repr(transparent)]
pub struct Index(pub(in crate::pg) sys::Relation);

impl Index {
    /// # Safety
    /// The relation is an index, and stays open while the result is in use.
    pub(in crate::pg) unsafe fn new(relation: sys::Relation) -> Self {
        Self(relation)
    }

    /// # Safety
    /// The field names an index, and stays as it is, with that index open, for `'a`.
    #[inline]
    pub(in crate::pg) unsafe fn in_field<'a>(field: *const sys::Relation) -> &'a Self {
        // SAFETY: as the caller promises.
        unsafe { &*field.cast() }
    }

    /// Lends out an index that this transaction has locked. Unlike other ways to open one, this may be
    /// used while the server reads its invalidation messages.
    pub fn if_locked<T>(oid: Oid, lock: Lock, work: impl FnOnce(&Self) -> T) -> Option<T> {
        lock.is_held_on(oid).then_some(())?;
        // SAFETY: the relation is locked, and it is used only if it is an index that is fully loaded.
        unsafe {
            let raw = sys::RelationIdGetRelation(oid);
            let index = Held::adopt(raw.as_mut()?, None, Self::new);
            (!(*raw).rd_index.is_null() && !(*raw).rd_indam.is_null()).then(|| work(&index))
        }
    }

    /// Whether a command is rebuilding it, or is about to.
    #[inline]
    pub fn is_being_reindexed(oid: Oid) -> bool {
        // SAFETY: this only reads the backend's own state.
        unsafe { bare::ReindexIsProcessingIndex(oid) }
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

    /// `None` for any other method, our own included.
    pub fn stock_method(&self) -> Option<StockMethod> {
        // SAFETY: the index is open.
        StockMethod::with_oid(unsafe { (*(*self.0).rd_rel).relam })
    }

    /// Whether it has this method's pages, classes and options, under whatever name.
    #[inline]
    pub fn is_like(&self, method: StockMethod) -> bool {
        // SAFETY: the index is open.
        unsafe { (*self.0).rd_indam.as_ref() }.is_some_and(|routine| method.underlies(routine))
    }

    pub fn is_btree(&self) -> bool {
        self.is_like(StockMethod::Btree)
    }

    /// The bytes of a row's columns, on average, by the table's statistics or else by their types.
    pub fn estimated_width(&self) -> usize {
        let width = |(column, position): (usize, Option<usize>)| {
            // SAFETY: the index has this column, and the lookups only read catalogs.
            unsafe {
                let attribute = descriptor::column(self.descriptor(), column);
                let known = position.map(|at| sys::get_attavgwidth(self.table(), at as i16 + 1));
                let by_type = || sys::get_typavgwidth(attribute.atttypid, attribute.atttypmod);
                known.filter(|&width| width > 0).unwrap_or_else(by_type) as usize
            }
        };
        self.table_columns().enumerate().map(width).sum()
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

    /// Whether its changes are logged now. Only then does each leave an LSN, whoever makes it.
    #[inline]
    pub fn is_logged(&self) -> bool {
        // SAFETY: the index is open, and this only reads its entry.
        unsafe { bare::brisk_needs_wal(self.0) }
    }

    pub fn is_unlogged(&self) -> bool {
        // SAFETY: the index is open.
        unsafe { (*(*self.0).rd_rel).relpersistence as u8 == sys::RELPERSISTENCE_UNLOGGED }
    }

    /// Whether it is one of this connection's temporary indexes.
    #[inline]
    pub fn is_temporary(&self) -> bool {
        // SAFETY: the index is open.
        unsafe { (*self.0).rd_islocaltemp }
    }

    pub fn is_system(&self) -> bool {
        is_system(self.form().indrelid)
    }

    /// Whether it takes inserts. Under CONCURRENTLY, it does so only once it is built.
    pub fn is_ready(&self) -> bool {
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
        let predicate = sys::Anum_pg_index_indpred as i32;
        // SAFETY: an open index has its catalog row.
        let has_predicate = unsafe {
            !sys::heap_attisnull((*self.0).rd_indextuple, predicate, std::ptr::null_mut())
        };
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

    pub(super) fn family(&self, column: usize) -> Oid {
        self.per_key(column, |index| index.rd_opfamily)
    }

    pub fn collation(&self, column: usize) -> Oid {
        self.per_key(column, |index| index.rd_indcollation)
    }

    /// The type of the column's values, domains resolved.
    ///
    /// It does not have the server load the index's expressions. That would inline their SQL functions under the
    /// current search path, and the session's later inserts would use the result.
    pub fn value_type(&self, column: usize) -> Oid {
        assert!(column < self.key_columns());
        let position = self.table_columns().nth(column).flatten();
        let expressions_before = self.table_columns().take(column).filter(Option::is_none).count();
        // SAFETY: the index is open, and has an expression for each column that the table lacks.
        unsafe {
            sys::getBaseType(match position {
                Some(at) => sys::get_atttype(self.table(), at as i16 + 1),
                None => {
                    let mut all = list::pointers(match (*self.0).rd_indexprs {
                        loaded if !loaded.is_null() => loaded,
                        _ => sys::RelationGetDummyIndexExpressions(self.0),
                    });
                    sys::exprType(all.nth(expressions_before).expect("the column's expression"))
                }
            })
        }
    }

    /// How a column's values are passed. The index may store something else for a key column.
    pub(in crate::pg) fn value_storage(&self, column: usize) -> Storage {
        if column >= self.key_columns() {
            // SAFETY: the index is open.
            return unsafe { descriptor::storage(self.descriptor(), column) };
        }
        Storage::of_type(self.opclass_type(column))
            .or_else(|| Storage::of_type(self.value_type(column)))
            .expect("a column has a real type")
    }

    pub(in crate::pg) fn support_function(&self, column: usize, number: u32) -> Option<Oid> {
        assert!(column < self.key_columns());
        // SAFETY: the index has this column, and callers pass a number that its method has.
        Some(unsafe { sys::index_getprocid(self.0, column as i16 + 1, number as u16) })
            .filter(|&function| function != sys::InvalidOid)
    }

    /// Applies the operator with this strategy number that some column has for two `operand_type`s. Its
    /// operands and its result are passed by value.
    pub fn apply(&self, strategy: u16, operand_type: Oid, [a, b]: [u64; 2]) -> Option<u64> {
        assert!(Storage::of_type(operand_type) == Some(Storage::Word));
        (0..self.key_columns()).find_map(|column| {
            let family = self.family(column);
            // SAFETY: the operator, if there is one, is declared for the operands' type.
            unsafe {
                let operator =
                    sys::get_opfamily_member(family, operand_type, operand_type, strategy as i16);
                (operator != sys::InvalidOid).then(|| {
                    let function = sys::get_opcode(operator);
                    sys::OidFunctionCall2Coll(function, sys::InvalidOid, a.into(), b.into()).value()
                        as u64
                })
            }
        })
    }

    pub fn method_name(&self) -> String {
        // SAFETY: the method of an open index exists, so it has a name.
        printable(unsafe { CStr::from_ptr(sys::get_am_name((*(*self.0).rd_rel).relam)) })
    }
}

impl fmt::Display for Index {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the index is open.
        write_name(unsafe { &*self.0 }, out)
    }
}

impl Error {
    pub fn corrupt_block(index: &Index, block: BlockNumber, detail: impl Into<String>) -> Self {
        Self::corrupt(format!("index {index} is corrupt at block {block}")).detail(detail)
    }

    pub fn missing_row(index: &Index, tid: Tid) -> Self {
        Self::corrupt(format!("index {index} lacks a row of table block {}", tid.block()))
            .detail(format!("No search reaches an entry for row {tid}."))
    }

    fn corrupt(message: String) -> Self {
        Self::new(Code::ERRCODE_INDEX_CORRUPTED, message).hint("Rebuild it with REINDEX.")
    }
}
