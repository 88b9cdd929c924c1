//! Inserts: our descent, and core's code to change a page.
//!
//! The descent follows core's protocol, so the two run side by side. It holds one lock at a time,
//! and widens each downlink before it follows it. A split recomputes downlinks from what the pages
//! hold, which would undo that widening; so on any sign of one, the insert starts over. Starting
//! over is always left to core, as is a split of our own.

use super::choose::Chooser;
use crate::opclass::{Column, Columns, Room};
use crate::pg::am;
use crate::pg::buffer::Locked;
use crate::pg::core_gist::CoreGist;
use crate::pg::gist_page::ROOT;
use crate::pg::memory::Scratch;
use crate::pg::page::Page;
use crate::pg::relation::{Index, Table};
use crate::pg::statement::Insertion;
use crate::pg::tuple::{Tid, Tuple, TupleBuilder};
use crate::pg::value::Row;
use crate::{settings, stats};

pub struct Inserter {
    core: CoreGist,
    scratch: Scratch,
    /// `None` if the index has another opclass.
    columns: Option<Columns>,
    entry: TupleBuilder,
    downlink: TupleBuilder,
}

impl am::Inserter for Inserter {
    fn new(index: &Index) -> Self {
        Self {
            core: CoreGist::new(index),
            scratch: Scratch::new(),
            columns: Column::all_of_index(index),
            entry: TupleBuilder::default(),
            downlink: TupleBuilder::default(),
        }
    }

    fn insert(&mut self, &Insertion { table, index, row, tid, .. }: &Insertion) {
        self.add(table, index, row, tid);
    }
}

impl Inserter {
    pub fn add(&mut self, table: &Table, index: &Index, row: Row, tid: Tid) {
        let Self { core, scratch, columns, entry, downlink } = self;
        scratch.run(|| {
            let Some(columns) = columns.as_ref().filter(|_| settings::ENABLE_GIST_INSERT.get())
            else {
                stats::GIST_CORE_INSERTS.add(1);
                return core.insert(table, core.leaf_tuple(row, tid));
            };
            stats::GIST_INSERTS.add(1);
            Column::write_row(columns, row, entry);
            entry.finish(index, tid, Some(row));
            let descent = Descent { columns, entry, chooser: Chooser::new(columns, entry) };
            if descent.place(core, table, index, downlink).is_none() {
                core.insert_guided(table, entry.tuple(), &|page| descent.chooser.choose(page));
            }
        });
    }
}

struct Descent<'a> {
    columns: &'a [Column],
    entry: &'a TupleBuilder,
    chooser: Chooser<'a>,
}

impl Descent<'_> {
    /// Puts the entry on a leaf, unless that involves a split, ours or another's.
    fn place(
        &self,
        core: &CoreGist,
        table: &Table,
        index: &Index,
        downlink: &mut TupleBuilder,
    ) -> Option<()> {
        let (mut block, mut parent_lsn) = (ROOT, None);
        loop {
            let is_settled =
                |page: Page| !page.is_deleted() && page.split_since(parent_lsn).is_none();
            let buffer = Locked::read(index, block);
            if buffer.page().is_leaf() {
                // While it is unlocked, the page may split; if it is the root, into an inner page.
                let mut buffer = buffer.into_exclusive();
                (is_settled(buffer.page()) && buffer.page().is_leaf()).then_some(())?;
                return core.place(table, &mut buffer, self.entry.tuple(), None).map(drop);
            }
            is_settled(buffer.page()).then_some(())?;

            let (offset, mut lsn) = (self.chooser.choose(buffer.page()), buffer.lsn());
            let chosen = buffer.page().tuple(offset);
            let child = chosen.tid();
            if !self.is_within(chosen) {
                self.widen(index, chosen, downlink);
                downlink.finish(index, child, None);
                let mut buffer = buffer.into_exclusive();
                if buffer.lsn() != lsn {
                    continue;
                }
                lsn = core.place(table, &mut buffer, downlink.tuple(), Some(offset))?;
            }
            (block, parent_lsn) = (child.block(), Some(lsn));
        }
    }

    fn is_within(&self, downlink: Tuple) -> bool {
        self.columns.iter().enumerate().all(|(number, Column { domain, .. })| {
            self.entry.key(number).is_none_or(|key| {
                let covers =
                    |old: &[u8]| domain.covers(domain.key(old).extent(), domain.key(key).extent());
                downlink.key(number).is_some_and(|old| covers(&old))
            })
        })
    }

    /// Starts `wider` with the keys of `downlink`, widened to take in the entry.
    fn widen(&self, index: &Index, downlink: Tuple, wider: &mut TupleBuilder) {
        let mut room = Room::default();
        wider.start();
        for (number, Column { domain, .. }) in self.columns.iter().enumerate() {
            let old = downlink.key(number);
            match [old.as_deref(), self.entry.key(number)] {
                [None, None] => wider.push_null(),
                keys => wider.push_key(|out| {
                    room.write_union((index, number), domain, keys.into_iter().flatten(), out);
                }),
            }
        }
    }
}
