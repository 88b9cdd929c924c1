//! Sorted runs in memory.

use std::collections::VecDeque;

use crate::arena::Arena;
use crate::record::Record;
use crate::{BLOCK_BYTES, Host, Source, reserve};

/// Room for the record that crosses the end of a block, unless that is a long one.
const OVERHANG: usize = 512;

/// Its blocks are freed as they are read.
#[derive(Default)]
struct Run(VecDeque<Vec<u8>>);

impl Source for Run {
    fn refill(&mut self, block: &mut Vec<u8>) {
        *block = self.0.pop_front().unwrap_or_default();
    }
}

#[derive(Default)]
pub(crate) struct HeldRuns {
    runs: Vec<Run>,
    /// The key and the payload of the last run's last record.
    last: (Vec<u8>, Vec<u8>),
    pub bytes: usize,
}

impl HeldRuns {
    /// Drains a sorted arena. Records that arrive in order make one long run.
    pub fn add(&mut self, arena: &mut Arena, host: &impl Host) {
        let Some([lowest, highest]) = arena.bounds() else { return };
        let last = Record { key: &self.last.0, payload: &self.last.1 };
        if self.runs.is_empty() || lowest.compare(last, host).is_lt() {
            self.runs.push(Run::default());
        }
        self.last = (highest.key.into(), highest.payload.into());
        loop {
            let mut block = Vec::new();
            reserve(&mut block, BLOCK_BYTES + OVERHANG, host);
            arena.refill(&mut block);
            if block.is_empty() {
                return;
            }
            block.shrink_to(BLOCK_BYTES + OVERHANG);
            self.bytes += block.capacity();
            self.runs.last_mut().expect("there is a run").0.push_back(block);
        }
    }

    pub fn into_sources<'a>(self) -> Vec<Box<dyn Source + 'a>> {
        self.runs.into_iter().map(|run| Box::new(run) as _).collect()
    }
}
