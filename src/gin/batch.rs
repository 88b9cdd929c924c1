//! A statement's own pending list, in memory and in a temporary file.
//!
//! Merging costs about the same for a key with one new row as with a hundred. So a statement that
//! ends with few entries still leaves them to the durable list, where they meet those of others.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::gather::Gathered;
use super::headroom::Headroom;
use super::keys::Keys;
use super::merge;
use super::tend::append;
use crate::batch::{self, Client};
use crate::pg::data::memory::{Memory, Scratch, in_temporary_context};
use crate::pg::data::tuple_buffer::TupleBuffer;
use crate::pg::exec::insertion::Insertion;
use crate::pg::exec::statement::Statement;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::ffi::scoped::{Family, Member};
use crate::pg::gin::calls::Gin;
use crate::pg::relation::table::Table;
use crate::pg::storage::temp_file::TempFile;
use crate::stats::{Path, Reason, Verdict};
use crate::{settings, stats};

/// Gathering takes up to this many times the memory that the tuples of the same entries do.
const GATHERED_PER_LISTED: usize = 5;
/// The eighths of `brisk.batch_mem` at which gathered entries that cannot spill are merged. That is still
/// many times what `gin` merges at once, so more would gain little.
const UNSPILLED_EIGHTHS: usize = 3;
/// The eighths at which the others spill. All their runs meet the tree in one pass, so larger ones would gain little.
const SPILLED_EIGHTHS: usize = 4;
/// The eighths in which a spill is sorted. The lists are freed only afterwards.
const SORT_EIGHTHS: usize = 1;

pub struct Batches<'s> {
    /// By the OID of the index. An error says why its entries cannot wait.
    lanes: BTreeMap<u32, Result<Lane<'s>, Reason>>,
    /// The memory of all lanes, and the part of it that is for gathered entries.
    bytes: usize,
    gathered_bytes: usize,
    scratch: Scratch,
}

struct Lane<'s> {
    keys: Rc<Keys<'s>>,
    /// The tuples for the durable list, until they take `few` bytes.
    early: TupleBuffer,
    few: usize,
    gathered: Option<Gathered<'s>>,
    /// Under `temp_file_limit`, the statement's own sorts and joins may need all of that space.
    may_spill: bool,
    /// `None` once memory has run short. Entries then wait no more.
    headroom: Option<Headroom>,
    table: &'s Table,
}

pub fn may_gather(table: &Table) -> Verdict {
    Reason::BatchingOff.unless(settings::ENABLE_BATCHING.get())?;
    Reason::TableKind.unless(table.is_user_heap())
}

impl<'s> Lane<'s> {
    fn new(
        statement: &'s Statement,
        Insertion { table, index, .. }: &Insertion,
    ) -> Result<Self, Reason> {
        may_gather(table)?;
        let (index, table) = (statement.keep_index(index), statement.keep_table(table));
        let keys = Rc::new(Keys::new(Gin::new(index)));
        let options = keys.gin.options();
        // `gin_clean_pending_list` shows what a statement has left in the list of a stock index.
        let is_forced = settings::EAGER.get() && index.stock_method().is_none();
        let has_few = options.has_list && !is_forced;
        let few = if has_few { options.list_limit.min(settings::batch_mem()) / 4 } else { 0 };
        Ok(Self {
            keys,
            early: TupleBuffer::default(),
            few,
            gathered: None,
            may_spill: TempFile::limit().is_none(),
            headroom: Some(Headroom::default()),
            table,
        })
    }

    fn bytes(&self) -> usize {
        self.early.tuples().bytes() + self.gathered_bytes()
    }

    fn gathered_bytes(&self) -> usize {
        self.gathered.as_ref().map_or(0, |gathered| gathered.lists.bytes())
    }

    #[inline]
    fn has_headroom(&mut self) -> bool {
        let gathered = self.gathered.as_ref().map_or(0, |it| it.lists.postings.footprint());
        let bytes = gathered + GATHERED_PER_LISTED * self.early.tuples().bytes();
        self.headroom.take_if(|headroom| !headroom.allows(bytes));
        self.headroom.is_some()
    }

