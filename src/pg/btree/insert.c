/*
 * Finds the leaves of an ordinary B-tree, and adds to those that have room. This is C for its critical
 * section, and for the macros through which nbtree's pages and search keys are read.
 */
#include "ffi/shim.h"

#include "access/nbtxlog.h"
#include "access/xloginsert.h"
#include "storage/bufmgr.h"

#if PG_VERSION_NUM >= 170000
#define SEARCH_TO_WRITE(tree, buffer) _bt_search((tree)->index, (tree)->table, (tree)->key, buffer, BT_WRITE)
#elif PG_VERSION_NUM >= 160000
#define SEARCH_TO_WRITE(tree, buffer) _bt_search((tree)->index, (tree)->table, (tree)->key, buffer, BT_WRITE, NULL)
#else
#define SEARCH_TO_WRITE(tree, buffer) _bt_search((tree)->index, (tree)->key, buffer, BT_WRITE, NULL)
#endif

#if PG_VERSION_NUM >= 160000
#define READ_ROOT(tree) _bt_getroot((tree)->index, (tree)->table, BT_READ)
#else
#define READ_ROOT(tree) _bt_getroot((tree)->index, BT_READ)
#endif

#define NEXT_TUPLE(tuple) ((IndexTuple) ((char *) (tuple) + IndexTupleSize(tuple)))

/* Returns NULL for an index of PostgreSQL 11 or before, whose equal keys are in no order. */
void *
brisk_btree_key(Relation index)
{
	BTScanInsert key = _bt_mkscankey(index, NULL);

	_bt_metaversion(index, &key->heapkeyspace, &key->allequalimage);
	key->keysz = IndexRelationGetNumberOfKeyAttributes(index);
	return key->heapkeyspace ? key : NULL;
}

static inline void
aim_column(ScanKey column, Datum value, bool isnull)
{
	column->sk_argument = value;
	column->sk_flags = (column->sk_flags & ~SK_ISNULL) | (isnull ? SK_ISNULL : 0);
}

static inline BTScanInsert
aim_at(const BriskBtree *tree, IndexTuple tuple)
{
	BTScanInsert key = tree->key;

	for (int i = 0; i < key->keysz; i++)
	{
		bool		isnull;
		Datum		value = index_getattr(tuple, i + 1, RelationGetDescr(tree->index), &isnull);

		aim_column(&key->scankeys[i], value, isnull);
	}
	key->scantid = &tuple->t_tid;
	return key;
}

static inline bool
is_past_page(const BriskBtree *tree, Page page)
{
	return !P_RIGHTMOST(BTPageGetOpaque(page)) && _bt_compare(tree->index, tree->key, page, P_HIKEY) > 0;
}

/*
 * Returns the leaf for the key without reading it, and moves *run past the tuples before end that
 * go there too. It takes no notice of a split in progress, so the answer is only a hint.
 */
static BlockNumber
locate(const BriskBtree *tree, IndexTuple *run, IndexTuple end)
{
	Buffer		buffer = READ_ROOT(tree);
	BlockNumber leaf = InvalidBlockNumber;

	if (!BufferIsValid(buffer))
		return leaf;
	for (;;)
	{
		Page		page = BufferGetPage(buffer);
		BTPageOpaque opaque = BTPageGetOpaque(page);
		OffsetNumber last = PageGetMaxOffsetNumber(page);
		OffsetNumber low = P_FIRSTDATAKEY(opaque);
		OffsetNumber high = last;
		BlockNumber child;

		if (P_ISLEAF(opaque) || P_IGNORE(opaque))
			break;
		while (low < high)
		{
			OffsetNumber middle = (low + high + 1) / 2;

			if (_bt_compare(tree->index, tree->key, page, middle) > 0)
				low = middle;
			else
				high = middle - 1;
		}
		child = BTreeTupleGetDownLink((IndexTuple) PageGetItem(page, PageGetItemId(page, low)));
		if (opaque->btpo_level == 1)
		{
			for (; *run < end; *run = NEXT_TUPLE(*run))
			{
				BTScanInsert key = aim_at(tree, *run);

				if (low < last ? _bt_compare(tree->index, key, page, low + 1) > 0 : is_past_page(tree, page))
					break;
			}
			leaf = child;
			break;
		}
		buffer = _bt_relandgetbuf(tree->index, buffer, child, BT_READ);
	}
	_bt_relbuf(tree->index, buffer);
	return leaf;
}

/* The same for the tuple at *next. */
BlockNumber
brisk_btree_locate_tuples(const BriskBtree *tree, IndexTuple *next, IndexTuple end)
{
	aim_at(tree, *next);
	*next = NEXT_TUPLE(*next);
	return locate(tree, next, end);
}

