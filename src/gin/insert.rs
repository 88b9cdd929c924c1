//! Inserts: into the statement's batch if it has one, else the durable list, else the tree.

use super::batch::Batches;
use super::tend::tend;
use crate::pg::am;
use crate::pg::gin::Gin;
use crate::pg::memory::Scratch;
use crate::pg::relation::{Index, Table};
use crate::pg::statement::Insertion;
use crate::pg::tuple::Tuple;
use crate::{batch, stats};

pub struct Inserter {
    gin: Gin,
    has_list: bool,
    scratch: Scratch,
}

impl am::Inserter for Inserter {
    fn new(index: &Index) -> Self {
        let gin = Gin::new(index);
        Self { has_list: gin.options().has_list, gin, scratch: Scratch::new() }
    }

    fn insert(&mut self, insertion: &Insertion) {
        let take = |batches: &mut Batches, statement: &_| batches.take(statement, insertion);
        if batch::offer(insertion, take).is_some() {
            return;
        }
        let (gin, &Insertion { table, row, tid, .. }) = (&self.gin, insertion);
        self.scratch.run(|| match self.has_list {
            true => append(table, gin, gin.list_tuples(row, tid)),
            false => gin.extract(row, |key| gin.add(key, &[tid.item()], None)),
        });
    }
}

/// Appends one row to the durable list.
pub fn append<'a>(table: &Table, gin: &Gin, tuples: impl Iterator<Item = Tuple<'a>>) {
    stats::GIN_ROWS_LISTED.add(1);
    tend(table, gin, gin.append_to_list(tuples));
}
