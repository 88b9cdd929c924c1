//! The `brisk.*` settings.

use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

pub static ENABLE_GIST_SCAN: GucSetting<bool> = GucSetting::<bool>::new(true);
pub static ENABLE_GIST_INSERT: GucSetting<bool> = GucSetting::<bool>::new(true);

pub fn register() {
    let switch = |name, summary, when_off, setting| {
        let (context, flags) = (GucContext::Userset, GucFlags::EXPLAIN);
        GucRegistry::define_bool_guc(name, summary, when_off, setting, context, flags);
    };
    switch(
        c"brisk.enable_gist_scan",
        c"Searches brisk_gist indexes by comparing keys in place.",
        c"When off, PostgreSQL's own GiST scan runs.",
        &ENABLE_GIST_SCAN,
    );
    switch(
        c"brisk.enable_gist_insert",
        c"Lets every column guide inserts into brisk_gist indexes.",
        c"When off, PostgreSQL's own GiST descent runs.",
        &ENABLE_GIST_INSERT,
    );
    crate::pg::session::reserve_settings(c"brisk");
}
