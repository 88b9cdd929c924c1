//! Checks that the keys are in order, and that a search finds every row under each of its keys.

use std::collections::BTreeSet;
use std::rc::Rc;

use brisk_keys::Bytes;
use brisk_postings::Item;

use super::cursor::Cursor;
use super::gather::{Gathered, Receiver};
use super::keys::Keys;
use super::summary::Summary;
use super::walk::{self, corrupt};
use crate::pg::buffer::Locked;
use crate::pg::error::Error;
use crate::pg::gin::{Gin, Key};
use crate::pg::gin_page::{Kind, META};
use crate::pg::heap::{Scanned, Snapshot};
use crate::pg::memory::Scratch;
use crate::pg::relation::{Index, Table};
use crate::pg::session::{self, maintenance_work_mem};
use crate::pg::tuple::Tid;

pub fn verify(table: &Table, index: &Index) {
    let snapshot = Snapshot::to_verify(index);
    session::as_owner_of(table, || {
        let (keys, mut scratch) = (Rc::new(Keys::new(Gin::new(index))), Scratch::new());
        check_order(&keys, &mut scratch);

        let mut rows = Gathered::new(Rc::clone(&keys), maintenance_work_mem());
        snapshot.scan(table, index, |Scanned { row, tid, .. }| {
            scratch.run(|| keys.gin.extract(row, |key| rows.add(key, tid.item())));
            if rows.lists.bytes() >= maintenance_work_mem() {
                rows.spill();
            }
        });

        // The list before the tree, as in a search.
        let mut overflow = BTreeSet::new();
        let meta =
            Some(Locked::read_gin(index, META)).filter(|meta| meta.gin().list().head.is_some());
        let summary = meta.map(|meta| Summary::take(&keys, meta, |tid| overflow.extend([tid])));
        rows.deliver(Finder { keys: &keys, summary, overflow });
    });
}

fn check_order(keys: &Keys, scratch: &mut Scratch) {
    let (gin, mut previous) = (&keys.gin, None::<Bytes>);
    walk::walk(&gin.index, |block, page| {
        let Kind::Keys { is_leaf } = page.kind() else { return };
        // The last downlink of a level stands for all higher keys, and its own is not kept up.
        let count = page.tuples().len() - usize::from(!is_leaf && page.right().is_none());
        scratch.run(|| {
            for key in page.tuples().take(count).map(|tuple| gin.key_of(tuple)) {
                if previous.as_ref().is_some_and(|previous| {
                    keys.images.lend(previous, |previous| gin.compare(previous, key).is_ge())
                }) {
                    corrupt(&gin.index, block, "Its keys are out of order.");
                }
                keys.images.write(gin, key, previous.get_or_insert_default());
            }
        });
        previous.take_if(|_| page.right().is_none());
    });
}

struct Finder<'a> {
    keys: &'a Keys,
    summary: Option<Summary>,
    /// Rows in the list that every search finds.
    overflow: BTreeSet<Tid>,
}

impl Receiver for Finder<'_> {
    fn receive(&mut self, key: Key, items: &[Item], _: bool) {
        let listed = self.summary.as_mut().map(|summary| summary.items_of(self.keys, key));
        let mut cursors = [
            Cursor::over(listed.unwrap_or_default()),
            Cursor::of_key(&self.keys.gin, key, &|_| {}),
        ];
        for (&item, tid) in items.iter().map(|item| (item, Tid::of_item(*item))) {
            if !cursors.iter_mut().any(|cursor| cursor.seek(item) == item)
                && !self.overflow.contains(&tid)
            {
                Error::missing_row(&self.keys.gin.index, tid).raise();
            }
        }
    }
}