/* The values are those of a row of the table. Every key of the index is a plain column. */
BlockNumber
brisk_btree_locate_row(const BriskBtree *tree, const Datum *values, const bool *isnull)
{
	BTScanInsert key = tree->key;
	ItemPointerData newest;
	IndexTuple	none = NULL;

	for (int i = 0; i < key->keysz; i++)
	{
		int			column = tree->index->rd_index->indkey.values[i] - 1;

		/* Fetching the value takes locks, for which nobody may wait with a page locked. */
		if (!isnull[column] && TupleDescAttr(RelationGetDescr(tree->table), column)->attlen == -1 &&
			VARATT_IS_EXTERNAL(DatumGetPointer(values[column])))
			return InvalidBlockNumber;
		aim_column(&key->scankeys[i], values[column], isnull[column]);
	}
	ItemPointerSet(&newest, MaxBlockNumber, MaxOffsetNumber);
	key->scantid = &newest;
	return locate(tree, &none, none);
}

/*
 * Adds a tuple to a locked leaf that has room, and logs that. If position is above zero, its TID lies
 * at that place within the posting list at offset. The list then takes that TID, and gives up its
 * highest to the new item.
 */
void
brisk_btree_add(Relation index, Buffer leaf, IndexTuple tuple, OffsetNumber offset, uint16 position)
{
	Page		page = BufferGetPage(leaf);
	Size		size = IndexTupleSize(tuple);
	xl_btree_insert record = {offset};
	IndexTuple	item = tuple;
	IndexTuple	old_list = NULL;
	IndexTuple	new_list = NULL;

	CheckForSerializableConflictIn(index, NULL, BufferGetBlockNumber(leaf));
	if (position > 0)
	{
		old_list = (IndexTuple) PageGetItem(page, PageGetItemId(page, offset));
		record.offnum++;
		item = CopyIndexTuple(item);
		new_list = _bt_swap_posting(item, old_list, position);
	}

	START_CRIT_SECTION();
	if (position > 0)
		memcpy(old_list, new_list, IndexTupleSize(new_list));
	if (PageAddItem(page, (Item) item, size, record.offnum, false, false) != record.offnum)
		elog(PANIC, "a leaf of index \"%s\" refused a tuple that fits", RelationGetRelationName(index));
	MarkBufferDirty(leaf);
	if (RelationNeedsWAL(index))
	{
		XLogRecPtr	lsn;

		XLogBeginInsert();
		XLogRegisterData((char *) &record, SizeOfBtreeInsert);
		XLogRegisterBuffer(0, leaf, REGBUF_STANDARD);
		if (position > 0)
			XLogRegisterBufData(0, (char *) &position, sizeof(position));
		XLogRegisterBufData(0, (char *) tuple, size);
		/* Before 16, PageSetLSN is a macro that evaluates its argument twice. */
		lsn = XLogInsert(RM_BTREE_ID, position > 0 ? XLOG_BTREE_INSERT_POST : XLOG_BTREE_INSERT_LEAF);
		PageSetLSN(page, lsn);
	}
	END_CRIT_SECTION();

	if (position > 0)
	{
		pfree(item);
		pfree(new_list);
	}
}

/*
 * Inserts the first tuple, and those after it that belong on the same leaf, and returns the next.
 * None needs a uniqueness check, or is too long.
 *
 * The tuples should be in the index's order, but nothing depends on that: each is compared with the
 * leaf's high key and with an item on the leaf. One that does not fit is left to core, which
 * deletes, deduplicates or splits. *is_overfull is then set, unless the leaf is the last.
 */
IndexTuple
brisk_btree_fill_leaf(const BriskBtree *tree, IndexTuple tuple, IndexTuple end, bool is_unchanged, bool *is_overfull)
{
	BTInsertStateData search = {.itup_key = aim_at(tree, tuple)};
	BTStack		parents = SEARCH_TO_WRITE(tree, &search.buf);
	Page		page = BufferGetPage(search.buf);

	_bt_freestack(parents);
	for (;;)
	{
		OffsetNumber offset;
		int			side;

		search.itup = tuple;
		search.itemsz = IndexTupleSize(tuple);
		search.postingoff = 0;
		if (PageGetFreeSpace(page) < search.itemsz)
			break;
		offset = _bt_binsrch_insert(tree->index, &search);
		/* The TID lies within a dead posting list. */
		if (search.postingoff < 0)
			break;
		brisk_btree_add(tree->index, search.buf, tuple, offset, search.postingoff);

		tuple = NEXT_TUPLE(tuple);
		if (tuple < end)
			aim_at(tree, tuple);
		if (tuple == end || is_past_page(tree, page) ||
			(side = _bt_compare(tree->index, tree->key, page, offset)) < 0)
		{
			_bt_relbuf(tree->index, search.buf);
			return tuple;
		}
		search.low = side > 0 ? offset + 1 : offset;
		search.stricthigh = PageGetMaxOffsetNumber(page) + 1;
		search.bounds_valid = true;
	}
	*is_overfull = !P_RIGHTMOST(BTPageGetOpaque(page));
	_bt_relbuf(tree->index, search.buf);
	_bt_doinsert(tree->index, tuple, UNIQUE_CHECK_NO, is_unchanged, tree->table);
	return NEXT_TUPLE(tuple);
}
