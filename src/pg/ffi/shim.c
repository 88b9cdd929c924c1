/*
 * What Rust cannot reach: PG_TRY, ereport's %m, and things that are macros in some version. An inline
 * function needs no place here, since build.rs wraps those.
 */
#include "ffi/shim.h"

#include "storage/buf_internals.h"
#include "utils/pg_locale.h"

/*
 * The error at hand, in the current memory context. It may well be for want of memory, and a second
 * error must not jump over the Rust frames that wait for this one.
 */
static ErrorData *
copy_error(void)
{
	static ErrorData no_memory = {
		.elevel = ERROR,
		.output_to_server = true,
		.output_to_client = true,
		.sqlerrcode = ERRCODE_OUT_OF_MEMORY,
		.message = "out of memory",
	};
	ErrorData  *volatile copy = &no_memory;

	PG_TRY();
	{
		copy = CopyErrorData();
	}
	PG_CATCH();
	{
	}
	PG_END_TRY();
	return copy;
}

/* Returns a copy of the ERROR that the function raised, or NULL. */
ErrorData *
brisk_try(void (*function) (void *), void *argument)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData  *volatile error = NULL;

	PG_TRY();
	{
		function(argument);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = copy_error();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

void
brisk_file_write(File file, uint64 offset, const uint8 *bytes, size_t length)
{
	pgBufferUsage.temp_blks_written += length / BLCKSZ;
	/* After a short write, errno says that the disk is full, unless the system has given a reason. */
	if ((ssize_t) FileWrite(file, (char *) bytes, length, offset, WAIT_EVENT_BUFFILE_WRITE) != (ssize_t) length)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not write to temporary file \"%s\": %m", FilePathName(file)));
}

void
brisk_file_read(File file, uint64 offset, uint8 *bytes, size_t length)
{
	pgBufferUsage.temp_blks_read += length / BLCKSZ;
	errno = EIO;
	if ((ssize_t) FileRead(file, (char *) bytes, length, offset, WAIT_EVENT_BUFFILE_READ) != (ssize_t) length)
		ereport(ERROR, errcode_for_file_access(),
				errmsg("could not read temporary file \"%s\": %m", FilePathName(file)));
}

void
brisk_check_for_interrupts(void)
{
	CHECK_FOR_INTERRUPTS();
}

void
brisk_handle_termination(void (*handler) (int))
{
	pqsignal(SIGTERM, handler);
}

bool
brisk_is_locked(Oid relation, LOCKMODE mode)
{
	LOCKTAG		tag;

	SET_LOCKTAG_RELATION(tag, MyDatabaseId, relation);
#if PG_VERSION_NUM >= 170000
	return LockHeldByMe(&tag, mode, false);
#else
	return LockHeldByMe(&tag, mode);
#endif
}

