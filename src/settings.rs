//! The `brisk.*` settings.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

pub static ENABLE_STOCK_GIN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_STOCK_GIST: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_GIST_SCAN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_GIST_INSERT: GucSetting<bool> = GucSetting::<bool>::new(true);

pub static ENABLE_BTREE_BUILD: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_BTREE_INSERT: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_FKEY_PROBE: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_HASH_BUILD: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_SHARED_SCAN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_BATCHING: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_UNIQUE_BATCHING: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_PREFETCH: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_PREFETCH_WORKER: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_CACHE_SCAN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_CACHE_WORKER: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_CACHE_JOIN_FILTER: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static EAGER: GucSetting<bool> = GucSetting::<bool>::new(false);
pub static LOG_COUNTERS: GucSetting<bool> = GucSetting::<bool>::new(false);
static BATCH_MEM: GucSetting<i32> = GucSetting::<i32>::new(64 << 10);

static CACHE_SIZE: GucSetting<i32> = GucSetting::<i32>::new(1 << 20);
static SKIP_VALIDATION: GucSetting<bool> = GucSetting::<bool>::new(false);
static SPOIL_GUESSES: GucSetting<bool> = GucSetting::<bool>::new(false);

/// In bytes.
pub fn cache_size() -> usize {
    CACHE_SIZE.get() as usize * 1024
}

/// Lets a test show that it would notice a stale block. A release build has no such switch.
#[inline]
pub fn skips_validation() -> bool {
    cfg!(feature = "pg_test") && SKIP_VALIDATION.get()
}

/// Lets a test show that an index is right whatever the guess at its collation. A release build has no such switch.
pub fn spoils_guesses() -> bool {
    cfg!(feature = "pg_test") && SPOIL_GUESSES.get()
}

/// In bytes.
pub fn batch_mem() -> usize {
    BATCH_MEM.get() as usize * 1024
}

pub fn register() {
    let switch = |name, summary, detail, setting| {
        let (context, flags) = (GucContext::Userset, GucFlags::EXPLAIN);
        GucRegistry::define_bool_guc(name, summary, detail, setting, context, flags);
    };
    switch(
        c"brisk.enable_stock_gin",
        c"Builds, fills and searches ordinary gin indexes with the code of brisk_gin.",
        c"When off, PostgreSQL's own code does.",
        &ENABLE_STOCK_GIN,
    );
    switch(
        c"brisk.enable_stock_gist",
        c"Builds, fills and searches ordinary gist indexes with the code of brisk_gist.",
        c"When off, PostgreSQL's own code does.",
        &ENABLE_STOCK_GIST,
    );
    switch(
        c"brisk.enable_gist_scan",
        c"Searches GiST indexes by comparing keys in place.",
        c"When off, PostgreSQL's own GiST scan runs.",
        &ENABLE_GIST_SCAN,
    );
    switch(
        c"brisk.enable_gist_insert",
        c"Lets every column guide inserts into GiST indexes.",
        c"When off, PostgreSQL's own GiST descent runs.",
        &ENABLE_GIST_INSERT,
    );
    switch(
        c"brisk.enable_btree_build",
        c"Builds ordinary B-trees by sorting their keys as bytes.",
        c"When off, PostgreSQL's own B-tree build runs.",
        &ENABLE_BTREE_BUILD,
    );
    switch(
        c"brisk.enable_btree_insert",
        c"Finds the place of a new B-tree entry by comparing keys in place.",
        c"When off, PostgreSQL's own B-tree descent runs.",
        &ENABLE_BTREE_INSERT,
    );
    switch(
        c"brisk.enable_fkey_probe",
        c"Checks foreign keys by probing the parent's index.",
        c"When off, PostgreSQL runs a query for each check.",
        &ENABLE_FKEY_PROBE,
    );
    switch(
        c"brisk.enable_hash_build",
        c"Builds ordinary hash indexes by sorting their entries by bucket.",
        c"When off, PostgreSQL's own hash build runs.",
        &ENABLE_HASH_BUILD,
    );
    switch(
        c"brisk.enable_shared_scan",
        c"Lets a command that rebuilds a table's B-trees read the table once for several.",
        c"When off, each build reads the table.",
        &ENABLE_SHARED_SCAN,
    );
    switch(
        c"brisk.enable_batching",
        c"Lets a statement gather index entries, and apply them together.",
        c"When off, each entry goes in with its row.",
        &ENABLE_BATCHING,
    );
    switch(
        c"brisk.enable_unique_batching",
        c"Lets a statement work on later rows while a unique check waits for its leaf.",
        c"When off, a statement with several faulty rows always names the first.",
        &ENABLE_UNIQUE_BATCHING,
    );
    switch(
        c"brisk.enable_prefetch",
        c"Reads the B-tree leaves that a statement will need ahead of its inserts.",
        c"When off, each insert waits for its own leaf.",
        &ENABLE_PREFETCH,
    );
    switch(
        c"brisk.enable_prefetch_worker",
        c"Lets a background worker start the reads of a statement that prefetches many leaves.",
        c"When off, the statement starts them itself.",
        &ENABLE_PREFETCH_WORKER,
    );
    switch(
        c"brisk.enable_cache_scan",
        c"Lets the planner scan a table's cached columns.",
        c"When off, new plans read the heap.",
        &ENABLE_CACHE_SCAN,
    );
    switch(
        c"brisk.enable_cache_worker",
        c"Lets a query ask a background worker to cache the blocks that it has missed.",
        c"When off, only brisk.cache() fills the cache.",
        &ENABLE_CACHE_WORKER,
    );
    switch(
        c"brisk.enable_cache_join_filter",
        c"Lets a scan of cached columns drop the rows for which a hash join has no partner.",
        c"When off, the join gets them all.",
        &ENABLE_CACHE_JOIN_FILTER,
    );
    if cfg!(feature = "pg_test") {
        switch(
            c"brisk.skip_validation",
            c"Gives wrong answers.",
            c"This is for tests.",
            &SKIP_VALIDATION,
        );
        switch(
            c"brisk.spoil_guesses",
            c"Guesses wrongly at every collation.",
            c"This is for tests.",
            &SPOIL_GUESSES,
        );
    }
    #[cfg(feature = "pg_test")]
    crate::pg::process::session::define_failing_allocations(c"brisk.fail_allocations_from");
    switch(
        c"brisk.eager",
        c"Takes every fast path that is safe, even where it cannot win.",
        c"This is for tests.",
        &EAGER,
    );
    GucRegistry::define_bool_guc(
        c"brisk.log_counters",
        c"Logs a connection's counters when it ends.",
        c"Counters that are zero are left out.",
        &LOG_COUNTERS,
        GucContext::Suset,
        GucFlags::default(),
    );
    GucRegistry::define_int_guc(
        c"brisk.batch_mem",
        c"Sets the memory for the index entries that one statement gathers.",
        c"They are applied whenever it is used up.",
        &BATCH_MEM,
        64,
        i32::MAX,
        GucContext::Userset,
        GucFlags::UNIT_KB | GucFlags::EXPLAIN,
    );
    GucRegistry::define_int_guc(
        c"brisk.cache_size",
        c"Sets the most shared memory that the column cache takes.",
        c"A change empties the cache.",
        &CACHE_SIZE,
        1 << 10,
        1 << 30,
        GucContext::Sighup,
        GucFlags::UNIT_KB,
    );
    crate::pg::process::session::reserve_settings(c"brisk");
}
