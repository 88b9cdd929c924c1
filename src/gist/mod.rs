//! `brisk_gist`: core's GiST pages, splits, WAL and vacuum, with our build, scan and descent.
//! `docs/internals-gist.md` states the invariants and the locking.

mod build;
mod choose;
mod cost;
mod insert;
mod inspect;
mod scan;
mod sieve;
mod verify;
mod walk;

use std::ffi::CStr;

use once_cell::sync::OnceCell;

pub use self::inspect::inspect;
pub use self::verify::verify;
use crate::opclass::Column;
use crate::pg::am::{Builder, Built};
use crate::pg::fmgr::export;
use crate::pg::gist_am::{self, Method};
use crate::pg::heap::Source;
use crate::pg::planner::{Costs, Path};
use crate::pg::relation::Index;

export! {
    brisk_gist_handler => |_| {
        static ROUTINE: OnceCell<pgrx::pg_sys::IndexAmRoutine> = OnceCell::new();
        gist_am::routine::<BriskGist>(&ROUTINE)
    }
}

struct BriskGist;

impl Builder for BriskGist {
    fn build(source: &Source) -> Built {
        build::build(source)
    }

    fn phase_name(phase: u64) -> Option<&'static CStr> {
        crate::build::phase_name(phase)
    }
}

impl Method for BriskGist {
    type Inserter = insert::Inserter;
    type Scan = scan::Scan;

    fn can_return(index: &Index) -> bool {
        Column::all_of_index(index).is_some()
    }

    fn estimate(path: &Path) -> Costs {
        cost::estimate(path)
    }
}

/// Whether `index` is ours, or a stock GiST index with one of our opclasses.
pub fn recognizes(index: &Index) -> bool {
    match index.method_name().as_str() {
        "brisk_gist" => true,
        "gist" => Column::of_index(index).iter().any(Option::is_some),
        _ => false,
    }
}
