//! Checks that a search finds every row of the table, once, with the right values.
//!
//! The index's entries and the rows that one snapshot sees go through one sort by TID, which puts
//! each row beside its entries. An entry that no visible row claims is dead or newer than the
//! snapshot, and is not judged: the downlinks above it may have been read before it was inserted.

use std::cmp::Ordering;

use brisk_sort::{Merge, Sorter};
use bytemuck::{Pod, Zeroable};

use super::walk::{self, corrupt};
use crate::build::SortHost;
use crate::opclass::Column;
use crate::pg::BlockNumber;
use crate::pg::core_gist::CoreGist;
use crate::pg::error::Error;
use crate::pg::heap::{Scanned, Snapshot};
use crate::pg::memory::Scratch;
use crate::pg::relation::{Index, Table};
use crate::pg::session::{self, maintenance_work_mem};
use crate::pg::tuple::{Tid, Tuple};

const NO_BLOCK: BlockNumber = BlockNumber::MAX;

/// An index entry, or what a row's entry should be.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sighting {
    fingerprint: u64,
    /// `NO_BLOCK` for a row.
    leaf: BlockNumber,
    /// An inner page whose downlink does not cover the entry, or `NO_BLOCK`.
    hidden_by: BlockNumber,
}

/// Entries sort before their row.
fn sort_key(tid: Tid, is_row: bool) -> [u8; 8] {
    (tid.0 << 1 | u64::from(is_row)).to_be_bytes()
}

pub fn verify(table: &Table, index: &Index) {
    let snapshot = Snapshot::to_verify(index);
    let host = SortHost(|_: &[u8], _: &[u8]| Ordering::Equal);
    let mut sorter = Sorter::new(maintenance_work_mem(), &host);

    session::as_owner_of(table, || {
        let (core, mut scratch) = (CoreGist::new(index), Scratch::new());
        // Another opclass need not store the same bytes for the same value every time.
        let ours = Column::of_index(index);
        let exact: Vec<_> =
            (0..index.columns()).filter(|&at| ours.get(at).is_none_or(Option::is_some)).collect();
        let fingerprint = |tuple: Tuple| {
            exact.iter().fold(0, |sum: u64, &column| {
                sum.rotate_left(13) ^ u64::from(core.hash(tuple, column))
            })
        };

        walk::walk(index, |visit| {
            let is_searched =
                |pointer: &crate::pg::page::Pointer| !pointer.is_dead() || session::is_standby();
            for pointer in
                visit.page.pointers().filter(|_| visit.page.is_leaf()).filter(is_searched)
            {
                let tuple = visit.page.tuple_at(pointer);
                let entry = scratch.run(|| {
                    let hidden_by =
                        visit.ancestors().find(|above| !core.covers(above.downlink, tuple));
                    let hidden_by = hidden_by.map_or(NO_BLOCK, |above| above.block);
                    Sighting { fingerprint: fingerprint(tuple), leaf: visit.block, hidden_by }
                });
                sorter.push(&sort_key(tuple.tid(), false), bytemuck::bytes_of(&entry));
            }
        });
        snapshot.scan(table, index, |Scanned { row, tid, .. }| {
            let fingerprint = scratch.run(|| fingerprint(core.leaf_tuple(row, tid)));
            let row = Sighting { fingerprint, leaf: NO_BLOCK, hidden_by: NO_BLOCK };
            sorter.push(&sort_key(tid, true), bytemuck::bytes_of(&row));
        });
    });

    let (mut merge, mut current, mut entries) =
        (Merge::new(sorter.finish(), &host), None, Vec::new());
    while let Some(record) = merge.next_record() {
        let tid = Tid(u64::from_be_bytes(record.key.try_into().expect("a sort key")) >> 1);
        let sighting: Sighting = bytemuck::pod_read_unaligned(record.payload);
        if current.replace(tid) != Some(tid) {
            entries.clear();
        }
        match sighting.leaf {
            NO_BLOCK => check_row(index, tid, sighting, &entries),
            _ => entries.push(sighting),
        }
    }
}

fn check_row(index: &Index, tid: Tid, row: Sighting, entries: &[Sighting]) {
    match *entries {
        [] => Error::missing_row(index, tid).raise(),
        [first, second, ..] => corrupt(
            index,
            second.leaf,
            format!("Row {tid} has an entry here and on block {}.", first.leaf),
        ),
        [entry] if entry.fingerprint != row.fingerprint => corrupt(
            index,
            entry.leaf,
            format!("The entry for row {tid} does not hold that row's values."),
        ),
        [Sighting { hidden_by: NO_BLOCK, .. }] => {}
        [Sighting { hidden_by, leaf, .. }] => corrupt(
            index,
            hidden_by,
            format!("A downlink does not cover the entry for row {tid} on block {leaf}."),
        ),
    }
}
