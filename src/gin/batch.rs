//! A statement's own pending list, in memory and in a temporary file.
//!
//! Merging costs about the same for a key with one new row as with a hundred. So a statement that
//! ends with few entries still leaves them to the durable list, where they meet those of others.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::gather::Gathered;
use super::keys::Keys;
use super::{insert, merge};
use crate::batch::{self, Client};
use crate::pg::gin::Gin;
use crate::pg::memory::{Scratch, in_temporary_context};
use crate::pg::relation::{Held, Index, Table};
use crate::pg::session::check_for_interrupts;
use crate::pg::statement::{Insertion, Statement};
use crate::pg::tuple_buffer::TupleBuffer;
use crate::{settings, stats};

pub struct Batches {
    /// By the OID of the index. `None` if its entries cannot wait.
    lanes: BTreeMap<u32, Option<Lane>>,
    bytes: usize,
    scratch: Scratch,
}

struct Lane {
    keys: Rc<Keys>,
    /// The tuples for the durable list, until they take `few` bytes.
    early: TupleBuffer,
    few: usize,
    gathered: Option<Gathered>,
    table: Held<Table>,
    _index: Held<Index>,
}

impl Lane {
    fn new(statement: &Statement, Insertion { table, index, .. }: &Insertion) -> Option<Self> {
        // A row that loses a race under ON CONFLICT is dead at once. VACUUM could give its place to
        // another before its entries were in the index.
        if !settings::ENABLE_BATCHING.get()
            || !table.is_user_heap()
            || statement.has_conflict_clause()
        {
            return None;
        }
        let (index, table) = (index.hold(), table.hold());
        let keys = Rc::new(Keys::new(Gin::new(&index)));
        let options = keys.gin.options();
        let has_few = options.has_list && !settings::EAGER.get();
        let few = if has_few { options.list_limit.min(settings::batch_mem()) / 4 } else { 0 };
        Some(Self {
            keys,
            early: TupleBuffer::default(),
            few,
            gathered: None,
            table,
            _index: index,
        })
    }

    fn bytes(&self) -> usize {
        self.early.tuples().bytes()
            + self.gathered.as_ref().map_or(0, |gathered| gathered.lists.bytes())
    }

    /// May allocate in the current memory context.
    #[inline]
    fn add(&mut self, &Insertion { row, tid, .. }: &Insertion) {
        let gin = &self.keys.gin;
        if self.gathered.is_none() && self.early.tuples().bytes() < self.few {
            return gin.list_tuples(row, tid).for_each(|tuple| self.early.push(tuple));
        }
        let gathered = self.gathered.get_or_insert_with(|| {
            let mut gathered = Gathered::new(Rc::clone(&self.keys), settings::batch_mem());
            let early = std::mem::take(&mut self.early);
            early
                .tuples()
                .iter()
                .for_each(|tuple| gathered.add(gin.key_of(tuple), tuple.tid().item()));
            gathered
        });
        gin.extract(row, |key| gathered.add(key, tid.item()));
    }

    fn list_early_rows(&mut self, scratch: &mut Scratch) {
        let early = std::mem::take(&mut self.early);
        let tuples: Vec<_> = early.tuples().iter().collect();
        for row in tuples.chunk_by(|a, b| a.tid() == b.tid()) {
            check_for_interrupts();
            scratch.run(|| insert::append(&self.table, &self.keys.gin, row.iter().copied()));
        }
    }
}

impl Client for Batches {
    fn new(_: &Statement) -> Self {
        Self { lanes: BTreeMap::new(), bytes: 0, scratch: Scratch::new() }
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
            lane.list_early_rows(&mut self.scratch);
            if let Some(gathered) =
                lane.gathered.as_mut().filter(|gathered| gathered.lists.bytes() > 0)
            {
                statement.lasting(|| gathered.spill());
                stats::GIN_BATCHES_SPILLED.add(1);
            }
        }
        self.bytes = 0;
    }

    fn flush(&mut self, _: &Statement) {
        for lane in self.lanes.values_mut().flatten() {
            lane.list_early_rows(&mut self.scratch);
            if let Some(gathered) = lane.gathered.take() {
                in_temporary_context(|| merge::into_tree(gathered));
                stats::GIN_BATCHES_MERGED.add(1);
            }
        }
        self.bytes = 0;
    }
}

impl Batches {
    /// Keeps the row's entries for later, if they can wait.
    #[inline]
    pub fn take(&mut self, statement: &Statement, insertion: &Insertion) -> Option<()> {
        let open = || statement.lasting(|| Lane::new(statement, insertion));
        let lane =
            self.lanes.entry(insertion.index.oid().to_u32()).or_insert_with(open).as_mut()?;
        self.bytes -= lane.bytes();
        self.scratch.run(|| lane.add(insertion));
        self.bytes += lane.bytes();
        batch::count_batched(insertion);
        Some(())
    }
}
