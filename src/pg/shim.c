#include "shim.h"
#include "catalog/objectaddress.h"

#include "access/relscan.h"
#include "access/transam.h"
#include "access/xlog.h"
#include "catalog/index.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_statistic.h"
#include "commands/vacuum.h"
#include "executor/executor.h"
#include "nodes/nodeFuncs.h"
#include "pgstat.h"
#include "postmaster/bgworker.h"
#include "tcop/tcopprot.h"
#include "utils/acl.h"
#include "utils/datum.h"
#include "utils/fmgrprotos.h"
#include "utils/guc.h"
#include "utils/inet.h"
#include "utils/lsyscache.h"
#include "utils/pg_locale.h"
#include "utils/syscache.h"

/*
 * The error at hand, in the current memory context. It may well be for want of memory, and a second
 * error must not jump over the Rust frames that wait for this one.
 */
static ErrorData *
copy_error(void)
{
	static ErrorData no_memory = {
		.elevel = ERROR,
		.output_to_server = true,
		.output_to_client = true,
		.sqlerrcode = ERRCODE_OUT_OF_MEMORY,
		.message = "out of memory",
	};
	ErrorData  *volatile copy = &no_memory;

	PG_TRY();
	{
		copy = CopyErrorData();
	}
	PG_CATCH();
	{
	}
	PG_END_TRY();
	return copy;
}

ErrorData *
brisk_try(void (*function) (void *), void *argument)
{
	MemoryContext context = CurrentMemoryContext;
	ErrorData  *volatile error = NULL;

	PG_TRY();
	{
		function(argument);
	}
	PG_CATCH();
	{
		MemoryContextSwitchTo(context);
		error = copy_error();
		MemoryContextSwitchTo(context);
		FlushErrorState();
	}
	PG_END_TRY();
	return error;
}

typedef struct SegmentRequest
{
	Size		bytes;
	dsm_segment *segment;
} SegmentRequest;

static void
create_segment(void *argument)
{
	SegmentRequest *request = argument;

	request->segment = dsm_create(request->bytes, DSM_CREATE_NULL_IF_MAXSEGMENTS);
	if (request->segment != NULL)
		dsm_pin_mapping(request->segment);
}

/*
 * Like dsm_create, but returns NULL whatever the system's reason to refuse, and may set *reason to it.
 * That error needs no subtransaction, which a parallel query could not start: it comes with no lock
 * held, and all that it leaves belongs to a resource owner of our own.
 */
dsm_segment *
brisk_try_segment(Size bytes, const char **reason)
{
	ResourceOwner outer = CurrentResourceOwner;
	ResourceOwner owner = ResourceOwnerCreate(outer, "pg_brisk segment");
	SegmentRequest request = {.bytes = bytes};
	uint32		holdoffs = InterruptHoldoffCount;
	ErrorData  *error;

	/* A cancel must not be taken for a refusal. */
	HOLD_INTERRUPTS();
	CurrentResourceOwner = owner;
	error = brisk_try(create_segment, &request);
	CurrentResourceOwner = outer;
	InterruptHoldoffCount = holdoffs;
	for (int phase = RESOURCE_RELEASE_BEFORE_LOCKS; phase <= RESOURCE_RELEASE_AFTER_LOCKS; phase++)
		ResourceOwnerRelease(owner, phase, false, false);
	ResourceOwnerDelete(owner);
	if (request.segment != NULL)
		dsm_unpin_mapping(request.segment);
	if (error != NULL && reason != NULL)
		*reason = error->message;
	return request.segment;
}

/* Has the WAL writer write what we have logged, as it does after an asynchronous commit. */
void
brisk_nudge_wal_writer(void)
{
	if (XactLastRecEnd != InvalidXLogRecPtr)
		XLogSetAsyncXactLSN(XactLastRecEnd);
}

void
brisk_pause_point(void)
{
#if PG_VERSION_NUM >= 180000
	vacuum_delay_point(false);
#else
	vacuum_delay_point();
#endif
}

void
brisk_connect_worker(Oid database)
{
	/* Before 18, the usual handler would exit at once, whatever we were doing. */
	pqsignal(SIGTERM, die);
	BackgroundWorkerUnblockSignals();
	BackgroundWorkerInitializeConnectionByOid(database, InvalidOid, BGWORKER_BYPASS_ALLOWCONN);
}

