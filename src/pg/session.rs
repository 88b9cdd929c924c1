//! The backend's own state: interrupts, settings, progress, the current user.

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use super::guard::guard;
use super::relation::Table;
use super::sys;

#[inline]
pub fn check_for_interrupts() {
    // SAFETY: a signal handler may set the flag, hence the volatile read.
    unsafe {
        if (&raw const sys::InterruptPending).read_volatile() != 0 {
            sys::ProcessInterrupts();
        }
    }
    check_for_shortage();
}

/// Raises an error if we are living on the allocator's reserve. Like a cancel, that waits while
/// interrupts are held off, as they are during a commit or an abort.
#[inline]
pub(super) fn check_for_shortage() {
    // SAFETY: the counts are only written by this thread.
    let may_raise = || unsafe { sys::InterruptHoldoffCount == 0 && sys::CritSectionCount == 0 };
    if brisk_memory::needs_check() && may_raise() && !std::thread::panicking() {
        brisk_memory::check();
    }
}

/// Checks for interrupts, and sleeps if this is a VACUUM that has used up its budget.
pub fn pause_point() {
    // SAFETY: this may be called wherever no page is locked.
    unsafe { sys::brisk_pause_point() }
    check_for_shortage();
}

/// Lets another process write out our log while we go on, so that we need not wait for it later.
pub fn nudge_wal_writer() {
    // SAFETY: this only sets shared state and a latch.
    unsafe { sys::brisk_nudge_wal_writer() }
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

/// The path by which this process loaded us. Our bare name may not be on `dynamic_library_path`.
pub(super) fn library_path() -> &'static CStr {
    // SAFETY: the call fills the struct, with a name that lasts while we are loaded.
    static PATH: LazyLock<&CStr> = LazyLock::new(|| unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        assert!(libc::dladdr(library_path as *const c_void, &mut found) != 0);
        CStr::from_ptr(found.dli_fname)
    });
    *PATH
}

/// The same for a background worker, which has room only for a short path before PostgreSQL 17.
pub fn library() -> &'static CStr {
    let room = sys::BackgroundWorker::default().bgw_library_name.len();
    Some(library_path()).filter(|path| path.count_bytes() < room).unwrap_or(c"pg_brisk")
}

pub fn work_mem() -> usize {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::work_mem as usize * 1024 }
}

pub fn maintenance_work_mem() -> usize {
    // SAFETY: settings are only written by this thread.
    unsafe { sys::maintenance_work_mem as usize * 1024 }
}

/// How many blocks this backend has read into its buffers.
#[inline]
pub fn blocks_read() -> i64 {
    // SAFETY: the counters are only written by this thread.
    unsafe { sys::pgBufferUsage.shared_blks_read + sys::pgBufferUsage.local_blks_read }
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

/// Runs `work` when this backend ends. A backend does not inherit the postmaster's exit callbacks,
/// so each asks for its own at the end of its first transaction.
pub fn at_exit(work: fn()) {
    thread_local!(static WORK: Cell<Option<fn()>> = const { Cell::new(None) });
    thread_local!(static IS_REGISTERED: Cell<bool> = const { Cell::new(false) });
    unsafe extern "C-unwind" fn exit(_: i32, _: sys::Datum) {
        // SAFETY: the server is the caller.
        unsafe { guard(|| WORK.get().map_or((), |work| work())) }
    }
    unsafe extern "C-unwind" fn register(event: sys::XactEvent::Type, _: *mut c_void) {
        if event == sys::XactEvent::XACT_EVENT_PRE_COMMIT && !IS_REGISTERED.replace(true) {
            // SAFETY: the server is the caller, and may still fail. The library is never unloaded.
            unsafe { guard(|| sys::on_proc_exit(Some(exit), sys::Datum::null())) }
        }
    }
    WORK.set(Some(work));
    // SAFETY: the library is never unloaded.
    unsafe { sys::RegisterXactCallback(Some(register), std::ptr::null_mut()) }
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

/// Runs `work` as maintenance commands run a table's index expressions: with its owner's
/// privileges and not the caller's, and with no lasting effect on the session.
pub fn as_owner_of<T>(table: &Table, work: impl FnOnce() -> T) -> T {
    let (mut user, mut context) = (sys::InvalidOid, 0);
    // SAFETY: the calls are paired, and an abort restores both the user and the settings.
    unsafe {
        sys::GetUserIdAndSecContext(&mut user, &mut context);
        let restricted = context | sys::SECURITY_RESTRICTED_OPERATION as i32;
        sys::SetUserIdAndSecContext(table.owner(), restricted);
        let level = sys::NewGUCNestLevel();
        sys::brisk_restrict_search_path();
        let result = work();
        sys::AtEOXact_GUC(false, level);
        sys::SetUserIdAndSecContext(user, context);
        result
    }
}
