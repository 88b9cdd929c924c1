//! Inserts: into the statement's batch if it has one, else the durable list, else the tree.

use super::batch::Batches;
use super::tend::append;
use crate::batch;
use crate::pg::data::memory::Scratch;
use crate::pg::exec::insertion::Insertion;
use crate::pg::gin::calls::Gin;
use crate::pg::hooks::method;
use crate::pg::relation::index::Index;

pub struct Inserter<'a> {
    gin: Gin<'a>,
    has_list: bool,
    scratch: Scratch,
}

impl<'a> method::Inserter<'a> for Inserter<'a> {
    fn new(index: &'a Index) -> Self {
        let gin = Gin::new(index);
        Self { has_list: gin.options().has_list, gin, scratch: Scratch::new() }
    }

    fn insert(&mut self, insertion: &Insertion) {
        if batch::offer::<Batches>(insertion).is_some() {
            return;
        }
        let (gin, &Insertion { table, row, tid, .. }) = (&self.gin, insertion);
        self.scratch.lend(|memory| match self.has_list {
            true => append(table, gin, gin.list_tuples(row, tid, memory)),
            false => gin.extract(row, |key| gin.add(key, &[tid.item()], None)),
        });
    }
}