/* One call, because each crossing from Rust costs a sigsetjmp. */
BriskLockedPage
brisk_lock_gist_page(Relation index, BlockNumber block, int mode, Snapshot snapshot)
{
	Buffer		buffer;
	Page		page;

	CHECK_FOR_INTERRUPTS();
	buffer = ReadBuffer(index, block);
	/* A GiST page is read whole. Asked for at once, its cache misses overlap. */
	page = BufferGetPage(buffer);
	__builtin_prefetch(page + BLCKSZ - 1);
#pragma GCC unroll 8
	for (int at = 0; at < BLCKSZ; at += 64)
		__builtin_prefetch(page + at);
	LockBuffer(buffer, mode);
	if (snapshot != NULL)
		PredicateLockPage(index, block, snapshot);
	gistcheckpage(index, buffer);
#if PG_VERSION_NUM < 170000
	TestForOldSnapshot(snapshot, index, page);
#endif
	return (BriskLockedPage) {page, BufferGetLSNAtomic(buffer), buffer};
}

BriskLockedPage
brisk_share_page(Relation index, BlockNumber block)
{
	Buffer		buffer;

	CHECK_FOR_INTERRUPTS();
	buffer = ReadBuffer(index, block);
	LockBuffer(buffer, BUFFER_LOCK_SHARE);
	return (BriskLockedPage) {BufferGetPage(buffer), BufferGetLSNAtomic(buffer), buffer};
}

XLogRecPtr
brisk_relock_exclusive(Buffer buffer)
{
	LockBuffer(buffer, BUFFER_LOCK_UNLOCK);
	LockBuffer(buffer, BUFFER_LOCK_EXCLUSIVE);
	return PageGetLSN(BufferGetPage(buffer));
}

/* The symbol of a function that is written in C, or NULL. */
char *
brisk_function_symbol(Oid function)
{
	char	   *library;
	char	   *symbol;

	fmgr_symbol(function, &library, &symbol);
	return library == NULL ? NULL : symbol;
}

/* The type that a key column is made from, which the index's own descriptor does not keep. */
Oid
brisk_key_type(Relation index, int column)
{
	int16	   *keys = index->rd_index->indkey.values;
	int			expression = 0;

	if (keys[column] != 0)
		return getBaseType(get_atttype(index->rd_index->indrelid, keys[column]));
	for (int i = 0; i < column; i++)
		expression += keys[i] == 0;
	return getBaseType(exprType(list_nth(RelationGetIndexExpressions(index), expression)));
}

Datum
brisk_attribute(IndexTuple tuple, int column, TupleDesc desc, bool *isnull)
{
	return index_getattr(tuple, column + 1, desc, isnull);
}

uint32
brisk_attribute_hash(IndexTuple tuple, int column, TupleDesc desc)
{
	Form_pg_attribute attribute = TupleDescAttr(desc, column);
	bool		isnull;
	Datum		value = index_getattr(tuple, column + 1, desc, &isnull);

	return isnull ? 0 : datum_image_hash(value, attribute->attbyval, attribute->attlen);
}

Form_pg_attribute
brisk_attribute_form(TupleDesc desc, int column)
{
	return TupleDescAttr(desc, column);
}

void
brisk_require_owner(Relation relation)
{
#if PG_VERSION_NUM >= 160000
	if (!object_ownercheck(RelationRelationId, RelationGetRelid(relation), GetUserId()))
#else
	if (!pg_class_ownercheck(RelationGetRelid(relation), GetUserId()))
#endif
		aclcheck_error(ACLCHECK_NOT_OWNER, get_relkind_objtype(relation->rd_rel->relkind), RelationGetRelationName(relation));
}

/* Before 17, index expressions may depend on the caller's search path. */
void
brisk_restrict_search_path(void)
{
#if PG_VERSION_NUM >= 170000
	RestrictSearchPath();
#endif
}

void
brisk_reserve_shared(ParallelContext *context, Size bytes)
{
	shm_toc_estimate_chunk(&context->estimator, bytes);
	shm_toc_estimate_keys(&context->estimator, 1);
}

void
brisk_process_worker_messages(void)
{
#if PG_VERSION_NUM >= 180000
	ProcessParallelMessages();
#else
	HandleParallelMessages();
#endif
}

/* An index built over broken HOT chains lacks row versions that older snapshots see. */
bool
brisk_snapshot_may_use(Relation index, Snapshot snapshot)
{
	return !index->rd_index->indcheckxmin ||
		TransactionIdPrecedes(HeapTupleHeaderGetXmin(index->rd_indextuple->t_data), snapshot->xmin);
}

