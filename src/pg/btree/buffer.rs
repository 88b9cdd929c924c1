//! The pages of an ordinary B-tree in shared buffers, as PostgreSQL 12 and later write them.

use std::ops::Range;

use super::page::{HAS_OTHER_TID, IS_POSTING, SPECIAL};
use crate::pg::data::tid::{TID_BYTES, Tid};
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::guard::pg_guard_ffi_boundary;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::buffer::{Exclusive, Locked, Shared};
use crate::pg::storage::page::Page;
use crate::pg::storage::sighting::Sighting;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::{BlockNumber, OffsetNumber};

/// The bits of a pivot's or a posting list's offset that count its columns or its rows.
const COUNT: u16 = sys::BT_OFFSET_MASK as u16;
const HAS_ROW: u16 = sys::BT_PIVOT_HEAP_TID_ATTR as u16;

/// A mode in which a page is locked.
pub trait Access {
    const MODE: u32;
}

impl Access for Shared {
    const MODE: u32 = sys::BUFFER_LOCK_SHARE;
}

impl Access for Exclusive {
    const MODE: u32 = sys::BUFFER_LOCK_EXCLUSIVE;
}

#[derive(Clone, Copy)]
pub struct BtreePage<'a>(pub Page<'a>);

impl<'a> BtreePage<'a> {
    #[inline(always)]
    fn special(self) -> sys::BTPageOpaqueData {
        // SAFETY: the struct is all integers, and lies within the page.
        unsafe {
            self.0.bytes()[SPECIAL..].as_ptr().cast::<sys::BTPageOpaqueData>().read_unaligned()
        }
    }

    #[inline(always)]
    fn has(self, flags: u32) -> bool {
        u32::from(self.special().btpo_flags) & flags != 0
    }

    #[inline(always)]
    pub fn is_leaf(self) -> bool {
        self.has(sys::BTP_LEAF)
    }

    /// Zero for a leaf.
    #[inline(always)]
    pub fn level(self) -> u32 {
        self.special().btpo_level
    }

    /// Whether VACUUM has given its keys to its right sibling. Only its link may be read then.
    #[inline(always)]
    pub fn is_gone(self) -> bool {
        self.has(sys::BTP_DELETED | sys::BTP_HALF_DEAD)
    }

    /// Whether its right sibling still lacks a downlink.
    #[inline(always)]
    pub fn is_half_split(self) -> bool {
        self.has(sys::BTP_INCOMPLETE_SPLIT)
    }

    /// Whether WAL has a record of it. An unlogged or temporary index has no such page.
    #[inline(always)]
    pub fn is_logged(self) -> bool {
        self.0.lsn() != 0
    }

    #[inline(always)]
    pub fn is_leftmost(self) -> bool {
        self.special().btpo_prev == sys::P_NONE
    }

    #[inline(always)]
    pub fn right(self) -> Option<BlockNumber> {
        Some(self.special().btpo_next).filter(|&block| block != sys::P_NONE)
    }

    /// The rightmost page of a level has none.
    #[inline(always)]
    pub fn high_key(self) -> Option<Entry<'a>> {
        self.right().map(|_| self.entry(1))
    }

    /// Those of its other entries. On an inner page, the first has no key.
    #[inline(always)]
    pub fn offsets(self) -> Range<OffsetNumber> {
        1 + u16::from(self.right().is_some())..self.0.all_pointers().len() as OffsetNumber + 1
    }

    #[inline(always)]
    pub fn entry(self, offset: OffsetNumber) -> Entry<'a> {
        Entry(self.0.tuple(offset))
    }

    #[inline]
    pub fn has_room_for(self, tuple: Tuple) -> bool {
        self.0.free() >= tuple.0.len() + size_of::<sys::ItemIdData>()
    }
}

/// The key of one row or of several, or a pivot between two pages.
#[derive(Clone, Copy)]
pub struct Entry<'a>(pub Tuple<'a>);

impl<'a> Entry<'a> {
    /// The offset of a TID that is no row's.
    #[inline(always)]
    fn description(self) -> Option<u16> {
        (self.0.info() as u16 & HAS_OTHER_TID != 0).then(|| self.0.tid().offset())
    }

    /// How many columns a pivot has kept. The others count as minus infinity.
    #[inline(always)]
    pub fn columns(self) -> usize {
        let pivot = self.description().filter(|it| it & IS_POSTING == 0);
        pivot.map_or(usize::MAX, |it| (it & COUNT).into())
    }

