/* Reads a heap block by block: its rows, its LSNs and its visibility map. */
#include "shim.h"

#include "access/heapam.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "common/hashfn.h"
#include "pgstat.h"
#include "storage/bufmgr.h"
#include "utils/datum.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"

void
brisk_blocks_open(BriskBlocks *reader, Relation table, Snapshot snapshot)
{
	FullTransactionId next = ReadNextFullTransactionId();

	*reader = (BriskBlocks) {.table = table, .snapshot = snapshot};
	reader->horizon = U64FromFullTransactionId(next) - (XidFromFullTransactionId(next) - snapshot->xmin);
	/* As in a sequential scan, a large table must not push all else out of shared buffers. */
	if (RelationGetNumberOfBlocks(table) > (BlockNumber) NBuffers / 4)
		reader->strategy = GetAccessStrategy(BAS_BULKREAD);
}

void
brisk_blocks_begin_scan(BriskBlocks *reader)
{
	PredicateLockRelation(reader->table, reader->snapshot);
	pgstat_count_heap_scan(reader->table);
}

/* Whether the reader sees all rows of an all-visible block, and need not look at them for its own sake. */
bool
brisk_blocks_trusts_map(const BriskBlocks *reader)
{
#if PG_VERSION_NUM < 170000
	if (OldSnapshotThresholdActive())
		return false;
#endif
	return reader->snapshot->snapshot_type == SNAPSHOT_MVCC && !IsolationIsSerializable();
}

void
brisk_blocks_unpin(Buffer *buffer)
{
	if (BufferIsValid(*buffer))
		ReleaseBuffer(*buffer);
	*buffer = InvalidBuffer;
}

static Page
pin(BriskBlocks *reader, BlockNumber block)
{
	brisk_blocks_unpin(&reader->buffer);
	reader->buffer = ReadBufferExtended(reader->table, MAIN_FORKNUM, block, RBM_NORMAL, reader->strategy);
	return BufferGetPage(reader->buffer);
}

void
brisk_blocks_close(BriskBlocks *reader)
{
	brisk_blocks_unpin(&reader->buffer);
	brisk_blocks_unpin(&reader->map);
	if (reader->strategy != NULL)
		FreeAccessStrategy(reader->strategy);
}

bool
brisk_is_column_altered(Oid table, AttrNumber column)
{
	HeapTuple	row = SearchSysCache2(ATTNUM, ObjectIdGetDatum(table), Int16GetDatum(column));
	bool		is_altered;

	if (row == NULL)
		elog(ERROR, "relation %u has no column %d", table, column);
	is_altered = TransactionIdIsCurrentTransactionId(HeapTupleHeaderGetXmin(row->t_data));
	ReleaseSysCache(row);
	return is_altered;
}

/*
 * The all-visible bits of the 32 blocks from a multiple of that, and the LSN of the map's page at the
 * same moment. A page of the map has whole 64-bit words, so it has all of these.
 */
uint32
brisk_blocks_map(BriskBlocks *reader, BlockNumber first, XLogRecPtr *lsn)
{
	uint32		bits = 0;

	StaticAssertStmt(32 * BITS_PER_HEAPBLOCK == 64, "32 blocks take one word of the map");
	*lsn = InvalidXLogRecPtr;
	(void) visibilitymap_get_status(reader->table, first, &reader->map);
	if (!BufferIsValid(reader->map))
		return 0;
	LockBuffer(reader->map, BUFFER_LOCK_SHARE);
	*lsn = PageGetLSN(BufferGetPage(reader->map));
	for (int i = 0; i < 32; i++)
		bits |= (uint32) VM_ALL_VISIBLE(reader->table, first + i, &reader->map) << i;
	LockBuffer(reader->map, BUFFER_LOCK_UNLOCK);
	return bits;
}

/*
 * Returns those of the blocks that have these LSNs. It takes no content lock: the caller has seen each
 * all-visible, so a change that is under way is one that its snapshot cannot see.
 */
uint32
brisk_blocks_unchanged(BriskBlocks *reader, BlockNumber first, uint32 blocks, const XLogRecPtr *lsns)
{
	for (int i = 0; i < 32; i++)
	{
		Page		page = (blocks >> i & 1) && lsns[i] != InvalidXLogRecPtr ? pin(reader, first + i) : NULL;

		if (page == NULL || PageGetLSN(page) != lsns[i])
			blocks &= ~((uint32) 1 << i);
	}
	return blocks;
}

/* A row, and where the columns that have been read of it end. Its data starts at full alignment. */
typedef struct Cursor
{
	HeapTupleHeader header;
	uintptr_t	offset;
} Cursor;

/*
 * Reads the next column of all rows. Unlike a slot, which goes row by row, this looks at the column's
 * definition once, and no row's loads wait for another's.
 */
static void
read_column(TupleDesc desc, AttrNumber number, Cursor *rows, int count, Datum *restrict values, bool *restrict nulls)
{
	Form_pg_attribute column = TupleDescAttr(desc, number - 1);
	int			length = column->attlen;
	bool		is_by_value = column->attbyval;
	uintptr_t	alignment = att_align_nominal(1, column->attalign);

	for (int row = 0; row < count; row++)
	{
		HeapTupleHeader header = rows[row].header;
		char	   *start = (char *) header;
		uintptr_t	offset = rows[row].offset;

		if (number > HeapTupleHeaderGetNatts(header))
		{
			values[row] = getmissingattr(desc, number, &nulls[row]);
			continue;
		}
		values[row] = 0;
		nulls[row] = (header->t_infomask & HEAP_HASNULL) && att_isnull(number - 1, header->t_bits);
		if (nulls[row])
			continue;
		/* A varlena with a short header is not aligned. */
		if (length != -1 || !VARATT_NOT_PAD_BYTE(start + offset))
			offset = TYPEALIGN(alignment, offset);
		values[row] = fetch_att(start + offset, is_by_value, length);
		rows[row].offset = att_addlength_pointer(offset, length, start + offset);
	}
}

