/*
 * What a build of an ordinary B-tree asks of core. This is C for the macros that read its options, for
 * nbtree's search key, and for an error that names its constraint.
 */
#include "ffi/shim.h"

BriskBtreePlan
brisk_btree_plan(Relation index)
{
	/* With no tuple, this does not look for the metapage, which is yet to be written. */
	BTScanInsert key = _bt_mkscankey(index, NULL);

	key->allequalimage = _bt_allequalimage(index, true);
	return (BriskBtreePlan) {
		.key = key,
		.fillfactor = BTGetFillFactor(index),
		.is_all_equal_image = key->allequalimage,
		.wants_posting_lists = BTGetDeduplicateItems(index),
	};
}

IndexTuple
brisk_btree_separate(Relation index, IndexTuple left, IndexTuple right, void *key)
{
	return _bt_truncate(index, left, right, key);
}

/* Programs match these texts, so they are core's, and core's translations apply. */
void
brisk_btree_refuse_duplicate(Relation table, Relation index, Datum *values, bool *isnull)
{
	const char *name = RelationGetRelationName(index);
	/* NULL if the user may not read these columns. */
	const char *key = BuildIndexValueDescription(index, values, isnull);

	ereport(ERROR,
			errcode(ERRCODE_UNIQUE_VIOLATION),
			errtableconstraint(table, name),
			errmsg("could not create unique index \"%s\"", name),
			key == NULL ? errdetail("Duplicate keys exist.") : errdetail("Key %s is duplicated.", key));
}
