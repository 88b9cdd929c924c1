//! This connection's counters, which `brisk.stats` shows.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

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
    BUILD_RUNS_SPILLED = "build_runs_spilled",
    GIST_BUILDS = "gist_builds",
    GIST_CORE_BUILDS = "gist_core_builds",
    GIST_SCANS = "gist_scans",
    GIST_CORE_SCANS = "gist_core_scans",
    GIST_INSERTS = "gist_inserts",
    GIST_CORE_INSERTS = "gist_core_inserts",
    GIST_ENTRIES_KILLED = "gist_entries_killed",
    ROWS_BATCHED = "rows_batched",
    LEAVES_PREFETCHED = "leaves_prefetched",
}
