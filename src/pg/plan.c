/* What a data-changing plan would notice if its work were done in another order. */
#include "shim.h"

#include "access/transam.h"
#include "catalog/pg_proc.h"
#include "executor/execPartition.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/lsyscache.h"

/* Whether nothing can fail for a row after its index entries are made, and so hide a duplicate. */
bool
brisk_ends_with_indexes(ModifyTableState *state)
{
	ModifyTable *plan = (ModifyTable *) state->ps.plan;
	ListCell   *list;
	ListCell   *item;

	foreach(list, plan->withCheckOptionLists)
		foreach(item, lfirst(list))
			if (lfirst_node(WithCheckOption, item)->kind == WCO_VIEW_CHECK)
				return false;
	foreach(list, plan->returningLists)
		foreach(item, lfirst(list))
			if (!IsA(lfirst_node(TargetEntry, item)->expr, Var))
				return false;
	return true;
}

/*
 * A user's stable function may call a volatile one, which would read the target. The volatile
 * functions listed here read no table, and usually make keys.
 */
static bool
is_sensitive_function(Oid function, void *context)
{
	static const char *const generators[] = {"nextval", "gen_random_uuid", "uuidv4", "uuidv7",
	"random", "clock_timestamp"};
	char		volatility = func_volatile(function);

	if (function >= FirstNormalObjectId)
		return volatility != PROVOLATILE_IMMUTABLE;
	if (volatility != PROVOLATILE_VOLATILE)
		return false;
	for (size_t i = 0; i < lengthof(generators); i++)
		if (strcmp(get_func_name(function), generators[i]) == 0)
			return false;
	return true;
}

static bool
is_sensitive_expression(Node *node, void *context)
{
	return node != NULL &&
		(check_functions_in_node(node, is_sensitive_function, NULL) ||
		 expression_tree_walker(node, is_sensitive_expression, NULL));
}

static bool
is_sensitive_plan(PlanState *state, void *context)
{
	Plan	   *plan = state->plan;
	void	   *own = NULL;

	switch (nodeTag(plan))
	{
		case T_Result:
			own = ((Result *) plan)->resconstantqual;
			break;
		case T_ValuesScan:
			own = ((ValuesScan *) plan)->values_lists;
			break;
		case T_FunctionScan:
			own = ((FunctionScan *) plan)->functions;
			break;
		case T_NestLoop:
			own = ((Join *) plan)->joinqual;
			break;
		case T_HashJoin:
			own = list_make2(((Join *) plan)->joinqual, ((HashJoin *) plan)->hashclauses);
			break;
		case T_MergeJoin:
			own = list_make2(((Join *) plan)->joinqual, ((MergeJoin *) plan)->mergeclauses);
			break;
		case T_IndexScan:
			own = list_make2(((IndexScan *) plan)->indexqual, ((IndexScan *) plan)->indexorderby);
			break;
		case T_IndexOnlyScan:
			own = list_make2(((IndexOnlyScan *) plan)->indexqual, ((IndexOnlyScan *) plan)->indexorderby);
			break;
		case T_BitmapIndexScan:
			own = ((BitmapIndexScan *) plan)->indexqual;
			break;
		case T_WindowAgg:
			own = list_make2(((WindowAgg *) plan)->startOffset, ((WindowAgg *) plan)->endOffset);
			break;
		case T_Limit:
			own = list_make2(((Limit *) plan)->limitOffset, ((Limit *) plan)->limitCount);
			break;
		case T_Agg:
		case T_Append:
		case T_BitmapAnd:
		case T_BitmapHeapScan:
		case T_BitmapOr:
		case T_CteScan:
		case T_Group:
		case T_Hash:
		case T_IncrementalSort:
		case T_Material:
		case T_Memoize:
		case T_MergeAppend:
		case T_NamedTuplestoreScan:
		case T_ProjectSet:
		case T_SeqScan:
		case T_SetOp:
		case T_Sort:
		case T_SubqueryScan:
		case T_Unique:
			break;
		default:
			return true;
	}
	return is_sensitive_expression((Node *) list_make3(own, plan->targetlist, plan->qual), NULL) ||
		planstate_tree_walker(state, is_sensitive_plan, NULL);
}

/* Whether an INSERT's input gives the same rows, and no other effects, if it runs ahead. */
bool
brisk_may_read_ahead(ModifyTableState *state)
{
	ModifyTable *plan = (ModifyTable *) state->ps.plan;
	List	   *own = list_make4(plan->onConflictSet, plan->onConflictWhere, plan->returningLists,
								 plan->withCheckOptionLists);
	ListCell   *item;

	foreach(item, outerPlan(plan)->targetlist)
		if (lfirst_node(TargetEntry, item)->resjunk)
			return false;
	/* The plan of a CTE hangs on the statement, and not on its input. */
	foreach(item, state->ps.state->es_subplanstates)
		if (lfirst(item) != NULL && is_sensitive_plan(lfirst(item), NULL))
			return false;
	return !contain_volatile_functions((Node *) own) && !contain_subplans((Node *) own) &&
		!is_sensitive_plan(outerPlanState(state), NULL);
}

/* Returns the table that an INSERT will put the row in, and makes *row a row of that table. */
Relation
brisk_route(ModifyTableState *state, TupleTableSlot **row)
{
	ResultRelInfo *target = state->resultRelInfo;
	TupleConversionMap *map = NULL;

	if (state->mt_partition_tuple_routing != NULL)
	{
		target = ExecFindPartition(state, target, state->mt_partition_tuple_routing, *row, state->ps.state);
#if PG_VERSION_NUM >= 160000
		map = ExecGetRootToChildMap(target, state->ps.state);
#else
		map = target->ri_RootToPartitionMap;
#endif
	}
	if (map != NULL)
		*row = execute_attr_map_slot(map->attrMap, *row, target->ri_PartitionTupleSlot);
	slot_getallattrs(*row);
	return target->ri_RelationDesc;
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