void
brisk_count_index_scan(IndexScanDesc scan)
{
	pgstat_count_index_scan(scan->indexRelation);
#if PG_VERSION_NUM >= 180000
	if (scan->instrument != NULL)
		scan->instrument->nsearches++;
#endif
}

void
brisk_share_scan_state(IndexScanDesc from, IndexScanDesc to)
{
	to->heapRelation = from->heapRelation;
	to->xs_snapshot = from->xs_snapshot;
	to->ignore_killed_tuples = from->ignore_killed_tuples;
#if PG_VERSION_NUM >= 180000
	to->instrument = from->instrument;
#endif
}

/* An MVCC snapshot sees at most one member of a HOT chain. */
bool
brisk_fetch_row(IndexScanDesc scan, ItemPointerData tid, TupleTableSlot *slot, bool *all_dead)
{
	bool		more = false;

	return table_index_fetch_tuple(scan->xs_heapfetch, &tid, scan->xs_snapshot, slot, &more, all_dead);
}

void
brisk_form_index_values(IndexInfo *info, TupleTableSlot *slot, EState *estate,
						Datum *values, bool *isnull)
{
	ResetPerTupleExprContext(estate);
	GetPerTupleExprContext(estate)->ecxt_scantuple = slot;
	FormIndexDatum(info, slot, estate, values, isnull);
}

bool
brisk_collation_is_bytewise(Oid collation)
{
#if PG_VERSION_NUM >= 180000
	return pg_newlocale_from_collation(collation)->collate_is_c;
#else
	return lc_collate_is_c(collation);
#endif
}

int
brisk_compare_enums(Oid a, Oid b)
{
	/* enum_cmp caches one type here, and the next call may be for another. */
	FmgrInfo	cache = {.fn_mcxt = CurrentMemoryContext};

	return DatumGetInt32(CallerFInfoFunctionCall2(enum_cmp, &cache, InvalidOid,
												  ObjectIdGetDatum(a), ObjectIdGetDatum(b)));
}

float4
brisk_enum_rank(Oid value)
{
	HeapTuple	row = SearchSysCache1(ENUMOID, ObjectIdGetDatum(value));
	float4		rank;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "cache lookup failed for enum value %u", value);
	rank = ((Form_pg_enum) GETSTRUCT(row))->enumsortorder;
	ReleaseSysCache(row);
	return rank;
}

RangeType *
brisk_make_range(TypeCacheEntry *type, RangeBound *lower, RangeBound *upper, bool empty)
{
#if PG_VERSION_NUM >= 160000
	return range_serialize(type, lower, upper, empty, NULL);
#else
	return range_serialize(type, lower, upper, empty);
#endif
}

Datum
brisk_make_inet(const uint8 *address, size_t length, uint8 bits)
{
	inet	   *value = palloc0(sizeof(inet));

	ip_family(value) = length == 4 ? PGSQL_AF_INET : PGSQL_AF_INET6;
	ip_bits(value) = bits;
	memcpy(ip_addr(value), address, ip_addrsize(value));
	SET_INET_VARSIZE(value);
	return InetPGetDatum(value);
}

const uint8 *
brisk_read_inet(Datum datum, size_t *length, uint8 *bits)
{
	inet	   *value = DatumGetInetPP(datum);

	*length = ip_addrsize(value);
	*bits = ip_bits(value);
	return ip_addr(value);
}

void
brisk_column_statistics(PlannerInfo *root, IndexOptInfo *index, int column,
						double *distinct, double *correlation)
{
	TargetEntry *key = list_nth(index->indextlist, column);
	VariableStatData statistics;
	AttStatsSlot slot;
	bool		is_guess;

	examine_variable(root, (Node *) key->expr, index->rel->relid, &statistics);
	*distinct = get_variable_numdistinct(&statistics, &is_guess);
	*correlation = 0;
	if (HeapTupleIsValid(statistics.statsTuple) &&
		get_attstatsslot(&slot, statistics.statsTuple, STATISTIC_KIND_CORRELATION, InvalidOid,
						 ATTSTATSSLOT_NUMBERS))
	{
		if (slot.stacoll == index->indexcollations[column])
			*correlation = slot.numbers[0];
		free_attstatsslot(&slot);
	}
	ReleaseVariableStats(statistics);
}
