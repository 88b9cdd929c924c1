/* What the process that merges a pending list needs to know of its database. */
#include "shim.h"

#include "catalog/pg_database.h"
#include "postmaster/autovacuum.h"
#include "storage/proc.h"
#include "utils/syscache.h"

Oid
brisk_database_owner(void)
{
	HeapTuple	row = SearchSysCache1(DATABASEOID, ObjectIdGetDatum(MyDatabaseId));
	Oid			owner;

	if (!HeapTupleIsValid(row))
		elog(ERROR, "database %u is not in the catalog", MyDatabaseId);
	owner = ((Form_pg_database) GETSTRUCT(row))->datdba;
	ReleaseSysCache(row);
	return owner;
}

/* Names the role that may signal this process. It gives the process no rights, and takes none. */
void
brisk_answer_to(Oid role)
{
	MyProc->roleId = role;
}

/* Whether a command holds, or waits for, a lock that keeps new connections out of our database. */
bool
brisk_is_database_claimed(void)
{
	LOCKTAG		tag;

	SET_LOCKTAG_OBJECT(tag, InvalidOid, DatabaseRelationId, MyDatabaseId, 0);
	if (LockAcquire(&tag, RowExclusiveLock, false, true) == LOCKACQUIRE_NOT_AVAIL)
		return true;
	LockRelease(&tag, RowExclusiveLock, false);
	return false;
}

/* In kilobytes. */
int
brisk_vacuum_work_mem(void)
{
	return MyBackendType == B_AUTOVAC_WORKER && autovacuum_work_mem >= 0 ? autovacuum_work_mem : maintenance_work_mem;
}
