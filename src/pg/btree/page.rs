//! B-tree pages and tuples, assembled as bytes.

use brisk_keys::Bytes;

use crate::pg::BlockNumber;
use crate::pg::data::tid::{TID_BYTES, Tid};
use crate::pg::data::tuple::{HEADER, INFO, Tuple};
use crate::pg::ffi::sys;
use crate::pg::storage::page::{PAGE_BYTES, POINTER_BYTES, Page, PageImage};

pub const INNER_FILLFACTOR: usize = sys::BTREE_NONLEAF_FILLFACTOR as usize;

pub(super) const SPECIAL: usize = PAGE_BYTES - size_of::<sys::BTPageOpaqueData>();
/// Says that a tuple's TID is no row's, but describes a pivot or a posting list.
pub(super) const HAS_OTHER_TID: u16 = sys::INDEX_ALT_TID_MASK as u16;
pub(super) const IS_POSTING: u16 = sys::BT_IS_POSTING as u16;

/// The pivot without columns that leads every inner page.
pub fn minus_infinity() -> [u8; HEADER] {
    let mut pivot = [0; HEADER];
    pivot[INFO..].copy_from_slice(&(HEADER as u16 | HAS_OTHER_TID).to_ne_bytes());
    pivot
}

pub fn set_downlink(pivot: &mut [u8], child: BlockNumber) {
    Tid::new(child, Tuple(pivot).tid().offset()).store(pivot);
}

/// Makes a leaf tuple stand for the rows whose ascending TIDs are `list`.
pub fn add_posting_list(tuple: &mut Bytes, list: &[u8]) {
    Tid::new(tuple.len() as u32, (list.len() / TID_BYTES) as u16 | IS_POSTING).store(tuple);
    tuple.extend_from_slice(list);
    tuple.align(8);
    let info = Tuple(tuple).info() as u16 | HAS_OTHER_TID;
    tuple[INFO..HEADER].copy_from_slice(&info.to_ne_bytes());
    Tuple::set_length(tuple);
}

/// The length of a leaf tuple's posting list, if it has one.
#[inline(always)]
pub fn posting_bytes(tuple: Tuple) -> usize {
    match tuple.info() as u16 & HAS_OTHER_TID {
        0 => 0,
        _ => tuple.0.len() - tuple.tid().block() as usize,
    }
}

/// `root` is a block and its level.
pub fn metapage(root: Option<(BlockNumber, usize)>, is_all_equal_image: bool) -> PageImage {
    let (mut image, (block, level)) = (PageImage::zeroed(), root.unwrap_or((sys::P_NONE, 0)));
    // SAFETY: the block has a page's size and alignment.
    unsafe { sys::_bt_initmetapage(image.as_raw(), block, level as u32, is_all_equal_image) };
    image
}

/// A page in private memory. It is the rightmost of its level, and so has no high key, until it is
/// closed.
pub struct BtreeImage {
    image: PageImage,
    count: usize,
    is_leaf: bool,
}

impl BtreeImage {
    pub fn new(level: usize) -> Self {
        let mut page = Self { image: PageImage::zeroed(), count: 0, is_leaf: level == 0 };
        // SAFETY: the block has a page's size and alignment.
        unsafe { sys::_bt_pageinit(page.image.as_raw(), PAGE_BYTES) };
        let special = page.special();
        special.btpo_level = level as u32;
        special.btpo_flags = if level == 0 { sys::BTP_LEAF as u16 } else { 0 };
        page
    }

    /// From the bytes of a leaf that another process has made.
    pub fn from_leaf(bytes: &[u8]) -> Self {
        let image = PageImage::from_bytes(bytes);
        let count = image.page().all_pointers().len();
        Self { image, count, is_leaf: true }
    }

    fn special(&mut self) -> &mut sys::BTPageOpaqueData {
        // SAFETY: the struct is all integers, and lies within the page, aligned.
        unsafe { &mut *self.image.as_raw().add(SPECIAL).cast() }
    }

    #[inline]
    pub fn page(&self) -> Page<'_> {
        self.image.page()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.count
    }

    /// The longest tuple that fits beside the high key's line pointer.
    #[inline]
    pub fn room(&self) -> usize {
        self.page().free().saturating_sub(2 * POINTER_BYTES)
    }

    pub fn last(&self) -> Tuple<'_> {
        self.page().tuple(self.count as u16)
    }

    /// Appends a tuple, for which there is room. An inner page keeps only its first one's downlink.
    #[inline(always)]
    pub fn push(&mut self, tuple: Tuple) {
        self.count += 1;
        if self.is_leaf || self.count > 1 {
            return self.image.push(tuple);
        }
        let mut first = minus_infinity();
        set_downlink(&mut first, tuple.tid().block());
        self.image.push(Tuple(&first));
    }

    /// Drops the last tuple, and gives the page its high key.
    pub fn close(&mut self, high_key: Tuple) {
        self.image.pop();
        self.image.push(high_key);
        self.image.move_last_to_front();
    }

    /// That of a page that has been closed.
    pub fn high_key(&self) -> Tuple<'_> {
        self.page().tuple(1)
    }

    pub fn set_left(&mut self, block: BlockNumber) {
        self.special().btpo_prev = block;
    }

    pub fn set_right(&mut self, block: BlockNumber) {
        self.special().btpo_next = block;
    }

    pub fn make_root(&mut self) {
        self.special().btpo_flags |= sys::BTP_ROOT as u16;
    }
}
