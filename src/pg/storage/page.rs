//! Index pages, read and assembled as bytes. An offset that a damaged page gets wrong is caught by a
//! bounds check.

use std::mem::offset_of;

use bytemuck::pod_read_unaligned as read;
use prefetch_index::prefetch_index;

use crate::pg::OffsetNumber;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::sys;

pub const PAGE_BYTES: usize = sys::BLCKSZ as usize;
pub const POINTER_BYTES: usize = size_of::<sys::ItemIdData>();

const LOWER: usize = offset_of!(sys::PageHeaderData, pd_lower);
const UPPER: usize = offset_of!(sys::PageHeaderData, pd_upper);
const POINTERS: usize = offset_of!(sys::PageHeaderData, pd_linp);
/// Where a page without line pointers has its own data.
pub const CONTENTS: usize = POINTERS;

/// A position in the write-ahead log.
pub type Lsn = u64;

/// A line pointer: fifteen bits of position, two of state, fifteen of length.
#[derive(Clone, Copy)]
pub struct Pointer(u32);

impl Pointer {
    #[inline(always)]
    pub fn start(self) -> usize {
        self.0 as usize & 0x7FFF
    }

    #[inline(always)]
    pub fn length(self) -> usize {
        self.0 as usize >> 17
    }

    #[inline(always)]
    pub(in crate::pg) fn is_normal(self) -> bool {
        self.0 >> 15 & 3 == sys::LP_NORMAL
    }

    #[inline(always)]
    pub fn is_dead(self) -> bool {
        self.0 >> 15 & 3 == sys::LP_DEAD
    }
}

#[derive(Clone, Copy)]
pub struct Page<'a>(&'a [u8; PAGE_BYTES]);

impl<'a> Page<'a> {
    /// # Safety
    /// The page is locked, or private, for `'a`. Others may still set hint bits, each of which is
    /// right whether it is seen or not.
    #[inline]
    pub(in crate::pg) unsafe fn from_raw(page: sys::Page) -> Self {
        // SAFETY: as the caller promises.
        Self(unsafe { &*page.cast() })
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8; PAGE_BYTES] {
        self.0
    }

    #[inline]
    fn half(self, at: usize) -> usize {
        read::<u16>(&self.0[at..at + 2]).into()
    }

    /// That of the last change. Under a share lock it may be torn, if a hint bit is being logged.
    #[inline]
    pub(in crate::pg) fn lsn(self) -> Lsn {
        let [high, low]: [u32; 2] = read(&self.0[..size_of::<Lsn>()]);
        Lsn::from(high) << 32 | Lsn::from(low)
    }

    /// The line pointers, from offset 1 on.
    #[inline]
    pub(in crate::pg) fn all_pointers(
        self,
    ) -> impl ExactSizeIterator<Item = Pointer> + DoubleEndedIterator + use<'a> {
        self.pointers_until(self.lower())
    }

    #[inline]
    pub(in crate::pg) fn pointers_until(
        self,
        end: usize,
    ) -> impl ExactSizeIterator<Item = Pointer> + DoubleEndedIterator + use<'a> {
        self.0[POINTERS..end].as_chunks().0.iter().map(|&bytes| Pointer(u32::from_ne_bytes(bytes)))
    }

    #[inline]
    pub fn pointer(self, offset: OffsetNumber) -> Pointer {
        Pointer(read(
            &self.0[POINTERS + POINTER_BYTES * usize::from(offset - 1)..][..POINTER_BYTES],
        ))
    }

    #[inline]
    pub fn tuple_at(self, pointer: Pointer) -> Tuple<'a> {
        Tuple(&self.0[pointer.start()..][..pointer.length()])
    }

    #[inline]
    pub fn tuple(self, offset: OffsetNumber) -> Tuple<'a> {
        self.tuple_at(self.pointer(offset))
    }

    /// Asks the processor for the start of a tuple.
    #[inline(always)]
    pub fn fetch_tuple(self, offset: OffsetNumber) {
        prefetch_index(self.0, self.pointer(offset).start());
    }

    #[inline]
    pub fn free(self) -> usize {
        self.half(UPPER) - self.lower()
    }

    /// Where the tuples start.
    #[inline]
    pub(in crate::pg) fn upper(self) -> usize {
        self.half(UPPER)
    }

    /// Where the free space starts.
    #[inline]
    pub(in crate::pg) fn lower(self) -> usize {
        self.half(LOWER)
    }

    /// What is wrong with the layout of a page whose special space starts at `special`, if anything.
    pub(in crate::pg) fn layout_fault(self, special: usize, has_tuples: bool) -> Option<String> {
        let (lower, upper) = (self.lower(), self.half(UPPER));
        if !(POINTERS <= lower && lower <= upper && upper <= special) {
            return Some("Its header is damaged.".into());
        }
        let is_damaged = |pointer: Pointer| {
            let (start, end) = (pointer.start(), pointer.start() + pointer.length());
            start < upper || start % 8 != 0 || end > special || !self.tuple_at(pointer).is_whole()
        };
        self.all_pointers()
            .position(|pointer| has_tuples && is_damaged(pointer))
            .map(|at| format!("Its item {} is damaged.", at + 1))
    }
}

