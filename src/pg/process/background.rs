//! Background workers that are started on demand, do one job and exit. They need no preloading.

use std::cell::Cell;
use std::ffi::{CStr, c_char};

use super::session;
use super::user::as_owner_of;
use crate::pg::Oid;
use crate::pg::ffi::guard::attempt;
use crate::pg::ffi::syscache::with_row_of;
use crate::pg::ffi::{bare, sys};
use crate::pg::relation::handle::{Held, Lock};
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::segment::{Segment, Words};

/// A worker changes the index alone. The lock on the table only keeps that from being dropped.
const TABLE_LOCK: sys::LOCKMODE = Lock::Select as sys::LOCKMODE;
const INDEX_LOCK: sys::LOCKMODE = Lock::Insert as sys::LOCKMODE;

thread_local! {
    /// In a worker that is at a job on a table, the relations that it has locked.
    static OPENED: Cell<Option<[(Oid, sys::LOCKMODE); 2]>> = const { Cell::new(None) };
}

/// A kind of worker, as [`export_job`] declares it. `J` is what it is given.
pub struct Job<J> {
    entry: &'static CStr,
    title: &'static CStr,
    given: std::marker::PhantomData<fn(J)>,
}

#[derive(Clone, Copy)]
pub struct OnTable {
    database: Oid,
    database_owner: Oid,
    table: Oid,
}

#[derive(Clone, Copy)]
pub struct OnIndex {
    job: OnTable,
    index: Oid,
}

#[derive(Clone, Copy)]
pub struct OnWords(sys::dsm_handle);

impl<J: Copy> Job<J> {
    /// # Safety
    /// The library exports a function under `entry` that expects a `J`.
    pub const unsafe fn new(entry: &'static [u8], title: &'static CStr) -> Self {
        let Ok(entry) = CStr::from_bytes_with_nul(entry) else { panic!("a symbol is a C string") };
        Self { entry, title, given: std::marker::PhantomData }
    }

    /// Asks for a worker, and does not wait. Returns false if no slot is free.
    fn launch(&self, flags: u32, given: J) -> bool {
        const { assert!(size_of::<J>() <= sys::BGW_EXTRALEN as usize) };
        let mut worker = sys::BackgroundWorker {
            bgw_flags: (sys::BGWORKER_SHMEM_ACCESS | flags) as i32,
            bgw_start_time: sys::BgWorkerStartTime::BgWorkerStart_ConsistentState,
            bgw_restart_time: sys::BGW_NEVER_RESTART,
            ..Default::default()
        };
        fill(&mut worker.bgw_name, self.title);
        fill(&mut worker.bgw_type, self.title);
        fill(&mut worker.bgw_library_name, session::library());
        fill(&mut worker.bgw_function_name, self.entry);
        // SAFETY: what is given fits the extra bytes, and the server copies the struct.
        unsafe {
            worker.bgw_extra.as_mut_ptr().cast::<J>().write_unaligned(given);
            sys::RegisterDynamicBackgroundWorker(&mut worker, std::ptr::null_mut())
        }
    }

    /// The first step of a worker. Before 18, the server's own handler would exit at once on SIGTERM,
    /// whatever we were doing.
    ///
    /// # Safety
    /// This process is one that [`Self::launch`] asked for.
    unsafe fn accept(on_termination: unsafe extern "C-unwind" fn(i32)) -> J {
        // SAFETY: as the caller promises.
        unsafe {
            sys::brisk_handle_termination(Some(on_termination));
            sys::BackgroundWorkerUnblockSignals();
            (*sys::MyBgworkerEntry).bgw_extra.as_ptr().cast::<J>().read_unaligned()
        }
    }
}

