//! Orders that only the server knows: collations, enums, and opclasses' sort support.

use std::cell::UnsafeCell;
use std::cmp::Ordering;

use super::guard::pg_guard_ffi_boundary;
use super::value::{Storage, Value};
use super::{Oid, session, sys};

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
        session::check_for_interrupts();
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

pub fn database_is_utf8() -> bool {
    // SAFETY: this only reads a variable.
    unsafe { sys::GetDatabaseEncoding() == sys::pg_enc::PG_UTF8 as i32 }
}

pub fn compare_enums(a: u32, b: u32) -> Ordering {
    // The server gives labels even OIDs only where those are in the labels' order.
    if (a | b) & 1 == 0 {
        return a.cmp(&b);
    }
    // SAFETY: the lookup raises an error for a label that does not exist.
    unsafe { sys::brisk_compare_enums(a.into(), b.into()) }.cmp(&0)
}

/// A label's place among its type's labels. Adding a label may renumber the others.
pub fn enum_rank(label: u32) -> f32 {
    // SAFETY: as above.
    unsafe { sys::brisk_enum_rank(label.into()) }
}

type Comparator = unsafe extern "C-unwind" fn(sys::Datum, sys::Datum, sys::SortSupport) -> i32;

/// The server's comparator of plain words. It is recognised by its address, which a guarded call
/// does not have.
pub(super) const UNSIGNED: Comparator = sys::bare::ssup_datum_unsigned_cmp;

/// A type's or an opclass's comparator. Its state lives in the current memory context.
pub struct SortSupport(Box<UnsafeCell<sys::SortSupportData>>);

impl SortSupport {
    /// Sets up through the sort support function `function`.
    pub(super) fn new(function: Oid, collation: Oid) -> Self {
        // SAFETY: the catalog says that the function takes a sort support struct.
        unsafe {
            let data = sys::SortSupportData {
                ssup_cxt: sys::CurrentMemoryContext,
                ssup_collation: collation,
                abbreviate: true,
                ..Default::default()
            };
            let support = Self(Box::new(data.into()));
            sys::OidFunctionCall1Coll(function, sys::InvalidOid, support.0.get().into());
            support
        }
    }

    pub fn for_text(collation: Collation) -> Self {
        Self::new(sys::F_BTTEXTSORTSUPPORT.into(), collation.0)
    }

    /// A word that orders as the value does, except that it may tie.
    pub(super) fn abbreviate(&self, value: Value) -> Option<u64> {
        let support = self.0.get();
        // SAFETY: the function takes values of this type, and the guard catches its errors.
        unsafe {
            let is_unsigned = std::ptr::fn_addr_eq((*support).comparator?, UNSIGNED);
            let convert = (*support).abbrev_converter.filter(|_| is_unsigned)?;
            Some(pg_guard_ffi_boundary(|| convert(value.0, support)).value() as u64)
        }
    }

    pub fn abbreviate_text(&self, text: &[u8]) -> Option<u64> {
        Storage::Varlena.lend(text, |value| self.abbreviate(value))
    }

    pub(super) fn compare(&self, a: Value, b: Value) -> Ordering {
        let support = self.0.get();
        // SAFETY: as for `abbreviate`.
        unsafe {
            let compare = match (*support).abbrev_converter {
                Some(_) => (*support).abbrev_full_comparator,
                None => (*support).comparator,
            };
            let compare = compare.expect("sort support sets a comparator");
            pg_guard_ffi_boundary(|| compare(a.0, b.0, support)).cmp(&0)
        }
    }
}
