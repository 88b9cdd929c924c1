//! Which rows of a statement with ON CONFLICT are sure to stay.
//!
//! A row that loses a race for its key is dead at once, and VACUUM may give its place to another. So none of its
//! entries may still wait by then. It loses only if the insert into an arbiter says so. Entries therefore wait
//! only in a table all of whose possible arbiters we hear from.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use crate::pg::Oid;
use crate::pg::data::tid::Tid;
use crate::pg::exec::insertion::Insertion;
use crate::pg::relation::index::Index;

pub struct Conflicts {
    takes: fn(&Index) -> bool,
    /// Whether we hear from them, by the table's OID.
    tables: RefCell<BTreeMap<u32, bool>>,
    /// The row that has lost, or may have without our hearing.
    doubted: Cell<Option<(Oid, Tid)>>,
}

impl Conflicts {
    pub fn new(takes: fn(&Index) -> bool) -> Self {
        Self { takes, tables: RefCell::default(), doubted: Cell::new(None) }
    }

    pub fn doubt(&self, insertion: &Insertion) {
        self.doubted.set(Some((insertion.table.oid(), insertion.tid)));
    }

    /// Whether we would hear of it if this entry's row lost, and have not so far.
    #[inline]
    pub fn would_show(&self, insertion @ &Insertion { table, tid, .. }: &Insertion) -> bool {
        let is_heard = *self.tables.borrow_mut().entry(table.oid().to_u32()).or_insert_with(|| {
            self.doubt(insertion);
            table.open_indexes().iter().all(|index| {
                !index.is_searched_by_constraint() && (!index.is_unique() || (self.takes)(index))
            })
        });
        is_heard && self.doubted.get() != Some((table.oid(), tid))
    }
}
