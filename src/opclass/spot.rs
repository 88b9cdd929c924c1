//! The quick way to the bounds of a stock key. Most tuples of an index have them at the same places: all
//! that have no NULL, and no range with a missing bound.

use brisk_keys::{Element, Window, Words};

use super::Alike;
use super::lead::{Lead, SIGN};
use crate::pg::OffsetNumber;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::storage::page::{PAGE_BYTES, Page, Pointer};

/// A range's short header and its type come before its bounds, and its flags after them.
const RANGE_FRAME: (usize, usize) = (5, 1);
const WORD: usize = size_of::<u64>();

#[derive(Clone, Copy)]
pub struct Spot {
    bound: Lead,
    /// Where in a tuple the key starts, and each of its bounds.
    places: [u16; 3],
    /// The header of a usual range. A pair of values has none.
    header: Option<u8>,
}

impl Spot {
    /// For a pair of values or else a range, that starts so many bytes into its tuple.
    pub(super) fn new(is_pair: bool, element: Element, at: usize) -> Option<Self> {
        let bound = Lead::of(element)?;
        let (width, lo) = (element.width()?, if is_pair { at } else { at + RANGE_FRAME.0 });
        let header = ((RANGE_FRAME.0 + 2 * width + RANGE_FRAME.1) << 1 | 1) as u8;
        let places = [at, lo, lo + width].map(|place| place as u16);
        Some(Self { bound, places, header: (!is_pair).then_some(header) })
    }

    /// The bytes from the start of each bound on, and whether they are that. `None` at the page's very end.
    #[inline(always)]
    fn reader<'a>(self, page: Page<'a>) -> impl Fn(Pointer) -> Option<([&'a [u8; WORD]; 2], bool)> {
        const { assert!(HEADER == WORD) };
        // With one length for all, one test of a tuple's place does for each load.
        let length = PAGE_BYTES - usize::from(self.places[2]);
        let from = |place: u16| &page.bytes()[place.into()..][..length];
        let (tuples, keys) = (from(0), from(self.places[0]));
        let (los, his) = (from(self.places[1]), from(self.places[2]));
        move |pointer| {
            let load =
                |from: &'a [u8]| from.get(pointer.start()..pointer.start() + WORD)?.first_chunk();
            let (tuple, key): (&[u8; WORD], _) = (load(tuples)?, load(keys)?);
            let is_usual = !Tuple(tuple).has_nulls() & self.header.is_none_or(|it| it == key[0]);
            Some(([load(los)?, load(his)?], is_usual))
        }
    }

    /// `None` if the tuple is unusual. This does not tell of empty ranges below a downlink.
    #[inline(always)]
    pub fn words(self, page: Page, pointer: Pointer) -> Option<Words> {
        let ([lo, hi], true) = self.reader(page)(pointer)? else { return None };
        Some(Words { lo: self.bound.word(*lo), hi: self.bound.word(*hi), has_empty: false })
    }

    /// Visits the tuples that touch the window, and the unusual ones. It says which they are.
    #[inline(always)]
    pub fn sift(
        self,
        page: Page,
        window: &Window,
        tuples: impl Iterator<Item = (OffsetNumber, Pointer)>,
        visit: impl FnMut(OffsetNumber, bool),
    ) {
        let ends = window.words();
        let signed = ends.map(|end| (end ^ SIGN) as i64);
        let (wide, narrow) = (i64::from_le_bytes, |word| u64::from_le_bytes(word) as i32);
        let halves = signed.map(|end| (end >> 32) as i32);
        // Each arm gets a loop without the tests that it does not need.
        let pair = Self { header: None, ..self };
        match (self.bound, self.header) {
            (Lead::Int4, None) => pair.sift_by(page, (halves, narrow), tuples, visit),
            (Lead::Int4, Some(_)) => self.sift_by(page, (halves, narrow), tuples, visit),
            (Lead::Int8, None) => pair.sift_by(page, (signed, wide), tuples, visit),
            (Lead::Int8, Some(_)) => self.sift_by(page, (signed, wide), tuples, visit),
            (Lead::Uuid, _) => pair.sift_by(page, (ends, u64::from_be_bytes), tuples, visit),
        }
    }

    /// Sets `passed` to the tuples that may touch the window, if this is a pair of values on a page
    /// whose tuples are alike.
    #[inline]
    pub fn sift_alike(
        self,
        page: Page,
        window: &Window,
        passed: &mut Vec<OffsetNumber>,
    ) -> Option<()> {
        let alike = Alike::of(page).filter(|_| self.header.is_none())?;
        let first = self.words(page, page.pointer(1));
        passed.extend(first.is_none_or(|words| window.passes_words(words)).then_some(1));
        let (ends, is_leaf) = (window.words(), page.is_leaf());
        let page = (alike, is_leaf);
        match self.bound {
            Lead::Int4 => self.sift_alike_by(page, ends, |it| Lead::Int4.word(it), passed),
            Lead::Int8 => self.sift_alike_by(page, ends, |it| Lead::Int8.word(it), passed),
            Lead::Uuid => self.sift_alike_by(page, ends, |it| Lead::Uuid.word(it), passed),
        }
    }

    #[inline(always)]
    fn sift_alike_by(
        self,
        (alike, is_leaf): (Alike, bool),
        [bottom, top]: [u64; 2],
        word: impl Fn([u8; WORD]) -> u64,
        passed: &mut Vec<OffsetNumber>,
    ) -> Option<()> {
        let (bits, places) = (u16::MAX.into(), [self.places[1].into(), self.places[2].into()]);
        // On a leaf, both bounds are the same. An empty window may then pass anything.
        let width = top.wrapping_sub(bottom);
        match is_leaf {
            true => alike.sift(
                bits,
                places,
                move |it, _| word(it).wrapping_sub(bottom) <= width,
                passed,
            ),
            false => alike.sift(
                bits,
                places,
                move |lo, hi| word(hi) >= bottom && word(lo) <= top,
                passed,
            ),
        }
    }

    #[inline(always)]
    fn sift_by<N: Ord + Copy>(
        self,
        page: Page,
        ([bottom, top], number): ([N; 2], impl Fn([u8; WORD]) -> N),
        tuples: impl Iterator<Item = (OffsetNumber, Pointer)>,
        mut visit: impl FnMut(OffsetNumber, bool),
    ) {
        let read = self.reader(page);
        for (offset, pointer) in tuples {
            match read(pointer) {
                Some(([&lo, &hi], true)) if (number(hi) < bottom) | (number(lo) > top) => {}
                found => visit(offset, found.is_some_and(|(_, is_usual)| is_usual)),
            }
        }
    }
}
