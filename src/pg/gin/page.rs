//! GIN pages, read and assembled as bytes. An offset that a damaged page gets wrong is caught by a
//! bounds check.

use brisk_memory::BigVec;
use brisk_postings::Item;
use brisk_postings::segment::Segment;
use bytemuck::pod_read_unaligned as read;

use crate::pg::BlockNumber;
use crate::pg::data::tid::{TID_BYTES, Tid};
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::ffi::sys;
use crate::pg::storage::buffer::{Locked, Shared};
use crate::pg::storage::page::{CONTENTS, PAGE_BYTES, POINTER_BYTES, Page, PageImage};

pub const META: BlockNumber = sys::GIN_METAPAGE_BLKNO;
pub const ROOT: BlockNumber = sys::GIN_ROOT_BLKNO;
const SPECIAL_BYTES: usize = size_of::<sys::GinPageOpaqueData>();
/// The room for tuples and their line pointers.
pub const CAPACITY: usize = SPECIAL - CONTENTS;
/// The room for segments or downlinks on a page of a posting tree.
pub const DATA_CAPACITY: usize = SPECIAL - DATA;
/// No segment in an entry is longer.
pub const LONGEST_ENTRY: usize = ((CAPACITY - 3 * POINTER_BYTES) / 3) & !7;
const DOWNLINK_BYTES: usize = size_of::<sys::PostingItem>();

const SPECIAL: usize = PAGE_BYTES - SPECIAL_BYTES;
/// After the right bound.
const DATA: usize = CONTENTS + 8;
/// In place of an entry's count of items.
const IN_A_TREE: u16 = u16::MAX;
const COMPRESSED_ENTRY: BlockNumber = 1 << 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Meta,
    List,
    Deleted,
    Keys {
        is_leaf: bool,
    },
    /// A page of a posting tree, which holds the items of one frequent key.
    Data {
        is_leaf: bool,
    },
}

/// Where the pending list is.
#[derive(Clone, Copy)]
pub struct List {
    pub head: Option<BlockNumber>,
    pub pages: BlockNumber,
    pub rows: usize,
}

fn link(block: BlockNumber) -> Option<BlockNumber> {
    (block != sys::InvalidBlockNumber).then_some(block)
}

#[derive(Clone, Copy)]
pub struct GinPage<'a>(pub Page<'a>);

impl Locked<'_, Shared> {
    pub fn gin(&self) -> GinPage<'_> {
        GinPage(self.page())
    }
}

impl<'a> GinPage<'a> {
    #[inline]
    fn special(self) -> sys::GinPageOpaqueData {
        // SAFETY: the struct is all integers, and lies within the page.
        unsafe {
            self.0.bytes()[SPECIAL..].as_ptr().cast::<sys::GinPageOpaqueData>().read_unaligned()
        }
    }

    #[inline]
    fn has(self, flag: u32) -> bool {
        u32::from(self.special().flags) & flag != 0
    }

    #[inline]
    pub fn kind(self) -> Kind {
        let is_leaf = self.has(sys::GIN_LEAF);
        match () {
            () if self.has(sys::GIN_DELETED) => Kind::Deleted,
            () if self.has(sys::GIN_META) => Kind::Meta,
            () if self.has(sys::GIN_LIST) => Kind::List,
            () if self.has(sys::GIN_DATA) => Kind::Data { is_leaf },
            () => Kind::Keys { is_leaf },
        }
    }

    #[inline]
    pub fn right(self) -> Option<BlockNumber> {
        link(self.special().rightlink)
    }

    /// Whether a page of the list ends with a row's last tuple.
    pub fn ends_a_row(self) -> bool {
        self.has(sys::GIN_LIST_FULLROW)
    }

    fn meta(self) -> sys::GinMetaPageData {
        assert_eq!(self.kind(), Kind::Meta);
        // SAFETY: the struct is all integers, and lies within the page.
        unsafe {
            self.0.bytes()[CONTENTS..].as_ptr().cast::<sys::GinMetaPageData>().read_unaligned()
        }
    }

    /// Whether the metapage says that all lists of items are compressed. An index that was built before
    /// PostgreSQL 9.4 may have others.
    pub fn has_current_format(self) -> bool {
        self.meta().ginVersion == sys::GIN_CURRENT_VERSION as i32
    }

    pub fn list(self) -> List {
        let meta = self.meta();
        let rows = meta.nPendingHeapTuples.max(0) as usize;
        List { head: link(meta.head), pages: meta.nPendingPages, rows }
    }

