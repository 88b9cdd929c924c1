/* The part of shim.h that serves GIN. */

typedef struct BriskGinKey
{
	Datum		value;
	uint8		column;
	GinNullCategory category;
} BriskGinKey;

int			brisk_gin_list_limit(void);
BlockNumber brisk_gin_append(Relation index, IndexTuple *tuples, int count, BlockNumber *pages);
BlockNumber brisk_gin_seal(Relation index, BlockNumber *head);
BlockNumber brisk_gin_shorten(Relation index, BlockNumber count);

BriskLockedPage brisk_gin_find(GinState *state, const BriskGinKey *key, OffsetNumber *offset, bool *is_there);
bool		brisk_gin_append_entry(GinState *state, const BriskGinKey *key, IndexTuple entry);
GinTernaryValue brisk_gin_consistent(GinScanKey key);
void	   *brisk_bitmap_iterate(TIDBitmap *bitmap);
int			brisk_bitmap_next(void *iterator, BlockNumber *block, OffsetNumber *offsets, int room);
