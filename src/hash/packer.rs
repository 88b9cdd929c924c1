//! Fills the pages of a new hash index from entries that come bucket by bucket.
//!
//! The file has the metapage, each bucket's first page, and then the overflow pages. A bitmap leads
//! each group of those, and counts as one of them.

use brisk_memory::BigVec;
use brisk_sort::Record;

use crate::build::Sink;
use crate::pg::BlockNumber;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::hash::page::{
    self, Buckets, ENTRIES_PER_PAGE, Entry, MOST_BITMAPS, PAGES_PER_BITMAP, Rules,
};
use crate::pg::relation::index::Index;
use crate::pg::storage::bulk::PageWriter;

pub struct Packer<'a> {
    index: &'a Index,
    rules: Rules<'a>,
    buckets: Buckets,
    writer: PageWriter<'a>,
    /// A bit for each bucket that has been written.
    written: BigVec<u64>,
    /// The page at hand: its bucket, its block, that of the page before, and its entries.
    bucket: u32,
    block: BlockNumber,
    previous: Option<BlockNumber>,
    entries: Vec<Entry>,
    bitmaps: Vec<BlockNumber>,
    extra_pages: u32,
}

impl<'a> Packer<'a> {
    pub fn new(index: &'a Index, rules: Rules<'a>, buckets: Buckets) -> Self {
        let mut writer = PageWriter::new(index);
        assert_eq!(writer.reserve(buckets.0).start, Buckets::block(0));
        let mut packer = Self {
            index,
            rules,
            buckets,
            writer,
            written: BigVec::filled(0, (buckets.0 as usize).div_ceil(64)),
            bucket: 0,
            block: Buckets::block(0),
            previous: None,
            entries: Vec::with_capacity(ENTRIES_PER_PAGE),
            bitmaps: vec![],
            extra_pages: 0,
        };
        packer.add_bitmap();
        packer
    }

    fn add_bitmap(&mut self) {
        if self.bitmaps.len() == MOST_BITMAPS {
            let message = format!("out of overflow pages in hash index {}", self.index);
            Error::new(Code::ERRCODE_PROGRAM_LIMIT_EXCEEDED, message)
                .hint("A B-tree suits a column with so many equal values.")
                .raise();
        }
        self.bitmaps.push(page::full_bitmap(|page| self.writer.append(page)));
        self.extra_pages += 1;
    }

    fn write_page(&mut self, next: Option<BlockNumber>) {
        self.entries.sort_by_key(|entry| page::code_of(entry));
        let page = self.buckets.page(self.bucket, &self.entries, [self.previous, next]);
        self.writer.write(self.block, page.page());
        self.entries.clear();
        self.written[self.bucket as usize / 64] |= 1 << (self.bucket % 64);
    }

    fn is_written(&self, bucket: u32) -> bool {
        self.written[bucket as usize / 64] >> (bucket % 64) & 1 == 1
    }

    fn overflow(&mut self) {
        if self.extra_pages.is_multiple_of(PAGES_PER_BITMAP) {
            self.add_bitmap();
        }
        let next = self.writer.allocate();
        self.extra_pages += 1;
        self.write_page(Some(next));
        (self.previous, self.block) = (Some(self.block), next);
    }

    fn turn_to(&mut self, bucket: u32) {
        self.write_page(None);
        assert!(!self.is_written(bucket), "a bucket's entries come together");
        (self.bucket, self.block, self.previous) = (bucket, Buckets::block(bucket), None);
    }
}

impl Sink for Packer<'_> {
    #[inline(always)]
    fn push(&mut self, record: Record) {
        let entry: Entry = record.bytes().try_into().expect("an entry");
        let bucket = self.buckets.of_code(page::code_of(&entry));
        if bucket != self.bucket {
            self.turn_to(bucket);
        } else if self.entries.len() == ENTRIES_PER_PAGE {
            self.overflow();
        }
        self.entries.push(entry);
    }

    fn finish(mut self, records: u64) -> u64 {
        for bucket in 0..self.buckets.0 {
            check_for_interrupts();
            if bucket != self.bucket && !self.is_written(bucket) {
                self.turn_to(bucket);
            }
        }
        self.write_page(None);
        let metapage = self.rules.metapage(self.buckets, records, self.extra_pages, &self.bitmaps);
        self.writer.finish(metapage.page());
        records
    }
}
