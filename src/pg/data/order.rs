//! Orders that only the server knows: collations, enums, and opclasses' sort support.

use std::cmp::Ordering;

use brisk_collate::Encoding;

use super::descriptor;
use super::function::Function;
use super::memory::{Arena, Memory};
use super::value::{Storage, Value};
use crate::pg::Oid;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::syscache::with_row_of;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;

#[derive(Clone, Copy)]
pub struct Collation(pub Oid);

impl Collation {
    pub fn is_bytewise(self) -> bool {
        // SAFETY: the lookup raises an error for a collation that does not exist.
        unsafe { sys::brisk_collation_is_bytewise(self.0) }
    }

    pub fn is_deterministic(self) -> bool {
        // SAFETY: as above.
        unsafe { sys::get_collation_isdeterministic(self.0) }
    }

    pub fn compare(self, a: &[u8], b: &[u8]) -> Ordering {
        check_for_interrupts();
        let length = |text: &[u8]| text.len() as i32;
        // SAFETY: each string has the length given.
        unsafe {
            sys::varstr_cmp(a.as_ptr().cast(), length(a), b.as_ptr().cast(), length(b), self.0)
        }
        .cmp(&0)
    }
}

/// The longest run of whole characters within the first `limit` bytes.
pub fn clip_text(text: &[u8], limit: usize) -> &[u8] {
    // SAFETY: the string has the length given.
    let length =
        unsafe { sys::pg_mbcliplen(text.as_ptr().cast(), text.len() as i32, limit as i32) };
    &text[..length as usize]
}

pub fn is_enum(type_oid: Oid) -> bool {
    // SAFETY: the lookup gives false for a type that does not exist.
    unsafe { sys::type_is_enum(type_oid) }
}

pub fn database_is_utf8() -> bool {
    // SAFETY: this only reads a variable.
    unsafe { sys::GetDatabaseEncoding() == sys::pg_enc::PG_UTF8 as i32 }
}

/// Whether a match of bytes is always one of whole characters.
pub fn database_matches_bytes() -> bool {
    // SAFETY: this only reads a variable.
    database_is_utf8() || unsafe { sys::pg_database_encoding_max_length() } == 1
}

pub fn database_encoding() -> Encoding {
    if database_is_utf8() {
        return Encoding::Utf8;
    }
    Encoding::Other(Box::new(std::array::from_fn(|low| {
        let text = [128 + low as u8, 0];
        // SAFETY: in a server's encodings, the first byte gives a character's length.
        unsafe { sys::pg_encoding_mblen(sys::GetDatabaseEncoding(), text.as_ptr().cast()) as u8 }
    })))
}

/// A B-tree comparator of text, or of a type that is stored as text is.
#[derive(Clone, Copy)]
pub struct TextComparator(Oid);

impl TextComparator {
    pub fn of_text() -> Self {
        Self(sys::F_BTTEXTCMP.into())
    }

    /// `None` unless the function is that of the extension citext.
    pub fn of_citext(function: Oid) -> Option<Self> {
        (Function(function).symbol()? == "citext_cmp").then_some(Self(function))
    }

    /// Allocates in the current memory context.
    pub fn compare(self, a: &[u8], b: &[u8], Collation(collation): Collation) -> Ordering {
        check_for_interrupts();
        Memory::current(|memory| {
            let [a, b] = [a, b].map(|text| Value::from_varlena(memory, text).datum());
            // SAFETY: the function takes two such values, and returns an integer.
            (unsafe { sys::OidFunctionCall2Coll(self.0, collation, a, b) }.value() as i32).cmp(&0)
        })
    }
}

/// The type of an array's elements, domains resolved, and the comparator by which arrays order them.
pub fn array_elements(array_type: Oid) -> Option<(Oid, Oid)> {
    // SAFETY: the lookups only read catalogs, and an entry of the type cache is never freed.
    unsafe {
        let element =
            Some(sys::get_element_type(array_type)).filter(|&it| it != sys::InvalidOid)?;
        let entry = sys::lookup_type_cache(element, sys::TYPECACHE_CMP_PROC as i32);
        Some((sys::getBaseType(element), (*entry).cmp_proc))
    }
}

