//! Checks that the keys are in order, and that a search finds every row under each of its keys.

use std::rc::Rc;

use brisk_keys::Bytes;
use brisk_memory::BigVec;
use brisk_postings::Item;

use super::cursor::{Cursor, Reading};
use super::gather::{Gathered, Receiver};
use super::keys::Keys;
use super::list::{self, Pace, State};
use super::summary::Summary;
use super::walk::{self, corrupt};
use crate::pg::data::memory::Scratch;
use crate::pg::data::tid::Tid;
use crate::pg::ffi::error::Error;
use crate::pg::gin::calls::Gin;
use crate::pg::gin::key::Key;
use crate::pg::gin::merger::Merger;
use crate::pg::gin::page::Kind;
use crate::pg::process::session::maintenance_work_mem;
use crate::pg::process::user::as_owner_of;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::source::Scanned;

pub fn verify(table: &Table, index: &Index) {
    let snapshot = Snapshot::to_verify(index);
    as_owner_of(table, || {
        let (keys, mut scratch) = (Rc::new(Keys::new(Gin::new(index))), Scratch::new());
        check_order(&keys, &mut scratch);

        let mut rows = Gathered::new(Rc::clone(&keys), maintenance_work_mem());
        snapshot.scan(table, index, |Scanned { row, tid, .. }| {
            for column in 0..index.columns() {
                scratch.run(|| keys.gin.extract(row, column, |key| rows.add(key, tid.item())));
            }
            if rows.lists.bytes() >= maintenance_work_mem() {
                rows.spill();
            }
        });

        // The list before the tree, as in a search.
        let (summary, overflow) = read_list(&keys, &mut scratch);
        rows.deliver(Finder { keys: &keys, summary, overflow });
    });
}

/// A summary of the pending list, and the ascending rows that did not fit in it.
fn read_list(keys: &Keys, scratch: &mut Scratch) -> (Option<Box<Summary>>, BigVec<Item>) {
    let (index, mut overflow) = (keys.gin.index, BigVec::new());
    // Where nothing is logged, a merge by core would leave no sign for us.
    let _merger = (!index.is_logged()).then(|| Merger::wait_for(index));
    let Some(state) = State::read(index, None) else { return (None, overflow) };
    let mut summary = Summary::new(index, state);
    summary.prepay();
    list::read(index, state, state.start(), |place, page| {
        if summary.can_take(place, page) {
            scratch.run(|| summary.add(keys, place, page)).unwrap_or_else(|it| it.raise());
        } else {
            let mut last = None;
            let items = page.tuples().map(|tuple| tuple.tid().item());
            overflow.extend(items.filter(|&item| last.replace(item) != Some(item)));
        }
        Pace::Slow
    });
    summary.sort(keys).unwrap_or_else(|refusal| refusal.raise());
    overflow.sort_unstable();
    (Some(summary), overflow)
}

fn check_order(keys: &Keys, scratch: &mut Scratch) {
    let (gin, mut previous) = (&keys.gin, None::<Bytes>);
    walk::walk(gin.index, |block, page| {
        let Kind::Keys { is_leaf } = page.kind() else { return };
        // The last downlink of a level stands for all higher keys, and its own is not kept up.
        let count = page.tuples().len() - usize::from(!is_leaf && page.right().is_none());
        scratch.run(|| {
            for key in page.tuples().take(count).map(|tuple| gin.key_of(tuple)) {
                if previous.as_ref().is_some_and(|previous| {
                    keys.images.lend(previous, |previous| gin.compare(previous, key).is_ge())
                }) {
                    corrupt(gin.index, block, "Its keys are out of order.");
                }
                keys.images.write(gin, key, previous.get_or_insert_default());
            }
        });
        previous.take_if(|_| page.right().is_none());
    });
}

struct Finder<'a> {
    keys: &'a Keys<'a>,
    summary: Option<Box<Summary>>,
    /// Rows in the list whose keys are not checked.
    overflow: BigVec<Item>,
}

impl Receiver for Finder<'_> {
    fn receive(&mut self, key: Key, items: &[Item], _: bool) {
        let (gin, mut listed) = (&self.keys.gin, BigVec::new());
        if let Some(summary) = &self.summary {
            let takes = |other: Key| gin.compare(key, other).is_eq().then_some(true);
            summary.items_from(self.keys, key, takes, |item| listed.push(item));
        }
        listed.sort_unstable();
        let mut cursors = [Cursor::over(listed), Cursor::of_key(Reading::new(gin, &|_| {}), key)];
        for &item in items {
            if !cursors.iter_mut().any(|cursor| cursor.seek(item) == item)
                && self.overflow.binary_search(&item).is_err()
            {
                Error::missing_row(gin.index, Tid::of_item(item)).raise();
            }
        }
    }
}
