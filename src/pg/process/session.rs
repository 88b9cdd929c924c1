//! The backend's own state: its settings, its transaction and its progress.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use crate::pg::Oid;
use crate::pg::ffi::{bare, sys};

/// Lets another process write out our log while we go on, so that we need not wait for it later.
pub fn nudge_wal_writer() {
    // SAFETY: this only sets shared state and a latch, as an asynchronous commit does.
    unsafe {
        if sys::XactLastRecEnd != 0 {
            sys::XLogSetAsyncXactLSN(sys::XactLastRecEnd);
        }
    }
}

pub fn is_standby() -> bool {
    // SAFETY: this only reads shared state.
    unsafe { sys::RecoveryInProgress() }
}

/// The current transaction's id, or zero if it has written nothing.
pub fn transaction() -> u32 {
    // SAFETY: this only reads the backend's own state.
    unsafe { sys::GetTopTransactionIdIfAny() }.into_inner()
}

/// A stretch of one subtransaction in which it has written nothing. A statement writes under the command id with
/// which it began, so one that goes on after another has run inside it has a lull of its own.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lull(u64, sys::SubTransactionId, sys::CommandId, Option<sys::CommandId>);

impl Lull {
    /// Makes all that the transaction has written visible to its next snapshot. If there was anything, a new
    /// lull begins.
    #[inline]
    pub fn enter() -> Self {
        // SAFETY: there is a transaction, whose own state the other calls only read.
        unsafe {
            sys::CommandCounterIncrement();
            let transaction = bare::GetTopFullTransactionIdIfAny().value;
            let statement = bare::ActiveSnapshotSet().then(|| (*bare::GetActiveSnapshot()).curcid);
            Self(
                transaction,
                bare::GetCurrentSubTransactionId(),
                bare::GetCurrentCommandId(false),
                statement,
            )
        }
    }
}

pub fn is_read_only() -> bool {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::XactReadOnly }
}

pub fn is_serializable() -> bool {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::XactIsoLevel == sys::XACT_SERIALIZABLE as i32 }
}

/// Whether `old_snapshot_threshold` is set, which only PostgreSQL 15 and 16 have.
pub fn may_snapshots_expire() -> bool {
    // SAFETY: this is set once, as the server starts.
    #[cfg(any(feature = "pg15", feature = "pg16"))]
    return unsafe { sys::old_snapshot_threshold >= 0 };
    #[cfg(not(any(feature = "pg15", feature = "pg16")))]
    false
}

/// Raises the server's error for a command that would write, if the transaction may not.
pub fn refuse_if_read_only(command: &CStr) {
    // SAFETY: the name is a string.
    unsafe { sys::PreventCommandIfReadOnly(command.as_ptr()) }
}

pub fn database() -> Oid {
    // SAFETY: this is set once, as the backend starts.
    unsafe { sys::MyDatabaseId }
}

pub fn pid() -> u32 {
    // SAFETY: as above.
    unsafe { sys::MyProcPid as u32 }
}

pub fn is_parallel_worker() -> bool {
    // SAFETY: as above.
    unsafe { sys::ParallelWorkerNumber >= 0 }
}

pub fn is_autovacuum() -> bool {
    // SAFETY: as above.
    unsafe { sys::MyBackendType == sys::BackendType::B_AUTOVAC_WORKER }
}

/// In microseconds, on a clock that all processes share.
pub fn now() -> i64 {
    // SAFETY: this only asks the system.
    unsafe { sys::GetCurrentTimestamp() }
}

/// When the client's latest command came, on the same clock.
#[inline]
pub fn statement_start() -> i64 {
    // SAFETY: this only reads a variable.
    unsafe { bare::GetCurrentStatementStartTimestamp() }
}

/// Whether a client's command is running. None is while libraries are preloaded.
pub fn is_in_command() -> bool {
    // SAFETY: it is only written by this thread.
    unsafe { !sys::debug_query_string.is_null() }
}

/// When this backend last read the configuration, on the same clock.
pub fn configured_at() -> i64 {
    // SAFETY: it is only written by this thread.
    unsafe { sys::PgReloadTime }
}

