//! Parallel workers that share a build: its table scan, its temporary files and a few counters.

use std::ffi::{CStr, CString};
use std::sync::atomic::AtomicU64;
use std::{ptr, slice};

use super::link::Link;
use crate::pg::Oid;
use crate::pg::ffi::sys;
use crate::pg::relation::index::Index;
use crate::pg::relation::table::Table;
use crate::pg::storage::heap_scan::TableScan;
use crate::pg::storage::segment::Segment;
use crate::pg::storage::snapshot::Snapshot;
use crate::pg::storage::source::Source;
use crate::pg::storage::temp_file::TempFile;

/// What all workers' queues to the leader take together, and the least and the most that one does.
const QUEUES_BYTES: usize = 4 << 20;
const QUEUE_BYTES: (usize, usize) = (128 << 10, 1 << 20);
/// A queue from the leader carries only plans.
const PLAN_QUEUE_BYTES: usize = 16 << 10;

/// More than the server shares for its own sake, for each worker.
const SERVER_BYTES: usize = 256 << 10;

/// The entries in the shared segment's table of contents.
#[derive(Clone, Copy)]
enum Chunk {
    Task = 1,
    Job,
    Scan,
    Queues,
    Usage,
    Query,
}

struct Task {
    table: Oid,
    index: Oid,
    is_concurrent: bool,
    is_unique: bool,
    planned: usize,
    job_bytes: usize,
    files: sys::SharedFileSet,
    counters: [AtomicU64; 2],
}

/// What a worker did, for the leader's EXPLAIN and pg_stat_statements.
#[derive(Default)]
struct Usage {
    buffers: sys::BufferUsage,
    wal: sys::WalUsage,
}

/// How many workers the server's settings and the table's size call for.
pub fn planned_workers(source: &Source) -> usize {
    // SAFETY: both relations are open, and the struct lasts for the build.
    unsafe {
        #[cfg(any(feature = "pg15", feature = "pg16"))]
        let has_planned = (*(*source.index.0).rd_rel).relam == sys::BTREE_AM_OID;
        #[cfg(not(any(feature = "pg15", feature = "pg16")))]
        let has_planned = (*(*source.index.0).rd_indam).amcanbuildparallel;
        if has_planned {
            return (*source.info).ii_ParallelWorkers as usize;
        }
    }
    plan_workers(source.table, source.index)
}

/// How many they would call for, whatever the index's method.
pub fn plan_workers(table: &Table, index: &Index) -> usize {
    // SAFETY: both relations are open. The server rebuilds the indexes of a table that is truncated
    // at commit, where no worker can start.
    unsafe {
        if sys::IsInParallelMode() || table.blocks() == 0 {
            return 0;
        }
        sys::plan_create_index_workers(table.oid(), index.oid()) as usize
    }
}

fn queue_bytes(planned: usize) -> usize {
    (QUEUES_BYTES / planned.next_power_of_two()).clamp(QUEUE_BYTES.0, QUEUE_BYTES.1)
}

/// What the processes of one build share. The leader has the number 0, and its workers the next.
pub struct Team {
    contents: *mut sys::shm_toc,
    task: *mut Task,
    pub number: usize,
}

impl Team {
    /// # Safety
    /// `contents` was filled by [`Crew::launch`], and stays mapped while the result is in use.
    unsafe fn new(contents: *mut sys::shm_toc, number: usize) -> Self {
        // SAFETY: as the caller promises.
        Self { contents, task: unsafe { lookup(contents, Chunk::Task) }, number }
    }

    /// Among how many processes the memory is divided.
    pub fn planned_size(&self) -> usize {
        // SAFETY: the segment is mapped, and nobody writes this field.
        1 + unsafe { (*self.task).planned }
    }

    /// This process's share of the table.
    pub fn scan<'a>(&'a self, table: &'a Table) -> TableScan<'a> {
        // SAFETY: the segment is mapped, and its scan is one of this table.
        unsafe {
            assert!(table.oid() == (*self.task).table);
            let scan = sys::table_beginscan_parallel(table.0, lookup(self.contents, Chunk::Scan));
            TableScan::from_raw(table, scan, self.number == 0)
        }
    }

    /// They start at zero.
    pub fn counters(&self) -> &[AtomicU64; 2] {
        // SAFETY: the segment is mapped, and all processes use these as atomics.
        unsafe { &(*self.task).counters }
    }

    /// This process's file. It is removed when the last process leaves the build.
    pub fn create_file(&self) -> TempFile {
        // SAFETY: the set is in the mapped segment, and this process is attached to it.
        TempFile(unsafe { sys::FileSetCreate(self.files(), file_name(self.number).as_ptr()) })
    }

