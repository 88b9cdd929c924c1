/*
 * Every function of the server that Rust calls is declared by one of these headers, and every one of our
 * own below. build.rs refuses any other.
 */
#include "postgres.h"

#include "access/detoast.h"
#include "access/genam.h"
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
#include "access/toast_internals.h"
#include "access/transam.h"
#include "access/visibilitymap.h"
#include "access/xact.h"
#include "access/xlog.h"
#include "access/xloginsert.h"
#include "catalog/catalog.h"
#include "catalog/dependency.h"
#include "catalog/index.h"
#include "catalog/namespace.h"
#include "catalog/objectaccess.h"
#include "catalog/objectaddress.h"
#include "catalog/partition.h"
#include "catalog/pg_am.h"
#include "catalog/pg_constraint.h"
#include "catalog/pg_database.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_inherits.h"
#include "catalog/pg_proc.h"
#include "catalog/pg_namespace.h"
#include "catalog/pg_operator.h"
#include "catalog/pg_statistic.h"
#include "catalog/pg_trigger.h"
#include "commands/copy.h"
#include "commands/copyfrom_internal.h"
#include "commands/defrem.h"
#include "commands/explain.h"
#include "commands/extension.h"
#include "commands/tablespace.h"
#include "commands/trigger.h"
#include "commands/vacuum.h"
#include "executor/execPartition.h"
#include "executor/executor.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "nodes/execnodes.h"
#include "nodes/extensible.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "nodes/pathnodes.h"
#include "optimizer/appendinfo.h"
#include "optimizer/clauses.h"
#include "optimizer/cost.h"
#include "optimizer/optimizer.h"
#include "optimizer/pathnode.h"
#include "optimizer/paths.h"
#include "optimizer/plancat.h"
#include "optimizer/planner.h"
#include "optimizer/prep.h"
#include "optimizer/restrictinfo.h"
#include "optimizer/tlist.h"
#include "parser/parse_coerce.h"
#include "partitioning/partbounds.h"
#include "partitioning/partdesc.h"
#include "pgstat.h"
#include "postmaster/autovacuum.h"
#include "postmaster/bgworker.h"
#include "postmaster/interrupt.h"
#include "rewrite/rewriteHandler.h"
#include "storage/dsm.h"
#include "storage/fd.h"
#include "storage/freespace.h"
#include "storage/ipc.h"
#include "storage/latch.h"
#include "storage/lmgr.h"
#include "storage/predicate.h"
#include "storage/proc.h"
#include "storage/procarray.h"
#include "storage/sharedfileset.h"
#include "storage/sinval.h"
#include "storage/smgr.h"
#include "tcop/pquery.h"
#include "tcop/tcopprot.h"
#include "tcop/utility.h"
#include "utils/acl.h"
#include "utils/array.h"
#include "utils/backend_progress.h"
#include "utils/backend_status.h"
#include "utils/builtins.h"
#include "utils/datum.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/index_selfuncs.h"
#include "utils/inet.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/multirangetypes.h"
#include "utils/partcache.h"
#include "utils/rangetypes.h"
#include "utils/resowner.h"
#include "utils/ruleutils.h"
#include "utils/selfuncs.h"
#include "utils/snapmgr.h"
#include "utils/sortsupport.h"
#include "utils/spccache.h"
#include "utils/syscache.h"
#include "utils/timestamp.h"
#include "utils/typcache.h"
#include "utils/varlena.h"
#include "utils/wait_event.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif

/* ffi/shim.c */
#define BRISK_INET4 PGSQL_AF_INET
#define BRISK_INET6 PGSQL_AF_INET6

ErrorData  *brisk_try(void (*function) (void *), void *argument);
void		brisk_file_write(File file, uint64 offset, const uint8 *bytes, size_t length);
void		brisk_file_read(File file, uint64 offset, uint8 *bytes, size_t length);
void		brisk_check_for_interrupts(void);
void		brisk_handle_termination(void (*handler) (int));
bool		brisk_is_locked(Oid relation, LOCKMODE mode);
bool		brisk_is_database_claimed(void);
bool		brisk_is_in_shared_buffers(Oid tablespace, Oid database, Oid file, BlockNumber block);
Buffer		brisk_read_buffer(Relation index, BlockNumber block, Buffer seen);
LWLock	   *brisk_shared_memory_lock(void);
void		brisk_reserve_shared(ParallelContext *context, Size bytes);
bool		brisk_needs_wal(Relation index);
int			brisk_hash_page_usage(Relation index);
Datum		brisk_attribute(IndexTuple tuple, int column, TupleDesc desc, bool *isnull);
TransactionId brisk_row_xmin(HeapTupleHeader row);
TransactionId brisk_row_remover(HeapTupleHeader row);
void		brisk_expect_buffer(Buffer buffer);
bool		brisk_collation_is_bytewise(Oid collation);
void		brisk_count_index_scan(IndexScanDesc scan);
void		brisk_count_probe(Relation index);
int64		brisk_recent_reads(Relation relation);
void		brisk_count_table_scan(Relation table);
void		brisk_count_scanned_rows(Relation table, int count);
bool		brisk_walk_expression(Node *node, bool (*visit) (Node *, void *), void *context);
bool		brisk_walk_plan(PlanState *state, bool (*visit) (PlanState *, void *), void *context);

/* exec/hash_join.c */
double		brisk_hashed_rows(HashJoinState *join);
void		brisk_visit_hashed(HashJoinState *join, int column, void (*visit) (Datum, void *), void *context);

#include "btree/shim.h"
#include "gin/shim.h"