/*
 * Reads some columns of the rows that the snapshot sees. Each column has BRISK_BLOCK_ROWS places in
 * the arrays, and the values last until the next block is pinned.
 *
 * If too_wide is not zero, it reads nothing unless the block is all-visible, the snapshot sees every row,
 * and each has fewer columns than that.
 */
BriskBlock
brisk_blocks_read(BriskBlocks *reader, BlockNumber block, AttrNumber too_wide, const AttrNumber *columns,
				  int count, Datum *values, bool *nulls, OffsetNumber *offsets)
{
	Page		page = pin(reader, block);
	Cursor		rows[MaxHeapTuplesPerPage];
	BriskBlock	result = {0};
	AttrNumber	last_column = 0;
	OffsetNumber last_offset;
	bool		sees_all;
	bool		is_serializable = CheckForSerializableConflictOutNeeded(reader->table, reader->snapshot);

	StaticAssertStmt(BRISK_BLOCK_ROWS >= MaxHeapTuplesPerPage, "a block's rows fit the arrays");
	/* The map is pinned before the block is locked, since that may wait for the disk. */
	if (too_wide != 0)
		(void) visibilitymap_get_status(reader->table, block, &reader->map);
	heap_page_prune_opt(reader->table, reader->buffer);

	LockBuffer(reader->buffer, BUFFER_LOCK_SHARE);
#if PG_VERSION_NUM < 170000
	TestForOldSnapshot(reader->snapshot, reader->table, page);
#endif
	result.lsn = PageGetLSN(page);
	result.is_all_visible = PageIsAllVisible(page) && BufferIsValid(reader->map) &&
		VM_ALL_VISIBLE(reader->table, block, &reader->map);
	/* A standby may get the page's own flag before its snapshots allow. */
	sees_all = PageIsAllVisible(page) && !reader->snapshot->takenDuringRecovery;
	last_offset = PageGetMaxOffsetNumber(page);
	for (OffsetNumber offset = FirstOffsetNumber; offset <= last_offset && result.rows < MaxHeapTuplesPerPage; offset++)
	{
		ItemId		item = PageGetItemId(page, offset);
		HeapTupleData tuple;
		bool		is_visible;

		if (!ItemIdIsNormal(item))
			continue;
		tuple.t_data = (HeapTupleHeader) PageGetItem(page, item);
		tuple.t_len = ItemIdGetLength(item);
		tuple.t_tableOid = RelationGetRelid(reader->table);
		ItemPointerSet(&tuple.t_self, block, offset);
		__builtin_prefetch((char *) tuple.t_data + tuple.t_len - 1);
		is_visible = sees_all || HeapTupleSatisfiesVisibility(&tuple, reader->snapshot, reader->buffer);
		if (is_serializable)
			HeapCheckForSerializableConflictOut(is_visible, reader->table, &tuple, reader->buffer, reader->snapshot);
		if (result.is_all_visible)
		{
			TransactionId writer = HeapTupleHeaderGetXmin(tuple.t_data);

			if (TransactionIdIsNormal(writer))
				result.newest_writer = Max(result.newest_writer,
										   reader->horizon + (int32) (writer - reader->snapshot->xmin));
			result.is_all_visible = is_visible && HeapTupleHeaderGetNatts(tuple.t_data) < too_wide;
		}
		offsets[result.rows] = offset;
		rows[result.rows] = (Cursor) {tuple.t_data, tuple.t_data->t_hoff};
		result.rows += is_visible;
	}
	LockBuffer(reader->buffer, BUFFER_LOCK_UNLOCK);
	if (too_wide != 0 && !result.is_all_visible)
		return (BriskBlock) {0};

	for (int i = 0; i < count; i++)
		last_column = Max(last_column, columns[i]);
	for (AttrNumber column = 1; column <= last_column; column++)
	{
		Datum		column_values[MaxHeapTuplesPerPage];
		bool		column_nulls[MaxHeapTuplesPerPage];

		read_column(RelationGetDescr(reader->table), column, rows, result.rows, column_values, column_nulls);
		for (int i = 0; i < count; i++)
		{
			if (columns[i] != column)
				continue;
			memcpy(values + i * BRISK_BLOCK_ROWS, column_values, result.rows * sizeof(Datum));
			memcpy(nulls + i * BRISK_BLOCK_ROWS, column_nulls, result.rows * sizeof(bool));
		}
	}
	pgstat_count_index_tuples(reader->table, result.rows);	/* the counter of a sequential scan's rows */
	return result;
}

/* Stands for the table's file, and for all that decides what the columns' values are. */
uint64
brisk_blocks_layout(Relation table, const AttrNumber *columns, int count)
{
	TupleDesc	desc = RelationGetDescr(table);
	uint64		hash = (uint64) table->rd_rel->relfilenode << 32 | table->rd_rel->reltablespace;

	for (int i = 0; i < count; i++)
	{
		Form_pg_attribute column = TupleDescAttr(desc, columns[i] - 1);
		bool		is_null;
		Datum		missing = getmissingattr(desc, columns[i], &is_null);
		uint64		facts[] = {columns[i], column->atttypid, column->atttypmod, column->attcollation, is_null,
		column->attbyval ? missing : 0};

		hash = hash_bytes_extended((unsigned char *) facts, sizeof(facts), hash);
		if (!is_null && !column->attbyval)
			hash = hash_bytes_extended((unsigned char *) DatumGetPointer(missing),
									   datumGetSize(missing, false, column->attlen), hash);
	}
	return hash;
}
