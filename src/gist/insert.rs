//! Inserts: our descent, and core's code to change a page.
//!
//! The descent follows core's protocol, so the two run side by side. It holds one lock at a time,
//! and widens each downlink before it follows it. A split recomputes downlinks from what the pages
//! hold, which would undo that widening; so on any sign of one, the insert starts over. Starting
//! over is always left to core, as is a split of our own.

use std::hash::{DefaultHasher, Hash, Hasher};

use brisk_keys::Window;
use brisk_keys::choose::{self, Round};
use smallvec::SmallVec;

use super::sieve::Sieve;
use crate::opclass::{Column, Columns};
use crate::pg::buffer::Locked;
use crate::pg::core_gist::CoreGist;
use crate::pg::gist_page::ROOT;
use crate::pg::memory::Scratch;
use crate::pg::page::Page;
use crate::pg::relation::{Index, Table};
use crate::pg::statement::Insertion;
use crate::pg::tuple::{Tuple, TupleBuilder};
use crate::pg::{OffsetNumber, am};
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
            let descent = Descent::new(columns, entry);
            if descent.place(core, table, index, downlink).is_none() {
                core.insert_guided(table, entry.tuple(), &|page| descent.choose(page));
            }
        });
    }
}

struct Descent<'a> {
    columns: &'a [Column],
    entry: &'a TupleBuilder,
    /// Passes the downlinks that the entry may touch in the first column.
    sieve: Sieve,
}

impl<'a> Descent<'a> {
    fn new(columns: &'a [Column], entry: &'a TupleBuilder) -> Self {
        let (domain, mut sieve) = (&columns[0].domain, Sieve::default());
        let span = entry.key(0).and_then(|key| domain.key(key).extent().span);
        if let Some(window) = span.and_then(|span| Window::around(domain, span, false)) {
            sieve.add(0, window);
        }
        Self { columns, entry, sieve }
    }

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

            let (offset, mut lsn) = (self.choose(buffer.page()), buffer.lsn());
            let chosen = buffer.page().tuple(offset);
            let child = chosen.tid();
            if !self.is_within(chosen) {
                self.widen(chosen, downlink);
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

    fn choose(&self, page: Page) -> OffsetNumber {
        let mut candidates = Vec::with_capacity(32);
        self.sieve.sift(page, &mut candidates);
        let domain = &self.columns[0].domain;
        let span = |key: Option<&[u8]>, test: &dyn Fn(brisk_keys::Span) -> bool| {
            key.and_then(|key| domain.key(key).extent().span).is_some_and(test)
        };
        let touches = |&offset: &OffsetNumber| {
            span(self.entry.key(0), &|own| {
                span(page.tuple(offset).key(0).as_deref(), &|other| domain.overlap(own, other))
            })
        };
        if !candidates.iter().any(touches) {
            candidates.clear();
            candidates.extend(1..=page.len() as OffsetNumber);
        }

        for round in [Round::Locate, Round::Tighten] {
            for (number, column) in self.columns.iter().enumerate() {
                if let [only] = candidates[..] {
                    return only;
                }
                let keys: SmallVec<[_; 16]> =
                    candidates.drain(..).map(|at| (at, page.tuple(at).key(number))).collect();
                let subtrees = keys.iter().map(|(at, key)| (*at, key.as_deref()));
                choose::narrow(
                    &column.domain,
                    round,
                    self.entry.key(number),
                    subtrees,
                    &mut candidates,
                );
            }
        }
        // Always taking the same one of equals would leave the others half empty for good.
        let mut hasher = DefaultHasher::new();
        self.entry.tuple().tid().hash(&mut hasher);
        candidates[hasher.finish() as usize % candidates.len()]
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
    fn widen(&self, downlink: Tuple, wider: &mut TupleBuilder) {
        wider.start();
        for (number, Column { domain, .. }) in self.columns.iter().enumerate() {
            let old = downlink.key(number);
            match [old.as_deref(), self.entry.key(number)] {
                [None, None] => wider.push_null(),
                keys => wider.push_key(|out| {
                    domain.write_short_hull(
                        out,
                        domain.union(keys.into_iter().flatten()),
                        self.columns.len(),
                    );
                }),
            }
        }
    }
}