    /// Ascending. A pivot has one or none.
    #[inline(always)]
    pub fn rows(self) -> impl ExactSizeIterator<Item = Tid> + DoubleEndedIterator + use<'a> {
        let Tuple(bytes) = self.0;
        let stored = match self.description() {
            None => &bytes[..TID_BYTES],
            Some(list) if list & IS_POSTING != 0 => {
                &bytes[self.0.tid().block() as usize..][..usize::from(list & COUNT) * TID_BYTES]
            }
            Some(pivot) if pivot & HAS_ROW != 0 => &bytes[bytes.len() - TID_BYTES..],
            Some(_) => &[],
        };
        stored.as_chunks::<TID_BYTES>().0.iter().map(|it| Tid::load(it))
    }

    #[inline(always)]
    pub fn child(self) -> BlockNumber {
        self.0.tid().block()
    }
}

impl Index {
    /// Whether this B-tree orders equal keys by their rows. One from PostgreSQL 11 or before does not.
    pub fn orders_rows(&self) -> bool {
        assert!(self.is_btree());
        let (mut orders_rows, mut may_deduplicate) = (false, false);
        // SAFETY: the index is an open B-tree. One without a metapage raises an error.
        unsafe { sys::_bt_metaversion(self.0, &mut orders_rows, &mut may_deduplicate) };
        orders_rows
    }
}

impl<'a> Locked<'a, Shared> {
    /// `None` if the B-tree has never had an entry.
    #[inline]
    pub fn btree_root(table: &Table, index: &'a Index) -> Option<Self> {
        assert!(index.is_btree() && index.table() == table.oid());
        let mode = Shared::MODE as i32;
        // SAFETY: the index is an open B-tree, and the guard takes over the pin and the lock.
        unsafe {
            #[cfg(feature = "pg15")]
            let root = sys::_bt_getroot(index.0, mode);
            #[cfg(not(feature = "pg15"))]
            let root = sys::_bt_getroot(index.0, table.0, mode);
            (root != sys::InvalidBuffer as sys::Buffer).then(|| Self::adopt(root, 0))
        }
    }

    /// Under SERIALIZABLE, remembers that a search has read this leaf.
    #[inline]
    pub fn note_read(&self, index: &Index, snapshot: &Snapshot) {
        // SAFETY: the index is open, and the snapshot registered.
        unsafe { sys::PredicateLockPage(index.0, self.block(), snapshot.0) }
    }
}

impl<'a, Mode: Access> Locked<'a, Mode> {
    /// Locks a page of a B-tree, after letting go of the one before.
    #[inline]
    pub fn btree_page<Old>(index: &'a Index, block: BlockNumber, old: Locked<Old>) -> Self {
        Self::lock_btree(index, block, Some(old.into_raw()))
    }

    /// Locks a block of a B-tree that no link has led to. It may hold anything, even zeros.
    #[inline]
    pub fn any_btree_page(index: &'a Index, block: BlockNumber) -> Self {
        Self::lock_btree(index, block, None)
    }

    /// `old` is the pinned and locked page whose link has led here.
    #[inline(always)]
    fn lock_btree(index: &'a Index, block: BlockNumber, old: Option<sys::Buffer>) -> Self {
        assert!(index.is_btree() && block != sys::InvalidBlockNumber);
        let sighting = Sighting::<false>::of(index, block);
        let expected = sighting.prefetch();
        // SAFETY: a block past the index's end raises an error. The guard takes over the pin and the lock.
        unsafe {
            let buffer = pg_guard_ffi_boundary(|| {
                old.into_iter().for_each(|old| bare::_bt_relbuf(index.0, old));
                let buffer = bare::brisk_read_buffer(index.0, block, expected);
                bare::_bt_lockbuf(index.0, buffer, Mode::MODE as i32);
                sighting.renew(buffer, expected);
                if old.is_some() {
                    bare::_bt_checkpage(index.0, buffer);
                }
                buffer
            });
            Self::adopt(buffer, 0)
        }
    }

    #[inline(always)]
    pub fn btree(&self) -> BtreePage<'_> {
        BtreePage(self.page())
    }
}

impl Locked<'_, Exclusive> {
    /// Adds an aligned tuple to a leaf that has room, and logs that. It goes in at `offset`, or else after so
    /// many of the `rows` of the posting list there.
    #[inline]
    pub fn add_to_btree(&mut self, index: &Index, tuple: Tuple, offset: OffsetNumber, rows: usize) {
        let (leaf, offsets) = (self.btree(), self.btree().offsets());
        assert!(leaf.is_leaf() && !leaf.is_gone() && leaf.has_room_for(tuple));
        assert!((offsets.start..=offsets.end).contains(&offset));
        assert!(rows == 0 || offset < offsets.end && rows < leaf.entry(offset).rows().len());
        // SAFETY: the leaf is locked exclusively, and has that place.
        unsafe { sys::brisk_btree_add(index.0, self.buffer, tuple.raw(), offset, rows as u16) }
    }
}
