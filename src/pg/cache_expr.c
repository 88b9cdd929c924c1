/* The expressions of a cache scan: which it can take on itself, and how it runs the others. */
#include "shim.h"

#include "access/transam.h"
#include "catalog/objectaccess.h"
#include "catalog/pg_proc.h"
#include "commands/explain.h"
#if PG_VERSION_NUM >= 180000
#include "commands/explain_format.h"
#include "commands/explain_state.h"
#endif
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "utils/acl.h"
#include "utils/lsyscache.h"
#include "utils/ruleutils.h"
#include "utils/typcache.h"

static Var *
as_column(void *expression)
{
	Node	   *node = expression;

	while (IsA(node, RelabelType))
		node = (Node *) ((RelabelType *) node)->arg;
	return IsA(node, Var) ? (Var *) node : NULL;
}

static bool
has_column_or_placeholder(Node *node)
{
	return contain_var_clause(node) || pull_var_clause(node, PVC_INCLUDE_PLACEHOLDERS) != NIL;
}

/*
 * Whether it tests a column for NULL, or against a value that is the same for the whole scan. These
 * run ahead of row security, and on rows that have since been deleted, so they must be leakproof.
 */
bool
brisk_is_simple_condition(Expr *clause)
{
	OpExpr	   *test = (OpExpr *) clause;
	Node	   *operand;
	Oid			function;

	if (IsA(clause, NullTest))
		return !((NullTest *) clause)->argisrow && as_column(((NullTest *) clause)->arg) != NULL;
	if (!IsA(clause, OpExpr) || list_length(test->args) != 2)
		return false;
	if (as_column(linitial(test->args)) != NULL)
		operand = lsecond(test->args);
	else if (as_column(lsecond(test->args)) != NULL)
		operand = linitial(test->args);
	else
		return false;
	function = get_opcode(test->opno);
	return !has_column_or_placeholder(operand) && !contain_subplans(operand) &&
		!contain_volatile_functions((Node *) clause) && func_strict(function) && get_func_leakproof(function);
}

/* Whether it is a built-in aggregate of all rows, and of a column or of nothing. */
bool
brisk_is_simple_aggregate(Expr *expression, Var **argument)
{
	Aggref	   *call = (Aggref *) expression;

	if (!IsA(call, Aggref) || call->aggfnoid >= FirstGenbkiObjectId || list_length(call->args) > 1 ||
		call->aggdistinct != NIL || call->aggorder != NIL || call->aggfilter != NULL)
		return false;
	*argument = call->args != NIL ? as_column(linitial_node(TargetEntry, call->args)->expr) : NULL;
	return call->args == NIL || *argument != NULL;
}

static bool
has_parameter(Node *node, void *context)
{
	return node != NULL && (IsA(node, Param) || expression_tree_walker(node, has_parameter, NULL));
}

/* Whether a simple condition's operand takes any computing. */
bool
brisk_operand_may_fail(Expr *clause)
{
	ListCell   *item;

	if (!IsA(clause, OpExpr))
		return false;
	foreach(item, ((OpExpr *) clause)->args)
	{
		Node	   *argument = lfirst(item);

		while (IsA(argument, RelabelType))
			argument = (Node *) ((RelabelType *) argument)->arg;
		if (!IsA(argument, Var) && !IsA(argument, Const) && !IsA(argument, SQLValueFunction) &&
			!(IsA(argument, Param) && ((Param *) argument)->paramkind == PARAM_EXTERN))
			return true;
	}
	return false;
}

/* Whether a condition on a table's partition key has a value that only the executor will know. */
bool
brisk_may_prune_later(RelOptInfo *table)
{
	Bitmapset  *key = NULL;
	ListCell   *item;

	for (int i = 0; i < table->part_scheme->partnatts; i++)
		pull_varattnos((Node *) table->partexprs[i], table->relid, &key);
	foreach(item, table->baserestrictinfo)
	{
		Node	   *clause = (Node *) lfirst_node(RestrictInfo, item)->clause;
		Bitmapset  *columns = NULL;

		pull_varattnos(clause, table->relid, &columns);
		if (bms_overlap(columns, key) && (has_parameter(clause, NULL) || contain_mutable_functions(clause)))
			return true;
	}
	return false;
}

void
brisk_require_execute(Oid aggregate)
{
#if PG_VERSION_NUM >= 160000
	AclResult	result = object_aclcheck(ProcedureRelationId, aggregate, GetUserId(), ACL_EXECUTE);
#else
	AclResult	result = pg_proc_aclcheck(aggregate, GetUserId(), ACL_EXECUTE);
#endif

	if (result != ACLCHECK_OK)
		aclcheck_error(result, OBJECT_AGGREGATE, get_func_name(aggregate));
	InvokeFunctionExecuteHook(aggregate);
}

