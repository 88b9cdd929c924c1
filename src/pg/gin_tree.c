/* GIN's tree of keys, through core's descent and splits. */
#include "shim.h"

#include "access/xloginsert.h"
#include "tsearch/ts_type.h"

/* How full an append leaves the page that it splits. Core would leave it half empty. */
#define APPEND_FILL (BLCKSZ * 90 / 100)

/* Core's routine for the tree, with ours in front of one of its functions. */
typedef struct Appender
{
	GinBtreeData tree;
	GinBtreeData core;
} Appender;

/* Returns the share-locked leaf where the key is or would be, and sets *offset to that place. */
BriskLockedPage
brisk_gin_find(GinState *state, const BriskGinKey *key, OffsetNumber *offset, bool *is_there)
{
	GinBtreeData tree;
	GinBtreeStack *path;
	Buffer		buffer;

	ginPrepareEntryScan(&tree, key->column + 1, key->value, key->category, state);
#if PG_VERSION_NUM >= 170000
	path = ginFindLeafPage(&tree, true, false);
#else
	path = ginFindLeafPage(&tree, true, false, NULL);
#endif
	*is_there = tree.findItem(&tree, path);
	*offset = path->off;
	buffer = path->buffer;
	pfree(path);
	return (BriskLockedPage) {BufferGetPage(buffer), InvalidXLogRecPtr, buffer};
}

/* Lets core split the last leaf, and then moves keys from the new right page to the left one. */
static GinPlaceToPageRC
place_at_end(GinBtree tree, Buffer buffer, GinBtreeStack *path, void *data, BlockNumber child,
			 void **workspace, Page *left, Page *right)
{
	GinPlaceToPageRC result = ((Appender *) tree)->core.beginPlaceToPage(tree, buffer, path, data, child,
																		 workspace, left, right);

	while (result == GPTP_SPLIT && GinPageIsLeaf(*right) && PageGetMaxOffsetNumber(*right) > 1)
	{
		IndexTuple	tuple = (IndexTuple) PageGetItem(*right, PageGetItemId(*right, FirstOffsetNumber));
		Size		size = IndexTupleSize(tuple);

		if (BLCKSZ - PageGetFreeSpace(*left) + size > APPEND_FILL ||
			PageAddItem(*left, (Item) tuple, size, InvalidOffsetNumber, false, false) == InvalidOffsetNumber)
			break;
		PageIndexTupleDelete(*right, FirstOffsetNumber);
	}
	return result;
}

/*
 * Inserts a whole entry if its key comes after all that the tree has, and says whether it did. With
 * `loading`, it counts the entry there and logs nothing.
 */
bool
brisk_gin_append_entry(GinState *state, const BriskGinKey *key, IndexTuple entry, GinStatsData *loading)
{
	GinBtreeEntryInsertData data = {entry, false};
	Appender	appender;
	GinBtreeStack *path;
	Page		page;

	ginPrepareEntryScan(&appender.core, key->column + 1, key->value, key->category, state);
	appender.core.isBuild = loading != NULL;
	appender.tree = appender.core;
	appender.tree.beginPlaceToPage = place_at_end;
#if PG_VERSION_NUM >= 170000
	path = ginFindLeafPage(&appender.tree, false, false);
#else
	path = ginFindLeafPage(&appender.tree, false, false, NULL);
#endif
	page = BufferGetPage(path->buffer);
	if (!GinPageRightMost(page) || appender.tree.findItem(&appender.tree, path) ||
		path->off <= PageGetMaxOffsetNumber(page))
	{
		LockBuffer(path->buffer, GIN_UNLOCK);
		freeGinBtreeStack(path);
		return false;
	}
	CheckForSerializableConflictIn(state->index, NULL, path->blkno);
	ginInsertValue(&appender.tree, path, &data, loading);
	if (loading != NULL)
		loading->nEntries++;
	return true;
}

/* Stores the figures of a new index whose changes were not logged, and logs its pages. */
void
brisk_gin_finish_loading(Relation index, GinStatsData *loading)
{
	loading->nTotalPages = RelationGetNumberOfBlocks(index);
	ginUpdateStats(index, loading, true);
	if (RelationNeedsWAL(index))
		log_newpage_range(index, MAIN_FORKNUM, 0, loading->nTotalPages, true);
}

/* The size of a table, with the values that it keeps out of line. */
uint64
brisk_table_bytes(Relation table)
{
	uint64		bytes = table_relation_size(table, MAIN_FORKNUM);

	if (OidIsValid(table->rd_rel->reltoastrelid))
	{
		Relation	toast = table_open(table->rd_rel->reltoastrelid, AccessShareLock);

		bytes += table_relation_size(toast, MAIN_FORKNUM);
		table_close(toast, AccessShareLock);
	}
	return bytes;
}

/* Which of BRISK_TSQUERY_* occur in a tsquery. A phrase counts as AND. */
int
brisk_tsquery_parts(Datum query)
{
	TSQuery		whole = DatumGetTSQuery(query);
	int			parts = 0;

	for (QueryItem *item = GETQUERY(whole); item < GETQUERY(whole) + whole->size; item++)
	{
		if (item->type == QI_VAL)
			parts |= item->qoperand.weight != 0 ? BRISK_TSQUERY_WEIGHT : 0;
		else if (item->qoperator.oper == OP_NOT)
			parts |= BRISK_TSQUERY_NOT;
		else
			parts |= item->qoperator.oper == OP_OR ? BRISK_TSQUERY_OR : BRISK_TSQUERY_AND;
	}
	return parts;
}

/* Asks the opclass about a row, for which key->entryRes says which keys it has. */
GinTernaryValue
brisk_gin_consistent(GinScanKey key)
{
	GinTernaryValue result;

	key->recheckCurItem = false;
	result = key->triConsistentFn(key);
	return result == GIN_TRUE && key->recheckCurItem ? GIN_MAYBE : result;
}

/* Gives the next page of a bitmap and its offsets. Returns their number: -1 if lossy, 0 at the end. */
int
brisk_bitmap_next(void *iterator, BlockNumber *block, OffsetNumber *offsets, int room)
{
#if PG_VERSION_NUM >= 180000
	TBMIterateResult page;

	if (!tbm_private_iterate(iterator, &page))
		return 0;
	*block = page.blockno;
	return page.lossy ? -1 : tbm_extract_page_tuple(&page, offsets, room);
#else
	TBMIterateResult *page = tbm_iterate(iterator);

	if (page == NULL)
		return 0;
	*block = page->blockno;
	if (page->ntuples > 0)
		memcpy(offsets, page->offsets, Min(page->ntuples, room) * sizeof(OffsetNumber));
	return page->ntuples;
#endif
}

void *
brisk_bitmap_iterate(TIDBitmap *bitmap)
{
#if PG_VERSION_NUM >= 180000
	return tbm_begin_private_iterate(bitmap);
#else
	return tbm_begin_iterate(bitmap);
#endif
}