    #[inline]
    fn add(&mut self, &Insertion { row, tid, .. }: &Insertion, memory: Memory) {
        let gin = &self.keys.gin;
        if self.gathered.is_none() && self.early.tuples().bytes() < self.few {
            return gin.list_tuples(row, tid, memory).for_each(|tuple| self.early.push(tuple));
        }
        let gathered = self.gathered.get_or_insert_with(|| {
            let (keys, memory) = (Rc::clone(&self.keys), settings::batch_mem());
            let mut gathered = match self.may_spill {
                true => Gathered::new(keys, memory / 8 * SORT_EIGHTHS),
                false => Gathered::in_memory(keys, memory),
            };
            let early = std::mem::take(&mut self.early);
            early
                .tuples()
                .iter()
                .for_each(|tuple| gathered.add(gin.key_of(tuple), tuple.tid().item()));
            gathered
        });
        self.keys.extract(row, |key| gathered.add(key, tid.item()));
    }

    fn list_early_rows(&mut self, scratch: &mut Scratch) {
        let early = std::mem::take(&mut self.early);
        let mut tuples = early.tuples().iter().peekable();
        while let Some(tid) = tuples.peek().map(|tuple| tuple.tid()) {
            check_for_interrupts();
            let row = std::iter::from_fn(|| tuples.next_if(|tuple| tuple.tid() == tid));
            scratch.run(|| append(self.table, &self.keys.gin, row));
        }
    }

    fn flush(&mut self, scratch: &mut Scratch) {
        self.list_early_rows(scratch);
        if let Some(gathered) = self.gathered.take() {
            in_temporary_context(|| merge::into_tree(gathered, None));
            // The tree is checked before its pages are locked, so a search could slip in between. With a
            // list, core has no such gap, and every search has left its mark on the metapage.
            if self.keys.gin.options().has_list {
                self.keys.gin.note_write_to_list();
            }
            stats::GIN_BATCHES_MERGED.add(1);
        }
    }
}

impl Family for Batches<'static> {
    type Of<'s> = Batches<'s>;
}

impl<'s> Member<'s> for Batches<'s> {
    type Family = Batches<'static>;
}

impl<'s> Client<'s> for Batches<'s> {
    fn new(_: &Statement) -> Self {
        Self { lanes: BTreeMap::new(), bytes: 0, gathered_bytes: 0, scratch: Scratch::new() }
    }

    /// A few rows may have a great many entries.
    fn waits_for_warm_up() -> bool {
        false
    }

    #[inline]
    fn bytes(&self) -> usize {
        self.bytes
    }

    fn is_empty(&self) -> bool {
        self.bytes == 0 && self.lanes.values().flatten().all(|lane| lane.gathered.is_none())
    }

    fn relieve(&mut self, statement: &Statement) {
        for lane in self.lanes.values_mut().flatten() {
            match lane.gathered.as_mut().filter(|_| lane.may_spill) {
                Some(gathered) if gathered.lists.bytes() == 0 => {}
                Some(gathered) => {
                    statement.lasting(|| gathered.spill());
                    stats::GIN_BATCHES_SPILLED.add(1);
                }
                None => lane.flush(&mut self.scratch),
            }
        }
        (self.bytes, self.gathered_bytes) = (0, 0);
    }

    fn flush(&mut self, _: &Statement) {
        self.lanes.values_mut().flatten().for_each(|lane| lane.flush(&mut self.scratch));
        (self.bytes, self.gathered_bytes) = (0, 0);
    }

    /// Keeps the row's entries for later, if they can wait.
    #[inline]
    fn take(&mut self, statement: &'s Statement, insertion: &Insertion) -> Option<bool> {
        let index = insertion.index;
        if index.stock_method().is_some() {
            Path::Batch.unless_left(index, batch::may_wait())?;
        }
        let open = || statement.lasting(|| Lane::new(statement, insertion));
        let lane = self.lanes.entry(index.oid().to_u32()).or_insert_with(open).as_mut();
        let lane = Path::Batch.unless_left(index, lane.map_err(|reason| *reason))?;
        self.bytes -= lane.bytes();
        self.gathered_bytes -= lane.gathered_bytes();
        if !lane.has_headroom() {
            statement.as_itself(None, || lane.flush(&mut self.scratch));
            return Path::Batch.unless_left(index, Err(Reason::Memory));
        }
        self.scratch.lend(|memory| lane.add(insertion, memory));
        self.bytes += lane.bytes();
        self.gathered_bytes += lane.gathered_bytes();
        let eighths = if lane.may_spill { SPILLED_EIGHTHS } else { UNSPILLED_EIGHTHS };
        if self.gathered_bytes >= settings::batch_mem() / 8 * eighths {
            statement.as_itself(None, || self.relieve(statement));
        }
        Path::Insert.count(index);
        batch::count_batched(insertion);
        Some(false)
    }
}
