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

Oid			brisk_database_owner(void);
void		brisk_answer_to(Oid role);
bool		brisk_is_database_claimed(void);
int			brisk_vacuum_work_mem(void);

BriskLockedPage brisk_gin_find(GinState *state, const BriskGinKey *key, OffsetNumber *offset, bool *is_there);
bool		brisk_gin_append_entry(GinState *state, const BriskGinKey *key, IndexTuple entry, GinStatsData *loading);
void		brisk_gin_finish_loading(Relation index, GinStatsData *loading);
uint64		brisk_table_bytes(Relation table);

#define BRISK_TSQUERY_AND 1
#define BRISK_TSQUERY_OR 2
#define BRISK_TSQUERY_NOT 4
#define BRISK_TSQUERY_WEIGHT 8

int			brisk_tsquery_parts(Datum query);
GinTernaryValue brisk_gin_consistent(GinScanKey key);
void	   *brisk_bitmap_iterate(TIDBitmap *bitmap);
int			brisk_bitmap_next(void *iterator, BlockNumber *block, OffsetNumber *offsets, int room);
