/* What Rust cannot call directly: macros, inline functions, and calls that differ by version. */
#include "postgres.h"

#include "access/gin_private.h"
#include "access/gist_private.h"
#include "access/gistscan.h"
#include "access/hash.h"
#include "access/heapam.h"
#include "access/nbtree.h"
#include "access/parallel.h"
#include "access/relation.h"
#include "access/table.h"
#include "access/tableam.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_inherits.h"
#include "commands/defrem.h"
#include "commands/tablespace.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "nodes/extensible.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parse_coerce.h"
#include "partitioning/partdesc.h"
#include "postmaster/bgworker.h"
#include "rewrite/rewriteHandler.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "storage/freespace.h"
#include "storage/ipc.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "storage/procarray.h"
#include "storage/sharedfileset.h"
#include "storage/sinval.h"
#include "tcop/pquery.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/backend_progress.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/guc.h"
#include "utils/index_selfuncs.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/multirangetypes.h"
#include "utils/rangetypes.h"
#include "utils/resowner.h"
#include "utils/selfuncs.h"
#include "utils/snapmgr.h"
#include "utils/sortsupport.h"
#include "utils/spccache.h"
#include "utils/typcache.h"
#include "utils/varlena.h"

/* Returns a copy of the ERROR that the function raised, or NULL. */
ErrorData  *brisk_try(void (*function) (void *), void *argument);
dsm_segment *brisk_try_segment(Size bytes, const char **reason);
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

bool		brisk_needs_wal(Relation index);
void		brisk_log_pages(Relation index, int count, BlockNumber *blocks, Page *pages);
void		brisk_extend_to(Relation index, BlockNumber block, const uint8 *page);
void		brisk_write_pages(Relation index, BlockNumber first, int count, Page *pages);
void		brisk_sync_file(Relation index);
void		brisk_forget_buffers(Relation index);

void		brisk_file_write(File file, uint64 offset, const uint8 *bytes, size_t length);
void		brisk_file_read(File file, uint64 offset, uint8 *bytes, size_t length);

Oid			brisk_key_type(Relation index, int column);
Datum		brisk_attribute(IndexTuple tuple, int column, TupleDesc desc, bool *isnull);
uint32		brisk_attribute_hash(IndexTuple tuple, int column, TupleDesc desc);
Form_pg_attribute brisk_attribute_form(TupleDesc desc, int column);
void		brisk_require_owner(Relation relation);
void		brisk_restrict_search_path(void);

double		brisk_scan_by_method(Relation table, Relation index, IndexInfo *info, bool progress,
								 IndexBuildCallback callback, void *state, TableScanDesc scan);
void		brisk_count_scanned_rows(Relation table, int count);
void		brisk_test_rows(ExprState *predicate, EState *estate, TupleTableSlot *slot,
							HeapTupleData *rows, int count, bool *passes);
void		brisk_compute_row(IndexInfo *info, EState *estate, TupleTableSlot *slot, HeapTupleData *row,
							  Datum *values, bool *isnull);
void		brisk_prepare_sort_support(Relation index, SortSupport support);
int			brisk_hash_page_usage(Relation index);
void		brisk_announce_relation(Oid relation);
char	   *brisk_function_symbol(Oid function);
TableScanDesc brisk_begin_table_scan(Relation table, Snapshot snapshot, bool may_join);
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

/* Who has started to read a block. */
typedef enum BriskRead
{
	BRISK_READ_NONE,
	BRISK_READ_OWN,
	BRISK_READ_DELEGATED,
} BriskRead;

BriskRead	brisk_start_read(Relation index, BlockNumber block, const char *library);
void		brisk_serve_reads(Datum handle);

typedef struct BriskBtree
{
	Relation	table;
	Relation	index;
	void	   *key;
	BlockNumber last_leaf;
	/* NULL unless a worker may start its reads. */
	const char *worker_library;
} BriskBtree;

void	   *brisk_btree_key(Relation index);
BriskRead	brisk_btree_prefetch_tuples(BriskBtree *tree, IndexTuple *next, IndexTuple end);
BriskRead	brisk_btree_prefetch_row(BriskBtree *tree, const Datum *values, const bool *isnull);
IndexTuple	brisk_btree_end_of_leaf(const BriskBtree *tree, IndexTuple tuple, IndexTuple end);
IndexTuple	brisk_btree_fill_leaf(const BriskBtree *tree, IndexTuple tuple, IndexTuple end, bool is_unchanged,
								  bool *is_overfull);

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

