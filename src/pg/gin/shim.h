/* gin/list.c */
BlockNumber brisk_gin_append(Relation index, IndexTuple *tuples, int count, BlockNumber *pages);
BlockNumber brisk_gin_seal(Relation index, BlockNumber *head);
BlockNumber brisk_gin_shorten(Relation index, BlockNumber count);

/* gin/tree.c */
typedef struct BriskGinKey
{
	Datum		value;
	uint8		column;
	GinNullCategory category;
} BriskGinKey;

Buffer		brisk_gin_find(GinState *state, const BriskGinKey *key, OffsetNumber *offset, bool *is_there);
bool		brisk_gin_append_entry(GinState *state, const BriskGinKey *key, IndexTuple entry, Size fill,
								   GinStatsData *loading);

#define BRISK_TSQUERY_AND 1
#define BRISK_TSQUERY_OR 2
#define BRISK_TSQUERY_NOT 4
#define BRISK_TSQUERY_WEIGHT 8

int			brisk_tsquery_parts(Datum query);
