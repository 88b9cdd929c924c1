//! Open tables and indexes.

use std::ffi::CStr;
use std::fmt;
use std::ops::Deref;

use smallvec::SmallVec;

use super::error::{Code, Error};
use super::value::Value;
use super::{BlockNumber, Oid, list, sys};

/// A table that the server holds open for us.
pub struct Table(pub(super) sys::Relation);

impl Table {
    /// # Safety
    /// The relation stays open while the result is in use.
    pub(super) unsafe fn new(relation: sys::Relation) -> Self {
        Self(relation)
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*self.0).rd_id }
    }

    pub(super) fn owner(&self) -> Oid {
        // SAFETY: the relation is open.
        unsafe { (*(*self.0).rd_rel).relowner }
    }

    fn kind(&self) -> u8 {
        // SAFETY: the relation is open.
        unsafe { (*(*self.0).rd_rel).relkind as u8 }
    }

    pub(super) fn is_partitioned(&self) -> bool {
        self.kind() == sys::RELKIND_PARTITIONED_TABLE
    }

    /// Whether it is a user's table, and stored in the usual way.
    pub fn is_user_heap(&self) -> bool {
        // SAFETY: the relation is open.
        let method = unsafe { (*(*self.0).rd_rel).relam };
        self.kind() == sys::RELKIND_RELATION
            && method == sys::HEAP_TABLE_AM_OID
            && !is_system(self.oid())
    }

    /// Whether it is a user's table or materialized view, and not a catalog or a TOAST table.
    pub fn is_user_relation(&self) -> bool {
        matches!(self.kind(), sys::RELKIND_RELATION | sys::RELKIND_MATVIEW)
            && !is_system(self.oid())
    }

    pub fn blocks(&self) -> BlockNumber {
        // SAFETY: the table is open and has storage.
        unsafe { sys::RelationGetNumberOfBlocksInFork(self.0, sys::ForkNumber::MAIN_FORKNUM) }
    }

    fn has_trigger(&self, test: impl FnOnce(&sys::TriggerDesc) -> bool) -> bool {
        // SAFETY: the relation is open, and the server does not run while this is borrowed.
        unsafe { (*self.0).trigdesc.as_ref() }.is_some_and(test)
    }

    pub(super) fn has_before_row_triggers(&self) -> bool {
        self.has_trigger(|has| has.trig_insert_before_row || has.trig_update_before_row)
    }

    pub(super) fn has_after_insert_triggers(&self) -> bool {
        self.has_trigger(|has| has.trig_insert_after_row || has.trig_insert_after_statement)
    }

    pub(super) fn has_trigger_conditions(&self) -> bool {
        // SAFETY: the descriptor lists this many triggers.
        self.has_trigger(|has| unsafe {
            (0..has.numtriggers as usize).any(|at| !(*has.triggers.add(at)).tgqual.is_null())
        })
    }

    /// Whether inserting a row runs code that may do more than store it.
    pub(super) fn acts_on_rows(&self) -> bool {
        self.has_before_row_triggers() || !(self.is_user_heap() || self.is_partitioned())
    }

    /// # Safety
    /// The relation is locked.
    pub(super) unsafe fn open_locked(oid: Oid) -> Held<Self> {
        // SAFETY: as the caller promises.
        unsafe { Held::open_locked(oid, Self) }
    }

    pub fn hold(&self) -> Held<Self> {
        // SAFETY: an open relation is locked.
        unsafe { Self::open_locked(self.oid()) }
    }

    /// Opens the indexes of a table that is locked for an insert, in the order of its entries.
    pub fn open_indexes(&self) -> Vec<Held<Index>> {
        let lock = sys::RowExclusiveLock as sys::LOCKMODE;
        // SAFETY: the list is a copy, and the table's lock keeps each index from being dropped.
        unsafe {
            let open = |raw| Held { relation: Index(raw), raw, lock };
            let oids = list::oids(sys::RelationGetIndexList(self.0));
            oids.map(|oid| open(sys::index_open(oid, lock))).collect()
        }
    }
}

pub(super) fn is_system(relation: Oid) -> bool {
    relation.to_u32() < sys::FirstNormalObjectId
}

/// A relation that we hold open ourselves. It is dropped under the resource owner that opened it.
pub struct Held<R> {
    relation: R,
    raw: sys::Relation,
    lock: sys::LOCKMODE,
}

impl<R> Held<R> {
    /// # Safety
    /// The relation is locked, and is an `R`.
    pub(super) unsafe fn open_locked(oid: Oid, wrap: fn(sys::Relation) -> R) -> Self {
        let lock = sys::NoLock as sys::LOCKMODE;
        // SAFETY: as the caller promises.
        let raw = unsafe { sys::relation_open(oid, lock) };
        Self { relation: wrap(raw), raw, lock }
    }
}

impl<R> Deref for Held<R> {
    type Target = R;

    #[inline]
    fn deref(&self) -> &R {
        &self.relation
    }
}

