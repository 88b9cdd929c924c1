//! A GiST page whose tuples all have one layout, and lie back to back in the order of their line
//! pointers. Most pages are so, and each bound is then a load at a fixed stride.

use crate::pg::OffsetNumber;
use crate::pg::data::tuple::{HEADER, Tuple};
use crate::pg::gist::page::SPECIAL;
use crate::pg::storage::page::{PAGE_BYTES, POINTER_BYTES, Page};

type Word = [u8; 8];
/// For the positions of as many tuples as a page holds.
type Room = [OffsetNumber; PAGE_BYTES / SHORTEST];

const SHORTEST: usize = 16;

/// A page that may be so. Only [`Self::sift`] finds out.
#[derive(Clone, Copy)]
pub struct Alike<'a> {
    page: Page<'a>,
    /// Where the tuple with the last offset starts, which lies first.
    start: usize,
    stride: usize,
}

impl<'a> Alike<'a> {
    #[inline(always)]
    pub fn of(page: Page<'a>) -> Option<Self> {
        let (count, last) = (page.len(), page.pointers().next_back()?);
        let (start, stride) = (last.start(), last.length());
        let fills_the_area =
            count * (stride + POINTER_BYTES) == page.used() && start + count * stride == SPECIAL;
        let alike = Self { page, start, stride };
        (fills_the_area && stride >= SHORTEST && !alike.sample().has_nulls()).then_some(alike)
    }

    #[inline(always)]
    pub fn sample(self) -> Tuple<'a> {
        Tuple(&self.page.bytes()[self.start..][..self.stride])
    }

    /// Appends the offsets of the tuples that pass, by the words at two places in each. It leaves out offset 1,
    /// which lies last: its loads could reach past the page. `None` if the page proves not to be alike.
    ///
    /// A tuple's layout is those `bits` of its length and flags, and of the two bytes that follow.
    #[inline(always)]
    pub fn sift(
        self,
        bits: u32,
        [lo, hi]: [usize; 2],
        passes: impl Fn(Word, Word) -> bool,
        passed: &mut Vec<OffsetNumber>,
    ) -> Option<()> {
        let (Self { page, start, stride }, count) = (self, self.page.len());
        let from = |at: usize| page.bytes().get(start + at..start + at + (count - 1) * stride);
        let (columns, mut room) = ([from(0)?, from(lo)?, from(hi)?], [0; _]);
        let positions = match stride {
            // With the stride of a four-byte value known, the loop has no other test.
            SHORTEST => find(columns, || SHORTEST, bits, passes, &mut room),
            _ => find(columns, || stride, bits, passes, &mut room),
        }?;
        passed.extend(positions.iter().rev().map(|position| count as OffsetNumber - position));
        let is_in_place = |&offset: &OffsetNumber| {
            page.pointer(offset).start() == start + (count - usize::from(offset)) * stride
        };
        (is_in_place(&1) && passed.iter().all(is_in_place)).then_some(())
    }
}

/// The positions of the tuples whose bounds pass, if all have the layout of the first. Inlined after
/// its caller's many early returns, the loop would be compiled as cold code.
#[inline(never)]
fn find<'r>(
    [tuples, los, his]: [&[u8]; 3],
    stride: impl Fn() -> usize,
    bits: u32,
    passes: impl Fn(Word, Word) -> bool,
    room: &'r mut Room,
) -> Option<&'r [OffsetNumber]> {
    let stride = Some(stride()).filter(|&stride| stride >= SHORTEST)?;
    let layout = |tuple: &[u8]| {
        u32::from_le_bytes(*tuple[HEADER - 2..].first_chunk().expect("in the stride"))
    };
    let word = |from: &[u8]| *from.first_chunk().expect("in the stride");
    let usual = tuples.get(..stride).map_or(0, layout);
    let (mut differences, mut found) = (0, 0);
    let bounds = los.chunks_exact(stride).zip(his.chunks_exact(stride));
    for (position, (tuple, (lo, hi))) in tuples.chunks_exact(stride).zip(bounds).enumerate() {
        differences |= layout(tuple) ^ usual;
        if passes(word(lo), word(hi)) {
            std::hint::cold_path();
            room[found % room.len()] = position as OffsetNumber;
            found += 1;
        }
    }
    room.get(..found).filter(|_| differences & bits == 0)
}
