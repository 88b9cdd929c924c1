//! One statement's inserts into B-trees.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ops::Range;
use std::time::Duration;

use brisk_memory::{BigVec, is_available};

use super::lane::{self, Lane, Way};
use super::prefetch::{self, Pace, Window};
use super::queue::{Queue, Waiting};
use super::sorted::Target;
use super::tree::insert_now;
use crate::batch::{self, Clearance, Client};
use crate::pg::data::memory::Scratch;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::exec::copy::CopyIn;
use crate::pg::exec::insertion::{Check, Insertion};
use crate::pg::exec::query::Operation;
use crate::pg::exec::statement::Statement;
use crate::pg::ffi::scoped::{Family, Member};
use crate::pg::hooks::swap::Route;
use crate::pg::process::session::blocks_read;
use crate::pg::relation::table::Table;
use crate::pg::storage::page::PAGE_BYTES;
use crate::settings;
use crate::stats::{Path, Reason};

/// A partition gets its lanes once it has had this many entries, which pay for opening them.
const FIRST_ENTRIES: u32 = 128;
/// About what a lane takes beside its entries, and how many there may be however little memory is.
const LANE_BYTES: usize = 16 << 10;
const FEW_LANES: usize = 64;
/// The eighths of `brisk.batch_mem` that a statement starts with. Larger batches gain little unless
/// they spare reads.
const FIRST_EIGHTHS: usize = 3;

enum Lanes {
    /// After so many more entries.
    Later(u32),
    Open(Range<usize>),
}

/// `R` is the route by which the entries come.
pub struct Inserts<'s, R> {
    route: PhantomData<R>,
    clearance: Clearance,
    lanes: BigVec<Lane<'s>>,
    /// The lanes of each table that has had a row, by its OID.
    tables: BTreeMap<u32, Lanes>,
    queue: Queue,
    /// The memory that all the lanes' batches take.
    batch_bytes: usize,
    /// What they and the lanes may take for now.
    allowance: usize,
    pace: Pace,
    scratch: Scratch,
    /// Rows whose leaves have been prefetched. Only those of a COPY have a TID yet.
    previewed: Window<Option<Tid>>,
    /// Whether to take rows from the input early. Their errors would come early too.
    reads_ahead: bool,
    has_previews: bool,
    /// ON CONFLICT reads a leaf before it inserts, so whole rows are timed.
    times_rows: bool,
}

impl<R: Route + 'static> Family for Inserts<'static, R> {
    type Of<'s> = Inserts<'s, R>;
}

impl<'s, R: Route + 'static> Member<'s> for Inserts<'s, R> {
    type Family = Inserts<'static, R>;
}

impl<'s, R: Route + 'static> Client<'s> for Inserts<'s, R> {
    fn new(statement: &'s Statement) -> Self {
        prefetch::wake();
        let clearance = batch::clearance();
        Self {
            route: PhantomData,
            clearance,
            lanes: BigVec::new(),
            tables: BTreeMap::new(),
            queue: Queue::default(),
            batch_bytes: 0,
            allowance: settings::batch_mem() / 8 * FIRST_EIGHTHS,
            pace: Pace::new(),
            scratch: Scratch::new(),
            previewed: Window::default(),
            reads_ahead: clearance.may_read_ahead && settings::ENABLE_UNIQUE_BATCHING.get(),
            has_previews: statement.has_conflict_clause(),
            times_rows: statement.has_conflict_clause(),
        }
    }

    fn waits_for_warm_up() -> bool {
        true
    }

