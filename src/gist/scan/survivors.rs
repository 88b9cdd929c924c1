//! Which elements of a scan's lists may still match below each downlink.
//!
//! Another opclass can only be asked about one key and one operand. Asking about those operands
//! alone that passed the page's downlink takes no more calls than a search for each would.

use std::cell::Cell;
use std::rc::Rc;

use brisk_memory::BigVec;

use crate::pg::OffsetNumber;

/// The operands of one condition that reached an inner page, and a row of bits for each downlink.
pub struct Table {
    operands: BigVec<u32>,
    bits: BigVec<u64>,
}

impl Table {
    pub fn footprint_for(operands: usize, downlinks: usize) -> usize {
        operands * size_of::<u32>() + downlinks * operands.div_ceil(64) * size_of::<u64>()
    }

    pub fn new(operands: BigVec<u32>, downlinks: usize) -> Self {
        Self { bits: BigVec::filled(0, downlinks * operands.len().div_ceil(64)), operands }
    }

    pub fn operands(&self) -> &[u32] {
        &self.operands
    }

    fn row(&self, downlink: OffsetNumber) -> std::ops::Range<usize> {
        let words = self.operands.len().div_ceil(64);
        usize::from(downlink - 1) * words..usize::from(downlink) * words
    }

    /// Notes that the operand at this position passes `downlink`.
    pub fn mark(&mut self, downlink: OffsetNumber, position: usize) {
        let word = self.row(downlink).start + position / 64;
        self.bits[word] |= 1 << (position % 64);
    }

    fn survivors(&self, downlink: OffsetNumber) -> BigVec<u32> {
        let mut survivors = BigVec::new();
        for (&word, operands) in self.bits[self.row(downlink)].iter().zip(self.operands.chunks(64))
        {
            let mut rest = word;
            while rest != 0 {
                survivors.push(operands[rest.trailing_zeros() as usize]);
                rest &= rest - 1;
            }
        }
        survivors
    }
}

/// The tables of one page, one for each condition that has a list. They count towards `total`
/// until the last of the page's children has been read.
pub struct Tables {
    tables: Vec<Option<Table>>,
    bytes: usize,
    total: Rc<Cell<usize>>,
}

impl Tables {
    pub fn new(tables: Vec<Option<Table>>, bytes: usize, total: &Rc<Cell<usize>>) -> Rc<Self> {
        total.set(total.get() + bytes);
        Rc::new(Self { tables, bytes, total: Rc::clone(total) })
    }
}

impl Drop for Tables {
    fn drop(&mut self) {
        self.total.set(self.total.get() - self.bytes);
    }
}

/// A downlink above a page, and the tables that it is in. Without one, all operands survive.
#[derive(Clone, Default)]
pub struct Survivors(pub Option<(Rc<Tables>, OffsetNumber)>);

impl Survivors {
    /// Those of a condition that has `count` operands.
    pub fn of(&self, condition: usize, count: usize) -> BigVec<u32> {
        let listed = self.0.as_ref().and_then(|(page, downlink)| {
            Some(page.tables.get(condition)?.as_ref()?.survivors(*downlink))
        });
        listed.unwrap_or_else(|| (0..count as u32).collect())
    }
}
