//! What the sort holds for a row: its leaf tuple, and nothing else.
//!
//! The spare bit of the tuple's header says that the row is dead. Only old snapshots see such a row,
//! so it is no duplicate of another.

use brisk_sort::Record;

use crate::btree::order::Order;
use crate::build::Sorter;
use crate::pg::data::former::{self, Former};
use crate::pg::data::memory::Scratch;
use crate::pg::data::tuple::Tuple;
use crate::pg::relation::index::Index;
use crate::pg::storage::source::Scanned;

#[inline(always)]
pub fn is_alive(record: Record) -> bool {
    !Tuple(record.bytes()).has_spare_bit()
}

pub struct Records<'a> {
    index: &'a Index,
    pub order: Order,
    former: Former,
}

impl<'a> Records<'a> {
    pub fn new(index: &'a Index) -> Self {
        Self { index, order: Order::exact(index), former: Former::new(index) }
    }

    #[inline(always)]
    pub fn push(&self, scanned: Scanned, scratch: &mut Scratch, sorter: &mut Sorter) {
        let Scanned { row, tid, is_alive } = scanned;
        sorter.push_with(
            &self.order,
            #[inline(always)]
            |room| {
                let short_room = room.first_chunk_mut().expect("room for any tuple");
                if self.former.form_in(row, tid, short_room).is_none() {
                    let tuple =
                        scratch.lend(|memory| former::form_any(self.index, row, tid, memory)).0;
                    room[..tuple.len()].copy_from_slice(tuple);
                }
                if !is_alive {
                    Tuple::set_spare_bit(room, true);
                }
            },
        );
    }
}