/* Whether a command holds, or waits for, a lock that keeps new connections out of our database. */
bool
brisk_is_database_claimed(void)
{
	LOCKTAG		tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
	if (LockAcquire(&tag, RowExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, RowExclusiveLock, false);
	return false;
}

bool
brisk_is_in_shared_buffers(Oid tablespace, Oid database, Oid file, BlockNumber block)
{
	BufferTag	tag;
	uint32		hash;
	bool		is_there;

#if PG_VERSION_NUM >= 160000
	InitBufferTag(&tag, &(RelFileLocator) {tablespace, database, file}, MAIN_FORKNUM, block);
#else
	INIT_BUFFERTAG(tag, ((RelFileNode) {tablespace, database, file}), MAIN_FORKNUM, block);
#endif
	hash = BufTableHashCode(&tag);
	LWLockAcquire(BufMappingPartitionLock(hash), LW_SHARED);
	is_there = BufTableLookup(&tag, hash) >= 0;
	LWLockRelease(BufMappingPartitionLock(hash));
	return is_there;
}

/*
 * ReadBuffer, with no lookup if the block is still in the shared buffer where it was seen. That way of
 * pinning does not count as a use of the buffer, so it serves only one that has been used often.
 */
Buffer
brisk_read_buffer(Relation index, BlockNumber block, Buffer seen)
{
#if PG_VERSION_NUM >= 160000
#define FILE_OF(relation) ((relation)->rd_locator)
#else
#define FILE_OF(relation) ((relation)->rd_node)
#endif
	if (seen <= 0 || RelationUsesLocalBuffers(index) ||
		BUF_STATE_GET_USAGECOUNT(pg_atomic_read_u32(&GetBufferDescriptor(seen - 1)->state)) <= BM_MAX_USAGE_COUNT / 2 ||
		!ReadRecentBuffer(FILE_OF(index), MAIN_FORKNUM, block, seen))
		return ReadBuffer(index, block);
	pgstat_count_buffer_read(index);
	pgstat_count_buffer_hit(index);
#if PG_VERSION_NUM >= 180000
	pgstat_count_io_op(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_HIT, 1, 0);
#elif PG_VERSION_NUM >= 160000
	pgstat_count_io_op(IOOBJECT_RELATION, IOCONTEXT_NORMAL, IOOP_HIT);
#endif
	return seen;
}

LWLock *
brisk_shared_memory_lock(void)
{
	return AddinShmemInitLock;
}

void
brisk_reserve_shared(ParallelContext *context, Size bytes)
{
	shm_toc_estimate_chunk(&context->estimator, bytes);
	shm_toc_estimate_keys(&context->estimator, 1);
}

bool
brisk_needs_wal(Relation index)
{
	return RelationNeedsWAL(index);
}

int
brisk_hash_page_usage(Relation index)
{
	return HashGetTargetPageUsage(index);
}

Datum
brisk_attribute(IndexTuple tuple, int column, TupleDesc desc, bool *isnull)
{
	return index_getattr(tuple, column + 1, desc, isnull);
}

/* That of a frozen row is FrozenTransactionId. */
TransactionId
brisk_row_xmin(HeapTupleHeader row)
{
	return HeapTupleHeaderGetXmin(row);
}

/* The transaction that has updated or deleted a row, or has tried to. */
TransactionId
brisk_row_remover(HeapTupleHeader row)
{
	if ((row->t_infomask & HEAP_XMAX_INVALID) || HEAP_XMAX_IS_LOCKED_ONLY(row->t_infomask))
		return InvalidTransactionId;
	return HeapTupleHeaderGetUpdateXid(row);
}

/* Asks the processor for what it takes to pin a shared buffer, and to read its page's header. */
void
brisk_expect_buffer(Buffer buffer)
{
	__builtin_prefetch(GetBufferDescriptor(buffer - 1), 1);
	__builtin_prefetch(BufferGetPage(buffer));
}

bool
brisk_collation_is_bytewise(Oid collation)
{
#if PG_VERSION_NUM >= 180000
	return pg_newlocale_from_collation(collation)->collate_is_c;
#else
	return lc_collate_is_c(collation);
#endif
}

void
brisk_count_index_scan(IndexScanDesc scan)
{
	pgstat_count_index_scan(scan->indexRelation);
#if PG_VERSION_NUM >= 180000
	if (scan->instrument != NULL)
		scan->instrument->nsearches++;
#endif
}

/* A search that has found one entry, and its row. */
void
brisk_count_probe(Relation index)
{
	pgstat_count_index_scan(index);
	pgstat_count_index_tuples(index, 1);
	pgstat_count_heap_fetch(index);
}

int64
brisk_recent_reads(Relation relation)
{
	PgStat_TableStatus *status = relation->pgstat_info;

#if PG_VERSION_NUM >= 160000
	return status ? status->counts.blocks_fetched - status->counts.blocks_hit : 0;
#else
	return status ? status->t_counts.t_blocks_fetched - status->t_counts.t_blocks_hit : 0;
#endif
}

void
brisk_count_table_scan(Relation table)
{
	pgstat_count_heap_scan(table);
}

void
brisk_count_scanned_rows(Relation table, int count)
{
	/* A table's counter of rows in sequential scans is the one that an index has for its entries. */
	pgstat_count_index_tuples(table, count);
}

bool
brisk_walk_expression(Node *node, bool (*visit) (Node *, void *), void *context)
{
	return expression_tree_walker(node, visit, context);
}

bool
brisk_walk_plan(PlanState *state, bool (*visit) (PlanState *, void *), void *context)
{
	return planstate_tree_walker(state, visit, context);
}
