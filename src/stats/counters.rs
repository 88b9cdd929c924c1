//! This connection's counters, which `brisk.stats` shows.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::pg::hooks::transaction::EXITS;
use crate::settings;

pub(super) fn log_at_exit() {
    EXITS.subscribe(|| {
        if !settings::LOG_COUNTERS.get() {
            return;
        }
        let risen = ALL.iter().filter(|(_, counter)| counter.get() > 0);
        let list = Vec::from_iter(risen.map(|(name, counter)| format!("{name}={}", counter.get())));
        if !list.is_empty() {
            pgrx::log!("pg_brisk counters: {}", list.join(" "));
        }
    });
}

pub struct Counter(AtomicU64);

impl Counter {
    /// A backend has one thread, so this need not be one atomic step.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get() + amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

macro_rules! counters {
    ($($counter:ident = $name:literal,)+) => {
        $(pub static $counter: Counter = Counter(AtomicU64::new(0));)+
        pub static ALL: &[(&str, &Counter)] = &[$(($name, &$counter)),+];
    };
}

counters! {
    BUILD_WORKERS = "build_workers",
    BUILD_ROWS_BY_PAGE = "build_rows_by_page",
    BUILD_RUNS_SPILLED = "build_runs_spilled",
    BUILD_STRAYS = "build_strays",
    GIST_BUILDS = "gist_builds",
    GIST_CORE_BUILDS = "gist_core_builds",
    GIST_SCANS = "gist_scans",
    GIST_CORE_SCANS = "gist_core_scans",
    GIST_INSERTS = "gist_inserts",
    GIST_CORE_INSERTS = "gist_core_inserts",
    GIST_ENTRIES_KILLED = "gist_entries_killed",
    GIN_BUILDS = "gin_builds",
    GIN_BUILD_STAGES = "gin_build_stages",
    GIN_SCANS = "gin_scans",
    GIN_VERDICTS = "gin_verdicts",
    GIN_TERMS_SKIPPED = "gin_terms_skipped",
    GIN_ROWS_LISTED = "gin_rows_listed",
    GIN_BATCHES_MERGED = "gin_batches_merged",
    GIN_BATCHES_SPILLED = "gin_batches_spilled",
    GIN_PAGES_MERGED = "gin_pages_merged",
    GIN_PAGES_SUMMARIZED = "gin_pages_summarized",
    GIN_WORKERS_STARTED = "gin_workers_started",
    BTREE_BUILDS = "btree_builds",
    BTREE_SLICES = "btree_slices",
    BTREE_SCANS_SPARED = "btree_scans_spared",
    BTREE_INSERTS = "btree_inserts",
    BTREE_DESCENTS_SPARED = "btree_descents_spared",
    BTREE_PRECHECKS = "btree_prechecks",
    FOREIGN_KEYS_PROBED = "foreign_keys_probed",
    FOREIGN_KEYS_REMEMBERED = "foreign_keys_remembered",
    FOREIGN_KEY_QUERIES = "foreign_key_queries",
    HASH_BUILDS = "hash_builds",
    CACHE_SCANS = "cache_scans",
    CACHE_AGGREGATES = "cache_aggregates",
    CACHE_BLOCKS_SERVED = "cache_blocks_served",
    CACHE_BLOCKS_RECHECKED = "cache_blocks_rechecked",
    CACHE_BLOCKS_FILLED = "cache_blocks_filled",
    CACHE_WORKERS_STARTED = "cache_workers_started",
    CACHE_JOIN_FILTERS = "cache_join_filters",
    CACHE_EXECUTOR_CALLS = "cache_executor_calls",
    STATEMENTS_WATCHED = "statements_watched",
    ROWS_BATCHED = "rows_batched",
    FILES_PREFETCHED = "files_prefetched",
    LEAVES_PREFETCHED = "leaves_prefetched",
    LEAVES_DELEGATED = "leaves_delegated",
}
