//! Background workers that each do one job on one index, and exit.

use std::ffi::{CStr, c_char};

use super::relation::{Held, Index, Table};
use super::{Oid, session, sys};

#[derive(Clone, Copy)]
struct Job {
    database: Oid,
    table: Oid,
    index: Oid,
}

fn fill(field: &mut [c_char], text: &CStr) {
    field.iter_mut().zip(text.to_bytes()).for_each(|(to, &byte)| *to = byte as c_char);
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
    fill(&mut worker.bgw_library_name, c"pg_brisk");
    fill(&mut worker.bgw_function_name, entry);
    // SAFETY: the job fits the extra bytes, and the server copies the struct.
    unsafe {
        let job = Job { database: sys::MyDatabaseId, table: table.oid(), index: index.oid() };
        worker.bgw_extra.as_mut_ptr().cast::<Job>().write_unaligned(job);
        sys::RegisterDynamicBackgroundWorker(&mut worker, std::ptr::null_mut())
    }
}

/// Runs `work` as the table's owner. If the index is gone or locked, it does nothing: whoever asked
/// will ask again.
///
/// # Safety
/// This process is a worker that [`start`] asked for.
pub unsafe fn run(work: fn(&Index)) {
    const LOCK: sys::LOCKMODE = sys::RowExclusiveLock as sys::LOCKMODE;
    // SAFETY: this is the sequence that the server asks of a worker. Each relation is locked, the
    // table first as everywhere, before it is opened and checked.
    unsafe {
        let job = (*sys::MyBgworkerEntry).bgw_extra.as_ptr().cast::<Job>().read_unaligned();
        sys::brisk_connect_worker(job.database);
        sys::StartTransactionCommand();
        // Its writes add no row, so they can conflict with nothing.
        sys::XactIsoLevel = sys::XACT_READ_COMMITTED as i32;
        if sys::ConditionalLockRelationOid(job.table, LOCK)
            && sys::ConditionalLockRelationOid(job.index, LOCK)
            && sys::IndexGetRelation(job.index, true) == job.table
        {
            sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
            let (table, index) =
                (Table::open_locked(job.table), Held::open_locked(job.index, Index));
            session::as_owner_of(&table, || work(&index));
            sys::PopActiveSnapshot();
        }
        sys::CommitTransactionCommand();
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
