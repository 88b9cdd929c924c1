/*
 * The column cache's shared memory: dynamic segments, and one lock. The control struct is small
 * enough for the slack that the server keeps, so this needs no preloading.
 */
#include "shim.h"

#include "storage/dsm.h"
#include "storage/lwlock.h"
#include "storage/shmem.h"
#include "utils/memutils.h"
#include "utils/timestamp.h"

/* The cache leaves this much of the system's shared memory to parallel queries. */
#define HEADROOM ((Size) 32 << 20)
#define RETRY_MILLISECONDS 60000

typedef struct Control
{
	LWLock		lock;
	/* Goes up when the cache is discarded. */
	uint64		generation;
	Size		size;
	TimestampTz configured_at;
	TimestampTz refused_at;
	int			count;
	dsm_handle	handles[BRISK_CACHE_SEGMENTS];
} Control;

static Control *control;

/* What this backend has mapped. */
static uint64 generation;
static dsm_segment *segments[BRISK_CACHE_SEGMENTS];
static BriskCacheMap map;

static void
find_control(void)
{
	bool		found;
	Control    *shared;

	LWLockAcquire(AddinShmemInitLock, LW_EXCLUSIVE);
	shared = ShmemInitStruct("pg_brisk cache", sizeof(Control), &found);
	if (!found)
	{
		memset(shared, 0, sizeof(Control));
		LWLockInitialize(&shared->lock, LWLockNewTrancheId());
	}
	LWLockRelease(AddinShmemInitLock);
	LWLockRegisterTranche(shared->lock.tranche, "BriskCache");
	control = shared;
}

static void
adopt(dsm_segment *segment)
{
	dsm_pin_mapping(segment);
	segments[map.count] = segment;
	map.addresses[map.count++] = dsm_segment_address(segment);
}

static void
catch_up(void)
{
	while (generation != control->generation && map.count > 0)
		dsm_detach(segments[--map.count]);
	generation = control->generation;
	map.size = control->size;
	while (map.count < control->count)
	{
		dsm_segment *segment = dsm_attach(control->handles[map.count]);

		if (segment == NULL)
			elog(ERROR, "a segment of the pg_brisk cache is gone");
		adopt(segment);
	}
}

const BriskCacheMap *
brisk_cache_lock(bool is_exclusive)
{
	if (control == NULL)
		find_control();
	LWLockAcquire(&control->lock, is_exclusive ? LW_EXCLUSIVE : LW_SHARED);
	catch_up();
	return &map;
}

void
brisk_cache_unlock(void)
{
	LWLockRelease(&control->lock);
}

/* Discards the cache if its size is another, unless this backend has yet to read the new setting. */
void
brisk_cache_configure(Size size)
{
	brisk_cache_lock(true);
	if (control->size != size && PgReloadTime >= control->configured_at)
	{
		while (control->count > 0)
			dsm_unpin_segment(control->handles[--control->count]);
		control->generation++;
		control->size = size;
		control->configured_at = PgReloadTime;
		control->refused_at = 0;
		catch_up();
	}
	brisk_cache_unlock();
}

/* Returns NULL, and says so in the log, if the system has no room. */
static dsm_segment *
try_segment(Size bytes)
{
	const char *reason = NULL;
	dsm_segment *headroom = brisk_try_segment(HEADROOM, &reason);
	dsm_segment *segment = headroom != NULL ? brisk_try_segment(bytes, &reason) : NULL;

	if (headroom != NULL)
		dsm_detach(headroom);
	if (segment != NULL)
		dsm_pin_mapping(segment);
	else
		ereport(LOG,
				errmsg("the pg_brisk cache cannot grow"),
				reason != NULL ? errdetail_internal("%s", reason) : 0,
				errhint("Lower brisk.cache_size, or give the server more shared memory."));
	return segment;
}

/*
 * Adds the segment that comes after those which the last lock showed. Returns false if the system
 * refuses it, or has lately refused one and we are not to insist.
 */
bool
brisk_cache_grow(Size bytes, bool insists)
{
	uint64		seen = generation;
	int			number = map.count;
	TimestampTz now = GetCurrentTimestamp();
	dsm_segment *segment;

	if (!insists && !TimestampDifferenceExceeds(control->refused_at, now, RETRY_MILLISECONDS))
		return false;
	segment = try_segment(bytes);
	/* One that comes from min_dynamic_shared_memory may have been used before. */
	if (segment != NULL && number == 0)
		memset(dsm_segment_address(segment), 0, bytes);

	brisk_cache_lock(true);
	if (segment == NULL)
		control->refused_at = now;
	else if (generation == seen && map.count == number)
	{
		dsm_pin_segment(segment);
		control->handles[control->count++] = dsm_segment_handle(segment);
		adopt(segment);
	}
	else
		dsm_detach(segment);
	brisk_cache_unlock();
	return segment != NULL;
}