    #[inline]
    fn take(&mut self, statement: &'s Statement, insertion: &Insertion) -> Option<bool> {
        let (lanes, index) = (self.lanes_of(statement, insertion.table), insertion.index.oid());
        let Some(number) = lanes.clone().find(|&at| self.lanes[at].tree.index.oid() == index)
        else {
            self.drain_queue(statement);
            return None;
        };
        if self.pace.is_hot() {
            prefetch::consider_target(insertion.table, statement.has_conflict_clause());
        }
        if self.defer(statement, number, insertion).is_some() {
            batch::count_batched(insertion);
            return Some(false);
        }
        // A unique index is not expected to batch, and its entries do not all come this way.
        let reason = self.lanes[number].sorting.err().unwrap_or(Reason::LongValue);
        if reason != Reason::Unique {
            Path::Batch.add(insertion.index, Err(reason), 1);
        }
        if self.times_rows {
            return None;
        }
        if let Some(copy) = statement.copy()
            && self.lanes[number].can_preview()
        {
            self.preview_heap(copy, lanes, insertion);
        }
        self.pace.start();
        let result = insert_now(insertion);
        self.pace.stop(Duration::ZERO);
        if self.queue.is_empty() && self.pace.is_calm() {
            prefetch::nap();
        }
        Some(result)
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.batch_bytes + self.queue.bytes()
    }

    fn is_empty(&self) -> bool {
        self.bytes() == 0
    }

    fn flush(&mut self, statement: &Statement) {
        self.drain_queue(statement);
        (0..self.lanes.len()).for_each(|lane| self.apply_batch(lane));
    }
}

