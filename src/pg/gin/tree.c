/*
 * GIN's tree of keys, through core's descent and splits. This is C for the macros through which pages and
 * a tsquery are read.
 */
#include "ffi/shim.h"

#include "tsearch/ts_type.h"

/* Core's routine for the tree, with ours in front of one of its functions. */
typedef struct Appender
{
	GinBtreeData tree;
	GinBtreeData core;
	Size		fill;
} Appender;

/* Returns the share-locked leaf where the key is or would be, and sets *offset to that place. */
Buffer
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
	return buffer;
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

		if (BLCKSZ - PageGetFreeSpace(*left) + size > ((Appender *) tree)->fill ||
			PageAddItem(*left, (Item) tuple, size, InvalidOffsetNumber, false, false) == InvalidOffsetNumber)
			break;
		PageIndexTupleDelete(*right, FirstOffsetNumber);
	}
	return result;
}

/*
 * Inserts a whole entry if its key comes after all that the tree has, and says whether it did. A page
 * that this splits keeps up to `fill` bytes. With `loading`, it counts the entry there and logs nothing.
 */
bool
brisk_gin_append_entry(GinState *state, const BriskGinKey *key, IndexTuple entry, Size fill, GinStatsData *loading)
{
	GinBtreeEntryInsertData data = {entry, false};
	Appender	appender = {.fill = fill};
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
