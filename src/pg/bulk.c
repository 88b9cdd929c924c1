/* Writes a new index outside shared buffers. Blocks come in nearly their order, and block 0 last. */
#include "shim.h"

#if PG_VERSION_NUM >= 170000

#include "storage/bulk_write.h"

void *
brisk_bulk_start(Relation index)
{
	return smgr_bulk_start_rel(index, MAIN_FORKNUM);
}

void
brisk_bulk_write(void *writer, BlockNumber block, const uint8 *page)
{
	BulkWriteBuffer copy = smgr_bulk_get_buf(writer);

	memcpy(copy, page, BLCKSZ);
	smgr_bulk_write(writer, block, copy, true);
}

void
brisk_bulk_finish(void *writer)
{
	smgr_bulk_finish(writer);
}

#else

#include "access/xloginsert.h"
#include "access/xlogrecord.h"
#include "storage/smgr.h"
#include "utils/rel.h"

#if PG_VERSION_NUM >= 160000
#define FILE_OF(relation) (&(relation)->rd_locator)
#define ALLOCATE_PAGES(count) palloc_aligned((count) * BLCKSZ, PG_IO_ALIGN_SIZE, MCXT_ALLOC_ZERO)
#else
#define FILE_OF(relation) (&(relation)->rd_node)
#define ALLOCATE_PAGES(count) palloc0((count) * BLCKSZ)
#endif

/* As many pages as one WAL record takes. */
#define BATCH XLR_MAX_BLOCK_ID

typedef struct Writer
{
	Relation	index;
	BlockNumber length;
	int			count;
	BlockNumber blocks[BATCH];
	Page		pages[BATCH];
	Page		zeros;
} Writer;

void *
brisk_bulk_start(Relation index)
{
	Writer	   *writer = palloc0(sizeof(Writer));
	char	   *pages = ALLOCATE_PAGES(BATCH + 1);

	writer->index = index;
	for (int i = 0; i < BATCH; i++)
		writer->pages[i] = pages + i * BLCKSZ;
	writer->zeros = pages + BATCH * BLCKSZ;
	return writer;
}

static void
flush(Writer *writer)
{
	Relation	index = writer->index;

	if (RelationNeedsWAL(index))
		log_newpages(FILE_OF(index), MAIN_FORKNUM, writer->count, writer->blocks, writer->pages, true);
	for (int i = 0; i < writer->count; i++)
	{
		BlockNumber block = writer->blocks[i];

		PageSetChecksumInplace(writer->pages[i], block);
		if (block < writer->length)
			smgrwrite(RelationGetSmgr(index), MAIN_FORKNUM, block, writer->pages[i], true);
		/* Zeros hold the place of blocks that are yet to come. */
		for (; writer->length <= block; writer->length++)
			smgrextend(RelationGetSmgr(index), MAIN_FORKNUM, writer->length,
					   writer->length == block ? writer->pages[i] : writer->zeros, true);
	}
	writer->count = 0;
}

void
brisk_bulk_write(void *state, BlockNumber block, const uint8 *page)
{
	Writer	   *writer = state;

	if (writer->count == BATCH)
		flush(writer);
	writer->blocks[writer->count] = block;
	memcpy(writer->pages[writer->count++], page, BLCKSZ);
}

void
brisk_bulk_finish(void *state)
{
	Writer	   *writer = state;

	flush(writer);
	/* A checkpoint during the build knows nothing of these writes, yet replay would start there. */
	if (!RelationUsesLocalBuffers(writer->index))
		smgrimmedsync(RelationGetSmgr(writer->index), MAIN_FORKNUM);
	pfree(writer->pages[0]);
	pfree(writer);
}

#endif
