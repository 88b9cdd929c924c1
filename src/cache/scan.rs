//! The rows of a scan that pass its conditions. Each run of blocks is tested and handed out in *parts*.

use brisk_columns::numeric::Room;
use brisk_evaluate::{Doubt, Lane, License, MOST_ROWS};
use brisk_memory::BigVec;

use super::compile::Term;
use super::filter::Filter;
use super::join::JoinFilter;
use super::machine::Machine;
use super::runs::{Runs, Shared};
use super::source::Source;
use crate::pg::Oid;
use crate::pg::plan::node::OwnRow;

/// What a scan does with its rows. It is made as the query starts.
pub struct Work<'q> {
    pub machine: Machine<'q>,
    pub filter: Filter,
    pub joins: Vec<JoinFilter<'q>>,
    pub outputs: Outputs,
}

pub enum Outputs {
    /// For the executor, which takes one row at a time. It needs the columns that are marked.
    Columns(Vec<bool>),
    /// For a parent that takes all rows, in lanes.
    Lanes(BigVec<Term>),
}

pub struct Scan<'q> {
    pub runs: Runs<'q>,
    /// The table, if each row needs its address. The cache then only finds the blocks that have such rows.
    addresses_in: Option<Oid>,
    /// The rows of the run that are yet to be tested further, from `taken` on.
    selected: Vec<u16>,
    taken: usize,
    /// Those of the part, of which the first `next` have been handed out.
    part: Vec<u16>,
    next: usize,
    rooms: Vec<Room>,
}

/// Some rows that have passed, for a parent that takes lanes.
pub struct Part<'s, 'q> {
    machine: &'s mut Machine<'q>,
    outputs: &'s [Term],
    source: Source<'s>,
    pub rows: &'s [u16],
    next: &'s mut usize,
}

impl<'s> Part<'s, '_> {
    /// One of the scan's outputs, for the rows that a mask selects or else for all. It doubts only if several rows'
    /// results take too much memory.
    pub fn lane(&mut self, output: usize, active: Option<&[u8]>) -> Result<Lane<'s>, Doubt> {
        self.machine.lane(&self.outputs[output], (self.source, self.rows), active, false)
    }

    /// The same for one whose values are told apart by their bytes.
    pub fn key(&mut self, output: usize) -> Result<Lane<'s>, Doubt> {
        self.machine.lane(&self.outputs[output], (self.source, self.rows), None, true)
    }

    /// A mask of the rows for which an output is true.
    pub fn mask(&mut self, output: usize) -> Result<Vec<u8>, Doubt> {
        Ok(self.machine.truth(&self.outputs[output], (self.source, self.rows), License::All)?.yes)
    }

    /// Without this, its rows come again.
    pub fn consume(self) {
        *self.next += self.rows.len();
    }
}

impl<'q> Scan<'q> {
    pub fn new(runs: Runs<'q>, addresses_in: Option<Oid>) -> Self {
        let rooms = vec![Room::default(); runs.source().kinds.len()];
        Self { runs, addresses_in, selected: vec![], taken: 0, part: vec![], next: 0, rooms }
    }

    /// Sets the next row, if there is one.
    #[inline(always)]
    pub fn next_row<'s>(
        &'s mut self,
        work: &mut Work,
        shared: Shared,
        own: &mut OwnRow<'s>,
    ) -> bool {
        let row = loop {
            if self.next == self.part.len() && !self.advance(work, shared) {
                return false;
            }
            self.next += 1;
            let row = self.part[self.next - 1];
            if work.filter.passes(&mut work.machine, self.runs.source(), row) {
                break row;
            }
        };
        let Outputs::Columns(is_wanted) = &work.outputs else {
            unreachable!("its parent takes lanes")
        };
        let (source, mut rooms) = (self.runs.source(), self.rooms.iter_mut());
        own.set(
            #[inline(always)]
            |column| {
                if is_wanted[column] { source.value(column, row, rooms.next()?) } else { None }
            },
        );
        if let Some(table) = self.addresses_in {
            own.set_address(table, self.runs.address_of(row));
        }
        true
    }

    pub fn next_part<'s>(
        &'s mut self,
        work: &'s mut Work<'q>,
        shared: Shared,
    ) -> Option<Part<'s, 'q>> {
        while self.next == self.part.len() {
            self.advance(work, shared).then_some(())?;
            work.filter.finish(&mut work.machine, self.runs.source(), &mut self.part);
        }
        let Work { machine, outputs: Outputs::Lanes(outputs), .. } = work else {
            unreachable!("its parent takes rows")
        };
        let (source, rows) = (self.runs.source(), &self.part[self.next..]);
        Some(Part { machine, outputs, source, rows, next: &mut self.next })
    }

    pub fn restart(&mut self, work: &mut Work) {
        self.runs.restart();
        self.forget(work);
    }

    /// A query may have a great many scans, so one that has ended keeps nothing.
    fn forget(&mut self, work: &mut Work) {
        (self.selected, self.taken, self.part, self.next) = Default::default();
        work.machine.forget();
        work.joins.iter_mut().for_each(JoinFilter::forget);
    }

    /// Moves on to the next part with a row that passes the quiet conditions, if there is one.
    #[inline(never)]
    fn advance(&mut self, work: &mut Work, shared: Shared) -> bool {
        let Work { machine, filter, joins, .. } = work;
        self.next = 0;
        loop {
            self.part.clear();
            let rest = &self.selected[self.taken..];
            self.part.extend_from_slice(&rest[..rest.len().min(MOST_ROWS)]);
            self.taken += self.part.len();
            if self.part.is_empty() {
                if !self.runs.advance(shared, &|shape_of| filter.excludes(machine, shape_of)) {
                    break;
                }
            } else {
                match self.runs.is_tentative() {
                    true => filter.put_off(),
                    false => filter.narrow(machine, self.runs.source(), &mut self.part),
                }
                joins.iter_mut().for_each(|join| join.apply(self.runs.source(), &mut self.part));
                if self.part.is_empty() {
                    continue;
                }
                if self.addresses_in.is_none() || !self.runs.read_again() {
                    return true;
                }
            }
            filter.select(machine, (self.runs.source(), self.runs.rows()), &mut self.selected);
            self.taken = 0;
        }
        self.forget(work);
        false
    }
}