    /// The file that another process has created, to be read.
    pub fn open_file(&self, number: usize) -> TempFile {
        const READ_ONLY: i32 = 0;
        // SAFETY: as above.
        let file = unsafe { sys::FileSetOpen(self.files(), file_name(number).as_ptr(), READ_ONLY) };
        assert!(file > 0, "a temporary file of the build is missing");
        TempFile(file)
    }

    fn files(&self) -> *mut sys::FileSet {
        // SAFETY: the segment is mapped.
        unsafe { &raw mut (*self.task).files.fs }
    }

    /// A worker's queue to the leader, and the leader's to it.
    fn queues(&self, worker: usize) -> [*mut sys::shm_mq; 2] {
        let bytes = queue_bytes(self.planned_size() - 1);
        // SAFETY: the segment is mapped.
        let all = unsafe { lookup::<sys::shm_mq>(self.contents, Chunk::Queues) };
        [0, bytes].map(|at| all.wrapping_byte_add(worker * (bytes + PLAN_QUEUE_BYTES) + at))
    }
}

fn file_name(number: usize) -> CString {
    CString::new(number.to_string()).expect("digits")
}

/// The leader's side. After an error, the abort stops the workers.
pub struct Crew {
    context: *mut sys::ParallelContext,
    team: Team,
    links: Vec<Link>,
    _snapshot: Option<Snapshot>,
}

impl Crew {
    /// Starts up to `wanted` workers at the function that [`export_worker`] exported as `entry`.
    /// `None` if there is no worker or no shared memory to be had.
    pub fn launch(source: &Source, wanted: usize, entry: &CStr, job: &[u8]) -> Option<Self> {
        if wanted == 0 {
            return None;
        }
        let (table, index) = (source.table, source.index);
        let snapshot = source.is_concurrent().then(Snapshot::take);
        // SAFETY: this is the sequence that the server's parallel API asks for. Each chunk is
        // reserved, allocated and filled with one size.
        unsafe {
            let scanned = snapshot.as_ref().map_or(&raw mut sys::SnapshotAnyData, |taken| taken.0);
            let query = sys::debug_query_string.as_ref().map_or(c"", |text| CStr::from_ptr(text));
            let chunks = [
                (Chunk::Task, size_of::<Task>()),
                (Chunk::Job, job.len()),
                (Chunk::Scan, sys::table_parallelscan_estimate(table.0, scanned)),
                (Chunk::Queues, wanted * (queue_bytes(wanted) + PLAN_QUEUE_BYTES)),
                (Chunk::Usage, wanted * size_of::<Usage>()),
                (Chunk::Query, query.count_bytes() + 1),
            ];
            // The server would raise an error if the system refused, and may well need no workers.
            let bytes = chunks.iter().map(|chunk| chunk.1).sum::<usize>() + SERVER_BYTES * wanted;
            Segment::create(bytes).ok()?;
            sys::EnterParallelMode();
            let context = sys::CreateParallelContext(
                crate::pg::process::session::library_path().as_ptr(),
                entry.as_ptr(),
                wanted as i32,
            );
            chunks.iter().for_each(|&(_, bytes)| sys::brisk_reserve_shared(context, bytes));
            sys::InitializeParallelDSM(context);
            let segment = (*context).seg;
            if segment.is_null() {
                sys::DestroyParallelContext(context);
                sys::ExitParallelMode();
                return None;
            }

            let [task, copy, scan, _, _, text] = chunks.map(|(chunk, bytes)| {
                let address = sys::shm_toc_allocate((*context).toc, bytes);
                sys::shm_toc_insert((*context).toc, chunk as u64, address);
                address
            });
            task.cast::<Task>().write(Task {
                table: table.oid(),
                index: index.oid(),
                is_concurrent: source.is_concurrent(),
                is_unique: (*source.info).ii_Unique,
                planned: wanted,
                job_bytes: job.len(),
                files: std::mem::zeroed(),
                counters: Default::default(),
            });
            sys::SharedFileSetInit(&raw mut (*task.cast::<Task>()).files, segment);
            copy.copy_from(job.as_ptr().cast(), job.len());
            sys::table_parallelscan_initialize(table.0, scan.cast(), scanned);
            text.copy_from(query.as_ptr().cast(), query.count_bytes() + 1);
            let team = Team::new((*context).toc, 0);
            for [up, down] in (0..wanted).map(|worker| team.queues(worker)) {
                sys::shm_mq_set_receiver(
                    sys::shm_mq_create(up.cast(), queue_bytes(wanted)),
                    sys::MyProc,
                );
                sys::shm_mq_set_sender(
                    sys::shm_mq_create(down.cast(), PLAN_QUEUE_BYTES),
                    sys::MyProc,
                );
            }

            sys::LaunchParallelWorkers(context);
            let link = |worker| {
                let process = (*(*context).worker.add(worker)).bgwhandle;
                let [incoming, outgoing] =
                    team.queues(worker).map(|queue| sys::shm_mq_attach(queue, segment, process));
                Link { incoming, outgoing, context }
            };
            let links = (0..(*context).nworkers_launched as usize).map(link).collect();
            let crew = Self { context, team, links, _snapshot: snapshot };
            if crew.links.is_empty() {
                crew.finish();
                return None;
            }
            Some(crew)
        }
    }

