//! Inserts the tuples that are too long to pack.
//!
//! btree_gist does not cut the texts in a downlink, so whether a tree of very long ones can exist at all
//! depends on its splits. Where core builds by inserts, such tuples come last out of the sort, and go in as it
//! would put them in.

use brisk_sort::Record;

use super::native::Native;
use crate::build::Sink;
use crate::gist::layout::Layout;
use crate::pg::data::memory::Scratch;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::gist::calls::CoreGist;
use crate::pg::relation::table::Table;

pub struct Oversized<'a, L, S> {
    /// `None` once the tree is written.
    packing: Option<S>,
    layout: &'a L,
    table: &'a Table,
    core: CoreGist<'a>,
    scratch: Scratch,
}

impl<'a, L, S> Oversized<'a, L, S> {
    pub fn after(packing: S, recipe: &'a Native<L>, table: &'a Table) -> Self {
        let (core, scratch) = (CoreGist::new(recipe.core.index), Scratch::new());
        Self { packing: Some(packing), layout: recipe.layout, table, core, scratch }
    }
}

impl<L: Layout, S: Sink> Sink for Oversized<'_, L, S> {
    #[inline]
    fn push(&mut self, record: Record) {
        let tuple = Tuple(record.bytes());
        match &mut self.packing {
            Some(packing) if !self.layout.is_oversized(tuple) => packing.push(record),
            packing => {
                packing.take().map(|packing| packing.finish(0));
                check_for_interrupts();
                self.scratch.run(|| self.core.insert(self.table, tuple));
            }
        }
    }

    fn finish(self, records: u64) -> u64 {
        self.packing.map_or(records, |packing| packing.finish(records))
    }
}
