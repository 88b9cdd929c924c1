//! Index tuples with columns of any type, laid out as the server would, with no allocation.

use smallvec::SmallVec;

use super::layout::{Layout, Shape};
use super::memory::Aligned;
use super::page::PAGE_BYTES;
use super::relation::Index;
use super::sys;
use super::tuple::{self, HEADER, HEADER_WITH_NULLS, SHORT_VARLENA, Tid, Tuple};
use super::value::{Row, Value, varlena_header};

/// A quarter of a page. A B-tree takes any tuple of up to nearly a third.
pub const LONGEST: usize = PAGE_BYTES / 4;
/// The server would try to compress a value of a sixteenth of a page.
const LONGEST_VALUE: usize = PAGE_BYTES / 17;

/// Space for a tuple, and for the word of zeros that is written after each of its columns.
pub type Room = [u8; LONGEST + 8];

pub struct Former {
    columns: Vec<Layout>,
    room: Box<Room>,
}

impl Former {
    pub fn new(index: &Index) -> Self {
        Self { columns: Layout::of_index(index), room: Box::new([0; _]) }
    }

    /// `None` if the tuple or a value is long, or a value is compressed or stored elsewhere.
    #[inline(always)]
    pub fn form(&mut self, row: Row, tid: Tid) -> Option<Tuple<'_>> {
        let length = write(&self.columns, row, tid, &mut self.room)?;
        Some(Tuple(&self.room[..length]))
    }

    /// The same, in the caller's space. Returns the tuple's length.
    #[inline(always)]
    pub fn form_in(&self, row: Row, tid: Tid, room: &mut Room) -> Option<usize> {
        write(&self.columns, row, tid, room)
    }
}

#[inline(always)]
fn write(columns: &[Layout], row: Row, tid: Tid, room: &mut Room) -> Option<usize> {
    let (mut end, mut info) = (HEADER, 0);
    if row.nulls.iter().any(|&is_null| is_null) {
        let present = row.nulls.iter().rev().fold(0, |bits, &null| bits << 1 | u64::from(!null));
        room[HEADER..HEADER_WITH_NULLS].copy_from_slice(&present.to_le_bytes());
        (end, info) = (HEADER_WITH_NULLS, sys::INDEX_NULL_MASK);
    }
    for (column, layout) in columns.iter().enumerate() {
        let Some(value) = row.get(column) else { continue };
        let start = layout.align(end);
        end = match layout.shape {
            Shape::Word(length) => {
                put(room, start, &value.word().to_le_bytes())? - 8 + usize::from(length)
            }
            Shape::Fixed(16) => put(room, start, value.fixed(16))?,
            Shape::Fixed(length) => put(room, start, value.fixed(length.into()))?,
            Shape::CString => {
                info |= sys::INDEX_VAR_MASK;
                put(room, start, value.c_string().to_bytes_with_nul())?
            }
            Shape::Varlena => {
                info |= sys::INDEX_VAR_MASK;
                write_varlena(*layout, value, room, end)?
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
    if Tuple::short_length(value.fixed(1)[0]).is_some() {
        return put(room, at, value.fixed(1 + payload.len()));
    }
    let at = match layout.allows_short_header && payload.len() < SHORT_VARLENA {
        true => put(room, at, &[(payload.len() as u8 + 1) << 1 | 1])?,
        false => put(room, layout.align(at), &varlena_header(payload.len()))?,
    };
    put(room, at, payload)
}

/// Leaves it to the server, which compresses long values. The tuple is in the current memory context.
#[cold]
pub fn form_any<'a>(index: &Index, row: Row, tid: Tid) -> Tuple<'a> {
    assert_eq!(row.values.len(), index.columns());
    let (values, nulls) = (row.values.as_ptr().cast_mut(), row.nulls.as_ptr().cast_mut());
    // SAFETY: the row has the index's columns, and is only read. The new tuple is ours.
    unsafe {
        let tuple = sys::index_form_tuple(index.descriptor(), values, nulls);
        (*tuple).t_tid = tid.raw();
        Tuple::from_raw(tuple)
    }
}

/// Lends out the columns of a leaf tuple of `index`.
pub fn lend_row<T>(index: &Index, tuple: Tuple, work: impl FnOnce(Row) -> T) -> T {
    let mut copy = Aligned::new(&[tuple.0]);
    let tuple = copy.as_ptr();
    let (values, nulls): (SmallVec<[_; 8]>, SmallVec<[_; 8]>) = (0..index.columns())
        // SAFETY: the copy is an aligned tuple of this index, and outlasts the row.
        .map(|column| unsafe { tuple::attribute(index, tuple, column) })
        .map(|value| value.map_or((sys::Datum::null(), true), |value| (value.0, false)))
        .unzip();
    work(Row { values: &values, nulls: &nulls })
}