pub fn compare_enums(a: u32, b: u32) -> Ordering {
    // The server gives labels even OIDs only where those are in the labels' order.
    if (a | b) & 1 == 0 {
        return a.cmp(&b);
    }
    // The function caches one type here, and the next call may be for another.
    let mut cache = Memory::current(|it| sys::FmgrInfo { fn_mcxt: it.raw(), ..Default::default() });
    let (function, a, b) = (Some(bare::enum_cmp as _), a.into(), b.into());
    // SAFETY: the function takes two labels, and raises an error for one that does not exist.
    let order =
        unsafe { sys::CallerFInfoFunctionCall2(function, &mut cache, sys::InvalidOid, a, b) };
    (order.value() as i32).cmp(&0)
}

/// A label's place among its type's labels. Adding a label may renumber the others.
pub fn enum_rank(label: u32) -> f32 {
    let rank = |label: &sys::FormData_pg_enum| label.enumsortorder;
    // SAFETY: that is the cache of labels, by their OIDs.
    unsafe { with_row_of(sys::SysCacheIdentifier::ENUMOID, label.into(), rank) }
        .unwrap_or_else(|| panic!("no enum label has OID {label}"))
}

type Comparator = unsafe extern "C-unwind" fn(sys::Datum, sys::Datum, sys::SortSupport) -> i32;

/// The server's comparator of plain words. It is recognised by its address, which a guarded call
/// does not have.
pub(in crate::pg) const UNSIGNED: Comparator = bare::ssup_datum_unsigned_cmp;

/// The comparator of one column of an index.
pub struct SortSupport {
    raw: *mut sys::SortSupportData,
    /// That of the column, as the index stores it.
    storage: Storage,
    _state: Arena,
}

impl SortSupport {
    fn new(
        index: &Index,
        column: usize,
        abbreviate: bool,
        fill: impl FnOnce(sys::SortSupport),
    ) -> Self {
        let state = Arena::small();
        let raw = state.memory().place(sys::SortSupportData {
            ssup_cxt: state.memory().raw(),
            ssup_collation: index.collation(column),
            ssup_attno: column as i16 + 1,
            abbreviate,
            ..Default::default()
        });
        fill(raw);
        Self {
            raw,
            // SAFETY: the index is open.
            storage: unsafe { descriptor::storage(index.descriptor(), column) },
            _state: state,
        }
    }

    /// That of a GiST's key column, if its class has one.
    pub(in crate::pg) fn for_gist(index: &Index, column: usize) -> Option<Self> {
        let function = index.support_function(column, sys::GIST_SORTSUPPORT_PROC)?;
        // SAFETY: the catalog says that the function takes a sort support struct.
        Some(Self::new(index, column, true, |support| unsafe {
            sys::OidFunctionCall1Coll(function, sys::InvalidOid, support.into());
        }))
    }

    /// That of a B-tree's key column, for ascending order.
    pub fn for_btree(index: &Index, column: usize, abbreviate: bool) -> Self {
        #[cfg(feature = "pg18")]
        let direction = false;
        #[cfg(not(feature = "pg18"))]
        let direction = sys::BTLessStrategyNumber as i16;
        // SAFETY: the index has this key column, and the call raises an error for another method.
        Self::new(index, column, abbreviate, |support| unsafe {
            sys::PrepareSortSupportFromIndexRel(index.0, direction, support);
        })
    }

    /// Whether the class abbreviates its values, and if so, whether [`Self::abbreviate`] can.
    pub fn abbreviation(&self) -> Option<bool> {
        // SAFETY: the server does not run while this is borrowed.
        let support = unsafe { &*self.raw };
        support
            .abbrev_converter
            .map(|_| support.comparator.is_some_and(|it| std::ptr::fn_addr_eq(it, UNSIGNED)))
    }

    /// A word that orders as the value does, except that it may tie.
    pub fn abbreviate(&self, value: Value) -> Option<u64> {
        let (support, value) = (self.raw, value.datum_as(self.storage));
        // SAFETY: the function takes values of this type, and the guard catches its errors.
        unsafe {
            let convert =
                (*support).abbrev_converter.filter(|_| self.abbreviation() == Some(true))?;
            Some(pg_guard_ffi_boundary(|| convert(value, support)).value() as u64)
        }
    }

    #[inline]
    pub fn compare(&self, a: Value, b: Value) -> Ordering {
        let (support, a, b) = (self.raw, a.datum_as(self.storage), b.datum_as(self.storage));
        // SAFETY: as for `abbreviate`.
        unsafe {
            let compare = match (*support).abbrev_converter {
                Some(_) => (*support).abbrev_full_comparator,
                None => (*support).comparator,
            };
            let compare = compare.expect("sort support sets a comparator");
            pg_guard_ffi_boundary(|| compare(a, b, support)).cmp(&0)
        }
    }
}