fn fill(field: &mut [c_char], text: &CStr) {
    assert!(text.count_bytes() < field.len());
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

fn database_owner() -> Oid {
    let owner = |own: &sys::FormData_pg_database| own.datdba;
    // SAFETY: that is the cache of databases, by their OIDs.
    unsafe { with_row_of(sys::SysCacheIdentifier::DATABASEOID, session::database(), owner) }
        .expect("our database exists")
}

impl OnTable {
    fn new(table: &Table) -> Self {
        Self { database: session::database(), database_owner: database_owner(), table: table.oid() }
    }

    /// # Safety
    /// This process is a worker that has accepted its job, and is in no database yet.
    unsafe fn connect(self) -> Connection {
        // SAFETY: as the caller promises. `DROP DATABASE WITH (FORCE)` needs the right to end us from the moment
        // that we are in it. This field names the role that may signal us. It gives us no rights, and takes none.
        unsafe {
            (*sys::MyProc).roleId = self.database_owner;
            let flags = sys::BGWORKER_BYPASS_ALLOWCONN;
            sys::BackgroundWorkerInitializeConnectionByOid(self.database, sys::InvalidOid, flags);
        }
        Connection(())
    }
}

/// A worker's connection to its database, between two transactions.
pub struct Connection(());

impl Connection {
    /// Lends out a table in a transaction of its own, as its owner. It waits for no lock, and returns `None` if the
    /// table or the index is gone or locked.
    fn transact<T>(
        &mut self,
        table: Oid,
        index: Option<Oid>,
        work: impl FnOnce(&Table) -> T,
    ) -> Option<T> {
        let locks = [(table, TABLE_LOCK), index.map_or((table, TABLE_LOCK), |it| (it, INDEX_LOCK))];
        // SAFETY: this is the sequence that the server asks of a worker. Each relation is locked, the
        // table first as everywhere, before it is checked and opened.
        unsafe {
            sys::StartTransactionCommand();
            (*sys::MyProc).roleId = database_owner();
            // Its writes add no row, so they can conflict with nothing.
            sys::XactIsoLevel = sys::XACT_READ_COMMITTED as i32;
            let is_there = locks
                .iter()
                .all(|&(relation, mode)| sys::ConditionalLockRelationOid(relation, mode))
                && !sys::get_rel_name(table).is_null()
                && index.is_none_or(|index| sys::IndexGetRelation(index, true) == table);
            let result = is_there.then(|| {
                sys::PushActiveSnapshot(sys::GetTransactionSnapshot());
                let table = Table::open_locked(table);
                OPENED.set(Some(locks));
                let result = as_owner_of(&table, || work(&table));
                OPENED.set(None);
                sys::PopActiveSnapshot();
                result
            });
            sys::CommitTransactionCommand();
            result
        }
    }

    pub fn with_table<T>(&mut self, table: Oid, work: impl FnOnce(&Table) -> T) -> Option<T> {
        self.transact(table, None, work)
    }

    /// Leaves the processor to all other processes that want it. To wait long for the lock on a catalog is an error
    /// from now on, which comes before anyone else would find a deadlock.
    pub fn give_way(&self) {
        let (context, source) = (sys::GucContext::PGC_SUSET, sys::GucSource::PGC_S_OVERRIDE);
        // SAFETY: both strings are constants.
        unsafe {
            libc::nice(10);
            sys::SetConfigOption(c"lock_timeout".as_ptr(), c"20ms".as_ptr(), context, source);
        }
    }
}

impl Job<OnTable> {
    pub fn start(&self, table: &Table) -> bool {
        self.launch(sys::BGWORKER_BACKEND_DATABASE_CONNECTION, OnTable::new(table))
    }

    /// # Safety
    /// This process is a worker that [`Self::start`] asked for.
    pub unsafe fn run(work: fn(&mut Connection, Oid)) {
        // SAFETY: as the caller promises.
        unsafe {
            let job = Self::accept(bare::die);
            work(&mut job.connect(), job.table);
        }
    }
}

impl Job<OnIndex> {
    pub fn start(&self, table: &Table, index: &Index) -> bool {
        let job = OnIndex { job: OnTable::new(table), index: index.oid() };
        self.launch(sys::BGWORKER_BACKEND_DATABASE_CONNECTION, job)
    }

    /// Runs `work` as the table's owner, in a new transaction for as long as it returns true. If the
    /// index is gone or locked, it does nothing: whoever asked will ask again.
    ///
    /// # Safety
    /// This process is a worker that [`Self::start`] asked for.
    pub unsafe fn run(work: fn(&Index) -> bool) {
        // SAFETY: as the caller promises. The index is locked and checked before it is opened.
        unsafe {
            let OnIndex { job, index } = Self::accept(bare::die);
            let mut connection = job.connect();
            let step = |_: &Table| work(&Held::open_locked(index, Index::new));
            while connection.transact(job.table, Some(index), step) == Some(true) {}
        }
    }
}

/// Whether this process is a worker that is at a job on a table.
#[inline]
pub fn has_table_job() -> bool {
    OPENED.get().is_some()
}

/// In such a worker, exits if a command waits for one of its locks, or wants to drop, rename,
/// move or copy its database. Elsewhere, and while a page is locked, it does nothing.
pub fn leave_if_awaited() {
    let Some(locks) = OPENED.get() else { return };
    // SAFETY: a job runs in a transaction, which the exit aborts. It may exit wherever a signal could
    // have made it.
    unsafe {
        if sys::InterruptHoldoffCount == 0
            && (sys::brisk_is_database_claimed()
                || locks.iter().any(|&(relation, mode)| is_awaited(relation, mode)))
        {
            sys::proc_exit(0);
        }
    }
}

/// Whether a process waits to lock the relation in a mode that conflicts with ours. The server's own test
/// cannot take a lock that was granted by its fast path, as ours are.
fn is_awaited(relation: Oid, ours: sys::LOCKMODE) -> bool {
    // SAFETY: the array has this many structs. Without the lock table's locks, a pointer may be out of date,
    // and the answer with it. But it still leads into that table, which is never unmapped.
    unsafe {
        let all = &*sys::ProcGlobal;
        (0..all.allProcCount as usize).map(|at| all.allProcs.add(at)).any(|process| {
            let lock = (&raw const (*process).waitLock).read_volatile();
            !lock.is_null() && {
                let tag = (&raw const (*lock).tag).read_volatile();
                u32::from(tag.locktag_type) == sys::LockTagType::LOCKTAG_RELATION
                    && [tag.locktag_field1, tag.locktag_field2]
                        == [session::database(), relation].map(Oid::to_u32)
                    && sys::DoLockModesConflict(
                        (&raw const (*process).waitLockMode).read_volatile(),
                        ours,
                    )
            }
        })
    }
}

impl Job<OnWords> {
    /// Such a worker has no database.
    pub fn start(&self, words: &Words) -> bool {
        self.launch(0, OnWords(words.segment.handle()))
    }

    /// An error ends the worker, and is no news for the log.
    ///
    /// # Safety
    /// This process is a worker that [`Self::start`] asked for.
    pub unsafe fn run(work: fn(&Words)) {
        // SAFETY: as the caller promises. The segment is one of words, and the exit that follows any
        // error cleans up after it.
        unsafe {
            let OnWords(handle) = Self::accept(bare::SignalHandlerForShutdownRequest);
            if let Some(words) = Segment::attach(handle).map(Words::of) {
                let _ = attempt(|| work(&words));
            }
        }
    }
}

/// Whether a worker that has a job on words has been told to end.
pub fn is_stopping() -> bool {
    // SAFETY: a signal handler may set the flag, hence the volatile read.
    unsafe { (&raw const sys::ShutdownRequestPending).read_volatile() != 0 }
}

/// Sleeps until another process wakes this one, or for so long.
pub fn sleep(milliseconds: u16) {
    let events = sys::WL_LATCH_SET | sys::WL_TIMEOUT | sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the latch is this process's own.
    unsafe {
        sys::WaitLatch(sys::MyLatch, events as i32, milliseconds.into(), sys::PG_WAIT_EXTENSION);
        sys::ResetLatch(sys::MyLatch);
    }
}

/// This process's number among all of the server's.
pub fn own_number() -> u32 {
    // SAFETY: our struct is one of that array.
    unsafe { sys::MyProc.offset_from((*sys::ProcGlobal).allProcs) as u32 }
}

/// Any process may be woken at any time.
pub fn wake(number: u32) {
    // SAFETY: the number is checked against the array.
    unsafe {
        assert!(number < (*sys::ProcGlobal).allProcCount);
        sys::SetLatch(&raw mut (*(*sys::ProcGlobal).allProcs.add(number as usize)).procLatch);
    }
}

/// Declares a [`Job`], and exports its function as the entry point of its workers.
macro_rules! export_job {
    (const $name:ident: Job<$given:ty> = $symbol:ident($title:literal, $work:expr);) => {
        #[allow(unsafe_code, reason = "the server enters here")]
        const $name: $crate::pg::process::background::Job<$given> = {
            use $crate::pg::process::background::Job;
            #[unsafe(no_mangle)]
            pub unsafe extern "C-unwind" fn $symbol(_: pgrx::pg_sys::Datum) {
                // SAFETY: only the job below names this symbol to the server.
                unsafe { $crate::pg::ffi::guard::guard(|| Job::<$given>::run($work)) }
            }
            // SAFETY: that is the function above.
            unsafe { Job::new(concat!(stringify!($symbol), "\0").as_bytes(), $title) }
        };
    };
}
pub(crate) use export_job;
