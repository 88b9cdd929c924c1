/* Reads the table that a hash join has built. This is C for the macros through which that is reached. */
#include "ffi/shim.h"

#include "executor/hashjoin.h"

/* Returns how many rows the table has, or -1 unless all are in memory. The join is asking for an outer row. */
double
brisk_hashed_rows(HashJoinState *join)
{
	HashJoinTable table = join->hj_HashTable;

	return table != NULL && table->nbatch == 1 && table->curbatch == 0 ? table->totalTuples : -1;
}

/* Visits one column's values that are not NULL, in such a table. */
void
brisk_visit_hashed(HashJoinState *join, int column, void (*visit) (Datum, void *), void *context)
{
	HashJoinTable table = join->hj_HashTable;
	bool		is_shared = table->parallel_state != NULL;

	for (int bucket = 0; bucket < table->nbuckets; bucket++)
	{
		HashJoinTuple entry = is_shared
			? dsa_get_address(table->area, dsa_pointer_atomic_read(&table->buckets.shared[bucket]))
			: table->buckets.unshared[bucket];

		CHECK_FOR_INTERRUPTS();
		for (; entry != NULL; entry = is_shared ? dsa_get_address(table->area, entry->next.shared) : entry->next.unshared)
		{
			HeapTupleData row = {.t_data = (HeapTupleHeader) ((char *) HJTUPLE_MINTUPLE(entry) - MINIMAL_TUPLE_OFFSET)};
			bool		isnull;
			Datum		value = heap_getattr(&row, column, join->hj_HashTupleSlot->tts_tupleDescriptor, &isnull);

			if (!isnull)
				visit(value, context);
		}
	}
}
