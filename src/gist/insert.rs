//! Inserts: our descent, and core's code to change a page.
//!
//! The descent follows core's protocol, so the two run side by side. It holds one lock at a time,
//! and widens each downlink before it follows it. A split recomputes downlinks from what the pages
//! hold, which would undo that widening; so on any sign of one, the insert starts over. Starting
//! over is always left to core, as is a split of our own.

use super::choose::Chooser;
use super::layout::{Layout, Own, Stock, Tools};
use crate::pg::data::memory::{Memory, Scratch};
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
use crate::stats::{Path, Reason};
use crate::{settings, stats};

/// For a new entry, and for the downlinks that it widens.
pub type Builders = [TupleBuilder; 2];

pub struct Inserter<'a> {
    core: CoreGist<'a>,
    scratch: Scratch,
    /// With neither, the index has keys that we cannot read.
    own: Option<Own>,
    stock: Option<Stock>,
    builders: Builders,
}

impl<'a> method::Inserter<'a> for Inserter<'a> {
    fn new(index: &'a Index) -> Self {
        Self {
            core: CoreGist::new(index),
            scratch: Scratch::new(),
            own: Own::of_index(index),
            stock: Stock::of_index(index),
            builders: Builders::default(),
        }
    }

    fn insert(&mut self, &Insertion { table, row, tid, .. }: &Insertion) {
        self.add(table, row, tid);
    }
}

impl Inserter<'_> {
    pub fn add(&mut self, table: &Table, row: Row, tid: Tid) {
        let Self { core, scratch, own, stock, builders } = self;
        scratch.lend(|memory| match (settings::ENABLE_GIST_INSERT.get(), own, stock) {
            (true, Some(own), _) => add(own, core, (table, row, tid), builders, memory),
            (true, _, Some(stock)) => add(stock, core, (table, row, tid), builders, memory),
            (is_enabled, ..) => {
                stats::GIST_CORE_INSERTS.add(1);
                let reason = if is_enabled { Reason::GistClass } else { Reason::GistInsertOff };
                Path::Insert.add(core.index, Err(reason), 1);
                core.insert(table, core.leaf_tuple(row, tid, memory));
            }
        });
    }
}

/// Leaves garbage in `memory`, which is current.
#[inline]
pub fn add<L: Layout>(
    layout: &L,
    core: &mut CoreGist,
    (table, row, tid): (&Table, Row, Tid),
    [builder, downlink]: &mut Builders,
    memory: Memory,
) {
    stats::GIST_INSERTS.add(1);
    Path::Insert.count(core.index);
    let entry = layout.leaf(Tools { core, builder, memory }, row, tid);
    let descent = Descent { layout, entry, chooser: Chooser::new(layout, entry) };
    if descent.place(core, table, downlink, memory).is_none() {
        let choose = |page: Page| descent.chooser.choose(page);
        core.insert_guided((table, entry), &choose, L::SPLITS_BY_PENALTY);
    }
}

struct Descent<'a, L: Layout> {
    layout: &'a L,
    entry: Tuple<'a>,
    chooser: Chooser<'a, L>,
}

impl<L: Layout> Descent<'_, L> {
    /// Puts the entry on a leaf, unless that involves a split, ours or another's.
    fn place(
        &self,
        core: &CoreGist,
        table: &Table,
        builder: &mut TupleBuilder,
        memory: Memory,
    ) -> Option<()> {
        let (mut block, mut parent_lsn) = (ROOT, None);
        loop {
            let is_settled =
                |page: Page| !page.is_deleted() && page.split_since(parent_lsn).is_none();
            let buffer = Locked::share_gist(core.index, block);
            if buffer.page().is_leaf() {
                // While it is unlocked, the page may split; if it is the root, into an inner page.
                let mut buffer = buffer.into_exclusive();
                (is_settled(buffer.page()) && buffer.page().is_leaf()).then_some(())?;
                return core.place(table, &mut buffer, self.entry, None).map(drop);
            }
            is_settled(buffer.page()).then_some(())?;

            let (offset, mut lsn) = (self.chooser.choose(buffer.page()), buffer.lsn());
            let chosen = buffer.page().tuple(offset);
            let child = chosen.tid();
            if !self.chooser.is_within(chosen)
                && let Some(wider) =
                    self.layout.widened(Tools { core, builder, memory }, chosen, self.entry)
            {
                let mut buffer = buffer.into_exclusive();
                if buffer.lsn() != lsn {
                    continue;
                }
                lsn = core.place(table, &mut buffer, wider, Some(offset))?;
            }
            (block, parent_lsn) = (child.block(), Some(lsn));
        }
    }
}
