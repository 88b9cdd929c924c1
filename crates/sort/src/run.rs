//! Sorted runs in a temporary file. A run is a series of blocks, each after its 32-bit length.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use crate::{Host, Source, Spill};

const LENGTH_BYTES: u64 = size_of::<u32>() as u64;

pub(crate) struct RunFile {
    spill: RefCell<Box<dyn Spill>>,
    end: Cell<u64>,
}

impl RunFile {
    pub fn create(host: &impl Host) -> Rc<Self> {
        Rc::new(Self { spill: RefCell::new(host.create_spill()), end: Cell::new(0) })
    }

    /// Drains `source`, which may be reading other runs of this file.
    pub fn write(self: &Rc<Self>, mut source: impl Source, host: &impl Host) -> Run {
        let start = self.end.get();
        let mut block = Vec::new();
        loop {
            host.poll();
            block.clear();
            source.refill(&mut block);
            if block.is_empty() {
                return Run { file: Rc::clone(self), unread: start..self.end.get() };
            }
            let (mut spill, at) = (self.spill.borrow_mut(), self.end.get());
            spill.write_at(at, &(block.len() as u32).to_ne_bytes());
            spill.write_at(at + LENGTH_BYTES, &block);
            self.end.set(at + LENGTH_BYTES + block.len() as u64);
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
