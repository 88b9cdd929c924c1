//! Byte strings by key, within a fixed amount of memory that several processes map.
//!
//! Each string is a chain of small pages, so nothing fragments. Segment 0 is the directory: the
//! totals, a hash table of first pages, and each page's link. All zeros is an empty one. The other
//! segments hold the pages, and are added as the store fills.
//!
//! Eviction goes by table. It takes from tables that have not been used since some time, which the
//! caller chooses so that a table larger than the store keeps what it has instead of churning.

use bytemuck::{
    Pod, Zeroable, bytes_of, bytes_of_mut, cast_slice, cast_slice_mut, pod_read_unaligned,
};
use prefetch_index::prefetch_index;

use crate::Blob;

const PAGE: usize = 1024;
const PAGES_PER_BUCKET: usize = 4;
pub const MOST_SEGMENTS: usize = 65;
const FEWEST_SEGMENT_PAGES: usize = 128;

/// Pages count from one. This is no page.
const NONE: u32 = 0;
/// In the link of a string's first page.
const IS_FIRST: u32 = 1 << 31;

/// The directory's first words.
const FREE_LIST: usize = 0;
const FREE_PAGES: usize = 1;
/// Pages after these have never been used.
const TOUCHED_PAGES: usize = 2;
const HAND: usize = 3;
/// Takes two words.
const CLOCK: usize = 4;
const BUCKETS: usize = 6;

/// The segments, aligned to eight bytes.
pub trait Memory {
    fn count(&self) -> usize;
    fn segment(&self, number: usize) -> &[u8];
}

pub trait MemoryMut: Memory {
    fn segment_mut(&mut self, number: usize) -> &mut [u8];
}

/// How a store divides its memory.
#[derive(Clone, Copy)]
pub struct Geometry {
    segment_pages: usize,
    pages: usize,
}

impl Geometry {
    /// `bytes` is from a megabyte to a terabyte.
    pub fn new(bytes: usize) -> Self {
        let pages = (bytes - PAGE) / (PAGE + 4 + 4 / PAGES_PER_BUCKET);
        let segment_pages = (pages / (MOST_SEGMENTS - 1)).max(FEWEST_SEGMENT_PAGES);
        Self {
            segment_pages,
            pages: (pages / segment_pages).min(MOST_SEGMENTS - 1) * segment_pages,
        }
    }

    pub fn pages(self) -> usize {
        self.pages
    }

    /// `None` past the last.
    pub fn segment_bytes(self, number: usize) -> Option<usize> {
        match number {
            0 => Some(4 * (self.links() + self.pages + 1)),
            _ => (number * self.segment_pages <= self.pages).then_some(self.segment_pages * PAGE),
        }
    }

    fn links(self) -> usize {
        BUCKETS + self.pages / PAGES_PER_BUCKET
    }

    #[inline]
    fn locate(self, page: u32) -> (usize, usize) {
        let (page, pages) = (page - 1, self.segment_pages as u32);
        (1 + (page / pages) as usize, (page % pages) as usize * PAGE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub struct Key {
    pub table: [u32; 2],
    pub chunk: u32,
}

impl Key {
    fn of_usage(table: [u32; 2]) -> Self {
        Self { table, chunk: u32::MAX }
    }
}

/// Leads a string's first page.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Label {
    key: Key,
    length: u32,
    next_in_bucket: u32,
}

const LABEL: usize = size_of::<Label>();

fn pages_for(length: usize) -> usize {
    (LABEL + length).div_ceil(PAGE)
}

/// Asks the processor for a page's length of bytes.
#[inline(always)]
fn fetch(bytes: &[u8]) {
    (0..PAGE).step_by(64).for_each(|line| prefetch_index(bytes, line));
}

/// What the store knows of a table. It is kept as a string too.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Usage {
    /// The clock at its last two uses.
    pub last: u64,
    pub previous: u64,
    /// Blocks that scans did not have to read from the table, and blocks that they did.
    pub hits: u64,
    pub misses: u64,
    /// One if a query has missed some of its blocks since it was last filled, and the time before which it is not
    /// filled again.
    pub is_wanted: u64,
    pub rests_until: i64,
}

/// Which strings may go to make room: those of tables last used before this time.
#[derive(Clone, Copy)]
pub struct Eviction {
    pub before: u64,
    /// How many pages to look at. The next search goes on from there.
    pub effort: usize,
}

pub struct Store<M> {
    pub geometry: Geometry,
    /// Has the directory at least.
    pub memory: M,
}

impl<M: Memory> Store<M> {
    #[inline]
    fn word(&self, at: usize) -> u32 {
        cast_slice(self.memory.segment(0))[at]
    }

