/* The server's macros and inline functions for plans, expressions and slots. */
#include "shim.h"

#include "utils/syscache.h"

void
brisk_walk_expression(Node *node, bool (*visit) (Node *, void *), void *context)
{
	(void) expression_tree_walker(node, visit, context);
}

void
brisk_walk_plan(PlanState *state, bool (*visit) (PlanState *, void *), void *context)
{
	(void) planstate_tree_walker(state, visit, context);
}

/* The expressions of a domain's checks, and of those of the domains under it. */
List *
brisk_domain_checks(Oid domain)
{
	/* The current context holds on to the checks through this, until it is reset. */
	DomainConstraintRef *reference = palloc0(sizeof(DomainConstraintRef));
	List	   *checks = NIL;
	ListCell   *item;

	InitDomainConstraintRef(domain, reference, CurrentMemoryContext, false);
	foreach(item, reference->constraints)
		checks = lappend(checks, lfirst_node(DomainConstraintState, item)->check_expr);
	return checks;
}

bool
brisk_is_bare_table(Oid table, int checks)
{
	HeapTuple	row = SearchSysCache1(RELOID, ObjectIdGetDatum(table));
	Form_pg_class form;
	bool		is_bare;

	if (row == NULL)
		return false;
	form = (Form_pg_class) GETSTRUCT(row);
	is_bare = !form->relhastriggers && form->relchecks == checks &&
		(form->relkind == RELKIND_PARTITIONED_TABLE || form->relam == HEAP_TABLE_AM_OID);
	ReleaseSysCache(row);
	return is_bare;
}

/* The row of an INSERT's target as one of a partition that it has opened, with all its values. */
TupleTableSlot *
brisk_row_of_partition(ResultRelInfo *partition, TupleTableSlot *row, EState *estate)
{
#if PG_VERSION_NUM >= 160000
	TupleConversionMap *map = ExecGetRootToChildMap(partition, estate);
#else
	TupleConversionMap *map = partition->ri_RootToPartitionMap;
#endif

	return map != NULL ? execute_attr_map_slot(map->attrMap, row, partition->ri_PartitionTupleSlot) : row;
}

void
brisk_deform_slot(TupleTableSlot *slot)
{
	slot_getallattrs(slot);
}

void
brisk_clear_slot(TupleTableSlot *slot)
{
	ExecClearTuple(slot);
}

/* The copy holds no pin, and no pointer into the original. */
void
brisk_copy_slot(TupleTableSlot *to, TupleTableSlot *from)
{
	ExecMaterializeSlot(ExecCopySlot(to, from));
}
