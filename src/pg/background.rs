//! Background workers that each do one job on one index, and exit.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::relation::{Held, Index, Table};
use super::{Oid, session, sys};

/// A worker changes the index alone. The lock on the table only keeps that from being dropped.
const TABLE_LOCK: sys::LOCKMODE = sys::AccessShareLock as sys::LOCKMODE;
const INDEX_LOCK: sys::LOCKMODE = sys::RowExclusiveLock as sys::LOCKMODE;
/// How often a worker looks whether it is in the way. `DROP DATABASE` waits for five seconds.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

static IS_WORKER: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
struct Job {
    database: Oid,
    database_owner: Oid,
    table: Oid,
    index: Oid,
}

fn fill(field: &mut [c_char], text: &CStr) {
    field.iter_mut().zip(text.to_bytes()).for_each(|(to, &byte)| *to = byte as c_char);
}

/// Whether this transaction lets a worker see the index and lock it.
pub fn can_reach(table: &Table, index: &Index) -> bool {
    // SAFETY: both are open, and the calls only read this backend's own locks.
    let is_locked = unsafe {
        sys::CheckRelationLockedByMe(table.0, sys::AccessExclusiveLock as sys::LOCKMODE, false)
            || sys::CheckRelationLockedByMe(index.0, sys::ShareLock as sys::LOCKMODE, true)
    };
    !is_locked && !index.is_private()
}

/// Asks for a worker at the function that [`export_job`] exported as `entry`, and does not wait.
/// Returns false if no slot is free.
pub fn start(entry: &CStr, title: &CStr, table: &Table, index: &Index) -> bool {
    let mut worker = sys::BackgroundWorker {
        bgw_flags: (sys::BGWORKER_SHMEM_ACCESS | sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as i32,
        bgw_start_time: sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
        bgw_restart_time: sys::BGW_NEVER_RESTART,
        ..Default::default()
    };
    fill(&mut worker.bgw_name, title);
    fill(&mut worker.bgw_type, title);
    fill(&mut worker.bgw_library_name, session::library());
    fill(&mut worker.bgw_function_name, entry);
    // SAFETY: the job fits the extra bytes, and the server copies the struct.
    unsafe {
        let (database, database_owner) = (sys::MyDatabaseId, sys::brisk_database_owner());
        let job = Job { database, database_owner, table: table.oid(), index: index.oid() };
        worker.bgw_extra.as_mut_ptr().cast::<Job>().write_unaligned(job);
        sys::RegisterDynamicBackgroundWorker(&mut worker, std::ptr::null_mut())
    }
}

/// Runs `work` as the table's owner, in a new transaction for as long as it returns true. If the
/// index is gone or locked, it does nothing: whoever asked will ask again.
///
/// # Safety
/// This process is a worker that [`start`] asked for.
pub unsafe fn run(work: fn(&Index) -> bool) {
    // SAFETY: this is the sequence that the server asks of a worker. Each relation is locked, the
    // table first as everywhere, before it is opened and checked.
    unsafe {
        let job = (*sys::MyBgworkerEntry).bgw_extra.as_ptr().cast::<Job>().read_unaligned();
        // `DROP DATABASE WITH (FORCE)` needs the right to end us from the moment that we are in it.
        sys::brisk_answer_to(job.database_owner);
        sys::brisk_connect_worker(job.database);
        IS_WORKER.store(true, Relaxed);
        let mut goes_on = true;
        while std::mem::take(&mut goes_on) {
            sys::StartTransactionCommand();
            sys::brisk_answer_to(sys::brisk_database_owner());
            // Its writes add no row, so they can conflict with nothing.
            sys::XactIsoLevel = sys::XACT_READ_COMMITTED as i32;
            if sys::ConditionalLockRelationOid(job.table, TABLE_LOCK)
                && sys::ConditionalLockRelationOid(job.index, INDEX_LOCK)
                && sys::IndexGetRelation(job.index, true) == job.table
            {
                sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
                let (table, index) =
                    (Table::open_locked(job.table), Held::open_locked(job.index, Index));
                goes_on = session::as_owner_of(&table, || work(&index));
                sys::PopActiveSnapshot();
            }
            sys::CommitTransactionCommand();
        }
    }
}

/// In a worker, exits if a command wants to drop, rename, move or copy its database. Elsewhere, and
/// while a page is locked, it does nothing.
#[inline]
pub fn leave_if_in_the_way() {
    thread_local!(static LAST_LOOK: Cell<Option<Instant>> = const { Cell::new(None) });
    if IS_WORKER.load(Relaxed) && LAST_LOOK.get().is_none_or(|at| at.elapsed() > LOOK_INTERVAL) {
        LAST_LOOK.set(Some(Instant::now()));
        // SAFETY: a job runs in a transaction, which the exit aborts. It may exit wherever a signal
        // could have made it.
        unsafe {
            if sys::InterruptHoldoffCount == 0 && sys::brisk_is_database_claimed() {
                sys::proc_exit(0);
            }
        }
    }
}

/// Exports a function of an [`Index`] as the entry point of background workers.
macro_rules! export_job {
    ($symbol:ident => $work:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $symbol(_: pgrx::pg_sys::Datum) {
            // SAFETY: only `start` names this symbol to the server.
            unsafe { $crate::pg::guard::guard(|| $crate::pg::background::run($work)) }
        }
    };
}
pub(crate) use export_job;
