//! The way from the root to a key's place, by guesses, and the proof that this is its place.
//!
//! Pages are locked one at a time, as in core's descent. A wrong guess only leads to a wrong place, where the
//! proof fails.

use std::cmp::Ordering;
use std::ops::Range;

use super::key::{Key, Sign};
use crate::pg::btree::buffer::{Access, BtreePage};
use crate::pg::relation::table::Table;
use crate::pg::storage::buffer::{Locked, Shared};
use crate::pg::{BlockNumber, OffsetNumber};

/// A page splits under a descent only rarely. After so many steps to the right, a guess has gone astray.
const MOST_STEPS: usize = 8;

/// Where a search of one page has ended.
#[derive(Clone, Copy)]
pub struct Gap {
    /// That of the first entry which is not below the key.
    pub offset: OffsetNumber,
    /// The key's sign against the entry before that, unless the page has none.
    below: Option<Sign>,
    /// Its sign against that entry or else the high key, unless the page has neither.
    above: Option<Sign>,
}

/// The right sibling, and whether the key is sure to be above that page's lower bound.
type Onward = (BlockNumber, bool);

/// Asks the processor for each entry that the next three steps of a search may read, so that its misses overlap.
#[inline(always)]
fn fetch_three_steps(page: BtreePage, offsets: Range<OffsetNumber>) {
    let split = |Range { start, end }| {
        if start == end {
            return [start..end, start..end];
        }
        let middle = OffsetNumber::midpoint(start, end - 1);
        page.0.fetch_tuple(middle);
        [start..middle, middle + 1..end]
    };
    for half in split(offsets) {
        split(half).into_iter().for_each(|quarter| _ = split(quarter));
    }
}

/// `is_above_low` says whether the key is sure to be above this page's own lower bound, and `IS_COLD` whether the
/// page is likely to come from main memory.
#[inline(always)]
fn search<const IS_COLD: bool>(
    page: BtreePage,
    key: &Key,
    is_above_low: bool,
) -> Result<Gap, Onward> {
    let right = || page.right().expect("the last page of a level is never deleted");
    if page.is_gone() {
        return Err((right(), is_above_low));
    }
    let (mut offsets, mut below, mut above) = (page.offsets(), None, None);
    offsets.start += u16::from(!page.is_leaf());
    let mut steps = 0;
    while offsets.start < offsets.end {
        if IS_COLD && steps % 3 == 0 {
            fetch_three_steps(page, offsets.clone());
        }
        steps += 1;
        let middle = offsets.start.midpoint(offsets.end - 1);
        let sign = key.guess(page.entry(middle));
        match sign.order {
            Ordering::Greater => (offsets.start, below) = (middle + 1, Some(sign)),
            _ => (offsets.end, above) = (middle, Some(sign)),
        }
    }
    match above.or_else(|| Some(key.guess(page.high_key()?))) {
        Some(Sign { order: Ordering::Greater, is_sure, .. }) => Err((right(), is_sure)),
        above => Ok(Gap { offset: offsets.start, below, above }),
    }
}

/// A locked page, and the key's gap there.
pub struct Arrival<'a, Mode> {
    pub page: Locked<'a, Mode>,
    pub gap: Gap,
    is_above_low: bool,
}

/// Searches a page, and then its right siblings for as long as the key lies further on.
#[inline(always)]
fn settle<'a, Mode: Access>(
    mut page: Locked<'a, Mode>,
    key: &Key<'a>,
    mut is_above_low: bool,
) -> Option<Arrival<'a, Mode>> {
    for _ in 0..MOST_STEPS {
        match search::<true>(page.btree(), key, is_above_low) {
            Ok(gap) => return Some(Arrival { page, gap, is_above_low }),
            Err((right, is_sure)) => {
                (page, is_above_low) = (Locked::btree_page(key.index, right, page), is_sure);
            }
        }
    }
    None
}