    /// Those of a page of keys, or of the list.
    #[inline]
    pub fn tuples(self) -> impl ExactSizeIterator<Item = Tuple<'a>> + DoubleEndedIterator {
        self.0.all_pointers().map(move |pointer| self.0.tuple_at(pointer))
    }

    /// One of those, counted from zero.
    #[inline(always)]
    pub fn tuple(self, number: usize) -> Tuple<'a> {
        self.0.tuple(number as sys::OffsetNumber + 1)
    }

    /// On a page of the list, the number after that of the last tuple with the same row as `first`.
    /// It is quickest if the row has about `guess` tuples there.
    #[inline]
    pub fn end_of_row(self, first: usize, guess: usize) -> usize {
        let row = |number| self.tuple(number).0.first_chunk::<TID_BYTES>();
        let (own, count) = (row(first), self.tuples().len());
        let guessed = count.min(first + guess.max(1)) - 1;
        let known = if row(guessed) == own { guessed } else { first };
        (known + 1..count).find(|&number| row(number) != own).unwrap_or(count)
    }

    /// The highest item that belongs on a page of a posting tree.
    pub fn right_bound(self) -> Item {
        self.right().map_or(Item::MAX, |_| Tid::load(&self.0.bytes()[CONTENTS..]).item())
    }

    /// The segments of a posting tree's leaf, or the downlinks of one of its other pages.
    pub fn data(self) -> &'a [u8] {
        &self.0.bytes()[DATA..self.0.lower()]
    }

    /// Each with its child's right bound, which for the last one means nothing.
    pub fn downlinks(self) -> impl ExactSizeIterator<Item = (BlockNumber, Item)> + use<'a> {
        self.data().chunks_exact(DOWNLINK_BYTES).map(|bytes| {
            let [high, low]: [u16; 2] = read(&bytes[..4]);
            (BlockNumber::from(high) << 16 | BlockNumber::from(low), Tid::load(&bytes[4..]).item())
        })
    }

    /// That of a page that is not a leaf.
    pub fn first_child(self) -> Option<BlockNumber> {
        match self.kind() {
            Kind::Data { .. } => self.downlinks().next().map(|(child, _)| child),
            _ => self.tuples().next().map(|downlink| downlink.tid().block()),
        }
    }

    /// What is wrong with the page's layout, if anything.
    pub fn fault(self) -> Option<String> {
        match self.kind() {
            Kind::Keys { .. } | Kind::List => self.0.layout_fault(SPECIAL, true),
            Kind::Data { .. } if self.0.lower() < DATA => Some("Its header is damaged.".into()),
            _ => self.0.layout_fault(SPECIAL, false),
        }
    }
}

/// The items of an entry on a leaf.
pub enum Items<'a> {
    /// `None` if VACUUM has removed them all.
    Here(Option<Segment<'a>>),
    Tree(BlockNumber),
}

impl<'a> Items<'a> {
    #[inline]
    pub fn of(entry: Tuple<'a>) -> Self {
        Self::checked(entry).expect("an entry holds its items")
    }

    /// `None` if the entry is damaged.
    #[inline]
    pub fn checked(entry: Tuple<'a>) -> Option<Self> {
        let (place, count) = (entry.tid().block(), entry.tid().0 as u16);
        Some(match count {
            IN_A_TREE => Self::Tree(place),
            0 => Self::Here(None),
            _ => Self::Here(Some(Segment::take(
                &mut entry.0.get((place & !COMPRESSED_ENTRY) as usize..)?,
            )?)),
        })
    }
}

/// Makes a copy of an entry without items stand for a posting tree.
pub fn with_tree(bare: Tuple, root: BlockNumber) -> Vec<u8> {
    let mut entry = bare.0.to_vec();
    Tid(u64::from(root) << 16 | u64::from(IN_A_TREE)).store(&mut entry);
    entry
}

/// The downlink to a page of keys: its last key, without any items.
pub fn key_downlink(page: GinPage, block: BlockNumber) -> Vec<u8> {
    let last = page.tuples().next_back().expect("a page with a parent has a key");
    let has_items = page.kind() == Kind::Keys { is_leaf: true } && last.tid().0 as u16 != IN_A_TREE;
    let length =
        if has_items { (last.tid().block() & !COMPRESSED_ENTRY) as usize } else { last.0.len() };
    let mut downlink = last.0[..length].to_vec();
    downlink.resize(length.next_multiple_of(8).max(HEADER), 0);
    Tuple::set_length(&mut downlink);
    Tid(u64::from(block) << 16).store(&mut downlink);
    downlink
}