#[derive(Clone)]
#[repr(align(8))]
struct Block([u8; PAGE_BYTES]);

/// A page in private memory.
#[derive(Clone)]
pub struct PageImage(Box<Block>);

impl PageImage {
    pub(in crate::pg) fn zeroed() -> Self {
        Self(Box::new(Block([0; PAGE_BYTES])))
    }

    pub(in crate::pg) fn bytes_mut(&mut self) -> &mut [u8; PAGE_BYTES] {
        &mut self.0.0
    }

    #[inline]
    pub(in crate::pg) fn set_lower(&mut self, lower: usize) {
        self.0.0[LOWER..LOWER + 2].copy_from_slice(&(lower as u16).to_ne_bytes());
    }

    /// From the bytes of a page that another process has made.
    pub(in crate::pg) fn from_bytes(bytes: &[u8]) -> Self {
        Self(Box::new(Block(bytes.try_into().expect("a whole page"))))
    }

    pub fn copy_of(page: Page) -> Self {
        Self(Box::new(Block(*page.0)))
    }

    pub(in crate::pg) fn as_raw(&mut self) -> sys::Page {
        self.0.0.as_mut_ptr().cast()
    }

    #[inline]
    pub fn page(&self) -> Page<'_> {
        Page(&self.0.0)
    }

    /// Appends a tuple, for which there is room.
    #[inline]
    pub fn push(&mut self, Tuple(tuple): Tuple) {
        let (pointer, end) = (self.page().half(LOWER), self.page().half(UPPER));
        let (lower, upper) = (pointer + POINTER_BYTES, end - tuple.len());
        assert!(lower <= upper && upper % 8 == 0, "a tuple does not fit its page");
        let bytes = &mut self.0.0;
        brisk_keys::copy(&mut bytes[upper..end], tuple);
        let item = upper as u32 | sys::LP_NORMAL << 15 | (tuple.len() as u32) << 17;
        bytes[pointer..lower].copy_from_slice(&item.to_ne_bytes());
        bytes[UPPER..UPPER + 2].copy_from_slice(&(upper as u16).to_ne_bytes());
        self.set_lower(lower);
    }

    /// Takes back the last [`Self::push`].
    pub(in crate::pg) fn pop(&mut self) {
        let last = self.page().all_pointers().next_back().expect("a tuple was pushed");
        let (lower, upper) = (self.page().lower() - POINTER_BYTES, last.start() + last.length());
        self.0.0[lower..upper].fill(0);
        self.0.0[UPPER..UPPER + 2].copy_from_slice(&(upper as u16).to_ne_bytes());
        self.set_lower(lower);
    }

    /// Makes the last tuple the first.
    pub(in crate::pg) fn move_last_to_front(&mut self) {
        let lower = self.page().lower();
        self.0.0[POINTERS..lower].rotate_right(POINTER_BYTES);
    }
}
