//! Parallel workers that share a build's table scan, and each send the leader a stream of messages.

use std::ffi::CStr;
use std::{ptr, slice};

use super::error::{Code, Error};
use super::heap::{RowCounts, Scanned, Snapshot, Source};
use super::relation::{Index, Table};
use super::{Oid, sys};

const QUEUE_BYTES: usize = 1 << 20;

/// The entries in the shared segment's table of contents.
#[derive(Clone, Copy)]
enum Chunk {
    Task = 1,
    Scan,
    Queues,
    Usage,
    Query,
}

#[derive(Clone, Copy)]
struct Task {
    table: Oid,
    index: Oid,
    is_concurrent: bool,
    participants: usize,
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
        if cfg!(any(feature = "pg15", feature = "pg16"))
            && (*(*source.index.0).rd_rel).relam != sys::BTREE_AM_OID
        {
            // These versions plan for B-trees only. They also rebuild the indexes of a table that
            // is truncated at commit, where no worker can start.
            if sys::IsInParallelMode() || source.table.blocks() == 0 {
                return 0;
            }
            return sys::plan_create_index_workers(source.table.oid(), source.index.oid()) as usize;
        }
        (*source.info).ii_ParallelWorkers as usize
    }
}

/// The leader's side. After an error, the abort stops the workers.
pub struct Crew {
    context: *mut sys::ParallelContext,
    queues: Vec<Inbox>,
    participants: usize,
    _snapshot: Option<Snapshot>,
}

impl Crew {
    /// Starts up to `wanted` workers at the function that [`export_worker`] exported as `entry`.
    pub fn launch(source: &Source, wanted: usize, entry: &CStr) -> Option<Self> {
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
                (Chunk::Scan, sys::table_parallelscan_estimate(table.0, scanned)),
                (Chunk::Queues, wanted * QUEUE_BYTES),
                (Chunk::Usage, wanted * size_of::<Usage>()),
                (Chunk::Query, query.count_bytes() + 1),
            ];
            sys::EnterParallelMode();
            let context =
                sys::CreateParallelContext(c"pg_brisk".as_ptr(), entry.as_ptr(), wanted as i32);
            chunks.iter().for_each(|&(_, bytes)| sys::brisk_reserve_shared(context, bytes));
            sys::InitializeParallelDSM(context);
            let mut crew =
                Self { context, queues: vec![], participants: wanted + 1, _snapshot: snapshot };
            if (*context).seg.is_null() {
                crew.finish();
                return None;
            }

            let [task, scan, queues, _, text] = chunks.map(|(chunk, bytes)| {
                let address = sys::shm_toc_allocate((*context).toc, bytes);
                sys::shm_toc_insert((*context).toc, chunk as u64, address);
                address
            });
            task.cast::<Task>().write(Task {
                table: table.oid(),
                index: index.oid(),
                is_concurrent: source.is_concurrent(),
                participants: crew.participants,
            });
            sys::table_parallelscan_initialize(table.0, scan.cast(), scanned);
            text.copy_from(query.as_ptr().cast(), query.count_bytes() + 1);
            let queues: Vec<_> = (0..wanted)
                .map(|worker| {
                    sys::shm_mq_create(queues.byte_add(worker * QUEUE_BYTES), QUEUE_BYTES)
                })
                .collect();
            queues.iter().for_each(|&queue| sys::shm_mq_set_receiver(queue, sys::MyProc));

            sys::LaunchParallelWorkers(context);
            for (worker, &queue) in
                queues[..(*context).nworkers_launched as usize].iter().enumerate()
            {
                let process = (*(*context).worker.add(worker)).bgwhandle;
                crew.queues.push(Inbox {
                    queue: sys::shm_mq_attach(queue, (*context).seg, process),
                    context,
                });
            }
            if crew.queues.is_empty() {
                crew.finish();
                return None;
            }
            Some(crew)
        }
    }

    /// Among how many processes the memory is divided.
    pub fn participants(&self) -> usize {
        self.participants
    }

    /// One for each worker that was started.
    pub fn inboxes(&self) -> &[Inbox] {
        &self.queues
    }

    /// Scans the leader's share of the table.
    pub fn scan(&self, source: &Source, visit: impl FnMut(Scanned)) -> RowCounts {
        // SAFETY: the segment is mapped, and `launch` filled it.
        unsafe { scan_share((*self.context).toc, source, true, visit) }
    }

    /// Waits for the workers, which have nothing left to send.
    pub fn finish(self) {
        // SAFETY: the context is live until it is destroyed here. A worker that finishes without
        // an error has written its usage.
        unsafe {
            sys::WaitForParallelWorkersToFinish(self.context);
            for (worker, inbox) in self.queues.iter().enumerate() {
                let usage = lookup::<Usage>((*self.context).toc, Chunk::Usage).add(worker);
                sys::InstrAccumParallelQuery(&raw mut (*usage).buffers, &raw mut (*usage).wal);
                sys::shm_mq_detach(inbox.queue);
            }
            sys::DestroyParallelContext(self.context);
            sys::ExitParallelMode();
        }
    }
}