    #[inline]
    fn link(&self, page: u32) -> u32 {
        self.word(self.geometry.links() + page as usize)
    }

    #[inline]
    fn page(&self, page: u32) -> &[u8] {
        let (segment, start) = self.geometry.locate(page);
        &self.memory.segment(segment)[start..][..PAGE]
    }

    fn label(&self, page: u32) -> Label {
        pod_read_unaligned(&self.page(page)[..LABEL])
    }

    /// A table's chunks take neighbouring buckets, so they never share one while they fit the store.
    fn bucket(&self, Key { table: [a, b], chunk }: Key) -> usize {
        let start = (u64::from(a) << 32 | u64::from(b)).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 32;
        BUCKETS + (start + u64::from(chunk)) as usize % (self.geometry.pages / PAGES_PER_BUCKET)
    }

    /// The first page of a string, and that of the string before it in its bucket.
    fn find(&self, key: Key) -> Option<(u32, u32)> {
        let (mut page, mut before) = (self.word(self.bucket(key)), NONE);
        while page != NONE && self.label(page).key != key {
            (page, before) = (self.label(page).next_in_bucket, page);
        }
        (page != NONE).then_some((page, before))
    }

    pub fn get(&self, key: Key) -> Option<Reader<'_, M>> {
        self.find(key).map(|(first, _)| Reader { store: self, first, page: first, number: 0 })
    }

    /// Asks the processor for a string's first page, and for a page's length of it from each of `starts`. To follow
    /// links would mean to wait, so this guesses that it leads its bucket, and that its pages are neighbours.
    #[inline]
    pub fn expect(&self, key: Key, starts: impl Iterator<Item = usize>) {
        let (first, last) = (self.word(self.bucket(key)), self.word(TOUCHED_PAGES));
        for at in [0].into_iter().chain(starts.map(|start| LABEL + start)) {
            let page = first.saturating_add((at / PAGE) as u32);
            if first != NONE && page <= last {
                let (segment, start) = self.geometry.locate(page);
                fetch(&self.memory.segment(segment)[start + at % PAGE..]);
            }
        }
    }

    pub fn usage(&self, table: [u32; 2]) -> Option<Usage> {
        let mut usage = Usage::default();
        self.get(Key::of_usage(table))?.read(0, bytes_of_mut(&mut usage));
        Some(usage)
    }

    /// Those that it has a [`Usage`] of.
    pub fn tables(&self) -> impl Iterator<Item = [u32; 2]> {
        let chain = |bucket| {
            let label = |page| (page != NONE).then(|| self.label(page));
            std::iter::successors(label(self.word(bucket)), move |it| label(it.next_in_bucket))
        };
        let keys = (BUCKETS..self.geometry.links()).flat_map(chain).map(|label| label.key);
        keys.filter(|&key| key == Key::of_usage(key.table)).map(|key| key.table)
    }

    fn free_pages(&self) -> usize {
        let pages = (self.memory.count() - 1) * self.geometry.segment_pages;
        pages - self.word(TOUCHED_PAGES) as usize + self.word(FREE_PAGES) as usize
    }

    pub fn has_room(&self, length: usize) -> bool {
        self.free_pages() >= pages_for(length)
    }
}

impl<M: MemoryMut> Store<M> {
    fn words(&mut self) -> &mut [u32] {
        cast_slice_mut(self.memory.segment_mut(0))
    }

    fn set_link(&mut self, page: u32, link: u32) {
        let at = self.geometry.links() + page as usize;
        self.words()[at] = link;
    }

    fn page_mut(&mut self, page: u32) -> &mut [u8] {
        let (segment, start) = self.geometry.locate(page);
        &mut self.memory.segment_mut(segment)[start..][..PAGE]
    }

    fn set_label(&mut self, page: u32, label: Label) {
        self.page_mut(page)[..LABEL].copy_from_slice(bytes_of(&label));
    }

    /// Advances the clock, and returns its time.
    pub fn tick(&mut self) -> u64 {
        let clock = &mut self.words()[CLOCK..CLOCK + 2];
        let time = 1 + bytemuck::cast::<_, u64>([clock[0], clock[1]]);
        clock.copy_from_slice(cast_slice(&[time]));
        time
    }

    pub fn remove(&mut self, key: Key) {
        let Some((mut page, before)) = self.find(key) else { return };
        let (next_in_bucket, bucket) = (self.label(page).next_in_bucket, self.bucket(key));
        match before {
            NONE => self.words()[bucket] = next_in_bucket,
            _ => self.set_label(before, Label { next_in_bucket, ..self.label(before) }),
        }
        while page != NONE {
            let next = self.link(page) & !IS_FIRST;
            self.set_link(page, self.word(FREE_LIST));
            self.words()[FREE_LIST] = page;
            self.words()[FREE_PAGES] += 1;
            page = next;
        }
    }

