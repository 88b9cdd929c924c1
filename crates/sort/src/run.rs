//! Sorted runs in a temporary file. A run is a series of blocks, each after its 32-bit length.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use crate::{BLOCK_BYTES, Host, Merge, Source, Spill};

const LENGTH_BYTES: u64 = size_of::<u32>() as u64;

/// In little memory, blocks shrink until about this many runs can be merged at once. Each further
/// pass would write all the records again.
const FAN_IN: usize = 64;

pub(crate) struct RunFile {
    spill: RefCell<Box<dyn Spill>>,
    end: Cell<u64>,
    /// What a merge of the runs may take.
    memory: usize,
    longest_block: Cell<usize>,
}

impl RunFile {
    pub fn create(memory: usize, host: &impl Host) -> Rc<Self> {
        let spill = RefCell::new(host.create_spill());
        Rc::new(Self { spill, end: Cell::new(0), memory, longest_block: Cell::new(1) })
    }

    /// How many runs can be merged at once. A block's vector grows to twice its length at most.
    pub fn fan_in(&self) -> usize {
        (self.memory / (2 * self.longest_block.get())).max(2)
    }

    /// Drains `source`, which may be reading other runs of this file.
    pub fn write(self: &Rc<Self>, mut source: Merge<impl Host>, host: &impl Host) -> Run {
        let (start, bytes) = (self.end.get(), BLOCK_BYTES.min(self.memory / (2 * FAN_IN)));
        let mut block = Vec::new();
        loop {
            host.poll();
            block.clear();
            source.fill(&mut block, bytes);
            if block.is_empty() {
                return Run { file: Rc::clone(self), unread: start..self.end.get() };
            }
            let (mut spill, at) = (self.spill.borrow_mut(), self.end.get());
            spill.write_at(at, &(block.len() as u32).to_ne_bytes());
            spill.write_at(at + LENGTH_BYTES, &block);
            self.end.set(at + LENGTH_BYTES + block.len() as u64);
            self.longest_block.update(|longest| longest.max(block.len()));
        }
    }
}

pub(crate) struct Run {
    file: Rc<RunFile>,
    unread: Range<u64>,
}

impl Source for Run {
    fn refill(&mut self, block: &mut Vec<u8>) {
        if self.unread.is_empty() {
            return;
        }
        let mut spill = self.file.spill.borrow_mut();
        let mut length = [0; LENGTH_BYTES as usize];
        spill.read_at(self.unread.start, &mut length);
        block.resize(u32::from_ne_bytes(length) as usize, 0);
        spill.read_at(self.unread.start + LENGTH_BYTES, block);
        self.unread.start += LENGTH_BYTES + block.len() as u64;
    }
}