/// One worker's messages.
pub struct Inbox {
    queue: *mut sys::shm_mq_handle,
    context: *mut sys::ParallelContext,
}

impl Inbox {
    /// Waits for the next message, and appends it to `into`.
    pub fn receive(&self, into: &mut Vec<u8>) {
        let (mut length, mut data) = (0, ptr::null_mut());
        // SAFETY: the queue is attached, and a message stays valid until the next is received.
        unsafe {
            if sys::shm_mq_receive(self.queue, &mut length, &mut data, false)
                == sys::shm_mq_result::SHM_MQ_SUCCESS
            {
                if length > 0 {
                    into.extend_from_slice(slice::from_raw_parts(data.cast(), length));
                }
                return;
            }
            // The worker's own error says more than ours. Others may be waiting for us to read.
            sys::WaitForParallelWorkersToAttach(self.context);
            sys::brisk_process_worker_messages();
        }
        Error::new(
            Code::ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE,
            "a parallel worker left the build unfinished",
        )
        .hint("The server log may say why.")
        .raise()
    }
}

/// A worker's side.
pub struct Worker<'a> {
    pub source: Source<'a>,
    pub participants: usize,
    contents: *mut sys::shm_toc,
    queue: *mut sys::shm_mq_handle,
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
            let queue =
                lookup::<sys::shm_mq>(contents, Chunk::Queues).byte_add(number * QUEUE_BYTES);
            sys::shm_mq_set_sender(queue, sys::MyProc);
            let queue = sys::shm_mq_attach(queue, segment, ptr::null_mut());
            sys::debug_query_string = lookup(contents, Chunk::Query);
            sys::pgstat_report_activity(sys::BackendState::STATE_RUNNING, sys::debug_query_string);

            let task = *lookup::<Task>(contents, Chunk::Task);
            let (table_lock, index_lock) = match task.is_concurrent {
                true => (sys::ShareUpdateExclusiveLock as i32, sys::RowExclusiveLock as i32),
                false => (sys::ShareLock as i32, sys::AccessExclusiveLock as i32),
            };
            let table = Table::new(sys::table_open(task.table, table_lock));
            let index = Index::new(sys::index_open(task.index, index_lock));
            let source = Source::new(&table, &index, task.is_concurrent);

            sys::InstrStartParallelQuery();
            work(&Worker { source, participants: task.participants, contents, queue });
            let usage = lookup::<Usage>(contents, Chunk::Usage).add(number);
            sys::InstrEndParallelQuery(&raw mut (*usage).buffers, &raw mut (*usage).wal);
            sys::index_close(index.0, index_lock);
            sys::table_close(table.0, table_lock);
        }
    }

    pub fn scan(&self, visit: impl FnMut(Scanned)) -> RowCounts {
        // SAFETY: the segment is mapped, and the leader filled it.
        unsafe { scan_share(self.contents, &self.source, false, visit) }
    }

    pub fn send(&self, message: &[u8]) {
        // SAFETY: the queue is attached, and the message has the length given.
        let result = unsafe {
            sys::shm_mq_send(self.queue, message.len(), message.as_ptr().cast(), false, true)
        };
        if result != sys::shm_mq_result::SHM_MQ_SUCCESS {
            Error::new(Code::ERRCODE_ADMIN_SHUTDOWN, "the leader of the build has stopped").raise();
        }
    }
}

/// # Safety
/// `contents` is mapped, and its chunk holds `T`s.
unsafe fn lookup<T>(contents: *mut sys::shm_toc, chunk: Chunk) -> *mut T {
    // SAFETY: as the caller promises.
    unsafe { sys::shm_toc_lookup(contents, chunk as u64, false).cast() }
}

/// # Safety
/// `contents` is mapped, and was filled for `source`.
unsafe fn scan_share(
    contents: *mut sys::shm_toc,
    source: &Source,
    is_leader: bool,
    visit: impl FnMut(Scanned),
) -> RowCounts {
    // SAFETY: as the caller promises.
    unsafe {
        let scan = sys::table_beginscan_parallel(source.table.0, lookup(contents, Chunk::Scan));
        source.drive(scan, is_leader, visit)
    }
}

/// Exports a function of a [`Worker`] as the entry point of parallel workers.
macro_rules! export_worker {
    ($symbol:ident => $work:expr) => {
        #[unsafe(no_mangle)]
        pub unsafe extern "C-unwind" fn $symbol(
            segment: *mut pgrx::pg_sys::dsm_segment,
            contents: *mut pgrx::pg_sys::shm_toc,
        ) {
            // SAFETY: only `Crew::launch` names this symbol to the server.
            unsafe {
                $crate::pg::guard::guard(|| {
                    $crate::pg::parallel::Worker::run(segment, contents, $work)
                })
            }
        }
    };
}
pub(crate) use export_worker;