    fn take_page(&mut self) -> u32 {
        let page = self.word(FREE_LIST);
        if page == NONE {
            self.words()[TOUCHED_PAGES] += 1;
            return self.word(TOUCHED_PAGES);
        }
        self.words()[FREE_LIST] = self.link(page);
        self.words()[FREE_PAGES] -= 1;
        page
    }

    /// Evicts until a string of this length fits, and returns whether it does.
    pub fn make_room(&mut self, length: usize, Eviction { before, effort }: Eviction) -> bool {
        let (touched, mut verdict) = (self.word(TOUCHED_PAGES), None);
        for _ in 0..effort.min(touched as usize) {
            if self.has_room(length) {
                break;
            }
            let page = self.word(HAND) % touched + 1;
            self.words()[HAND] = page;
            if self.link(page) & IS_FIRST != 0 {
                let key = self.label(page).key;
                let is_idle = verdict.filter(|&(table, _)| table == key.table).map_or_else(
                    || self.usage(key.table).is_none_or(|usage| usage.last < before),
                    |(_, is_idle)| is_idle,
                );
                verdict = Some((key.table, is_idle));
                if is_idle {
                    self.remove(key);
                }
            }
        }
        self.has_room(length)
    }

    /// Drops what the key had. Returns whether there was room for `bytes` instead.
    pub fn put(&mut self, key: Key, bytes: &[u8], eviction: Eviction) -> bool {
        self.remove(key);
        if !self.make_room(bytes.len(), eviction) {
            return false;
        }
        let (head, rest) = bytes.split_at(bytes.len().min(PAGE - LABEL));
        let (first, bucket) = (self.take_page(), self.bucket(key));
        // New pages come in the order of their addresses, which is the one that the processor reads ahead in.
        let (mut last, mut flag) = (first, IS_FIRST);
        for part in rest.chunks(PAGE) {
            let page = self.take_page();
            self.page_mut(page)[..part.len()].copy_from_slice(part);
            self.set_link(std::mem::replace(&mut last, page), page | std::mem::take(&mut flag));
        }
        self.set_link(last, NONE | flag);
        let next_in_bucket = std::mem::replace(&mut self.words()[bucket], first);
        self.set_label(first, Label { key, length: bytes.len() as u32, next_in_bucket });
        self.page_mut(first)[LABEL..][..head.len()].copy_from_slice(head);
        true
    }

    /// Replaces the start of a string, if that is still `old`. Both fit its first page.
    pub fn swap_start<T: Pod>(&mut self, key: Key, old: &T, new: &T) {
        if let Some((first, _)) = self.find(key) {
            let start = &mut self.page_mut(first)[LABEL..][..size_of::<T>()];
            if start == bytes_of(old) {
                start.copy_from_slice(bytes_of(new));
            }
        }
    }

    /// This takes room from any table: without it, the table could never earn a place.
    pub fn set_usage(&mut self, table: [u32; 2], usage: Usage) {
        let eviction = Eviction { before: u64::MAX, effort: usize::MAX };
        self.put(Key::of_usage(table), bytes_of(&usage), eviction);
    }

    pub fn forget_usage(&mut self, table: [u32; 2]) {
        self.remove(Key::of_usage(table));
    }
}

/// One string. Reading it from front to back follows each link once.
pub struct Reader<'a, M> {
    store: &'a Store<M>,
    first: u32,
    /// The page at hand, and which of the string's that is.
    page: u32,
    number: usize,
}

impl<M: Memory> Reader<'_, M> {
    /// The memory that the string takes.
    pub fn footprint(&self) -> usize {
        pages_for(self.store.label(self.first).length as usize) * PAGE
    }
}

impl<M: Memory> Blob for Reader<'_, M> {
    fn read(&mut self, start: usize, mut into: &mut [u8]) {
        let mut at = LABEL + start;
        if at / PAGE < self.number {
            (self.page, self.number) = (self.first, 0);
        }
        let links =
            &cast_slice::<_, u32>(self.store.memory.segment(0))[self.store.geometry.links()..];
        let after = |page: u32| links[page as usize] & !IS_FIRST;
        while !into.is_empty() {
            self.page = (self.number..at / PAGE).fold(self.page, |page, _| after(page));
            self.number = at / PAGE;
            if at % PAGE + into.len() > PAGE {
                fetch(self.store.page(after(self.page)));
            }
            let rest = &self.store.page(self.page)[at % PAGE..];
            let part = into.split_off_mut(..rest.len().min(into.len())).expect("that much is left");
            part.copy_from_slice(&rest[..part.len()]);
            at += part.len();
        }
    }
}
