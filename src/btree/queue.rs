//! Entries that wait only for their leaves to be read, and go in as they came.
//!
//! One queue serves all of a statement's indexes, so a unique check fails for the row and the index
//! that it would have failed for anyway, only a little later.

use super::lane::Lane;
use super::prefetch::{Pace, Window};
use crate::pg::data::memory::Scratch;
use crate::pg::data::tuple::Tuple;
use crate::pg::data::tuple_buffer::TupleBuffer;
use crate::pg::exec::copy::{CopyIn, Line};
use crate::pg::exec::insertion::{Check, Insertion};
use crate::pg::exec::statement::Statement;
use crate::pg::ffi::interrupts::check_for_interrupts;

pub struct Waiting {
    lane: usize,
    tuple: TupleBuffer,
    is_unique: bool,
    line: Option<Line>,
}

impl Waiting {
    pub fn new(lane: usize, tuple: Tuple, statement: &Statement, insertion: &Insertion) -> Self {
        let (mut copy, is_unique) = (TupleBuffer::default(), insertion.check() == Check::Immediate);
        copy.push(tuple);
        Self { lane, tuple: copy, is_unique, line: statement.copy().and_then(CopyIn::line) }
    }
}

#[derive(Default)]
pub struct Queue {
    window: Window<Waiting>,
    bytes: usize,
}

fn size(entry: &Waiting) -> usize {
    size_of::<Waiting>() + entry.tuple.tuples().bytes()
}

impl Queue {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.window.is_empty()
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn push(
        &mut self,
        entry: Waiting,
        lanes: &mut [Lane],
        pace: &mut Pace,
        scratch: &mut Scratch,
    ) {
        let Lane { tree, residency, .. } = &mut lanes[entry.lane];
        let has_started =
            pace.prefetch(residency, || scratch.run(|| tree.prefetch(&mut entry.tuple.tuples())));
        self.bytes += size(&entry);
        self.window.push(entry, has_started.into());
    }

    /// Inserts the oldest entries: all, or else until there is room for another.
    pub fn advance(
        &mut self,
        statement: &Statement,
        lanes: &[Lane],
        pace: &Pace,
        scratch: &mut Scratch,
        drains: bool,
    ) {
        while (drains || !self.window.has_room(pace))
            && let Some(mut entry) = self.window.pop_if(|_| true)
        {
            self.bytes -= size(&entry);
            let (tree, tuples) = (&lanes[entry.lane].tree, entry.tuple.tuples());
            statement.as_itself(entry.line.as_mut(), || {
                check_for_interrupts();
                scratch.run(|| tree.insert(tuples, entry.is_unique));
            });
        }
    }
}
