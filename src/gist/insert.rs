//! Inserts: our descent, and core's code to change a page.
//!
//! The descent follows core's protocol, so the two run side by side. It holds one lock at a time,
//! and widens each downlink before it follows it. A split recomputes downlinks from what the pages
//! hold, which would undo that widening; so on any sign of one, the insert starts over. Starting
//! over is always left to core, as is a split of our own.

use super::choose::Chooser;
use crate::opclass::{Column, Columns, Room};
use crate::pg::data::memory::Scratch;
use crate::pg::data::row::Row;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::exec::insertion::Insertion;
use crate::pg::gist::calls::CoreGist;
use crate::pg::gist::page::ROOT;
use crate::pg::gist::tuple::TupleBuilder;
use crate::pg::hooks::method;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::buffer::Locked;
use crate::pg::storage::page::Page;
use crate::{settings, stats};

pub struct Inserter<'a> {
    index: &'a Index,
    core: CoreGist<'a>,
    scratch: Scratch,
    /// `None` if the index has another opclass.
    columns: Option<Columns>,
    entry: TupleBuilder,
    downlink: TupleBuilder,
}

impl<'a> method::Inserter<'a> for Inserter<'a> {
    fn new(index: &'a Index) -> Self {
        Self {
            index,
            core: CoreGist::new(index),
            scratch: Scratch::new(),
            columns: Column::all_of_index(index),
            entry: TupleBuilder::default(),
            downlink: TupleBuilder::default(),
        }
    }

    fn insert(&mut self, &Insertion { table, row, tid, .. }: &Insertion) {
        self.add(table, row, tid);
    }
}

impl Inserter<'_> {
    pub fn add(&mut self, table: &Table, row: Row, tid: Tid) {
        let Self { index, core, scratch, columns, entry, downlink } = self;
        scratch.lend(|memory| {
            let Some(columns) = columns.as_ref().filter(|_| settings::ENABLE_GIST_INSERT.get())
            else {
                stats::GIST_CORE_INSERTS.add(1);
                return core.insert(table, core.leaf_tuple(row, tid, memory));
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
            let buffer = Locked::share_gist(index, block);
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
