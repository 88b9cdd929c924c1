/*
 * Changes to GIN's pending list, logged with core's records. Core's own append asserts that the
 * method is gin, and its removal is not exported. This is C for its critical sections.
 *
 * The metapage is locked before any page of the list. Every change gives it a new LSN, even where
 * nothing is logged, since searches know their summary of the list by LSNs.
 */
#include "ffi/shim.h"

#include "access/ginxlog.h"
#include "access/xloginsert.h"
#include "storage/indexfsm.h"

#if PG_VERSION_NUM >= 160000
#define SET_FILE(record, index) ((record).locator = (index)->rd_locator)
#else
#define SET_FILE(record, index) ((record).node = (index)->rd_node)
#endif

static Buffer
lock_block(Relation index, BlockNumber block)
{
	Buffer		buffer = ReadBuffer(index, block);

	LockBuffer(buffer, GIN_EXCLUSIVE);
	return buffer;
}

/* Starts a change. Returns the LSN to give its pages, or an invalid one if a record will. */
static XLogRecPtr
begin_change(Relation index)
{
	XLogRecPtr	lsn = RelationNeedsWAL(index) ? InvalidXLogRecPtr : gistGetFakeLSN(index);

	START_CRIT_SECTION();
	return lsn;
}

static void
finish_page(Buffer buffer, XLogRecPtr lsn)
{
	PageSetLSN(BufferGetPage(buffer), lsn);
	UnlockReleaseBuffer(buffer);
}

static Size
space_for(IndexTuple tuple)
{
	return IndexTupleSize(tuple) + sizeof(ItemIdData);
}

/* Adds tuples that fit, and copies them back to back for the record. Returns their length. */
static Size
add_tuples(Page page, IndexTuple *tuples, int count, char *copy)
{
	Size		length = 0;

	for (int i = 0; i < count; i++)
	{
		Size		size = IndexTupleSize(tuples[i]);

		if (PageAddItem(page, (Item) tuples[i], size, InvalidOffsetNumber, false, false) == InvalidOffsetNumber)
			elog(PANIC, "a page of a pending list refused a tuple that fits");
		memcpy(copy + length, tuples[i], size);
		length += size;
	}
	return length;
}

/* Writes a row to new pages, last first, that nothing links to yet. Describes them in *chain. */
static void
write_chain(Relation index, IndexTuple *tuples, int count, GinMetaPageData *chain)
{
	chain->head = InvalidBlockNumber;
	chain->nPendingPages = 0;
	while (count > 0)
	{
		ginxlogInsertListPage record = {.rightlink = chain->head};
		Buffer		buffer = GinNewBuffer(index);
		Page		page = BufferGetPage(buffer);
		Size		room = GinListPageSize;
		PGAlignedBlock copy;
		XLogRecPtr	lsn;
		Size		length;

		for (; count > 0 && space_for(tuples[count - 1]) <= room; record.ntuples++)
			room -= space_for(tuples[--count]);

		lsn = begin_change(index);
		GinInitBuffer(buffer, GIN_LIST);
		length = add_tuples(page, tuples + count, record.ntuples, copy.data);
		GinPageGetOpaque(page)->rightlink = chain->head;
		chain->head = BufferGetBlockNumber(buffer);
		if (chain->nPendingPages++ == 0)
		{
			GinPageSetFullRow(page);
			GinPageGetOpaque(page)->maxoff = 1;
			chain->tail = chain->head;
			chain->tailFreeSize = room;
		}
		MarkBufferDirty(buffer);
		if (lsn == InvalidXLogRecPtr)
		{
			XLogBeginInsert();
			XLogRegisterData((char *) &record, sizeof(record));
			XLogRegisterBuffer(0, buffer, REGBUF_WILL_INIT);
			XLogRegisterBufData(0, copy.data, length);
			lsn = XLogInsert(RM_GIN_ID, XLOG_GIN_INSERT_LISTPAGE);
		}
		finish_page(buffer, lsn);
		END_CRIT_SECTION();
	}
}

