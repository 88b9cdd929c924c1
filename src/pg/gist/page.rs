//! What is particular to the pages of GiST.

use crate::pg::BlockNumber;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::sys;
use crate::pg::storage::page::{
    CONTENTS, Lsn, PAGE_BYTES, POINTER_BYTES, Page, PageImage, Pointer,
};

pub const ROOT: BlockNumber = 0;
/// The room for tuples and their line pointers.
pub const CAPACITY: usize = SPECIAL - CONTENTS;
pub const LONGEST_TUPLE: usize = (CAPACITY - POINTER_BYTES) & !7;
pub const SPECIAL: usize = PAGE_BYTES - size_of::<sys::GISTPageOpaqueData>();

impl<'a> Page<'a> {
    #[inline]
    fn special(self) -> sys::GISTPageOpaqueData {
        // SAFETY: the struct is all integers, and lies within the page.
        unsafe {
            self.bytes()[SPECIAL..].as_ptr().cast::<sys::GISTPageOpaqueData>().read_unaligned()
        }
    }

    #[inline]
    fn has(self, flag: u32) -> bool {
        u32::from(self.special().flags) & flag != 0
    }

    #[inline]
    pub fn is_leaf(self) -> bool {
        self.has(sys::F_LEAF)
    }

    #[inline]
    pub fn is_deleted(self) -> bool {
        self.has(sys::F_DELETED)
    }

    /// The page that took some of this one's tuples, if the parent did not show it when its LSN
    /// was `parent`.
    #[inline]
    pub fn split_since(self, parent: Option<Lsn>) -> Option<BlockNumber> {
        let sys::GISTPageOpaqueData { nsn, rightlink, .. } = self.special();
        let finished = Lsn::from(nsn.xlogid) << 32 | Lsn::from(nsn.xrecoff);
        let is_unseen = parent? < finished || self.has(sys::F_FOLLOW_RIGHT);
        (is_unseen && rightlink != sys::InvalidBlockNumber).then_some(rightlink)
    }

    /// The line pointers, from offset 1 on. A deleted page keeps something else in their place.
    #[inline]
    pub fn pointers(
        self,
    ) -> impl ExactSizeIterator<Item = Pointer> + DoubleEndedIterator + use<'a> {
        self.pointers_until(if self.is_deleted() { CONTENTS } else { self.lower() })
    }

    #[inline]
    pub fn len(self) -> usize {
        self.pointers().len()
    }

    #[inline]
    pub fn tuples(self) -> impl ExactSizeIterator<Item = Tuple<'a>> + DoubleEndedIterator {
        self.pointers().map(move |pointer| self.tuple_at(pointer))
    }

    /// The bytes that tuples and their line pointers take.
    #[inline]
    pub fn used(self) -> usize {
        CAPACITY - self.free()
    }

    /// What is wrong with the page's layout, if anything.
    pub fn fault(self) -> Option<String> {
        if u32::from(self.special().gist_page_id) != sys::GIST_PAGE_ID {
            return Some("It is not a GiST page.".into());
        }
        self.layout_fault(SPECIAL, !self.is_deleted())
    }
}

impl PageImage {
    /// An empty page of an index that is being built.
    pub fn new(is_leaf: bool) -> Self {
        let mut image = Self::zeroed();
        // SAFETY: the block has a page's size and alignment.
        unsafe {
            sys::gistinitpage(image.as_raw(), if is_leaf { sys::F_LEAF } else { 0 });
            // GistBuildLSN. To an insert, an LSN of zero means that it has not read the page yet.
            (*image.as_raw().cast::<sys::PageHeaderData>()).pd_lsn.xrecoff = 1;
        }
        image
    }
}
