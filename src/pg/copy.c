/* What can be seen of a COPY FROM in progress. */
#include "shim.h"

#include "access/heapam.h"
#include "access/xact.h"
#include "commands/copy.h"
#include "commands/copyfrom_internal.h"
#include "storage/bufmgr.h"
#include "storage/lock.h"
#include "utils/builtins.h"
#include "utils/partcache.h"

/*
 * Whether our direct caller is the COPY that began with these error contexts. A nested query has a
 * context of its own, so one that runs another COPY lies between the two.
 */
bool
brisk_is_called_by_copy(const ErrorContextCallback *callers)
{
	const ErrorContextCallback *context = error_context_stack;

	return context != NULL && context->callback == CopyFromErrorCallback && context->previous == callers;
}

/* This and the next are for when that holds. */
BriskCopy
brisk_calling_copy(void)
{
	CopyFromState copy = error_context_stack->arg;

	return (BriskCopy)
	{
		.table = copy->rel,
		.columns = copy->attnumlist,
		.condition = copy->whereClause,
#if PG_VERSION_NUM >= 160000
		.has_default_marker = copy->opts.default_print != NULL,
#endif
		.is_frozen = copy->opts.freeze,
	};
}

void
brisk_save_copy_line(BriskCopyLine *line)
{
	CopyFromState copy = error_context_stack->arg;

	namestrcpy(&line->table, copy->cur_relname);
	line->number = copy->cur_lineno;
	line->has_text = copy->line_buf_valid && !copy->opts.binary;
	if (line->has_text)
		snprintf(line->text, sizeof(line->text), "%.*s", (int) sizeof(line->text) - 1, copy->line_buf.data);
}

/* An error context callback. COPY's own words it, so the wording and the language are stock's. */
void
brisk_report_copy_line(void *argument)
{
	BriskCopyLine *line = argument;
	CopyFromStateData copy = {0};

	copy.cur_relname = NameStr(line->table);
	copy.cur_lineno = line->number;
	copy.line_buf_valid = line->has_text;
	copy.line_buf.data = line->text;
	CopyFromErrorCallback(&copy);
}

/*
 * Moves *tid to the next row on its page, or else on the next, that this transaction has inserted
 * since the command, and returns a copy of that row. Returns NULL if there is none.
 */
HeapTuple
brisk_next_new_row(Relation table, ItemPointer tid, CommandId command)
{
	BlockNumber first = ItemPointerGetBlockNumber(tid);
	OffsetNumber offset = ItemPointerGetOffsetNumber(tid) + 1;
	HeapTuple	copy = NULL;

	for (BlockNumber block = first; copy == NULL && block <= first + 1; block++)
	{
		Buffer		buffer;
		Page		page;

		if (block > first && block >= RelationGetNumberOfBlocks(table))
			break;
		buffer = ReadBuffer(table, block);
		LockBuffer(buffer, BUFFER_LOCK_SHARE);
		page = BufferGetPage(buffer);
		for (; copy == NULL && offset <= PageGetMaxOffsetNumber(page); offset++)
		{
			ItemId		item = PageGetItemId(page, offset);
			HeapTupleData row = {.t_len = ItemIdGetLength(item)};

			if (!ItemIdIsNormal(item))
				continue;
			row.t_data = (HeapTupleHeader) PageGetItem(page, item);
			if (HeapTupleHeaderGetRawXmin(row.t_data) == GetCurrentTransactionIdIfAny() &&
				HeapTupleHeaderGetRawCommandId(row.t_data) >= command)
			{
				ItemPointerSet(tid, block, offset);
				copy = heap_copytuple(&row);
			}
		}
		UnlockReleaseBuffer(buffer);
		offset = FirstOffsetNumber;
	}
	return copy;
}

/* Whether we hold the lock that an insert takes. Unlike taking it, this cannot wait. */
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

/* The function that compares or hashes the first column of a partition key. */
FmgrInfo *
brisk_partition_function(Relation table)
{
	return RelationGetPartitionKey(table)->partsupfunc;
}