    pub fn team(&self) -> &Team {
        &self.team
    }

    /// One for each worker that was started.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// Waits for the workers, which have nothing left to send.
    pub fn finish(self) {
        // SAFETY: the context is live until it is destroyed here. A worker that finishes without
        // an error has written its usage.
        unsafe {
            sys::WaitForParallelWorkersToFinish(self.context);
            for (worker, link) in self.links.iter().enumerate() {
                let usage = lookup::<Usage>((*self.context).toc, Chunk::Usage).add(worker);
                sys::InstrAccumParallelQuery(&raw mut (*usage).buffers, &raw mut (*usage).wal);
                sys::shm_mq_detach(link.incoming);
                sys::shm_mq_detach(link.outgoing);
            }
            sys::DestroyParallelContext(self.context);
            sys::ExitParallelMode();
        }
    }
}

/// A worker's side.
pub struct Worker<'a> {
    pub source: Source<'a>,
    pub team: Team,
    pub link: Link,
    /// What the leader gave to [`Crew::launch`].
    pub job: &'a [u8],
}

impl Worker<'_> {
    /// # Safety
    /// The arguments are those of a parallel worker that [`Crew::launch`] started.
    pub unsafe fn run(
        segment: *mut sys::dsm_segment,
        contents: *mut sys::shm_toc,
        work: fn(&Worker),
    ) {
        // SAFETY: the leader filled the segment, and holds stronger locks that we may share.
        unsafe {
            let number = sys::ParallelWorkerNumber as usize;
            let team = Team::new(contents, 1 + number);
            let (task, [up, down]) = (team.task, team.queues(number));
            sys::shm_mq_set_sender(up, sys::MyProc);
            sys::shm_mq_set_receiver(down, sys::MyProc);
            let [outgoing, incoming] =
                [up, down].map(|queue| sys::shm_mq_attach(queue, segment, ptr::null_mut()));
            let link = Link { incoming, outgoing, context: ptr::null_mut() };
            sys::SharedFileSetAttach(&raw mut (*task).files, segment);
            sys::debug_query_string = lookup(contents, Chunk::Query);
            sys::pgstat_report_activity(sys::BackendState::STATE_RUNNING, sys::debug_query_string);

            let (table_lock, index_lock) = match (*task).is_concurrent {
                true => (sys::ShareUpdateExclusiveLock as i32, sys::RowExclusiveLock as i32),
                false => (sys::ShareLock as i32, sys::AccessExclusiveLock as i32),
            };
            let table = Table::new(sys::table_open((*task).table, table_lock));
            let index = Index::new(sys::index_open((*task).index, index_lock));
            let source = Source::new(&table, &index, (*task).is_concurrent);
            (*source.info).ii_Unique = (*task).is_unique;
            let job = slice::from_raw_parts(lookup(contents, Chunk::Job), (*task).job_bytes);

            sys::InstrStartParallelQuery();
            work(&Worker { source, team, link, job });
            let usage = lookup::<Usage>(contents, Chunk::Usage).add(number);
            sys::InstrEndParallelQuery(&raw mut (*usage).buffers, &raw mut (*usage).wal);
            sys::index_close(index.0, index_lock);
            sys::table_close(table.0, table_lock);
        }
    }
}

/// # Safety
/// `contents` is mapped, and its chunk holds `T`s.
unsafe fn lookup<T>(contents: *mut sys::shm_toc, chunk: Chunk) -> *mut T {
    // SAFETY: as the caller promises.
    unsafe { sys::shm_toc_lookup(contents, chunk as u64, false).cast() }
}

/// Exports a function of a [`Worker`] as the entry point of parallel workers.
macro_rules! export_worker {
    ($symbol:ident => $work:expr) => {
        #[allow(unsafe_code, reason = "the server enters here")]
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $symbol(
            segment: *mut pgrx::pg_sys::dsm_segment,
            contents: *mut pgrx::pg_sys::shm_toc,
        ) {
            // SAFETY: only `Crew::launch` names this symbol to the server.
            unsafe {
                $crate::pg::ffi::guard::guard(|| {
                    $crate::pg::process::parallel::Worker::run(segment, contents, $work)
                })
            }
        }
    };
}
pub(crate) use export_worker;
