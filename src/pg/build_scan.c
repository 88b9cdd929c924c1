/*
 * The table scan of a build.
 *
 * Core's scan locks the page, fills a slot and resets a memory context for every row. We let it
 * choose the pages and decide every row that needs deciding. But when it hands us a row, we take the
 * plainly live ones that follow on that page under one lock, and move its position past them.
 */
#include "shim.h"

#include "access/heapam.h"
#include "pgstat.h"
#include "storage/bufmgr.h"

#if PG_VERSION_NUM >= 160000
#define POSITION(scan) ((scan)->rs_coffset)
#else
#define POSITION(scan) ((scan)->rs_ctup.t_self.ip_posid)
#endif

typedef struct Shortcut
{
	HeapScanDesc scan;
	IndexInfo  *info;
	TupleTableSlot *slot;
	IndexBuildCallback callback;
	void	   *state;
	/* A page where we found nothing to take, and do not look again. */
	BlockNumber barren;
	uint64		rows;
} Shortcut;

/* The rows after the scan's position, up to the first that is not live or has another's TID in indexes. */
static int
collect(HeapScanDesc scan, HeapTupleData *tuples)
{
	Page		page = BufferGetPage(scan->rs_cbuf);
	OffsetNumber last;
	int			count = 0;

	LockBuffer(scan->rs_cbuf, BUFFER_LOCK_SHARE);
	last = Min(PageGetMaxOffsetNumber(page), MaxHeapTuplesPerPage);
	for (OffsetNumber offset = POSITION(scan) + 1; offset <= last; offset++)
	{
		ItemId		item = PageGetItemId(page, offset);
		HeapTuple	tuple = &tuples[count];
		TransactionId dead_after;

		if (!ItemIdIsNormal(item))
			continue;
		tuple->t_data = (HeapTupleHeader) PageGetItem(page, item);
		tuple->t_len = ItemIdGetLength(item);
		tuple->t_tableOid = RelationGetRelid(scan->rs_base.rs_rd);
		ItemPointerSet(&tuple->t_self, scan->rs_cblock, offset);
		if (HeapTupleIsHeapOnly(tuple) ||
			HeapTupleSatisfiesVacuumHorizon(tuple, scan->rs_cbuf, &dead_after) != HEAPTUPLE_LIVE)
			break;
		count++;
	}
	/* The scan's pin keeps the rows where they are. */
	LockBuffer(scan->rs_cbuf, BUFFER_LOCK_UNLOCK);
	return count;
}

static void
take_row_and_rest(Relation index, ItemPointer tid, Datum *values, bool *nulls, bool is_alive, void *argument)
{
	Shortcut   *shortcut = argument;
	HeapScanDesc scan = shortcut->scan;
	HeapTupleData tuples[MaxHeapTuplesPerPage];
	int			count;

	shortcut->callback(index, tid, values, nulls, is_alive, shortcut->state);
	if (shortcut->barren == scan->rs_cblock)
		return;
	count = collect(scan, tuples);
	if (count == 0)
	{
		shortcut->barren = scan->rs_cblock;
		return;
	}
	for (HeapTuple tuple = tuples; tuple < tuples + count; tuple++)
	{
		CHECK_FOR_INTERRUPTS();
		ExecStoreHeapTuple(tuple, shortcut->slot, false);
		for (int i = 0; i < shortcut->info->ii_NumIndexAttrs; i++)
			values[i] = slot_getattr(shortcut->slot, shortcut->info->ii_IndexAttrNumbers[i], &nulls[i]);
		shortcut->callback(index, &tuple->t_self, values, nulls, true, shortcut->state);
	}
	POSITION(scan) = ItemPointerGetOffsetNumber(&tuples[count - 1].t_self);
	shortcut->rows += count;
	pgstat_count_index_tuples(scan->rs_base.rs_rd, count);	/* the counter of a sequential scan's rows */
}

/* A scan by snapshot already goes page by page, and an expression costs more than we would save. */
static bool
has_shortcut(Relation table, const IndexInfo *info)
{
	return table->rd_tableam == GetHeapamTableAmRoutine() && !info->ii_Concurrent &&
		info->ii_Expressions == NIL && info->ii_Predicate == NIL;
}

/* Ends the scan, and starts one if it is NULL. */
BriskScanned
brisk_build_scan(Relation table, Relation index, IndexInfo *info, bool progress,
				 IndexBuildCallback callback, void *state, TableScanDesc scan)
{
	Shortcut	shortcut = {.info = info, .callback = callback, .state = state, .barren = InvalidBlockNumber};
	double		rows;

	if (has_shortcut(table, info))
	{
		if (scan == NULL)
			scan = brisk_begin_table_scan(table, SnapshotAny);
		shortcut.scan = (HeapScanDesc) scan;
		shortcut.slot = MakeSingleTupleTableSlot(RelationGetDescr(table), &TTSOpsHeapTuple);
		Assert(!(scan->rs_flags & SO_ALLOW_PAGEMODE));
		callback = take_row_and_rest;
		state = &shortcut;
	}
	rows = table_index_build_scan(table, index, info, true, progress, callback, state, scan);
	if (shortcut.slot != NULL)
		ExecDropSingleTupleTableSlot(shortcut.slot);
	return (BriskScanned) {.live_rows = rows + shortcut.rows, .by_page = shortcut.rows};
}

TableScanDesc
brisk_begin_table_scan(Relation table, Snapshot snapshot)
{
	return table_beginscan_strat(table, snapshot, 0, NULL, true, true);
}
