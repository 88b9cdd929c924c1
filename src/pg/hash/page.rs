//! The pages of a hash index, assembled as bytes.

use std::mem::offset_of;

use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::{self, HEADER, Tuple};
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::page::{CONTENTS, PAGE_BYTES, POINTER_BYTES, Page, PageImage};
use crate::pg::{BlockNumber, Oid};

/// A tuple's header and a hash code, padded.
pub type Entry = [u8; HEADER + 8];

const SPECIAL: usize = PAGE_BYTES - size_of::<sys::HashPageOpaqueData>();
const ENTRY_BYTES: usize = size_of::<Entry>() + POINTER_BYTES;
pub const ENTRIES_PER_PAGE: usize = (SPECIAL - CONTENTS) / ENTRY_BYTES;

/// A bitmap takes the largest power of two that fits its page.
const BITMAP_BYTES: usize = 1 << (SPECIAL - CONTENTS).ilog2();
pub const PAGES_PER_BITMAP: u32 = 8 * BITMAP_BYTES as u32;
pub const MOST_BITMAPS: usize = (size_of::<sys::HashMetaPageData>()
    - offset_of!(sys::HashMetaPageData, hashm_mapp))
    / size_of::<BlockNumber>();
const MOST_BUCKETS: u32 = 1 << 30;
const NONE: u32 = u32::MAX;

pub fn entry(tid: Tid, code: u32) -> Entry {
    bytemuck::cast([tuple::header(tid, size_of::<Entry>() as u16), u64::from(code).to_le_bytes()])
}

#[inline]
pub fn code_of(entry: &[u8]) -> u32 {
    bytemuck::pod_read_unaligned(&entry[HEADER..][..4])
}

/// What core decides about a hash index.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    index: &'a Index,
    function: Oid,
    /// How many entries a bucket has on average, at most.
    fill: u16,
}

impl<'a> Rules<'a> {
    pub fn new(index: &'a Index) -> Self {
        assert!(index.is_like(StockMethod::Hash));
        let function = index.support_function(0, sys::HASHSTANDARD_PROC).unwrap_or(sys::InvalidOid);
        // SAFETY: the index is open, and its options are those of a hash index.
        let usage = unsafe { sys::brisk_hash_page_usage(index.0) } as usize;
        Self { index, function, fill: (usage / ENTRY_BYTES).max(10) as u16 }
    }

    /// `None` for NULL. May allocate in the current memory context.
    #[inline]
    pub fn code(&self, row: Row) -> Option<u32> {
        let (values, nulls) = row.of(self.index.0);
        // SAFETY: the value is one of the index's column.
        (!nulls[0]).then(|| unsafe { sys::_hash_datum2hashkey(self.index.0, values[0]) })
    }

    pub fn is_parallel_safe(&self) -> bool {
        // SAFETY: the lookup raises an error for a function that does not exist.
        self.function != sys::InvalidOid
            && unsafe { sys::func_parallel(self.function) } as u8 == sys::PROPARALLEL_SAFE
    }

    /// Buckets come in whole groups, of which core knows the sizes.
    pub fn buckets_for(&self, entries: f64) -> Buckets {
        let least = (entries / f64::from(self.fill)).clamp(2.0, MOST_BUCKETS.into()) as u32;
        // SAFETY: both are plain arithmetic.
        Buckets(unsafe { sys::_hash_get_totalbuckets(sys::_hash_spareindex(least)) })
    }

