//! Inserts: into the statement's batch if it has one, else the durable list, else the tree.

use super::batch::Batches;
use super::tend::append;
use crate::batch;
use crate::pg::data::memory::{Memory, Scratch};
use crate::pg::exec::insertion::Insertion;
use crate::pg::gin::calls::Gin;
use crate::pg::hooks::method;
use crate::pg::relation::index::Index;
use crate::stats::Path;

pub struct Inserter<'a> {
    gin: Gin<'a>,
    scratch: Scratch,
}

impl<'a> method::Inserter<'a> for Inserter<'a> {
    fn new(index: &'a Index) -> Self {
        Self { gin: Gin::new(index), scratch: Scratch::new() }
    }

    fn insert(&mut self, insertion: &Insertion) {
        if batch::offer::<Batches>(insertion).is_none() {
            self.scratch.lend(|memory| at_once(&self.gin, insertion, memory));
        }
    }
}

/// Leaves garbage in `memory`, which is current.
#[inline]
pub fn at_once(gin: &Gin, &Insertion { table, row, tid, .. }: &Insertion, memory: Memory) {
    Path::Insert.count(gin.index);
    match gin.options().has_list {
        true => append(table, gin, gin.list_tuples(row, tid, memory)),
        false => gin.extract_distinct(row, |key| gin.add(key, &[tid.item()], None)),
    }
}
