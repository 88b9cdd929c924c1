//! How the columns of a downlink share its length.
//!
//! An inner page must hold three downlinks, so a bound that is too long is cut. A bound that is cut
//! inside a prefix which its neighbours share tells them apart no more, so each column takes what
//! it needs while there is room, and a key counts as long as it is stored: compressed.

use brisk_keys::{Bytes, Domain};
use smallvec::SmallVec;

use crate::pg::gist::support::{bytea_columns, stored_length};
use crate::pg::relation::index::Index;

/// The keys of all columns together. Three such tuples fit on a page.
const TUPLE_BYTES: usize = 2600;
/// What every column can count on. That is enough for any bounds of a fixed width.
const COLUMN_BYTES: usize = 48;
/// A key's header in a tuple, and the padding before it.
const KEY_HEADER: usize = 7;
/// The most that a hull holds beside its bounds: tag, flags, two lengths and a suffix.
const HULL_FRAME: usize = 10;

/// PostgreSQL asks for one key at a time, and does not say where a tuple starts. So the rule is
/// that any run of keys for different columns fits in one tuple.
#[derive(Default)]
pub struct Room {
    /// The latest such run: what stands for each column, and the bytes that it took.
    taken: SmallVec<[(usize, usize); 4]>,
}

impl Room {
    /// Cuts the hull that ends `out`, from `start` on, if it does not fit. `column` is any number
    /// that the index's other columns lack.
    pub fn fit(
        &mut self,
        (index, column): (&Index, usize),
        domain: &Domain,
        out: &mut Bytes,
        start: usize,
    ) {
        let mut room = self.room_for(column, index.key_columns());
        let mut length = out.len() - start;
        if KEY_HEADER + length > COLUMN_BYTES {
            // We never see the keys of other classes, so each is left an even share.
            let share = TUPLE_BYTES / index.key_columns() - COLUMN_BYTES;
            room -= share * (index.key_columns() - bytea_columns(index).count());
        }
        if KEY_HEADER + length > room {
            length = stored_length(index, &out[start..]);
        }
        if KEY_HEADER + length > room {
            let (hull, limit) = (Bytes::from(&out[start..]), (room - KEY_HEADER - HULL_FRAME) / 2);
            out.truncate(start);
            domain.write_short_hull(out, domain.key(&hull).extent(), limit);
            length = out.len() - start;
        }
        self.taken.push((column, COLUMN_BYTES.max(KEY_HEADER + length)));
    }

    /// Appends the hull of `keys`, as far as it fits.
    pub fn write_union<'a>(
        &mut self,
        place: (&Index, usize),
        domain: &'a Domain,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
        out: &mut Bytes,
    ) {
        let start = out.len();
        domain.write_union(out, keys);
        self.fit(place, domain, out, start);
    }

    fn room_for(&mut self, column: usize, columns: usize) -> usize {
        let repeated = self.taken.iter().position(|&(earlier, _)| earlier == column);
        let stale = repeated.map_or(0, |at| at + 1);
        self.taken.drain(..stale.max(self.taken.len().saturating_sub(columns - 1)));
        let others = self.taken.iter().map(|&(_, bytes)| bytes).sum::<usize>();
        TUPLE_BYTES - others - (columns - 1 - self.taken.len()) * COLUMN_BYTES
    }
}