    /// `extra_pages` follow the buckets' own: the bitmaps, and the overflow pages.
    pub fn metapage(
        &self,
        buckets: Buckets,
        entries: u64,
        extra_pages: u32,
        bitmaps: &[BlockNumber],
    ) -> PageImage {
        let mut image = blank(sys::LH_META_PAGE, NONE, NONE, NONE);
        image.set_lower(CONTENTS + size_of::<sys::HashMetaPageData>());
        // SAFETY: the struct is all numbers, and lies within the page, aligned. The call is arithmetic.
        let (meta, group) = unsafe {
            let meta = &mut *image.as_raw().add(CONTENTS).cast::<sys::HashMetaPageData>();
            (meta, sys::_hash_spareindex(buckets.0))
        };
        (meta.hashm_magic, meta.hashm_version) = (sys::HASH_MAGIC, sys::HASH_VERSION);
        (meta.hashm_ntuples, meta.hashm_ffactor) = (entries as f64, self.fill);
        meta.hashm_procid = self.function;
        meta.hashm_bsize = (SPECIAL - CONTENTS) as u16;
        meta.hashm_bmsize = BITMAP_BYTES as u16;
        meta.hashm_bmshift = PAGES_PER_BITMAP.ilog2() as u16;
        meta.hashm_maxbucket = buckets.0 - 1;
        (meta.hashm_lowmask, meta.hashm_highmask) = (buckets.low_mask(), buckets.high_mask());
        (meta.hashm_ovflpoint, meta.hashm_spares[group as usize]) = (group, extra_pages);
        meta.hashm_firstfree = if extra_pages > 1 { extra_pages } else { 0 };
        meta.hashm_nmaps = bitmaps.len() as u32;
        meta.hashm_mapp[..bitmaps.len()].copy_from_slice(bitmaps);
        image
    }
}

/// How many buckets an index has.
#[derive(Clone, Copy)]
pub struct Buckets(pub u32);

impl Buckets {
    /// A bucket's entries agree in at least this many low bits of their codes.
    pub fn low_bits(self) -> u32 {
        self.0.ilog2()
    }

    fn low_mask(self) -> u32 {
        (1 << self.low_bits()) - 1
    }

    fn high_mask(self) -> u32 {
        self.low_mask() << 1 | 1
    }

    #[inline]
    pub fn of_code(self, code: u32) -> u32 {
        Some(code & self.high_mask()).filter(|&it| it < self.0).unwrap_or(code & self.low_mask())
    }

    /// The block of a bucket's first page, while no overflow page comes before it.
    pub fn block(bucket: u32) -> BlockNumber {
        bucket + 1
    }

    /// A page of a bucket. Its entries ascend by their codes.
    pub fn page(
        self,
        bucket: u32,
        entries: &[Entry],
        [previous, next]: [Option<BlockNumber>; 2],
    ) -> PageImage {
        let kind = if previous.is_none() { sys::LH_BUCKET_PAGE } else { sys::LH_OVERFLOW_PAGE };
        // In place of a link, a first page says which bucket was the last when it was last split.
        let mut image = blank(kind, bucket, previous.unwrap_or(self.0 - 1), next.unwrap_or(NONE));
        entries.iter().for_each(|entry| image.push(Tuple(entry)));
        image
    }
}

/// A bitmap that has no page free. Bits past the last page are set too.
pub fn full_bitmap<T>(read: impl FnOnce(Page) -> T) -> T {
    let mut image = blank(sys::LH_BITMAP_PAGE, NONE, NONE, NONE);
    image.bytes_mut()[CONTENTS..][..BITMAP_BYTES].fill(u8::MAX);
    image.set_lower(CONTENTS + BITMAP_BYTES);
    read(image.page())
}

fn blank(kind: u32, bucket: u32, previous: BlockNumber, next: BlockNumber) -> PageImage {
    let mut image = PageImage::zeroed();
    let special = sys::HashPageOpaqueData {
        hasho_prevblkno: previous,
        hasho_nextblkno: next,
        hasho_bucket: bucket,
        hasho_flag: kind as u16,
        hasho_page_id: sys::HASHO_PAGE_ID as u16,
    };
    // SAFETY: the block has a page's size and alignment, and the struct ends where it does.
    unsafe {
        sys::_hash_pageinit(image.as_raw(), PAGE_BYTES);
        image.as_raw().add(SPECIAL).cast::<sys::HashPageOpaqueData>().write(special);
    }
    image
}