/// The leaf's parent or else the root, the leaf's block, and whether the key is sure to be above its lower bound.
#[inline]
pub fn to_parent<'a>(
    table: &Table,
    key: &Key<'a>,
) -> Option<(Locked<'a, Shared>, BlockNumber, bool)> {
    let (mut page, mut is_above_low) = (Locked::btree_root(table, key.index)?, true);
    if page.btree().is_leaf() {
        let root = page.block();
        return Some((page, root, true));
    }
    loop {
        let arrival = settle(page, key, is_above_low)?;
        let (inner, gap) = (arrival.page.btree(), arrival.gap);
        let child = inner.entry(gap.offset - 1).child();
        is_above_low = gap.below.map_or(arrival.is_above_low, |sign| sign.is_sure);
        if inner.level() <= 1 {
            return Some((arrival.page, child, is_above_low));
        }
        page = Locked::btree_page(key.index, child, arrival.page);
    }
}

#[inline]
pub fn to_leaf<'a, Mode: Access>(table: &Table, key: &Key<'a>) -> Option<Arrival<'a, Mode>> {
    let (parent, block, is_above_low) = to_parent(table, key)?;
    settle(Locked::btree_page(key.index, block, parent), key, is_above_low)
}

/// Tries a block that once was a leaf, and may since have become anything.
///
/// A split that fails to read its right sibling leaves its new page looking like a leaf, with no link to it. Only
/// the lack of an LSN tells that page from a real one. The last leaf's split has no sibling to read.
#[inline]
pub fn from_memory<'a, Mode: Access>(
    block: BlockNumber,
    key: &Key<'a>,
) -> Option<Arrival<'a, Mode>> {
    let page = Locked::any_btree_page(key.index, block);
    (page.btree().is_logged() || page.btree().right().is_none()).then_some(())?;
    within(page, key)
}

/// Tries one page, without moving right.
#[inline]
pub fn within<'a, Mode: Access>(page: Locked<'a, Mode>, key: &Key) -> Option<Arrival<'a, Mode>> {
    let leaf = Some(page.btree()).filter(|it| it.is_leaf() && !it.is_gone())?;
    let (gap, is_above_low) = (search::<false>(leaf, key, false).ok()?, leaf.is_leftmost());
    (gap.below.is_some() || is_above_low).then_some(Arrival { page, gap, is_above_low })
}

/// Where a key belongs on its leaf.
pub struct Place {
    pub offset: OffsetNumber,
    /// Above zero if it goes into the posting list at that offset, after so many rows.
    pub rows: usize,
    /// Whether an entry with the same values comes next, on this page or possibly on another.
    pub has_twin: bool,
}

impl<Mode: Access> Arrival<'_, Mode> {
    /// The key's place, if the comparator agrees that it lies between its neighbours. A page has no low key, so
    /// before the first entry only a descent without a deciding guess proves anything.
    #[inline]
    pub fn prove(&self, key: &Key) -> Option<Place> {
        let (leaf, Gap { offset, below, above }) = (self.page.btree(), self.gap);
        (leaf.is_leaf() && !leaf.is_half_split()).then_some(())?;
        let is_last = offset == leaf.offsets().end;
        let next = if is_last { leaf.high_key() } else { Some(leaf.entry(offset)) };
        let above = next.zip(above).map(|(next, sign)| key.confirm(next, sign));
        // A key may equal the high key, but no entry.
        above.is_none_or(|it| it.order.is_lt() || is_last && it.order.is_eq()).then_some(())?;
        let place = Place { offset, rows: 0, has_twin: above.is_some_and(|sign| sign.is_tied) };

        let Some(below) = below else {
            return (self.is_above_low || leaf.is_leftmost()).then_some(place);
        };
        let previous = leaf.entry(offset - 1);
        let below = Some(key.confirm(previous, below)).filter(|sign| sign.order.is_gt())?;
        if !below.is_tied || previous.rows().next_back() < Some(key.tid) {
            return Some(place);
        }
        // Core first removes a list that is marked dead, and refuses a row that is there already.
        let rows = previous.rows().take_while(|&row| row < key.tid).count();
        (!leaf.0.pointer(offset - 1).is_dead() && previous.rows().nth(rows) != Some(key.tid))
            .then_some(Place { offset: offset - 1, rows, ..place })
    }
}