/* Before PostgreSQL 11, a metapage's header did not count its contents as used. */
static void
dirty_meta(Buffer meta)
{
	Page		page = BufferGetPage(meta);

	((PageHeader) page)->pd_lower = (char *) (GinPageGetMeta(page) + 1) - page;
	MarkBufferDirty(meta);
}

/* Ends a change to the metapage, and to the tail if that is valid, and releases both. */
static void
finish_update(Relation index, Buffer meta, Buffer tail, ginxlogUpdateMeta *record, char *tuples,
			  Size length, XLogRecPtr lsn)
{
	dirty_meta(meta);
	if (BufferIsValid(tail))
		MarkBufferDirty(tail);
	if (lsn == InvalidXLogRecPtr)
	{
		SET_FILE(*record, index);
		record->metadata = *GinPageGetMeta(BufferGetPage(meta));
		XLogBeginInsert();
		XLogRegisterData((char *) record, sizeof(*record));
		XLogRegisterBuffer(0, meta, REGBUF_WILL_INIT | REGBUF_STANDARD);
		if (BufferIsValid(tail))
			XLogRegisterBuffer(1, tail, REGBUF_STANDARD);
		if (length > 0)
			XLogRegisterBufData(1, tuples, length);
		lsn = XLogInsert(RM_GIN_ID, XLOG_GIN_UPDATE_META_PAGE);
	}
	if (BufferIsValid(tail))
		finish_page(tail, lsn);
	finish_page(meta, lsn);
	END_CRIT_SECTION();
}

/* Appends one row's tuples. Returns how many pages that added, and sets *pages to the list's. */
BlockNumber
brisk_gin_append(Relation index, IndexTuple *tuples, int count, BlockNumber *pages)
{
	ginxlogUpdateMeta record = {.prevTail = InvalidBlockNumber, .newRightlink = InvalidBlockNumber};
	Buffer		meta = lock_block(index, GIN_METAPAGE_BLKNO);
	GinMetaPageData *list = GinPageGetMeta(BufferGetPage(meta));
	GinMetaPageData chain = {0};
	Buffer		tail = InvalidBuffer;
	PGAlignedBlock copy;
	Size		space = 0;
	Size		length = 0;
	XLogRecPtr	lsn;

	for (int i = 0; i < count; i++)
		space += space_for(tuples[i]);
	if (list->head == InvalidBlockNumber || space > list->tailFreeSize)
	{
		LockBuffer(meta, GIN_UNLOCK);
		write_chain(index, tuples, count, &chain);
		LockBuffer(meta, GIN_EXCLUSIVE);
	}
	/* Every search takes a predicate lock on the metapage. */
	CheckForSerializableConflictIn(index, NULL, GIN_METAPAGE_BLKNO);
	if (list->head != InvalidBlockNumber)
		tail = lock_block(index, list->tail);

	lsn = begin_change(index);
	if (chain.nPendingPages == 0)
	{
		length = add_tuples(BufferGetPage(tail), tuples, count, copy.data);
		record.ntuples = count;
		GinPageGetOpaque(BufferGetPage(tail))->maxoff++;
		list->tailFreeSize -= space;
	}
	else
	{
		if (BufferIsValid(tail))
		{
			record.prevTail = list->tail;
			record.newRightlink = GinPageGetOpaque(BufferGetPage(tail))->rightlink = chain.head;
		}
		else
			list->head = chain.head;
		list->tail = chain.tail;
		list->tailFreeSize = chain.tailFreeSize;
		list->nPendingPages += chain.nPendingPages;
	}
	list->nPendingHeapTuples++;
	*pages = list->nPendingPages;
	finish_update(index, meta, tail, &record, copy.data, length, lsn);
	return chain.nPendingPages;
}

/*
 * Makes later rows start a new page, so that the present ones can be merged and removed with no
 * lock that an insert needs. Returns how many pages there are, and sets *head.
 */