/// The downlink to a page of a posting tree.
pub fn data_downlink(page: GinPage, block: BlockNumber) -> Vec<u8> {
    let halves = [(block >> 16) as u16, block as u16];
    [bytemuck::cast_slice(&halves), &page.0.bytes()[CONTENTS..][..TID_BYTES]].concat()
}

/// What the planner is told about an index.
#[derive(Default)]
pub struct Statistics {
    pub key_pages: BlockNumber,
    pub data_pages: BlockNumber,
    pub keys: u64,
}

/// A GIN page in private memory.
pub struct GinImage(PageImage);

impl GinImage {
    pub fn new(kind: Kind) -> Self {
        let flags = match kind {
            Kind::Meta => sys::GIN_META,
            Kind::Keys { is_leaf } => {
                if is_leaf {
                    sys::GIN_LEAF
                } else {
                    0
                }
            }
            Kind::Data { is_leaf: true } => sys::GIN_DATA | sys::GIN_LEAF | sys::GIN_COMPRESSED,
            Kind::Data { is_leaf: false } => sys::GIN_DATA,
            Kind::List | Kind::Deleted => unreachable!("a build makes no such page"),
        };
        let mut image = PageImage::zeroed();
        // SAFETY: the block has a page's size and alignment.
        unsafe { sys::GinInitPage(image.as_raw(), flags, PAGE_BYTES) };
        if matches!(kind, Kind::Data { .. }) {
            image.set_lower(DATA);
        }
        Self(image)
    }

    /// With an empty pending list.
    pub fn metapage(statistics: &Statistics) -> Self {
        let mut image = Self::new(Kind::Meta);
        // SAFETY: the struct lies within the page, aligned. Its padding stays zero.
        let meta = unsafe { &mut *image.0.as_raw().add(CONTENTS).cast::<sys::GinMetaPageData>() };
        (meta.head, meta.tail) = (sys::InvalidBlockNumber, sys::InvalidBlockNumber);
        (meta.nEntryPages, meta.nDataPages) = (statistics.key_pages, statistics.data_pages);
        meta.nTotalPages = 1 + statistics.key_pages + statistics.data_pages;
        (meta.nEntries, meta.ginVersion) =
            (statistics.keys as i64, sys::GIN_CURRENT_VERSION as i32);
        image.0.set_lower(CONTENTS + size_of::<sys::GinMetaPageData>());
        image
    }

    pub fn page(&self) -> GinPage<'_> {
        GinPage(self.0.page())
    }

    fn special(&mut self) -> &mut sys::GinPageOpaqueData {
        // SAFETY: the struct is all integers, and lies within the page, aligned.
        unsafe { &mut *self.0.as_raw().add(SPECIAL).cast() }
    }

    /// The bytes that its items take.
    pub fn used(&self) -> usize {
        match self.page().kind() {
            Kind::Data { .. } => self.page().data().len(),
            _ => CAPACITY - self.0.page().free(),
        }
    }

    /// Appends an entry, a segment or a downlink, for which there is room.
    pub fn push(&mut self, item: &[u8]) {
        let Kind::Data { is_leaf } = self.page().kind() else { return self.0.push(Tuple(item)) };
        let start = self.0.page().lower();
        self.0.bytes_mut()[..SPECIAL][start..][..item.len()].copy_from_slice(item);
        self.0.set_lower(start + item.len());
        self.special().maxoff += u16::from(!is_leaf);
    }

    /// Gives the page a right sibling. On a page of a posting tree, its last item is then its bound.
    pub fn link(&mut self, right: BlockNumber) {
        self.special().rightlink = right;
        let Kind::Data { is_leaf } = self.page().kind() else { return };
        let (mut segments, mut items) = (self.page().data(), BigVec::new());
        match is_leaf {
            true => std::iter::from_fn(|| Segment::take(&mut segments))
                .last()
                .into_iter()
                .for_each(|last| last.read(&mut items)),
            false => items.extend(self.page().downlinks().last().map(|(_, bound)| bound)),
        }
        Tid::of_item(*items.last().expect("a full page has items"))
            .store(&mut self.0.bytes_mut()[CONTENTS..]);
    }
}