void		brisk_walk_expression(Node *node, bool (*visit) (Node *, void *), void *context);
void		brisk_walk_plan(PlanState *state, bool (*visit) (PlanState *, void *), void *context);
List	   *brisk_domain_checks(Oid domain);
bool		brisk_is_bare_table(Oid table, int checks);
TupleTableSlot *brisk_row_of_partition(ResultRelInfo *partition, TupleTableSlot *row, EState *estate);
void		brisk_deform_slot(TupleTableSlot *slot);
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

typedef struct BriskCopy
{
	Relation	table;
	/* The numbers of the columns that it reads. */
	List	   *columns;
	Node	   *condition;
	/* Whether a line can ask for the default of any column. */
	bool		has_default_marker;
	bool		is_frozen;
} BriskCopy;

bool		brisk_is_called_by_copy(const ErrorContextCallback *callers);
BriskCopy	brisk_calling_copy(void);
void		brisk_save_copy_line(BriskCopyLine *line);
void		brisk_report_copy_line(void *line);
HeapTuple	brisk_next_new_row(Relation table, ItemPointer tid, CommandId command);
bool		brisk_is_locked(Oid relation, LOCKMODE mode);
FmgrInfo   *brisk_partition_function(Relation table);

#include "gin_shim.h"

#define BRISK_CACHE_SEGMENTS 65

typedef struct BriskCacheMap
{
	Size		size;
	int			count;
	void	   *addresses[BRISK_CACHE_SEGMENTS];
} BriskCacheMap;

const BriskCacheMap *brisk_cache_lock(bool is_exclusive);
void		brisk_cache_unlock(void);
void		brisk_cache_configure(Size size);
bool		brisk_cache_grow(Size bytes, bool insists);

#define BRISK_BLOCK_ROWS (BLCKSZ / 28)

typedef struct BriskBlocks
{
	Relation	table;
	Snapshot	snapshot;
	/* The snapshot's xmin, as a full id. */
	uint64		horizon;
	BufferAccessStrategy strategy;
	Buffer		buffer;
	Buffer		map;
} BriskBlocks;

typedef struct BriskBlock
{
	XLogRecPtr	lsn;
	/* Of the rows that are not frozen, if is_all_visible. */
	uint64		newest_writer;
	int			rows;
	bool		is_all_visible;
} BriskBlock;

void		brisk_blocks_open(BriskBlocks *reader, Relation table, Snapshot snapshot);
void		brisk_blocks_begin_scan(BriskBlocks *reader);
bool		brisk_blocks_trusts_map(const BriskBlocks *reader);
void		brisk_blocks_unpin(Buffer *buffer);
bool		brisk_is_column_altered(Oid table, AttrNumber column);
void		brisk_blocks_close(BriskBlocks *reader);
uint32		brisk_blocks_map(BriskBlocks *reader, BlockNumber first, XLogRecPtr *lsn);
uint32		brisk_blocks_unchanged(BriskBlocks *reader, BlockNumber first, uint32 blocks, const XLogRecPtr *lsns);
BriskBlock	brisk_blocks_read(BriskBlocks *reader, BlockNumber block, AttrNumber too_wide, const AttrNumber *columns,
							  int count, Datum *values, bool *nulls, OffsetNumber *offsets);
uint64		brisk_blocks_layout(Relation table, const AttrNumber *columns, int count);

uint64		brisk_parse_table_column(const char *name);
char	   *brisk_print_table_column(uint64 value);
Oid			brisk_definitions_table(void);
List	   *brisk_read_definitions(Oid definitions);
bool		brisk_write_definition(Oid definitions, Oid table, const AttrNumber *columns, int count);

typedef struct BriskCondition
{
	int			column;
	/* NULL in a test for NULL. */
	ExprState  *operand;
	Oid			operand_type;
	Oid			collation;
	FmgrInfo	function;
	int			strategy;
	bool		is_commuted;
	bool		is_negated;
} BriskCondition;

bool		brisk_is_simple_condition(Expr *clause);
bool		brisk_is_simple_aggregate(Expr *expression, Var **argument);
bool		brisk_operand_may_fail(Expr *clause);
bool		brisk_may_prune_later(RelOptInfo *table);
void		brisk_require_execute(Oid aggregate);
BriskCondition *brisk_prepare_condition(Expr *clause, PlanState *node);
Datum		brisk_evaluate(ExprState *expression, ExprContext *context, bool *is_null);
void		brisk_test_values(BriskCondition *condition, Datum operand, const Datum *values, uint8 *mask, size_t count);
bool		brisk_passes(ScanState *node);
TupleTableSlot *brisk_output(ScanState *node);
bool		brisk_explain_conditions(CustomScanState *node, List *ancestors, void *state);
void		brisk_explain_count(const char *label, uint64 count, void *state);
void		brisk_materialize_slot(TupleTableSlot *slot);