/// The path by which this process loaded us. Our bare name may not be on `dynamic_library_path`.
pub(in crate::pg) fn library_path() -> &'static CStr {
    // SAFETY: the call fills the struct, with a name that lasts while we are loaded.
    static PATH: LazyLock<&CStr> = LazyLock::new(|| unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        assert!(libc::dladdr(library_path as *const c_void, &mut found) != 0);
        CStr::from_ptr(found.dli_fname)
    });
    *PATH
}

/// The same for a background worker, which has room only for a short path before PostgreSQL 17.
pub(super) fn library() -> &'static CStr {
    let room = sys::BackgroundWorker::default().bgw_library_name.len();
    Some(library_path()).filter(|path| path.count_bytes() < room).unwrap_or(c"pg_brisk")
}

pub fn work_mem() -> usize {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::work_mem as usize * 1024 }
}

/// What a hash table may take.
pub fn hash_mem() -> usize {
    // SAFETY: this only reads settings.
    unsafe { sys::get_hash_memory_limit() }
}

pub fn maintenance_work_mem() -> usize {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::maintenance_work_mem as usize * 1024 }
}

/// `maintenance_work_mem`, or what autovacuum has instead.
pub fn vacuum_work_mem() -> usize {
    // SAFETY: settings are only written by this thread.
    let own = usize::try_from(unsafe { sys::autovacuum_work_mem }).ok().filter(|_| is_autovacuum());
    own.map_or_else(maintenance_work_mem, |kilobytes| kilobytes * 1024)
}

/// How many blocks this backend has read into its buffers.
#[inline]
pub fn blocks_read() -> i64 {
    // SAFETY: the counters are only written by this thread.
    unsafe { sys::pgBufferUsage.shared_blks_read + sys::pgBufferUsage.local_blks_read }
}

/// `effective_cache_size`.
pub fn effective_cache_blocks() -> i64 {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::effective_cache_size }.into()
}

/// `effective_io_concurrency`, if it is zero or above its default.
pub fn chosen_io_concurrency() -> Option<usize> {
    const DEFAULT: usize = if cfg!(feature = "pg18") { 16 } else { 1 };
    // SAFETY: settings are only written by this thread.
    Some(unsafe { sys::effective_io_concurrency } as usize).filter(|&n| n == 0 || n > DEFAULT)
}

/// Makes a misspelt setting under `prefix` an error.
pub fn reserve_settings(prefix: &CStr) {
    // SAFETY: the server copies the string.
    unsafe { sys::MarkGUCPrefixReserved(prefix.as_ptr()) }
}

/// A setting for tests: the number of the first allocation to fail, counted from when it is set.
#[cfg(feature = "pg_test")]
pub fn define_failing_allocations(name: &'static CStr) {
    static FIRST: pgrx::GucSetting<i32> = pgrx::GucSetting::<i32>::new(0);
    unsafe extern "C-unwind" fn assign(number: i32, _: *mut c_void) {
        brisk_memory::faults::fail_from(number as usize);
    }
    // SAFETY: the hook cannot fail.
    unsafe {
        pgrx::GucRegistry::define_int_guc_with_hooks(
            name,
            c"Makes allocations fail.",
            c"This is for tests.",
            &FIRST,
            0,
            i32::MAX,
            pgrx::GucContext::Userset,
            pgrx::GucFlags::default(),
            None,
            Some(assign),
            None,
        );
    }
}

/// A column of `pg_stat_progress_create_index`.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Progress {
    Subphase = sys::PROGRESS_CREATEIDX_SUBPHASE,
    TuplesTotal = sys::PROGRESS_CREATEIDX_TUPLES_TOTAL,
    TuplesDone = sys::PROGRESS_CREATEIDX_TUPLES_DONE,
    BlocksTotal = sys::PROGRESS_SCAN_BLOCKS_TOTAL,
    BlocksDone = sys::PROGRESS_SCAN_BLOCKS_DONE,
}

impl Progress {
    pub fn set(self, value: u64) {
        // SAFETY: the slot number is one of the server's own.
        unsafe { sys::pgstat_progress_update_param(self as i32, value as i64) }
    }
}
