/* What Rust cannot call directly: macros, inline functions, and calls that differ by version. */
#include "postgres.h"

#include "access/gin_private.h"
#include "access/gist_private.h"
#include "access/gistscan.h"
#include "access/nbtree.h"
#include "access/parallel.h"
#include "access/tableam.h"
#include "catalog/pg_inherits.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "storage/buffile.h"
#include "storage/freespace.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "tcop/utility.h"
#include "utils/index_selfuncs.h"
#include "utils/multirangetypes.h"
#include "utils/rangetypes.h"
#include "utils/selfuncs.h"
#include "utils/sortsupport.h"

/* Returns a copy of the ERROR that the function raised, or NULL. */
ErrorData  *brisk_try(void (*function) (void *), void *argument);
void		brisk_nudge_wal_writer(void);
void		brisk_pause_point(void);
void		brisk_connect_worker(Oid database);

typedef struct BriskLockedPage
{
	Page		page;
	XLogRecPtr	lsn;
	Buffer		buffer;
} BriskLockedPage;

/* With a snapshot, also takes the predicate lock that a search needs. */
BriskLockedPage brisk_lock_gist_page(Relation index, BlockNumber block, int mode, Snapshot snapshot);
BriskLockedPage brisk_share_page(Relation index, BlockNumber block);
XLogRecPtr	brisk_relock_exclusive(Buffer buffer);

void	   *brisk_bulk_start(Relation index);
void		brisk_bulk_write(void *writer, BlockNumber block, const uint8 *page);
void		brisk_bulk_finish(void *writer);

void		brisk_file_read(BufFile *file, uint8 *bytes, size_t length);

Oid			brisk_key_type(Relation index, int column);
Datum		brisk_attribute(IndexTuple tuple, int column, TupleDesc desc, bool *isnull);
uint32		brisk_attribute_hash(IndexTuple tuple, int column, TupleDesc desc);
Form_pg_attribute brisk_attribute_form(TupleDesc desc, int column);
void		brisk_require_owner(Relation index);
void		brisk_restrict_search_path(void);

double		brisk_build_scan(Relation heap, Relation index, IndexInfo *info, bool progress,
							 IndexBuildCallback callback, void *state, TableScanDesc scan);
TableScanDesc brisk_begin_table_scan(Relation heap, Snapshot snapshot);
void		brisk_reserve_shared(ParallelContext *context, Size bytes);
void		brisk_process_worker_messages(void);
bool		brisk_snapshot_may_use(Relation index, Snapshot snapshot);

void		brisk_count_index_scan(IndexScanDesc scan);
void		brisk_share_scan_state(IndexScanDesc from, IndexScanDesc to);
bool		brisk_fetch_row(IndexScanDesc scan, ItemPointerData tid, TupleTableSlot *slot, bool *all_dead);
void		brisk_form_index_values(IndexInfo *info, TupleTableSlot *slot, EState *estate,
									Datum *values, bool *isnull);

bool		brisk_collation_is_bytewise(Oid collation);
int			brisk_compare_enums(Oid a, Oid b);
float4		brisk_enum_rank(Oid value);
RangeType  *brisk_make_range(TypeCacheEntry *type, RangeBound *lower, RangeBound *upper, bool empty);
Datum		brisk_make_inet(const uint8 *address, size_t length, uint8 bits);
const uint8 *brisk_read_inet(Datum value, size_t *length, uint8 *bits);

void		brisk_column_statistics(PlannerInfo *root, IndexOptInfo *index, int column,
									double *distinct, double *correlation);

typedef struct BriskBtree
{
	Relation	table;
	Relation	index;
	void	   *key;
	BlockNumber last_leaf;
} BriskBtree;

void	   *brisk_btree_key(Relation index);
bool		brisk_btree_prefetch_tuples(BriskBtree *tree, IndexTuple *next, IndexTuple end);
bool		brisk_btree_prefetch_row(BriskBtree *tree, const Datum *values, const bool *isnull);
IndexTuple	brisk_btree_fill_leaf(const BriskBtree *tree, IndexTuple tuple, IndexTuple end, bool is_unchanged);

typedef struct BriskBtreePlan
{
	void	   *key;
	int			fillfactor;
	bool		is_all_equal_image;
	bool		wants_posting_lists;
} BriskBtreePlan;

BriskBtreePlan brisk_btree_plan(Relation index);
IndexTuple	brisk_btree_separate(Relation index, IndexTuple left, IndexTuple right, void *key);
void		brisk_btree_refuse_duplicate(Relation table, Relation index, Datum *values, bool *isnull);
bool		brisk_is_being_reindexed(Oid index);

bool		brisk_ends_with_indexes(ModifyTableState *state);
bool		brisk_may_read_ahead(ModifyTableState *state);
Relation	brisk_route(ModifyTableState *state, TupleTableSlot **row);
void		brisk_clear_slot(TupleTableSlot *slot);
void		brisk_copy_slot(TupleTableSlot *to, TupleTableSlot *from);

typedef struct BriskCopyLine
{
	NameData	table;
	uint64		number;
	bool		has_text;
	/* More than an error shows, so that it is cut as the whole line would be. */
	char		text[112];
} BriskCopyLine;

bool		brisk_is_called_by_copy(void);
void		brisk_save_copy_line(BriskCopyLine *line);
void		brisk_report_copy_line(void *line);
HeapTuple	brisk_next_new_row(Relation table, ItemPointer tid, CommandId command);
bool		brisk_is_locked(Oid relation, LOCKMODE mode);
FmgrInfo   *brisk_partition_function(Relation table);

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
