//! Assembles the tuples of a GiST index whose keys are all ours.
//!
//! [`crate::pg::data::former`] copies values that exist. Here each key is encoded straight into its
//! place, and can be read back there.

use std::ops::Range;

use brisk_keys::Bytes;
use smallvec::SmallVec;

use super::page::LONGEST_TUPLE;
use crate::pg::data::descriptor;
use crate::pg::data::memory::Memory;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{self, HEADER, INFO, SHORT_VARLENA, Tuple};
use crate::pg::data::value::{Value, varlena_header};
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::guard::attempt;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;

/// Assembles one tuple after another. Short keys are written straight into place.
#[derive(Default)]
pub struct TupleBuilder {
    bytes: Bytes,
    keys: Vec<Option<Range<usize>>>,
    /// Whether `bytes` is a valid tuple so far.
    is_plain: bool,
    formed: Vec<u8>,
}

impl TupleBuilder {
    #[inline(always)]
    pub fn start(&mut self) {
        self.bytes.clear();
        self.bytes.extend_from_slice(&[0; HEADER]);
        self.keys.clear();
        self.is_plain = true;
    }

    #[inline(always)]
    pub fn push_key(&mut self, write: impl FnOnce(&mut Bytes)) {
        let header = self.bytes.len();
        self.bytes.push(0);
        write(&mut self.bytes);
        let length = self.bytes.len() - header;
        self.is_plain &= length <= SHORT_VARLENA;
        self.bytes[header] = (length << 1 | 1) as u8;
        self.keys.push(Some(header + 1..self.bytes.len()));
    }

    pub fn push_null(&mut self) {
        self.is_plain = false;
        self.keys.push(None);
    }

    #[inline]
    pub fn key(&self, column: usize) -> Option<&[u8]> {
        self.keys[column].clone().map(|range| &self.bytes[range])
    }

    /// Completes the tuple: a leaf's with the INCLUDE columns of `row`, or else a downlink.
    #[inline(always)]
    pub fn finish(&mut self, index: &Index, tid: Tid, row: Option<Row>) {
        assert_eq!(self.keys.len(), index.key_columns());
        self.is_plain &= row.is_none() || index.columns() == self.keys.len();
        if self.is_plain {
            seal(&mut self.bytes, tid);
        } else {
            self.form(index, tid, row);
        }
    }

    /// The same for a downlink, whose keys are not compressed if it has no NULL and at most so many bytes.
    pub fn finish_downlink(&mut self, index: &Index, tid: Tid, uncompressed: usize) {
        if self.is_plain || self.bytes.len() > uncompressed || self.keys.contains(&None) {
            return self.finish(index, tid, None);
        }
        assert!(self.keys.len() == index.key_columns() && uncompressed < LONGEST_TUPLE / 2);
        let mut tuple = Bytes::from(&[0; HEADER][..]);
        for key in self.keys.iter().flatten().map(|range| &self.bytes[range.clone()]) {
            if key.len() < SHORT_VARLENA {
                tuple.push(((key.len() + 1) << 1 | 1) as u8);
            } else {
                tuple.align(4);
                tuple.extend_from_slice(&varlena_header(key.len()));
            }
            tuple.extend_from_slice(key);
        }
        seal(&mut tuple, tid);
        tuple[..].clone_into(&mut self.formed);
    }

    /// The finished tuple.
    #[inline]
    pub fn tuple(&self) -> Tuple<'_> {
        Tuple(if self.is_plain { &self.bytes } else { &self.formed })
    }

    fn form(&mut self, index: &Index, tid: Tid, row: Option<Row>) {
        let (values, nulls) = row.map_or((&[][..], &[][..]), |row| row.of(index.0));
        Memory::current(|memory| {
            let column = |column| match column < self.keys.len() {
                true => self.key(column).map(|key| {
                    // SAFETY: the index is open.
                    let storage = unsafe { descriptor::storage(index.descriptor(), column) };
                    Value::from_varlena(memory, key).datum_as(storage)
                }),
                false => values.get(column).copied().filter(|_| !nulls[column]),
            };
            let (values, nulls): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = (0..index.columns())
                .map(|number| column(number).map_or((sys::Datum::null(), true), |it| (it, false)))
                .unzip();
            // SAFETY: the key columns are varlenas, and the index stores the rest as the row has them.
            let form = || unsafe { tuple::form(index, (&values, &nulls), tid, memory) };
            within_limit(index, form).0.clone_into(&mut self.formed);
        });
    }
}

/// Pads a tuple without NULLs, and fills in its header.
#[inline(always)]
fn seal(tuple: &mut Bytes, tid: Tid) {
    tuple.align(8);
    let info = tuple.len() as u16 | sys::INDEX_VAR_MASK as u16;
    tuple[INFO..HEADER].copy_from_slice(&info.to_ne_bytes());
    tid.store(tuple);
}

/// The tuple that `form` makes, or an error if no page can hold it.
pub(super) fn within_limit<'a>(index: &Index, form: impl FnOnce() -> Tuple<'a>) -> Tuple<'a> {
    let refuse = || -> ! {
        Error::new(
            Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED,
            format!("row is too long for index {index}"),
        )
        .detail(format!("An index row may take {LONGEST_TUPLE} bytes after compression."))
        .hint("Index a prefix or a hash of the long value, or leave it out with a partial index.")
        .raise()
    };
    let tuple = attempt(form).unwrap_or_else(|failure| match failure {
        // An opclass's own limit has a better message than ours.
        _ if failure.is(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, "index_form_tuple") => refuse(),
        _ => failure.raise(),
    });
    if tuple.0.len() > LONGEST_TUPLE {
        refuse();
    }
    tuple
}