BlockNumber
brisk_gin_seal(Relation index, BlockNumber *head)
{
	ginxlogUpdateMeta record = {.prevTail = InvalidBlockNumber, .newRightlink = InvalidBlockNumber};
	Buffer		meta = lock_block(index, GIN_METAPAGE_BLKNO);
	GinMetaPageData *list = GinPageGetMeta(BufferGetPage(meta));
	BlockNumber pages = list->nPendingPages;
	XLogRecPtr	lsn;

	*head = list->head;
	if (list->tailFreeSize == 0)
	{
		UnlockReleaseBuffer(meta);
		return pages;
	}
	lsn = begin_change(index);
	list->tailFreeSize = 0;
	finish_update(index, meta, InvalidBuffer, &record, NULL, 0, lsn);
	return pages;
}

/* Frees up to count pages at the head, as many as one record takes, and returns how many. */
static BlockNumber
free_pages(Relation index, Buffer meta, BlockNumber count, bool *ends_row)
{
	ginxlogDeleteListPages record = {.ndeleted = Min(count, GIN_NDELETE_AT_ONCE)};
	GinMetaPageData *list = &record.metadata;
	Buffer		buffers[GIN_NDELETE_AT_ONCE];
	BlockNumber blocks[GIN_NDELETE_AT_ONCE];
	XLogRecPtr	lsn;

	*list = *GinPageGetMeta(BufferGetPage(meta));
	for (int i = 0; i < record.ndeleted; i++)
	{
		GinPageOpaque page;

		if (list->head == InvalidBlockNumber)
			elog(ERROR, "the pending list of index \"%s\" ends too early", RelationGetRelationName(index));
		blocks[i] = list->head;
		buffers[i] = lock_block(index, list->head);
		page = GinPageGetOpaque(BufferGetPage(buffers[i]));
		list->head = page->rightlink;
		list->nPendingPages--;
		list->nPendingHeapTuples -= page->maxoff;
		*ends_row = (page->flags & GIN_LIST_FULLROW) != 0;
	}
	if (list->head == InvalidBlockNumber)
		list->tail = InvalidBlockNumber;
	if (RelationNeedsWAL(index))
		XLogEnsureRecordSpace(record.ndeleted, 0);

	lsn = begin_change(index);
	*GinPageGetMeta(BufferGetPage(meta)) = *list;
	dirty_meta(meta);
	for (int i = 0; i < record.ndeleted; i++)
	{
		GinInitBuffer(buffers[i], GIN_DELETED);
		MarkBufferDirty(buffers[i]);
	}
	if (lsn == InvalidXLogRecPtr)
	{
		XLogBeginInsert();
		XLogRegisterData((char *) &record, sizeof(record));
		XLogRegisterBuffer(0, meta, REGBUF_WILL_INIT | REGBUF_STANDARD);
		for (int i = 0; i < record.ndeleted; i++)
			XLogRegisterBuffer(1 + i, buffers[i], REGBUF_WILL_INIT);
		lsn = XLogInsert(RM_GIN_ID, XLOG_GIN_DELETE_LISTPAGE);
	}
	for (int i = 0; i < record.ndeleted; i++)
		finish_page(buffers[i], lsn);
	PageSetLSN(BufferGetPage(meta), lsn);
	END_CRIT_SECTION();

	for (int i = 0; i < record.ndeleted; i++)
		RecordFreeIndexPage(index, blocks[i]);
	return record.ndeleted;
}

/*
 * Frees up to count sealed pages at the head, and returns how many. It keeps the metapage until a row's end,
 * since core's search would judge the rest of a row as if that were all of it.
 */
BlockNumber
brisk_gin_shorten(Relation index, BlockNumber count)
{
	Buffer		meta = lock_block(index, GIN_METAPAGE_BLKNO);
	BlockNumber freed = 0;
	bool		ends_row = false;

	while (freed < count && !ends_row)
		freed += free_pages(index, meta, count - freed, &ends_row);
	UnlockReleaseBuffer(meta);
	return freed;
}
