/*
 * The table brisk.cached_columns, and the type of its one column.
 *
 * A value of that type is a table's OID and a column's number, so it follows renames. Its text is
 * their names, so it survives a dump and a restore, which change both.
 */
#include "shim.h"

#include "access/genam.h"
#include "access/heapam.h"
#include "access/xact.h"
#include "catalog/dependency.h"
#include "catalog/namespace.h"
#include "commands/extension.h"
#include "utils/builtins.h"
#include "utils/inval.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"
#include "utils/varlena.h"

#define PACK(table, column) ((uint64) (table) << 16 | (uint16) (column))
#define TABLE_OF(value) ((Oid) ((value) >> 16))
#define COLUMN_OF(value) ((AttrNumber) (value))

/* A column that a partial restore lacks becomes a dead value, and not an error. */
uint64
brisk_parse_table_column(const char *name)
{
	List	   *parts = textToQualifiedNameList(cstring_to_text(name));
	const char *column;
	Oid			table;

	if (list_length(parts) < 2)
		ereport(ERROR,
				errcode(ERRCODE_INVALID_TEXT_REPRESENTATION),
				errmsg("invalid name of a table's column: \"%s\"", name),
				errhint("Write it as schema.table.column."));
	column = strVal(llast(parts));
	table = RangeVarGetRelid(makeRangeVarFromNameList(list_delete_last(parts)), NoLock, true);
	return OidIsValid(table) ? PACK(table, get_attnum(table, column)) : 0;
}

static bool
is_live(uint64 value)
{
	HeapTuple	row = SearchSysCacheAttNum(TABLE_OF(value), COLUMN_OF(value));

	if (row != NULL)
		ReleaseSysCache(row);
	return row != NULL;
}

char *
brisk_print_table_column(uint64 value)
{
	Oid			table = TABLE_OF(value);
	const char *name = get_rel_name(table);

	if (name == NULL || !is_live(value))
		return pstrdup("-.-");
	return psprintf("%s.%s", quote_qualified_identifier(get_namespace_name(get_rel_namespace(table)), name),
					quote_identifier(get_attname(table, COLUMN_OF(value), false)));
}

/* InvalidOid without the extension. Anyone might then own a table of that name. */
Oid
brisk_definitions_table(void)
{
	Oid			table = get_relname_relid("cached_columns", get_namespace_oid("brisk", true));
	Oid			owner = OidIsValid(table) ? getExtensionOfObject(RelationRelationId, table) : InvalidOid;

	return OidIsValid(owner) && owner == get_extension_oid("pg_brisk", true) ? table : InvalidOid;
}

static uint64
value_of(HeapTuple row, Relation definitions)
{
	bool		is_null;

	return DatumGetUInt64(heap_getattr(row, 1, RelationGetDescr(definitions), &is_null));
}

/* Returns a list in which each table's OID is followed by a column's number. */
List *
brisk_read_definitions(Oid oid)
{
	Relation	definitions = try_table_open(oid, AccessShareLock);
	SysScanDesc scan;
	HeapTuple	row;
	List	   *pairs = NIL;

	if (definitions == NULL)
		return NIL;
	scan = systable_beginscan(definitions, InvalidOid, false, NULL, 0, NULL);
	while ((row = systable_getnext(scan)) != NULL)
	{
		uint64		value = value_of(row, definitions);

		pairs = lappend_oid(lappend_oid(pairs, TABLE_OF(value)), (uint16) COLUMN_OF(value));
	}
	systable_endscan(scan);
	table_close(definitions, AccessShareLock);
	return pairs;
}

/* Replaces the table's columns, and returns whether it had any. It clears out dead values too. */
bool
brisk_write_definition(Oid oid, Oid table, const AttrNumber *columns, int count)
{
	Relation	definitions = table_open(oid, RowExclusiveLock);
	SysScanDesc scan;
	HeapTuple	row;
	bool		had_any = false;

	LockDatabaseObject(oid, table, 0, ExclusiveLock);
	scan = systable_beginscan(definitions, InvalidOid, false, NULL, 0, NULL);
	while ((row = systable_getnext(scan)) != NULL)
	{
		uint64		value = value_of(row, definitions);
		bool		is_dead = !is_live(value);
		TM_FailureData failure;

		/* Another transaction may have got to a dead one first, which is as good. */
		if (is_dead || TABLE_OF(value) == table)
			(void) heap_delete(definitions, &row->t_self, GetCurrentCommandId(true), InvalidSnapshot,
							   !is_dead, &failure, false);
		had_any |= !is_dead && TABLE_OF(value) == table;
	}
	systable_endscan(scan);

	for (int i = 0; i < count; i++)
	{
		Datum		value = UInt64GetDatum(PACK(table, columns[i]));
		bool		is_null = false;

		simple_heap_insert(definitions, heap_form_tuple(RelationGetDescr(definitions), &value, &is_null));
	}
	CacheInvalidateRelcache(definitions);
	table_close(definitions, NoLock);
	CommandCounterIncrement();
	return had_any;
}
