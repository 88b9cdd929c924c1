//! The background worker that caches the blocks which queries have missed. A query only asks for it.
//!
//! The server has one at a time. It goes through the tables of one database that are wanted, and then exits.

use brisk_columns::store::Usage;

use super::chunks::{Chunks, Purpose, blocks_of, chunks_in};
use super::define::usable_columns;
use super::store;
use crate::pg::Oid;
use crate::pg::ffi::interrupts::check_for_interrupts;
use crate::pg::process::background::{Connection, OnTable, export_job, leave_if_awaited};
use crate::pg::process::session::{database, now};
use crate::pg::relation::table::Table;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::table_blocks::BlockReader;
use crate::{settings, stats};

/// Its snapshot delays VACUUM and concurrent index builds, so each is short.
const CHUNKS_PER_TRANSACTION: usize = 64;
/// In microseconds. A worker that has given no sign for so long counts as gone.
const LEASE: i64 = 10_000_000;
/// After a fill, a table is left alone for so many times as long as that took, and at least for so many microseconds.
const REST: (i64, i64) = (4, 1_000_000);

export_job! {
    const FILLER: Job<OnTable> = brisk_cache_worker(c"pg_brisk cache filler", fill_all);
}

/// Notes that the table is wanted, and starts a worker if that is due and none is at work.
pub fn request(table: &Table) {
    if !settings::ENABLE_CACHE_WORKER.get() {
        return;
    }
    let (usage, now) = (store::change_usage(store::name_of(table), |it| it.is_wanted = 1), now());
    if usage.is_none_or(|usage| usage.rests_until <= now)
        && store::change_lease(|until| (until <= now).then_some(now + LEASE))
    {
        stats::CACHE_WORKERS_STARTED.add(FILLER.start(table).into());
    }
}

fn fill_all(connection: &mut Connection, first: Oid) {
    connection.give_way();
    let (mut next, database) = (Some(first.to_u32()), database().to_u32());
    while let Some(table) = next {
        let (start, mut chunk) = (now(), 0);
        let mut step = |table: &Table| fill_some(table, &mut chunk);
        store::change_usage([database, table], |usage| usage.is_wanted = 0);
        while connection.with_table(table.into(), &mut step).flatten().is_some() {
            store::change_lease(|_| Some(now() + LEASE));
        }
        let end = now();
        store::change_usage([database, table], |it| {
            it.rests_until = end + REST.1.max(REST.0 * (end - start))
        });
        let is_due = |usage: Usage| usage.is_wanted != 0 && usage.rests_until <= end;
        let wanted = store::read(|store| {
            store.tables().find(|&it| it[0] == database && store.usage(it).is_some_and(is_due))
        });
        next = wanted.flatten().map(|[_, table]| table);
    }
    // Without a store, nothing else would keep each query from starting another.
    if store::read(|_| ()).is_some() {
        store::change_lease(|_| Some(0));
    }
}

/// Moves `next` past the chunks that it has seen to. `None` if no more are left.
fn fill_some(table: &Table, next: &mut u32) -> Option<()> {
    let (columns, blocks, snapshot) = (usable_columns(table)?, table.blocks(), Snapshot::take());
    let mut chunks = Chunks::new(BlockReader::new(table, &snapshot), columns, Purpose::Refresh);
    for number in (*next..chunks_in(blocks).end).take(CHUNKS_PER_TRANSACTION) {
        check_for_interrupts();
        chunks.open(number, blocks_of(number, blocks), &[], |_| true);
        leave_if_awaited();
        *next = number + 1;
    }
    chunks.let_go();
    chunks_in(blocks).contains(next).then_some(())
}