impl<R> Drop for Held<R> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: we opened it with this lock.
            unsafe { sys::relation_close(self.raw, self.lock) }
        }
    }
}

/// An index that the server holds open for us. It displays as its quoted name.
pub struct Index(pub(super) sys::Relation);

/// The storage parameters of a GiST index.
pub struct GistOptions {
    pub fillfactor: usize,
    pub buffering: bool,
}

const DEFAULT_FILLFACTOR: usize = 90;

impl Index {
    /// # Safety
    /// The relation is an index, and stays open while the result is in use.
    pub(super) unsafe fn new(relation: sys::Relation) -> Self {
        Self(relation)
    }

    #[inline]
    fn form(&self) -> &sys::FormData_pg_index {
        // SAFETY: an open index has its catalog row. A reload overwrites it in place.
        unsafe { &*(*self.0).rd_index }
    }

    #[inline]
    pub fn oid(&self) -> Oid {
        self.form().indexrelid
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
        let index = unsafe { &*self.0 };
        #[cfg(feature = "pg15")]
        let replaced_in = index.rd_firstRelfilenodeSubid;
        #[cfg(not(feature = "pg15"))]
        let replaced_in = index.rd_firstRelfilelocatorSubid;
        index.rd_islocaltemp || index.rd_createSubid != 0 || replaced_in != 0
    }

    pub(super) fn is_system(&self) -> bool {
        is_system(self.form().indrelid)
    }

    pub(super) fn is_ready(&self) -> bool {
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
    pub(super) fn table_columns(&self) -> impl Iterator<Item = Option<usize>> {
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
    pub(super) fn descriptor(&self) -> sys::TupleDesc {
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

    pub(super) fn support_function(&self, column: usize, number: u32) -> Option<Oid> {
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
        // SAFETY: the index is open, and a name ends with a zero byte.
        let name = unsafe { CStr::from_ptr((*(*self.0).rd_rel).relname.data.as_ptr()) };
        write!(out, "\"{}\"", printable(name))
    }
}

/// Messages pass through Rust strings, so a name that is not UTF-8 is shown with escapes.
fn printable(name: &CStr) -> String {
    name.to_str().map_or_else(|_| name.to_bytes().escape_ascii().to_string(), String::from)
}

/// The lock of a SELECT, or of an INSERT.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Access {
    Read = sys::AccessShareLock,
    Write = sys::RowExclusiveLock,
}

/// Opens an index that the user names and owns, and its table.
pub fn with_index<T>(oid: Oid, access: Access, work: impl FnOnce(&Table, &Index) -> T) -> T {
    let lock = access as sys::LOCKMODE;
    // SAFETY: both relations are opened, which checks what they are, before they are used.
    unsafe {
        // The table first, as every other command locks them.
        let table = match sys::IndexGetRelation(oid, true) {
            sys::InvalidOid => refuse_non_index(oid),
            table => Table(sys::table_open(table, lock)),
        };
        let index = Index(sys::index_open(oid, lock));
        assert!(table.oid() == index.form().indrelid, "the index was replaced as it was opened");
        sys::brisk_require_owner(index.0);
        require_storage(&index);
        let result = work(&table, &index);
        sys::index_close(index.0, lock);
        sys::table_close(table.0, lock);
        result
    }
}

fn refuse_non_index(oid: Oid) -> ! {
    // SAFETY: the lookup returns null, or a string.
    let name =
        unsafe { sys::get_rel_name(oid).as_ref().map(|name| printable(CStr::from_ptr(name))) };
    match name {
        Some(name) => {
            Error::new(Code::ERRCODE_WRONG_OBJECT_TYPE, format!("\"{name}\" is not an index"))
        }
        None => {
            Error::new(Code::ERRCODE_UNDEFINED_OBJECT, format!("no index has OID {}", oid.to_u32()))
        }
    }
    .hint("The view pg_indexes lists the indexes of each table.")
    .raise()
}

fn require_storage(index: &Index) {
    // SAFETY: the index is open.
    let (kind, persistence, is_own) = unsafe {
        let class = &*(*index.0).rd_rel;
        (class.relkind as u8, class.relpersistence as u8, (*index.0).rd_islocaltemp)
    };
    let (problem, hint) = match persistence {
        _ if kind == sys::RELKIND_PARTITIONED_INDEX => {
            ("is partitioned", "Name the index of each partition; pg_partition_tree() lists them.")
        }
        sys::RELPERSISTENCE_TEMP if !is_own => {
            ("is a temporary index of another connection", "Ask from that connection.")
        }
        sys::RELPERSISTENCE_UNLOGGED if super::session::is_standby() => {
            ("is unlogged", "Ask on the primary.")
        }
        _ => return,
    };
    Error::new(
        Code::ERRCODE_WRONG_OBJECT_TYPE,
        format!("cannot use index {index}, which {problem}"),
    )
    .hint(hint)
    .raise()
}
