/*
 * Starts reads of index blocks. On a fast disk, asking the kernel for a block takes a third of an
 * insert's time, so a backend that asks for many has a background worker do that.
 *
 * The worker has no database, takes no lock and touches no buffer. Requests are only hints: one that
 * is lost, or is for a file that has since gone, changes nothing.
 */
#include "shim.h"

#include "miscadmin.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "storage/buf_internals.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "storage/latch.h"
#include "storage/smgr.h"
#include "storage/proc.h"
#include "utils/wait_event.h"

#if PG_VERSION_NUM >= 160000
#define MAKE_TAG(tag, index, block) InitBufferTag(&(tag), &(index)->rd_locator, MAIN_FORKNUM, block)
#define FILE_OF(tag) BufTagGetRelFileLocator(&(tag))
#define HAS_KERNEL_CACHE ((io_direct_flags & IO_DIRECT_DATA) == 0)
#else
#define MAKE_TAG(tag, index, block) INIT_BUFFERTAG(tag, (index)->rd_node, MAIN_FORKNUM, block)
#define FILE_OF(tag) ((tag).rnode)
#define HAS_KERNEL_CACHE true
#endif

#if PG_VERSION_NUM >= 170000
#define START_READ(tag) smgrprefetch(smgropen(FILE_OF(tag), INVALID_PROC_NUMBER), MAIN_FORKNUM, (tag).blockNum, 1)
#else
#define START_READ(tag) smgrprefetch(smgropen(FILE_OF(tag), InvalidBackendId), MAIN_FORKNUM, (tag).blockNum)
#endif

#define RING 256
/* A backend asks for a worker after this many reads of its own, and then at this interval. */
#define FIRST_REQUEST 100
#define REQUEST_INTERVAL 1024
/* Waking the worker takes a system call too. */
#define READS_PER_WAKE 16
#define IDLE_MS 100

typedef struct Queue
{
	/* The worker's number among all processes, plus one. Zero while there is none. */
	pg_atomic_uint32 worker;
	pg_atomic_uint32 sent;
	pg_atomic_uint32 taken;
	BufferTag	ring[RING];
} Queue;

/* It lasts as long as the backend. */
static dsm_segment *segment;

static void
ask_for_worker(const char *library)
{
	BackgroundWorker worker = {
		.bgw_name = "pg_brisk prefetcher",
		.bgw_type = "pg_brisk prefetcher",
		.bgw_flags = BGWORKER_SHMEM_ACCESS,
		.bgw_start_time = BgWorkerStart_RecoveryFinished,
		.bgw_restart_time = BGW_NEVER_RESTART,
		.bgw_function_name = "brisk_prefetch_worker",
	};

	if (segment == NULL)
	{
		Queue	   *queue;

		segment = brisk_try_segment(sizeof(Queue), NULL);
		if (segment == NULL)
			return;
		dsm_pin_mapping(segment);
		queue = dsm_segment_address(segment);
		pg_atomic_init_u32(&queue->worker, 0);
		pg_atomic_init_u32(&queue->sent, 0);
		pg_atomic_init_u32(&queue->taken, 0);
	}
	strlcpy(worker.bgw_library_name, library, sizeof(worker.bgw_library_name));
	worker.bgw_main_arg = UInt32GetDatum(dsm_segment_handle(segment));
	(void) RegisterDynamicBackgroundWorker(&worker, NULL);
}

static bool
is_in_shared_buffers(BufferTag *tag)
{
	uint32		hash = BufTableHashCode(tag);
	bool		is_there;

	LWLockAcquire(BufMappingPartitionLock(hash), LW_SHARED);
	is_there = BufTableLookup(tag, hash) >= 0;
	LWLockRelease(BufMappingPartitionLock(hash));
	return is_there;
}

/*
 * The worker starts its reads in groups, so only a caller that looks further ahead than a few of those
 * names the library in which the worker can find us.
 */
BriskRead
brisk_start_read(Relation index, BlockNumber block, const char *library)
{
	static uint32 own_reads;
	Queue	   *queue = segment != NULL ? dsm_segment_address(segment) : NULL;
	uint32		worker = queue != NULL ? pg_atomic_read_u32(&queue->worker) : 0;
	uint32		sent = queue != NULL ? pg_atomic_read_u32(&queue->sent) : 0;
	bool		may_delegate = library != NULL && HAS_KERNEL_CACHE && !RelationUsesLocalBuffers(index);

	if (may_delegate && worker != 0 && sent - pg_atomic_read_u32(&queue->taken) < RING)
	{
		MAKE_TAG(queue->ring[sent % RING], index, block);
		if (is_in_shared_buffers(&queue->ring[sent % RING]))
			return BRISK_READ_NONE;
		pg_write_barrier();
		pg_atomic_write_u32(&queue->sent, ++sent);
		if (sent % READS_PER_WAKE == 0)
			SetLatch(&GetPGProcByNumber(worker - 1)->procLatch);
		own_reads = 0;
		return BRISK_READ_DELEGATED;
	}
	if (!PrefetchBuffer(index, MAIN_FORKNUM, block).initiated_io)
		return BRISK_READ_NONE;
	if (may_delegate && worker == 0 && ++own_reads % REQUEST_INTERVAL == FIRST_REQUEST)
		ask_for_worker(library);
	return BRISK_READ_OWN;
}

static void
resign(dsm_segment *attached, Datum queue)
{
	pg_atomic_write_u32(&((Queue *) DatumGetPointer(queue))->worker, 0);
}

static void
serve(Queue *queue)
{
	uint32		taken = pg_atomic_read_u32(&queue->sent);

	/* The short wait sees to a statement's last few requests, for which nobody wakes us. */
	for (int idle = 0; idle < IDLE_MS; idle++)
	{
		pg_atomic_write_u32(&queue->taken, taken);
		(void) WaitLatch(MyLatch, WL_LATCH_SET | WL_TIMEOUT | WL_EXIT_ON_PM_DEATH, 1, PG_WAIT_EXTENSION);
		ResetLatch(MyLatch);
		for (; taken != pg_atomic_read_u32(&queue->sent) && !ShutdownRequestPending; idle = 0)
		{
			BufferTag	tag;

			pg_read_barrier();
			tag = queue->ring[taken++ % RING];
			START_READ(tag);
			pg_atomic_exchange_u32(&queue->taken, taken);
		}
		if (ShutdownRequestPending)
			return;
	}
}

void
brisk_serve_reads(Datum handle)
{
	dsm_segment *attached;
	Queue	   *queue;
	uint32		nobody = 0;

	pqsignal(SIGTERM, SignalHandlerForShutdownRequest);
	BackgroundWorkerUnblockSignals();
	attached = dsm_attach(DatumGetUInt32(handle));
	if (attached == NULL)
		return;
	queue = dsm_segment_address(attached);
	if (!pg_atomic_compare_exchange_u32(&queue->worker, &nobody, MyProc - ProcGlobal->allProcs + 1))
		return;
	on_dsm_detach(attached, resign, PointerGetDatum(queue));

	/* A file that has been dropped is no news for the log. */
	PG_TRY();
	{
		serve(queue);
	}
	PG_CATCH();
	{
		FlushErrorState();
	}
	PG_END_TRY();
}
