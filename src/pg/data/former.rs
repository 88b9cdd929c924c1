//! Index tuples with columns of any type, laid out as the server would, with no allocation.

use super::layout::{Layout, Shape};
use super::memory::Memory;
use super::row::Row;
use super::tid::Tid;
use super::tuple::{self, HEADER, HEADER_WITH_NULLS, SHORT_VARLENA, Tuple};
use super::value::{Storage, Value, varlena_header};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::storage::page::PAGE_BYTES;

/// A quarter of a page. A B-tree takes any tuple of up to nearly a third.
pub const LONGEST: usize = PAGE_BYTES / 4;
/// The server would try to compress a value of a sixteenth of a page.
const LONGEST_VALUE: usize = PAGE_BYTES / 17;

/// Space for a tuple, and for the word of zeros that is written after each of its columns.
pub type Room = [u8; LONGEST + 8];

pub struct Former {
    /// Only compared with those of rows.
    index: sys::Relation,
    columns: Vec<Layout>,
    room: Box<Aligned>,
}

#[repr(align(8))]
struct Aligned(Room);

impl Former {
    /// For an index that stores values as they come.
    pub fn new(index: &Index) -> Self {
        assert!(index.is_btree());
        Self { index: index.0, columns: Layout::of_index(index), room: Box::new(Aligned([0; _])) }
    }

    /// Whether it was made for this very entry of the relation cache.
    #[inline]
    pub fn serves(&self, index: &Index) -> bool {
        self.index == index.0
    }

    /// The tuple is aligned. `None` if it or a value is long, or a value is compressed or stored elsewhere.
    #[inline(always)]
    pub fn form(&mut self, row: Row, tid: Tid) -> Option<Tuple<'_>> {
        let length = write(&self.columns, row.of(self.index), tid, &mut self.room.0)?;
        Some(Tuple(&self.room.0[..length]))
    }

    /// The same, in the caller's space. Returns the tuple's length.
    #[inline(always)]
    pub fn form_in(&self, row: Row, tid: Tid, room: &mut Room) -> Option<usize> {
        write(&self.columns, row.of(self.index), tid, room)
    }
}

#[inline(always)]
fn write(
    columns: &[Layout],
    (values, nulls): (&[sys::Datum], &[bool]),
    tid: Tid,
    room: &mut Room,
) -> Option<usize> {
    let (mut end, mut info) = (HEADER, 0);
    if nulls.iter().any(|&is_null| is_null) {
        let present = nulls.iter().rev().fold(0, |bits, &null| bits << 1 | u64::from(!null));
        room[HEADER..HEADER_WITH_NULLS].copy_from_slice(&present.to_le_bytes());
        (end, info) = (HEADER_WITH_NULLS, sys::INDEX_NULL_MASK);
    }
    for ((layout, &datum), _) in columns.iter().zip(values).zip(nulls).filter(|it| !it.1) {
        // SAFETY: the row is one of the index whose layouts these are.
        let value = |storage| unsafe { Value::from_datum(datum, storage) };
        let start = layout.align(end);
        end = match layout.shape {
            Shape::Word(length) => {
                put(room, start, &datum.value().to_le_bytes())? - 8 + usize::from(length)
            }
            Shape::Fixed(16) => put(room, start, value(Storage::Fixed(16)).fixed(16))?,
            Shape::Fixed(length) => {
                put(room, start, value(Storage::Fixed(length.into())).stored()?)?
            }
            Shape::CString => {
                info |= sys::INDEX_VAR_MASK;
                put(room, start, value(Storage::CString).stored()?)?
            }
            Shape::Varlena => {
                info |= sys::INDEX_VAR_MASK;
                write_varlena(*layout, value(Storage::Varlena), room, end)?
            }
        };
        put(room, end, &[0; 8])?;
    }
    let length = end.next_multiple_of(8);
    room[..HEADER].copy_from_slice(&tuple::header(tid, info as u16 | length as u16));
    Some(length)
}

/// Returns where the bytes end, if they fit.
#[inline(always)]
fn put(room: &mut Room, at: usize, bytes: &[u8]) -> Option<usize> {
    brisk_keys::copy(room.get_mut(at..at + bytes.len())?, bytes);
    Some(at + bytes.len())
}

#[inline(always)]
fn write_varlena(layout: Layout, value: Value, room: &mut Room, at: usize) -> Option<usize> {
    let payload = value.plain_varlena().filter(|payload| payload.len() <= LONGEST_VALUE)?;
    if let Some(short) = value.stored_varlena().filter(|stored| stored.len() == 1 + payload.len()) {
        return put(room, at, short);
    }
    let at = match layout.allows_short_header && payload.len() < SHORT_VARLENA {
        true => put(room, at, &[(payload.len() as u8 + 1) << 1 | 1])?,
        false => put(room, layout.align(at), &varlena_header(payload.len()))?,
    };
    put(room, at, payload)
}

/// For a row that [`Former`] does not take.
#[cold]
pub fn form_any<'m>(index: &Index, row: Row, tid: Tid, memory: Memory<'m>) -> Tuple<'m> {
    assert!(index.is_btree());
    // SAFETY: the row is one of this index, and a B-tree stores values as they come.
    unsafe { tuple::form(index, row.of(index.0), tid, memory) }
}
