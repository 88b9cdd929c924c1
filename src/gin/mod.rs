//! `brisk_gin`, and `gin` in place: core's GIN pages, opclasses, splits and vacuum, with our build,
//! pending lists and search. `docs/internals-gin.md` states the invariants and the locking.

mod batch;
mod build;
mod courtesy;
mod cursor;
mod gather;
mod headroom;
mod insert;
mod inspect;
mod keys;
mod list;
mod merge;
mod order;
mod packer;
mod search;
mod stock;
mod summary;
mod tend;
mod trigrams;
mod verify;
mod walk;

use crate::pg::BlockNumber;
use crate::pg::exec::index_scan::{Bitmap, ScanDesc};
use crate::pg::ffi::call::export;
use crate::pg::ffi::error::{Code, Error};
use crate::pg::gin::method::{self, Method, Searches, VacuumStep};
use crate::pg::gin::query::Query;
use crate::pg::hooks::method::{Builder, Template};
use crate::pg::plan::index_path::{Costs, IndexPath};
use crate::pg::plan::rel::unit_costs;
use crate::pg::process::session;
use crate::pg::relation::index::Index;
use crate::pg::relation::stock::StockMethod;
use crate::pg::storage::source::{Built, Source};
use crate::stats::Path;

pub use self::inspect::inspect;
pub use self::merge::merge_all as flush;
pub use self::stock::{explain, gain, install};
pub use self::verify::verify;

export! {
    fn brisk_gin_handler(call) {
        static ROUTINE: Template = Template::new();
        method::routine::<BriskGin>(&ROUTINE, call.memory())
    }
}

struct BriskGin;

impl Builder for BriskGin {
    type Inserter<'a> = insert::Inserter<'a>;

    fn build(source: &Source) -> Built {
        let built = build::build(source);
        Path::Build.count(source.index);
        built
    }

    fn phase_name(phase: u64) -> Option<&'static std::ffi::CStr> {
        crate::build::phase_name(phase)
    }

    /// Core charges a random read for each pending page, unless it guesses the index's shape from its size.
    /// Our search reads the list once, and then looks in memory.
    fn estimate(path: &IndexPath) -> Costs {
        let pending = path.with_index(list::pending_pages).unwrap_or(0);
        let (core, summary) =
            (path.core_gin(pending, pending > 1), f64::from(pending) * unit_costs().operator);
        Costs { startup: core.startup + summary, total: core.total + summary, ..core }
    }
}

impl Searches for BriskGin {
    fn search(scan: &ScanDesc, query: &Query, bitmap: &mut Bitmap) {
        search::search(scan, query, bitmap);
    }
}

impl Method for BriskGin {
    /// Every step merges first. A dead row left in the list would reach the tree after its place in the table
    /// had gone to another. As on stock, an ANALYZE that a user runs leaves the list alone.
    fn before_vacuum(index: &Index, step: VacuumStep) -> BlockNumber {
        match step {
            VacuumStep::Analyze if !session::is_autovacuum() => 0,
            _ => merge::merge_all(index),
        }
    }
}

pub fn require_current_format(index: &Index) {
    if !list::has_current_format(index) {
        let message = format!("index {index} has the format of PostgreSQL 9.3 or older");
        Error::new(Code::ERRCODE_FEATURE_NOT_SUPPORTED, message).hint("Use REINDEX.").raise();
    }
}

pub fn recognizes(index: &Index) -> bool {
    index.is_like(StockMethod::Gin)
}