/* The operator's B-tree strategy for the column's type, as if the column came first. */
static void
find_strategy(BriskCondition *condition, Oid operator, Oid type)
{
	Oid			family = lookup_type_cache(getBaseType(type), TYPECACHE_BTREE_OPFAMILY)->btree_opf;
	int			strategy = get_op_opfamily_strategy(operator, family);

	condition->is_negated = strategy == 0 && get_op_opfamily_strategy(get_negator(operator), family) == BTEqualStrategyNumber;
	if (condition->is_negated)
		strategy = BTEqualStrategyNumber;
	condition->strategy = strategy != 0 && condition->is_commuted ? BTCommuteStrategyNumber(strategy) : strategy;
}

/* Takes a simple condition whose column refers to the scan's own tuple. */
BriskCondition *
brisk_prepare_condition(Expr *clause, PlanState *node)
{
	BriskCondition *condition = palloc0(sizeof(BriskCondition));
	OpExpr	   *test = (OpExpr *) clause;
	Var		   *column;
	Expr	   *operand;

	if (IsA(clause, NullTest))
	{
		condition->column = as_column(((NullTest *) clause)->arg)->varattno - 1;
		condition->is_negated = ((NullTest *) clause)->nulltesttype == IS_NOT_NULL;
		return condition;
	}
	condition->is_commuted = as_column(linitial(test->args)) == NULL;
	column = as_column(list_nth(test->args, condition->is_commuted));
	operand = list_nth(test->args, !condition->is_commuted);
	condition->column = column->varattno - 1;
	condition->operand = ExecInitExpr(operand, node);
	condition->operand_type = getBaseType(exprType((Node *) operand));
	condition->collation = test->inputcollid;
	fmgr_info(test->opfuncid, &condition->function);
	fmgr_info_set_expr((Node *) test, &condition->function);
	find_strategy(condition, test->opno, column->vartype);
	return condition;
}

Datum
brisk_evaluate(ExprState *expression, ExprContext *context, bool *is_null)
{
	return ExecEvalExprSwitchContext(expression, context, is_null);
}

/* Clears the mask for each value that fails the condition. It looks at no value that the mask lacks. */
void
brisk_test_values(BriskCondition *condition, Datum operand, const Datum *values, uint8 *mask, size_t count)
{
	LOCAL_FCINFO(call, 2);

	InitFunctionCallInfoData(*call, &condition->function, 2, condition->collation, NULL, NULL);
	for (size_t i = 0; i < count; i++)
	{
		if (mask[i] == 0)
			continue;
		call->args[condition->is_commuted] = (NullableDatum) {values[i], false};
		call->args[!condition->is_commuted] = (NullableDatum) {operand, false};
		call->isnull = false;
		if (!DatumGetBool(FunctionCallInvoke(call)) || call->isnull)
			mask[i] = 0;
	}
}

/* Whether the node's own tuple passes the conditions that are left to the executor. */
bool
brisk_passes(ScanState *node)
{
	ExprContext *context = node->ps.ps_ExprContext;

	CHECK_FOR_INTERRUPTS();
	ResetExprContext(context);
	context->ecxt_scantuple = node->ss_ScanTupleSlot;
	if (ExecQual(node->ps.qual, context))
		return true;
	InstrCountFiltered1(node, 1);
	return false;
}

/* The node's output for its own tuple, or NULL if that does not pass. */
TupleTableSlot *
brisk_output(ScanState *node)
{
	if (!brisk_passes(node))
		return NULL;
	return node->ps.ps_ProjInfo != NULL ? ExecProject(node->ps.ps_ProjInfo) : node->ss_ScanTupleSlot;
}

/* Returns whether the plan has run. */
bool
brisk_explain_conditions(CustomScanState *node, List *ancestors, void *state)
{
	ExplainState *es = state;
	CustomScan *plan = (CustomScan *) node->ss.ps.plan;

	if (plan->custom_exprs != NIL)
	{
		List	   *context = set_deparse_context_plan(es->deparse_cxt, &plan->scan.plan, ancestors);
		Node	   *all = (Node *) make_ands_explicit(plan->custom_exprs);

		ExplainPropertyText("Vector Filter", deparse_expression(all, context, es->verbose, false), es);
	}
	return es->analyze;
}

void
brisk_explain_count(const char *label, uint64 count, void *state)
{
	ExplainPropertyUInteger(label, NULL, count, state);
}

void
brisk_materialize_slot(TupleTableSlot *slot)
{
	ExecMaterializeSlot(slot);
}
