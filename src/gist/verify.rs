//! Checks that a search finds every row of the table, once, with the right values.
//!
//! The index's entries and the rows that one snapshot sees go through one sort by TID, which puts
//! each row beside its entries. An entry that no visible row claims is dead or newer than the
//! snapshot, and is not judged: the downlinks above it may have been read before it was inserted.

use std::cmp::Ordering;

use brisk_keys::Bytes;
use brisk_sort::{Merge, Order, Record, records};
use bytemuck::{Pod, Zeroable};

use super::layout::Stock;
use super::walk::{self, corrupt};
use crate::build::{Server, Sorter};
use crate::opclass::Column;
use crate::pg::BlockNumber;
use crate::pg::data::memory::Scratch;
use crate::pg::data::tid::Tid;
use crate::pg::data::tuple::Tuple;
use crate::pg::ffi::error::Error;
use crate::pg::gist::calls::CoreGist;
use crate::pg::process::session::{self, maintenance_work_mem};
use crate::pg::process::user::as_owner_of;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::page::Pointer;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::source::Scanned;

const NO_BLOCK: BlockNumber = BlockNumber::MAX;

/// An index entry, or what a row's entry should be.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Sighting {
    header: u64,
    tid: u64,
    fingerprint: u64,
    /// `NO_BLOCK` for a row.
    leaf: BlockNumber,
    /// An inner page whose downlink does not cover the entry, or `NO_BLOCK`.
    hidden_by: BlockNumber,
}

impl Sighting {
    fn new(tid: Tid, fingerprint: u64, leaf: BlockNumber, hidden_by: BlockNumber) -> Self {
        let header = brisk_sort::header(size_of::<Self>());
        Self { header, tid: tid.0, fingerprint, leaf, hidden_by }
    }

    fn read(record: Record) -> Self {
        *bytemuck::from_bytes(record.bytes())
    }

    /// Entries sort before their row.
    fn position(self) -> u64 {
        self.tid << 1 | u64::from(self.leaf == NO_BLOCK)
    }
}

struct ByTid;

impl Order for ByTid {
    fn write_key(&self, record: Record, _: usize, key: &mut Bytes) {
        key.extend_from_slice(&Sighting::read(record).position().to_be_bytes());
    }

    fn compare(&self, a: Record, b: Record) -> Ordering {
        Sighting::read(a).position().cmp(&Sighting::read(b).position())
    }
}

pub fn verify(table: &Table, index: &Index) {
    let snapshot = Snapshot::to_verify(index);
    let mut sorter = Sorter::new(maintenance_work_mem(), Server);

    as_owner_of(table, || {
        let (core, mut scratch) = (CoreGist::new(index), Scratch::new());
        // Another opclass need not store the same bytes for the same value every time.
        let ours = Column::of_index(index);
        let is_exact =
            |&at: &usize| Stock::reads(index) || ours.get(at).is_none_or(Option::is_some);
        let exact: Vec<_> = (0..index.columns()).filter(is_exact).collect();
        let fingerprint = |tuple: Tuple| {
            exact.iter().fold(0, |sum: u64, &column| {
                sum.rotate_left(13) ^ u64::from(core.hash(tuple, column))
            })
        };

        walk::walk(index, |visit| {
            let is_searched = |pointer: &Pointer| !pointer.is_dead() || session::is_standby();
            for pointer in
                visit.page.pointers().filter(|_| visit.page.is_leaf()).filter(is_searched)
            {
                let tuple = visit.page.tuple_at(pointer);
                let entry = scratch.run(|| {
                    let hidden_by =
                        visit.ancestors().find(|above| !core.covers(above.downlink, tuple));
                    let hidden_by = hidden_by.map_or(NO_BLOCK, |above| above.block);
                    Sighting::new(tuple.tid(), fingerprint(tuple), visit.block, hidden_by)
                });
                sorter.push(&ByTid, bytemuck::bytes_of(&entry));
            }
        });
        snapshot.scan(table, index, |Scanned { row, tid, .. }| {
            let fingerprint = scratch.lend(|memory| fingerprint(core.leaf_tuple(row, tid, memory)));
            let row = Sighting::new(tid, fingerprint, NO_BLOCK, NO_BLOCK);
            sorter.push(&ByTid, bytemuck::bytes_of(&row));
        });
    });

    let (mut current, mut entries) = (None, Vec::new());
    Merge::new(sorter.finish(&ByTid).0, &ByTid, Server).for_each_block(|block| {
        for sighting in records(block).map(Sighting::read) {
            if current.replace(sighting.tid) != Some(sighting.tid) {
                entries.clear();
            }
            match sighting.leaf {
                NO_BLOCK => check_row(index, Tid(sighting.tid), sighting, &entries),
                // Two are enough to know that something is wrong.
                _ if entries.len() == 2 => {}
                _ => entries.push(sighting),
            }
        }
    });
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