impl<'s, R: Route + 'static> Inserts<'s, R> {
    #[inline]
    fn lanes_of(&mut self, statement: &'s Statement, table: &Table) -> Range<usize> {
        let wait = match self.clearance.leaves {
            0 => 0,
            // EXPLAIN ANALYZE of an UPDATE counts the entry of a row that it has moved, though no scan sees that row.
            _ if settings::EAGER.get() => (statement.operation() == Operation::Update).into(),
            _ => FIRST_ENTRIES,
        };
        match self.tables.entry(table.oid().to_u32()).or_insert(Lanes::Later(wait)) {
            Lanes::Open(lanes) => lanes.clone(),
            Lanes::Later(0) => self.open_lanes(statement, table),
            Lanes::Later(left) => {
                *left -= 1;
                0..0
            }
        }
    }

    /// A table for which there is no room gets none.
    #[cold]
    fn open_lanes(&mut self, statement: &'s Statement, table: &Table) -> Range<usize> {
        let first = self.lanes.len();
        if first < FEW_LANES
            || 2 * first * LANE_BYTES < self.allowance && is_available(FEW_LANES * LANE_BYTES)
        {
            self.lanes.extend(
                statement.lasting(|| lane::of_table::<R>(statement, self.clearance, table)),
            );
        }
        self.has_previews |= self.lanes[first..].iter().any(Lane::can_preview);
        self.tables.insert(table.oid().to_u32(), Lanes::Open(first..self.lanes.len()));
        first..self.lanes.len()
    }

    /// Keeps the entry for later, if its lane can.
    #[inline]
    fn defer(&mut self, statement: &Statement, number: usize, insertion: &Insertion) -> Option<()> {
        let Self { lanes, queue, pace, scratch, batch_bytes, .. } = self;
        let Insertion { row, tid, is_unchanged, .. } = *insertion;
        match (&mut lanes[number].way, insertion.check()) {
            (Way::Direct { .. }, _) => return None,
            (Way::Queued(_), _) if !pace.is_hot() && queue.is_empty() => return None,
            (Way::Queued(former), Check::None | Check::Immediate) => {
                if let Some(tuple) = former.form(row, tid) {
                    queue.push(
                        Waiting::new(number, tuple, statement, insertion),
                        lanes,
                        pace,
                        scratch,
                    );
                    queue.advance(statement, lanes, pace, scratch, false);
                    return Some(());
                }
            }
            (Way::Sorted(former, batch), Check::None) => {
                if let Some(tuple) = former.form(row, tid) {
                    *batch_bytes -= batch.bytes();
                    scratch.run(|| batch.push(tuple, is_unchanged));
                    *batch_bytes += batch.bytes();
                    if batch.has_outgrown(insertion.index) {
                        statement.as_itself(None, || self.apply_batch(number));
                    }
                    let lane_bytes = (self.lanes.len() * LANE_BYTES).min(self.allowance / 2);
                    if self.batch_bytes + lane_bytes >= self.allowance {
                        statement.as_itself(None, || self.make_room(statement));
                    }
                    return Some(());
                }
            }
            _ => {}
        }
        // The entry may be too long, and an earlier duplicate is to be reported first.
        self.drain_queue(statement);
        None
    }

    /// Applies the batches. If that had to read more than they held, the next may be larger.
    #[cold]
    fn make_room(&mut self, statement: &Statement) {
        let before = blocks_read();
        self.flush(statement);
        if (blocks_read() - before) as usize * PAGE_BYTES > self.allowance {
            self.allowance = settings::batch_mem();
        }
    }

    fn drain_queue(&mut self, statement: &Statement) {
        self.queue.advance(statement, &self.lanes, &self.pace, &mut self.scratch, true);
    }

    fn apply_batch(&mut self, lane: usize) {
        let Self { lanes, pace, scratch, batch_bytes, .. } = self;
        if let Lane { way: Way::Sorted(_, batch), tree, residency, .. } = &mut lanes[lane]
            && !batch.is_empty()
        {
            let bytes = batch.bytes();
            batch.apply(Target { tree, residency, pace, scratch });
            *batch_bytes -= bytes;
        }
    }

    /// Prefetches for the rows that COPY has put in the heap after this one.
    #[inline]
    fn preview_heap(&mut self, copy: &CopyIn, lanes: Range<usize>, insertion: &Insertion) {
        let Self { previewed, pace, scratch, .. } = self;
        let (lanes, current) = (&mut self.lanes[lanes], Some(insertion.tid));
        // This drops them all if COPY has gone on to other rows than we foresaw.
        while previewed.pop_if(|&tid| tid != current).is_some() {}
        while previewed.has_room(pace) {
            let (last, mut reads) = (previewed.newest().and_then(|tid| *tid), 0);
            let next = scratch.run(|| {
                let preview = |row: Row| reads = lane::preview(lanes, pace, row);
                copy.preview_next(insertion.table, last.unwrap_or(insertion.tid), preview)
            });
            if next.is_none() {
                return;
            }
            if previewed.is_empty() {
                previewed.push(current, 0);
            }
            previewed.push(next, reads);
        }
    }

    /// Comes between two rows of a plan. If it is time to read ahead, returns the target's leaves.
    #[inline]
    pub fn finish_row(&mut self) -> Option<usize> {
        if self.times_rows {
            self.pace.stop(Duration::ZERO);
        }
        self.previewed.pop_if(|_| true);
        self.wants_row()
    }

    #[inline]
    fn wants_row(&self) -> Option<usize> {
        (self.reads_ahead && self.has_previews && self.previewed.has_room(&self.pace))
            .then_some(self.clearance.leaves)
    }

    /// Prefetches for a row that is yet to come, if its table is known. Returns the same.
    pub fn preview(
        &mut self,
        statement: &'s Statement,
        row: Option<(&Table, Row)>,
    ) -> Option<usize> {
        let reads = row.map_or(0, |(table, row)| {
            let lanes = self.lanes_of(statement, table);
            self.scratch.run(|| lane::preview(&mut self.lanes[lanes], &mut self.pace, row))
        });
        self.previewed.push(None, reads);
        self.wants_row()
    }

    /// Comes after that. Returns whether [`Self::finish_row`] should come for this row.
    #[inline]
    pub fn start_row(&mut self) -> bool {
        let is_timed = self.times_rows && !self.pace.is_calm();
        if is_timed {
            self.pace.start();
        }
        is_timed || !self.previewed.is_empty()
    }
}
