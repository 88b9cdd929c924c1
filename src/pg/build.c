/* What a build reaches only through macros and inline functions: rows, temporary files and new pages. */
#include "shim.h"

#include "access/xloginsert.h"
#include "pgstat.h"
#include "storage/smgr.h"
#include "utils/rel.h"

TableScanDesc
brisk_begin_table_scan(Relation table, Snapshot snapshot, bool may_join)
{
	return table_beginscan_strat(table, snapshot, 0, NULL, true, may_join);
}

double
brisk_scan_by_method(Relation table, Relation index, IndexInfo *info, bool progress,
					 IndexBuildCallback callback, void *state, TableScanDesc scan)
{
	return table_index_build_scan(table, index, info, true, progress, callback, state, scan);
}

void
brisk_count_scanned_rows(Relation table, int count)
{
	/* A table's counter of rows in sequential scans is the one that an index has for its entries. */
	pgstat_count_index_tuples(table, count);
}

/* One call for a page's rows, because each crossing from Rust costs a sigsetjmp. */
void
brisk_test_rows(ExprState *predicate, EState *estate, TupleTableSlot *slot,
				HeapTupleData *rows, int count, bool *passes)
{
	ExprContext *context = GetPerTupleExprContext(estate);

	context->ecxt_scantuple = slot;
	for (int i = 0; i < count; i++)
	{
		CHECK_FOR_INTERRUPTS();
		ExecStoreHeapTuple(&rows[i], slot, false);
		passes[i] = ExecQual(predicate, context);
		if (!context->ecxt_per_tuple_memory->isReset)
			ResetExprContext(context);
	}
}

void
brisk_compute_row(IndexInfo *info, EState *estate, TupleTableSlot *slot, HeapTupleData *row,
				  Datum *values, bool *isnull)
{
	ExecStoreHeapTuple(row, slot, false);
	brisk_form_index_values(info, slot, estate, values, isnull);
}

void
brisk_prepare_sort_support(Relation index, SortSupport support)
{
#if PG_VERSION_NUM >= 180000
	PrepareSortSupportFromIndexRel(index, false, support);
#else
	PrepareSortSupportFromIndexRel(index, BTLessStrategyNumber, support);
#endif
}

int
brisk_hash_page_usage(Relation index)
{
	return HashGetTargetPageUsage(index);
}

/* Other backends have merely to load its cache entry anew, which they may be told to at any time. */
void
brisk_announce_relation(Oid relation)
{
	SharedInvalidationMessage message = {.rc = {SHAREDINVALRELCACHE_ID, MyDatabaseId, relation}};

	SendSharedInvalidMessages(&message, 1);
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

bool
brisk_needs_wal(Relation index)
{
	return RelationNeedsWAL(index);
}

void
brisk_log_pages(Relation index, int count, BlockNumber *blocks, Page *pages)
{
#if PG_VERSION_NUM >= 160000
	log_newpages(&index->rd_locator, MAIN_FORKNUM, count, blocks, pages, true);
#else
	log_newpages(&index->rd_node, MAIN_FORKNUM, count, blocks, pages, true);
#endif
}

/* Makes this block the file's last. Those before it read as zeros until they are written. */
void
brisk_extend_to(Relation index, BlockNumber block, const uint8 *page)
{
	smgrextend(RelationGetSmgr(index), MAIN_FORKNUM, block, (char *) page, true);
}

/* Writes neighbouring blocks of one segment, and then asks the next checkpoint to sync that. */
void
brisk_write_pages(Relation index, BlockNumber first, int count, Page *pages)
{
	for (int i = 0; i < count; i++)
		PageSetChecksumInplace(pages[i], first + i);
#if PG_VERSION_NUM >= 170000
	smgrwritev(RelationGetSmgr(index), MAIN_FORKNUM, first, (const void **) pages, count, false);
#else
	for (int i = 0; i < count; i++)
		smgrwrite(RelationGetSmgr(index), MAIN_FORKNUM, first + i, pages[i], i + 1 < count);
#endif
}

void
brisk_sync_file(Relation index)
{
	smgrimmedsync(RelationGetSmgr(index), MAIN_FORKNUM);
}

void
brisk_forget_buffers(Relation index)
{
	ForkNumber	fork = MAIN_FORKNUM;
	BlockNumber first = 0;

#if PG_VERSION_NUM >= 160000
	DropRelationBuffers(RelationGetSmgr(index), &fork, 1, &first);
#else
	DropRelFileNodeBuffers(RelationGetSmgr(index), &fork, 1, &first);
#endif
}
