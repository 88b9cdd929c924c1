//! What the sort holds for a row.
//!
//! A record's key is the row's sort key and then its *mark*: the TID, and whether the row is alive.
//! So bytes alone order the entries. The payload is the index tuple from after its TID.
//!
//! A key that would reach [`LONG`] bytes is cut there, and the mark leads the payload instead. Such
//! records tie only with each other, and are then compared by their tuples.

use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_sort::Record;

use crate::btree::order::Order;
use crate::build::Recipe;
use crate::pg::former::{self, Former};
use crate::pg::heap::Scanned;
use crate::pg::memory::{Scratch, in_temporary_context};
use crate::pg::relation::Index;
use crate::pg::tuple::{TID_BYTES, Tid};

const LONG: usize = 512;

type Mark = [u8; TID_BYTES];

/// A page has too few rows for an offset to need its highest bit.
#[inline(always)]
fn mark(tid: Tid, is_alive: bool) -> [u8; 8] {
    let offset = u64::from(tid.offset() << 1 | u16::from(is_alive));
    (u64::from(tid.block()) << 32 | offset << 16).to_be_bytes()
}

/// A record, read back.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// Equal for equal values. Unless `is_cut`, only for those.
    pub key: &'a [u8],
    pub is_cut: bool,
    pub tid: Tid,
    pub is_alive: bool,
    /// The tuple from after its TID.
    pub body: &'a [u8],
}

impl<'a> Entry<'a> {
    #[inline(always)]
    pub fn read(Record { key, payload }: Record<'a>) -> Self {
        match key.split_last_chunk() {
            Some((key, mark)) if key.len() + TID_BYTES < LONG => {
                Self::new(key, false, mark, payload)
            }
            _ => Self::cut(&key[..LONG - TID_BYTES], payload),
        }
    }

    fn cut(key: &'a [u8], payload: &'a [u8]) -> Self {
        let (mark, body) = payload.split_first_chunk().expect("a cut key's mark is in the payload");
        Self::new(key, true, mark, body)
    }

    #[inline(always)]
    fn new(key: &'a [u8], is_cut: bool, &[a, b, c, d, e, f]: &Mark, body: &'a [u8]) -> Self {
        let (block, offset) = (u32::from_be_bytes([a, b, c, d]), u16::from_be_bytes([e, f]));
        Self { key, is_cut, tid: Tid::new(block, offset >> 1), is_alive: offset & 1 == 1, body }
    }
}

pub struct Records<'a> {
    index: &'a Index,
    order: Order,
    former: Former,
}

impl<'a> Records<'a> {
    /// `None` unless bytes can give the index's order. Sorting by a comparator would win nothing.
    pub fn new(index: &'a Index) -> Option<Self> {
        let order = Order::new(index).filter(Order::is_exact)?;
        Some(Self { index, order, former: Former::new(index)? })
    }

    /// Orders two tuples' bodies by their key columns.
    pub fn compare(&self, a: &[u8], b: &[u8]) -> Ordering {
        let key = |body| {
            let mut key = Bytes::new();
            former::lend_row(self.index, body, |row| self.order.write(row, &mut key));
            key
        };
        if a == b { Ordering::Equal } else { in_temporary_context(|| key(a).cmp(&key(b))) }
    }
}

impl Recipe for Records<'_> {
    type Space = (Bytes, Former);

    fn space(&self, _memory: &mut usize) -> Self::Space {
        (Bytes::new(), self.former.clone())
    }

    #[inline(always)]
    fn encode(
        &self,
        Scanned { row, tid, is_alive }: Scanned,
        (key, former): &mut Self::Space,
        scratch: &mut Scratch,
        mut emit: impl FnMut(Record),
    ) {
        let (body, mark) = scratch.run(|| {
            // This comes first, since it refuses a value that would make a huge key.
            let tuple = former.form(row, tid).unwrap_or_else(|| former::form_any(self.index, row));
            self.order.write(row, key);
            (&tuple.0[TID_BYTES..], mark(tid, is_alive))
        });
        key.extend_from_word(mark, TID_BYTES);
        if key.len() < LONG {
            emit(Record { key, payload: body });
        } else {
            emit_cut(&key[..LONG], &mark[..TID_BYTES], body, &mut emit);
        }
    }

    fn break_tie(&self, a: &[u8], b: &[u8]) -> Ordering {
        let (a, b) = (Entry::cut(&[], a), Entry::cut(&[], b));
        self.compare(a.body, b.body).then(a.tid.cmp(&b.tid))
    }
}

#[cold]
fn emit_cut(key: &[u8], mark: &[u8], body: &[u8], emit: &mut dyn FnMut(Record)) {
    emit(Record { key, payload: &[mark, body].concat() });
}
