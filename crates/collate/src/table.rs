//! Each character's weights, by its code. Only the stretches of codes that have been met take memory.

use brisk_memory::BigVec;

use crate::encoding::Code;

const PAGE: usize = 128;

/// For an unknown character with no known one before it.
const LOWEST: u16 = 2 << 8;

pub(crate) const IS_MARKED: u8 = 1;
pub(crate) const IS_IGNORABLE: u8 = 2;
pub(crate) const IS_UNKNOWN: u8 = 4;
pub(crate) const IS_WANTED: u8 = 8;

#[derive(Clone, Copy, Default)]
pub(crate) struct Weights {
    /// Zero if the first level ignores it. An unknown character has that of a known one before it.
    pub letter: u16,
    /// Ranks of four bits each, the accent's above the case's.
    pub variant: u8,
    pub flags: u8,
}

#[derive(Default)]
pub(crate) struct Table {
    pages: BigVec<Option<Box<[Weights; PAGE]>>>,
    /// How many codes have an entry.
    pub entries: usize,
}

impl Table {
    #[inline(always)]
    pub fn known(&self, code: Code) -> Option<Weights> {
        Some(self.pages.get(code / PAGE)?.as_ref()?[code % PAGE])
            .filter(|it| it.flags & IS_UNKNOWN == 0)
    }

    pub fn entry(&mut self, code: Code) -> &mut Weights {
        self.pages.resize(self.pages.len().max(code / PAGE + 1), None);
        let (earlier, rest) = self.pages.split_at_mut(code / PAGE);
        let page = rest[0].get_or_insert_with(|| {
            let mut letters =
                earlier.iter().flatten().flat_map(|page| page.iter()).map(|it| it.letter);
            let letter = letters.rfind(|&letter| letter != 0).unwrap_or(LOWEST);
            self.entries += PAGE;
            Box::new([Weights { letter, variant: 0, flags: IS_UNKNOWN }; PAGE])
        });
        &mut page[code % PAGE]
    }

    /// Gives each unknown character the letter of the nearest known one before it.
    pub fn fill_gaps(&mut self) {
        let mut letter = LOWEST;
        for weights in self.pages.iter_mut().flatten().flat_map(|page| page.iter_mut()) {
            if weights.flags & IS_UNKNOWN != 0 {
                weights.letter = letter;
            } else if weights.letter != 0 {
                letter = weights.letter;
            }
        }
    }
}
